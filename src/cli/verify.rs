//! `tosac verify`.

use std::path::{Path, PathBuf};

use tosac::{Case, Compiler, Model, ModelFormat, Module, Result, Tensor, Tolerance};
use tosac_middle::ensure;

use super::options::TargetName;
use super::session::{SessionOptions, WithoutInputs};
use super::terminal::{print, with_progress, wrong_usage};

#[derive(clap::Args)]
pub struct Verify {
    /// Model files, compared with tract (ONNX) or the interpreter; or folders of cases with stored outputs
    #[arg(value_name = "MODEL|CASE_DIR", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    session: SessionOptions,
}

/// The engine that a result was compared with, and the largest difference.
type Agreement = (&'static str, f64);

impl Verify {
    pub fn execute(self) -> Result<()> {
        if !self.session.input.is_empty() && self.paths.iter().any(|path| path.is_dir()) {
            wrong_usage("--input applies to a model file: a case has its own inputs");
        }
        let target = self.session.compiler()?.target.name();
        let mut failures = 0;
        for path in &self.paths {
            match if path.is_dir() { self.verify_case(path) } else { self.verify_model(path) } {
                Ok((reference, difference)) => print(format_args!(
                    "{}: {target} agrees with {reference}; the largest difference is {difference:.2e}",
                    path.display()
                ))?,
                Err(cause) if self.paths.len() == 1 => return Err(cause),
                Err(cause) => {
                    failures += 1;
                    eprintln!("error: {}: {cause}", path.display());
                }
            }
        }
        ensure!(failures == 0, "{failures} of {} failed", self.paths.len());
        Ok(())
    }

    fn verify_case(&self, folder: &Path) -> Result<Agreement> {
        let (case, options) = (Case::read(folder)?, self.session.model.import_options()?);
        let difference =
            with_progress(|progress| case.verify(&Compiler { progress, ..self.session.compiler()? }, &options))?;
        Ok(("the stored outputs", difference))
    }

    fn verify_model(&self, path: &Path) -> Result<Agreement> {
        let (module, inputs) = self.session.import(path, WithoutInputs::MakeThemUp)?;
        let outputs = self.session.run(&mut self.session.prepare(module.clone())?, &inputs)?;
        let (reference, expected) = self.reference(path, module, &inputs)?;
        let difference = Tolerance::WHOLE_MODEL.compare(&outputs, &expected);
        Ok((reference, difference.map_err(|cause| cause.within(format_args!("the result differs from {reference}")))?))
    }

    fn reference(&self, path: &Path, module: Module, inputs: &[Tensor]) -> Result<(&'static str, Vec<Tensor>)> {
        let options = self.session.model.import_options()?;
        let is_plain_call = options.bindings.is_empty() && options.states.is_empty() && !self.session.steps;
        if ModelFormat::of(path)? == ModelFormat::Onnx && is_plain_call {
            let outputs = with_progress(|progress| {
                progress("running tract");
                tosac_onnx::reference(path, inputs)
            });
            match outputs {
                Ok(outputs) => return Ok(("tract", outputs)),
                Err(cause) => eprintln!("note: {cause}"),
            }
        }
        ensure!(
            self.session.model.target != Some(TargetName::Interp),
            "only the interpreter can be the reference here, so choose --target c or --target vulkan"
        );
        Ok(("the interpreter", self.session.run(&mut Model::interpret(module)?, inputs)?))
    }
}
