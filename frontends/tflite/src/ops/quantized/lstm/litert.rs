//! LiteRT's LSTM on 8-bit activations, with coupled gates, peepholes, layer normalisation and a projection.
//!
//! It works out its ratios of scales in `f32`.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Bounded, Builder, Destination, Multiplier, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::gates::{Gates, joined};
use super::{
    BIASES, GATE_INPUT, GATE_OUTPUT, Kernel, NORM_WEIGHTS, PEEPHOLES, PROJECTION, RECURRENT_WEIGHTS, Settings, WEIGHTS,
};
use crate::node::Node;
use crate::ops::quantized::fixed_point::{Word, inverse_root};
use crate::ops::quantized::format::Format;
use crate::ops::quantized::scaling::scale_by;
use crate::ops::quantized::term::compute;

/// The intermediate tensors: the sums of each gate, and then the output gate's product with the cell.
const GATED_CELL: usize = 4;
const GATE_WHOLE_BITS: i32 = 15 + GATE_INPUT;

pub struct Cell {
    settings: Settings,
    on_input: Gates,
    on_hidden: Gates,
    /// A coupled cell lacks the first, the input gate.
    gates: Vec<Gate>,
    gated_cell: Format,
    projection: Option<(Gates, Destination)>,
}

/// What happens to a gate's sums before its activation.
struct Gate {
    peephole: Option<(Value, Multiplier)>,
    norm: Option<Norm>,
}

struct Norm {
    weights: Value,
    bias: Value,
    scale: f32,
}

impl Cell {
    pub fn read(b: &mut Builder, n: &Node, settings: Settings) -> Result<Self> {
        let Settings { input, hidden, cell, projection_clip, .. } = settings;
        ensure!(
            input.dtype == DType::I8 && hidden.dtype == DType::I8,
            "only the plain sequence LSTM takes activations of {}",
            input.dtype
        );
        let count = n.operator.intermediates.len();
        ensure!(count == GATED_CELL + 1, "it has {count} intermediate tensors, but only the form with 5 is supported");
        let power = settings.cell_power();
        let is_power = (cell.scale.log2() - power as f32).abs() < 1e-3 && (-15..=-9).contains(&power);
        ensure!(is_power, "its cell's scale is {}, but must be a power of two from 2^-15 to 2^-9", cell.scale);

        let (first, has_norm) = (usize::from(!n.has(WEIGHTS)), n.has(NORM_WEIGHTS + 1));
        let sum_scale =
            |gate| Ok(if has_norm { Format::of(n.intermediate(gate)?)?.scale } else { 2f32.powi(GATE_INPUT) });
        let sum_scales: Vec<f32> = (first..4).map(sum_scale).collect::<Result<_>>()?;
        let gates = (first..4).zip(&sum_scales).map(|(gate, &scale)| Gate::read(b, n, gate, power, scale, has_norm));
        let gates = gates.collect::<Result<_>>()?;
        let bias = (!has_norm).then(|| joined(b, n, BIASES + first..BIASES + 4)).transpose()?;
        let mut product = |at: usize, operand: Format, bias| {
            let ratio = |gate: usize, scale: f32| f64::from(scale * operand.scale / sum_scales[gate]);
            Gates::read(b, n, at + first..at + 4, operand, bias, ratio)
        };
        let (on_input, on_hidden) = (product(WEIGHTS, input, bias)?, product(RECURRENT_WEIGHTS, hidden, None)?);

        let (mut gated_cell, mut projection) = (Format::of(n.intermediate(GATED_CELL)?)?, None);
        gated_cell.dtype = DType::I8;
        if n.has(PROJECTION) {
            gated_cell.zero_point = gated_cell.zero_point.wrapping_neg();
            let ratio = |_, scale: f32| f64::from(scale * gated_cell.scale / hidden.scale);
            let weights =
                Gates::read(b, n, PROJECTION..PROJECTION + 1, gated_cell, n.optional(PROJECTION + 1)?, ratio)?;
            // The clip is about the element 0, and not the zero point.
            let (limit, mut to) = ((projection_clip / n.output_format()?.scale) as i8, hidden.whole_range());
            if limit > 0 {
                [to.min, to.max] = [-limit, limit].map(|end| Scalar::from_i64(DType::I8, end.into()));
            }
            projection = Some((weights, to));
        }
        Ok(Self { settings, on_input, on_hidden, gates, gated_cell, projection })
    }
}

impl Kernel for Cell {
    fn weigh_inputs(&self, b: &mut Builder, x: Value) -> Result<Value> {
        self.on_input.apply(b, x, Destination::of(DType::I16, 0))
    }

