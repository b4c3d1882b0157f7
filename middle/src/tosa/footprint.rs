//! What running a graph costs, as far as its types tell.

use super::{Composite, Extension, Graph, Op};
use crate::{Result, Tensor, TensorType, limits};

/// A step of a sum or a pool is this much cheaper than an element of a result.
const TAPS_PER_ELEMENT: u64 = 8;

/// The interpreter's work on one operator, in elements.
pub(super) fn work(op: &Op, operands: &[Tensor], result: &[usize]) -> u64 {
    let product = |extents: &[usize]| extents.iter().fold(1, |all: u64, &extent| all.saturating_mul(extent as u64));
    let (written, read) = (product(result), operands.iter().map(|operand| operand.len() as u64).max().unwrap_or(0));
    let taps = match op {
        Op::Const(_) | Op::Reshape { .. } => return 0,
        Op::Slice { .. } | Op::Gather => return written,
        Op::MatMul => operands[0].shape()[2] as u64,
        Op::Conv2d { .. } | Op::Conv3d { .. } | Op::TransposeConv2d { .. } => product(&operands[1].shape()[1..]),
        Op::DepthwiseConv2d { .. } => product(&operands[1].shape()[..2]),
        Op::AvgPool2d { kernel, .. } | Op::MaxPool2d { kernel, .. } => product(kernel),
        Op::Composite(Composite::ScaledProduct { .. }) => product(&operands[0].shape()[1..]),
        Op::Composite(Composite::Attention { .. }) => product(&operands[1].shape()[2..]),
        Op::Extension(Extension::ArgSort { .. }) => {
            return read.saturating_add(read.saturating_mul(read.max(1).ilog2().into()) / TAPS_PER_ELEMENT);
        }
        _ => 0,
    };
    written.max(read).saturating_add(written.saturating_mul(taps) / TAPS_PER_ELEMENT)
}

/// An open extent counts as a typical one.
fn bytes(ty: &TensorType) -> u64 {
    ty.shape.iter().fold(ty.dtype.bytes() as u64, |all, extent| all.saturating_mul(extent.estimate().max(0) as u64))
}

impl Graph {
    /// Refuses a graph that needs far more memory than its weights and its first `given` inputs take.
    pub fn check_working_memory(&self, given: usize) -> Result<()> {
        let inputs = self.inputs[..given].iter().map(|&input| bytes(self.ty(input)));
        limits::check_working_memory(self.peak_bytes(), inputs.fold(self.weight_bytes(), u64::saturating_add))
    }

    /// Of all the constants, in regions too.
    fn weight_bytes(&self) -> u64 {
        let of_node = |op: &Op| match op {
            Op::Const(tensor) => tensor.bytes().len() as u64,
            _ => op.regions().into_iter().map(Self::weight_bytes).sum(),
        };
        self.nodes.iter().map(|node| of_node(&node.op)).sum()
    }

    /// The most that the results of nodes take at once.
    fn peak_bytes(&self) -> u64 {
        let (mut readers, mut held) = (self.reader_counts(), vec![0; self.types.len()]);
        let (mut alive, mut peak) = (0u128, 0);
        for node in &self.nodes {
            for &output in &node.outputs {
                held[output.position()] = u128::from(bytes(self.ty(output)));
                alive += held[output.position()];
            }
            let inner = node.op.regions().into_iter().map(Self::peak_bytes).max().unwrap_or(0);
            peak = peak.max(alive + u128::from(inner));
            for input in node.inputs.iter().map(|input| input.position()) {
                readers[input] -= 1;
                alive -= if readers[input] == 0 { held[input] } else { 0 };
            }
        }
        peak.try_into().unwrap_or(u64::MAX)
    }
}
