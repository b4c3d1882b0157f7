//! A compiled folder of C, used as a C programmer uses it.

mod platforms;
mod processors;
mod stamp;
mod variants;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tosac::{DType, DimName, DimRange, ImportOptions, Model, Module, Name, Target, Tensor, Tolerance};
use tosac_middle::TensorType;
use tosac_middle::tosa::{Builder, Unary};

use crate::growing_memory::{appender, write_as_c};
use crate::support::{compiler, output_of, repository_path};

const STRICT: &[&str] = &["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"];
const MEMORY_CHECKS: &[&str] = &["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"];

/// A folder, in a scratch folder that also takes what is built from it.
struct Folder {
    scratch: TempDir,
    path: PathBuf,
    build: tosac_manifest::Build,
}

impl Folder {
    fn new(module: Module, name: &str, cpu: &str) -> Self {
        Self::with(&compiler(Target::c(cpu).unwrap()), module, name)
    }

    fn with(compiler: &tosac::Compiler, module: Module, name: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let path = scratch.path().join(name);
        let manifest = compiler.compile(module, &Name::new(name).unwrap(), &path).unwrap();
        Self { scratch, path, build: manifest.build.unwrap() }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.scratch);
        command
    }

    fn sources(&self) -> impl Iterator<Item = PathBuf> {
        self.build.sources.iter().map(|file| self.path.join(file))
    }

    /// Builds the folder with more sources, and returns a command that runs the program on the weights. With the
    /// sanitizers, optimising would take minutes.
    fn program(&self, options: &[&str], more: &[PathBuf]) -> Command {
        let mut gcc = self.command("gcc");
        gcc.args(STRICT).args(options).args(&self.build.flags).args(["-O0", "-ffp-contract=off", "-I"]).arg(&self.path);
        output_of(gcc.args(self.sources()).args(more).args(["-pthread", "-lm", "-o", "program"]));
        self.on_weights("program")
    }

    /// Builds the library and the example with CMake, in `build`.
    fn cmake(&self, options: &[&str]) {
        output_of(self.command("cmake").arg("-S").arg(&self.path).args(["-B", "build"]).args(options));
        output_of(self.command("cmake").args(["--build", "build"]));
    }

    fn on_weights(&self, program: &str) -> Command {
        let mut command = self.command(self.scratch.path().join(program));
        command.arg(self.path.join("weights.bin"));
        command
    }

    /// Runs the example program on the sample, and compares its result with the interpreter's.
    fn check_sample(&self, mut example: Command) {
        let input = tosac::read_tensor(&repository_path("models/shapes/triangle.npy")).unwrap();
        fs::write(self.scratch.path().join("input.bin"), input.bytes()).unwrap();
        assert_eq!(output_of(example.args(["input.bin", "output.bin"])), "probabilities: [1, 4]\n");
        let bytes = fs::read(self.scratch.path().join("output.bin")).unwrap();
        let output = Tensor::from_bytes(DType::F32, vec![1, 4], bytes).unwrap();
        let expected = Model::interpret(shapes()).unwrap().run(&[input]).unwrap();
        Tolerance::WHOLE_MODEL.compare(&[output], &expected).unwrap();
    }
}

fn gcc_for(architecture: &str) -> String {
    format!("{architecture}-linux-{}-gcc", if architecture == "arm" { "gnueabihf" } else { "gnu" })
}

fn test_source(file: &str) -> PathBuf {
    repository_path("tests/end_to_end/c_folder").join(file)
}

fn shapes() -> Module {
    tosac::import(&repository_path("models/shapes/model.onnx"), &ImportOptions::default()).unwrap()
}

/// It appends `entries * scale` to a cache of at most 5 rows, and gives the sum of the rows.
fn cache() -> Module {
    let range = |name: &str, min, max| DimRange { dim: DimName::Symbol(name.into()), min, max };
    let options = ImportOptions {
        ranges: vec![range("new", 1, 4), range("length", 0, 5)],
        states: vec![("present".into(), "past".into())],
        ..ImportOptions::default()
    };
    tosac::import(&repository_path("tests/cases/cli/cache/model.onnx"), &options).unwrap()
}

fn with_awkward_names() -> Module {
    let name = format!("*/ #error \"??/\\\n%s é {}", "long".repeat(2000));
    let mut builder = Builder::new();
    builder.set_origin(&name);
    let symbols = [name.clone(), "a-b".into(), "A.B".into()].map(|name| tosac_middle::Symbol::new(&name, 0, None));
    let x = builder.named_input(&name, TensorType::new(DType::F32, symbols));
    builder.check(tosac_middle::Expr::from(symbols[0]) - 2, &name).unwrap();
    let y = builder.unary(Unary::Abs, x).unwrap();
    builder.finish(vec![(name, y)]).unwrap()
}

#[test]
fn cmake_builds_the_example() {
    let folder = Folder::new(shapes(), "shapes", "native");
    folder.cmake(&[]);
    folder.check_sample(folder.on_weights("build/shapes_example"));
}

#[test]
fn portable_output_is_strict_c99_with_no_allocator_and_no_globals() {
    let nothing = Builder::new().finish(Vec::new()).unwrap();
    for module in [shapes(), cache(), with_awkward_names(), nothing] {
        let folder = Folder::new(module, "net", "portable");
        for c_compiler in ["gcc", "clang"] {
            let others = ["net_pool.c", "example/main.c"].map(|file| folder.path.join(file));
            output_of(folder.command(c_compiler).args(STRICT).args(["-O2", "-c"]).args(folder.sources()).args(others));
            let objects = folder.build.sources.iter().map(|file| file.replace(".c", ".o")).chain(["net_pool.o".into()]);
            for line in output_of(folder.command("nm").args(["--format=sysv"]).args(objects)).lines() {
                let (symbol, section) = (line.split('|').next().unwrap().trim(), line.rsplit('|').next().unwrap());
                assert!(!symbol.contains("alloc") && !["free", "posix_memalign", "mmap"].contains(&symbol), "{line}");
                assert!(![".bss", ".data", ".data.rel", ".data.rel.local", "*COM*"].contains(&section), "{line}");
            }
        }
    }
}

