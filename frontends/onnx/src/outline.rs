//! What a file says of itself, without converting any of it.

use std::path::Path;

use tosac_frontend::{Outline, StatedTensor};
use tosac_middle::Result;

use crate::model::{self, declared_dim, tensor_type};
use crate::proto::{GraphProto, NodeProto, TensorProto, ValueInfoProto};
use crate::{node, tensor};

pub fn outline(path: &Path) -> Result<Outline> {
    let (proto, graph) = model::read(path)?;
    let inputs = model::inputs(&graph).into_iter().map(stated).collect();
    let mut outline = Outline { inputs, outputs: graph.output.iter().map(stated).collect(), ..Outline::default() };
    add_graph(&mut outline, &graph);
    proto.functions.iter().for_each(|function| add_nodes(&mut outline, &function.node));
    Ok(outline)
}

pub fn stated(info: &ValueInfoProto) -> StatedTensor {
    let ty = tensor_type(info);
    StatedTensor {
        name: info.name.clone(),
        dtype: ty.and_then(|ty| tensor::dtype(ty.elem_type).ok()),
        shape: ty.and_then(|ty| ty.shape.as_ref()).map(|shape| shape.dim.iter().map(declared_dim).collect()),
    }
}

fn add_graph(outline: &mut Outline, graph: &GraphProto) {
    graph.initializer.iter().for_each(|weight| add_constant(outline, weight));
    add_nodes(outline, &graph.node);
}

fn add_nodes(outline: &mut Outline, nodes: &[NodeProto]) {
    for node in nodes {
        outline.add_operator(node::operator(node));
        for attribute in &node.attribute {
            attribute.graph.iter().for_each(|graph| add_graph(outline, graph));
            attribute.tensor.iter().for_each(|tensor| add_constant(outline, tensor));
        }
    }
}

fn add_constant(outline: &mut Outline, constant: &TensorProto) {
    outline.add_constant(tensor::dtype(constant.data_type).ok(), constant.dims.iter().copied());
}
