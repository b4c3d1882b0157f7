//! The CPU's products at each shape and type that takes a path of its own.

use std::process::Command;

use tosac::{Module, Name, Target, Tensor};
use tosac_middle::tosa::{Builder, Convolution, Padding, Quantized, Value, ops};
use tosac_middle::{DType, Result};

use crate::support::{check_all, compiler, floats, module, output_of, processor, random, vector_widths};

fn check(module: &Module, plan: &str, calls: &[Vec<Tensor>]) {
    let decisions = compiler(processor("x86-64-v3")).scheduled(module.clone()).unwrap().decisions;
    let plans: Vec<&String> = decisions.iter().map(|own| &own.candidates[own.chosen].plan).collect();
    assert!(plans.iter().any(|own| own.contains(plan)), "{plans:?}");
    check_all(&vector_widths(), module, calls);
}

/// A product with float32 weights that `dtype` holds exactly.
fn times_weights(b: &mut Builder, rows: Value, dtype: DType, columns: usize) -> Result<Value> {
    let shape = vec![b.dim(rows, 1).as_usize().unwrap(), columns];
    let numbers = random(dtype, &shape, 3).scalars().map(|x| x.to_f64() as f32).collect();
    let weights = b.constant(Tensor::from_vec(shape, numbers)?);
    ops::matmul(b, rows, weights)
}

fn times_nibbles(b: &mut Builder, rows: Value, columns: usize) -> Result<Value> {
    let blocks = b.dim(rows, 1).as_usize().unwrap() / 32;
    let packed = b.constant(random(DType::U8, &[columns, blocks, 16], 4));
    let (codes, scales) = (ops::unpacked(b, packed, 4)?, b.constant(random(DType::F32, &[columns, blocks, 1], 5)));
    let middle = b.scalar(8f32);
    let weights = ops::dequantize_blocks(b, codes, scales, middle)?;
    ops::dense(b, rows, weights, None)
}

#[test]
fn narrow_weights_are_widened_once_for_each_block_of_rows_and_depth() {
    let module = module(["m 608"], |b, [rows]| {
        let halves = times_weights(b, rows, DType::F16, 70)?;
        Ok(vec![ops::gelu(b, halves, false)?, times_weights(b, rows, DType::BF16, 96)?, times_nibbles(b, rows, 250)?])
    });
    let calls = [0, 1, 2, 7, 17, 211].map(|m| floats(&[&[m, 608]]));
    check(&module, "terms, blocks first, packed weights, widened for each block", &calls);
    check(&module, "decoded for each block", &[]);
}

#[test]
fn a_panel_that_is_deeper_than_the_cache_is_taken_in_blocks() {
    let module = module(["m 9001"], |b, [rows]| Ok(vec![times_weights(b, rows, DType::F32, 35)?]));
    check(&module, " terms", &[1, 23].map(|m| floats(&[&[m, 9001]])));
}

#[test]
fn large_operands_from_the_data_are_copied_into_panels() {
    let module = module(["2 193 130", "2 130 261", "n 130"], |b, [left, right, turned]| {
        let turned = b.transpose(turned, &[1, 0])?;
        Ok(vec![ops::matmul(b, left, right)?, ops::matmul(b, left, turned)?])
    });
    check(&module, "operand copied", &[floats(&[&[2, 193, 130], &[2, 130, 261], &[5, 130]])]);
}

#[test]
fn the_last_panel_of_open_columns_is_read_where_each_tile_starts() {
    let module = module(["h w 128"], |b, [image]| {
        let pixels = b.reshape(image, &[b.dim(image, 0) * b.dim(image, 1), 128.into()])?;
        let turned = b.transpose(pixels, &[1, 0])?;
        Ok(vec![ops::matmul(b, pixels, turned)?])
    });
    check(&module, "operand copied", &[[1, 1], [5, 7], [7, 17], [9, 14]].map(|[h, w]| floats(&[&[h, w, 128]])));
}

#[test]
fn float64_runs_in_vectors() {
    let module = module(["f64: m 300", "f64: 300 n"], |b, [left, right]| {
        let weights = b.constant(random(DType::F64, &[300, 37], 3));
        let product = ops::matmul(b, left, weights)?;
        Ok(vec![ops::relu(b, product)?, ops::matmul(b, left, right)?, ops::mean(b, right, &[0], false)?])
    });
    let call = |[m, n]: [usize; 2]| vec![random(DType::F64, &[m, 300], 1), random(DType::F64, &[300, n], 2)];
    check(&module, "packed weights", &[[1, 1], [15, 43]].map(call));
}

