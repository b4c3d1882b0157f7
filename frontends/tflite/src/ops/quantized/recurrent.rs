//! The integer LSTM and SVDF.

use tosac_middle::tosa::{
    Bounded, Builder, Destination, Loop, Multiplier, Quantized, RescaleRounding, Step, Value, ops,
};
use tosac_middle::{DType, Expr, Result, ensure};

use super::format::{Format, scale_by};
use super::products::shortened;
use super::sigmoid::{Gain, logistic_16, tanh_16};
use super::term::compute;
use crate::file::options::{SequenceLstm, Svdf};
use crate::node::Node;
use crate::ops::Lowering::Many;
use crate::ops::Table;
use crate::ops::elementwise::TANH;
use crate::ops::recurrent::weigh_over_time;

pub const OPERATORS: Table = &[("SVDF", Many(svdf)), ("UNIDIRECTIONAL_SEQUENCE_LSTM", Many(sequence_lstm))];

/// Where an LSTM's inputs are. The first three have one each for the input, forget, candidate and output gates.
const WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const BIASES: usize = 12;
const HIDDEN: usize = 18;
const CELL: usize = 19;

/// The scales, as powers of two, of what goes into a gate and of what comes out.
const GATE_INPUT: i32 = -12;
const GATE_OUTPUT: i32 = -15;

/// The weights of all four gates on one operand.
struct Gates {
    weights: Value,
    bias: Option<Value>,
    operand: Format,
    multipliers: Vec<Multiplier>,
}

impl Gates {
    fn read(b: &mut Builder, n: &Node, first: usize, operand: Format, bias: Option<Value>) -> Result<Self> {
        let (mut matrices, mut multipliers) = (Vec::new(), Vec::new());
        for position in first..first + 4 {
            let ((_, format), (matrix, [units, _])) = (n.quantized(b, position)?, n.ranked(b, position)?);
            ensure!(format.zero_point == 0, "its weights must have the zero point 0");
            let multiplier = Multiplier::of(operand.wide_scale() * format.wide_scale() / 2f64.powi(GATE_INPUT));
            let multiplier = if operand.is_16_bit() { shortened(multiplier) } else { multiplier };
            let units = units.fixed("the number of units")?;
            b.budget.spend_on(&[4, units])?;
            multipliers.extend(std::iter::repeat_n(multiplier, units));
            matrices.push(matrix);
        }
        let weights = b.concat(&matrices, 0)?;
        let bias = bias.or_else(|| operand.is_16_bit().then(|| b.scalar(0i64)));
        Ok(Self { weights: b.transpose(weights, &[1, 0])?, bias, operand, multipliers })
    }

    fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let sums = ops::integer_matmul(
            b,
            self.operand.holding(x),
            Quantized { value: self.weights, zero_point: 0 },
            self.bias,
        )?;
        let rounding = if self.operand.is_16_bit() { RescaleRounding::Single } else { RescaleRounding::Double };
        ops::rescale(b, sums, &self.multipliers, rounding, Destination::of(DType::I16, 0))
    }
}

fn sequence_lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let o: SequenceLstm = n.options()?;
    let has_extras = [9, 10, 11, 16, 17, 20, 21, 22, 23].into_iter().any(|position| n.has(position));
    ensure!(
        o.activation == TANH && !o.diagonal && n.has(WEIGHTS) && !has_extras,
        "an integer LSTM must have four gates and TANH, and no peepholes, projection or normalisation"
    );
    let ((_, input), (_, hidden), (_, cell)) = (n.quantized(b, 0)?, n.quantized(b, HIDDEN)?, n.quantized(b, CELL)?);
    ensure!(cell.is_16_bit(), "its cell state must have 16 bits");
    let (time_axis, (x, _)) = (usize::from(!o.time_major), n.ranked::<3>(b, 0)?);
    let x = b.move_axis(x, time_axis, 0)?;
    let biases: Vec<Value> = (BIASES..BIASES + 4).map(|position| n.input(position)).collect::<Result<_>>()?;
    let bias = b.concat(&biases, 0)?;
    let from_inputs = Gates::read(b, n, WEIGHTS, input, Some(bias))?.apply(b, x)?;
    let recurrent = Gates::read(b, n, RECURRENT_WEIGHTS, hidden, None)?;

    let rows = [b.dim(x, 1), Expr::from(-1)];
    let carried =
        [ops::reshape_inferring(b, n.input(HIDDEN)?, &rows)?, ops::reshape_inferring(b, n.input(CELL)?, &rows)?];
    let steps = Loop { limit: b.dim(x, 0), carried: &carried, running: None };
    let result = ops::counted_loop(b, &steps, |b, step, state| {
        let parts = [ops::row(b, from_inputs, step)?, recurrent.apply(b, state[0])?];
        let gates = compute(b, parts, |[first, second]| (first + second).saturated_to_16_bits())?;
        let next = next_state(b, gates, state[1], [hidden, cell], o.cell_clip)?;
        Ok(Step { carried: next.into(), stacked: vec![next[0]], running: None })
    })?;
    [HIDDEN, CELL].into_iter().zip(result.carried).try_for_each(|(position, value)| n.update(b, position, value))?;
    Ok(vec![b.move_axis(result.stacked[0], 0, time_axis)?])
}

/// The hidden and the cell state after a step.
fn next_state(
    b: &mut Builder,
    gates: Value,
    kept: Value,
    [hidden, cell]: [Format; 2],
    clip: f32,
) -> Result<[Value; 2]> {
    let gates = ops::split(b, gates, 1, &[b.dim(kept, 1); 4])?;
    let (gain, fraction) = (Gain::for_power(GATE_INPUT), 2f64.powi(GATE_OUTPUT));
    let limit = (f64::from(clip) / cell.wide_scale()).min(i16::MAX.into()) as i32;
    let kept = compute(b, [gates[0], gates[1], gates[2], kept], |[input, forget, candidate, kept]| {
        let old = (logistic_16(forget, gain) * kept).scaled(Multiplier::of(fraction));
        let new = (logistic_16(input, gain) * tanh_16(candidate, gain))
            .scaled(Multiplier::of(fraction * fraction / cell.wide_scale()));
        let sum = (old.saturated_to_16_bits() + new.saturated_to_16_bits()).saturated_to_16_bits();
        if clip > 0.0 { sum.clamp(-limit, limit) } else { sum }.cast(DType::I16)
    })?;
    let cell_gain = Gain::for_power(cell.scale.log2().round() as i32);
    let shown = compute(b, [gates[3], kept], |[output, kept]| logistic_16(output, gain) * tanh_16(kept, cell_gain))?;
    let shown = Bounded { value: shown, magnitude: 1 << 30 };
    Ok([scale_by(b, shown, fraction * fraction / hidden.wide_scale(), hidden.whole_range())?, kept])
}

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
