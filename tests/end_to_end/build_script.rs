//! examples/build-script, built as Cargo would. Cargo itself would first build the compiler again, as a dependency.

use std::env;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{output_of, repository_path};

#[path = "../../examples/build-script/build.rs"]
mod script;

/// A build script reads its process's environment, so the test starts itself again with this set.
const IS_SCRIPT: &str = "TOSAC_TEST_IS_BUILD_SCRIPT";

#[test]
fn a_model_is_linked_into_a_rust_program() {
    if env::var_os(IS_SCRIPT).is_some() {
        return script::main().unwrap();
    }
    let out = TempDir::new().unwrap();
    let as_cargo = |program| {
        let mut command = Command::new(program);
        command.current_dir(repository_path("examples/build-script")).env("OUT_DIR", out.path());
        command
    };
    let host = output_of(Command::new("rustc").args(["--print", "host-tuple"]));
    let mut script = as_cargo(env::current_exe().unwrap());
    script.envs([(IS_SCRIPT, "1"), ("HOST", host.trim()), ("TARGET", host.trim()), ("OPT_LEVEL", "0")]);
    let printed =
        output_of(script.args(["--exact", "build_script::a_model_is_linked_into_a_rust_program", "--nocapture"]));

    let mut rustc = as_cargo("rustc".into());
    for (instruction, option) in [("cargo:rustc-link-lib=", "-l"), ("cargo:rustc-link-search=", "-L")] {
        rustc.args(printed.lines().filter_map(|line| line.strip_prefix(instruction)).flat_map(|value| [option, value]));
    }
    output_of(rustc.args(["--edition=2024", "--deny=warnings", "src/main.rs", "--out-dir"]).arg(out.path()));
    assert_eq!(output_of(&mut Command::new(out.path().join("main"))), "cross\n");
}
