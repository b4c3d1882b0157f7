//! Writes a program as a folder of C that needs nothing of tosac.

mod cmake;
mod downloads;
mod firmware;
mod header;
mod kernels;
mod sentences;
mod shared;
mod tables;
pub(crate) mod text;
mod variants;
mod web;
mod weights;

use std::path::Path;
use std::{fs, io};

use tosac_cpu::{Aim, Platform};
use tosac_host::{COMMON_FLAGS, POOL_HEADER, POOL_SOURCE};
use tosac_manifest::{Build, BuildVariant, Manifest, Name, Target, WEIGHTS_FILE};
use tosac_middle::program::{MemoryPlan, Packing, Program, plan_memory};
use tosac_middle::{Result, Scales, error};
use variants::Variant;

use crate::Cpu;

/// A cache line, and the widest vector.
const ALIGNMENT: u64 = 64;

const DRIVER: &str = concat!(
    include_str!("../../templates/driver/tables.c"),
    include_str!("../../templates/driver/layout.c"),
    include_str!("../../templates/driver/arena.c"),
    include_str!("../../templates/driver/call.c"),
    include_str!("../../templates/driver/interface.c"),
);

/// Where a folder for `cpu` places the buffers of a program.
pub fn memory_plan(program: &Program, cpu: &Cpu) -> Result<MemoryPlan> {
    let packing = if cpu.isa.features.is_empty() { Packing::Tight } else { Packing::Centred };
    let plan = if cpu.aim == Aim::LeastRam {
        tosac_cpu::plan_firmware_memory(program)
    } else {
        plan_memory(program, ALIGNMENT, packing)
    };
    plan.map(weights::make_room_for_stamp)
}

/// Writes into `folder`, which is empty. `programs` are for the first of [`Cpu::variants`], or for more of them, in
/// that order. All public names in the C start with `name`.
pub fn write(programs: Vec<Program>, cpu: &Cpu, name: &Name, scales: &Scales, folder: &Path) -> Result<Manifest> {
    let (program, variants) = variants::join(programs, cpu)?;
    let plan = memory_plan(&program, cpu)?;
    let unwritable = |cause| error!(System: "{cause}").within(format_args!("cannot write to {}", folder.display()));
    let weights_file = folder.join(WEIGHTS_FILE);
    let stamp = weights::write(&program, &plan, &weights_file).map_err(unwritable)?;
    let mut files = vec![
        (format!("{name}.c"), name.apply(DRIVER)),
        (format!("{name}.h"), header::header(&program, &plan, cpu, name, scales)),
        (format!("{name}_program.h"), tables::tables(&program, &variants, &plan, stamp, name)?),
    ];
    if variants.iter().any(Variant::needs_features) {
        files.push((format!("{name}_processor.h"), include_str!("../../templates/model_processor.h").into()));
    }
    let mut builds = Vec::new();
    for variant in &variants {
        let own = kernels::files(&program, variant, name);
        builds.push(BuildVariant {
            cpu: variant.cpu.isa.name.into(),
            flags: variant.cpu.isa.flags.clone(),
            sources: sources(&own),
        });
        files.extend(own);
    }
    if cpu.platform == Platform::BareMetal {
        let weights = fs::read(&weights_file).map_err(unwritable)?;
        files.push((format!("{name}_weights.c"), firmware::weights_source(weights, name)));
    }
    let mut manifest = program.manifest(&plan, name.as_str(), Target::C);
    let build = Build::new(sources(&files), builds);
    files.push(("CMakeLists.txt".into(), cmake::lists(&build, &variants, name)));
    if cpu.platform == Platform::Hosted {
        files.extend([
            (format!("{name}_pool.h"), name.apply(POOL_HEADER)),
            (format!("{name}_pool.c"), name.apply(POOL_SOURCE)),
            ("example/main.c".into(), name.apply(include_str!("../../templates/main.c"))),
        ]);
        files.extend(shared::files(&manifest, name));
    }
    if build.is_webassembly() {
        let downloads = downloads::write(&program, &variants, &plan, folder).map_err(unwritable)?;
        files.extend(web::files(&manifest, name, scales, &downloads));
    }
    write_files(&files, folder).map_err(unwritable)?;
    manifest.build = Some(build);
    Ok(manifest)
}

fn sources(files: &[(String, String)]) -> Vec<String> {
    files.iter().map(|(file, _)| file.clone()).filter(|file| file.ends_with(".c")).collect()
}

fn write_files(files: &[(String, String)], folder: &Path) -> io::Result<()> {
    files.iter().try_for_each(|(file, text)| tosac_host::write_inside(folder, file.as_ref(), text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_makes_a_public_symbol_equal_to_a_private_function() {
        let public = [include_str!("../../templates/model.h"), POOL_HEADER].concat();
        let (processor, web) =
            (include_str!("../../templates/model_processor.h"), include_str!("../../templates/web/web.c"));
        let private = [DRIVER, processor, POOL_SOURCE, shared::SOURCE, web].concat();
        let past_attribute = |line: &'_ str| Some(line.strip_prefix("EXPORTED(")?.split_once(')')?.1.to_owned());
        let declarations =
            private.lines().filter_map(|line| past_attribute(line).or(line.strip_prefix("static ").map(Into::into)));
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let endings: Vec<&str> = public.split(is_separator).filter_map(|word| word.strip_prefix("model_")).collect();
        assert!(endings.contains(&"pool"));
        for line in declarations {
            let function = line.split('(').next().and_then(|start| start.rsplit(is_separator).next()).unwrap();
            assert!(!endings.iter().any(|ending| function.ends_with(&format!("_{ending}"))), "{function}");
        }
    }
}
