//! What the tests share: targets, seeded tensors, and running programs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{Compiler, Cpu, DType, Model, Module, Name, Target, Tensor, Tolerance};
use tosac_cpu::InstructionSet;
use tosac_middle::tosa::{Builder, DeclaredDim, DeclaredInput, ImportOptions, NanRows, Value, ops};
use tosac_middle::{Result, Scalar};
use tosac_spirv::{DeviceKind, Gpu};

/// The room that the stamp takes in the weights of a hosted folder of C.
pub const STAMP_BYTES: u64 = 64;

pub fn repository_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// A compiler that runs every verifier.
pub fn compiler(target: Target) -> Compiler<'static> {
    Compiler { verify_ir: true, ..Compiler::new(target) }
}

/// For C on this processor, and for the default Vulkan device with the schedules of a graphics card.
pub fn compilers() -> [Compiler<'static>; 2] {
    [processor("native"), Target::Vulkan(card(4))].map(compiler)
}

/// For C with 16, 8 and 4 lanes.
pub fn vector_widths() -> Vec<Compiler<'static>> {
    ["x86-64-v4", "x86-64-v3", "portable"].map(processor).map(compiler).into()
}

/// Says what this machine cannot test. The harness would hide an `eprintln!` in a test that passes.
pub fn not_run(what: &str) {
    let note = format!("NOT RUN: {}: {what}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(note.as_bytes()).unwrap();
}

/// The host need not have it: see [`prepare`].
pub fn processor(name: &str) -> Target {
    Target::c(name).unwrap()
}

/// Code for a processor that the host lacks is built but cannot run, so its tiles run as plain loops, with a note.
pub fn prepare(compiler: &Compiler, module: &Module) -> Result<Model> {
    match &compiler.target {
        Target::C(cpu) if !cpu.variants().iter().any(Cpu::runs_here) => {
            build_kernels(compiler, cpu, module)?;
            not_run(&format!("code for {} was only built, since this processor lacks it", cpu.isa.name));
            let isa = InstructionSet {
                lanes: cpu.lanes(),
                vector_registers: cpu.isa.vector_registers,
                ..Cpu::from_name("portable")?.isa.clone()
            };
            let plain = Target::C(Cpu { isa: Box::leak(isa.into()), ..cpu.clone() });
            Compiler { target: plain, ..compiler.clone() }.prepare(module.clone())
        }
        _ => compiler.prepare(module.clone()),
    }
}

fn build_kernels(compiler: &Compiler, cpu: &Cpu, module: &Module) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let build = compiler.compile(module.clone(), &Name::like("model"), folder.path())?.build.unwrap();
    let architecture = cpu.isa.architecture.unwrap();
    let mut gcc = Command::new(format!("{architecture}-linux-gnu-gcc"));
    gcc.args(["-std=c99", "-O1", "-Werror=implicit-function-declaration", "-c"]).args(&build.flags);
    output_of(gcc.args(&build.variants[0].sources).current_dir(&folder));
    Ok(())
}

/// The device at hand, taken for a graphics card of this many compute units.
pub fn card(units: u32) -> Gpu {
    Gpu { kind: DeviceKind::Discrete, compute_units: Some(units), ..tosac_vulkan::native_gpu().unwrap() }
}

