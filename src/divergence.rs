//! Finds the node at which a target parts from a reference.
//!
//! Making every value an output would undo fusion, and with it a fault that fusion causes. So the search cuts the
//! model short, compares only the values that cross the cut, and bisects.

use std::collections::HashMap;
use std::path::Path;

use tosac_middle::tosa::Cuts;

use crate::{Difference, ImportOptions, Model, Module, Result, Tensor, Tolerance};

/// All that the model has computed agrees with the reference before this node, and no longer does after it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Divergence {
    /// As messages name it. A branch or a loop counts as one node.
    pub node: String,
    /// Counted from 0.
    pub call: usize,
    /// Of the first value that fails.
    pub difference: Difference,
    /// The shortest start of the model that shows the fault.
    pub module: Module,
}

pub struct Search<'a> {
    /// Makes a part of the model ready to run on the target, as [`crate::Compiler::prepare`] does.
    pub prepare: &'a dyn Fn(Module) -> Result<Model>,
    /// That of the outputs. Values inside the model are allowed [`Tolerance::WHOLE_MODEL`] too.
    pub tolerance: Tolerance,
}

impl Search<'_> {
    /// Searches the first of the calls that differs, if one does. Each call starts from the interpreter's state, so
    /// that a fault is found where it arises and not where it comes back in.
    pub fn against_interpreter(&self, module: &Module, calls: &[Vec<Tensor>]) -> Result<Option<Divergence>> {
        let stateless = module.clone().with_state_as_ports();
        let mut state: Vec<Tensor> = module.states.iter().map(|state| state.initial.clone()).collect();
        if let [inputs] = calls {
            return self.in_call(&stateless, &[inputs.clone(), state].concat(), 0);
        }
        let (mut target, mut reference) = ((self.prepare)(stateless.clone())?, Model::interpret(stateless.clone())?);
        for (call, inputs) in calls.iter().enumerate() {
            let inputs = [inputs.clone(), state].concat();
            let mut expected = reference.run(&inputs)?;
            if self.first_failure(&target.run(&inputs)?, &expected).is_some() {
                return self.in_call(&stateless, &inputs, call);
            }
            state = expected.split_off(module.output_names.len());
        }
        Ok(None)
    }

    /// Cuts an ONNX file before it is imported, and so also finds a node that another engine and the frontend read
    /// differently. `engine` runs the file on `inputs`, and gives the values that it is asked for by name.
    #[cfg(feature = "onnx")]
    pub fn against_engine(
        &self,
        path: &Path,
        options: &ImportOptions,
        inputs: &[Tensor],
        engine: impl Fn(&[&str]) -> Result<Vec<Tensor>>,
    ) -> Result<Option<Divergence>> {
        let cuts = tosac_onnx::Cuts::read(path)?;
        bisect(cuts.count(), |cut| {
            let names = cuts.outputs(cut);
            if names.is_empty() {
                return Ok(None);
            }
            self.probe(cuts.import(cut, options)?, inputs, &engine(&names)?, cuts.last_node(cut), 0)
        })
    }

    fn in_call(&self, module: &Module, inputs: &[Tensor], call: usize) -> Result<Option<Divergence>> {
        let cuts = Cuts::new(module);
        // Later cuts go on from the last one that agreed, so the slow interpreter does little work twice.
        let mut known = HashMap::new();
        bisect(cuts.count(), |cut| {
            let expected = Model::interpret(cuts.module(cut, &known))?.run(inputs)?;
            let part = cuts.module(cut, &HashMap::new());
            let values = part.graph.outputs.clone();
            let found = self.probe(part, inputs, &expected, cuts.last_node(cut).into(), call)?;
            if found.is_none() {
                known = values.into_iter().zip(expected).collect();
            }
            Ok(found)
        })
    }

    fn probe(
        &self,
        module: Module,
        inputs: &[Tensor],
        expected: &[Tensor],
        node: String,
        call: usize,
    ) -> Result<Option<Divergence>> {
        let got = (self.prepare)(module.clone())?.run(inputs)?;
        Ok(self.first_failure(&got, expected).map(|difference| Divergence { node, call, difference, module }))
    }

    fn first_failure(&self, got: &[Tensor], expected: &[Tensor]) -> Option<Difference> {
        let tolerance = self.tolerance.inside_a_model();
        let mut differences = got.iter().zip(expected).map(|(got, expected)| tolerance.measure(got, expected));
        differences.find(|difference| difference.failure.is_some())
    }
}

/// What `probe` finds at a position just after one where it finds nothing.
fn bisect<T>(count: usize, mut probe: impl FnMut(usize) -> Result<Option<T>>) -> Result<Option<T>> {
    let (mut low, mut high, mut first) = (0, count, None);
    while low < high {
        let middle = low.midpoint(high);
        match probe(middle)? {
            Some(found) => (high, first) = (middle, Some(found)),
            None => low = middle + 1,
        }
    }
    Ok(first)
}
