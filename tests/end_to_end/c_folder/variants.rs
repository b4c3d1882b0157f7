//! Folders for several processors, and folders on a processor that cannot run them.

use tosac_middle::tosa::ops;

use super::*;
use crate::recorded::check_case;
use crate::support::{STAMP_BYTES, floats, module, random};

const REFUSAL: &str = "this processor lacks instructions";

/// Builds a folder with CMake, and checks what it does on each emulated core.
fn check_choices(cpus: &str, architecture: &str, cores: &[(&str, &str)]) {
    let folder = Folder::new(shapes(), "net", cpus);
    let c_compiler = gcc_for(architecture);
    folder.cmake(&[&format!("-DCMAKE_C_COMPILER={c_compiler}"), "-DCMAKE_EXE_LINKER_FLAGS=-static"]);
    folder.link_choice(&c_compiler, &["-static", "-pthread"]);
    for &(core, choice) in cores {
        let emulated = |arguments: &[&str]| {
            let mut qemu = folder.command(format!("qemu-{architecture}"));
            qemu.args(["-cpu", core]).args(arguments);
            qemu
        };
        let printed = output_of(&mut emulated(&["choice"]));
        assert!(printed.starts_with(choice), "{core}: {printed}");
        if choice != REFUSAL {
            folder.check_sample(emulated(&["build/net_example", "net/weights.bin"]));
        }
    }
}

#[test]
fn each_x86_core_takes_the_best_that_it_can_run() {
    let cores = [("Haswell", "x86-64-v3\n"), ("IvyBridge", "portable"), ("qemu64", "portable")];
    check_choices("x86-64-v3,x86-64-v4,portable,armv8-a", "x86_64", &cores);
}

#[test]
fn an_older_x86_core_gets_a_message() {
    // The last two lack one feature, and a system that saves the registers.
    let cores = ["Nehalem", "Opteron_G5", "Haswell,-fma", "Haswell,-xsave"].map(|core| (core, REFUSAL));
    check_choices("x86-64-v3", "x86_64", &cores);
}

#[test]
fn arm_cores_differ_by_their_dot_products() {
    let phones = "armv8.2-a+dotprod+fp16+i8mm,armv8.2-a+dotprod+fp16,armv8-a,armv7-a,portable";
    let cores = [
        ("cortex-a53", "armv8-a\n"),
        ("cortex-a76", "armv8.2-a+dotprod+fp16\n"),
        ("max", "armv8.2-a+dotprod+fp16+i8mm"),
    ];
    check_choices(phones, "aarch64", &cores);
    check_choices(phones, "arm", &[("cortex-a7", "armv7-a"), ("cortex-a9", "portable")]);
}

#[test]
fn variants_for_aarch64_still_build_where_32_bit_arm_takes_their_options() {
    let folder = Folder::new(crate::integer_schedules::aligned_layers(), "net", "armv8.2-a+dotprod+fp16+i8mm,armv7-a");
    let variant = &folder.build.variants[0];
    let mut clang = folder.command("clang");
    clang.args(["--target=arm-linux-gnueabihf", "-fsyntax-only"]).args(STRICT).args(&variant.flags);
    output_of(clang.args(variant.sources.iter().map(|source| folder.path.join(source))));
}

/// With the variant of the other architecture, which is never taken. On x86-64, it comes first.
fn behind_another() -> Target {
    Target::c(if cfg!(target_arch = "aarch64") { "native,x86-64-v3" } else { "armv8-a,native" }).unwrap()
}

#[test]
fn a_later_variant_has_its_own_branches_loops_and_sizes() {
    for case in ["tests/cases/onnx/control_flow", "tests/cases/onnx/selection"] {
        check_case(case, behind_another(), &ImportOptions::default());
    }
}

#[test]
fn a_later_variant_reports_its_own_faults() {
    let lookups = module(["4", "i32: 1", "i32: 1"], |b, [table, first, second]| {
        let mut look_up = |origin, index| {
            b.set_origin(origin);
            ops::gather(b, table, index, 0, 0)
        };
        Ok(vec![look_up("first", first)?, look_up("second", second)?])
    });
    let index = |value: i32| Tensor::from_vec(vec![1], vec![value]).unwrap();
    let mut model = compiler(behind_another()).prepare(lookups).unwrap();
    let error = model.run(&[floats(&[&[4]]).remove(0), index(3), index(4)]).unwrap_err().to_string();
    assert!(error.contains("second") && !error.contains("first"), "{error}");
}

#[test]
fn equal_weights_are_stored_once() {
    let sum = || {
        module(["1024"], |b, [x]| {
            let weights = b.constant(random(DType::F32, &[1024], 1));
            Ok(vec![b.binary(tosac_middle::tosa::Binary::Add, x, weights)?])
        })
    };
    let folder = Folder::new(sum(), "net", "x86-64-v3,x86-64-v4,portable");
    assert_eq!(folder.path.join("weights.bin").metadata().unwrap().len(), STAMP_BYTES + 4096);
}
