//! Plain, GRU and LSTM cells, run over a sequence.

use super::{Loop, Step, counted_loop, layer_norm, matmul, plus_optional, row, split, where_or};
use crate::tosa::{Builder, Value};
use crate::{DType, Expr, Result, ensure};

pub type Activation<'a> = &'a dyn Fn(&mut Builder, Value) -> Result<Value>;

/// `(x, weights, addend)`: what [`dense`] gives, in whatever arithmetic the weights need.
pub type Dense<'a> = &'a dyn Fn(&mut Builder, Value, Value, Option<Value>) -> Result<Value>;

/// A cell of `H` units. The rows of its weights are those of each gate in turn.
pub struct Cell<'a> {
    /// `[gates * H, I]`.
    pub weights: Value,
    /// `[gates * H, H]`, or `[gates * H, P]` with a projection. An LSTM may have `[gates * H]`, for diagonal matrices.
    pub recurrent: Value,
    /// `[gates * H]`.
    pub bias: Option<Value>,
    pub kind: CellKind<'a>,
}

pub enum CellKind<'a> {
    Plain(Activation<'a>),
    Gru(Gru<'a>),
    Lstm(Lstm<'a>),
}

/// The gates are update, reset and candidate.
pub struct Gru<'a> {
    pub gate: Activation<'a>,
    pub candidate: Activation<'a>,
    /// `[gates * H]`, added to the recurrent product.
    pub recurrent_bias: Option<Value>,
    /// Whether the reset gate scales the recurrent product, and not the state that goes into it.
    pub linear_before_reset: bool,
}

/// The gates are input, forget, candidate and output, less the one that [`Coupling`] derives.
pub struct Lstm<'a> {
    pub gate: Activation<'a>,
    pub candidate: Activation<'a>,
    /// Applied to the cell's state on its way out.
    pub output: Activation<'a>,
    pub coupling: Coupling,
    /// `[H]` each, for the input, forget and output gates.
    pub peepholes: [Option<Value>; 3],
    pub norm: Option<GateNorm>,
    /// The greatest magnitude of the cell's state.
    pub cell_clip: Option<f64>,
    pub projection: Option<Projection>,
}

/// Which gate, if any, has no weights and is one minus the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coupling {
    None,
    InputFromForget,
    ForgetFromInput,
}

/// A layer normalization of each gate, before its bias is added.
pub struct GateNorm {
    /// `[gates * H]`.
    pub weights: Value,
    pub epsilon: f64,
}

pub struct Projection {
    /// `[P, H]`.
    pub weights: Value,
    pub bias: Option<Value>,
    pub clip: Option<f64>,
}

pub struct Sequence {
    /// `[T, B, I]`.
    pub input: Value,
    /// `[B]`. Past its length, a sequence keeps its state and gives zeros.
    pub lengths: Option<Value>,
    pub reverse: bool,
}

impl Cell<'_> {
    fn gates(&self) -> usize {
        match &self.kind {
            CellKind::Plain(_) => 1,
            CellKind::Lstm(Lstm { coupling: Coupling::None, .. }) => 4,
            CellKind::Gru(_) | CellKind::Lstm(_) => 3,
        }
    }
}

/// Gives the outputs, `[T, B, H]`, and the last state. The state is `[B, H]`, and for an LSTM then its cell's.
pub fn recurrence(b: &mut Builder, cell: &Cell, sequence: &Sequence, state: &[Value]) -> Result<(Value, Vec<Value>)> {
    recurrence_with(b, cell, sequence, state, [&dense, &dense])
}

