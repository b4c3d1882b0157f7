//! Writes a program as a folder of C that needs nothing of tosac.

pub(crate) mod firmware;
mod header;
mod kernels;
mod name;
mod tables;
mod text;

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

pub use name::Name;
use tosac_manifest::{Build, Target, WEIGHTS_FILE};
use tosac_middle::program::{MemoryPlan, Packing, Program, plan_memory};
use tosac_middle::{Result, error};

use crate::Cpu;

/// A cache line, and the widest vector.
const ALIGNMENT: u64 = 64;

/// Every build takes these, whatever the processor.
pub(crate) const COMMON_FLAGS: &[&str] = &["-O2", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"];

pub(crate) const POOL_HEADER: &str = include_str!("../../templates/model_pool.h");
pub(crate) const POOL_SOURCE: &str = include_str!("../../templates/model_pool.c");

pub fn memory_plan(program: &Program, cpu: &Cpu) -> Result<MemoryPlan> {
    let packing = if cpu.features.is_empty() { Packing::Tight } else { Packing::Centred };
    if cpu.is_microcontroller { firmware::plan(program) } else { plan_memory(program, ALIGNMENT, packing) }
}

/// Writes into `folder`, which is empty. All public names in the C start with `name`.
pub fn write_folder(program: &Program, cpu: &Cpu, name: &Name, folder: &Path) -> Result<()> {
    let plan = memory_plan(program, cpu)?;
    let mut manifest = program.manifest(&plan, name.as_str(), Target::C);
    let mut files = vec![
        (format!("{name}.c"), name.apply(include_str!("../../templates/model.c"))),
        (format!("{name}.h"), header::header(program, &plan, cpu, name)),
        (format!("{name}_program.h"), tables::tables(program, &plan, name)?),
    ];
    files.extend(kernels::files(program, cpu, name));
    if cpu.is_microcontroller {
        files.push((format!("{name}_weights.c"), firmware::weights_source(program, &plan, name)?));
    }
    let build = Build {
        cpu: cpu.name.to_string(),
        flags: cpu.compiler_flags(),
        sources: files.iter().map(|(file, _)| file.clone()).filter(|file| file.ends_with(".c")).collect(),
    };
    if cpu.is_microcontroller {
        files.push(("CMakeLists.txt".into(), cmake_lists(&build, name, "")));
    } else {
        files.extend([
            (format!("{name}_pool.h"), name.apply(POOL_HEADER)),
            (format!("{name}_pool.c"), name.apply(POOL_SOURCE)),
            ("example/main.c".into(), name.apply(include_str!("../../templates/main.c"))),
            ("CMakeLists.txt".into(), cmake_lists(&build, name, include_str!("../../templates/hosted.cmake"))),
        ]);
    }
    manifest.build = Some(build);
    write_files(&files, program, &plan, folder)
        .and_then(|()| manifest.write(folder))
        .map_err(|cause| error!("cannot write to {}: {cause}", folder.display()))
}

fn cmake_lists(build: &Build, name: &Name, more: &str) -> String {
    let flags: Vec<&str> = COMMON_FLAGS.iter().copied().chain(build.flags.iter().map(String::as_str)).collect();
    let template = name.apply(&[include_str!("../../templates/CMakeLists.txt"), more].concat());
    template.replace("@sources", &build.sources.join(" ")).replace("@flags", &flags.join(" "))
}

fn write_files(files: &[(String, String)], program: &Program, plan: &MemoryPlan, folder: &Path) -> io::Result<()> {
    for (file, text) in files {
        let path = folder.join(file);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    plan.write_weights(program, &mut BufWriter::with_capacity(1 << 18, File::create(folder.join(WEIGHTS_FILE))?))
}
