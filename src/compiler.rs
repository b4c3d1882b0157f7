//! Takes a module through the passes, for one target.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use tosac_c::Scales;
use tosac_manifest::vulkan::Gpu;
use tosac_manifest::{MANIFEST_FILE, PortMetadata, Quantization};
use tosac_middle::program::Program;
use tosac_middle::{ensure, error, limits, linalg, tosa};
use tosac_spirv::Scheduled;

use crate::{Cpu, Manifest, Model, Module, Name, Precision, Report, Result, VulkanOptions};
use crate::{every_core, output_folder, vulkan};

#[derive(Clone, Debug)]
pub enum Target {
    C(Cpu),
    Vulkan(Gpu),
    /// Slow and plain, as a reference. It has no compiled folder.
    Interpreter,
}

impl Target {
    /// `native`, `portable`, or an instruction set such as `x86-64-v3` or `armv8-a`. With several names between
    /// commas, a folder holds code for each, and takes the best that the processor can run.
    pub fn c(cpu: &str) -> Result<Self> {
        Cpu::from_name(cpu).map(Self::C)
    }

    /// `native`, `baseline`, or the path of a description in JSON.
    pub fn vulkan(gpu: &str) -> Result<Self> {
        vulkan::describe(gpu).map(Self::Vulkan)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::C(_) => "c",
            Self::Vulkan(_) => "vulkan",
            Self::Interpreter => "interp",
        }
    }
}

/// A point on the way that has a text form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// TOSA, as the frontend made it.
    Imported,
    /// TOSA, after folding and recognition.
    Tosa,
    /// linalg, before fusion.
    Linalg,
    /// linalg, as the target fuses it.
    Fused,
    /// Buffers, steps and kernels.
    Program,
}

#[derive(Clone)]
pub struct Compiler<'a> {
    pub target: Target,
    /// Only Vulkan takes anything but the default.
    pub precision: Precision,
    /// For the models that [`Self::prepare`] returns.
    pub threads: NonZeroUsize,
    /// Whether each IR's verifier runs between the passes.
    pub verify_ir: bool,
    pub vulkan: VulkanOptions,
    /// Is told of each long step as it starts.
    pub progress: &'a dyn Fn(&str),
}

