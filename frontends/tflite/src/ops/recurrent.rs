//! RNNs, LSTMs and SVDF. Each keeps its state in variable tensors among its inputs.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Cell, CellKind, Coupling, GateNorm, Lstm, Projection, Sequence, Unary, Value, ops};
use tosac_middle::{Expr, Result, ensure};

use super::Lowering::Many;
use super::Table;
use super::elementwise::{TANH, activate};
use crate::file::options::{self, BidirectionalLstm, BidirectionalRnn, Rnn, SequenceLstm, SequenceRnn, Svdf};
use crate::node::{Node, positive};

pub const OPERATORS: Table = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", Many(bidirectional_lstm)),
    ("BIDIRECTIONAL_SEQUENCE_RNN", Many(bidirectional_rnn)),
    ("LSTM", Many(lstm)),
    ("RNN", Many(rnn)),
    ("SVDF", Many(svdf)),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", Many(sequence_lstm)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", Many(sequence_rnn)),
];

const NORM_EPSILON: f64 = 1e-8;

/// The options that all the cells share.
#[derive(Clone, Copy, Default)]
struct Settings {
    activation: i8,
    time_major: bool,
    cell_clip: f32,
    projection_clip: f32,
    diagonal: bool,
}

/// Where the operands of one direction are, as positions among the operator's inputs.
#[derive(Clone, Copy, Default)]
struct Direction {
    input: usize,
    weights: usize,
    state: usize,
    /// A second input, and its weights.
    auxiliary: Option<(usize, usize)>,
    norm_weights: Option<usize>,
    reverse: bool,
}

const RNN: Direction =
    Direction { input: 0, weights: 1, state: 4, auxiliary: None, norm_weights: None, reverse: false };
const LSTM: Direction = Direction { state: 18, norm_weights: Some(20), ..RNN };

type RunCell = fn(&mut Builder, &mut Node, Settings, Direction) -> Result<Value>;

fn rnn(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let Rnn { activation, .. } = n.options()?;
    Ok(vec![run_rnn(b, n, Settings { activation, ..Settings::default() }, RNN)?])
}

fn sequence_rnn(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let SequenceRnn { activation, time_major, .. } = n.options()?;
    Ok(vec![run_rnn(b, n, Settings { activation, time_major, ..Settings::default() }, RNN)?])
}

fn bidirectional_rnn(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let BidirectionalRnn { activation, time_major, merge, .. } = n.options()?;
    let forward = Direction { auxiliary: Some((9, 10)), ..RNN };
    let backward = Direction { weights: 5, state: 8, auxiliary: Some((9, 11)), reverse: true, ..RNN };
    both_ways(b, n, run_rnn, Settings { activation, time_major, ..Settings::default() }, [forward, backward], merge)
}

fn lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let options::Lstm { activation, cell_clip, projection_clip, kernel, .. } = n.options()?;
    ensure!(kernel == 0, "only the full LSTM kernel is supported");
    let settings = Settings { activation, cell_clip, projection_clip, time_major: true, diagonal: false };
    Ok(vec![run_lstm(b, n, settings, LSTM)?])
}

fn sequence_lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let SequenceLstm { activation, cell_clip, projection_clip, time_major, diagonal, .. } = n.options()?;
    Ok(vec![run_lstm(b, n, Settings { activation, time_major, cell_clip, projection_clip, diagonal }, LSTM)?])
}

fn bidirectional_lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let BidirectionalLstm { activation, cell_clip, projection_clip, merge, time_major, .. } = n.options()?;
    let settings = Settings { activation, time_major, cell_clip, projection_clip, diagonal: false };
    let forward = Direction { state: 35, auxiliary: Some((39, 40)), ..RNN };
    let backward = Direction { weights: 18, state: 37, auxiliary: Some((39, 44)), reverse: true, ..RNN };
    both_ways(b, n, run_lstm, settings, [forward, backward], merge)
}

fn both_ways(
    b: &mut Builder,
    n: &mut Node,
    run: RunCell,
    settings: Settings,
    [mut forward, mut backward]: [Direction; 2],
    merge: bool,
) -> Result<Vec<Value>> {
    // A second input that has no weights of its own is the backward cell's only input.
    if let Some((input, _)) = backward.auxiliary
        && !(input + 1..n.operands.len()).any(|position| n.has(position))
    {
        backward.input = if n.has(input) { input } else { 0 };
        (forward.auxiliary, backward.auxiliary) = (None, None);
    }
    let outputs = [run(b, n, settings, forward)?, run(b, n, settings, backward)?];
    Ok(if merge { vec![b.concat(&outputs, 2)?] } else { outputs.into() })
}

fn cell_activation(b: &mut Builder, x: Value, activation: i8) -> Result<Value> {
    if activation == TANH { b.unary(Unary::Tanh, x) } else { activate(b, x, activation) }
}

fn run_rnn(b: &mut Builder, n: &mut Node, settings: Settings, at: Direction) -> Result<Value> {
    let activation = |b: &mut Builder, x| cell_activation(b, x, settings.activation);
    let weights = input_weights(b, at, |_, position| n.input(position))?;
    let (recurrent, bias) = (n.input(at.weights + 1)?, n.optional(at.weights + 2)?);
    run_sequence(b, n, &Cell { weights, recurrent, bias, kind: CellKind::Plain(&activation) }, settings, at)
}

