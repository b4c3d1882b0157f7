//! The examples in Rust and C, and calls in an application's command buffer.

#[expect(dead_code, reason = "its main")]
#[path = "../../../runtime/vulkan/examples/application_device.rs"]
mod application_device;
#[expect(dead_code, reason = "its main")]
#[path = "../../../runtime/vulkan/examples/own_device.rs"]
mod own_device;

use std::ffi::c_void;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use application_device::Application;
use tempfile::TempDir;
use tosac::{Compiler, ImportOptions, Name, Tensor, Tolerance};
use tosac_middle::kernel::Access;
use tosac_middle::program::{Role, Step};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::{DType, Expr, Symbol};
use tosac_vulkan::ash::{self, ext, vk};
use tosac_vulkan::{ApplicationDevice, BufferRange, Instance, Model};

use super::devices::heap_allocations;
use super::driver::SYSTEM;
use super::harness::{ALWAYS, Sketch, run, vector};
use super::runtime::log;
use crate::support::{output_of, repository_path};

/// The classifier of shapes, compiled, with an input and its scores.
fn classifier(gpus: &str) -> (TempDir, Tensor, impl Fn(Vec<f32>)) {
    let options = ImportOptions { shapes: vec![("image".into(), vec![1, 16, 16])], ..ImportOptions::default() };
    let module = tosac::import(&repository_path("models/shapes/model.onnx"), &options).unwrap();
    let input = tosac::read_tensor(&repository_path("models/shapes/triangle.npy")).unwrap();
    let expected = tosac::Model::interpret(module.clone()).unwrap().run(std::slice::from_ref(&input)).unwrap();
    let folder = TempDir::new().unwrap();
    Compiler::for_vulkan(gpus, None).unwrap().compile(module, &Name::like("shapes"), folder.path()).unwrap();
    let check = move |scores| {
        let scores = Tensor::from_vec(expected[0].shape().to_vec(), scores).unwrap();
        Tolerance::WHOLE_MODEL.compare(&[scores], &expected).unwrap();
    };
    (folder, input, check)
}

unsafe extern "system" fn keep(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    findings: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: Vulkan passes valid data, and the address that `with_instance` gave it.
    unsafe {
        (*findings.cast::<Mutex<Vec<String>>>()).lock().unwrap().push(format!("{:?}", (*data).message_as_c_str()))
    };
    vk::FALSE
}

/// An application's instance, on which the validation layer must find nothing.
fn with_instance(work: impl FnOnce(&ash::Instance)) {
    let findings = Mutex::<Vec<String>>::default();
    let version = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
    let extensions = [ext::debug_utils::NAME.as_ptr()];
    let info = vk::InstanceCreateInfo::default().application_info(&version).enabled_extension_names(&extensions);
    let listener = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
        .pfn_user_callback(Some(keep))
        .user_data((&raw const findings).cast_mut().cast());
    // SAFETY: the findings outlive the messenger, and `work` destroys what it makes.
    unsafe {
        let instance = SYSTEM.create_instance(&info, None).unwrap();
        let functions = ext::debug_utils::Instance::new(&SYSTEM, &instance);
        let messenger = functions.create_debug_utils_messenger(&listener, None).unwrap();
        work(&instance);
        functions.destroy_debug_utils_messenger(messenger, None);
        // The instance stays: some loaders abort if one goes while another test looks up a function.
    }
    assert_eq!(findings.into_inner().unwrap(), [""; 0]);
}

#[test]
fn the_rust_examples_classify() {
    let (folder, input, check) = classifier("native");
    check(own_device::scores(folder.path(), input.bytes()).unwrap());
    with_instance(|instance| {
        // SAFETY: the instance is the system loader's.
        check(unsafe { application_device::scores(&SYSTEM, instance, folder.path(), input.bytes()) }.unwrap())
    });
}

