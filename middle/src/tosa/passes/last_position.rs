//! Cuts an output down to its last position, as far back as the product that makes it.

use super::rewrite;
use crate::tosa::{Builder, Composite, Module, Node, Op, Value, ops};
use crate::{Expr, Result, TensorType, ensure, error};

/// The output `[.., S, C]` becomes `[.., 1, C]`.
pub fn with_last_position(mut module: Module, name: &str) -> Result<Module> {
    let names = &module.output_names;
    let output = names
        .iter()
        .position(|own| own == name)
        .ok_or_else(|| error!("the model has no output {name:?}; its outputs are {names:?}"))?;
    let (whole, graph) = (module.graph.outputs[output], &mut module.graph);
    let mut ty = graph.ty(whole).clone();
    ensure!(ty.rank() >= 2, "output {name:?} is {ty}, so it has no axis of positions before its last");
    let axis = ty.rank() - 2;
    let length = std::mem::replace(&mut ty.shape[axis], Expr::ONE);
    // This node only marks the place: the rule below replaces it.
    let marker = Value::new(graph.types.len());
    let producer = graph.nodes.iter().find(|node| node.outputs.contains(&whole));
    let origin = producer.map_or_else(|| format!("output {name:?}").into(), |node| node.origin.clone());
    graph.nodes.push(Node { op: Op::Cast(ty.dtype), inputs: vec![whole], outputs: vec![marker], origin });
    graph.types.push(ty.clone());
    graph.outputs[output] = marker;
    rewrite(module, &|b, value, context| {
        if context.original != Some(marker) {
            return Ok(None);
        }
        b.check(length - 1, &format!("output {name:?} must have a last position"))?;
        let TensorType { mut shape, .. } = b.ty(value).clone();
        let length = std::mem::replace(&mut shape[axis], Expr::ONE);
        let rows = Runs { count: ops::product(&shape[..axis]), length }.last_rows(b, value)?;
        b.reshape(rows, &shape).map(Some)
    })
}

/// A tensor's rows, as `count` runs of `length`.
#[derive(Clone, Copy)]
struct Runs {
    count: Expr,
    length: Expr,
}

impl Runs {
    /// Each row has the shape `row`.
    fn pick(self, b: &mut Builder, value: Value, row: &[Expr]) -> Result<Value> {
        let runs = b.reshape(value, &[&[self.count, self.length], row].concat())?;
        let last = b.slice_axis(runs, 1, self.length - 1, Expr::ONE)?;
        b.squeeze(last, 1)
    }

    /// `[count, C]`, where a row is the value's last axis.
    fn last_rows(self, b: &mut Builder, value: Value) -> Result<Value> {
        let width = |b: &Builder, own: Value| b.shape(own).last().copied().unwrap_or(Expr::ONE);
        let is_whole = |b: &Builder, own: Value| b.shape(own) == b.shape(value);
        let is_one_row = |b: &Builder, own: Value| b.ty(own).elements() == width(b, own);
        match b.parts(value) {
            Some((Op::Reshape { .. }, operands)) if width(b, operands[0]) == width(b, value) => {
                self.last_rows(b, operands[0])
            }
            Some((op @ (Op::Unary(_) | Op::Binary(_) | Op::Cast(_) | Op::Clamp { .. }), mut operands))
                if operands.iter().filter(|&&own| !is_one_row(b, own)).map(|&own| is_whole(b, own)).eq([true]) =>
            {
                for own in &mut operands {
                    *own = if is_one_row(b, *own) {
                        b.reshape(*own, &[Expr::ONE, width(b, *own)])?
                    } else {
                        self.last_rows(b, *own)?
                    };
                }
                b.op(op, &operands)
            }
            Some((Op::MatMul, mut operands)) if b.dim(operands[1], 0) == Expr::ONE => {
                let rows = self.pick(b, operands[0], &[width(b, operands[0])])?;
                operands[0] = b.unsqueeze(rows, 0)?;
                let product = b.op(Op::MatMul, &operands)?;
                b.squeeze(product, 0)
            }
            Some((op @ Op::Composite(Composite::ScaledProduct { .. }), mut operands))
                if let Some(blocks) = ops::before_rounding(b, operands[0]) =>
            {
                let blocks = self.pick(b, blocks, &b.shape(blocks)[1..])?;
                (operands[0], operands[1]) = ops::round_blocks(b, blocks, b.dtype(operands[0]))?;
                b.op(op, &operands)
            }
            _ => self.pick(b, value, &[width(b, value)]),
        }
    }
}