#[test]
fn buffers_of_exactly_the_stated_sizes_are_enough() {
    for cpu in ["portable", "native"] {
        let folder = Folder::new(shapes(), "shapes", cpu);
        folder.check_sample(folder.program(MEMORY_CHECKS, &[folder.path.join("example/main.c")]));
    }
}

#[test]
fn dimensions_state_and_errors_work_through_the_header() {
    // Built without options, the list runs its second variant.
    for cpu in ["portable", "native", "armv8-a,portable"] {
        let folder = Folder::new(cache(), "cache", cpu);
        output_of(&mut folder.program(MEMORY_CHECKS, &[test_source("cache.c")]));
    }
}

#[test]
fn sizes_from_data_work_with_a_growing_arena_and_with_a_fixed_one() {
    for has_loop in [false, true] {
        let scratch = TempDir::new().unwrap();
        let path = scratch.path().to_owned();
        let folder = Folder { build: write_as_c(appender(has_loop), &path).build.unwrap(), scratch, path };
        output_of(&mut folder.program(MEMORY_CHECKS, &[test_source("growth.c")]));
        for c_compiler in ["gcc", "clang"] {
            output_of(folder.command(c_compiler).args(STRICT).args(["-O2", "-c", "net.c"]));
        }
    }
}

#[test]
fn an_axis_follows_the_one_whose_name_it_shares_until_it_is_set() {
    let mut builder = Builder::new();
    let inputs = [("left", "left:0"), ("right", "n"), ("twin", "n")].map(|(input, name)| {
        let extent = tosac_middle::Symbol::new(name, 0, Some(4.into())).in_family("n");
        builder.named_input(input, TensorType::new(DType::F32, [extent]))
    });
    let joined = builder.concat(&inputs[..2], 0).unwrap();
    let folder = Folder::new(builder.finish(vec![("joined".into(), joined)]).unwrap(), "net", "portable");
    output_of(&mut folder.program(MEMORY_CHECKS, &[test_source("followers.c")]));
    let dimensions = tosac::Manifest::read(&folder.path).unwrap().dimensions;
    assert_eq!(dimensions.iter().map(|own| own.follows.as_deref()).collect::<Vec<_>>(), [None, Some("n")]);
}

#[test]
fn sizes_that_overflow_are_an_error() {
    let folder = Folder::new(with_awkward_names(), "net", "portable");
    folder.program(MEMORY_CHECKS, &[folder.path.join("example/main.c")]);
    assert!(output_of(folder.on_weights("program").args(["2", "0", "3"])).ends_with(": [2, 0, 3]\n"));
    for dimensions in [["2", "-1", "3"], ["4000000", "4000000", "4000000"], ["2", "1", "9223372036854775807"]] {
        let output = folder.on_weights("program").args(dimensions).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "error: the network: a dimension is out of range\n");
    }
}

#[test]
fn instances_and_pools_are_clean_under_the_thread_sanitizer() {
    let folder = Folder::new(shapes(), "shapes", "native");
    let program =
        folder.program(&["-g", "-fsanitize=thread"], &[test_source("threads.c"), folder.path.join("shapes_pool.c")]);
    // The sanitizer of older compilers cannot cope with how widely newer kernels randomise addresses.
    let can_fix_addresses = Command::new("setarch").args(["-R", "true"]).output().is_ok_and(|run| run.status.success());
    let mut command = folder.command(if can_fix_addresses { "setarch" } else { "env" });
    output_of(command.args(can_fix_addresses.then_some("-R")).arg(program.get_program()).args(program.get_args()));
}

#[test]
fn the_header_gives_the_scales_of_quantized_tensors() {
    let keywords = tosac::import(&repository_path("models/keywords/model.tflite"), &ImportOptions::default()).unwrap();
    let header = fs::read_to_string(Folder::new(keywords, "kws", "cortex-m4").path.join("kws.h")).unwrap();
    for line in ["KWS_INPUT_0_SCALE 7.8125e-3f", "KWS_INPUT_0_ZERO_POINT (0)", "KWS_OUTPUT_0_ZERO_POINT (-128)"] {
        assert!(header.contains(line), "{header}");
    }
}

#[test]
fn an_idle_pool_sleeps() {
    let folder = Folder::new(Builder::new().finish(Vec::new()).unwrap(), "net", "portable");
    output_of(&mut folder.program(&[], &[test_source("idle.c"), folder.path.join("net_pool.c")]));
}

#[test]
fn two_models_link_into_one_cpp_program() {
    let (first, second) = (Folder::new(shapes(), "shapes", "native"), Folder::new(cache(), "cache", "native,portable"));
    let folders =
        [("SHAPES", &first), ("CACHE", &second)].map(|(name, own)| format!("-D{name}_FOLDER={}", own.path.display()));
    output_of(first.command("cmake").arg("-S").arg(test_source("two_models")).args(["-B", "build"]).args(folders));
    output_of(first.command("cmake").args(["--build", "build"]));
    output_of(first.on_weights("build/two_models").arg(second.path.join("weights.bin")));
}
