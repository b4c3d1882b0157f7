//! Folders for Cortex-M: on emulated boards, under the sanitizers, and against a check of their memory plans.

mod networks;
mod ownership;

use std::fs;
use std::process::Command;

use networks::{MULTIPLY_ADDS, WIDEST_TENSOR, any_network, classifier, of_height};
use ownership::spoiled_reads;
use tempfile::TempDir;
use tosac::{Bits, Case, Compiler, DType, ImportOptions, Manifest, Model, Module, Name, Target, Tensor};
use tosac_middle::Symbol;
use tosac_middle::program::{MemoryPlan, Packing, Place, Program, plan_memory};
use tosac_middle::tosa::rounding::Machine;
use tosac_middle::tosa::{Builder, Padding, Value, ops, optimize};

use crate::cpu_schedules::convolve;
use crate::integer_schedules::{aligned_layers, convolutions, harsh_inputs};
use crate::support::{check_target, compiler, output_of, random, repository_path};

fn cortex(cpu: &str) -> Compiler<'static> {
    compiler(Target::c(cpu).unwrap())
}

/// A scratch folder with `model/` and `input.bin`.
struct Bench {
    scratch: TempDir,
    manifest: Manifest,
    expected: Vec<u8>,
}

impl Bench {
    fn new(module: Module, cpu: &str) -> Self {
        let (scratch, compiler) = (TempDir::new().unwrap(), cortex(cpu));
        let manifest = compiler.compile(module.clone(), &Name::like("model"), &scratch.path().join("model")).unwrap();
        let port = &manifest.inputs[0];
        let shape = port.shape.iter().map(|extent| extent.count(&Default::default()).unwrap() as usize);
        let input = random(port.dtype, &shape.collect::<Vec<_>>(), 1);
        fs::write(scratch.path().join("input.bin"), input.bytes()).unwrap();
        let expected = Model::interpret(module).unwrap().run(&[input]).unwrap()[0].bytes().to_vec();
        assert!(expected.iter().any(|&byte| byte != expected[0]), "an even result would hide mistakes");
        Self { scratch, manifest, expected }
    }

    fn with(module: Module, cpu: &str, inputs: &[Tensor], outputs: &[Tensor]) -> Self {
        let scratch = TempDir::new().unwrap();
        let manifest = cortex(cpu).compile(module, &Name::like("model"), &scratch.path().join("model")).unwrap();
        let joined = |tensors: &[Tensor]| tensors.iter().flat_map(|own| own.bytes().to_vec()).collect::<Vec<u8>>();
        fs::write(scratch.path().join("input.bin"), joined(inputs)).unwrap();
        Self { scratch, manifest, expected: joined(outputs) }
    }

    /// Checks the `output.bin` that the command writes, and returns what it prints.
    fn run(&self, command: &mut Command) -> String {
        let printed = output_of(command.current_dir(&self.scratch));
        assert_eq!(fs::read(self.scratch.path().join("output.bin")).unwrap(), self.expected);
        printed
    }

