//! What the commands that run a model share: a model or a folder, loaded, with its inputs.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::Path;

use tosac::{Compiler, Interface, Model, Module, Result, Tensor};
use tosac_manifest::{Dimension, Port, Source};
use tosac_middle::ensure;

use super::inputs::{self, Given};
use super::options::ModelOptions;
use super::terminal::{during, with_progress};

#[derive(clap::Args)]
pub struct SessionOptions {
    /// A .npy, .npz[:ARRAY], .pb, raw .bin, PNG or JPEG file; those without a name go in the model's order
    #[arg(short, long, value_name = "[NAME=]FILE", value_hint = clap::ValueHint::FilePath)]
    pub input: Vec<OsString>,
    /// How many threads the C target or lavapipe uses [default: every core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Each input has one more leading axis, which counts successive calls on one instance
    #[arg(long, requires = "input")]
    pub steps: bool,
    #[command(flatten)]
    pub model: ModelOptions,
}

/// What happens when no input is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutInputs {
    Refuse,
    MakeThemUp,
}

impl SessionOptions {
    pub fn threads(&self) -> NonZeroUsize {
        self.threads.unwrap_or_else(tosac::every_core)
    }

    pub fn compiler(&self) -> Result<Compiler<'static>> {
        let compiler = self.model.compiler()?;
        ensure!(
            compiler.recipe.as_ref().is_none_or(|recipe| recipe.ranges.is_empty()),
            "for a microcontroller, the model's inputs and outputs become bytes too: compile it, and give the folder"
        );
        Ok(Compiler { threads: self.threads(), ..compiler })
    }

    /// A model file or a compiled folder, ready to run, and its inputs in order.
    pub fn open(&self, path: &Path, without_inputs: WithoutInputs) -> Result<(Model, Vec<Tensor>)> {
        if path.is_dir() {
            return self.open_folder(path, without_inputs);
        }
        let (module, inputs) = self.import(path, without_inputs)?;
        Ok((self.prepare(module)?, inputs))
    }

    pub fn prepare(&self, module: Module) -> Result<Model> {
        with_progress(|progress| Compiler { progress, ..self.compiler()? }.prepare(module))
    }

    /// The module, specialised to the inputs, and those inputs in order.
    pub fn import(&self, path: &Path, without_inputs: WithoutInputs) -> Result<(Module, Vec<Tensor>)> {
        let options = self.model.import_options(path)?;
        let import = |given: &[Given]| {
            during("reading the model", || tosac::import(path, &tosac::with_examples(&options, given, self.steps)?))
        };
        let mut given = self.read_inputs(&Interface::of_model(path, &options)?)?;
        if given.is_empty() && without_inputs == WithoutInputs::MakeThemUp {
            given = random_for_module(&import(&[])?, &[])?;
        }
        let module = import(&given)?;
        let inputs = inputs::arrange(&module.input_names, &given)?;
        Ok((module, inputs))
    }

    pub fn run(&self, model: &mut Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        during("running", || if self.steps { model.run_steps(inputs) } else { model.run(inputs) })
    }

    /// The inputs that a model file or a compiled folder takes with these options.
    pub fn interface(&self, path: &Path) -> Result<Interface> {
        if path.is_dir() {
            return Ok(Interface::of_folder(&self.model.read_folder(path)?));
        }
        self.model.interface(path)
    }

    fn read_inputs(&self, interface: &Interface) -> Result<Vec<Given>> {
        let (sources, pictures) = (inputs::assign(&self.input, interface)?, self.model.pictures.options());
        let has_picture = sources.iter().any(|(source, _)| source.is_picture(&pictures));
        self.model.check_picture_options(has_picture)?;
        let fitted =
            sources.iter().map(|(source, input)| Ok((source.input.clone(), source.fit(input, &pictures, self.steps)?)));
        fitted.collect()
    }

    pub fn load_folder(&self, folder: &Path) -> Result<Model> {
        let load = || Model::load_on(folder, self.threads(), self.model.device.as_deref());
        let mut model = during("building and loading", load)?;
        self.model.seed.map_or(Ok(()), |seed| model.set_seed(seed)).map(|()| model)
    }

    fn open_folder(&self, folder: &Path, without_inputs: WithoutInputs) -> Result<(Model, Vec<Tensor>)> {
        let manifest = self.model.read_folder(folder)?;
        let mut given = self.read_inputs(&Interface::of_folder(&manifest))?;
        if given.is_empty() && without_inputs == WithoutInputs::MakeThemUp {
            let named = |name: &str| manifest.dimensions.iter().find(|own| own.name == name);
            let size_of =
                |name: &str| named(name).map(|own| first_size(own.follows.as_deref().and_then(named).unwrap_or(own)));
            given = inputs::random(&manifest.inputs, size_of)?;
        }
        let names: Vec<String> = manifest.inputs.into_iter().map(|port| port.name).collect();
        let inputs = inputs::arrange(&names, &given)?;
        Ok((self.load_folder(folder)?, inputs))
    }
}

fn first_size(dimension: &Dimension) -> i64 {
    if let Source::Carried { initial, .. } = dimension.source { initial } else { dimension.min.max(1) }
}

/// Each of `given`, in the model's order, is kept where it has the type of its input.
pub fn random_for_module(module: &Module, given: &[Tensor]) -> Result<Vec<Given>> {
    let types = module.graph.inputs[..module.input_names.len()].iter().map(|&input| module.graph.ty(input));
    let (mut ports, mut kept) = (Vec::new(), Vec::new());
    for (position, (name, ty)) in module.input_names.iter().cloned().zip(types.clone()).enumerate() {
        if let Some(tensor) = given.get(position).filter(|tensor| tensor.ty() == *ty) {
            kept.push((Some(name), tensor.clone()));
        } else {
            let shape = ty.shape.iter().map(|&extent| extent.into()).collect();
            ports.push(Port { name, dtype: ty.dtype, shape, quantization: None, metadata: Default::default() });
        }
    }
    let symbols: Vec<_> = types.flat_map(|ty| &ty.shape).flat_map(|extent| extent.symbols()).collect();
    let size_of = |name: &str| symbols.iter().find(|symbol| symbol.name() == name).map(|symbol| symbol.min.max(1));
    Ok([inputs::random(&ports, size_of)?, kept].concat())
}
