//! TFLite models against LiteRT's results, which tests/record/tflite.py records, and what the frontend refuses.

use std::fs;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{DimName, DimRange, ImportOptions, Module, Result, Target, Tensor};

use crate::recorded::recorded_cases;
use crate::support::{compiler, compilers, repository_path};

recorded_cases!("tests/cases/tflite": convolutions, elementwise, images, integers, mediapipe, products, reductions);
recorded_cases!("tests/cases/tflite": data_dependent, detection, indexing, shapes, slices);
recorded_cases!("tests/cases/tflite": bidirectional_lstms, control_flow, lstms, resources, rnns);
recorded_cases!("tests/cases/tflite" with super::open_axes(0..3) => open_shapes);

fn open_axes(axes: std::ops::Range<usize>) -> ImportOptions {
    let range = |axis| DimRange { dim: DimName::Axis { input: "image".into(), axis }, min: 1, max: 16 };
    ImportOptions { ranges: axes.map(range).collect(), ..ImportOptions::default() }
}

fn import(file: &str, options: &ImportOptions) -> Result<Module> {
    tosac_tflite::import(&repository_path("tests/cases/tflite").join(file), options)
}

fn refusal(name: &str) -> String {
    import(&format!("refused/{name}.tflite"), &ImportOptions::default()).unwrap_err().0
}

fn import_bytes(bytes: &[u8]) -> Result<Module> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    tosac_tflite::import(file.path(), &ImportOptions::default())
}

fn model_bytes(case: &str) -> Vec<u8> {
    fs::read(repository_path("tests/cases/tflite").join(case).join("model.tflite")).unwrap()
}

#[test]
fn a_signature_opens_an_axis_only_on_request() {
    let input_type = |options| {
        import("open_shapes/model.tflite", &options).map(|module| module.graph.ty(module.graph.inputs[0]).clone())
    };
    assert_eq!(input_type(ImportOptions::default()).unwrap().to_string(), "f32[1, 4, 4, 2]");
    let reshaped = ImportOptions { shapes: vec![("image".into(), vec![3, 5, 6, 2])], ..ImportOptions::default() };
    assert_eq!(input_type(reshaped).unwrap().to_string(), "f32[3, 5, 6, 2]");
    let extents: Vec<_> = input_type(open_axes(0..1)).unwrap().shape.iter().map(|extent| extent.as_usize()).collect();
    assert_eq!(extents, [None, Some(4), Some(4), Some(2)]);
    assert!(input_type(open_axes(3..4)).is_err());
}

#[test]
fn every_unsupported_operator_is_listed() {
    let lines = [
        "the model uses operators that are not supported:",
        r#"  ATAN2: 2 nodes, such as "atan2_1""#,
        r#"  custom "Mystery": 1 node, "mystery_3""#,
    ];
    assert_eq!(refusal("unsupported"), lines.join("\n"));
}

#[test]
fn a_refusal_names_its_node_and_its_cause() {
    assert_eq!(
        refusal("unknown_option"),
        r#"FULLY_CONNECTED "fully_connected_2": field 5 of its options is not supported"#
    );
    assert_eq!(
        refusal("fused_tanh"),
        r#"ADD "add_2": the fused activation TANH is supported only in recurrent operators"#
    );
    assert_eq!(refusal("lstm_of_a_vector"), r#"LSTM "lstm_15": its input has rank 1, not 2 or 3"#);
    assert_eq!(refusal("endless_nesting"), r#"IF "if_2": subgraph 0 calls itself"#);
}

#[test]
fn an_index_out_of_range_is_an_error_even_if_negative() {
    let module = import("lookup.tflite", &ImportOptions::default()).unwrap();
    for compiler in compilers().into_iter().chain([compiler(Target::Interpreter)]) {
        let mut model = compiler.prepare(module.clone()).unwrap();
        for (index, is_valid) in [(-1, false), (3, false), (2, true)] {
            let result = model.run(&[Tensor::from_vec(vec![1], vec![index]).unwrap()]);
            assert_eq!(result.is_ok(), is_valid, "{}, index {index}: {result:?}", compiler.target.name());
        }
    }
}

#[test]
fn a_foreign_or_truncated_file_gets_one_message() {
    for foreign in [&b""[..], b"version https://git-lfs.github.com/spec/v1"] {
        assert!(
            import_bytes(foreign).unwrap_err().0.ends_with("not a TFLite model: the file lacks the identifier TFL3")
        );
    }
    let whole = model_bytes("resources");
    for length in (8..whole.len()).step_by(37) {
        assert!(import_bytes(&whole[..length]).unwrap_err().0.ends_with("the TFLite file is truncated or damaged"));
    }
}

#[test]
fn a_damaged_file_is_refused_or_gives_a_valid_graph() {
    let mut rng = SmallRng::seed_from_u64(0);
    for case in ["control_flow", "convolutions", "detection", "images", "indexing", "lstms", "products", "slices"] {
        let whole = model_bytes(case);
        for _ in 0..100 {
            let (mut bytes, position) = (whole.clone(), rng.random_range(0..whole.len()));
            bytes[position] = [0, 1, 255, rng.random()][rng.random_range(0..4)];
            if let Ok(module) = import_bytes(&bytes) {
                tosac_middle::tosa::verify(&module).unwrap_or_else(|error| panic!("{case}, byte {position}: {error}"));
            }
        }
    }
}
