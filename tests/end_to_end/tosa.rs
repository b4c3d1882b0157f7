//! TOSA files, against the results of Arm's reference model.

use std::fs;
use tosac_middle::tosa::ops;

use tosac::{Case, ImportOptions, Module, Result, Target};

use crate::recorded::recorded_cases;
use crate::support::{compiler, module, repository_path};

recorded_cases!("tests/cases/tosa": floats, nan_modes, short_floats, integers, requantization, unsigned, movement);
recorded_cases!("tests/cases/tosa": float_windows, int8_windows, wide_sums, spectra, control_flow, variables);

fn export(module: Module) -> Result<Vec<u8>> {
    compiler(Target::Interpreter).export_tosa(module)
}

/// Exports a module, and checks the file that comes out against a case's results.
fn check_through_file(module: Module, case: Case) -> Result<f64> {
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("exported");
    fs::write(&model, export(module)?).unwrap();
    Case { model, ..case }.verify(&compiler(Target::Interpreter), &ImportOptions::default())
}

fn check_export(folder: &str) {
    let case = Case::read(&repository_path(folder)).unwrap();
    let module = tosac::import(&case.model, &ImportOptions::default()).unwrap();
    check_through_file(module, case).unwrap_or_else(|error| panic!("{folder}: {error}"));
}

#[test]
fn exported_files_give_the_recorded_results() {
    let cases = ["floats", "nan_modes", "short_floats", "integers", "movement", "float_windows", "int8_windows"];
    for case in cases.into_iter().chain(["requantization", "spectra", "control_flow", "variables"]) {
        check_export(&format!("tests/cases/tosa/{case}"));
    }
    check_export("tests/cases/tflite_quantized/int8_elementwise");
    check_export("tests/cases/tflite_quantized/int8_functions");
    check_export("models/shapes/recorded/onnx");
    check_export("models/shapes/recorded/tflite");
}

#[test]
fn an_exported_integer_softmax_keeps_its_bits() {
    let case = Case::read(&repository_path("tests/cases/tflite_quantized/int8_others")).unwrap();
    let mut module = tosac::import(&case.model, &ImportOptions::default()).unwrap();
    // The case's other outputs include an unsigned one.
    let kept: Vec<usize> =
        (0..module.output_names.len()).filter(|&k| module.output_names[k].starts_with("softmax")).collect();
    assert!(!kept.is_empty());
    module.graph.outputs = kept.iter().map(|&k| module.graph.outputs[k]).collect();
    module.output_names = kept.iter().map(|&k| module.output_names[k].clone()).collect();
    let mut data_sets = case.data_sets.clone();
    data_sets.iter_mut().for_each(|set| set.outputs = kept.iter().map(|&k| set.outputs[k].clone()).collect());
    check_through_file(module, Case { data_sets, ..case }).unwrap();
}

#[test]
fn an_export_names_every_operator_in_the_way() {
    let extended = module(["4 6", "4 6"], |b, [x, y]| {
        b.set_origin("first");
        let quotient = b.div(x, y)?;
        b.set_origin("second");
        let root = b.unary(tosac_middle::tosa::Unary::Sqrt, quotient)?;
        Ok(vec![ops::strided_slice(b, root, 1, None, None, 2)?])
    });
    let lines = [
        "TOSA 1.0 cannot express these operators:",
        "  divide by anything but an ordinary constant: 1 node, first",
        "  slice with steps: 1 node, second",
        "  sqrt: 1 node, second",
    ];
    assert_eq!(export(extended).unwrap_err().to_string(), lines.join("\n"));
    let open = module(["n 6"], |_, [x]| Ok(vec![x]));
    assert!(export(open).unwrap_err().to_string().contains("--shape"));
}
