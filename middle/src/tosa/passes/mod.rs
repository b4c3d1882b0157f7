//! Passes over a module. Each builds the graph anew, so the builder folds constants, merges equal nodes and
//! drops dead ones along the way.

mod attention;
mod convolution;
mod last_position;
mod patterns;
mod recognize;
mod rewrite;
#[cfg(test)]
mod tests;
mod typical;

pub use last_position::with_last_position;
pub(super) use rewrite::{Context, rewrite};

use super::{Builder, Composite, Module, Op, Value, ops};
use crate::Result;

/// A change to a module that keeps its meaning, with its name.
pub type Pass = (&'static str, fn(Module) -> Result<Module>);

/// In order.
pub const PASSES: [Pass; 3] = [
    ("recognition", recognize),
    ("absorb_neighbours", |module| rewrite(module, &convolution::absorb_neighbours)),
    ("typical_sizes", typical::choose_typical_sizes),
];

pub fn optimize(module: Module) -> Result<Module> {
    PASSES.iter().try_fold(module, |module, (_, pass)| pass(module))
}

fn recognize(module: Module) -> Result<Module> {
    rewrite(module, &|b, value, _| match attention::recognize(b, value)? {
        None => recognize::composite(b, value),
        found => Ok(found),
    })
}

/// Replaces every composite by its decomposition.
pub fn expand_composites(module: Module) -> Result<Module> {
    rewrite(module, &|b, value, _| match b.parts(value) {
        Some((Op::Composite(composite), operands)) => ops::decomposition(b, &composite, &operands).map(Some),
        _ => Ok(None),
    })
}

fn has_fixed_weights(b: &Builder, composite: &Composite, operands: &[Value]) -> bool {
    !matches!(composite, Composite::ScaledProduct { .. })
        || operands[2..].iter().all(|&own| b.as_constant(own).is_some())
}

/// Replaces each composite that `keep` declines by its decomposition, and each transposed convolution by a
/// plain one.
pub fn decompose(module: Module, keep: impl Fn(&Composite) -> bool) -> Result<Module> {
    rewrite(module, &|b, value, _| match b.parts(value) {
        Some((Op::Composite(composite), operands))
            if !(keep(&composite) && has_fixed_weights(b, &composite, &operands)) =>
        {
            ops::decomposition(b, &composite, &operands).map(Some)
        }
        Some((Op::TransposeConv2d { out_pad, stride, groups }, operands)) => {
            ops::convolve_phases(b, [operands[0], operands[1], operands[2]], &out_pad, &stride, groups).map(Some)
        }
        _ => Ok(None),
    })
}
