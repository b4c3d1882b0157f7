//! Devices that say other things of themselves than a software driver does, and drivers that cannot build a shader.

use std::ffi::c_void;

use tempfile::TempDir;
use tosac::{Compiler, Module, Name, Precision, Target, Tensor, Tolerance, VulkanOptions};
use tosac_middle::DType;
use tosac_middle::kernel::{Access, DotOp};
use tosac_middle::program::Role;
use tosac_middle::tosa::ops;
use tosac_spirv::{Feature, Gpu};
use tosac_vulkan::ash::vk;
use tosac_vulkan::{DeviceInfo, Model};

use super::driver::{Pipelines, chained, driver, load};
use super::harness::{ALWAYS, Sketch, disassemble, run, vector};
use crate::support::{card, compiler, floats, module, not_run, random};

fn compile(module: &Module, gpus: &[Gpu], precision: Precision) -> TempDir {
    let (folder, vulkan) =
        (TempDir::new().unwrap(), VulkanOptions { other_gpus: gpus[1..].into(), ..Default::default() });
    let compiler = Compiler { vulkan, precision, ..compiler(Target::Vulkan(gpus[0].clone())) };
    compiler.compile(module.clone(), &Name::like("model"), folder.path()).unwrap();
    folder
}

/// One shader, which uses subgroups where there are any.
fn softmax() -> Module {
    module(["3 500"], |b, [x]| {
        b.set_origin("the softmax");
        Ok(vec![ops::softmax(b, x, 1)?])
    })
}

fn check_softmax(model: &mut Model) {
    let inputs = floats(&[&[3, 500]]);
    let expected = tosac::Model::interpret(softmax()).unwrap().run(&inputs).unwrap();
    Tolerance::WHOLE_MODEL.compare(&run(model, &inputs).unwrap(), &expected).unwrap();
}

/// The device, as the runtime sees it through the doctored driver.
fn described() -> DeviceInfo {
    load(compile(&softmax(), &[Gpu::baseline()], Precision::F32).path(), None).unwrap().device().clone()
}

/// # Safety
/// `next` starts a valid chain.
unsafe fn edit<T: vk::TaggedStructure>(next: *mut c_void, change: impl FnOnce(&mut T)) {
    // SAFETY: the caller's promise.
    unsafe { chained(next) }.map(change);
}

#[test]
fn a_device_with_one_subgroup_size_uses_it_without_asking() {
    let Some(&size) = card(4).subgroup_sizes.first() else { return not_run("this device has no full subgroups") };
    // SAFETY: the driver passes a valid chain.
    let doctor = |next| unsafe {
        edit(next, |own: &mut vk::PhysicalDeviceSubgroupSizeControlProperties| {
            (own.required_subgroup_size_stages, own.max_compute_workgroup_subgroups) = Default::default();
        })
    };
    driver(|driver| driver.doctor = Some(doctor));
    let gpu = described().gpu;
    assert_eq!((&gpu.subgroup_sizes, &gpu.matrices), (&[size].into(), &card(4).matrices));
    driver(|driver| driver.pipelines = Some(Pipelines::default()));
    check_softmax(&mut load(compile(&softmax(), &[gpu], Precision::F32).path(), None).unwrap());
    assert_eq!(driver(|driver| driver.pipelines.take()).unwrap().subgroups, [(true, None)]);
}

#[test]
fn a_shader_that_cannot_be_built_names_its_node_and_the_next_variant_runs() {
    let folder = compile(&softmax(), &[Gpu::baseline(), card(4)], Precision::F32);
    let with_failures = |failing| {
        driver(|driver| driver.pipelines = Some(Pipelines { failing, ..Pipelines::default() }));
        load(folder.path(), None)
    };
    let mut models = [0, 1].map(|failing| with_failures(failing).unwrap());
    models.iter_mut().for_each(check_softmax);
    assert_eq!(models.each_ref().map(|model| (model.variant(), model.refusals().len())), [(1, 0), (0, 1)]);
    let refusal = &models[1].refusals()[0];
    assert_eq!(refusal.nodes(), ["the softmax"]);
    assert!(refusal.to_string().ends_with("cannot build its shader: Vulkan failed with ERROR_UNKNOWN"), "{refusal}");
    assert_eq!(with_failures(2).err(), Some(refusal.to_string()));
}

