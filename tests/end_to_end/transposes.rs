//! Accesses that lie across a CPU's vectors, against the interpreter: whole squares, ragged ones and short strides.

use tosac::{DType, Tensor};
use tosac_middle::Expr;
use tosac_middle::tosa::{Coordinates, Interpolation, Padding, ResizedAxis, Resizing, Value, ops};

use crate::support::{check_all, floats, module, random, vector_widths};

#[test]
fn every_narrow_type_is_transposed_at_any_size() {
    let types = [DType::F32, DType::I8, DType::U16, DType::F16, DType::Bool];
    let shapes = types.map(|dtype| format!("{dtype}: 2 m n"));
    let transposed = module(shapes.each_ref().map(String::as_str), |b, inputs| {
        let transpose = |x| {
            let dtype = b.dtype(x);
            let x = b.cast(x, if dtype.is_half() { DType::F32 } else { dtype })?;
            b.transpose(x, &[0, 2, 1]).and_then(|turned| b.cast(turned, dtype))
        };
        inputs.into_iter().map(transpose).collect()
    });
    let sizes = [[1, 1], [3, 50], [16, 16], [33, 15], [64, 48], [131, 77]];
    check_all(
        &vector_widths(),
        &transposed,
        &sizes.map(|[m, n]| types.map(|dtype| random(dtype, &[2, m, n], 1)).into()),
    );
}

#[test]
fn layouts_mix_in_one_kernel() {
    let mixed = module(["37 3 45", "37 3 45", "45 3 37"], |b, [x, y, z]| {
        let (product, z_turned) = (b.mul(x, y)?, b.transpose(z, &[2, 1, 0])?);
        let sum = b.add(product, z_turned)?;
        let padded = b.pad(z, &[[Expr::ONE; 2]; 3], 7f32.into())?;
        Ok(vec![b.transpose(sum, &[2, 1, 0])?, b.transpose(padded, &[1, 2, 0])?])
    });
    check_all(&vector_widths(), &mixed, &[floats(&[&[37, 3, 45], &[37, 3, 45], &[45, 3, 37]])]);
}

#[test]
fn short_strides_are_read_as_whole_vectors() {
    let shapes = ["n 2", "n 3", "n 4", "u8: n 3", "i16: n 4"];
    let planes = module(shapes, |b, inputs| inputs.into_iter().map(|x| b.transpose(x, &[1, 0])).collect());
    let kinds = [(DType::F32, 2), (DType::F32, 3), (DType::F32, 4), (DType::U8, 3), (DType::I16, 4)];
    check_all(
        &vector_widths(),
        &planes,
        &[5, 64, 103].map(|n| kinds.map(|(dtype, step)| random(dtype, &[n, step], 1)).into()),
    );
}

#[test]
fn gathers_read_a_copy_with_channels_innermost() {
    let sampled = module(["21 100", "i32: 350"], |b, [image, pixels]| Ok(vec![ops::gather(b, image, pixels, 1, 0)?]));
    let call = |pixels: Tensor| vec![random(DType::F32, &[21, 100], 0), pixels];
    check_all(&vector_widths(), &sampled, &[call(random(DType::I32, &[350], 1))]);
}

#[test]
fn elements_a_few_apart_are_loaded_and_stored_up_to_the_last() {
    let module = module(["n 2", "n 3", "i32: n 4"], |b, inputs| {
        let rotated = |x: Value| {
            let (width, count) = (b.dim(x, 1), b.dim(x, 0));
            let firsts = b.slice_axis(x, 1, Expr::ZERO, Expr::ONE)?;
            let firsts = b.broadcast_to(firsts, &[count, width])?;
            let reversed = b.reverse(x, 1)?;
            b.add(reversed, firsts)
        };
        inputs.into_iter().map(rotated).collect()
    });
    let call = |n: usize| [floats(&[&[n, 2], &[n, 3]]), vec![random(DType::I32, &[n, 4], 1)]].concat();
    check_all(&vector_widths(), &module, &[1, 16, 45].map(call));
}

#[test]
fn planar_results_of_convolutions_and_resizes_are_transposed_in_a_second_pass() {
    let module = module(["1 35 37 20", "1 3 h w", "1 18 9 w"], |b, [image, thin, deep]| {
        let convolved = crate::cpu_schedules::convolve(b, image, [35, 3, 1], 2, Padding::SameUpper)?;
        let mut results = vec![b.transpose(convolved, &[0, 3, 1, 2])?];
        for planar in [thin, deep] {
            let axes = vec![ResizedAxis::to(2, 70), ResizedAxis::to(3, 67)];
            let (coordinates, interpolation) = (Coordinates::HalfPixel, Interpolation::Linear);
            let resizing = Resizing { axes, coordinates, interpolation, antialias: false, exclude_outside: false };
            results.push(ops::resize(b, planar, &resizing)?);
        }
        Ok(results)
    });
    let call = |[h, w]: [usize; 2]| floats(&[&[1, 35, 37, 20], &[1, 3, h, w], &[1, 18, 9, w]]);
    check_all(&vector_widths(), &module, &[[1, 1], [21, 33]].map(call));
}
