//! `tosac verify`.

use std::path::{Path, PathBuf};

use tosac::{Case, Compiler, ImportOptions, Model, Module, Result, Sizes, Sizing, Tensor, Tolerance};
use tosac_middle::ensure;

use super::inputs;
use super::mismatch::Mismatch;
use super::options::TargetName;
use super::session::{SessionOptions, WithoutInputs, random_for_module};
use super::terminal::{during, note, print, print_error, with_progress, wrong_usage};
use super::trial::{Reference, Settlement, Trial};

/// At how many sizes a model file with open dimensions is run.
const SIZES: usize = 3;

#[derive(clap::Args)]
pub struct Verify {
    /// Model files, compared with tract (ONNX) or the interpreter; or folders of cases with stored outputs
    #[arg(value_name = "MODEL|CASE_DIR", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    session: SessionOptions,
}

#[derive(Default)]
struct Agreement {
    references: Vec<Reference>,
    largest: f64,
    /// The error of each output.
    lines: Vec<String>,
}

impl Agreement {
    fn include(&mut self, place: &str, other: Result<Self>) -> Result<()> {
        let other = other.map_err(|cause| cause.within(place))?;
        self.largest = self.largest.max(other.largest);
        self.lines.extend(other.lines.into_iter().map(|line| tosac_middle::error!("{line}").within(place).to_string()));
        for reference in other.references {
            self.references.extend((!self.references.contains(&reference)).then_some(reference));
        }
        Ok(())
    }
}

/// A model as `compile` reads it, and the one instance that all its trials share.
struct Subject<'a> {
    path: &'a Path,
    options: ImportOptions,
    /// Or why `compile` refuses it.
    open: Result<Module>,
    instance: Option<Model>,
    steps: bool,
    tolerance: Tolerance,
}

impl<'a> Subject<'a> {
    /// Nothing, if there is no folder for inputs of these shapes.
    fn sizes_of(&self, inputs: &[Tensor]) -> Result<Option<Sizes>> {
        let call = if self.steps { tosac::split_steps(inputs)?.swap_remove(0) } else { inputs.to_vec() };
        Ok(self.open.as_ref().ok().and_then(|module| Sizes::of_call(module, &call)))
    }

    /// Compiles the open module, unless that has been tried. What `compile` refuses is noted in `open`.
    fn prepare(&mut self, session: &SessionOptions) -> Result<()> {
        let (Ok(module), None) = (&self.open, &self.instance) else { return Ok(()) };
        match session.prepare(module.clone()) {
            Ok(model) => self.instance = Some(model),
            Err(cause) if session.compiler()?.inspect(self.path, &self.options)?.verdict.compiles => return Err(cause),
            Err(refusal) => self.open = Err(refusal),
        }
        Ok(())
    }

    /// The trial of some inputs, and what the target makes of them.
    fn run(&mut self, session: &SessionOptions, inputs: Vec<Tensor>) -> Result<(Trial<'a>, Result<Vec<Tensor>>)> {
        let (path, steps, tolerance) = (self.path, self.steps, self.tolerance);
        let fits = self.sizes_of(&inputs)?.is_some();
        if fits {
            self.prepare(session)?;
        }
        let mut specialised;
        let (options, module, model) = match (&self.open, &mut self.instance) {
            (Ok(module), Some(model)) if fits => (self.options.clone(), module.clone(), model),
            (open, _) => {
                let examples: Vec<_> = inputs.iter().map(|input| (None, input.clone())).collect();
                let options = tosac::with_examples(&self.options, &examples, steps)?;
                let module = tosac::import(path, &options)?;
                specialised = session.prepare(module.clone())?;
                let cause = open.as_ref().map_or_else(ToString::to_string, |_| "the model states other shapes".into());
                note(format_args!("no folder would take these inputs, so this checks what `run` builds: {cause}"));
                (options, module, &mut specialised)
            }
        };
        let module = session.compiler()?.with_own_rounding(module)?;
        let trial = Trial { path, options, module, inputs, steps, tolerance };
        let got = during("running", || trial.run(model));
        Ok((trial, got))
    }
}

