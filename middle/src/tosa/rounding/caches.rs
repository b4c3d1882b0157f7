//! Keeps attention's keys and values in float16 between calls, which halves what each token reads.

use std::collections::BTreeSet;

use crate::tosa::passes::rewrite;
use crate::tosa::{Builder, Composite, Graph, Module, Node, Op, Value};
use crate::{DType, Result, Scalar, Tensor, TensorType};

/// Whether the state only moves, on its way to attention and to its `next` value.
fn is_cache(graph: &Graph, state: Value, next: Value) -> bool {
    let (mut holders, mut is_attended) = (BTreeSet::from([state]), false);
    for Node { op, inputs, outputs, .. } in &graph.nodes {
        if op.moved(inputs).any(|own| holders.contains(&own)) {
            holders.extend(outputs);
            continue;
        }
        for (position, _) in inputs.iter().enumerate().filter(|(_, own)| holders.contains(own)) {
            if !matches!((op, position), (Op::Composite(Composite::Attention { .. }), 1 | 2)) {
                return false;
            }
            is_attended = true;
        }
    }
    let holds_outputs = graph.outputs.iter().any(|own| *own != next && holders.contains(own));
    is_attended && holders.contains(&next) && !holds_outputs && graph.ty(state).dtype == DType::F32
}

fn before_widening(b: &Builder, value: Value) -> Option<Value> {
    let (_, operands) = b.parts(value).filter(|(op, _)| *op == Op::Cast(DType::F32))?;
    Some(operands[0]).filter(|&own| b.dtype(own) == DType::F16)
}

pub fn with_half_caches(mut module: Module) -> Result<Module> {
    let (graph, mut widened) = (&mut module.graph, BTreeSet::new());
    let ends = (module.input_names.len()..).zip(module.output_names.len()..);
    for (state, (input, output)) in module.states.iter_mut().zip(ends) {
        let (current, next) = (graph.inputs[input], graph.outputs[output]);
        if !is_cache(graph, current, next) {
            continue;
        }
        let halves = state.initial.scalars().map(|own| Scalar::from_f64(DType::F16, own.to_f64()));
        state.initial = Tensor::from_scalars(DType::F16, state.initial.shape().into(), halves)?;
        [graph.inputs[input], graph.outputs[output]] = [current, next].map(|like| {
            graph.types.push(TensorType { dtype: DType::F16, ..graph.ty(like).clone() });
            Value::new(graph.types.len() - 1)
        });
        let origin = format!("state {:?}", state.name);
        let cast = |dtype, from, to| Node {
            op: Op::Cast(dtype),
            inputs: vec![from],
            outputs: vec![to],
            origin: origin.as_str().into(),
        };
        graph.nodes.insert(0, cast(DType::F32, graph.inputs[input], current));
        graph.nodes.push(cast(DType::F16, next, graph.outputs[output]));
        widened.insert(current);
    }
    if widened.is_empty() {
        return Ok(module);
    }
    for node in &graph.nodes {
        if node.op.moved(&node.inputs).any(|own| widened.contains(&own)) {
            widened.extend(&node.outputs);
        }
    }
    // Each widening sinks below the moves, until attention reads the float16 itself.
    rewrite(module, &|b, value, context| {
        let Some((mut op, mut operands)) = b.parts(value) else { return Ok(None) };
        if op == Op::Cast(DType::F16) {
            return Ok(before_widening(b, operands[0]));
        }
        if let Op::Composite(Composite::Attention { .. }) = op {
            operands[1..3].iter_mut().for_each(|own| *own = before_widening(b, *own).unwrap_or(*own));
            return b.op(op, &operands).map(Some);
        }
        let floats: Vec<Value> = op.moved(&operands).collect();
        if floats.is_empty() || !context.original.is_some_and(|own| widened.contains(&own)) {
            return Ok(None);
        }
        for operand in operands.iter_mut().filter(|own| floats.contains(own)) {
            *operand = before_widening(b, *operand).map_or_else(|| b.cast(*operand, DType::F16), Ok)?;
        }
        if let Op::Pad { value, .. } = &mut op {
            *value = Scalar::zero(DType::F16);
        }
        let halves = b.op(op, &operands)?;
        b.cast(halves, DType::F32).map(Some)
    })
}
