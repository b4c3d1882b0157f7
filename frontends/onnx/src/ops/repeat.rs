//! Loop.

use tosac_middle::tosa::{Binary, Builder, DeclaredDim, Loop, Step, Value, ops};
use tosac_middle::{DType, Expr, Result, bail, ensure};

use super::Convert::Listed;
use super::Table;
use super::carried::{self, Form};
use super::sequence::{Sequence, values};
use super::support::require_size;
use crate::graph::{Importer, Item, Operand};
use crate::model;
use crate::node::{self, Node};
use crate::proto::GraphProto;

pub const OPERATORS: Table = &[("Loop", Listed(repeat))];

/// What is known of a loop from building its body, which is built again until this stands.
#[derive(Clone, PartialEq)]
struct Plan {
    /// Of the carried items, and then of the scan outputs if those are collected.
    forms: Vec<Form>,
    /// Whether scan outputs are appended to sequences. Otherwise they have room for every pass from the start.
    collects: bool,
}

struct Repetition<'a> {
    body: &'a GraphProto,
    /// The carried items, and an empty sequence for each scan output.
    initial: Vec<Item>,
    carried: usize,
    limit: Expr,
    /// The trip count as data, where the limit does not enforce it.
    count: Option<Value>,
    condition: Value,
    origin: String,
}

fn repeat<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Item>> {
    let (body, carried): (&GraphProto, _) = (n.required("body")?, n.proto.input.len().saturating_sub(2));
    ensure!(body.output.len() > carried, "its body must give a condition and {carried} values");
    let given = |position| importer.item(n, position)?.map_or_else(|| bail!("its input {position} is missing"), Ok);
    let mut initial = (2..2 + carried).map(given).collect::<Result<Vec<_>>>()?;
    initial.resize(body.output.len() - 1, Item::Sequence(Sequence::List([].into())));
    let b = &mut importer.builder;
    let (limit, count) = trip_limit(b, n.optional(0))?;
    let condition = n.optional(1).unwrap_or_else(|| b.scalar(true));
    let forms = initial.iter().map(|item| Form::of(b, item)).collect::<Result<_>>()?;
    let mut plan = Plan { forms, collects: limit == Loop::ENDLESS };
    let repetition = Repetition { body, initial, carried, limit, count, condition, origin: node::describe(n.proto) };
    loop {
        let mut better = plan.clone();
        let results = repetition.build(importer, &plan, &mut better);
        if better == plan {
            return results;
        }
        // A sequence that has become open must hold its first tensors too.
        plan = Plan { forms: carried::widened(&mut importer.builder, &better.forms, &repetition.initial)?, ..better };
    }
}

impl<'a> Repetition<'a> {
    /// Fails as soon as it has changed `better`.
    fn build(&self, importer: &mut Importer<'a>, plan: &Plan, better: &mut Plan) -> Result<Vec<Item>> {
        let b = &mut importer.builder;
        let (before_first, mut initial, mut stated) = (b.scalar(-1i64), Vec::new(), Vec::new());
        for (position, (form, item)) in plan.forms.iter().zip(&self.initial).enumerate() {
            initial.extend(form.flatten(b, item)?);
            let input = self.body.input.get(2 + position).filter(|_| matches!(form, Form::Tensor(_)));
            stated.resize(initial.len(), input.and_then(model::tensor_type).and_then(|ty| ty.shape.as_ref()));
        }
        let is_fixed = |value: usize, axis: usize| {
            let dim = stated[value].and_then(|shape| shape.dim.get(axis));
            matches!(dim.map(model::declared_dim), Some(DeclaredDim::Fixed(_)))
        };
        let running = Some(self.goes_on(b, self.condition, before_first)?);
        let (spec, mut rows) = (Loop { limit: self.limit, carried: &initial, running }, Vec::new());
        let result = ops::changing_loop(importer, &spec, is_fixed, |importer, step, current| {
            let b = &mut importer.builder;
            // The body runs only while its condition holds.
            let (step, holds) = (self.iteration_number(b, step)?, b.full(&b.shape(self.condition), true.into())?);
            let counters = [Operand::widen(b, step)?, Operand::widen(b, holds)?].map(Item::Tensor);
            let mut items = carried::rebuild(b, &plan.forms, current)?;
            let results = importer.items(self.body, &[&counters, &items[..self.carried]].concat())?;
            let b = &mut importer.builder;
            b.set_origin(&self.origin);
            let running = Some(self.goes_on(b, results[0].tensor()?.value, step)?);
            items[..self.carried].clone_from_slice(&results[1..=self.carried]);
            rows = results[1 + self.carried..].iter().map(Item::tensor).collect::<Result<_>>()?;
            better.collects |= rows.iter().flat_map(|row| b.shape(row.value)).any(|own| !b.is_known_outside(own));
            for (item, &row) in items[self.carried..].iter_mut().zip(&rows).filter(|_| better.collects) {
                let Item::Sequence(earlier) = item else { unreachable!("it started as one") };
                *earlier = earlier.appended(b, row)?;
            }
            better.forms = carried::widened(b, &plan.forms, &items)?;
            ensure!(better == plan, "the loop is built again");
            let stacked = if plan.collects { Vec::new() } else { values(&rows) };
            Ok(Step { carried: carried::flatten(b, &plan.forms, &items)?, stacked, running })
        })?;
        let b = &mut importer.builder;
        let mut items = carried::rebuild(b, &plan.forms, &result.carried)?;
        for (position, (item, row)) in items[self.carried..].iter_mut().zip(rows).enumerate() {
            let all = match &*item {
                Item::Sequence(collected) if plan.collects => collected.open(b)?.0.stack(b, 0)?,
                _ => result.stacked[position],
            };
            *item = Item::Tensor(row.with(all));
        }
        Ok(items)
    }

    /// Whether the step after `last` runs.
    fn goes_on(&self, b: &mut Builder, condition: Value, last: Value) -> Result<Value> {
        let (condition, next) = (b.reshape(condition, &[])?, b.binary_scalar(Binary::Add, last, 1.0)?);
        let Some(count) = self.count else { return Ok(condition) };
        let in_range = b.less(next, count)?;
        b.and(condition, in_range)
    }

    /// The number of a step, as `i64`. It is a size, so that a slice by it has a known extent.
    fn iteration_number(&self, b: &mut Builder, step: Value) -> Result<Value> {
        if self.limit == Loop::ENDLESS {
            return b.cast(step, DType::I64);
        }
        let done = b.count_up_to(step, (self.limit - 1).maximum(0))?;
        b.size(DType::I64, done)
    }
}

fn trip_limit(b: &mut Builder, count: Option<Value>) -> Result<(Expr, Option<Value>)> {
    let limit = match count {
        Some(count) if b.are_sizes_known(count)? => require_size(b, count, "the trip count")?.maximum(0),
        Some(count) => return Ok((Loop::ENDLESS, Some(b.reshape(count, &[])?))),
        None => Loop::ENDLESS,
    };
    Ok((if Loop::ENDLESS.is_at_most(limit) { Loop::ENDLESS } else { limit }, None))
}
