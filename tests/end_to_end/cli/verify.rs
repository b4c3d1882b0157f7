//! What `tosac verify` checks, and what it says of a mismatch.

use super::Workspace;
use crate::support::{output_of, repository_path};

fn with_model(file: &str) -> Workspace {
    let workspace = Workspace::new();
    std::fs::copy(repository_path("tests/cases/cli").join(file), workspace.path(file)).unwrap();
    workspace
}

#[test]
fn open_dimensions_are_run_at_several_sizes() {
    let workspace = Workspace::new();
    workspace.save_floats("rows.npy", &[5, 2], &[1.0; 10]);
    workspace.save_floats("scale.npy", &[5, 1], &[2.0; 5]);
    for (inputs, first) in
        [("", "length = 1, new = 1"), (" -i rows.npy -i scale.npy -i rows.npy", "length = 5, new = 5")]
    {
        let text = workspace.succeed(&format!("verify cache.onnx{inputs}"));
        assert!(text.contains(first) && text.contains("at length = 3, new = 2: output 0"), "{text}");
        assert_eq!(text.matches("output 0").count(), 3, "{text}");
    }
    assert!(workspace.succeed("verify cache.onnx --dim new=4..6 --dim length=7").contains("at new = 6: output 1"));
}

#[test]
fn a_folder_that_would_fail_is_not_passed() {
    let workspace = with_model("by_a_rank.onnx");
    let cause = "the model takes h = 2, but its folder would not: the If node that gives \"either\"";
    workspace.save_floats("row.npy", &[1, 3], &[1.0, 2.0, 3.0]);
    workspace.refuse("verify by_a_rank.onnx", cause);
    workspace.refuse("verify by_a_rank.onnx -i row.npy", cause);
    let text = workspace.succeed("inspect by_a_rank.onnx");
    assert!(text.contains(cause) && !text.contains("It compiles"), "{text}");
    assert!(workspace.succeed("inspect by_a_rank.onnx --json").contains("\"compiles\":false"));
    assert!(workspace.succeed("inspect by_a_rank.onnx --shape x=4x3").contains("It compiles"));
    workspace.succeed("verify by_a_rank.onnx --shape x=4x3");
    with_model("in_a_loop.onnx").refuse("verify in_a_loop.onnx", "at h = 2: ");
}

#[test]
fn a_size_that_the_model_itself_refuses_is_left_out() {
    let model = repository_path("tests/cases/onnx/negative_indices/model.onnx");
    let text = output_of(Workspace::new().command("verify --cpu portable").arg(model));
    assert!(text.contains("at n = 19: ") && !text.contains("at n = 1: "), "{text}");
}

#[test]
fn the_reference_rounds_and_cuts_as_the_target_does() {
    let model = repository_path("tests/cases/onnx/rounded_activations/model.onnx");
    for (target, reference) in [("c", "the interpreter"), ("vulkan", "tract")] {
        let text = output_of(Workspace::new().command(&format!("verify --target {target}")).arg(&model));
        assert!(text.contains(&format!("{target} agrees with {reference}")), "{text}");
    }
    let text = Workspace::new().succeed("verify cache.onnx --last present");
    assert!(text.contains("agrees with the interpreter"), "{text}");
}

#[test]
fn what_compile_refuses_is_checked_as_run_builds_it() {
    let output = Workspace::new().command("verify cache.onnx --cpu cortex-m4").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("checks what `run` builds") && said.contains("a bound"), "{said}");
}

#[test]
fn a_long_sum_that_tract_lets_drift_is_settled_in_float64() {
    const COUNT: usize = 1 << 20;
    let workspace = with_model("centred.onnx");
    workspace.save_floats("x.npy", &[COUNT], &[vec![0.1; COUNT - 1], vec![0.11]].concat());
    let text = workspace.succeed("verify centred.onnx --target interp -i x.npy");
    assert!(text.contains("agrees with the interpreter in float64"), "{text}");
}

/// The interpreter sums in float64, and so keeps a 1 that float32 loses among large terms that cancel.
#[test]
fn a_sum_that_cancels_is_traced_to_its_node() {
    let workspace = Workspace::new();
    let large = |position: usize| 1.1e9 * (position + 1) as f32;
    let terms = (0..33).map(large).chain([1.0]).chain((0..33).map(|position| -large(position * 7 % 33)));
    workspace.save_floats("entries.npy", &[1, 67, 2], &terms.flat_map(|term| [term; 2]).collect::<Vec<_>>());
    workspace.save_floats("scale.npy", &[1, 67, 1], &[1.0; 67]);
    workspace.save_floats("past.npy", &[1, 1, 2], &[0.0; 2]);
    for target in ["c", "vulkan"] {
        workspace.refuse(
            &format!("verify cache.onnx --steps -i entries.npy -i scale.npy -i past.npy --target {target}"),
            &format!("{target} first parts from the interpreter at the ReduceSum node that gives \"total\", in step 0"),
        );
    }
}
