//! TFLite models against LiteRT's results, which tests/record/tflite.py records, and what the frontend refuses.

use std::collections::BTreeSet;
use std::fs;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{DimName, DimRange, ImportOptions, Module, Result, Target, Tensor};
use tosac_middle::tosa::{Composite, Op, optimize};

use crate::recorded::{check_case, recorded_cases};
use crate::support::{compiler, compilers, repository_path};

/// Tests each case on every target, and lists them for the count of builtins.
macro_rules! counted_cases {
    ($($name:ident),*) => {
        recorded_cases!("tests/cases/tflite": $($name),*);
        const COUNTED_CASES: &[&str] = &[$(stringify!($name)),*];
    };
}

counted_cases! {
    convolutions, elementwise, images, integers, mediapipe, products, reductions,
    data_dependent, detection, indexing, shapes, slices,
    bidirectional_lstms, control_flow, lstms, resources, rnns,
    composites, stablehlo_arithmetic, stablehlo_indexing, stablehlo_windows,
    clamped_slices, empty_tensors, integer_widths, negative_indices, overhangs, ties, extreme_floats,
    appended_weights, external_weights, tied_weights
}
recorded_cases!("tests/cases/tflite": computed_strides);
recorded_cases!("tests/cases/tflite" with super::open_axes(0..3) => open_shapes);
recorded_cases!("tests/cases/tflite" with super::open_axes(1..3) => open_nearest);

pub fn open_axes(axes: std::ops::Range<usize>) -> ImportOptions {
    let range = |axis| DimRange { dim: DimName::Axis { input: "image".into(), axis }, min: 1, max: 64 };
    ImportOptions { ranges: axes.map(range).collect(), ..ImportOptions::default() }
}

fn import(file: &str, options: &ImportOptions) -> Result<Module> {
    tosac_tflite::import(&repository_path("tests/cases/tflite").join(file), options)
}

fn refusal(name: &str) -> String {
    import(&format!("refused/{name}.tflite"), &ImportOptions::default()).unwrap_err().to_string()
}

fn import_bytes(bytes: &[u8]) -> Result<Module> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    tosac_tflite::import(file.path(), &ImportOptions::default())
}

fn model_bytes(case: &str) -> Vec<u8> {
    fs::read(repository_path("tests/cases/tflite").join(case).join("model.tflite")).unwrap()
}

/// The tests of those cases are what shows that each matches LiteRT, on C and on Vulkan.
#[test]
fn at_least_140_builtins_have_recorded_results() {
    let model = |case| repository_path("tests/cases/tflite").join(case).join("model.tflite");
    let operators = COUNTED_CASES.iter().flat_map(|case| tosac_tflite::operators(&model(case), None).unwrap());
    let builtins: BTreeSet<String> = operators.filter(|name| !name.contains(' ')).collect();
    assert!(builtins.len() >= 140, "only {}: {builtins:?}", builtins.len());
    let manual = fs::read_to_string(repository_path("docs/tflite.md")).unwrap();
    assert!(manual.contains(&format!("{} builtins", builtins.len())), "the manual must count {}", builtins.len());
    assert_eq!(builtins.iter().find(|name| !manual.contains(&format!("`{name}`"))), None);
}

fn with_signature(name: &str) -> ImportOptions {
    ImportOptions { signature: Some(name.into()), ..ImportOptions::default() }
}

#[test]
fn a_signature_chooses_the_subgraph_and_names_its_ports() {
    let ports = |options| {
        import("signatures/model.tflite", &options).map(|module| [module.input_names, module.output_names].concat())
    };
    assert_eq!(ports(ImportOptions::default()).unwrap(), ["input_0", "neg_1"]);
    assert_eq!(ports(with_signature("encode")).unwrap(), ["text", "code"]);
    assert_eq!(ports(with_signature("decode")).unwrap(), ["token", "cache", "next", "logits"]);
    assert!(ports(with_signature("sample")).unwrap_err().to_string().contains("HASHTABLE_SIZE: 1 node"));
    for compiler in compilers() {
        check_case("tests/cases/tflite/signatures", compiler.target, &with_signature("decode"));
    }
}

