//! Sizes at which to try a model whose dimensions are open.
//!
//! A model takes a size if it can be imported with its inputs fixed at it, as `run` does. Its folder must then take
//! that size too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use tosac_middle::expr::Atom;
use tosac_middle::tosa::{Check, Graph, Op};
use tosac_middle::{Expr, Symbol, TensorType, ensure};

use crate::{ImportOptions, Module, Result, Tensor, import};

/// A size, and the step from one dimension to the next. They lie on both sides of a vector's width, and the last
/// suit networks that halve a picture five times.
const LADDER: [(i64, i64); 5] = [(1, 0), (2, 1), (19, 2), (32, 32), (224, 32)];
/// In multiply-adds. A trial may always cost this much, or else three times the least size.
const CHEAP_WORK: i64 = 1 << 30;
/// About what the layers that an input's element passes through cost, besides their multiply-adds.
const WORK_PER_ELEMENT: i64 = 256;
/// Each size that a model may refuse costs an import.
const MOST_TRIED_ALONE: usize = 4;

/// A value for each open dimension of a model's inputs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sizes(BTreeMap<Symbol, i64>);

impl Sizes {
    /// Those of one call. Nothing, if a rank or a fixed extent of the module is not that of the inputs.
    pub fn of_call(module: &Module, inputs: &[Tensor]) -> Option<Self> {
        let mut sizes = Self::default();
        for (ty, input) in input_types(module).zip(inputs) {
            (ty.rank() == input.shape().len()).then_some(())?;
            for (&extent, &found) in ty.shape.iter().zip(input.shape()) {
                match symbol_of(extent) {
                    Some(symbol) => drop(sizes.0.insert(symbol, found as i64)),
                    None => (extent == found.into()).then_some(())?,
                }
            }
        }
        Some(sizes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let follows = |own: &Symbol, size: &i64| {
            own.family() != own.name()
                && self.0.iter().any(|(other, same)| other.name() == own.family() && same == size)
        };
        let each: Vec<String> = self
            .0
            .iter()
            .filter(|(own, size)| !follows(own, size))
            .map(|(symbol, size)| format!("{} = {size}", symbol.name()))
            .collect();
        f.write_str(&each.join(", "))
    }
}

pub struct Sizing<'a> {
    pub path: &'a Path,
    pub options: &'a ImportOptions,
    /// As it is imported with `options`.
    pub module: &'a Module,
}

