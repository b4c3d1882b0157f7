//! Compiles the model to C, and that to a static library.

use std::error::Error;
use std::path::{Path, PathBuf};

use tosac::{Compiler, ImportOptions, Name, Target};

const MODEL: &str = "../../models/shapes/model.onnx";

pub fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={MODEL}");
    println!("cargo::rerun-if-changed=src/classify.c");
    // The machine that builds the program need not be the one that runs it, so this is not `native`.
    let target = Target::c("x86-64-v3,armv8-a,portable")?;
    let folder = PathBuf::from(std::env::var("OUT_DIR")?).join("shapes");
    let module = tosac::import(Path::new(MODEL), &ImportOptions::default())?;
    let manifest = Compiler::new(target).compile(module, &Name::new("shapes")?, &folder)?;
    let build = manifest.build.ok_or("the folder is not one of C")?;

    let mut library = cc::Build::new();
    library.opt_level(2).debug(false).flag_if_supported("-ffp-contract=off").include(&folder);
    let mut objects = Vec::new();
    for source in &build.sources {
        let mut unit = library.clone();
        for flag in build.flags_for(source) {
            unit.flag_if_supported(flag);
        }
        objects.extend(unit.file(folder.join(source)).try_compile_intermediates()?);
    }
    Ok(library.objects(objects).file("src/classify.c").try_compile("shapes")?)
}
