//! The choice between one kernel for several layers, and a kernel for each.

use std::fmt::{self, Display, Formatter};

use tosac_middle::schedule::{Layer, ProgramBuilder, sizes};

/// Some first layers in one kernel, or else `None`.
struct Plan<T>(Option<(usize, T)>);

impl<T> Display for Plan<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some((count, _)) => write!(f, "one kernel for {count} layers"),
            None => f.write_str("a kernel for each layer"),
        }
    }
}

/// Each of the `ways` takes a number of layers, and saves some cycles. Says how many `emit` took, if it was called.
pub fn choose<T>(
    kind: &str,
    layers: &[Layer],
    ways: Vec<(usize, T, f64)>,
    program: &mut ProgramBuilder,
    emit: impl FnOnce(T, &mut ProgramBuilder),
) -> Option<usize> {
    let layers = &layers[..ways.iter().map(|way| way.0).max()?];
    let shapes: Vec<String> = layers.iter().map(|layer| sizes(layer.output.shape.iter().copied())).collect();
    let together = ways.into_iter().map(|(count, way, gain)| (Plan(Some((count, way))), -gain));
    let plans = [(Plan(None), 0.0)].into_iter().chain(together).collect();
    program.choose_grouping(format_args!("{kind} that give {}", shapes.join(", ")), plans, |plan, program| {
        let (count, way) = plan.0?;
        emit(way, program);
        Some(count)
    })
}