    /// The instructions and the bytes of stack that a call takes.
    fn run_on_board(&self, cpu: &str) -> [u64; 2] {
        let printed = self.run(Command::new(repository_path("examples/cortex-m/run")).args(["model", cpu]));
        let figure = |label: &str| printed.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok());
        ["instructions", "stack"].map(|label| figure(label).unwrap_or_else(|| panic!("no {label} in {printed}")))
    }

    /// After a run on a board.
    fn assert_needs_no_floats(&self) {
        let symbols = output_of(Command::new("arm-none-eabi-nm").args(["-u", "model.o"]).current_dir(&self.scratch));
        let allowed = ["U", "memcpy", "memmove", "memset", "__aeabi_ldivmod", "__aeabi_uldivmod"];
        assert!(symbols.split_whitespace().all(|symbol| allowed.contains(&symbol)), "it needs {symbols}");
    }

    fn run_with_sanitizers(&self) {
        let sources = self.manifest.build.iter().flat_map(|build| &build.sources).map(|file| format!("model/{file}"));
        let mut gcc = Command::new("gcc");
        gcc.args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Imodel", "-o", "program"]);
        gcc.args(["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]).args(sources);
        output_of(
            gcc.arg(repository_path("tests/end_to_end/microcontrollers/exact_arena.c")).current_dir(&self.scratch),
        );
        self.run(&mut Command::new(self.scratch.path().join("program")));
    }
}

#[test]
fn a_classifier_fits_a_cortex_m4_and_gives_the_same_bits() {
    let bench = Bench::new(classifier(), "cortex-m4");
    let [instructions, stack] = bench.run_on_board("cortex-m4");
    assert!((MULTIPLY_ADDS / 2..MULTIPLY_ADDS * 2).contains(&instructions), "{instructions} instructions");
    assert!(stack < 1024, "{stack} bytes of stack");
    // Only a chain by rows needs less than one whole tensor.
    assert!(bench.manifest.arena_bytes.unwrap() < WIDEST_TENSOR * 2 / 3, "{:?}", bench.manifest.arena_bytes);
    bench.assert_needs_no_floats();
    bench.run_with_sanitizers();
}

#[test]
fn a_float_model_becomes_firmware_without_floats() {
    let module = tosac::import(&repository_path("models/shapes/model.onnx"), &ImportOptions::default()).unwrap();
    let mean = |b: &mut Builder, [x]: [Value; 1]| {
        let image = convolve(b, x, [8, 3, 1], 2, Padding::SameUpper)?;
        let image = ops::hard_swish(b, image)?;
        let other = convolve(b, image, [8, 3, 8], 1, Padding::SameUpper)?;
        let joined = b.add(image, other)?;
        Ok(vec![ops::mean(b, joined, &[1, 2], false)?])
    };
    for (module, shape) in [(module, &[1, 16, 16][..]), (crate::support::module(["1 12 12 3"], mean), &[1, 12, 12, 3])]
    {
        let samples: Vec<_> = (0..8).map(|seed| vec![random(DType::F32, shape, seed)]).collect();
        let recipe = cortex("cortex-m4").quantize(module.clone(), Bits::Int8, &samples).unwrap();
        let in_bytes = recipe.apply(optimize(module).unwrap(), &Machine { rates: None, bytes: DType::I8 }).unwrap();
        let bench = Bench::new(in_bytes, "cortex-m4");
        bench.run_on_board("cortex-m4");
        bench.assert_needs_no_floats();
    }
}

#[test]
fn the_other_cores_give_the_same_bits() {
    for (cpu, seed) in [("cortex-m0", 0), ("cortex-m7", 2), ("cortex-m33", 1), ("cortex-m85", 9)] {
        Bench::new(any_network(seed), cpu).run_on_board(cpu);
    }
}

#[test]
fn random_networks_stay_right_within_their_arenas() {
    (3..9).for_each(|seed| Bench::new(any_network(seed), "cortex-m4").run_with_sanitizers());
}

#[test]
fn helium_gives_the_same_bits_in_half_the_instructions() {
    let [helium, dsp] = ["cortex-m55", "cortex-m4"].map(|cpu| Bench::new(classifier(), cpu));
    assert!(helium.run_on_board("cortex-m55")[0] * 2 < dsp.run_on_board("cortex-m4")[0]);
    helium.assert_needs_no_floats();
    for seed in 0..8 {
        let bench = Bench::new(any_network(seed), "cortex-m55");
        bench.run_on_board("cortex-m55");
        bench.run_with_sanitizers();
    }
}

#[test]
fn helium_code_holds_for_every_integer_operator() {
    for case in ["int8_layers", "int8_elementwise", "int8_others", "uint8_layers", "int16_layers", "int16_elementwise"]
    {
        let case = Case::read(&repository_path(&format!("tests/cases/tflite_quantized/{case}"))).unwrap();
        let module = tosac::import(&case.model, &ImportOptions::default()).unwrap();
        Bench::with(module, "cortex-m55", &case.data_sets[0].inputs, &case.data_sets[0].outputs)
            .run_on_board("cortex-m55");
    }
}

#[test]
fn dsp_instructions_take_every_type_of_layer() {
    for (module, cpu) in
        [(aligned_layers(), "cortex-m4"), (convolutions(), "cortex-m4"), (aligned_layers(), "cortex-m55")]
    {
        let inputs = harsh_inputs(&module);
        let outputs = Model::interpret(module.clone()).unwrap().run(&inputs).unwrap();
        let (program, plan) = planned(module.clone(), cpu);
        assert_eq!(spoiled_reads(&program, &plan), 0);
        Bench::with(module, cpu, &inputs, &outputs).run_on_board(cpu);
    }
}

#[test]
fn floats_run_on_the_floating_point_unit() {
    let sum = crate::support::module(["8 64"], |b, [x]| {
        let weights = b.constant(random(DType::F32, &[64, 64], 1));
        Ok(vec![ops::matmul(b, x, weights)?])
    });
    // Each result is one weight, whatever the order of the sum.
    let picks = (0..8 * 64).map(|at| f32::from(at % 65 == 0)).collect();
    let inputs = [Tensor::from_vec(vec![8, 64], picks).unwrap()];
    let outputs = Model::interpret(sum.clone()).unwrap().run(&inputs).unwrap();
    let [instructions, _] = Bench::with(sum, "cortex-m4", &inputs, &outputs).run_on_board("cortex-m4");
    assert!(instructions < 8 * 64 * 64 * 5, "{instructions} instructions");
}

#[test]
fn plain_firmware_runs_on_risc_v_with_its_weights_in_a_section_of_their_own() {
    let bench = Bench::new(classifier(), "bare-metal");
    let sources = bench.manifest.build.iter().flat_map(|build| &build.sources).map(|file| format!("model/{file}"));
    let mut clang = Command::new("clang");
    clang.args([
        "--target=riscv32",
        "-march=rv32imc",
        "-mno-relax",
        "-O2",
        "-ffreestanding",
        "-nostdlib",
        "-fuse-ld=lld",
    ]);
    clang
        .args(["-std=c99", "-Wall", "-Werror", "-Imodel", "-DMODEL_WEIGHTS_SECTION=\".flash\"", "-o", "program"])
        .args(sources);
    output_of(clang.arg(repository_path("tests/end_to_end/microcontrollers/risc_v.c")).current_dir(&bench.scratch));
    bench.run(Command::new("sh").args(["-c", "qemu-riscv32 program <input.bin >output.bin"]));
    let sections = output_of(Command::new("readelf").args(["-S", "program"]).current_dir(&bench.scratch));
    assert!(sections.contains(".flash"), "{sections}");
}

fn planned(module: Module, cpu: &str) -> (Program, MemoryPlan) {
    let program = cortex(cpu).program(module).unwrap();
    let plan = plan_memory(&program, 1, Packing::Overlapping).unwrap();
    (program, plan)
}

#[test]
fn no_read_meets_another_buffers_bytes() {
    let mut overlapping = 0;
    for seed in 0..40 {
        let (program, plan) =
            planned(any_network(seed), ["cortex-m0", "cortex-m4", "cortex-m55", "cortex-m4"][seed as usize % 4]);
        assert_eq!(spoiled_reads(&program, &plan), 0, "seed {seed}");
        overlapping += usize::from(plan.fixed_bytes < plan_memory(&program, 1, Packing::Tight).unwrap().fixed_bytes);
    }
    assert!(overlapping >= 20, "only {overlapping} plans overlap anything");
}

#[test]
fn the_check_of_plans_sees_a_wrong_overlap() {
    let (program, mut plan) = planned(of_height(6.into()), "cortex-m0");
    let (input, output) = (program.inputs[0].buffer, program.outputs[0].buffer);
    assert_eq!(spoiled_reads(&program, &plan), 0);
    plan.places.iter_mut().filter(|place| matches!(place, Place::Fixed(_))).for_each(|place| *place = Place::Fixed(0));
    assert_eq!(plan.place(input), plan.place(output));
    assert!(spoiled_reads(&program, &plan) > 0);
}

#[test]
fn open_dimensions_need_bounds() {
    let open = |max: Option<i32>| of_height(Symbol::new("height", 1, max.map(Into::into)).into());
    let calls = [1, 4, 7].map(|height| vec![random(DType::I8, &[1, height, height, 4], 0)]);
    check_target(&cortex("cortex-m4"), &open(Some(7)), &calls);
    let refusal = |max| cortex("cortex-m4").program(open(max)).unwrap_err().to_string();
    assert!(refusal(None).contains("give --shape or --dim"));
    assert!(refusal(Some(10_000)).contains("limit of 64 MiB"));
}

#[test]
fn floats_attention_and_control_flow_run_too() {
    for case in ["models/shapes/recorded/tflite", "tests/cases/onnx/attention", "tests/cases/tflite/control_flow"] {
        let case = Case::read(&repository_path(case)).unwrap();
        case.verify(&cortex("cortex-m4"), &ImportOptions::default()).unwrap();
    }
}
