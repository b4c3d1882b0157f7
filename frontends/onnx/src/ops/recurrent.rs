//! RNN, GRU and LSTM, and ONNX Runtime's LSTM with quantized weights.

use tosac_middle::tosa::{Binary, Builder, Cell, CellKind, Coupling, Gru, Lstm, Sequence, Value, ops};
use tosac_middle::{Expr, Result, ensure};

use super::Convert::Many;
use super::Table;
use super::activation::named_function;
use super::matrix::transposed;
use super::quantization::quantize_dynamically;
use super::quantized_products::float_product;
use super::support::{along, dims, zeros};
use crate::node::Node;
use crate::quantized::{Grid, Scaled};

pub const OPERATORS: Table = &[
    ("GRU", Many(|b, n| recurrent(b, n, &["Sigmoid", "Tanh"], 1, gru))),
    ("LSTM", Many(|b, n| recurrent(b, n, &["Sigmoid", "Tanh", "Tanh"], 2, lstm))),
    ("RNN", Many(|b, n| recurrent(b, n, &["Tanh"], 1, plain))),
];

pub const MICROSOFT: Table = &[(QUANTIZED_LSTM, Many(|b, n| recurrent(b, n, &["Sigmoid", "Tanh", "Tanh"], 2, lstm)))];

/// Its weights are transposed integers. Inputs 8 to 11 have their scales and zero points.
const QUANTIZED_LSTM: &str = "DynamicQuantizeLSTM";

type Function = Box<dyn Fn(&mut Builder, Value) -> Result<Value>>;

/// What one direction has of its own.
struct Direction<'a> {
    position: usize,
    weights: Value,
    recurrent: Value,
    /// For the input's product and for the state's.
    biases: Option<[Value; 2]>,
    functions: &'a [Function],
    /// The same, of an argument that is clipped.
    clipped: &'a [Function],
}

type MakeCell = for<'a> fn(&mut Builder, &Node, &Direction<'a>) -> Result<Cell<'a>>;

fn recurrent(b: &mut Builder, n: &Node, defaults: &[&str], states: usize, cell: MakeCell) -> Result<Vec<Value>> {
    let choices: [(_, &[bool]); 3] = [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (reverses, batch_first) = (n.choice("direction", &choices)?, n.flag("layout")?);
    let names = n.or("activations", defaults.repeat(reverses.len()))?;
    ensure!(names.len() >= defaults.len() * reverses.len(), "it has too few activations");
    let (functions, clipped) = (functions(n, &names, None)?, functions(n, &names, n.get("clip")?)?);

    let time_first = |b: &mut Builder, x| dims::<3>(b, x).and_then(|_| b.move_axis(x, usize::from(batch_first), 0));
    let input = time_first(b, n.input(0)?)?;
    let is_quantized = n.proto.op_type == QUANTIZED_LSTM;
    let mut by_gate = |position| if is_quantized { transposed(b, n.input(position)?) } else { n.input(position) };
    let (weights, recurrent) = (by_gate(1)?, by_gate(2)?);
    let ([directions, _, _], [_, _, units]) = (dims(b, weights)?, dims(b, recurrent)?);
    ensure!(directions == reverses.len().into(), "it has weights for {directions} directions");
    ensure!(n.get::<usize>("hidden_size")?.is_none_or(|size| units == size.into()), "its hidden_size is not {units}");
    let at_rest = zeros(b, b.dtype(input), &[directions, b.dim(input, 1), units])?;
    let initial = (0..states).map(|k| n.optional(5 + k).map_or(Ok(at_rest), |state| time_first(b, state)));
    let initial = initial.collect::<Result<Vec<_>>>()?;

    let mut outputs = vec![Vec::new(); 1 + states];
    for (position, &reverse) in reverses.iter().enumerate() {
        let direction = Direction {
            position,
            weights: ops::entry(b, weights, 0, position)?,
            recurrent: ops::entry(b, recurrent, 0, position)?,
            biases: n.optional(3).map(|biases| parts(b, biases, position)).transpose()?,
            functions: &functions[position * defaults.len()..],
            clipped: &clipped[position * defaults.len()..],
        };
        let state = initial.iter().map(|&state| ops::entry(b, state, 0, position)).collect::<Result<Vec<_>>>()?;
        let cell = cell(b, n, &direction)?;
        let sequence = Sequence { input, lengths: n.optional(4), reverse };
        let (all, last) = if is_quantized {
            let (drive, feed_back) = (quantized_dense(b, n, 8, position)?, quantized_dense(b, n, 10, position)?);
            ops::recurrence_with(b, &cell, &sequence, &state, [&drive, &feed_back])?
        } else {
            ops::recurrence(b, &cell, &sequence, &state)?
        };
        let last = last.into_iter().map(|state| unless_empty(b, state, n.optional(4))).collect::<Result<Vec<_>>>()?;
        outputs.iter_mut().zip([all].into_iter().chain(last)).for_each(|(output, value)| output.push(value));
    }
    let join = |(position, directions): (usize, &Vec<Value>)| {
        let axis = usize::from(position == 0);
        let joined = ops::stack(b, directions, axis)?;
        if batch_first { b.move_axis(joined, axis + 1, 0) } else { Ok(joined) }
    };
    outputs.iter().enumerate().map(join).collect()
}

/// As in ONNX Runtime, the last state of a sequence without steps is zero, and not its initial state.
fn unless_empty(b: &mut Builder, state: Value, lengths: Option<Value>) -> Result<Value> {
    let Some(lengths) = lengths else { return Ok(state) };
    let lengths = along(b, lengths, 0, 2)?;
    let has_steps = b.binary_scalar(Binary::Greater, lengths, 0.0)?;
    ops::where_or(b, has_steps, state, 0.0)
}

/// One direction's row of a matrix, in `N` equal parts.
fn parts<const N: usize>(b: &mut Builder, matrix: Value, direction: usize) -> Result<[Value; N]> {
    let [_, length] = dims(b, matrix)?;
    let row = ops::entry(b, matrix, 0, direction)?;
    let parts = ops::split(b, row, 0, &[length / N; N])?;
    Ok(std::array::from_fn(|k| parts[k]))
}

/// The listed activations. Only those that have an alpha or a beta take the next one.
fn functions(n: &Node, names: &[&str], clip: Option<f64>) -> Result<Vec<Function>> {
    let parameters = |name| n.or(name, Vec::<f32>::new()).map(|values| values.into_iter().map(f64::from));
    let (mut alphas, mut betas) = (parameters("activation_alpha")?, parameters("activation_beta")?);
    let function = |name: &&str| {
        let (default_alpha, default_beta, apply) = named_function(name)?;
        let alpha = default_alpha.map_or(0.0, |default| alphas.next().unwrap_or(default));
        let beta = default_beta.map_or(0.0, |default| betas.next().unwrap_or(default));
        Ok(Box::new(move |b: &mut Builder, x| {
            let x = clip.map_or(Ok(x), |clip| b.clamp(x, -clip, clip))?;
            apply(b, x, alpha, beta)
        }) as Function)
    };
    names.iter().map(function).collect()
}

fn summed_bias(b: &mut Builder, direction: &Direction) -> Result<Option<Value>> {
    direction.biases.map(|[of_input, of_state]| b.add(of_input, of_state)).transpose()
}

fn plain<'a>(b: &mut Builder, _: &Node, direction: &Direction<'a>) -> Result<Cell<'a>> {
    let Direction { weights, recurrent, clipped, .. } = *direction;
    Ok(Cell { weights, recurrent, bias: summed_bias(b, direction)?, kind: CellKind::Plain(&clipped[0]) })
}