impl Verify {
    pub fn execute(self) -> Result<()> {
        self.session.model.quantizing.refuse_for("verify");
        if !self.session.input.is_empty() && self.paths.iter().any(|path| path.is_dir()) {
            wrong_usage("--input applies to a model file: a case has its own inputs");
        }
        let target = self.session.compiler()?.target.name();
        let mut failures = 0;
        for path in &self.paths {
            match if path.is_dir() { self.verify_case(path) } else { self.verify_model(path) } {
                Ok(Agreement { references, largest, lines }) => {
                    let names: Vec<&str> = references.into_iter().map(Reference::name).collect();
                    let (path, reference) = (path.display(), names.join(" and "));
                    print(format_args!(
                        "{path}: {target} agrees with {reference}; the largest difference is {largest:.2e}"
                    ))?;
                    lines.iter().try_for_each(|line| print(format_args!("  {line}")))?;
                }
                Err(cause) if self.paths.len() == 1 => return Err(cause),
                Err(cause) => {
                    failures += 1;
                    print_error(&cause.within(path.display()));
                }
            }
        }
        ensure!(failures == 0, "{failures} of {} failed", self.paths.len());
        Ok(())
    }

    fn subject<'a>(&self, path: &'a Path, tolerance: Tolerance, steps: bool) -> Result<Subject<'a>> {
        let options = self.session.model.import_options(path)?;
        let open = during("reading the model", || tosac::import(path, &options));
        let tolerance = tolerance.at_precision(self.session.compiler()?.precision);
        open.as_ref().map_or(Ok(()), |module| Sizing { path, options: &options, module }.check())?;
        Ok(Subject { path, options, open, instance: None, steps, tolerance })
    }

    fn verify_case(&self, folder: &Path) -> Result<Agreement> {
        let Case { model: path, data_sets, tolerance, steps } = Case::read(folder)?;
        let (mut subject, mut all) = (self.subject(&path, tolerance, steps)?, Agreement::default());
        for set in data_sets {
            let (trial, got) = subject.run(&self.session, set.inputs)?;
            let own = got.and_then(|got| self.judge(&trial, &got, Reference::Stored, &set.outputs));
            all.include(&set.name, own)?;
        }
        Ok(all)
    }

    fn verify_model(&self, path: &Path) -> Result<Agreement> {
        let mut subject = self.subject(path, Tolerance::WHOLE_MODEL, self.session.steps)?;
        let (mut all, mut tried, mut given) = (Agreement::default(), Vec::new(), Vec::new());
        let check_given = |subject: &mut Subject, all: &mut Agreement| -> Result<_> {
            let (fixed, inputs) = self.session.import(path, WithoutInputs::MakeThemUp)?;
            let sizes = subject.sizes_of(&inputs)?.unwrap_or_default();
            let (trial, got) = subject.run(&self.session, inputs)?;
            all.include(&place(&sizes), got.and_then(|got| self.compare(&trial, &fixed, &got)))?;
            Ok((sizes, trial.inputs))
        };
        if self.session.input.is_empty() {
            self.session.model.check_picture_options(false)?;
        } else {
            let (sizes, inputs) = check_given(&mut subject, &mut all)?;
            (tried, given) = (vec![sizes], inputs);
        }
        let (options, open) = (subject.options.clone(), subject.open.clone().ok().filter(|_| !subject.steps));
        let sizing = open.as_ref().map(|module| Sizing { path, options: &options, module });
        let mut others = sizing.iter().flat_map(Sizing::trials);
        while tried.len() < SIZES
            && let Some((sizes, fixed)) = others.find(|(sizes, _)| !tried.contains(sizes))
        {
            let inputs = inputs::arrange(&fixed.input_names, &random_for_module(&fixed, &given)?)?;
            let (trial, got) = subject.run(&self.session, inputs)?;
            if got.is_err()
                && let Err(cause) = trial.interpret(&fixed)
            {
                note(format_args!("the model does not take the inputs that were made up {}: {cause}", place(&sizes)));
                continue;
            }
            all.include(&place(&sizes), got.and_then(|got| self.compare(&trial, &fixed, &got)))?;
            tried.push(sizes);
        }
        if tried.is_empty() {
            tried.push(check_given(&mut subject, &mut all)?.0);
        }
        if matches!(&tried[..], [only] if !only.is_empty()) {
            note("only one size of the open dimensions was run: give inputs of another to check more");
        }
        Ok(all)
    }

    fn compare(&self, trial: &Trial, fixed: &Module, got: &[Tensor]) -> Result<Agreement> {
        let fixed = &self.session.compiler()?.with_own_rounding(fixed.clone())?;
        let (reference, expected) = self.reference(trial, fixed)?;
        if let Err(doubt) = trial.tolerance.compare(got, &expected)
            && let Some(settlement) = during("running in float64", || trial.settle(fixed, got, &expected))?
        {
            note(format_args!("{} differs, but by no more than its rounding explains: {doubt}", reference.name()));
            return Ok(settled(trial, got, &settlement));
        }
        self.judge(trial, got, reference, &expected)
            .map_err(|cause| cause.within(format_args!("the result differs from {}", reference.name())))
    }

    fn reference(&self, trial: &Trial, fixed: &Module) -> Result<(Reference, Vec<Tensor>)> {
        match during("running tract", || trial.run_tract()) {
            Some(Ok(outputs)) => return Ok((Reference::Tract, outputs)),
            Some(Err(cause)) => note(cause),
            None => {}
        }
        ensure!(
            self.session.model.target != Some(TargetName::Interp),
            "only the interpreter can be the reference here, so choose --target c or --target vulkan"
        );
        Ok((Reference::Interpreter, during("running the interpreter", || trial.interpret(fixed))?))
    }

    /// A failure has the error of each output too, and then what is known of the cause.
    fn judge(&self, trial: &Trial, got: &[Tensor], reference: Reference, expected: &[Tensor]) -> Result<Agreement> {
        let lines = output_lines(trial, got, expected, |_| ", which fails".into());
        match trial.tolerance.compare(got, expected) {
            Ok(largest) => Ok(Agreement { references: vec![reference], largest, lines }),
            Err(cause) => {
                let compiler = self.session.compiler()?;
                let findings = with_progress(|progress| {
                    let compiler = &Compiler { progress, ..compiler };
                    Mismatch { trial, compiler, reference, got, expected }.explain()
                });
                Err(tosac_middle::error!("{}", [vec![cause.to_string()], lines, findings].concat().join("\n  ")))
            }
        }
    }
}

/// The error of each output, with what `verdict` says of one that is outside the tolerance.
fn output_lines(trial: &Trial, got: &[Tensor], expected: &[Tensor], verdict: impl Fn(usize) -> String) -> Vec<String> {
    let line = |(position, name): (usize, &String)| {
        let difference = trial.tolerance.measure(&got[position], expected.get(position)?);
        let verdict = if difference.failure.is_some() { verdict(position) } else { String::new() };
        Some(format!("output {position} {name:?}, {}: {difference}{verdict}", got[position].ty()))
    };
    trial.module.output_names.iter().enumerate().filter_map(line).collect()
}

fn settled(trial: &Trial, got: &[Tensor], Settlement { exact, allowed }: &Settlement) -> Agreement {
    let differences = got.iter().zip(exact).map(|(got, exact)| trial.tolerance.measure(got, exact).largest);
    let verdict = |position: usize| format!(", where rounding explains {:.2e}", allowed[position]);
    Agreement {
        references: vec![Reference::Float64],
        largest: differences.fold(0.0, f64::max),
        lines: output_lines(trial, got, exact, verdict),
    }
}

fn place(sizes: &Sizes) -> String {
    if sizes.is_empty() { String::new() } else { format!("at {sizes}") }
}
