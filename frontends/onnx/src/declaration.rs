//! A model's inputs, and the scales of its quantized inputs and outputs, without importing its nodes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use tosac_frontend::Declaration;
use tosac_frontend::file::ExternalData;
use tosac_middle::Result;
use tosac_middle::tosa::PortQuantization;

use crate::labels::Labels;
use crate::model::{self, declared_input, inputs, is_standard};
use crate::proto::{GraphProto, NodeProto};
use crate::tensor;

pub fn declaration(path: &Path) -> Result<Declaration> {
    let (_, graph) = model::read(path)?;
    Ok(Declaration {
        inputs: inputs(&graph).into_iter().map(declared_input).collect::<Result<_>>()?,
        quantization: port_quantization(&graph, &ExternalData::beside(path)),
        metadata: Labels::of(&graph).of_outputs(&graph),
    })
}

/// ONNX states no scale for a tensor. A port has the one that all the quantized operators next to it agree on.
pub fn port_quantization(graph: &GraphProto, external: &ExternalData) -> BTreeMap<String, PortQuantization> {
    let ports: HashSet<&String> = inputs(graph).into_iter().chain(&graph.output).map(|port| &port.name).collect();
    let weights: HashMap<_, _> = graph.initializer.iter().map(|weight| (&weight.name, weight)).collect();
    let number = |name: &String| {
        let weight = weights.get(name).filter(|weight| weight.dims.iter().all(|&extent| extent == 1))?;
        let value = tensor::decode(weight, external).ok().filter(|value| !value.dtype().is_code())?;
        Some(value.scalars().next()?.to_f64())
    };
    let format = |operands: &[String]| {
        let scale = Some(number(operands.first()?)? as f32).filter(|scale| scale.is_finite() && *scale > 0.0)?;
        let zero_point = operands.get(1).filter(|name| !name.is_empty()).map_or(Some(0.0), number)?;
        Some(PortQuantization { scale, zero_point: zero_point as i32 })
    };
    let mut found = BTreeMap::new();
    for (port, operands) in graph.node.iter().flat_map(quantized_tensors).filter(|(name, _)| ports.contains(name)) {
        let own = format(operands);
        let agreed = found.entry(port.clone()).or_insert(own);
        *agreed = agreed.filter(|&earlier| Some(earlier) == own);
    }
    found.into_iter().filter_map(|(port, format)| Some((port, format?))).collect()
}

/// A node's quantized operand and result, each with the node's inputs from its scale on.
fn quantized_tensors(node: &NodeProto) -> impl Iterator<Item = (&String, &[String])> {
    let (operand_scale, result_scale) = match node.op_type.as_str() {
        _ if !is_standard(&node.domain) => (None, None),
        "DequantizeLinear" => (Some(1), None),
        "QuantizeLinear" => (None, Some(1)),
        "QLinearConv" | "QLinearMatMul" => (Some(1), Some(6)),
        _ => (None, None),
    };
    let tensors = [(node.input.first(), operand_scale), (node.output.first(), result_scale)];
    tensors.into_iter().filter_map(|(name, scale)| Some((name?, node.input.get(scale?..)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{TensorProto, ValueInfoProto};

    #[test]
    fn a_port_has_the_scale_that_its_operators_agree_on() {
        let names = |names: &str| names.split(' ').map(String::from).collect::<Vec<_>>();
        let ports = |all| names(all).into_iter().map(|name| ValueInfoProto { name, ..Default::default() }).collect();
        let node = |kind: &str, inputs, output| NodeProto {
            op_type: kind.into(),
            input: names(inputs),
            output: names(output),
            ..Default::default()
        };
        let graph = GraphProto {
            input: ports("x torn"),
            output: ports("y"),
            initializer: vec![
                TensorProto { name: "half".into(), data_type: 1, float_data: vec![0.5], ..Default::default() },
                TensorProto { name: "zero".into(), data_type: 3, int32_data: vec![-3], ..Default::default() },
            ],
            node: vec![
                node("DequantizeLinear", "x half zero", "a"),
                node("DequantizeLinear", "torn half zero", "b"),
                node("DequantizeLinear", "torn half", "c"),
                node("QuantizeLinear", "a half", "y"),
            ],
            ..GraphProto::default()
        };
        let expected =
            [("x", -3), ("y", 0)].map(|(name, zero_point)| (name.into(), PortQuantization { scale: 0.5, zero_point }));
        assert_eq!(port_quantization(&graph, &ExternalData::beside(Path::new("model.onnx"))), expected.into());
    }
}
