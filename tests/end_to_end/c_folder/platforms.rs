//! Folders built for Windows, for WebAssembly, and as a shared library.

use tosac_middle::tosa::{Coordinates, Interpolation, ResizedAxis, Resizing, Rounding, ops};

use super::*;

const WEBASSEMBLY: [&str; 3] =
    ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_C_COMPILER=clang", "-DCMAKE_C_COMPILER_TARGET=wasm32-wasi"];

impl Folder {
    /// Links `choice.c` and the pool with the library that CMake built.
    pub(super) fn link_choice(&self, c_compiler: &str, options: &[&str]) {
        let mut command = self.command(c_compiler);
        command.args(STRICT).arg("-Inet").arg(test_source("choice.c")).arg("net/net_pool.c");
        output_of(command.args(["build/libnet_library.a", "-lm", "-o", "choice"]).args(options));
    }

    fn under_node(&self, program: &str) -> Command {
        let mut node = self.command("node");
        node.args(["--no-warnings", "--experimental-wasi-unstable-preview1"]).arg(test_source("run_wasi.mjs"));
        node.arg(program);
        node
    }
}

#[test]
fn mingw_builds_the_library_the_example_and_the_pool() {
    const MINGW: &str = "x86_64-w64-mingw32-gcc";
    let folder = Folder::new(shapes(), "net", "x86-64-v3,portable");
    let (c_compiler, flags) = (format!("-DCMAKE_C_COMPILER={MINGW}"), format!("-DCMAKE_C_FLAGS={}", STRICT.join(" ")));
    folder.cmake(&["-DCMAKE_SYSTEM_NAME=Windows", &c_compiler, &flags]);
    folder.link_choice(MINGW, &[]);
    let code = output_of(folder.command("x86_64-w64-mingw32-objdump").args(["--disassemble", "choice.exe"]));
    assert!(code.contains("vfmadd"), "the tuned variant is plain C");
    let is_aligned_spill = |line: &&str| line.contains("vmova") && line.contains("%ymm") && line.contains("(%rsp)");
    assert_eq!(code.lines().find(is_aligned_spill), None);
}

#[test]
fn webassembly_runs_the_portable_variant() {
    let folder = Folder::new(shapes(), "net", "x86-64-v3,portable");
    let flags = format!("-DCMAKE_C_FLAGS=-msimd128 {}", STRICT.join(" "));
    folder.cmake(&[&WEBASSEMBLY[..], &[&flags]].concat());
    let mut example = folder.under_node("build/net_example");
    example.arg("net/weights.bin");
    folder.check_sample(example);
    folder.link_choice("clang", &["--target=wasm32-wasi", "-Wl,-z,stack-size=1048576"]);
    assert_eq!(output_of(&mut folder.under_node("choice")), "portable\n");
}

#[test]
fn a_long_resize_finds_its_pixels_where_pointers_have_32_bits() {
    let (from, to) = (40_000, 50_001);
    let module = crate::support::module(["40000"], |b, [x]| {
        let (coordinates, interpolation) = (Coordinates::Asymmetric, Interpolation::Nearest(Rounding::Floor));
        let axes = vec![ResizedAxis::to(0, to)];
        Ok(vec![ops::resize(
            b,
            x,
            &Resizing { axes, coordinates, interpolation, antialias: false, exclude_outside: false },
        )?])
    });
    let folder = Folder::new(module, "net", "portable");
    folder.cmake(&WEBASSEMBLY);
    let ramp = Tensor::from_vec(vec![from], (0..from).map(|at| at as f32).collect()).unwrap();
    fs::write(folder.scratch.path().join("input.bin"), ramp.bytes()).unwrap();
    output_of(folder.under_node("build/net_example").args(["net/weights.bin", "input.bin", "output.bin"]));
    let picked = Tensor::from_bytes(DType::F32, vec![to], fs::read(folder.scratch.path().join("output.bin")).unwrap());
    assert!(picked.unwrap().to_vec::<f32>().unwrap().into_iter().eq((0..to).map(|at| (at * from / to) as f32)));
}

#[test]
fn cmake_builds_a_shared_library_with_the_common_interface() {
    let folder = Folder::new(shapes(), "net", "native");
    folder.cmake(&["-DBUILD_SHARED_LIBS=ON", &format!("-DCMAKE_C_FLAGS={}", STRICT.join(" "))]);
    folder.check_sample(folder.on_weights("build/net_example"));
    let mut gcc = folder.command("gcc");
    output_of(gcc.args(MEMORY_CHECKS).arg("-Inet/shared").arg(repository_path("examples/library/classify.c")));
    let mut classify = folder.command(folder.scratch.path().join("a.out"));
    let printed = output_of(classify.args(["build/libnet_library.so", "net/weights.bin", "input.bin"]));
    let is_likely: Vec<bool> =
        printed.split_whitespace().skip(1).map(|own| own.parse::<f32>().unwrap() > 0.5).collect();
    assert_eq!(is_likely, [false, false, true, false]);
}
