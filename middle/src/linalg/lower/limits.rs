//! The limit on a tensor's elements, as checks for the calls in which open sizes could pass it.

use std::collections::BTreeMap;

use crate::Expr;
use crate::limits::MAX_ELEMENTS;
use crate::tosa::{Check, Graph, Value};

/// Kernels count positions in `i32`, also those of a tensor that fusion never stores. `input_names` is empty for a
/// region, whose inputs have been checked outside it.
pub(super) fn element_limits(graph: &Graph, input_names: &[&str]) -> Vec<Check> {
    // Of all the multiples of one formula, only the greatest needs a check.
    let mut greatest: BTreeMap<Expr, (i64, usize, String)> = BTreeMap::new();
    let mut add = |elements: Expr, value: Value, place: &dyn Fn() -> String| {
        let coefficients = elements.terms().iter().map(|term| term.coefficient).chain([elements.constant_term()]);
        let multiple = coefficients.map(i64::saturating_abs).fold(0, num_integer::gcd).max(1);
        let unit = elements / multiple;
        if greatest.get(&unit).is_none_or(|known| known.0 < multiple) && !elements.is_at_most(MAX_ELEMENTS) {
            let cause = format!("{} is too large: the limit is {MAX_ELEMENTS} elements", graph.ty(value));
            greatest.insert(unit, (multiple, value.position(), crate::error!("{cause}").within(place()).to_string()));
        }
    };
    for (&input, name) in graph.inputs.iter().zip(input_names) {
        // So no extent of an input passes the limit, even beside an empty axis.
        let elements = graph.ty(input).shape.iter().map(|extent| extent.maximum(1)).product();
        add(elements, input, &|| format!("input {name:?}"));
    }
    for node in &graph.nodes {
        node.outputs.iter().for_each(|&output| add(graph.ty(output).elements(), output, &|| node.origin.to_string()));
    }
    let mut limits: Vec<_> = greatest.into_iter().collect();
    limits.sort_by_key(|&(_, (_, position, _))| position);
    let check = |(unit, (multiple, _, message)): (Expr, (i64, usize, String))| Check {
        nonnegative: Expr::from(MAX_ELEMENTS / multiple) - unit,
        message,
    };
    limits.into_iter().map(check).collect()
}
