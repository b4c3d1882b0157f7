//! `tosac verify`.

use std::path::{Path, PathBuf};

use tosac::{Case, Compiler, Error, Result, Tensor, Tolerance};
use tosac_middle::ensure;

use super::mismatch::{Mismatch, Reference, Trial};
use super::options::TargetName;
use super::session::{SessionOptions, WithoutInputs};
use super::terminal::{during, note, print, print_error, with_progress, wrong_usage};

#[derive(clap::Args)]
pub struct Verify {
    /// Model files, compared with tract (ONNX) or the interpreter; or folders of cases with stored outputs
    #[arg(value_name = "MODEL|CASE_DIR", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    session: SessionOptions,
}

struct Agreement {
    reference: Reference,
    largest: f64,
    /// The error of each output.
    lines: Vec<String>,
}

impl Verify {
    pub fn execute(self) -> Result<()> {
        if !self.session.input.is_empty() && self.paths.iter().any(|path| path.is_dir()) {
            wrong_usage("--input applies to a model file: a case has its own inputs");
        }
        let target = self.session.compiler()?.target.name();
        let mut failures = 0;
        for path in &self.paths {
            match if path.is_dir() { self.verify_case(path) } else { self.verify_model(path) } {
                Ok(Agreement { reference, largest, lines }) => {
                    let (path, reference) = (path.display(), reference.name());
                    print(format_args!(
                        "{path}: {target} agrees with {reference}; the largest difference is {largest:.2e}"
                    ))?;
                    lines.iter().try_for_each(|line| print(format_args!("  {line}")))?;
                }
                Err(cause) if self.paths.len() == 1 => return Err(cause),
                Err(cause) => {
                    failures += 1;
                    print_error(format_args!("{}: {cause}", path.display()));
                }
            }
        }
        ensure!(failures == 0, "{failures} of {} failed", self.paths.len());
        Ok(())
    }

    fn verify_case(&self, folder: &Path) -> Result<Agreement> {
        let Case { model: path, data_sets, tolerance, steps } = Case::read(folder)?;
        let tolerance = tolerance.at_precision(self.session.compiler()?.precision);
        let mut all = Agreement { reference: Reference::Stored, largest: 0.0, lines: Vec::new() };
        for set in data_sets {
            let options = self.options_for(&path, &set.inputs, steps)?;
            let module = tosac::import(&path, &options)?;
            let trial = Trial { path: &path, options, module, inputs: set.inputs, steps, tolerance };
            let got = self.run(&trial).map_err(|cause| cause.within(&set.name))?;
            let own =
                self.judge(&trial, &got, Reference::Stored, &set.outputs).map_err(|cause| cause.within(&set.name))?;
            all.largest = all.largest.max(own.largest);
            all.lines.extend(own.lines.iter().map(|line| format!("{}: {line}", set.name)));
        }
        Ok(all)
    }

    fn verify_model(&self, path: &Path) -> Result<Agreement> {
        let (module, inputs) = self.session.import(path, WithoutInputs::MakeThemUp)?;
        let steps = self.session.steps;
        let options = self.options_for(path, &inputs, steps)?;
        let tolerance = Tolerance::WHOLE_MODEL.at_precision(self.session.compiler()?.precision);
        let trial = Trial { path, options, module, inputs, steps, tolerance };
        let got = self.run(&trial)?;
        let (reference, expected) = self.reference(&trial)?;
        self.judge(&trial, &got, reference, &expected)
            .map_err(|cause| cause.within(format_args!("the result differs from {}", reference.name())))
    }

    fn options_for(&self, model: &Path, inputs: &[Tensor], steps: bool) -> Result<tosac::ImportOptions> {
        let examples: Vec<_> = inputs.iter().map(|input| (None, input.clone())).collect();
        tosac::with_examples(&self.session.model.import_options(model)?, &examples, steps)
    }

    fn run(&self, trial: &Trial) -> Result<Vec<Tensor>> {
        let model = self.session.prepare(trial.module.clone())?;
        during("running", || trial.run(model))
    }

    fn reference(&self, trial: &Trial) -> Result<(Reference, Vec<Tensor>)> {
        match during("running tract", || trial.run_tract()) {
            Some(Ok(outputs)) => return Ok((Reference::Tract, outputs)),
            Some(Err(cause)) => note(cause),
            None => {}
        }
        ensure!(
            self.session.model.target != Some(TargetName::Interp),
            "only the interpreter can be the reference here, so choose --target c or --target vulkan"
        );
        Ok((Reference::Interpreter, during("running the interpreter", || trial.interpret())?))
    }

    /// A failure has the error of each output too, and then what is known of the cause.
    fn judge(&self, trial: &Trial, got: &[Tensor], reference: Reference, expected: &[Tensor]) -> Result<Agreement> {
        let line = |(position, name): (usize, &String)| {
            let difference = trial.tolerance.measure(&got[position], expected.get(position)?);
            let verdict = if difference.failure.is_some() { ", which fails" } else { "" };
            Some(format!("output {position} {name:?}, {}: {difference}{verdict}", got[position].ty()))
        };
        let lines: Vec<String> = trial.module.output_names.iter().enumerate().filter_map(line).collect();
        match trial.tolerance.compare(got, expected) {
            Ok(largest) => Ok(Agreement { reference, largest, lines }),
            Err(cause) => {
                let compiler = self.session.compiler()?;
                let findings = with_progress(|progress| {
                    let compiler = &Compiler { progress, ..compiler };
                    Mismatch { trial, compiler, reference, got, expected }.explain()
                });
                Err(Error([vec![cause.0], lines, findings].concat().join("\n  ")))
            }
        }
    }
}