/// Attention over a cache that is kept as state, of two heads of this width. `entries` makes what the input adds to it.
pub fn cached_attention(
    width: usize,
    scale: f64,
    entries: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Module {
    let input = |name: &str, length: &str| {
        let shape = [
            DeclaredDim::Fixed(1),
            DeclaredDim::Fixed(2),
            DeclaredDim::Named(length.into()),
            DeclaredDim::Fixed(width),
        ];
        DeclaredInput { name: name.into(), dtype: DType::F32, shape: Some(shape.into()) }
    };
    let options = ImportOptions { states: vec![("present".into(), "past".into())], ..ImportOptions::default() };
    let mut b = Builder::new();
    let inputs = b.declare_inputs(&[input("new", "s"), input("past", "p")], &options).unwrap();
    let added = entries(&mut b, inputs[0]).unwrap();
    let present = b.concat(&[inputs[1], added], 2).unwrap();
    let attended = ops::attention(&mut b, [inputs[0], present, present], scale, &[], NanRows::Keep).unwrap();
    b.finish(vec![("y".into(), attended), ("present".into(), present)]).unwrap()
}

/// Floats lie in [-2, 2), and integers in [-100, 100) or, if unsigned, in [0, 200).
pub fn random(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let mut rng = SmallRng::seed_from_u64(seed);
    let elements = (0..shape.iter().product::<usize>()).map(|_| match dtype {
        DType::Bool => Scalar::from(rng.random::<bool>()),
        _ if dtype.is_float() => Scalar::from_f64(dtype, rng.random_range(-2.0..2.0)),
        _ if dtype.is_signed() => Scalar::from_i64(dtype, rng.random_range(-100..100)),
        _ => Scalar::from_i64(dtype, rng.random_range(0..200)),
    });
    Tensor::from_scalars(dtype, shape.to_vec(), elements).unwrap()
}

/// Inputs such as `"2 n 8"`, which holds floats, or `"i8: 2 n 8"`. A name is an open dimension.
pub fn module<const N: usize>(
    shapes: [&str; N],
    build: impl FnOnce(&mut Builder, [Value; N]) -> Result<Vec<Value>>,
) -> Module {
    let extent = |word: &str| word.parse().map_or_else(|_| DeclaredDim::Named(word.into()), DeclaredDim::Fixed);
    let declare = |(position, input): (usize, &&str)| {
        let (dtype, shape) = input.split_once(": ").unwrap_or(("f32", input));
        let (dtype, shape) = (DType::from_name(dtype).unwrap(), Some(shape.split(' ').map(extent).collect()));
        DeclaredInput { name: format!("x{position}"), dtype, shape }
    };
    let mut b = Builder::new();
    let declared: Vec<_> = shapes.iter().enumerate().map(declare).collect();
    let inputs = b.declare_inputs(&declared, &ImportOptions::default()).unwrap();
    let outputs = build(&mut b, inputs.try_into().unwrap()).unwrap();
    b.finish(outputs.into_iter().enumerate().map(|(position, value)| (format!("y{position}"), value)).collect())
        .unwrap()
}

pub fn floats(shapes: &[&[usize]]) -> Vec<Tensor> {
    (0..).zip(shapes).map(|(seed, shape)| random(DType::F32, shape, seed)).collect()
}

/// Compiles once for each compiler, makes the calls in order on one instance, and compares each with the interpreter.
pub fn check_all(compilers: &[Compiler], module: &Module, calls: &[Vec<Tensor>]) {
    let mut reference = Model::interpret(module.clone()).unwrap();
    let results: Vec<Vec<Tensor>> = calls.iter().map(|inputs| reference.run(inputs).unwrap()).collect();
    for compiler in compilers {
        let target = compiler.target.name();
        let mut model = prepare(compiler, module).unwrap_or_else(|error| panic!("{target}: {error}"));
        for (call, (inputs, expected)) in calls.iter().zip(&results).enumerate() {
            if let Err(error) = model.run(inputs).and_then(|got| Tolerance::WHOLE_MODEL.compare(&got, expected)) {
                let types: Vec<String> = inputs.iter().map(|input| input.ty().to_string()).collect();
                panic!("{target}, call {call} on {types:?}: {error}");
            }
        }
    }
}

pub fn check_target(compiler: &Compiler, module: &Module, calls: &[Vec<Tensor>]) {
    check_all(std::slice::from_ref(compiler), module, calls);
}

/// On both [`compilers`].
pub fn check_targets(module: &Module, calls: &[Vec<Tensor>]) {
    check_all(&compilers(), module, calls);
}

/// Runs a program that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed ({}):\n{stdout}{stderr}", output.status);
    stdout
}

#[test]
fn code_that_the_host_cannot_run_is_built_and_its_tiles_are_checked() {
    let product = module(["5 40"], |b, [rows]| {
        let weights = b.constant(random(DType::F32, &[40, 19], 1));
        Ok(vec![ops::matmul(b, rows, weights)?])
    });
    let foreign = processor(if cfg!(target_arch = "aarch64") { "x86-64-v4" } else { "armv8-a" });
    assert!(compiler(foreign.clone()).prepare(product.clone()).is_err());
    check_target(&compiler(foreign), &product, &[floats(&[&[5, 40]])]);
}
