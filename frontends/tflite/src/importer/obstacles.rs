//! Lowers all of a model that can be, to find every refusal.

use std::collections::HashSet;
use std::path::Path;

use tosac_frontend::Obstacles;
use tosac_middle::tosa::ImportOptions;
use tosac_middle::{Result, TensorType};

use super::{Importer, Scope};
use crate::file::schema::TensorInfo;
use crate::node::Operand;
use crate::{file, ops, survey};

pub fn obstacles(path: &Path, options: &ImportOptions) -> Result<Obstacles> {
    let model = file::read(path)?;
    let entry = model.entry(options.signature.as_deref())?;
    let (number, reached) = (entry.subgraph, survey::reached_subgraphs(&model, entry.subgraph));
    let mut found = Obstacles::default();
    found.note(survey::check_operators(&model, &reached));
    let (mut importer, subgraph) = (Importer::new(&model), &model.subgraphs[number]);
    let inputs = found.note(importer.declare_inputs(subgraph, &entry.input_names, options));
    let variables = found.note(reached.into_iter().try_for_each(|own| importer.declare_variable_tensors(own)));
    match variables.and(inputs) {
        Some(inputs) => {
            let scope = Scope { number, subgraph, tensors: subgraph.inputs.iter().copied().zip(inputs).collect() };
            importer.try_operators(scope, !options.shapes.is_empty() || !options.ranges.is_empty(), &mut found);
        }
        None => found.unchecked_nodes = subgraph.operators.len(),
    }
    Ok(found)
}

impl Importer<'_> {
    /// If the inputs are `resized`, the stored extents that may change no longer hold.
    fn try_operators(&mut self, mut scope: Scope, resized: bool, found: &mut Obstacles) {
        let (subgraph, mut missing) = (scope.subgraph, HashSet::new());
        for (position, operator) in subgraph.operators.iter().enumerate() {
            self.callers = vec![scope.number as i32];
            // The survey has listed those that are not supported.
            if ops::find(&self.kind(operator), subgraph.quantization(operator)).is_some() {
                if operator.inputs.iter().any(|input| missing.contains(input)) {
                    found.unchecked_nodes += 1;
                } else if found.note(self.operator(&mut scope, position)).is_some() {
                    continue;
                }
            }
            self.b.abandon_regions();
            for &index in &operator.outputs {
                let tensor = Some(subgraph.tensor(index)).filter(|own| !(resized && own.signature.contains(&-1)));
                match tensor.and_then(|tensor| self.stand_in(tensor)) {
                    Some(operand) => drop(scope.tensors.insert(index, operand)),
                    None => drop(missing.insert(index)),
                }
            }
        }
    }

    /// Converters leave the shape out where they do not know it, so none is not taken for a scalar's.
    fn stand_in(&mut self, tensor: &TensorInfo) -> Option<Operand> {
        let dtype = tensor.dtype().ok().filter(|&dtype| Obstacles::can_stand_in(dtype))?;
        let extents = tensor.extents().ok().filter(|extents| !extents.is_empty())?;
        Some(Operand::Tensor(self.b.input(TensorType::new(dtype.working(), extents))))
    }
}
