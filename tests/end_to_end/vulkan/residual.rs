//! What a residual network costs in submissions and dispatches.

use tempfile::TempDir;
use tosac::{Manifest, Module, Name, Target};
use tosac_manifest::vulkan::{DeviceKind, Gpu, Plan, Step};
use tosac_middle::tosa::{Builder, Convolution, Padding, Value, ops};
use tosac_middle::{DType, Result};

use crate::support::{check_target, compiler, floats, module, random};

/// A stem and two bottleneck blocks, of which the first halves the image.
fn network(is_bare: bool) -> Module {
    let layer =
        |b: &mut Builder, x: Value, [outputs, size, stride]: [usize; 3], shortcut: Option<Value>| -> Result<Value> {
            let channels = b.dim(x, 3).as_usize().unwrap();
            let weights = b.constant(random(DType::F32, &[outputs, size, size, channels], 7));
            let how =
                Convolution { padding: Padding::SameUpper, stride: vec![stride; 2], dilation: vec![1; 2], groups: 1 };
            let convolved = ops::convolution(b, x, weights, None, &how)?;
            if is_bare {
                return Ok(convolved);
            }
            let bias = b.constant(random(DType::F32, &[outputs], 3));
            let biased = b.add(convolved, bias)?;
            let joined = shortcut.map_or(Ok(biased), |shortcut| b.add(biased, shortcut))?;
            ops::relu(b, joined)
        };
    module(["1 12 12 3"], |b, [image]| {
        let stem = layer(b, image, [16, 3, 1], None)?;
        let projection = layer(b, stem, [32, 1, 2], None)?;
        let mut x = stem;
        for stride in [2, 1] {
            let narrow = layer(b, x, [8, 1, 1], None)?;
            let spatial = layer(b, narrow, [8, 3, stride], None)?;
            x = layer(b, spatial, [32, 1, 1], Some(if stride == 2 { projection } else { x }))?;
        }
        Ok(if is_bare { vec![x, projection] } else { vec![x] })
    })
}

#[test]
fn one_submission_with_no_dispatch_for_a_bias_an_activation_or_a_shortcut() {
    let of_kind = |kind| Gpu { kind, ..tosac_vulkan::native_gpu().unwrap() };
    for gpu in [of_kind(DeviceKind::Software), of_kind(DeviceKind::Discrete), Gpu::baseline()] {
        let compiler = compiler(Target::Vulkan(gpu.clone()));
        let [bare, whole] = [true, false].map(|is_bare| {
            let folder = TempDir::new().unwrap();
            compiler.compile(network(is_bare), &Name::like("model"), folder.path()).unwrap();
            Plan::read_variants(folder.path(), &Manifest::read(folder.path()).unwrap()).unwrap().remove(0)
        });
        assert_eq!(whole.steps, [Step::Segment(0)], "{gpu:?}");
        assert_eq!(whole.segments[0].len(), bare.segments[0].len(), "{gpu:?}");
        check_target(&compiler, &network(false), &[floats(&[&[1, 12, 12, 3]])]);
    }
}
