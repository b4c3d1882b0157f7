//! The targets. Nothing else in the driver knows which there are.

use std::num::NonZeroUsize;
use std::path::Path;

use tosac_manifest::{self as manifest, Instance};
use tosac_middle::{Backend, bail, ensure};

use crate::{Bits, Compiler, Cpu, Gpu, Precision, Result};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Target {
    C(Cpu),
    Vulkan(Gpu),
    /// Slow and plain, as a reference. It has no compiled folder.
    Interpreter,
}

impl Target {
    /// `native`, `portable`, or an instruction set such as `x86-64-v3` or `armv8-a`. With several names between
    /// commas, a folder holds code for each, and takes the best that the processor can run. Or else the path of a
    /// description in JSON.
    pub fn c(cpu: &str) -> Result<Self> {
        Cpu::from_name_or_file(cpu).map(Self::C)
    }

    /// `native`, `baseline`, or the path of a description in JSON.
    pub fn vulkan(gpu: &str) -> Result<Self> {
        with_feature!("vulkan", crate::vulkan::describe(gpu).map(Self::Vulkan))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::C(_) => "c",
            Self::Vulkan(_) => "vulkan",
            Self::Interpreter => "interp",
        }
    }

    pub fn makes_code(&self) -> bool {
        !matches!(self, Self::Interpreter)
    }
}

impl Compiler<'_> {
    pub(crate) fn check_precision(&self) -> Result<()> {
        let fits = self.precision == Precision::F32 || self.target.makes_code();
        ensure!(fits, "the interpreter is the reference, and takes no precision but f32");
        Ok(())
    }

    /// Whether what lies between a processor's layers need only be as accurate as float16.
    pub(crate) fn may_round(&self) -> bool {
        self.precision == Precision::F16 || self.recipe.as_ref().is_some_and(|recipe| recipe.others != Bits::F32)
    }

    pub(crate) fn backend(&self) -> Result<Box<dyn Backend>> {
        match self.target.clone() {
            Target::C(cpu) => {
                let may_round = self.may_round();
                with_feature!("c", Ok(Box::new(tosac_c::C(Cpu { may_round, ..cpu }))))
            }
            Target::Vulkan(gpu) => {
                with_feature!("vulkan", {
                    let others = self.vulkan.other_gpus.clone();
                    Ok(Box::new(tosac_spirv::Vulkan { gpu, others, precision: self.precision }))
                })
            }
            Target::Interpreter => {
                bail!("the interpreter runs TOSA as it is, and makes no code: choose the target c or vulkan")
            }
        }
    }
}

/// Loads a folder with its target's runtime.
pub(crate) fn load(
    manifest: &manifest::Manifest,
    folder: &Path,
    threads: NonZeroUsize,
    device: Option<&str>,
) -> Result<Box<dyn Instance>> {
    match manifest.target {
        manifest::Target::C if manifest.build.as_ref().is_some_and(manifest::Build::is_webassembly) => {
            with_feature!("c", Ok(Box::new(tosac_host::NodeModel::load(folder, threads)?)))
        }
        manifest::Target::C => with_feature!("c", Ok(Box::new(tosac_host::Model::load(folder, threads)?))),
        manifest::Target::Vulkan => with_feature!("vulkan", Ok(Box::new(crate::vulkan::load(folder, device)?))),
    }
}
