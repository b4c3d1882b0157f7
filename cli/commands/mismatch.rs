//! What `verify` can find out about results that differ: whose fault it is, and at which node.

use tosac::{Compiler, Divergence, Module, Result, Search, Tensor};
use tosac_middle::program::Step;

use super::tract;
use super::trial::{Reference, Trial};

pub struct Mismatch<'a> {
    pub trial: &'a Trial<'a>,
    pub compiler: &'a Compiler<'a>,
    pub reference: Reference,
    pub got: &'a [Tensor],
    pub expected: &'a [Tensor],
}

impl Mismatch<'_> {
    /// One finding for each line.
    pub fn explain(&self) -> Vec<String> {
        let mut findings = Vec::new();
        if let Err(cause) = self.investigate(&mut findings) {
            findings.push(format!("the search for the first node that differs stopped: {cause}"));
        }
        findings
    }

    fn investigate(&self, findings: &mut Vec<String>) -> Result<()> {
        let Self { trial, compiler, reference, got, expected } = *self;
        let agree = |got: &[Tensor], expected: &[Tensor]| trial.tolerance.compare(got, expected).is_ok();
        let (target, name) = (compiler.target.name(), reference.name());
        let prepare = |module| {
            (compiler.progress)("searching for the first node that differs");
            Compiler { progress: &|_| {}, ..compiler.clone() }.prepare(module)
        };
        let search = Search { prepare: &prepare, tolerance: trial.tolerance };
        if reference == Reference::Interpreter {
            if agree(got, &trial.interpret(&trial.module)?) {
                findings.push(format!("with open sizes {name} agrees with {target}, so suspect their import"));
                return Ok(());
            }
            return self.search_interpreter(&search, findings);
        }
        if compiler.target.makes_code() {
            (compiler.progress)("running the interpreter");
            let interpreted = trial.interpret(&trial.module)?;
            if agree(&interpreted, expected) {
                findings.push(format!("the interpreter agrees with {name}, so the model was imported rightly"));
                return self.search_interpreter(&search, findings);
            } else if agree(got, &interpreted) {
                findings.push(format!("the interpreter agrees with {target}, so suspect the import, or {name}"));
            } else {
                findings.push(format!("the interpreter agrees with neither {target} nor {name}"));
                self.search_interpreter(&search, findings)?;
            }
        }
        if reference == Reference::Stored {
            let Some(Ok(outputs)) = trial.run_tract() else { return Ok(()) };
            if agree(got, &outputs) {
                findings.push(format!("tract agrees with {target}, so suspect {name}"));
                return Ok(());
            }
            let verb = if agree(&outputs, expected) { "agrees with" } else { "also differs from" };
            findings.push(format!("tract {verb} {name}"));
        }
        let tract = |names: &[&str]| tract::reference(trial.path, &trial.inputs, Some(names));
        self.describe(
            search.against_engine(trial.path, &trial.options, &trial.inputs, tract)?,
            Reference::Tract,
            findings,
        )
    }

    fn search_interpreter(&self, search: &Search, findings: &mut Vec<String>) -> Result<()> {
        let Trial { module, inputs, steps, .. } = self.trial;
        let calls = if *steps { tosac::split_steps(inputs)? } else { vec![inputs.clone()] };
        self.describe(search.against_interpreter(module, &calls)?, Reference::Interpreter, findings)
    }

    fn describe(&self, found: Option<Divergence>, other: Reference, findings: &mut Vec<String>) -> Result<()> {
        let (target, other) = (self.compiler.target.name(), other.name());
        let Some(Divergence { node, call, difference, module, .. }) = found else {
            findings.push(if self.trial.module.states.is_empty() {
                format!("no node of {target} parts from {other} by more than a whole model's rounding")
            } else {
                format!("each call agrees if it starts from the state of {other}, so the error builds up in the state")
            });
            return Ok(());
        };
        let when = if self.trial.steps { format!(", in step {call}") } else { String::new() };
        findings.push(format!("{target} first parts from {other} at {node}{when}: {difference}"));
        findings.extend(difference.failure.map(|cause| format!("  {cause}")));
        let fused = self.fused_with(&node, module)?;
        if !fused.is_empty() {
            findings.push(format!("  its kernel also computes {}", fused.join(", ")));
        }
        Ok(())
    }

    fn fused_with(&self, node: &str, module: Module) -> Result<Vec<String>> {
        let mut fused = Vec::new();
        if self.compiler.target.makes_code() {
            self.compiler.program(module)?.visit(&mut |step| match step {
                Step::Dispatch(dispatch) if dispatch.origins.iter().any(|origin| **origin == *node) => {
                    fused = dispatch.origins.iter().map(ToString::to_string).filter(|other| other != node).collect();
                }
                _ => {}
            });
        }
        Ok(fused)
    }
}
