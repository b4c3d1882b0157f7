//! ONNX models against the results of ONNX Runtime and of ONNX's reference, which tests/record/onnx_cases.py records.

use tosac::{Case, ImportOptions, Module, Name, Stage, Target};

use crate::recorded::recorded_cases;
use crate::support::{compiler, repository_path};

recorded_cases!("tests/cases/onnx": elementwise, shapes, old_opset, windows, sampling, recurrence, selection, attention);
recorded_cases!("tests/cases/onnx": microsoft_layers, microsoft_attention, microsoft_group_query);
recorded_cases!("tests/cases/onnx": control_flow, functions, float16, classifier, encoder);
recorded_cases!("tests/cases/onnx": quantize, dequantize, integer_products, qlinear, qdq, qdq_block);
recorded_cases!("tests/cases/onnx": sequences, spectra, geometry_and_losses, newest, narrow_types, narrow_weights);
recorded_cases!("tests/cases/onnx": ties, overhangs, clamped_slices, negative_indices, negative_axes, opset_11);
recorded_cases!("tests/cases/onnx": empty_tensors, empty_sequences, integer_widths, wide_intermediates);
recorded_cases!("tests/cases/onnx": omitted_inputs, scalars, resize_by_the_specification);
recorded_cases!("tests/cases/onnx": special_values, open_scales, open_reshape, open_depth);
recorded_cases!("tests/cases/onnx": tree_regressors, tree_classifiers, tree_ensemble, large_forests, float64_trees);
recorded_cases!("tests/cases/onnx": linear_models, support_vectors, preprocessing, class_names);
recorded_cases!("tests/cases/onnx": computed_sizes, float_sizes, open_broadcasts, broadcast_attention, grown_formulas);
recorded_cases!("tests/cases/onnx": changing_loops, changing_branches, open_sequences);

fn import(case: &str) -> Module {
    let case = Case::read(&repository_path(&format!("tests/cases/onnx/{case}"))).unwrap();
    tosac::import(&case.model, &ImportOptions::default()).unwrap()
}

#[test]
fn large_weights_of_four_bits_stay_packed() {
    let (folder, compiler) = (tempfile::tempdir().unwrap(), compiler(Target::c("portable").unwrap()));
    let manifest =
        compiler.compile(import("narrow_weights"), &Name::like("model"), &folder.path().join("out")).unwrap();
    let elements = 2 * 256 * 257;
    assert!(manifest.weights_bytes < elements * 6 / 10, "{} bytes", manifest.weights_bytes);
}

#[test]
fn only_bytes_lie_between_the_layers_of_a_residual_block() {
    let fused = compiler(Target::c("portable").unwrap()).emit(import("qdq_block"), Stage::Fused).unwrap();
    let kernels: Vec<&str> = fused.lines().filter(|line| line.contains("= generic")).collect();
    assert_eq!(kernels.len(), 4, "{fused}");
    assert!(kernels.iter().all(|kernel| kernel.contains(": u8[")), "{fused}");
}