#[test]
fn the_c_examples_classify_with_the_static_and_the_shared_library() {
    let ((folder, input, check), scratch) = (classifier("native"), TempDir::new().unwrap());
    let (source, input_file) = (repository_path("runtime/vulkan-c"), scratch.path().join("input"));
    fs::write(&input_file, input.bytes()).unwrap();
    // Cargo builds the libraries beside this program, which depends on their crate.
    let [archive, shared] =
        ["libtosac_vk.a", "libtosac_vk.so"].map(|file| env::current_exe().unwrap().with_file_name(file));
    let build = |file: &str, libraries: &[&std::ffi::OsStr]| {
        let (mut compiler, program) = (Command::new("cc"), scratch.path().join("program"));
        compiler.args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I"]).arg(source.join("include"));
        output_of(compiler.arg(repository_path(file)).args(libraries).arg("-o").arg(&program));
        let mut command = Command::new(program);
        command.arg(folder.path()).arg(&input_file);
        command
    };
    let scores = |mut command: Command| output_of(&mut command).lines().map(|line| line.parse().expect(line)).collect();
    check(scores(build(
        "runtime/vulkan-c/examples/own_device.c",
        &[archive.as_ref(), "-lpthread".as_ref(), "-ldl".as_ref(), "-lm".as_ref()],
    )));
    check(scores(build("runtime/vulkan-c/examples/application_device.c", &[shared.as_ref(), "-lvulkan".as_ref()])));
    assert_eq!(output_of(&mut build("tests/end_to_end/vulkan/misuse.c", &[shared.as_ref()])), "done\n");
}

#[test]
fn a_device_without_the_features_gets_the_baseline_or_a_refusal() {
    let (only_native, both) = (classifier("native").0, classifier("baseline,native"));
    assert_eq!(Model::load(both.0.path()).unwrap().variant(), 1);
    // SAFETY: the handles belong together, and the device outlives the models.
    with_instance(|instance| unsafe {
        let physical_device = instance.enumerate_physical_devices().unwrap()[0];
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let plain = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let device = instance.create_device(physical_device, &plain, None).unwrap();
        let handles = ApplicationDevice {
            entry: &SYSTEM,
            instance: instance.handle(),
            physical_device,
            device: device.handle(),
            made_with: Some(&plain),
            queue: device.get_device_queue(0, 0),
            queue_family: 0,
        };
        let refusal = Model::load_on(only_native.path(), &handles, None).err().unwrap().to_string();
        assert!(refusal.contains("was made without") && refusal.contains("VK_KHR_shader_float_controls"), "{refusal}");
        let mut model = Model::load_on(both.0.path(), &handles, None).unwrap();
        assert_eq!(model.variant(), 0);
        both.2(run(&mut model, &[both.1]).unwrap()[0].to_vec().unwrap());
        drop(model);
        device.destroy_device(None);
    });
}

#[test]
fn a_size_that_is_set_from_a_formula_needs_no_host() {
    let (mut sketch, [n, half]) = (Sketch::default(), ["n", "half"].map(|name| Symbol::new(name, 0, None)));
    let input = sketch.buffer(DType::I32, n, Role::Input);
    let head = sketch.buffer(DType::I32, half, Role::Temporary);
    let copy = sketch.dispatch(half, [(input, Access::Read), (head, Access::Write)], |b, [from, to]| {
        let element = b.load(from, b.group(), ALWAYS);
        b.store(to, b.group(), ALWAYS, element);
    });
    sketch.program.steps.extend([Step::SetSize { symbol: half, value: Expr::from(n) / 2 }, copy]);
    sketch.map(head, DType::I32, Role::Output, |_, _, x| x);
    let folder = sketch.compile();
    // SAFETY: the calls outlive their frames, and the buffers are touched only between frames.
    with_instance(|instance| unsafe {
        let (mut application, mut model) = Application::new(&SYSTEM, instance, folder.path()).unwrap();
        let ((from, given), (to, got)) = (application.buffer(4000).unwrap(), application.buffer(2000).unwrap());
        (*given).copy_from_slice(vector(0..1000).bytes());
        // The slots grow for the second, while the first still needs the old ones.
        for call in [10, 1000].map(|length| model.prepare(&[&[length]]).unwrap()) {
            application.frame(|commands| model.record(&call, commands, &[from], &[to])).unwrap();
            let expected = vector(0..call.output_shapes()[0][0] as i32);
            assert!([5, 500].contains(&expected.len()) && (*got).starts_with(expected.bytes()));
        }
    });
}

