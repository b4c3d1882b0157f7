//! File tests of the whole compiler. Each file holds a TOSA module, a line such as
//! `// after schedule --cpu x86-64-v3:`, and the text of that stage. `TOSAC_BLESS=1` rewrites that last part.
//!
//! The stages are `fused`, `schedule` and `program`, as `--emit` prints them, and `code`: the kernels' C, or their
//! disassembled SPIR-V. The options are `--cpu`, `--gpu` and `--precision f16`.

#[path = "../../middle/src/text/file_tests.rs"]
#[expect(dead_code, reason = "these stages are not read back")]
mod file_tests;

use std::fs;
use std::path::Path;

use rspirv::binary::Disassemble;
use tosac::{Compiler, Cpu, Module, Name, Precision, Result, Stage, Target};
use tosac_middle::Backend;

fn run(source: &str, command: &str) -> Result<String> {
    let words: Vec<&str> = command.split(' ').collect();
    let mut compiler = Compiler::new(Target::Interpreter);
    compiler.verify_ir = true;
    for option in words[1..].chunks(2) {
        match *option {
            ["--cpu", cpu] => compiler.target = Target::c(cpu)?,
            ["--gpu", gpu] => compiler.target = Target::vulkan(gpu)?,
            ["--precision", "f16"] => compiler.precision = Precision::F16,
            _ => panic!("there is no option {option:?}"),
        }
    }
    let module = tosac_middle::tosa::parse(source)?;
    match words[0] {
        "fused" => compiler.emit(module, Stage::Fused),
        "schedule" => compiler.emit(module, Stage::Schedule),
        "program" => compiler.emit(module, Stage::Program),
        "code" => code(&compiler, module),
        stage => panic!("there is no stage {stage}"),
    }
}

fn code(compiler: &Compiler, module: Module) -> Result<String> {
    let folder = tempfile::tempdir().unwrap();
    compiler.compile(module, &Name::like("model"), folder.path())?;
    Ok(kernels_in(folder.path()))
}

fn kernels_in(path: &Path) -> String {
    let name = path.file_name().unwrap().to_string_lossy();
    if path.is_dir() {
        let mut paths: Vec<_> = path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| kernels_in(path)).collect()
    } else if name.ends_with(".spv") {
        rspirv::dr::load_bytes(fs::read(path).unwrap()).unwrap().disassemble() + "\n"
    } else if name.starts_with("model_kernels") && name.ends_with(".c") {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    }
}

fn check(folder: &str) {
    file_tests::check_files(&format!("files/{folder}"), |source, command| {
        run(source, command).unwrap_or_else(|error| panic!("{error}"))
    });
}

#[test]
fn kernels_give_the_expected_c() {
    check("c");
}

#[test]
fn kernels_give_the_expected_spirv() {
    check("spirv");
}

/// These files hold one kernel in place of a module, and name only a processor.
#[test]
fn single_kernels_give_the_expected_c() {
    file_tests::check_files("files/c_kernels", |source, cpu| {
        let kernel = tosac_middle::kernel::parse(source).unwrap();
        kernel.verify().unwrap();
        tosac_c::C(Cpu::from_name(cpu).unwrap()).print(&kernel, "kernel", &Default::default()).unwrap()
    });
}

#[test]
fn cpus_take_the_expected_plans() {
    check("cpu");
}

#[test]
fn problems_get_the_expected_gpu_plans() {
    check("gpu_plans");
}