/// From `at.weights` on come the weights of the input, forget, candidate and output gates; their recurrent weights;
/// three peepholes; their biases; and a projection with its bias. A coupled cell lacks those of the input gate.
fn run_lstm(b: &mut Builder, n: &mut Node, settings: Settings, at: Direction) -> Result<Value> {
    let is_coupled = !n.has(at.weights);
    let gates = |b: &mut Builder, first: usize| {
        let gates = (usize::from(is_coupled)..4).map(|gate| n.input(first + gate)).collect::<Result<Vec<_>>>()?;
        b.concat(&gates, 0)
    };
    let clip = |limit: f32| (limit > 0.0).then_some(f64::from(limit));
    let activation = |b: &mut Builder, x| cell_activation(b, x, settings.activation);
    let norm = at.norm_weights.filter(|first| n.has(first + 1)).map(|first| gates(b, first)).transpose()?;
    let (projection, bias) = (n.optional(at.weights + 15)?, n.optional(at.weights + 16)?);
    let lstm = Lstm {
        gate: &|b, x| b.unary(Unary::Sigmoid, x),
        candidate: &activation,
        output: &activation,
        coupling: if is_coupled { Coupling::InputFromForget } else { Coupling::None },
        peepholes: [n.optional(at.weights + 8)?, n.optional(at.weights + 9)?, n.optional(at.weights + 10)?],
        norm: norm.map(|weights| GateNorm { weights, epsilon: NORM_EPSILON }),
        cell_clip: clip(settings.cell_clip),
        projection: projection.map(|weights| Projection { weights, bias, clip: clip(settings.projection_clip) }),
    };
    let (recurrent, rank) = (gates(b, at.weights + 4)?, if settings.diagonal { 1 } else { 2 });
    ensure!(b.rank(recurrent) == rank, "its recurrent weights must have rank {rank}");
    let cell = Cell {
        weights: input_weights(b, at, |b, first| gates(b, first))?,
        recurrent,
        bias: Some(gates(b, at.weights + 11)?),
        kind: CellKind::Lstm(lstm),
    };
    run_sequence(b, n, &cell, settings, at)
}

/// A second input is joined to the first, and so are its weights.
fn input_weights(b: &mut Builder, at: Direction, read: impl Fn(&mut Builder, usize) -> Result<Value>) -> Result<Value> {
    let weights = read(b, at.weights)?;
    let Some((_, auxiliary)) = at.auxiliary else { return Ok(weights) };
    let auxiliary = read(b, auxiliary)?;
    b.concat(&[weights, auxiliary], 1)
}

/// An input of rank 2 is a single step.
fn run_sequence(b: &mut Builder, n: &mut Node, cell: &Cell, settings: Settings, at: Direction) -> Result<Value> {
    let mut x = n.float(b, at.input)?;
    ensure!(matches!(b.rank(x), 2 | 3), "its input has rank {}, not 2 or 3", b.rank(x));
    if let Some((auxiliary, _)) = at.auxiliary {
        x = b.concat(&[x, n.input(auxiliary)?], 2)?;
    }
    let (is_step, time_axis) = (b.rank(x) == 2, usize::from(!settings.time_major));
    let input = if is_step { b.unsqueeze(x, 0)? } else { b.move_axis(x, time_axis, 0)? };
    let positions = at.state..at.state + if matches!(cell.kind, CellKind::Lstm(_)) { 2 } else { 1 };
    let rows = [b.dim(input, 1), Expr::from(-1)];
    let state = positions.clone().map(|position| ops::reshape_inferring(b, n.input(position)?, &rows));
    let state = state.collect::<Result<Vec<_>>>()?;
    let (outputs, last) = ops::recurrence(b, cell, &Sequence { input, lengths: None, reverse: at.reverse }, &state)?;
    positions.zip(last).try_for_each(|(position, value)| n.update(b, position, value))?;
    if is_step { b.squeeze(outputs, 0) } else { b.move_axis(outputs, 0, time_axis) }
}

fn svdf(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let responses = ops::dense(b, n.float(b, 0)?, n.input(1)?, None)?;
    let sums = weigh_over_time(b, n, responses, Builder::mul)?;
    Ok(vec![cell_activation(b, sums, n.options::<Svdf>()?.activation)?])
}

/// Each filter of an SVDF keeps its last responses, and weighs them over time. A unit sums `rank` filters.
pub fn weigh_over_time(
    b: &mut Builder,
    n: &mut Node,
    responses: Value,
    multiply: impl FnOnce(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let rank = Expr::from(positive("rank", n.options::<Svdf>()?.rank)?);
    let ((_, [batch, _]), (time_weights, [filters, memory])) = (n.ranked(b, 0)?, n.ranked(b, 2)?);
    let (responses, history) = (b.unsqueeze(responses, 2)?, b.reshape(n.input(4)?, &[batch, filters, memory])?);
    let kept = b.slice_axis(history, 2, Expr::ONE, memory - 1)?;
    let history = b.concat(&[kept, responses], 2)?;
    n.update(b, 4, history)?;
    let weighted = multiply(b, history, time_weights)?;
    let by_unit = b.reshape(weighted, &[batch, filters / rank, rank * memory])?;
    let sums = b.reduce(ReduceOp::Sum, by_unit, &[2], false)?;
    ops::plus_optional(b, sums, n.optional(3)?)
}
