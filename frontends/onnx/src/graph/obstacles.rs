//! Converts all of a model that can be, to find every refusal.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use tosac_frontend::{Obstacles, StatedTensor};
use tosac_middle::tosa::{DeclaredDim, ImportOptions, Value};
use tosac_middle::{Expr, Result, TensorType};

use super::{Importer, Item, Operand};
use crate::cut::collect_reads;
use crate::labels::Labels;
use crate::model::{self, Model};
use crate::outline::stated;
use crate::proto::{GraphProto, ValueInfoProto};
use crate::{node, ops, survey};

pub fn obstacles(path: &Path, options: &ImportOptions) -> Result<Obstacles> {
    let (proto, graph) = model::read(path)?;
    let mut found = Obstacles::default();
    let graph = found.note(Labels::of(&graph).numbered(&graph)).unwrap_or(Cow::Borrowed(&graph));
    let opset = found.note(model::standard_opset(&proto.opset_import));
    let model = Model::new(path, &proto, opset.flatten());
    found.note(survey::unsupported(&model, &graph)?.check());
    let inputs = model::inputs(&graph).into_iter().map(|input| found.note(model::declared_input(input)));
    let declared: Option<Vec<_>> = inputs.collect::<Vec<_>>().into_iter().collect();

    let mut importer = Importer::new(&model);
    let values = opset.and(declared).map(|declared| importer.builder.declare_inputs(&declared, options));
    let started =
        values.and_then(|values| found.note(values.and_then(|values| importer.start(&graph, values, options))));
    match started {
        Some(dimensions) => importer.try_nodes(&graph, &dimensions, &mut found),
        None => found.unchecked_nodes = graph.node.len(),
    }
    Ok(found)
}

impl<'a> Importer<'a> {
    /// Enters the main graph. Returns the extents that its inputs name.
    fn start(
        &mut self,
        graph: &'a GraphProto,
        inputs: Vec<Value>,
        options: &ImportOptions,
    ) -> Result<HashMap<String, Expr>> {
        let mut dimensions = HashMap::new();
        for (info, &value) in model::inputs(graph).into_iter().zip(&inputs) {
            for (dim, extent) in stated(info).shape.into_iter().flatten().zip(self.builder.shape(value)) {
                if let DeclaredDim::Named(name) = dim {
                    dimensions.insert(name, extent);
                }
            }
        }
        let operands = self.arguments(graph, inputs, options)?;
        let frame = self.frame(graph, &operands)?;
        self.scope.frames.push(frame);
        Ok(dimensions)
    }

    fn try_nodes(&mut self, graph: &'a GraphProto, dimensions: &HashMap<String, Expr>, found: &mut Obstacles) {
        let infos: HashMap<_, _> = graph.value_info.iter().map(|info| (&info.name, info)).collect();
        let mut missing = HashSet::new();
        for node in &graph.node {
            let mut read = HashSet::new();
            collect_reads(std::slice::from_ref(node), &[], &mut read);
            // The survey has listed those that are not supported.
            if self.model.function(node).is_some() || ops::find(node).is_some() {
                if !read.is_disjoint(&missing) {
                    found.unchecked_nodes += 1;
                } else if found.note(self.node(node).map_err(|cause| cause.in_nodes([node::describe(node)]))).is_some()
                {
                    continue;
                }
            }
            self.builder.abandon_regions();
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                match infos.get(name).and_then(|info| self.stand_in(info, dimensions)) {
                    Some(operand) => drop(self.scope.frames[0].insert(name, Ok(Item::Tensor(operand)))),
                    None => drop(missing.insert(name.as_str())),
                }
            }
        }
    }

    fn stand_in(&mut self, info: &ValueInfoProto, dimensions: &HashMap<String, Expr>) -> Option<Operand> {
        let StatedTensor { dtype, shape, .. } = stated(info);
        let extent = |dim| match dim {
            DeclaredDim::Fixed(extent) => Some(extent.into()),
            DeclaredDim::Named(name) => dimensions.get(&name).copied(),
            _ => None,
        };
        let dtype = dtype.filter(|&dtype| Obstacles::can_stand_in(dtype))?;
        let value =
            self.builder.input(TensorType { dtype, shape: shape?.into_iter().map(extent).collect::<Option<_>>()? });
        Operand::widen(&mut self.builder, value).ok()
    }
}
