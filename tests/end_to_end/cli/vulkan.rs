//! Devices, variants and tunings.

use std::fs;

use serde_json::{Value, json};

use super::{Workspace, assert_fails};
use crate::support::{output_of, repository_path};

fn read_json(workspace: &Workspace, file: &str) -> Value {
    serde_json::from_slice(&fs::read(workspace.path(file)).unwrap()).unwrap()
}

#[test]
fn a_device_is_chosen_by_its_number_or_its_name() {
    let workspace = Workspace::new();
    let name = tosac_vulkan::devices().unwrap().swap_remove(0).name;
    assert!(workspace.succeed("devices").contains(&format!("vulkan: 0: {name}")));
    workspace
        .succeed(&format!("compile shapes.onnx --target vulkan --device {} -o net", name[1..5].trim().to_uppercase()));
    workspace.succeed("run net --input triangle.npy --device 0");
    workspace.refuse("run net --input triangle.npy --device 9", &format!("no Vulkan device \"9\": 0 is {name}"));
    workspace.refuse("verify shapes.onnx --target vulkan --device unheard-of", "there is no Vulkan device");
    assert_fails(&mut workspace.command("run shapes.onnx --input triangle.npy --device 0"), 2, "--target vulkan");
}

#[test]
fn variants_share_their_files_and_the_best_that_fits_runs() {
    let workspace = Workspace::new();
    let mut larger = serde_json::to_value(tosac_spirv::Gpu::baseline()).unwrap();
    larger["binding_bytes"] = json!(1 << 30);
    fs::write(workspace.path("larger.json"), larger.to_string()).unwrap();
    for (gpus, folder) in [("baseline", "one"), ("baseline,larger.json,baseline", "two")] {
        workspace.succeed(&format!("compile shapes.onnx --target vulkan --gpu {gpus} -o {folder}"));
    }
    let [one, mut two] = ["one", "two"].map(|folder| workspace.contents(folder));
    assert!(two.remove("plan_1.json").is_some() && one.keys().eq(two.keys()));
    assert!(two["weights.bin"].len() <= one["weights.bin"].len());

    // No software driver has this GPU's subgroups.
    fs::copy(repository_path("tests/cases/gpus/nvidia.json"), workspace.path("nvidia.json")).unwrap();
    workspace.succeed("compile shapes.onnx --target vulkan --gpu nvidia.json,baseline -o two");
    let [from_one, from_two] =
        ["one", "two"].map(|folder| workspace.succeed(&format!("run {folder} --input triangle.npy --top 1")));
    assert_eq!(from_one, from_two);
    let lacks_first = tosac_vulkan::native_gpu()
        .unwrap()
        .shortfall(&serde_json::from_value(read_json(&workspace, "two/plan.json")["needs"].take()).unwrap());
    assert_eq!(
        tosac_vulkan::Model::load(&workspace.path("two")).unwrap().variant(),
        usize::from(lacks_first.is_some())
    );
}

