//! Kernels in a program of their own: under an emulator of Arm, and under the sanitizers.

use tosac::{Case, Compiler, Cpu, DType, DataSet, Precision, Tensor, Tolerance};
use tosac_middle::tosa::{Padding, Quantized, ops};

use super::*;
use crate::cpu_schedules::convolve;
use crate::integer_schedules::{aligned_layers, convolutions, harsh_inputs, narrow_vectors, uneven_scales};
use crate::support::{floats, module, processor, random};

impl Folder {
    fn example_source(&self) -> PathBuf {
        self.path.join("example/main.c")
    }

    /// Runs the example program. Its results have the types of those that are `expected`.
    fn results(&self, mut example: Command, inputs: &[Tensor], expected: &[Tensor]) -> Vec<Tensor> {
        let file = |position: usize| self.scratch.path().join(format!("{position}.bin"));
        inputs.iter().enumerate().for_each(|(position, input)| fs::write(file(position), input.bytes()).unwrap());
        output_of(example.args((0..inputs.len() + expected.len()).map(file)));
        let read = |(position, like): (usize, &Tensor)| {
            Tensor::from_bytes(like.dtype(), like.shape().into(), fs::read(file(position)).unwrap()).unwrap()
        };
        (inputs.len()..).zip(expected).map(read).collect()
    }

    /// Compares every byte of the example program's results with the interpreter's.
    fn check_bits(&self, example: Command, module: Module) {
        let inputs = harsh_inputs(&module);
        let expected = Model::interpret(module).unwrap().run(&inputs).unwrap();
        for (position, (got, output)) in self.results(example, &inputs, &expected).iter().zip(&expected).enumerate() {
            assert_eq!(got.bytes(), output.bytes(), "output {position}");
        }
    }

    fn emulated(&self, core: &str) -> Command {
        let architecture = if self.build.cpu == "armv7-a" { "arm" } else { "aarch64" };
        let mut gcc = self.command(gcc_for(architecture));
        gcc.args(STRICT).args(&self.build.flags).args(["-O1", "-ffp-contract=off", "-static"]);
        output_of(gcc.args(self.sources()).arg(self.example_source()).args(["-pthread", "-lm", "-o", "program"]));
        let mut qemu = self.command(format!("qemu-{architecture}"));
        qemu.args(["-cpu", core, "program"]).arg(self.path.join("weights.bin"));
        qemu
    }
}

#[test]
fn neon_gives_the_same_bits_with_and_without_dot_products() {
    let runs = [
        (convolutions(), "armv8-a", "cortex-a53"),
        (convolutions(), "armv8.2-a+dotprod", "cortex-a76"),
        (narrow_vectors(), "armv8-a", "cortex-a53"),
        (aligned_layers(), "armv8.2-a+dotprod", "cortex-a76"),
        (convolutions(), "armv7-a", "cortex-a7"),
        (narrow_vectors(), "armv7-a", "cortex-a7"),
        (uneven_scales(), "armv7-a", "cortex-a7"),
    ];
    for (module, cpu, core) in runs {
        let folder = Folder::new(module.clone(), "net", cpu);
        folder.check_bits(folder.emulated(core), module);
    }
}

#[test]
fn neon_multiplies_squares_of_bytes() {
    let folder = Folder::new(aligned_layers(), "net", "armv8.2-a+dotprod+fp16+i8mm");
    folder.check_bits(folder.emulated("max"), aligned_layers());
    assert!(output_of(folder.command("aarch64-linux-gnu-objdump").args(["-d", "program"])).contains("smmla"));
}

#[test]
fn neon_computes_floats() {
    for name in ["elementwise", "special_values", "float16", "attention"] {
        let case = Case::read(&repository_path(&format!("tests/cases/onnx/{name}"))).unwrap();
        let DataSet { inputs, outputs, .. } = &case.data_sets[0];
        let examples: Vec<_> = inputs.iter().map(|input| (None, input.clone())).collect();
        let options = tosac::with_examples(&ImportOptions::default(), &examples, false).unwrap();
        for (cpu, core) in [("armv8-a", "cortex-a53"), ("armv7-a", "cortex-a7")] {
            let folder = Folder::new(tosac::import(&case.model, &options).unwrap(), "net", cpu);
            let compared = case.tolerance.compare(&folder.results(folder.emulated(core), inputs, outputs), outputs);
            compared.unwrap_or_else(|cause| panic!("{name} on {cpu}: {cause}"));
        }
    }
}

