//! One odd pixel under a 3x3 convolution, which Winograd's patches must keep from the results beside its own.

use tosac::{Module, Tensor};
use tosac_middle::tosa::{Disturbance, Padding};

use super::{changed, check_rows, exact_compilers};
use crate::cpu_schedules::convolve;
use crate::support::{floats, module};

fn check(shape: &str, calls: &[[usize; 4]]) {
    let module: Module = module([shape], |b, [image]| {
        let filters = b.dim(image, 3).as_usize().unwrap() + 4;
        Ok(vec![convolve(b, image, [filters, 3, 1], 1, Padding::SameUpper)?])
    });
    let with_outliers = |shape: &[usize; 4]| {
        let image = floats(&[shape]).remove(0);
        // They fall on every place of a patch, on the edges too, and a part of the image is black.
        let outlier = move |odd: f32, at: usize, x: f32| match (at / shape[3] % 43, at % shape[3]) {
            (0, 5) => odd,
            _ if at < shape[2] * shape[3] * 3 => 0.0,
            _ => x,
        };
        [1e4, -1e9, 1e30, f32::INFINITY, f32::NAN].map(|odd| vec![changed(&image, |at, x| outlier(odd, at, x))])
    };
    let calls: Vec<Vec<Tensor>> = calls.iter().flat_map(with_outliers).collect();
    let exact = module.clone().in_float64(Disturbance::None).unwrap();
    check_rows(&exact_compilers()[..3], [&module, &exact], &calls, 2e-5);
}

#[test]
fn in_a_fixed_image_of_many_channels() {
    check("1 14 15 128", &[[1, 14, 15, 128]]);
}

#[test]
fn in_open_images_whose_patches_overhang() {
    check("n h w 36", &[[2, 13, 18, 36], [1, 1, 3, 36]]);
}
