//! The names of one block, and their values.

use std::collections::{HashMap, HashSet};

use tosac_middle::tosa::Value;
use tosac_middle::{DType, Result, Tensor, ensure, error};

use super::Importer;
use crate::schema::{Block, ShapeInfo, TensorInfo};
use crate::types;

pub struct Scope<'a> {
    block: &'a Block,
    tensors: HashMap<&'a str, &'a TensorInfo>,
    shapes: HashMap<&'a str, &'a ShapeInfo>,
    values: HashMap<&'a str, Value>,
}

impl<'a> Scope<'a> {
    pub fn new(block: &'a Block) -> Result<Self> {
        let mut names = HashSet::new();
        for name in block.tensors.iter().map(|info| &info.name).chain(block.shapes.iter().map(|info| &info.name)) {
            ensure!(names.insert(name), "the graph {:?} declares {name:?} twice", block.name);
        }
        let tensors = block.tensors.iter().map(|info| (&*info.name, info)).collect();
        let shapes = block.shapes.iter().map(|info| (&*info.name, info)).collect();
        Ok(Self { block, tensors, shapes, values: HashMap::new() })
    }

    pub(super) fn info(&self, name: &str) -> Result<&'a TensorInfo> {
        self.tensors.get(name).copied().ok_or_else(|| error!("the graph {:?} has no tensor {name:?}", self.block.name))
    }

    pub(super) fn read(&mut self, importer: &mut Importer, name: &'a str) -> Result<Value> {
        if let Some(&value) = self.values.get(name) {
            return Ok(value);
        }
        let b = &mut importer.b;
        if let Some(shape) = self.shapes.get(name) {
            let extents = Tensor::from_bytes(DType::I64, vec![shape.length as usize], shape.data.clone());
            return Ok(b.constant(extents.map_err(|cause| cause.within(format_args!("shape {name:?}")))?));
        }
        let info = self.info(name)?;
        if info.is_variable {
            return Ok(importer.variables[info.variable_key()]);
        }
        ensure!(!info.data.is_empty() || info.shape.contains(&0), "{name:?} has no data, and nothing computes it");
        if types::is_copied(info.element_type) {
            // Each use of the block makes the copy again.
            b.budget.spend_on(&[info.data.len()])?;
        }
        let constant = b.constant(info.constant()?);
        let value = b.widen(constant)?;
        self.values.insert(name, value);
        Ok(value)
    }

    pub(super) fn write(&mut self, importer: &mut Importer<'a>, name: &'a str, value: Value) -> Result<()> {
        let info = self.info(name)?;
        let value = info.admit(&mut importer.b, value)?;
        if info.is_variable {
            importer.variables.insert(info.variable_key(), value);
        } else {
            ensure!(self.values.insert(name, value).is_none(), "{name:?} is defined twice");
        }
        Ok(())
    }

    /// The file's order, except that an operator goes before those that read it. Those of a cycle come in any order.
    pub fn execution_order(&self) -> Vec<usize> {
        let operators = &self.block.operators;
        let mut producers = HashMap::new();
        for (position, operator) in operators.iter().enumerate() {
            let is_plain = |name: &&String| self.tensors.get(name.as_str()).is_some_and(|info| !info.is_variable);
            producers.extend(operator.outputs.iter().filter(is_plain).map(|name| (name, position)));
        }
        let (mut order, mut is_seen) = (Vec::new(), vec![false; operators.len()]);
        let mut pending: Vec<(usize, bool)> = (0..operators.len()).rev().map(|position| (position, false)).collect();
        while let Some((position, is_ready)) = pending.pop() {
            if is_ready {
                order.push(position);
            } else if !std::mem::replace(&mut is_seen[position], true) {
                pending.push((position, true));
                let needed = operators[position].inputs.iter().rev().filter_map(|name| producers.get(name));
                pending.extend(needed.map(|&producer| (producer, false)));
            }
        }
        order
    }
}
