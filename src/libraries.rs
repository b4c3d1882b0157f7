//! The shared libraries and the modules of WebAssembly in a compiled folder.

use std::fmt::Display;
use std::path::Path;

use tosac_manifest::{Architecture, Build};
use tosac_middle::{bail, ensure};

use crate::{Compiler, Cpu, Library, Manifest, Platform, Result, Target};

/// Variants with which the libraries run on any processor of their architectures, and fast on most.
pub fn cpus_for(libraries: &[Library]) -> Result<Cpu> {
    let names = |library: &Library| {
        Ok(match library.triple()?.architecture {
            Architecture::X86_64 => "x86-64-v4-vnni,x86-64-v3,portable",
            Architecture::Aarch64 => "armv8.2-a+dotprod+fp16,armv8-a",
        })
    };
    Cpu::from_name(&libraries.iter().map(names).collect::<Result<Vec<_>>>()?.join(","))
}

impl Compiler<'_> {
    /// Finds what is in the way before the long work starts.
    pub(crate) fn check_libraries(&self) -> Result<()> {
        if matches!(&self.target, Target::C(cpu) if cpu.is_webassembly()) {
            with_feature!("c", tosac_host::Toolchain::for_webassembly().map(drop))?;
        }
        self.libraries.iter().try_for_each(|&library| {
            let Target::C(cpu) = &self.target else { bail!("only a folder of C has a shared library") };
            ensure!(cpu.platform == Platform::Hosted, "a microcontroller has no shared libraries");
            let triple = library.triple()?;
            let fits = |cpu: &Cpu| cpu.isa.architecture.is_none_or(|own| own == triple.architecture.name());
            ensure!(
                cpu.variants().iter().any(fits),
                "--cpu names no processor that {triple} runs on: add one, or portable, or leave --cpu out"
            );
            with_feature!("c", tosac_host::Toolchain::find(library).map(drop))
        })
    }

    fn building_for(&self, system: impl Display) -> impl Fn(usize, usize) -> Result<()> {
        move |done, all| {
            (self.progress)(&format!("building for {system}: {done}/{all}"));
            Ok(())
        }
    }

    /// If the folder is for that.
    pub(crate) fn add_webassembly(&self, manifest: &mut Manifest, folder: &Path) -> Result<()> {
        if !manifest.build.as_ref().is_some_and(Build::is_webassembly) {
            return Ok(());
        }
        let progress = self.building_for("WebAssembly");
        let added: Result<()> = with_feature!("c", tosac_host::add_webassembly(folder, manifest, &progress));
        added.and_then(|()| crate::compiler::seal(manifest, folder))
    }

    pub(crate) fn add_libraries(&self, manifest: &mut Manifest, folder: &Path) -> Result<()> {
        self.add_webassembly(manifest, folder)?;
        self.libraries.iter().try_for_each(|&library| {
            let progress = self.building_for(library.triple()?);
            let added: Result<()> = with_feature!("c", tosac_host::add_library(folder, manifest, library, &progress));
            added.and_then(|()| crate::compiler::seal(manifest, folder))
        })
    }
}
