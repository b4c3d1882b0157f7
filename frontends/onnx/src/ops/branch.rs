//! If.

use tosac_middle::tosa::{Region, Value};
use tosac_middle::{Expr, Result, bail};

use super::Convert::Listed;
use super::Table;
use super::carried::{self, Form};
use crate::graph::{Importer, Item};
use crate::node::{self, Node};
use crate::proto::GraphProto;

pub const OPERATORS: Table = &[("If", Listed(branch))];

fn branch<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Item>> {
    let graphs = [n.required("then_branch")?, n.required("else_branch")?];
    let condition = importer.builder.reshape(n.input(0)?, &[])?;
    let holds = match importer.builder.as_condition(condition) {
        Some(holds) => holds,
        None => match both_branches(importer, n, condition, graphs) {
            Ok(results) => return Ok(results),
            Err(cause) => only_branch(importer, n, condition)
                .or_else(|advice| bail!("{cause}; a known condition would leave one branch, but {advice}"))?,
        },
    };
    results(importer, n, graphs[usize::from(!holds)])
}

/// The branches differ in rank, or one does not fit these shapes. A condition on sizes is taken to be what it is for
/// most of them, as when PyTorch squeezes an open axis only if it is 1, and each call checks that.
fn only_branch(importer: &mut Importer, n: &Node, condition: Value) -> Result<bool> {
    let b = &mut importer.builder;
    b.set_origin(&node::describe(n.proto));
    let Some(&[truth]) = b.as_sizes(condition).as_deref() else {
        return Ok(b.require_constant(condition)?.at(0).bits() != 0);
    };
    let holds = truth.estimate() != 0;
    let message = "at these sizes it takes a branch that changes a rank, and that was left out: use --shape";
    b.check(if holds { truth - 1 } else { -truth }, message).map(|()| holds)
}

/// A decoder that writes a cache only once gives an empty one afterwards, which leaves a state as it is.
fn results<'a>(importer: &mut Importer<'a>, n: &Node<'a>, graph: &'a GraphProto) -> Result<Vec<Item>> {
    let mut results = importer.items(graph, &[])?;
    for (result, name) in results.iter_mut().zip(&n.proto.output) {
        if let (Item::Tensor(tensor), Some(&state)) = (&*result, importer.states.get(name))
            && importer.builder.ty(tensor.value).elements() == Expr::ZERO
        {
            *result = Item::Tensor(state);
        }
    }
    Ok(results)
}

fn both_branches<'a>(
    importer: &mut Importer<'a>,
    n: &Node<'a>,
    condition: Value,
    graphs: [&'a GraphProto; 2],
) -> Result<Vec<Item>> {
    let mut forms: Option<Vec<Form>> = None;
    let mut regions: Vec<(Region, Vec<Item>)> = Vec::new();
    for graph in graphs {
        regions.push(importer.within(None, |importer| results(importer, n, graph))?);
    }
    // The first branch comes again, since a form that was a list has not seen its extents.
    for position in [0, 1, 0] {
        let (region, items) = regions.remove(position);
        let (region, widened) = importer.within(Some(region), |Importer { builder: b, .. }| match &forms {
            Some(forms) => carried::widened(b, forms, &items),
            None => items.iter().map(|item| Form::of(b, item)).collect(),
        })?;
        forms = Some(widened);
        regions.insert(position, (region, items));
    }
    let (forms, b) = (forms.unwrap_or_default(), &mut importer.builder);
    let mut finish =
        |(region, items): (Region, Vec<Item>)| b.extend(region, |b, _| carried::flatten(b, &forms, &items));
    let (else_region, then_region) = (finish(regions.remove(1))?, finish(regions.remove(0))?);
    b.set_origin(&node::describe(n.proto));
    let values = b.cond_if(condition, then_region, else_region)?;
    carried::rebuild(b, &forms, &values)
}