/// As [`recurrence`], with other products for the input and for the state.
pub fn recurrence_with(
    b: &mut Builder,
    cell: &Cell,
    sequence: &Sequence,
    state: &[Value],
    [drive, feed_back]: [Dense; 2],
) -> Result<(Value, Vec<Value>)> {
    let states = if matches!(cell.kind, CellKind::Lstm(_)) { 2 } else { 1 };
    let is_diagonal = matches!(cell.kind, CellKind::Lstm(_)) && b.rank(cell.recurrent) == 1;
    let matrices_fit = [cell.weights].iter().chain(state).all(|&matrix| b.rank(matrix) == 2)
        && (is_diagonal || b.rank(cell.recurrent) == 2);
    ensure!(matrices_fit && state.len() == states, "a recurrent cell's weights and states must have rank 2");
    ensure!(b.rank(sequence.input) == 3, "a recurrent cell's input must have rank 3");
    let (steps, batch) = (b.dim(sequence.input, 0), b.dim(sequence.input, 1));
    let state = state.iter().map(|&part| b.broadcast_to(part, &[batch, b.dim(part, 1)]));
    let state = state.collect::<Result<Vec<_>>>()?;
    let oriented = |b: &mut Builder, x| if sequence.reverse { b.reverse(x, 0) } else { Ok(x) };

    // One product serves every step's input.
    let normalized = matches!(cell.kind, CellKind::Lstm(Lstm { norm: Some(_), .. }));
    let driven = drive(b, sequence.input, cell.weights, cell.bias.filter(|_| !normalized))?;
    let driven = oriented(b, driven)?;
    let active = sequence.lengths.map(|lengths| within_lengths(b, steps, lengths)).transpose()?;
    let active = active.map(|active| oriented(b, active)).transpose()?;

    let result = counted_loop(b, &Loop { limit: steps, carried: &state, running: None }, |b, step, state| {
        let driven = row(b, driven, step)?;
        let mut next = match &cell.kind {
            CellKind::Plain(activation) => {
                let sum = feed_back(b, state[0], cell.recurrent, Some(driven))?;
                vec![activation(b, sum)?]
            }
            CellKind::Gru(gru) => vec![gru_step(b, cell, gru, feed_back, driven, state[0])?],
            CellKind::Lstm(lstm) => lstm_step(b, cell, lstm, feed_back, driven, state)?,
        };
        let mut output = next[0];
        if let Some(active) = active {
            let active = row(b, active, step)?;
            output = where_or(b, active, output, 0.0)?;
            next = next.iter().zip(state).map(|(&new, &old)| b.select(active, new, old)).collect::<Result<_>>()?;
        }
        Ok(Step { carried: next, stacked: vec![output], running: None })
    })?;
    Ok((oriented(b, result.stacked[0])?, result.carried))
}

/// `x . weights^T + addend`.
pub fn dense(b: &mut Builder, x: Value, weights: Value, addend: Option<Value>) -> Result<Value> {
    let weights = b.transpose(weights, &[1, 0])?;
    let product = matmul(b, x, weights)?;
    plus_optional(b, product, addend)
}

/// `[T, B, 1]`: whether each step is inside each sequence.
fn within_lengths(b: &mut Builder, steps: Expr, lengths: Value) -> Result<Value> {
    let (time, lengths) = (b.iota(steps)?, b.cast(lengths, DType::I32)?);
    let time = b.reshape(time, &[steps, Expr::ONE, Expr::ONE])?;
    let lengths = b.reshape(lengths, &[b.ty(lengths).elements(), Expr::ONE])?;
    b.less(time, lengths)
}

/// Splits the last axis into the cell's gates.
fn gates(b: &mut Builder, cell: &Cell, x: Value) -> Result<Vec<Value>> {
    let axis = b.axis(x, -1)?;
    split(b, x, axis, &vec![b.dim(x, axis) / cell.gates(); cell.gates()])
}

fn one_minus(b: &mut Builder, x: Value) -> Result<Value> {
    let one = b.scalar_like(x, 1.0);
    b.sub(one, x)
}

fn clipped(b: &mut Builder, x: Value, limit: Option<f64>) -> Result<Value> {
    limit.map_or(Ok(x), |limit| b.clamp(x, -limit, limit))
}