#[test]
fn a_loop_whose_turns_are_known_is_recorded() {
    // Doubles each element once for each element.
    let (mut sketch, n) = (Sketch::default(), Symbol::new("n", 0, Some(8.into())));
    let input = sketch.buffer(DType::I32, n, Role::Input);
    let (condition, value) = (
        sketch.map(input, DType::I32, Role::Temporary, |_, _, x| x),
        sketch.map(input, DType::I32, Role::Output, |_, _, x| x),
    );
    let double = sketch.dispatch(n, [(value, Access::ReadWrite)], |b, [value]| {
        let before = b.load(value, b.group(), ALWAYS);
        let after = b.binary(BinaryOp::Add, before, before);
        b.store(value, b.group(), ALWAYS, after);
    });
    sketch.program.steps.push(Step::While { test: Vec::new(), condition, body: vec![double], turns: Some(n.into()) });
    let folder = sketch.compile();
    // SAFETY: the calls outlive their frames, and the buffers are touched only between frames.
    with_instance(|instance| unsafe {
        let (mut application, mut model) = Application::new(&SYSTEM, instance, folder.path()).unwrap();
        let ((from, given), (to, got)) = (application.buffer(20).unwrap(), application.buffer(20).unwrap());
        (*given).copy_from_slice(vector(1..6).bytes());
        for (length, expected) in [(5, vector([32, 64, 96, 128, 160])), (2, vector([4, 8]))] {
            let call = model.prepare(&[&[length]]).unwrap();
            application.frame(|commands| model.record(&call, commands, &[from], &[to])).unwrap();
            assert!((*got).starts_with(expected.bytes()));
        }
    });
}

#[test]
fn calls_of_different_sizes_share_a_command_buffer_and_the_state() {
    let folder = log().compile();
    // SAFETY: the calls outlive their frames, and the buffers are touched only between frames.
    with_instance(|instance| unsafe {
        let (mut application, mut model) = Application::new(&SYSTEM, instance, folder.path()).unwrap();
        let ((from, entries), (to, logged)) =
            (application.buffer(392 * 4).unwrap(), application.buffer(393 * 4).unwrap());
        (*entries).copy_from_slice(vector(8..400).bytes());
        let (first, mut second) = (model.prepare(&[&[2]]).unwrap(), None);
        let both = |commands| {
            let short =
                model.record(&first, commands, &[from], &[BufferRange { bytes: 11, ..to }]).unwrap_err().to_string();
            assert!(short.ends_with("takes 12 bytes, but its buffer has 11"), "{short}");
            assert_eq!(heap_allocations(|| model.record(&first, commands, &[from], &[to]).unwrap()), 0);
            assert!(
                model.record(&first, commands, &[from], &[to]).unwrap_err().to_string().ends_with("prepare another")
            );
            // The arena grows, while the first call still needs the old one.
            let second = second.insert(model.prepare(&[&[390]])?);
            assert_eq!(second.output_shapes(), [[393]]);
            model.record(second, commands, &[BufferRange { offset: 8, bytes: 390 * 4, ..from }], &[to])
        };
        application.frame(both).unwrap();
        assert_eq!((first.check(), &*logged), (Ok(()), &vector(7..400).bytes()[..]));

        model.reset().unwrap();
        (*entries).fill(0xff);
        application.frame(|commands| model.record(&first, commands, &[from], &[to])).unwrap();
        assert_eq!(first.check().unwrap_err().to_string(), "an entry is negative");
        assert!(model.prepare(&[&[501]]).err().unwrap().to_string().contains("compiled for 0 to 500"));
    });
}