    fn step(&self, b: &mut Builder, from_input: Value, [shown, kept]: [Value; 2]) -> Result<[Value; 2]> {
        let parts = [from_input, self.on_hidden.apply(b, shown, Destination::of(DType::I32, 0))?];
        let sums = compute(b, parts, |[first, second]| (first + second).saturated_to_16_bits())?;
        let sums = ops::split(b, sums, 1, &vec![b.dim(kept, 1); self.gates.len()])?;
        let (outputs, last) = (b.dim(shown, 1), self.gates.len() - 1);
        let gate = |b: &mut Builder, gate: usize, kept| self.gates[gate].argument(b, sums[gate], kept, outputs);
        let logistic = |b: &mut Builder, x| compute(b, [x], |[x]| Word::NARROW.logistic(x, GATE_WHOLE_BITS));

        let forget = gate(b, last - 2, kept).and_then(|x| logistic(b, x))?;
        let input = match self.gates.len() {
            4 => gate(b, 0, kept).and_then(|x| logistic(b, x))?,
            _ => compute(b, [forget], |[forget]| forget.like(i16::MAX.into()) - forget)?,
        };
        let (candidate, power) = (gate(b, last - 1, kept)?, self.settings.cell_power());
        let limit = i32::from((self.settings.cell_clip / self.settings.cell.scale) as i16);
        let kept = compute(b, [input, forget, candidate, kept], |[input, forget, candidate, kept]| {
            let old = (forget * kept).shifted_away(-GATE_OUTPUT);
            let new = (input * Word::NARROW.tanh(candidate, GATE_WHOLE_BITS)).shifted_away(power - 2 * GATE_OUTPUT);
            if limit > 0 { (old + new).clamp(-limit, limit) } else { (old + new).saturated_to_16_bits() }
                .cast(DType::I16)
        })?;

        let output = gate(b, last, kept).and_then(|x| logistic(b, x))?;
        let gated = compute(b, [output, kept], |[output, kept]| output * Word::NARROW.tanh(kept, 15 + power))?;
        let (gated, ratio) = (Bounded { value: gated, magnitude: 1 << 30 }, 2f32.powi(2 * GATE_OUTPUT));
        let gated = scale_by(b, gated, (ratio / self.gated_cell.scale).into(), self.gated_cell.whole_range())?;
        Ok([self.projection.as_ref().map_or(Ok(gated), |(weights, to)| weights.apply(b, gated, *to))?, kept])
    }
}

impl Gate {
    fn read(b: &Builder, n: &Node, gate: usize, cell_power: i32, sum_scale: f32, has_norm: bool) -> Result<Self> {
        let vector = |position| -> Result<_> { Ok((n.ranked::<1>(b, position)?.0, n.quantized(b, position)?.1.scale)) };
        let peephole = [Some(0), Some(1), None, Some(2)][gate].map(|at| PEEPHOLES + at).filter(|&at| n.has(at));
        let peephole = peephole.map(vector).transpose()?;
        let multiplier = |scale: f32| Multiplier::of((2f32.powi(cell_power) * scale / sum_scale).into());
        let norm = match has_norm.then(|| vector(NORM_WEIGHTS + gate)).transpose()? {
            Some((weights, scale)) => Some(Norm { weights, bias: n.ranked::<1>(b, BIASES + gate)?.0, scale }),
            None => None,
        };
        Ok(Self { peephole: peephole.map(|(weights, scale)| (weights, multiplier(scale))), norm })
    }

    /// What the gate's activation takes.
    fn argument(&self, b: &mut Builder, mut sums: Value, kept: Value, outputs: Expr) -> Result<Value> {
        if let Some((weights, multiplier)) = self.peephole {
            let weights = peephole_weights(b, weights, kept, outputs)?;
            sums = compute(b, [sums, weights, kept], |[sums, weights, kept]| {
                (sums + (weights * kept).scaled(multiplier)).saturated_to_16_bits()
            })?;
        }
        self.norm.as_ref().map_or(Ok(sums), |norm| norm.apply(b, sums))
    }
}

/// The weight of each cell. The kernel takes a row of cells to be as long as a row of outputs, so with a projection
/// it repeats only the first weights, over only the first cells.
fn peephole_weights(b: &mut Builder, weights: Value, kept: Value, outputs: Expr) -> Result<Value> {
    let (batch, units) = (b.dim(kept, 0), b.dim(kept, 1));
    if units.is_at_most(outputs) {
        return Ok(weights);
    }
    let first = b.slice_axis(weights, 0, Expr::ZERO, outputs)?;
    let repeated = b.tile(first, &[batch])?;
    let padded = ops::pad_end(b, repeated, 0, batch * (units - outputs), Scalar::zero(b.dtype(weights)))?;
    b.reshape(padded, &[batch, units])
}

impl Norm {
    /// The bits of fraction in a mean, and in a normalised value.
    const SPARE_BITS: i32 = 10;

    fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (least_variance, mut multiplier) = (((1e4 * self.scale) as i32).max(1), Multiplier::of(self.scale.into()));
        multiplier.exponent -= GATE_INPUT;
        let [mean, variance] = Self::moments(b, x)?;
        compute(b, [x, mean, variance, self.weights, self.bias], |[x, mean, variance, weights, bias]| {
            let (fraction, exponent) = inverse_root(variance.at_least(1).select(variance, least_variance));
            let normal = ((x << Self::SPARE_BITS) - mean).scaled_by(fraction, exponent);
            (normal * weights + bias).shifted_away(Self::SPARE_BITS).scaled(multiplier).saturated_to_16_bits()
        })
    }

    /// The mean and the variance of each row.
    fn moments(b: &mut Builder, x: Value) -> Result<[Value; 2]> {
        let (count, one) = (b.dim(x, 1).fixed("the number of units")?.max(1) as f64, f64::from(1 << Self::SPARE_BITS));
        let squares = b.mul(x, x)?;
        let [sum, squares] = [x, squares].map(|terms| {
            let wide = b.cast(terms, DType::I64)?;
            b.reduce(ReduceOp::Sum, wide, &[1], true)
        });
        let raised = b.binary_scalar(Binary::Mul, sum?, one)?;
        let mean = b.binary_scalar(Binary::IntDiv, raised, count)?;
        let mean_square = b.binary_scalar(Binary::Mul, squares?, (one * one / count).floor())?;
        let square_mean = b.mul(mean, mean)?;
        let excess = b.sub(mean_square, square_mean)?;
        Ok([mean, b.binary_scalar(Binary::ArithmeticRightShift, excess, (2 * Self::SPARE_BITS).into())?])
    }
}
