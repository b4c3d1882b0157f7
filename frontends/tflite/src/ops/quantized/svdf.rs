//! The integer SVDF.

use tosac_middle::Result;
use tosac_middle::tosa::{Builder, Destination, Quantized, Value, ops};

use super::scaling::scale_by;
use super::term::compute;
use crate::file::options::Svdf;
use crate::node::Node;
use crate::ops::Lowering::Many;
use crate::ops::Table;
use crate::ops::recurrent::weigh_over_time;

pub const OPERATORS: Table = &[("SVDF", Many(svdf))];

/// The integer kernel applies no activation: converters leave that to the range of the output.
fn svdf(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.options::<Svdf>()?;
    let ((x, input), (_, features), (_, times)) = (n.quantized(b, 0)?, n.quantized(b, 1)?, n.quantized(b, 2)?);
    let ((_, state), output) = (n.quantized(b, 4)?, n.output_format()?);
    let weights = Quantized { value: b.transpose(n.input(1)?, &[1, 0])?, zero_point: 0 };
    let sums = ops::integer_matmul(b, input.holding(x), weights, None)?;
    let responses = scale_by(
        b,
        sums,
        input.wide_scale() * features.wide_scale() / state.wide_scale(),
        Destination::of(state.dtype, 0),
    )?;
    // The zero point is added after the clamp, and wraps.
    let responses = compute(b, [responses], |[response]| (response + state.zero_point).cast(state.dtype))?;
    let sums = weigh_over_time(b, n, responses, |b, history, weights| {
        compute(b, [history, weights], |[history, weights]| (history - state.zero_point) * weights)
    })?;
    Ok(vec![scale_by(
        b,
        sums.into(),
        state.wide_scale() * times.wide_scale() / output.wide_scale(),
        output.whole_range(),
    )?])
}