impl Sizing<'_> {
    /// Fails if a check of the folder would refuse a size that the model takes. Runs nothing.
    pub fn check(&self) -> Result<()> {
        // At 1 every extent broadcasts, so a model takes sizes there that it was never meant for.
        for &rung in &LADDER[1..] {
            for sizes in self.candidates(rung) {
                let Some(Check { message, .. }) = self.failing_check(&sizes) else { break };
                ensure!(
                    self.fixed_at(&sizes).is_none(),
                    "the model takes {sizes}, but its folder would not: {message}; fix the sizes with --shape or --dim"
                );
            }
        }
        Ok(())
    }

    /// Ever larger sizes that the model takes and that are quick to run, each with the model fixed at them.
    pub fn trials(&self) -> impl Iterator<Item = (Sizes, Module)> {
        let (mut limit, mut found) = (None, Vec::new());
        LADDER.into_iter().filter_map(move |rung| {
            let is_due = |sizes: &Sizes| !found.contains(sizes) && limit.is_none_or(|limit| self.work(sizes) <= limit);
            let mut due = self.candidates(rung).into_iter().filter(is_due);
            let (fixed, sizes) = due.find_map(|sizes| Some((self.fixed_at(&sizes)?, sizes)))?;
            limit.get_or_insert(self.work(&sizes).saturating_mul(3).max(CHEAP_WORK));
            found.push(sizes.clone());
            Some((sizes, fixed))
        })
    }

    /// Sizes that all differ show the most, but some models need them equal, or one larger, or take only one sample.
    fn candidates(&self, (size, step): (i64, i64)) -> Vec<Sizes> {
        let mut symbols: Vec<Symbol> = Vec::new();
        for symbol in input_types(self.module).flat_map(|ty| &ty.shape).filter_map(|&extent| symbol_of(extent)) {
            symbols.extend((!symbols.contains(&symbol)).then_some(symbol));
        }
        // Axes of one name get one size.
        let mut families: Vec<&str> = Vec::new();
        for family in symbols.iter().map(|symbol| symbol.family()) {
            families.extend((!families.contains(&family)).then_some(family));
        }
        let leads = |symbol: Symbol| {
            let first_axes =
                input_types(self.module).filter(|ty| ty.rank() > 1).filter_map(|ty| symbol_of(ty.shape[0]));
            first_axes.map(Symbol::family).any(|family| family == symbol.family())
        };
        let has_batch = !symbols.iter().all(|&symbol| leads(symbol));
        let choose = |wanted: &dyn Fn(i64, Symbol) -> i64| {
            let most = |symbol: Symbol| symbol.max.and_then(Expr::upper_bound).unwrap_or(i64::MAX);
            let at = |own: Symbol| families.iter().take_while(|&&family| family != own.family()).count() as i64;
            Sizes(symbols.iter().map(|&own| (own, wanted(at(own), own).min(most(own)).max(own.min))).collect())
        };
        let stepped = |step: i64, batch: i64| {
            choose(&|position, symbol| {
                if has_batch && leads(symbol) { size.min(batch) } else { size + position * step }
            })
        };
        let distinct = stepped(step, 2);
        let alone = families
            .iter()
            .take(MOST_TRIED_ALONE)
            .map(|&own| choose(&|_, symbol| if symbol.family() == own { size } else { size.min(2) }));
        // A lone 1 may broadcast against an extent that should equal it, so it comes last.
        let one_sample = Some(stepped(0, 1)).filter(|sizes| self.failing_check(sizes).is_none());
        let all = [distinct.clone()]
            .into_iter()
            .chain(self.mended(&distinct))
            .chain([stepped(0, 2)])
            .chain(alone)
            .chain(one_sample);
        let mut candidates: Vec<Sizes> = all.filter(|sizes| !sizes.is_empty() && !self.is_too_small(sizes)).collect();
        candidates.dedup();
        candidates
    }

    /// With one size moved so that every check holds, as a mask must cover the cache and the new tokens.
    fn mended(&self, sizes: &Sizes) -> Option<Sizes> {
        let lack = self.value(self.failing_check(sizes)?.nonnegative, sizes)?;
        let families: BTreeMap<&str, i64> = sizes.0.iter().map(|(symbol, &size)| (symbol.family(), size)).collect();
        let all = || families.values().copied().take(MOST_TRIED_ALONE);
        let sums = all().chain(all().flat_map(|a| all().map(move |b| a + b)));
        let moves = families.iter().flat_map(|(&family, &size)| {
            [lack, -lack]
                .map(|by| size.saturating_add(by))
                .into_iter()
                .chain(sums.clone())
                .map(move |size| (family, size))
        });
        moves.filter(|&(_, size)| size > 1).find_map(|(family, size)| {
            let mut moved = sizes.clone();
            moved.0.iter_mut().filter(|(own, _)| own.family() == family).for_each(|(_, own)| *own = size);
            self.failing_check(&moved).is_none().then_some(moved)
        })
    }

    /// In the first call. Nothing, if it depends on data.
    fn value(&self, expression: Expr, sizes: &Sizes) -> Option<i64> {
        let Module { graph, input_names, states, .. } = self.module;
        let carried = graph.inputs[input_names.len()..].iter().zip(states);
        let extents = carried.flat_map(|(&input, state)| graph.ty(input).shape.iter().zip(state.initial.shape()));
        let initial = extents.filter_map(|(&extent, &size)| Some((symbol_of(extent)?, size as i64)));
        expression.evaluate(&initial.chain(sizes.0.clone()).collect::<HashMap<_, _>>())
    }

    fn failing_check(&self, sizes: &Sizes) -> Option<&Check> {
        self.module.graph.checks.iter().find(|check| self.value(check.nonnegative, sizes).is_some_and(|room| room < 0))
    }

    /// Whether a tensor that usually has elements has none, as when a picture is smaller than a pool's window.
    fn is_too_small(&self, sizes: &Sizes) -> bool {
        let given: HashMap<Symbol, i64> = sizes.0.clone().into_iter().collect();
        let extents: HashSet<Expr> = self.module.graph.types.iter().flat_map(|ty| ty.shape.clone()).collect();
        extents.into_iter().any(|extent| extent.evaluate(&given) == Some(0) && extent.estimate() > 0)
    }

    fn work(&self, sizes: &Sizes) -> i64 {
        let elements: Expr = input_types(self.module).map(TensorType::elements).sum();
        let [elements, products] =
            [elements, self.module.graph.multiply_adds()].map(|count| self.value(count, sizes).unwrap_or(0));
        elements.saturating_mul(WORK_PER_ELEMENT).saturating_add(products)
    }

    fn fixed_at(&self, sizes: &Sizes) -> Option<Module> {
        let mut options = self.options.clone();
        for (name, ty) in self.module.input_names.iter().zip(input_types(self.module)) {
            let shape = ty.shape.iter().map(|&extent| self.value(extent, sizes)?.try_into().ok());
            options.shapes.push((name.clone(), shape.collect::<Option<_>>()?));
        }
        import(self.path, &options).ok().filter(|fixed| !has_bad_index(&fixed.graph))
    }
}

/// An import leaves a constant index that is out of range to fail when it runs.
fn has_bad_index(graph: &Graph) -> bool {
    let constants: HashMap<_, _> = (graph.nodes.iter())
        .filter_map(|node| if let Op::Const(tensor) = &node.op { Some((node.outputs[0], tensor)) } else { None })
        .collect();
    graph.nodes.iter().filter(|node| matches!(node.op, Op::Gather | Op::Scatter { .. })).any(|node| {
        let rows = 0..graph.ty(node.inputs[0]).shape[1].upper_bound().unwrap_or(i64::MAX);
        constants.get(&node.inputs[1]).is_some_and(|own| own.scalars().any(|index| !rows.contains(&index.to_i64())))
    })
}

fn input_types(module: &Module) -> impl Iterator<Item = &TensorType> {
    module.graph.inputs[..module.input_names.len()].iter().map(|&input| module.graph.ty(input))
}

fn symbol_of(extent: Expr) -> Option<Symbol> {
    if let Some(Atom::Symbol(symbol)) = extent.as_atom() { Some(symbol) } else { None }
}