#[test]
fn matrices_that_are_known_to_be_slow_are_the_last_choice_and_wrong_ones_are_refused() {
    if card(4).matrices.is_empty() {
        return not_run("this device has no cooperative matrices");
    }
    let product = module(["64 64"], |b, [x]| {
        let weights = b.constant(random(DType::F32, &[64, 64], 1));
        Ok(vec![ops::matmul(b, x, weights)?])
    });
    let [alone, both] =
        [&[card(4)][..], &[card(4), Gpu::baseline()]].map(|gpus| compile(&product, gpus, Precision::F16));
    let variants = || [&alone, &both].map(|folder| load(folder.path(), None).map(|model| model.variant()));
    assert_eq!(variants(), [Ok(0), Ok(0)]);
    // Intel, with subgroups of 8.
    driver(|driver| driver.vendor = Some(0x8086));
    assert_eq!(variants(), [Ok(0), Ok(1)]);
    assert!(described().to_string().contains("not used: cooperative matrices, which are slow before Xe2"));
    // Qualcomm.
    driver(|driver| driver.vendor = Some(0x5143));
    let [refusal, variant] = variants();
    assert!(refusal.unwrap_err().contains("8x8x8 f16 cooperative matrices") && variant == Ok(1));
}

#[test]
fn only_accelerated_dot_products_are_used() {
    if !card(4).features.contains(&Feature::IntegerDot) {
        return not_run("this device has no integer dot products");
    }
    unsafe fn accelerate<const SIGNED: u32, const MIXED: u32>(next: *mut c_void) {
        // SAFETY: the driver passes a valid chain.
        unsafe {
            edit(next, |own: &mut vk::PhysicalDeviceShaderIntegerDotProductProperties| {
                own.integer_dot_product4x8_bit_packed_signed_accelerated = SIGNED;
                own.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated = MIXED;
            })
        }
    }
    let [none, signed, both] = [accelerate::<0, 0>, accelerate::<1, 0>, accelerate::<1, 1>].map(|doctor| {
        driver(|driver| driver.doctor = Some(doctor));
        described().gpu
    });
    assert!(!none.features.contains(&Feature::IntegerDot));

    let mut sketch = Sketch::default();
    let [unsigned, factors] = [0; 2].map(|_| sketch.buffer(DType::I32, 200, Role::Input));
    let output = sketch.buffer(DType::I32, 200, Role::Output);
    let arguments = [(unsigned, Access::Read), (factors, Access::Read), (output, Access::Write)];
    let step = sketch.dispatch(200, arguments, |b, [unsigned, factors, output]| {
        let ([x, y], one) = ([unsigned, factors].map(|array| b.load(array, b.group(), ALWAYS)), b.constant(1));
        let sum = b.dot(DotOp::U8, x, y, one);
        b.store(output, b.group(), ALWAYS, sum);
    });
    sketch.program.steps.push(step);
    let [x, y] = [37, 101].map(|step| (0..800u32).map(|k| (k * step) as u8).collect::<Vec<_>>());
    let products: Vec<i32> = x.iter().zip(&y).map(|(&x, &y)| i32::from(x) * i32::from(y as i8)).collect();
    let inputs = [x, y].map(|bytes| Tensor::from_bytes(DType::I32, vec![200], bytes).unwrap());
    for (gpu, is_mixed) in [(signed, false), (both, true)] {
        let folder = sketch.compile_for(&gpu).unwrap();
        assert_eq!(disassemble(folder.path())[0].contains("OpSUDot"), is_mixed);
        let sums = vector(products.chunks(4).map(|four| four.iter().sum::<i32>() + 1));
        assert_eq!(run(&mut Model::load(folder.path()).unwrap(), &inputs).unwrap(), [sums]);
    }
}

#[test]
fn float16_denormals_are_kept_in_the_way_that_the_device_allows() {
    unsafe fn keep<const INDEPENDENCE: i32>(next: *mut c_void) {
        // SAFETY: the driver passes a valid chain.
        unsafe {
            edit(next, |own: &mut vk::PhysicalDeviceFloatControlsProperties| {
                (own.shader_denorm_preserve_float16, own.shader_denorm_preserve_float64) = (vk::TRUE, vk::TRUE);
                own.denorm_behavior_independence = vk::ShaderFloatControlsIndependence::from_raw(INDEPENDENCE);
            })
        }
    }
    use vk::ShaderFloatControlsIndependence as Independence;
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::F16, 4, Role::Input);
    sketch.map(input, DType::F32, Role::Output, |b, _, x| b.convert(x, DType::F32));
    let doctors = [
        keep::<{ Independence::ALL.as_raw() }>,
        keep::<{ Independence::TYPE_32_ONLY.as_raw() }>,
        keep::<{ Independence::NONE.as_raw() }>,
    ];
    if !card(4).features.contains(&Feature::SpecialFloat32) {
        return not_run("this device has no float controls");
    }
    let widths = doctors.map(|doctor| {
        driver(|driver| driver.doctor = Some(doctor));
        let mut gpu = described().gpu;
        gpu.features.extend([Feature::Float16, Feature::Int16, Feature::Storage16]);
        let shader = &disassemble(sketch.compile_for(&gpu).unwrap().path())[0];
        shader.lines().filter_map(|line| Some(line.split_once("DenormPreserve ")?.1)).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(widths, ["16", "16 64", ""]);
}
