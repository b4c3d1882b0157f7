//! Quantized TFLite operators, bit for bit against the results that tests/record/tflite_quantized.py records.

use std::fs;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{ImportOptions, Module, Result, Stage, Target};

use crate::recorded::recorded_cases;
use crate::support::{compiler, repository_path};

recorded_cases!("tests/cases/tflite_quantized": int8_layers, int8_elementwise, int8_others, int8_recurrent);
recorded_cases!("tests/cases/tflite_quantized": int16_layers, int16_elementwise, int16_others, int16_recurrent);
recorded_cases!("tests/cases/tflite_quantized": uint8_layers, uint8_elementwise, uint8_others);
recorded_cases!("tests/cases/tflite_quantized": extreme_sums, hybrid, int8_functions, int16_resizes, long_softmax);
recorded_cases!("tests/cases/tflite_quantized": int8_rare, int16_rare, uint8_rare, int16_functions, litert_lstms);
recorded_cases!("tests/cases/tflite_quantized": int8_columns, int16_columns, blocks);
recorded_cases!("tests/cases/tflite_quantized" with crate::tflite::open_axes(1..3) => int8_open, int16_open, uint8_open);

const FOLDER: &str = "tests/cases/tflite_quantized";

fn import(file: &str) -> Result<Module> {
    tosac::import(&repository_path(FOLDER).join(file), &ImportOptions::default())
}

fn text(case: &str, stage: Stage) -> String {
    compiler(Target::c("portable").unwrap()).emit(import(&format!("{case}/model.tflite")).unwrap(), stage).unwrap()
}

#[test]
fn an_8_bit_model_needs_neither_floats_nor_64_bits() {
    for case in ["int8_layers", "int8_elementwise", "int8_recurrent"] {
        let text = text(case, Stage::Linalg);
        assert!(
            text.contains(": i32") && ![": f32", ": f64", ": i64"].iter().any(|dtype| text.contains(dtype)),
            "{case}"
        );
    }
}

#[test]
fn large_hybrid_weights_stay_packed() {
    for (case, codes) in [("hybrid", 660 * 100), ("blocks", 520 * 128)] {
        let module = tosac_middle::tosa::optimize(import(&format!("{case}/model.tflite")).unwrap()).unwrap();
        let constants = module.graph.nodes.iter().filter_map(|node| match &node.op {
            tosac_middle::tosa::Op::Const(tensor) => Some(tensor.bytes().len()),
            _ => None,
        });
        assert_eq!(constants.max(), Some(codes / 2), "{case}");
    }
}

#[test]
fn the_text_of_a_quantized_graph_reads_back() {
    let text = text("extreme_sums", Stage::Tosa);
    assert!(text.contains("rescale"));
    assert_eq!(tosac_middle::tosa::parse(&text).unwrap().to_string(), text);
}

#[test]
fn a_refusal_names_its_cause() {
    for (file, cause) in [
        ("without_a_kernel", r#"quantized SIN: 1 node, "sin_1""#),
        ("negative_scale", r#"tensor "input_0" has the scale -1"#),
        ("uneven_blocks", "its rows of 48 do not divide into blocks of 32"),
        ("softmax_format", "its result must be i8 with the scale 0.00390625 and the zero point -128"),
    ] {
        let refusal = import(&format!("{file}.tflite")).unwrap_err().to_string();
        assert!(refusal.ends_with(cause), "{refusal}");
    }
}

#[test]
fn a_damaged_file_is_refused_or_gives_a_valid_graph() {
    let (mut rng, file) = (SmallRng::seed_from_u64(0), tempfile::NamedTempFile::new().unwrap());
    let int8 = ["int8_layers", "int8_elementwise", "int8_others", "int8_recurrent", "int8_rare", "litert_lstms"];
    for case in int8.into_iter().chain(["uint8_others", "int16_others"]) {
        let whole = fs::read(repository_path(FOLDER).join(case).join("model.tflite")).unwrap();
        let mut accepted = 0;
        for _ in 0..30 {
            let (mut bytes, position) = (whole.clone(), rng.random_range(0..whole.len()));
            bytes[position] = [0, 1, 255, rng.random()][rng.random_range(0..4)];
            fs::write(&file, bytes).unwrap();
            if let Ok(module) = tosac_tflite::import(file.path(), &ImportOptions::default()) {
                tosac_middle::tosa::verify(&module).unwrap_or_else(|error| panic!("{case}, byte {position}: {error}"));
                accepted += 1;
            }
        }
        assert!(accepted > 0, "{case}: every file was refused, so no graph was checked");
    }
}
