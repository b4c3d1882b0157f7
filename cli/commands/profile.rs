//! The table of `tosac bench --profile`.

use tosac::{DispatchProfile, Profile};

/// The slowest dispatch comes first.
pub fn table(profile: &Profile) -> String {
    let total: f64 = profile.dispatches.iter().map(|dispatch| dispatch.seconds).sum();
    let mut text = format!("{:.4} ms in {} dispatches", total * 1e3, profile.dispatches.len());
    if let Some(limits) = profile.limits {
        let (arithmetic, memory) = (limits.operations_per_second / 1e9, limits.memory_bytes_per_second / 1e9);
        text += &format!("; the limits are {arithmetic:.0} GFLOP/s and {memory:.1} GB/s, which data in cache can pass");
    }
    text += "\n        ms   time  arithmetic  memory  kernel  nodes";
    let mut slowest_first: Vec<&DispatchProfile> = profile.dispatches.iter().filter(|own| own.seconds > 0.0).collect();
    slowest_first.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    for DispatchProfile { kernel, nodes, seconds, operations, bytes, .. } in slowest_first {
        let share = |amount: f64, limit: Option<f64>| {
            limit.map_or("-".into(), |limit| format!("{:.0}%", 100.0 * amount / seconds / limit))
        };
        let arithmetic = share(*operations, profile.limits.map(|limits| limits.operations_per_second));
        let memory = share(*bytes, profile.limits.map(|limits| limits.memory_bytes_per_second));
        let (milliseconds, percent) = (seconds * 1e3, 100.0 * seconds / total);
        text += &format!(
            "\n{milliseconds:10.4} {percent:5.1}% {arithmetic:>11} {memory:>7} {kernel:7}  {}",
            nodes.join(", ")
        );
    }
    text
}
