//! Gives each open axis of an input a size at which cost models can take it.
//!
//! A sound of 128 samples strides down to nothing, and whatever follows would then seem free.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::rewrite::rewrite_with;
use crate::tosa::{Graph, Module};
use crate::{Expr, Result, Symbol};

/// What strides should leave of a lone axis, and of each of a picture's.
const LEFT_OF_ONE: i64 = 64;
const LEFT_OF_SEVERAL: i64 = 8;
const MOST_DOUBLINGS: u32 = 13;

pub(super) fn choose_typical_sizes(module: Module) -> Result<Module> {
    let mut extents: BTreeMap<&str, BTreeSet<Expr>> = BTreeMap::new();
    collect_extents(&module.graph, &mut extents);
    let inputs = || module.graph.inputs.iter().map(|&input| &module.graph.ty(input).shape);
    let enough = |symbol: Symbol, least: i64| {
        let own = extents.get(symbol.family()).into_iter().flatten();
        own.map(|&extent| size_that_leaves(least, extent)).fold(symbol.typical, i64::max)
    };
    let mut typical = HashMap::new();
    for shape in inputs() {
        let symbols = shape.iter().flat_map(|extent| extent.symbols());
        let strided: Vec<Symbol> = symbols.filter(|&own| enough(own, LEFT_OF_ONE) > own.typical).collect();
        let least = if strided.len() > 1 { LEFT_OF_SEVERAL } else { LEFT_OF_ONE };
        typical.extend(strided.into_iter().map(|own| (own.family(), enough(own, least))));
    }
    let symbols = inputs().flatten().flat_map(|extent| extent.symbols());
    let changed = symbols.filter_map(|own| Some((own, own.typically(*typical.get(own.family())?))));
    let changed: BTreeMap<Symbol, Symbol> = changed.filter(|(own, new)| own != new).collect();
    if changed.is_empty() { Ok(module) } else { rewrite_with(module, &changed, &|_, _, _| Ok(None)) }
}

/// The extents that follow from one family alone, by its name.
fn collect_extents(graph: &Graph, extents: &mut BTreeMap<&str, BTreeSet<Expr>>) {
    let distinct: BTreeSet<Expr> = graph.types.iter().flat_map(|ty| ty.shape.clone()).collect();
    for extent in distinct.into_iter().map(Expr::in_families) {
        if let [only] = extent.symbols()[..] {
            extents.entry(only.family()).or_default().insert(extent);
        }
    }
    graph.nodes.iter().flat_map(|node| node.op.regions()).for_each(|region| collect_extents(region, extents));
}

/// The first of a doubling series at which an extent of one symbol reaches `least`, or 0 if it never does.
fn size_that_leaves(least: i64, extent: Expr) -> i64 {
    let symbol = extent.symbols()[0];
    let reaches = |&size: &i64| extent.evaluate(&HashMap::from([(symbol, size)])).is_some_and(|left| left >= least);
    (0..=MOST_DOUBLINGS).map(|doublings| symbol.typical << doublings).find(reaches).unwrap_or(0)
}
