//! What a file says of itself, and every refusal of it.

use std::collections::HashSet;

use tosac_frontend::{Obstacles, Outline, StatedTensor};
use tosac_middle::tosa::{ImportOptions, Value};
use tosac_middle::{Result, TensorType};

use super::{Importer, Scope, check_operators, declared_shape, find, graphs};
use crate::operators;
use crate::schema::{Block, File, TensorInfo};

pub fn outline(file: &File) -> Result<Outline> {
    let (_, main) = graphs(file)?;
    let scope = Scope::new(main)?;
    let stated = |name: &String| {
        let info = scope.info(name).ok();
        let dtype = info.and_then(|info| info.dtype().ok());
        StatedTensor { name: name.clone(), dtype, shape: info.and_then(declared_shape) }
    };
    let [inputs, outputs] = [&main.inputs, &main.outputs].map(|names| names.iter().map(stated).collect());
    let mut outline = Outline { inputs, outputs, ..Outline::default() };
    for block in file.blocks() {
        for code in block.operators.iter().map(|operator| operator.code) {
            outline.add_operator(operators::name(code).map_or_else(|| format!("operator number {code}"), Into::into));
        }
        for info in block.tensors.iter().filter(|info| !info.data.is_empty() && !info.is_variable) {
            outline.add_constant(info.dtype().ok(), info.shape.iter().copied());
        }
    }
    Ok(outline)
}

pub fn obstacles(file: &File, options: &ImportOptions) -> Result<Obstacles> {
    let mut found = Obstacles::default();
    found.note(check_operators(file.blocks()));
    let (mut importer, main) = Importer::new(file)?;
    let mut scope = Scope::new(main)?;
    let started = importer.declare_inputs(file, options).and_then(|inputs| {
        importer.declare_variables(file.blocks())?;
        main.inputs.iter().zip(inputs).try_for_each(|(name, value)| scope.write(&mut importer, name, value))
    });
    match found.note(started) {
        Some(()) => importer.try_operators(main, scope, &mut found),
        None => found.unchecked_nodes = main.operators.len(),
    }
    Ok(found)
}

impl<'a> Importer<'a> {
    fn try_operators(&mut self, block: &'a Block, mut scope: Scope<'a>, found: &mut Obstacles) {
        let mut missing = HashSet::new();
        for position in scope.execution_order() {
            let operator = &block.operators[position];
            self.depth = 1;
            // Those that are not supported are listed already.
            if find(operator.code).is_some() {
                if operator.inputs.iter().any(|name| missing.contains(name)) {
                    found.unchecked_nodes += 1;
                } else if found.note(self.operator(&mut scope, operator, position)).is_some() {
                    continue;
                }
            }
            self.b.abandon_regions();
            for name in &operator.outputs {
                let stand_in = scope.info(name).ok().and_then(|info| self.stand_in(info));
                if stand_in.is_none_or(|value| scope.write(self, name, value).is_err()) {
                    missing.insert(name);
                }
            }
        }
    }

    fn stand_in(&mut self, info: &TensorInfo) -> Option<Value> {
        let dtype = info.dtype().ok().filter(|&dtype| Obstacles::can_stand_in(dtype) && !info.is_unranked)?;
        Some(self.b.input(TensorType::new(dtype.working(), info.fixed_shape().ok()?)))
    }
}
