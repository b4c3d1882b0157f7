//! Compiles a module to a folder, or to a model that is ready to run.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use tosac_manifest::MANIFEST_FILE;
use tosac_middle::program::Program;
use tosac_middle::schedule::Winners;
use tosac_middle::{Scales, error, limits};

use crate::pipeline::unsupported;
use crate::{Library, Manifest, Model, Module, Name, Precision, Recipe, Report, Result, Target};
use crate::{every_core, output_folder};

#[derive(Clone)]
pub struct Compiler<'a> {
    pub target: Target,
    pub precision: Precision,
    /// What [`Self::quantize`] or [`Self::quantize_within`] made for the model.
    pub recipe: Option<Arc<Recipe>>,
    /// For the models that [`Self::prepare`] returns.
    pub threads: NonZeroUsize,
    /// The shared libraries that [`Self::compile`] also builds into a folder of C.
    pub libraries: Vec<Library>,
    /// Whether each IR's verifier runs between the passes.
    pub verify_ir: bool,
    #[cfg(feature = "vulkan")]
    pub vulkan: crate::VulkanOptions,
    /// The plans that won in tunings, by machine. [`Self::add_winners`] fills it.
    pub winners: BTreeMap<String, Winners>,
    /// Is told of each long step as it starts.
    pub progress: &'a dyn Fn(&str),
}

impl Compiler<'_> {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            precision: Precision::F32,
            recipe: None,
            threads: every_core(),
            libraries: Vec::new(),
            verify_ir: false,
            #[cfg(feature = "vulkan")]
            vulkan: Default::default(),
            winners: BTreeMap::new(),
            progress: &|_| {},
        }
    }

    /// Writes a self-contained folder, whole or not at all. Files that an earlier compilation wrote there are
    /// replaced, and no others are touched.
    pub fn compile(&self, module: Module, name: &Name, folder: &Path) -> Result<Manifest> {
        self.publish(module, name, folder, None)
    }

    /// Like [`Self::compile`], with the report as one of the folder's files, so that it never outlives its code.
    pub fn compile_with_report(&self, module: Module, name: &Name, folder: &Path) -> Result<Manifest> {
        let report = self.report(module.clone(), name, None)?;
        self.publish(module, name, folder, Some(&report))
    }

    fn publish(&self, module: Module, name: &Name, folder: &Path, report: Option<&Report>) -> Result<Manifest> {
        self.check_libraries()?;
        let (quantization, metadata) = (self.port_quantization(&module)?, module.metadata.clone());
        let programs = self.programs(module.clone())?;
        let dispatches = crate::profile::Dispatches::of(&programs, &module.graph);
        drop(module);
        let replaceable = |folder: &Path| {
            // One that `bench` wrote is not in the manifest.
            let has_report = report.is_some() && output_folder::holds(&folder.join(Report::FILE), Report::is_ours);
            output_folder::compiled_files(folder).into_iter().chain(has_report.then(|| Report::FILE.into())).collect()
        };
        output_folder::publish(folder, &replaceable, |scratch| {
            let mut manifest = self.write(programs, name, &quantization, scratch)?;
            dispatches.write(scratch)?;
            self.write_recipe(scratch)?;
            report.map_or(Ok(()), |report| report.write(&scratch.join(Report::FILE)))?;
            for port in manifest.inputs.iter_mut().chain(&mut manifest.outputs) {
                port.quantization = quantization.get(&port.name).copied();
                port.metadata = metadata.get(&port.name).cloned().unwrap_or_default();
            }
            seal(&mut manifest, scratch)?;
            self.add_libraries(&mut manifest, scratch)
        })?;
        Manifest::read(folder)
    }

    /// Compiles a module and loads it into this process.
    pub fn prepare(&self, module: Module) -> Result<Model> {
        if !self.target.makes_code() {
            let module = self.optimize(module)?;
            module.graph.check_working_memory(module.input_names.len()).map_err(unsupported)?;
            return Model::interpret(module);
        }
        self.load(self.programs(module)?)
    }

    pub(crate) fn load(&self, programs: Vec<Program>) -> Result<Model> {
        // Through a folder, the compiler's own data is gone before the weights are loaded.
        let scratch = output_folder::temporary()?;
        let mut manifest = self.write(programs, &Name::like("model"), &Scales::new(), scratch.path())?;
        check_arena(&manifest).map_err(unsupported)?;
        seal(&mut manifest, scratch.path())?;
        self.add_webassembly(&mut manifest, scratch.path())?;
        (self.progress)("building and loading");
        let device = cfg_select! {
            feature = "vulkan" => self.vulkan.device.as_deref(),
            _ => None,
        };
        Model::load_on(scratch.path(), self.threads, device)
    }

    /// The optimised graph as a file of TOSA 1.0. Fails if it needs an extension, and names the operators that do.
    pub fn export_tosa(&self, module: Module) -> Result<Vec<u8>> {
        with_feature!("tosa", tosac_tosa::export(self.optimize(module)?).map_err(unsupported))
    }

    /// Has the variant for `machine` take these plans, and says whether there is one. Later winners prevail.
    pub fn add_winners(&mut self, machine: &Target, winners: Winners) -> Result<bool> {
        let machine = Self { target: machine.clone(), ..self.clone() }.backend()?.machine();
        let applies = self.backend()?.variants().iter().any(|variant| variant.machine() == machine);
        self.winners.entry(machine).or_default().extend(winners);
        Ok(applies)
    }

    /// One for each variant of a folder.
    fn programs(&self, module: Module) -> Result<Vec<Program>> {
        let (backend, mut programs) = (self.backend()?, Vec::new());
        for variant in backend.variants() {
            if programs.first().is_none_or(|first| backend.needs_other_variants(first)) {
                programs.push(self.scheduled_for(&*variant, module.clone())?.program);
            }
        }
        Ok(programs)
    }

    fn write(&self, programs: Vec<Program>, name: &Name, scales: &Scales, folder: &Path) -> Result<Manifest> {
        (self.progress)("writing code and weights");
        self.backend()?.write(programs, name, scales, folder).map_err(unsupported)
    }
}

/// Sums the folder's files, and so comes last.
pub(crate) fn seal(manifest: &mut Manifest, folder: &Path) -> Result<()> {
    manifest.write(folder).map_err(|cause| error!(System: "cannot write {MANIFEST_FILE}: {cause}"))
}

/// Where sizes are open, the arena follows the inputs of each call, and then its data.
fn check_arena(manifest: &Manifest) -> Result<()> {
    let bytes = |port: &tosac_manifest::Port| {
        let shape = port.shape_for(&Default::default()).ok()?;
        Some(shape.into_iter().fold(port.dtype.bytes(), usize::saturating_mul) as u64)
    };
    let given = manifest.inputs.iter().try_fold(manifest.weights_bytes, |all, port| all.checked_add(bytes(port)?));
    let arena = manifest.arena_start_bytes.or(manifest.arena_bytes);
    arena.zip(given).map_or(Ok(()), |(arena, given)| limits::check_working_memory(arena, given))
}