#[test]
fn the_profile_has_a_time_for_each_dispatch() {
    let report = Workspace::new().succeed("bench shapes.onnx --target vulkan --profile --seconds 0 --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    let seconds: Vec<f64> =
        report["dispatches"].as_array().unwrap().iter().map(|own| own["seconds"].as_f64().unwrap()).collect();
    assert!(seconds.len() > 4 && seconds.iter().all(|&seconds| seconds > 0.0 && seconds < 60.0), "{seconds:?}");
}

#[test]
fn a_tuning_is_kept_in_a_file_or_for_the_device_and_decides_the_bytes() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/cli/product/model.onnx"), workspace.path("product.onnx")).unwrap();
    let command = |line: &str| {
        let mut command = workspace.command(line);
        command.env("TOSAC_CACHE_DIR", workspace.path("cache"));
        command
    };
    let compile = |options: &str| {
        let output = command(&format!("compile product.onnx --target vulkan -o net {options}")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (workspace.contents("net"), String::from_utf8_lossy(&output.stderr).contains("using the tuning"))
    };
    // With this precision, a software driver takes the schedules that have candidates.
    let (untuned, is_tuned) = compile("--precision f16");
    let report = output_of(&mut command("tune product.onnx --precision f16 --seconds 0"));
    let saved = report.lines().last().unwrap().split_once(": ").unwrap().0;
    let mut tuning = read_json(&workspace, saved);
    let (tuned, says_so) = compile("--precision f16");
    assert!(!is_tuned && says_so && tuning["winners"].as_object().unwrap().len() == 1, "{report}");
    assert!(compile("--precision f16 --tuning none") == (untuned.clone(), false));

    // The file stands for the device too, so another machine gets the same bytes.
    fs::rename(saved, workspace.path("tuning.json")).unwrap();
    assert!(compile("--precision f16 --gpu tuning.json --tuning tuning.json") == (tuned, true));
    let module = tosac::import(&workspace.path("product.onnx"), &Default::default()).unwrap();
    let compiler =
        tosac::Compiler { precision: tosac::Precision::F16, ..tosac::Compiler::for_vulkan("native", None).unwrap() };
    let problem = compiler.scheduled(module).unwrap().decisions.remove(0);
    tuning["winners"][&problem.problem] = json!(problem.candidates[1].plan);
    fs::write(workspace.path("tuning.json"), tuning.to_string()).unwrap();
    assert!(compile("--precision f16 --tuning tuning.json").0 != untuned);

    workspace.refuse("compile product.onnx --target vulkan --gpu baseline --tuning tuning.json -o net", "add the file");
    workspace.refuse("tune product.onnx --gpu baseline -o tuning.json", "choose another file");
    workspace.refuse("tune product.onnx -o shapes.onnx", "is not from `tosac tune`");
    assert_fails(&mut workspace.command("tune product.onnx --gpu baseline"), 2, "give this one a file");
}

#[test]
fn a_model_without_candidates_still_gets_its_tuning_file() {
    let workspace = Workspace::new();
    let report = workspace.succeed("tune cache.onnx --seconds 0 -o tuning.json");
    assert!(report.contains("leaves no choice") && report.contains("tuning.json: 0 problems"), "{report}");
    assert_eq!(read_json(&workspace, "tuning.json")["winners"], json!({}));
    workspace.succeed("compile cache.onnx --target vulkan --gpu tuning.json --tuning tuning.json -o net");
}

#[test]
fn a_saved_description_stands_for_its_device() {
    let workspace = Workspace::new();
    fs::write(workspace.path("gpu.json"), workspace.succeed("devices --json")).unwrap();
    workspace.succeed("compile shapes.onnx --target vulkan -o native");
    workspace.succeed("compile shapes.onnx --target vulkan --gpu gpu.json -o described");
    let plan = |folder: &str| fs::read_to_string(workspace.path(&format!("{folder}/plan.json"))).unwrap();
    assert_eq!(plan("described"), plan("native"));
    workspace.refuse("compile shapes.onnx --target vulkan --gpu shapes.onnx -o out", "does not describe a GPU");
}

#[test]
fn a_folders_profile_is_that_of_the_variant_which_runs() {
    let workspace = Workspace::new();
    let [alone, second] = ["native", "baseline,native"].map(|gpus| {
        workspace.succeed(&format!("compile shapes.onnx --target vulkan --gpu {gpus} -o net"));
        let report = workspace.succeed("bench net --input triangle.npy --profile --seconds 0 --json");
        let report: Value = serde_json::from_str(&report).unwrap();
        let dispatches = report["dispatches"].as_array().unwrap().iter();
        dispatches.map(|own| (own["kernel"].as_u64().unwrap(), own["nodes"].clone())).unzip::<_, _, Vec<_>, Vec<_>>()
    });
    // A variant's kernels are numbered after those of the one before.
    assert!(alone.0.contains(&0) && !second.0.contains(&0), "{second:?}");
    assert_eq!(alone.1, second.1);
}