impl Compiler<'_> {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            precision: Precision::F32,
            threads: every_core(),
            verify_ir: false,
            vulkan: VulkanOptions::default(),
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
        let (quantization, metadata) = (module.quantization.clone(), module.metadata.clone());
        let programs = self.programs(module)?;
        let replaceable = |folder: &Path| {
            // One that `bench` wrote is not in the manifest.
            let has_report = report.is_some() && output_folder::holds(&folder.join(Report::FILE), Report::is_ours);
            output_folder::compiled_files(folder).into_iter().chain(has_report.then(|| Report::FILE.into())).collect()
        };
        output_folder::publish(folder, &replaceable, |scratch| {
            self.write(programs, name, &quantization, scratch)?;
            if let Some(report) = report {
                report.write(&scratch.join(Report::FILE))?;
                Manifest::read(scratch)?.write(scratch).map_err(|cause| error!("cannot list the report: {cause}"))?;
            }
            describe_ports(&quantization, &metadata, scratch)
        })?;
        Ok(Manifest::read(folder)?)
    }

    /// Compiles a module and loads it into this process.
    pub fn prepare(&self, module: Module) -> Result<Model> {
        if let Target::Interpreter = self.target {
            let module = self.optimize(module)?;
            module.graph.check_working_memory(module.input_names.len())?;
            return Model::interpret(module);
        }
        self.load(self.programs(module)?)
    }

    pub(crate) fn load(&self, programs: Vec<Program>) -> Result<Model> {
        // Through a folder, the compiler's own data is gone before the weights are loaded.
        let scratch = output_folder::temporary()?;
        self.write(programs, &Name::like("model"), &Scales::new(), scratch.path())?;
        check_arena(&Manifest::read(scratch.path())?)?;
        (self.progress)("building and loading");
        Model::load_on(scratch.path(), self.threads, self.vulkan.device.as_deref())
    }

    /// The text form of one stage.
    pub fn emit(&self, module: Module, stage: Stage) -> Result<String> {
        Ok(match stage {
            Stage::Imported => self.verified("import", module, tosa::verify)?.to_string(),
            Stage::Tosa => self.optimize(module)?.to_string(),
            Stage::Linalg => self.lower(module)?.to_string(),
            Stage::Fused => self.fuse(self.lower(module)?)?.to_string(),
            Stage::Program => self.program(module)?.to_string(),
        })
    }

    /// The optimised graph as a file of TOSA 1.0. Fails if it needs an extension, and names the operators that do.
    pub fn export_tosa(&self, module: Module) -> Result<Vec<u8>> {
        tosac_tosa::export(self.optimize(module)?)
    }

    /// The scheduled program, from which a folder is written.
    pub fn program(&self, module: Module) -> Result<Program> {
        Ok(self.scheduled(module)?.program)
    }

    /// The program, and its problems that [`Self::tune`] has candidates for.
    pub fn scheduled(&self, module: Module) -> Result<Scheduled> {
        let graph = &module.graph;
        let [inputs, outputs] =
            [&graph.inputs, &graph.outputs].map(|values| values.iter().map(|&v| graph.ty(v).dtype).collect::<Vec<_>>());
        let function = self.lower(module)?;
        (self.progress)("scheduling");
        let Scheduled { mut program, tunables } = match &self.target {
            Target::C(cpu) => Scheduled { program: tosac_c::schedule(function, cpu)?, tunables: Vec::new() },
            Target::Vulkan(gpu) => {
                let options = tosac_spirv::Options { precision: self.precision, winners: self.vulkan.winners_for(gpu) };
                tosac_spirv::schedule(function, gpu, &options)?
            }
            Target::Interpreter => return Err(no_code()),
        };
        // Kernels see a code as its carrier, but a caller sees the model's own type.
        for (port, dtype) in program.inputs.iter_mut().zip(inputs).chain(program.outputs.iter_mut().zip(outputs)) {
            port.ty.dtype = dtype;
        }
        Ok(Scheduled { program: self.verified("scheduling", program, Program::verify)?, tunables })
    }

    /// One for each variant of a folder.
    fn programs(&self, module: Module) -> Result<Vec<Program>> {
        self.variants().iter().map(|variant| variant.program(module.clone())).collect()
    }

    /// A compiler for each variant alone, the best first.
    pub(crate) fn variants(&self) -> Vec<Self> {
        let targets: Vec<Target> = match &self.target {
            Target::C(cpu) => cpu.variants().into_iter().map(Target::C).collect(),
            own => {
                [own.clone()].into_iter().chain(self.vulkan.other_gpus.iter().cloned().map(Target::Vulkan)).collect()
            }
        };
        let mut alone = self.clone();
        alone.vulkan.other_gpus.clear();
        targets.into_iter().map(|target| Self { target, ..alone.clone() }).collect()
    }

    fn optimize(&self, module: Module) -> Result<Module> {
        ensure!(
            self.precision == Precision::F32 || matches!(self.target, Target::Vulkan(_)),
            "the target {} always computes in float32: only vulkan takes the precision f16",
            self.target.name()
        );
        (self.progress)("optimising");
        let module = self.verified("import", module, tosa::verify)?;
        self.verified("optimisation", tosa::optimize(module)?, tosa::verify)
    }

    fn lower(&self, module: Module) -> Result<linalg::Function> {
        let module = self.optimize(module)?;
        (self.progress)("lowering");
        self.verified("lowering", linalg::lower(&module)?, linalg::Function::verify)
    }

    fn fuse(&self, mut function: linalg::Function) -> Result<linalg::Function> {
        let policy = match &self.target {
            Target::C(cpu) => tosac_c::fusion_policy(cpu),
            Target::Vulkan(gpu) => tosac_spirv::fusion_policy(gpu),
            Target::Interpreter => return Err(no_code()),
        };
        linalg::fuse(&mut function, policy);
        self.verified("fusion", function, linalg::Function::verify)
    }

    pub(crate) fn write(&self, programs: Vec<Program>, name: &Name, scales: &Scales, folder: &Path) -> Result<()> {
        (self.progress)("writing code and weights");
        match &self.target {
            Target::C(cpu) => tosac_c::write_folder(programs, cpu, name, scales, folder),
            Target::Vulkan(gpu) => {
                let variants: Vec<_> = programs.iter().zip([gpu].into_iter().chain(&self.vulkan.other_gpus)).collect();
                tosac_spirv::write_variants(&variants, name.as_str(), folder)
            }
            Target::Interpreter => Err(no_code()),
        }
    }

    fn verified<T>(&self, pass: &str, ir: T, verify: impl Fn(&T) -> Result<()>) -> Result<T> {
        if self.verify_ir {
            verify(&ir).map_err(|cause| cause.within(format_args!("the IR is invalid after {pass}")))?;
        }
        Ok(ir)
    }
}

/// Adds the scales and the metadata of inputs and outputs, which no backend needs, to a folder's manifest.
fn describe_ports(
    quantization: &BTreeMap<String, Quantization>,
    metadata: &BTreeMap<String, PortMetadata>,
    folder: &Path,
) -> Result<()> {
    let mut manifest = Manifest::read(folder)?;
    for port in manifest.inputs.iter_mut().chain(&mut manifest.outputs) {
        port.quantization = quantization.get(&port.name).copied();
        port.metadata = metadata.get(&port.name).cloned().unwrap_or_default();
    }
    manifest.rewrite(folder).map_err(|cause| error!("cannot write {MANIFEST_FILE}: {cause}"))
}

/// Where sizes are open, the arena follows the inputs of each call.
fn check_arena(manifest: &Manifest) -> Result<()> {
    let bytes = |port: &tosac_manifest::Port| {
        let shape = port.shape_for(&Default::default()).ok()?;
        Some(shape.into_iter().fold(port.dtype.bytes(), usize::saturating_mul) as u64)
    };
    let given = manifest.inputs.iter().try_fold(manifest.weights_bytes, |all, port| all.checked_add(bytes(port)?));
    manifest.arena_bytes.zip(given).map_or(Ok(()), |(arena, given)| limits::check_working_memory(arena, given))
}

pub(crate) fn no_code() -> crate::Error {
    error!("the interpreter runs TOSA as it is, and makes no code: choose the target c or vulkan")
}
