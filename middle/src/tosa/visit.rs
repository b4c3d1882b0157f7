//! The regions and expressions of operators.

use std::collections::BTreeSet;

use super::{Composite, Extension, Graph, Op, Window};
use crate::{Expr, Symbol};

impl Op {
    /// The operands whose elements it only moves, or pads with zeros.
    pub(crate) fn moved<'a, T: Copy>(&self, operands: &'a [T]) -> impl Iterator<Item = T> + use<'a, T> {
        let step = match self {
            Self::Concat { .. } | Self::Reshape { .. } | Self::Transpose { .. } | Self::Slice { .. } => Some(1),
            Self::Pad { value, .. } if value.to_f64() == 0.0 => Some(1),
            Self::Scatter { combine: None } | Self::Gather => Some(2),
            _ => None,
        };
        step.into_iter().flat_map(|step| operands.iter().copied().step_by(step))
    }

    pub fn regions(&self) -> Vec<&Graph> {
        match self {
            Self::CondIf { then_graph: first, else_graph: second, .. }
            | Self::WhileLoop { condition: first, body: second, .. } => vec![first, second],
            _ => Vec::new(),
        }
    }

    /// The symbols that get their values here.
    pub fn defined_sizes(&self) -> Vec<Symbol> {
        match self {
            Self::Extension(Extension::ReadSize { size } | Extension::NameSize { size, .. }) => vec![*size],
            Self::CondIf { open, .. } | Self::WhileLoop { open, .. } => {
                open.iter().map(|axis| axis.size).collect::<BTreeSet<_>>().into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    /// The expressions among the attributes, those inside regions aside.
    pub(super) fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Conv2d { window: Window { pad, .. }, .. }
            | Self::Conv3d { window: Window { pad, .. }, .. }
            | Self::DepthwiseConv2d { window: Window { pad, .. } }
            | Self::AvgPool2d { window: Window { pad, .. }, .. }
            | Self::MaxPool2d { window: Window { pad, .. }, .. }
            | Self::Pad { padding: pad, .. } => pad.iter_mut().flatten().collect(),
            Self::TransposeConv2d { out_pad, .. } => out_pad.iter_mut().flatten().collect(),
            Self::Resize { axes, .. } => {
                axes.iter_mut().flat_map(|a| [&mut a.scale_n, &mut a.scale_d, &mut a.offset, &mut a.size]).collect()
            }
            Self::Reshape { shape: list }
            | Self::Tile { multiples: list }
            | Self::Extension(Extension::Broadcast { shape: list })
            | Self::Extension(Extension::Sizes { elements: list, .. }) => list.iter_mut().collect(),
            Self::Slice { start, size, .. } => start.iter_mut().chain(size).collect(),
            Self::Extension(Extension::NameSize { value: extent, .. })
            | Self::Extension(Extension::Iota { extent } | Extension::ArgSort { count: extent, .. })
            | Self::Composite(Composite::Suppression { most: extent, .. }) => vec![extent],
            _ => Vec::new(),
        }
    }

    /// Calls `visit` on the expressions among the attributes, and on all those inside regions.
    pub fn visit_expressions(&self, visit: &mut dyn FnMut(Expr)) {
        let regions = self.regions();
        if regions.is_empty() {
            self.clone().expressions_mut().into_iter().for_each(|expression| visit(*expression));
        }
        regions.into_iter().for_each(|region| region.visit_expressions(visit));
        self.defined_sizes()
            .into_iter()
            .for_each(|size| [size.into()].into_iter().chain(size.max).for_each(&mut *visit));
    }
}

impl Graph {
    /// How often each value is an operand or an output.
    pub fn reader_counts(&self) -> Vec<usize> {
        let mut readers = vec![0; self.types.len()];
        for value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            readers[value.position()] += 1;
        }
        readers
    }

    /// Calls `visit` on every extent, check and attribute, in regions too.
    pub fn visit_expressions(&self, visit: &mut dyn FnMut(Expr)) {
        self.types.iter().flat_map(|ty| &ty.shape).for_each(|&extent| visit(extent));
        self.checks.iter().for_each(|check| visit(check.nonnegative));
        self.nodes.iter().for_each(|node| node.op.visit_expressions(visit));
    }
}
