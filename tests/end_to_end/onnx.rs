//! ONNX models against the results of ONNX Runtime and of ONNX's reference, which tests/record/onnx_cases.py records.

use tosac::{Case, ImportOptions, Module, Name, Stage, Target};

use crate::recorded::recorded_cases;
use crate::support::{card, compiler, repository_path};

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
recorded_cases!("tests/cases/onnx": opset_1, experimental, sparse_weights, ngrams, flex_attention);
recorded_cases!("tests/cases/onnx": block_quantized, tied_weights, quantized_layers, quantized_lstm, experts);
recorded_cases!("tests/cases/onnx": gated_delta_net, sliding_cache, open_head_size, microsoft_for_gpus);
recorded_cases!("tests/cases/onnx": rounded_activations);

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
fn an_input_is_rounded_to_bytes_only_where_the_file_allows_it() {
    let products =
        |case| compiler(Target::Interpreter).emit(import(case), Stage::Tosa).unwrap().matches("scaled_product").count();
    assert_eq!(["rounded_activations", "narrow_weights"].map(products), [2, 0]);
}

#[test]
fn tied_weights_are_stored_once() {
    for target in [Target::c("portable").unwrap(), Target::Vulkan(card(4))] {
        let folder = tempfile::tempdir().unwrap();
        let manifest =
            compiler(target).compile(import("tied_weights"), &Name::like("model"), &folder.path().join("out"));
        let (stored, once) = (manifest.unwrap().weights_bytes, 1030 * (32 + 2 * 4) + 67 * 64 * 4);
        assert!(stored < once * 12 / 10, "{stored} bytes");
    }
}

#[test]
fn a_cache_whose_heads_have_an_open_size_is_kept_as_state() {
    let case = Case::read(&repository_path("tests/cases/onnx/open_head_size")).unwrap();
    let plain = import("open_head_size");
    let pair = |cache: usize| (plain.output_names[cache].clone(), plain.input_names[cache].clone());
    let options = ImportOptions { states: vec![pair(1), pair(2)], ..ImportOptions::default() };
    let stateful = || tosac::import(&case.model, &options).unwrap();
    for module in [plain.clone(), stateful()] {
        let fused = compiler(Target::c("portable").unwrap()).emit(module, Stage::Fused).unwrap();
        assert!(fused.contains("= attention"), "{fused}");
    }

    let program = compiler(Target::c("portable").unwrap()).program(stateful()).unwrap();
    let length = program.carried_sizes[0].symbol;
    assert!(
        program.buffers.iter().all(|buffer| !buffer.elements.symbols().contains(&length)),
        "a cache is copied: {program}"
    );

    // The second call, with the caches that the first one gave.
    let (first, mut second) = (&case.data_sets[0], case.data_sets[1].clone());
    second.inputs[1..3].clone_from_slice(&first.outputs[1..]);
    second.outputs = compiler(Target::Interpreter).prepare(plain.clone()).unwrap().run(&second.inputs).unwrap();
    for target in [Target::Interpreter, Target::c("native").unwrap(), Target::Vulkan(card(4))] {
        let mut model = compiler(target).prepare(stateful()).unwrap();
        for mut call in [first.clone(), second.clone()] {
            call.inputs.drain(1..3);
            case.tolerance.compare(&model.run(&call.inputs).unwrap(), &call.outputs[..1]).unwrap();
        }
    }
}

#[test]
fn only_bytes_lie_between_the_layers_of_a_residual_block() {
    let fused = compiler(Target::c("portable").unwrap()).emit(import("qdq_block"), Stage::Fused).unwrap();
    let kernels: Vec<&str> = fused.lines().filter(|line| line.contains("= generic")).collect();
    assert_eq!(kernels.len(), 4, "{fused}");
    assert!(kernels.iter().all(|kernel| kernel.contains(": u8[")), "{fused}");
}
