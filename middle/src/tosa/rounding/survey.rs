//! The layers of a model that can take fewer bits.

use std::cell::RefCell;
use std::collections::HashMap;

use super::bytes::origin_of;
use super::layer::{Layer, Names};
use super::{Bits, Rates};
use crate::Result;
use crate::tosa::passes::rewrite;
use crate::tosa::{Module, Op, Value};

/// Of the layers outside any loop or branch, in order.
pub struct Survey {
    pub layers: Vec<Surveyed>,
}

pub struct Surveyed {
    pub name: String,
    /// The node of the model, as messages name it.
    pub node: String,
    /// In the surveyed module. Its last axis has the channels.
    pub input: Value,
    pub channels: usize,
    /// The first layer that reads the same tensor. They round it alike.
    pub leader: usize,
    /// For a convolution, where its input arises, and the channels' axis there.
    pub(super) picture: Option<(Value, usize)>,
    /// An estimate for each precision that it can take. Only a survey with rates has them, and the weights.
    pub cycles: Vec<(Bits, f64)>,
    pub(super) matrix: Vec<f32>,
    pub(super) outputs: usize,
    pub(super) groups: usize,
}

impl Survey {
    /// The module is optimised.
    pub fn of(module: &Module, rates: Option<&Rates>) -> Result<Self> {
        let (names, layers) = (Names::default(), RefCell::new(Vec::new()));
        let (originals, leaders) = (RefCell::new(HashMap::new()), RefCell::new(HashMap::new()));
        let nodes: HashMap<Value, _> =
            module.graph.nodes.iter().flat_map(|node| node.outputs.iter().map(move |&own| (own, node))).collect();
        rewrite(module.clone(), &|b, value, context| {
            let (mut layers, mut originals) = (layers.borrow_mut(), originals.borrow_mut());
            let Some(original) = context.original else { return Ok(None) };
            originals.entry(value).or_insert(original);
            let Some(layer) = Layer::of(b, value) else { return Ok(None) };
            let (Some(name), node) = (names.next(b, context), nodes[&original]) else { return Ok(None) };
            let (root, axis) = origin_of(b, layer.input);
            let picture =
                originals.get(&root).filter(|own| layer.op != Op::MatMul && !module.graph.outputs.contains(own));
            let matrix = if rates.is_some() { layer.matrix(b)? } else { None };
            let leader = *leaders.borrow_mut().entry((root, axis)).or_insert(layers.len());
            layers.push(Surveyed {
                name,
                node: node.origin.to_string(),
                input: node.inputs[0],
                channels: layer.channels(b),
                leader,
                picture: picture.map(|&own| (own, axis)),
                cycles: rates.filter(|_| matrix.is_some()).map_or(Vec::new(), |rates| layer.options(b, rates)),
                matrix: matrix.unwrap_or_default(),
                outputs: layer.outputs,
                groups: layer.groups,
            });
            Ok(None)
        })?;
        Ok(Self { layers: layers.into_inner() })
    }

    /// The module with the input of each leader as its outputs.
    pub fn probes(&self, module: &Module) -> Module {
        let leaders = self.layers.iter().enumerate().filter(|&(position, layer)| layer.leader == position);
        with_outputs(module, leaders.map(|(_, layer)| layer.input).collect())
    }
}

pub(super) fn with_outputs(module: &Module, outputs: Vec<Value>) -> Module {
    let mut probes = module.clone();
    probes.output_names = (0..outputs.len()).map(|position| format!("probe {position}")).collect();
    probes.graph.outputs.splice(..module.output_names.len(), outputs);
    probes
}