fn gru_step(b: &mut Builder, cell: &Cell, gru: &Gru, feed_back: Dense, driven: Value, hidden: Value) -> Result<Value> {
    let (driven, units) = (gates(b, cell, driven)?, b.dim(hidden, 1));
    // The product of `x` with the recurrent weights of some of the gates, for each of them.
    let fed_back = |b: &mut Builder, x, first: usize, count: usize| {
        let weights = b.slice_axis(cell.recurrent, 0, units * first, units * count)?;
        let bias = gru.recurrent_bias.map(|bias| b.slice_axis(bias, 0, units * first, units * count)).transpose()?;
        let product = feed_back(b, x, weights, bias)?;
        split(b, product, 1, &vec![units; count])
    };
    let recurrent = fed_back(b, hidden, 0, if gru.linear_before_reset { 3 } else { 2 })?;
    let (update, reset) = (b.add(driven[0], recurrent[0])?, b.add(driven[1], recurrent[1])?);
    let (update, reset) = ((gru.gate)(b, update)?, (gru.gate)(b, reset)?);
    let recalled = if gru.linear_before_reset {
        b.mul(reset, recurrent[2])?
    } else {
        let hidden = b.mul(reset, hidden)?;
        fed_back(b, hidden, 2, 1)?[0]
    };
    let candidate = b.add(driven[2], recalled)?;
    let (candidate, share) = ((gru.candidate)(b, candidate)?, one_minus(b, update)?);
    let (new, kept) = (b.mul(share, candidate)?, b.mul(update, hidden)?);
    b.add(new, kept)
}

fn lstm_step(
    b: &mut Builder,
    cell: &Cell,
    lstm: &Lstm,
    feed_back: Dense,
    driven: Value,
    state: &[Value],
) -> Result<Vec<Value>> {
    let sums = if b.rank(cell.recurrent) == 1 {
        let repeated = b.tile(state[0], &[Expr::ONE, cell.gates().into()])?;
        let fed_back = b.mul(repeated, cell.recurrent)?;
        b.add(fed_back, driven)?
    } else {
        feed_back(b, state[0], cell.recurrent, Some(driven))?
    };
    let sums = gates(b, cell, sums)?;
    let gate = |b: &mut Builder, position: usize, peephole: Option<Value>, memory, activation: Activation| {
        let mut sum = sums[position];
        if let Some(peephole) = peephole {
            let seen = b.mul(peephole, memory)?;
            sum = b.add(sum, seen)?;
        }
        let sum = lstm.norm.as_ref().map_or(Ok(sum), |norm| normalized_gate(b, cell, norm, position, sum))?;
        activation(b, sum)
    };
    let [to_input, to_forget, to_output] = lstm.peepholes;
    let peephole = if lstm.coupling == Coupling::InputFromForget { to_forget } else { to_input };
    let first = gate(b, 0, peephole, state[1], lstm.gate)?;
    let (input, forget) = match lstm.coupling {
        Coupling::None => (first, gate(b, 1, to_forget, state[1], lstm.gate)?),
        Coupling::InputFromForget => (one_minus(b, first)?, first),
        Coupling::ForgetFromInput => (first, one_minus(b, first)?),
    };
    let candidate = gate(b, cell.gates() - 2, None, state[1], lstm.candidate)?;
    let (kept, new) = (b.mul(forget, state[1])?, b.mul(input, candidate)?);
    let memory = b.add(kept, new)?;
    let memory = clipped(b, memory, lstm.cell_clip)?;
    let (output, shown) = (gate(b, cell.gates() - 1, to_output, memory, lstm.gate)?, (lstm.output)(b, memory)?);
    let mut hidden = b.mul(output, shown)?;
    if let Some(projection) = &lstm.projection {
        ensure!(b.rank(projection.weights) == 2, "a projection's weights must have rank 2");
        hidden = dense(b, hidden, projection.weights, projection.bias)?;
        hidden = clipped(b, hidden, projection.clip)?;
    }
    Ok(vec![hidden, memory])
}

fn normalized_gate(b: &mut Builder, cell: &Cell, norm: &GateNorm, position: usize, sum: Value) -> Result<Value> {
    let (normal, weights) = (layer_norm(b, sum, &[1], norm.epsilon)?, gates(b, cell, norm.weights)?);
    let scaled = b.mul(normal, weights[position])?;
    let Some(bias) = cell.bias else { return Ok(scaled) };
    let biases = gates(b, cell, bias)?;
    b.add(scaled, biases[position])
}
