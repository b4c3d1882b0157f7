//! Takes out the rounding of a scaled product's input. A file or a recipe only allows that rounding, for the sake of
//! integer products, so a target that multiplies floats is both faster and nearer without it.

use crate::Result;
use crate::tosa::passes::rewrite;
use crate::tosa::{Composite, Graph, Module, Node, Op, ops};

fn has_scaled_products(graph: &Graph) -> bool {
    graph.nodes.iter().any(|Node { op, .. }| {
        matches!(op, Op::Composite(Composite::ScaledProduct { .. }))
            || op.regions().into_iter().any(has_scaled_products)
    })
}

impl Module {
    pub fn rounds_inputs(&self) -> bool {
        has_scaled_products(&self.graph)
    }
}

pub fn without_rounded_inputs(module: Module) -> Result<Module> {
    if !module.rounds_inputs() {
        return Ok(module);
    }
    rewrite(module, &|b, value, _| {
        let Some((Op::Composite(Composite::ScaledProduct { bits }), operands)) = b.parts(value) else {
            return Ok(None);
        };
        let Some(blocks) = ops::before_rounding(b, operands[0]) else { return Ok(None) };
        let rows = b.reshape(blocks, &[b.dim(blocks, 0), b.dim(blocks, 1) * b.dim(blocks, 2)])?;
        ops::floats_times_codes(b, rows, &operands[2..], bits).map(Some)
    })
}