#[test]
fn a_wrong_signature_gets_the_list() {
    let refusal = |file| tosac::import(&repository_path(file), &with_signature("prefill")).unwrap_err().to_string();
    assert_eq!(
        refusal("tests/cases/tflite/signatures/model.tflite"),
        r#"the model has no signature "prefill"; it has "decode", "encode", "sample""#
    );
    assert_eq!(refusal("tests/cases/tflite/lookup.tflite"), r#"the model has no signature "prefill", nor any other"#);
    assert_eq!(refusal("models/shapes/model.onnx"), "only a TFLite model has signatures");
}

#[test]
fn composites_from_pytorch_end_as_one_operator_each() {
    let module = optimize(import("composites/model.tflite", &ImportOptions::default()).unwrap()).unwrap();
    let nodes = module.graph.nodes.iter();
    let composites: Vec<_> = nodes.filter(|node| matches!(node.op, Op::Composite(_))).collect();
    let [norm, attention] = composites[..] else { panic!("{module}") };
    assert!(matches!(norm.op, Op::Composite(Composite::RmsNorm { .. })), "{module}");
    assert!(matches!(attention.op, Op::Composite(Composite::Attention { .. })), "{module}");
    assert_eq!(module.graph.ty(attention.inputs[1]).to_string(), "f32[1, 2, 5, 8]", "shared heads are not repeated");
}

#[test]
fn missing_weights_are_named() {
    let appended = model_bytes("appended_weights");
    assert!(
        import_bytes(&appended[..appended.len() - 8]).unwrap_err().to_string().ends_with("is truncated or damaged")
    );
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.tflite"), model_bytes("external_weights")).unwrap();
    let refusal =
        || tosac::import(&folder.path().join("model.tflite"), &ImportOptions::default()).unwrap_err().to_string();
    assert!(refusal().contains(r#"tensor "constant_1": its weights are in"#) && refusal().contains("weights.bin"));
    fs::write(folder.path().join("weights.bin"), [0; 8]).unwrap();
    assert!(refusal().contains("weights.bin is truncated"));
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
fn every_unsupported_operator_is_listed_with_a_remedy() {
    let starts = [
        "the model uses operators that are not supported:",
        r#"  Flex "Erf": 2 nodes, such as "flexerf_1""#,
        r#"  STABLEHLO_RNG_BIT_GENERATOR: 1 node, "stablehlo_rng_bit_generator_4""#,
        r#"  custom "Mystery": 1 node, "mystery_5""#,
        "Flex operators run only inside TensorFlow. Convert the model again without SELECT_TF_OPS",
        "The file does not say what a custom operator computes. Convert the model with builtin operators",
        "Make the random numbers an input of the model.",
    ];
    let refusal = refusal("unsupported");
    assert_eq!(refusal.lines().count(), starts.len(), "{refusal}");
    assert!(refusal.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{refusal}");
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
        let ports = module.graph.inputs.iter().map(|&input| module.graph.ty(input).static_shape().unwrap());
        let zeros: Vec<_> = ports.map(|shape| Tensor::from_vec(shape, vec![0i64]).unwrap()).collect();
        for operator in 0..zeros.len() {
            for (index, is_valid) in [(-1i64, false), (3, false), (1 << 32, false), (-1 << 32, false), (2, true)] {
                let mut inputs = zeros.clone();
                inputs[operator] = Tensor::from_vec(zeros[operator].shape().to_vec(), vec![index]).unwrap();
                let (target, result) = (compiler.target.name(), model.run(&inputs));
                assert_eq!(result.is_ok(), is_valid, "{target}, operator {operator}, index {index}: {result:?}");
            }
        }
    }
}

#[test]
fn a_foreign_or_truncated_file_gets_one_message() {
    for foreign in [&b""[..], b"version https://git-lfs.github.com/spec/v1"] {
        assert!(
            import_bytes(foreign)
                .unwrap_err()
                .to_string()
                .ends_with("not a TFLite model: the file lacks the identifier TFL3")
        );
    }
    let whole = model_bytes("resources");
    for length in (8..whole.len()).step_by(37) {
        assert!(
            import_bytes(&whole[..length])
                .unwrap_err()
                .to_string()
                .ends_with("the TFLite file is truncated or damaged")
        );
    }
}

#[test]
fn a_damaged_file_is_refused_or_gives_a_valid_graph() {
    let mut rng = SmallRng::seed_from_u64(0);
    let cases = ["control_flow", "convolutions", "detection", "images", "indexing", "lstms", "products", "slices"];
    for case in cases.into_iter().chain(["stablehlo_indexing", "stablehlo_windows"]) {
        let whole = model_bytes(case);
        let mut accepted = 0;
        for _ in 0..100 {
            let (mut bytes, position) = (whole.clone(), rng.random_range(0..whole.len()));
            bytes[position] = [0, 1, 255, rng.random()][rng.random_range(0..4)];
            if let Ok(module) = import_bytes(&bytes) {
                tosac_middle::tosa::verify(&module).unwrap_or_else(|error| panic!("{case}, byte {position}: {error}"));
                accepted += 1;
            }
        }
        assert!(accepted > 0, "{case}: every file was refused, so no graph was checked");
    }
}