#[test]
fn a_compiler_for_windows_on_arm_gets_neon() {
    let folder = Folder::new(aligned_layers(), "net", "armv8.2-a+dotprod");
    // These kernels need nothing of the C library, which is not at hand for that system.
    fs::write(
        folder.scratch.path().join("math.h"),
        "float fmaf(float, float, float);\ndouble exp(double), fabs(double);",
    )
    .unwrap();
    fs::write(folder.scratch.path().join("string.h"), "#define memcpy __builtin_memcpy").unwrap();
    let assembly = |source: &String| {
        let mut clang = folder.command("clang");
        clang.args(["--target=aarch64-pc-windows-msvc", "-ffreestanding", "-I.", "-O1", "-S", "-o-"]);
        output_of(clang.args(&folder.build.flags).arg(folder.path.join(source)))
    };
    assert!(folder.build.variants[0].sources.iter().map(assembly).any(|text| text.contains("sdot")));
}

#[test]
fn neon_multiplies_by_lane_without_spilling() {
    let module = module(["30 203", "u8: 30 203"], |b, [rows, bytes]| {
        let weights = b.constant(random(DType::F32, &[203, 48], 1));
        let words = Quantized { value: b.constant(random(DType::I8, &[203, 48], 2)), zero_point: 0 };
        let sums = ops::integer_matmul(b, Quantized { value: bytes, zero_point: 9 }, words, None)?.value;
        Ok(vec![ops::matmul(b, rows, weights)?, sums])
    });
    let inputs = [random(DType::F32, &[30, 203], 3), random(DType::U8, &[30, 203], 4)];
    let expected = Model::interpret(module.clone()).unwrap().run(&inputs).unwrap();
    let folder = Folder::new(module, "net", "armv8.2-a+dotprod");
    Tolerance::WHOLE_MODEL
        .compare(&folder.results(folder.emulated("cortex-a76"), &inputs, &expected), &expected)
        .unwrap();
    let assembly = |source: &String| {
        let mut gcc = folder.command("aarch64-linux-gnu-gcc");
        output_of(gcc.args(["-O2", "-S", "-o-"]).args(&folder.build.flags).arg(folder.path.join(source)))
    };
    let assembly: String = folder.build.variants[0].sources.iter().map(assembly).collect();
    for name in ["fmla", "sdot"] {
        let by_lane = |block: &&str| block.lines().filter(|line| line.contains(name) && line.ends_with(']')).count();
        let block = assembly.split(".L").max_by_key(by_lane).unwrap();
        assert!(by_lane(&block) * 3 >= block.lines().count() * 2 && !block.contains("[sp"), "{block}");
    }
}

#[test]
fn neon_sums_short_blocks_in_float16() {
    let module = module(["7 331", "1 5 6 160"], |b, [rows, image]| {
        let weights = b.constant(random(DType::F32, &[331, 203], 1));
        Ok(vec![ops::matmul(b, rows, weights)?, convolve(b, image, [200, 3, 1], 2, Padding::SameUpper)?])
    });
    let in_halves = Compiler { precision: Precision::F16, ..compiler(processor("armv8.2-a+dotprod+fp16")) };
    let folder = Folder::with(&in_halves, module.clone(), "net");
    let inputs = floats(&[&[7, 331], &[1, 5, 6, 160]]);
    let expected = Model::interpret(module).unwrap().run(&inputs).unwrap();
    let got = folder.results(folder.emulated("cortex-a76"), &inputs, &expected);
    Tolerance { relative_l2: Some(1.2e-3), ..Tolerance::EXACT }.compare(&got, &expected).unwrap();
    let code = output_of(folder.command("aarch64-linux-gnu-objdump").args(["-d", "program"]));
    assert!(code.lines().filter(|line| line.contains("fmla") && line.contains(".8h")).count() > 40);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_compiler_without_the_extensions_of_gcc_gets_vnni_too() {
    for cpu in ["x86-64-v3-vnni", "x86-64-v4-vnni"] {
        let folder = Folder::new(convolutions(), "net", cpu);
        let assembly = |source: &String| {
            let mut clang = folder.command("clang");
            output_of(
                clang.args(["-fgnuc-version=0", "-S", "-o-"]).args(&folder.build.flags).arg(folder.path.join(source)),
            )
        };
        assert!(folder.build.variants[0].sources.iter().map(assembly).any(|text| text.contains("vpdpbusd")), "{cpu}");
    }
}

#[test]
fn words_stay_inside_their_buffers() {
    let folder = Folder::new(convolutions(), "net", "native");
    folder.check_bits(folder.program(MEMORY_CHECKS, &[folder.example_source()]), convolutions());
}

#[test]
fn zips_and_squares_hold_as_plain_c_and_stay_inside_their_buffers() {
    let for_engines = Cpu::from_name("wasm32").unwrap().variants().split_off(1);
    for cpu in for_engines.into_iter().chain([Cpu::from_name("armv8.2-a+dotprod+fp16+i8mm").unwrap()]) {
        let mut folder = Folder::with(&compiler(Target::C(cpu)), aligned_layers(), "net");
        folder.build.flags.clear();
        folder.check_bits(folder.program(MEMORY_CHECKS, &[folder.example_source()]), aligned_layers());
    }
}
