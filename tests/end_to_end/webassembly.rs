//! Folders for WebAssembly, under Node.

use std::fs;
use std::num::NonZeroUsize;
use std::process::Command;

use tosac::{Compiler, DType, ImportOptions, Name, Tensor};
use tosac_middle::tosa::{Quantized, ops};

use crate::integer_schedules::{aligned_layers, convolutions, harsh_inputs, narrow_vectors, uneven_scales};
use crate::recorded::check_case;
use crate::support::{compiler, floats, module, output_of, processor, random, repository_path};

fn on_threads(threads: usize) -> Compiler<'static> {
    Compiler { threads: NonZeroUsize::new(threads).unwrap(), ..compiler(processor("wasm32")) }
}

#[test]
fn recorded_cases_hold() {
    for case in ["elementwise", "windows", "selection", "float16", "special_values", "computed_sizes"] {
        check_case(&format!("tests/cases/onnx/{case}"), processor("wasm32"), &ImportOptions::default());
    }
}

#[test]
fn integers_give_the_same_bits() {
    for module in [convolutions(), narrow_vectors(), aligned_layers(), uneven_scales()] {
        let inputs = harsh_inputs(&module);
        let expected = tosac::Model::interpret(module.clone()).unwrap().run(&inputs).unwrap();
        assert!(on_threads(1).prepare(module).unwrap().run(&inputs).unwrap() == expected);
    }
}

#[test]
fn threads_change_no_result_and_large_tensors_pass_the_pipe() {
    let module = module(["m 200"], |b, [rows]| {
        let weights = b.constant(random(DType::F32, &[200, 500], 1));
        let product = ops::matmul(b, rows, weights)?;
        Ok(vec![ops::softmax(b, product, 1)?])
    });
    let [mut one, mut three] = [1, 3].map(|threads| on_threads(threads).prepare(module.clone()).unwrap());
    for rows in [700, 0, 1, 33] {
        let inputs = floats(&[&[rows, 200]]);
        assert!(one.run(&inputs).unwrap() == three.run(&inputs).unwrap(), "{rows} rows");
    }
}

#[test]
fn float16_weights_are_downloaded_as_such() {
    let halves = random(DType::F16, &[64, 300], 1).scalars().map(|x| x.to_f64() as f32).collect();
    let module = module(["40 64"], |b, [rows]| {
        let (weights, bias) = (Tensor::from_vec(vec![64, 300], halves)?, random(DType::F32, &[300], 2));
        let (weights, bias) = (b.constant(weights), b.constant(bias));
        let product = ops::matmul(b, rows, weights)?;
        Ok(vec![b.add(product, bias)?])
    });
    let (folder, inputs) = (tempfile::tempdir().unwrap(), floats(&[&[40, 64]]));
    on_threads(1).compile(module.clone(), &Name::like("net"), folder.path()).unwrap();
    assert!(fs::metadata(folder.path().join("weights.packed.bin")).unwrap().len() < 64 * 300 * 22 / 10);
    let got = tosac::Model::load(folder.path(), NonZeroUsize::MIN).unwrap().run(&inputs).unwrap();
    tosac::Tolerance::WHOLE_MODEL
        .compare(&got, &tosac::Model::interpret(module).unwrap().run(&inputs).unwrap())
        .unwrap();
}

#[test]
fn only_products_of_bytes_have_variants_and_each_downloads_its_own_weights() {
    let variants = |dtype: DType| {
        let module = module([format!("{dtype}: 20 256").as_str()], |b, [rows]| {
            let weights = b.constant(random(dtype, &[256, 256], 1));
            let [rows, weights] = [rows, weights].map(|value| Quantized { value, zero_point: 0 });
            let is_float = dtype.is_float();
            Ok(vec![if is_float {
                ops::matmul(b, rows.value, weights.value)?
            } else {
                ops::integer_matmul(b, rows, weights, None)?.value
            }])
        });
        let folder = tempfile::tempdir().unwrap();
        let manifest = on_threads(1).compile(module, &Name::like("net"), folder.path()).unwrap();
        let downloads = manifest.files.iter().filter(|file| file.ends_with(".packed.bin"));
        let sizes: Vec<u64> = downloads.map(|file| fs::metadata(folder.path().join(file)).unwrap().len()).collect();
        (manifest.build.unwrap().variants.len(), sizes)
    };
    assert_eq!(variants(DType::F32), (1, Vec::new()));
    let (count, sizes) = variants(DType::I8);
    assert!(count == 3 && sizes.len() == 3 && sizes.iter().all(|&bytes| bytes < 256 * 256 * 11 / 10), "{sizes:?}");
}

#[test]
fn the_module_keeps_state_and_names_what_is_wrong() {
    let options = ImportOptions { states: vec![("present".into(), "past".into())], ..ImportOptions::default() };
    let module = tosac::import(&repository_path("tests/cases/cli/cache/model.onnx"), &options).unwrap();
    let folder = tempfile::tempdir().unwrap();
    on_threads(1).compile(module, &Name::like("net"), folder.path()).unwrap();
    let types = fs::read_to_string(folder.path().join("net.d.mts")).unwrap();
    assert!(types.contains("\"entries\": Float32Array | Tensor<Float32Array>;"), "{types}");
    fs::copy(repository_path("tests/end_to_end/webassembly.mjs"), folder.path().join("test.mjs")).unwrap();
    assert_eq!(output_of(Command::new("node").arg("test.mjs").current_dir(&folder)), "passed\n");
}