#[test]
fn dilated_convolutions_of_planar_images_take_winograd() {
    let module = module(["1 24 h w"], |b, [planar]| {
        let (image, weights) =
            (b.transpose(planar, &[0, 2, 3, 1])?, b.constant(random(DType::F32, &[33, 3, 3, 24], 7)));
        let dilated = Convolution { padding: Padding::SameUpper, stride: vec![1; 2], dilation: vec![2, 3], groups: 1 };
        Ok(vec![ops::convolution(b, image, weights, None, &dilated)?])
    });
    let mut calls = [[1, 1], [9, 13], [16, 26], [3, 14]].map(|[h, w]| floats(&[&[1, 24, h, w]]));
    let mut pixels = calls[3][0].to_vec::<f32>().unwrap();
    pixels[20] = f32::INFINITY;
    calls[3][0] = Tensor::from_vec(vec![1, 24, 3, 14], pixels).unwrap();
    check(&module, "winograd", &calls);
}

/// The loops without a branch that multiply into six sums or more.
fn tile_loops(assembly: &str) -> Vec<Vec<&str>> {
    let (mut loops, mut label, mut body) = (Vec::new(), "", Vec::new());
    for line in assembly.lines().map(|line| line.split('#').next().unwrap().trim()) {
        if let Some(name) = line.strip_suffix(':') {
            (label, body) = (name, Vec::new());
        } else if line.starts_with('j') && line.split_whitespace().last() == Some(label) {
            loops.push(std::mem::take(&mut body));
        } else {
            body.push(line);
        }
    }
    let multiplies = |line: &&&str| ["vfmadd", "vpdp", "vpmadd"].iter().any(|name| line.starts_with(name));
    loops.into_iter().filter(|body| body.iter().filter(multiplies).count() >= 6).collect()
}

/// Nothing here has fused work that multiplies, and the loop of a tile stores nothing unless it runs out of registers.
#[test]
#[cfg(target_arch = "x86_64")]
fn no_tile_spills_under_gcc_or_clang() {
    let module = module(
        ["m 768", "u8: m 768", "f64: m 300", "n 30 30 64", "1 2 s 64"],
        |b, [rows, bytes, doubles, image, heads]| {
            let words = Quantized { value: b.constant(random(DType::I8, &[768, 192], 6)), zero_point: 0 };
            let wide = b.constant(random(DType::F64, &[300, 64], 3));
            let mut products = vec![
                times_nibbles(b, rows, 192)?,
                ops::integer_matmul(b, Quantized { value: bytes, zero_point: 9 }, words, None)?.value,
                ops::matmul(b, doubles, wide)?,
                crate::cpu_schedules::convolve(b, image, [64, 3, 1], 2, Padding::Valid)?,
            ];
            for (dtype, columns) in [(DType::F32, 192), (DType::F32, 32), (DType::F16, 192), (DType::BF16, 192)] {
                products.push(times_weights(b, rows, dtype, columns)?);
            }
            let turned = b.transpose(heads, &[0, 1, 3, 2])?;
            products.push(ops::matmul(b, heads, turned)?);
            Ok(products)
        },
    );
    for cpu in ["x86-64-v3", "x86-64-v4-vnni"] {
        let folder = tempfile::tempdir().unwrap();
        let manifest = compiler(Target::c(cpu).unwrap()).compile(module.clone(), &Name::like("model"), folder.path());
        let variant = manifest.unwrap().build.unwrap().variants.remove(0);
        for program in ["gcc", "clang"] {
            let mut command = |source: &String| {
                output_of(
                    Command::new(program)
                        .args(["-O2", "-ffp-contract=off", "-S", "-o-", source])
                        .args(&variant.flags)
                        .current_dir(&folder),
                )
            };
            let assembly: String = variant.sources.iter().map(&mut command).collect();
            let loops = tile_loops(&assembly);
            assert!(loops.len() >= 10, "{program} for {cpu} has {} tile loops", loops.len());
            for body in loops {
                let spills = body
                    .iter()
                    .any(|line| line.starts_with("vmov") && (line.ends_with("(%rsp)") || line.ends_with("(%rbp)")));
                assert!(!spills, "{program} for {cpu}:\n{}", body.join("\n"));
            }
        }
    }
}
