//! What `tosac verify` says of a mismatch.

use super::Workspace;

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