fn gru<'a>(_: &mut Builder, n: &Node, direction: &Direction<'a>) -> Result<Cell<'a>> {
    let Direction { weights, recurrent, biases, clipped, .. } = *direction;
    let gru = Gru {
        gate: &clipped[0],
        candidate: &clipped[1],
        recurrent_bias: biases.map(|[_, of_state]| of_state),
        linear_before_reset: n.flag("linear_before_reset")?,
    };
    Ok(Cell { weights, recurrent, bias: biases.map(|[of_input, _]| of_input), kind: CellKind::Gru(gru) })
}

/// ONNX stores an LSTM's gates as input, output, forget, candidate.
fn in_gate_order(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let order: &[usize] = if n.flag("input_forget")? { &[0, 3, 1] } else { &[0, 2, 3, 1] };
    let quarter: Expr = b.dim(x, 0) / 4;
    let gates = ops::split(b, x, 0, &[quarter; 4])?;
    b.concat(&order.iter().map(|&gate| gates[gate]).collect::<Vec<_>>(), 0)
}

/// A product with one direction's integer weights, for which its other operand is quantized as the model runs.
fn quantized_dense(
    b: &mut Builder,
    n: &Node,
    scales: usize,
    direction: usize,
) -> Result<impl Fn(&mut Builder, Value, Value, Option<Value>) -> Result<Value> + use<>> {
    let [scale, zero] = [n.operand(scales)?, n.operand(scales + 1)?];
    let [scale, zero] = [scale, zero].map(|all| ops::entry(b, all.value, 0, direction).map(|own| all.with(own)));
    let (scale, zero) = (scale?, zero?);
    let grid = Grid::new(b, scale, Some(zero), zero.dtype)?.map(b, |b, parameter| in_gate_order(b, n, parameter))?;
    Ok(move |b: &mut Builder, x, weights, addend| {
        let (x, weights) = (quantize_dynamically(b, x)?, Scaled { integers: transposed(b, weights)?, grid });
        float_product(b, x, weights, addend)
    })
}

fn lstm<'a>(b: &mut Builder, n: &Node, direction: &Direction<'a>) -> Result<Cell<'a>> {
    let coupling = if n.flag("input_forget")? { Coupling::ForgetFromInput } else { Coupling::None };
    let reordered = |b: &mut Builder, x| in_gate_order(b, n, x);
    let peepholes = n.optional(7).map(|peepholes| parts::<3>(b, peepholes, direction.position)).transpose()?;
    let lstm = Lstm {
        gate: &direction.clipped[0],
        candidate: &direction.clipped[1],
        output: &direction.functions[2],
        coupling,
        peepholes: [0, 2, 1].map(|gate| peepholes.map(|peepholes| peepholes[gate])),
        norm: None,
        cell_clip: None,
        projection: None,
    };
    Ok(Cell {
        weights: reordered(b, direction.weights)?,
        recurrent: reordered(b, direction.recurrent)?,
        bias: summed_bias(b, direction)?.map(|bias| reordered(b, bias)).transpose()?,
        kind: CellKind::Lstm(lstm),
    })
}
