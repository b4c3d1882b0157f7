//! A contraction as its tiles see it: two operands, which way each runs in memory, and what multiplies them.

use tosac_middle::expr::{extents, total_extent};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::schedule::{Contraction, ProgramBuilder, Stage, sizes, typical_stride};
use tosac_middle::{DType, Expr, Index};

use super::Tiling;
use super::signs::unsigned_byte_of;
use crate::device::{Device, MatrixUnit};
use crate::span::Span;
use crate::tile::Multiply;
use crate::{QUAD, by_stride};

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Registers(Multiply),
    Matrices(MatrixUnit),
}

pub(crate) struct Problem<'a> {
    pub stage: &'a Stage,
    pub sum: NodeId,
    /// What is fetched for each side. Its panel takes it converted.
    pub factors: [NodeId; 2],
    /// For each side, whether its panel takes 128 off the bytes.
    pub flips_signs: [bool; 2],
    pub batch: Vec<Index>,
    /// Rows and columns.
    pub sides: [Vec<Index>; 2],
    pub depth: Vec<Index>,
    pub runs_along_depth: [bool; 2],
    pub method: Method,
}

impl<'a> Problem<'a> {
    pub fn of(stage: &'a Stage, device: &Device, program: &ProgramBuilder) -> Option<Self> {
        Some(Self::new(stage, Contraction::of(stage)?, device, program))
    }

    fn new(stage: &'a Stage, contraction: Contraction, device: &Device, program: &ProgramBuilder) -> Self {
        // A thread has quads of columns, so those should be neighbours in the output.
        let rows_are_innermost = stage.iterators.last().is_some_and(|last| contraction.rows.contains(last));
        let Contraction { sum, left, right, batch, rows, columns, depth, .. } =
            if rows_are_innermost { contraction.transposed() } else { contraction };
        let (depth, sides, whole) = (by_stride(stage, depth), [rows, columns], [left, right]);
        let multiply = multiply(stage, whole, device);
        let runs_along_depth = [0, 1].map(|side| {
            multiply != Multiply::Elements
                || innermost_stride(stage, whole[side], &depth) < innermost_stride(stage, whole[side], &sides[side])
        });
        let has_words = multiply != Multiply::Elements && Span::of(stage, &depth, true).lanes == QUAD;
        let unsigned = whole.map(|factor| unsigned_byte_of(stage, factor).filter(|_| has_words));
        let factors = [0, 1].map(|side| unwidened(stage, unsigned[side].unwrap_or(whole[side])));
        let flips_signs = unsigned.map(|own| own.is_some());
        let method = Method::Registers(multiply);
        let registers = Self { stage, sum, factors, flips_signs, batch, sides, depth, runs_along_depth, method };

        // Weights that were left in another type do not fit a float16.
        let stays_wide = |&factor: &NodeId| {
            stage.body.dtype(factor) != DType::F16
                && stage.body.load(factor).is_some_and(|load| program.is_constant(load.source))
        };
        let may_round = registers.dtype() == DType::F32 && !factors.iter().any(stays_wide);
        let are_signed = multiply == Multiply::Bytes { unsigned: None };
        let unit = device.matrices.filter(|_| may_round).or(device.byte_matrices.filter(|_| are_signed));
        let Some(unit) = unit else { return registers };
        let matrices = Self { method: Method::Matrices(unit), ..registers };
        if Tiling::that_fit(&matrices, device).is_empty() { Self { method, ..matrices } } else { matrices }
    }

    pub fn dtype(&self) -> DType {
        self.stage.body.dtype(self.sum)
    }

    pub fn packs_bytes(&self) -> bool {
        matches!(
            self.method,
            Method::Registers(Multiply::Bytes { .. }) | Method::Matrices(MatrixUnit { factors: DType::I8, .. })
        )
    }

    /// The depth, as panels count it.
    pub fn terms(&self) -> Expr {
        total_extent(&self.depth).ceil_div(if self.packs_bytes() { QUAD } else { 1 })
    }

    /// The numbers of matrices, of rows and of columns.
    pub fn outer_extents(&self) -> [Expr; 3] {
        [&self.batch, &self.sides[0], &self.sides[1]].map(|own| total_extent(own))
    }

    /// Products of one kind can share a tiling.
    pub fn kind(&self) -> (String, Expr) {
        (self.named("".into()), self.terms())
    }

    /// Names all that decides which tiling is fastest for products of one kind, and nothing of the model.
    pub fn key(problems: &[Self]) -> String {
        problems[0].named(problems.iter().map(|own| sizes(own.outer_extents())).collect::<Vec<_>>().join(" and "))
    }

    fn named(&self, outer: String) -> String {
        let depth = sizes(extents(&self.depth));
        let method = match self.method {
            Method::Registers(Multiply::Elements) => self.dtype().to_string(),
            Method::Registers(Multiply::Bytes { .. }) => "dot".into(),
            Method::Matrices(_) => "matrices".into(),
        };
        let [left, right] = [0, 1].map(|side| {
            let direction = if self.runs_along_depth[side] { "along" } else { "across" };
            format!("{} {direction}", self.stage.body.dtype(self.factors[side]))
        });
        format!("{method} {outer} over {depth}, {left}, {right}")
    }
}

/// Dot products take sums of 32 bits whose factors provably fit bytes, one of them signed.
pub(super) fn multiply(stage: &Stage, factors: [NodeId; 2], device: &Device) -> Multiply {
    if !device.has_dot || stage.body.dtype(factors[0]) != DType::I32 {
        return Multiply::Elements;
    }
    let ranges = stage.body.ranges();
    let fits = |side: usize, dtype| ranges[factors[side].position()].fits(dtype);
    match [0, 1].map(|side| fits(side, DType::I8)) {
        [true, true] => Multiply::Bytes { unsigned: None },
        [false, true] if fits(0, DType::U8) => Multiply::Bytes { unsigned: Some(0) },
        [true, false] if fits(1, DType::U8) => Multiply::Bytes { unsigned: Some(1) },
        _ => Multiply::Elements,
    }
}

/// The number that a factor widens without loss, if it does. That takes fewer registers, and no wait for its load.
fn unwidened(stage: &Stage, factor: NodeId) -> NodeId {
    let Node::Convert(source) = *stage.body.node(factor) else { return factor };
    let [from, to] = [source, factor].map(|node| stage.body.dtype(node));
    let is_alike = (from.is_float() && to.is_float()) || (from.is_integer() && to.is_integer());
    if is_alike && from.bytes() < to.bytes() { source } else { factor }
}

/// How far the loads beneath `node` move when the last of `indices` steps.
pub(super) fn innermost_stride(stage: &Stage, node: NodeId, indices: &[Index]) -> f64 {
    let Some(&index) = indices.last() else { return f64::INFINITY };
    let loads = stage.body.loads_beneath(node);
    loads.map(|(_, load)| typical_stride(load.index[0], index)).sum()
}
