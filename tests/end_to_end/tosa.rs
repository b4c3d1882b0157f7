//! TOSA files, against the results of Arm's reference model.

use std::fs;

use tosac::{Case, ImportOptions, Module, Result, Target};

use crate::recorded::recorded_cases;
use crate::support::{compiler, module, repository_path};

recorded_cases!("tests/cases/tosa": floats, nan_modes, short_floats, integers, requantization, unsigned, movement);
recorded_cases!("tests/cases/tosa": float_windows, int8_windows, wide_sums, spectra, control_flow, variables);

fn export(module: Module) -> Result<Vec<u8>> {
    compiler(Target::Interpreter).export_tosa(module)
}

/// Exports a case's model, and checks the file that comes out against the case's results.
fn check_export(folder: &str) {
    let (case, options) = (Case::read(&repository_path(folder)).unwrap(), ImportOptions::default());
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("exported");
    fs::write(&model, export(tosac::import(&case.model, &options).unwrap()).unwrap()).unwrap();
    let result = Case { model, ..case }.verify(&compiler(Target::Interpreter), &options);
    result.unwrap_or_else(|error| panic!("{folder}: {error}"));
}

#[test]
fn exported_files_give_the_recorded_results() {
    let cases = ["floats", "nan_modes", "short_floats", "integers", "movement", "float_windows", "int8_windows"];
    for case in cases.into_iter().chain(["requantization", "spectra", "control_flow", "variables"]) {
        check_export(&format!("tests/cases/tosa/{case}"));
    }
    check_export("models/shapes/recorded/onnx");
    check_export("models/shapes/recorded/tflite");
}

#[test]
fn an_export_names_every_operator_in_the_way() {
    let extended = module(["4 6", "4 6"], |b, [x, y]| {
        b.set_origin("first");
        let quotient = b.div(x, y)?;
        b.set_origin("second");
        let root = b.unary(tosac_middle::tosa::Unary::Sqrt, quotient)?;
        Ok(vec![b.strided_slice(root, 1, None, None, 2)?])
    });
    let lines = [
        "TOSA 1.0 cannot express these operators:",
        "  divide by anything but an ordinary constant: 1 node, first",
        "  slice with steps: 1 node, second",
        "  sqrt: 1 node, second",
    ];
    assert_eq!(export(extended).unwrap_err().0, lines.join("\n"));
    let open = module(["n 6"], |_, [x]| Ok(vec![x]));
    assert!(export(open).unwrap_err().0.contains("--shape"));
}
