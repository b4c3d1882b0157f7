//! Plain, GRU and LSTM cells, run over a sequence.

use super::{Builder, Loop, Step, counted_loop};
use crate::tosa::Value;
use crate::{DType, Expr, Result, ensure};

pub type Activation<'a> = &'a dyn Fn(&mut Builder, Value) -> Result<Value>;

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

impl Builder {
    /// Gives the outputs, `[T, B, H]`, and the last state. The state is `[B, H]`, and for an LSTM then its cell's.
    pub fn recurrence(&mut self, cell: &Cell, sequence: &Sequence, state: &[Value]) -> Result<(Value, Vec<Value>)> {
        let states = if matches!(cell.kind, CellKind::Lstm(_)) { 2 } else { 1 };
        let is_diagonal = matches!(cell.kind, CellKind::Lstm(_)) && self.rank(cell.recurrent) == 1;
        let matrices_fit = [cell.weights].iter().chain(state).all(|&matrix| self.rank(matrix) == 2)
            && (is_diagonal || self.rank(cell.recurrent) == 2);
        ensure!(matrices_fit && state.len() == states, "a recurrent cell's weights and states must have rank 2");
        ensure!(self.rank(sequence.input) == 3, "a recurrent cell's input must have rank 3");
        let (steps, batch) = (self.dim(sequence.input, 0), self.dim(sequence.input, 1));
        let state = state.iter().map(|&part| self.broadcast_to(part, &[batch, self.dim(part, 1)]));
        let state = state.collect::<Result<Vec<_>>>()?;
        let oriented = |b: &mut Self, x| if sequence.reverse { b.reverse(x, 0) } else { Ok(x) };

        // One product serves every step's input.
        let normalized = matches!(cell.kind, CellKind::Lstm(Lstm { norm: Some(_), .. }));
        let driven = self.dense(sequence.input, cell.weights, cell.bias.filter(|_| !normalized))?;
        let driven = oriented(self, driven)?;
        let active = sequence.lengths.map(|lengths| self.within_lengths(steps, lengths)).transpose()?;
        let active = active.map(|active| oriented(self, active)).transpose()?;

        let result = counted_loop(self, &Loop { limit: steps, carried: &state, running: None }, |b, step, state| {
            let driven = b.row(driven, step)?;
            let mut next = match &cell.kind {
                CellKind::Plain(activation) => {
                    let sum = b.dense(state[0], cell.recurrent, Some(driven))?;
                    vec![activation(b, sum)?]
                }
                CellKind::Gru(gru) => vec![b.gru_step(cell, gru, driven, state[0])?],
                CellKind::Lstm(lstm) => b.lstm_step(cell, lstm, driven, state)?,
            };
            let mut output = next[0];
            if let Some(active) = active {
                let (active, zero) = (b.row(active, step)?, b.scalar_like(output, 0.0));
                output = b.select(active, output, zero)?;
                next = next.iter().zip(state).map(|(&new, &old)| b.select(active, new, old)).collect::<Result<_>>()?;
            }
            Ok(Step { carried: next, stacked: vec![output], running: None })
        })?;
        Ok((oriented(self, result.stacked[0])?, result.carried))
    }

    /// `x . weights^T + addend`.
    pub fn dense(&mut self, x: Value, weights: Value, addend: Option<Value>) -> Result<Value> {
        let weights = self.transpose(weights, &[1, 0])?;
        let product = self.matmul(x, weights)?;
        addend.map_or(Ok(product), |addend| self.add(product, addend))
    }

    /// `[T, B, 1]`: whether each step is inside each sequence.
    fn within_lengths(&mut self, steps: Expr, lengths: Value) -> Result<Value> {
        let (time, lengths) = (self.iota(steps)?, self.cast(lengths, DType::I32)?);
        let time = self.reshape(time, &[steps, Expr::ONE, Expr::ONE])?;
        let lengths = self.reshape(lengths, &[self.ty(lengths).elements(), Expr::ONE])?;
        self.less(time, lengths)
    }

    /// Splits the last axis into the cell's gates.
    fn gates(&mut self, cell: &Cell, x: Value) -> Result<Vec<Value>> {
        let axis = self.axis(x, -1)?;
        self.split(x, axis, &vec![self.dim(x, axis) / cell.gates(); cell.gates()])
    }

    fn one_minus(&mut self, x: Value) -> Result<Value> {
        let one = self.scalar_like(x, 1.0);
        self.sub(one, x)
    }

    fn clipped(&mut self, x: Value, limit: Option<f64>) -> Result<Value> {
        limit.map_or(Ok(x), |limit| self.clamp(x, -limit, limit))
    }

    fn gru_step(&mut self, cell: &Cell, gru: &Gru, driven: Value, hidden: Value) -> Result<Value> {
        let (driven, units) = (self.gates(cell, driven)?, self.dim(hidden, 1));
        // The product of `x` with the recurrent weights of some of the gates, for each of them.
        let fed_back = |b: &mut Self, x, first: usize, count: usize| {
            let weights = b.slice_axis(cell.recurrent, 0, units * first, units * count)?;
            let bias =
                gru.recurrent_bias.map(|bias| b.slice_axis(bias, 0, units * first, units * count)).transpose()?;
            let product = b.dense(x, weights, bias)?;
            b.split(product, 1, &vec![units; count])
        };
        let recurrent = fed_back(self, hidden, 0, if gru.linear_before_reset { 3 } else { 2 })?;
        let (update, reset) = (self.add(driven[0], recurrent[0])?, self.add(driven[1], recurrent[1])?);
        let (update, reset) = ((gru.gate)(self, update)?, (gru.gate)(self, reset)?);
        let recalled = if gru.linear_before_reset {
            self.mul(reset, recurrent[2])?
        } else {
            let hidden = self.mul(reset, hidden)?;
            fed_back(self, hidden, 2, 1)?[0]
        };
        let candidate = self.add(driven[2], recalled)?;
        let (candidate, share) = ((gru.candidate)(self, candidate)?, self.one_minus(update)?);
        let (new, kept) = (self.mul(share, candidate)?, self.mul(update, hidden)?);
        self.add(new, kept)
    }

    fn lstm_step(&mut self, cell: &Cell, lstm: &Lstm, driven: Value, state: &[Value]) -> Result<Vec<Value>> {
        let sums = if self.rank(cell.recurrent) == 1 {
            let repeated = self.tile(state[0], &[Expr::ONE, cell.gates().into()])?;
            let fed_back = self.mul(repeated, cell.recurrent)?;
            self.add(fed_back, driven)?
        } else {
            self.dense(state[0], cell.recurrent, Some(driven))?
        };
        let sums = self.gates(cell, sums)?;
        let gate = |b: &mut Self, position: usize, peephole: Option<Value>, memory, activation: Activation| {
            let mut sum = sums[position];
            if let Some(peephole) = peephole {
                let seen = b.mul(peephole, memory)?;
                sum = b.add(sum, seen)?;
            }
            let sum = lstm.norm.as_ref().map_or(Ok(sum), |norm| b.normalized_gate(cell, norm, position, sum))?;
            activation(b, sum)
        };
        let [to_input, to_forget, to_output] = lstm.peepholes;
        let peephole = if lstm.coupling == Coupling::InputFromForget { to_forget } else { to_input };
        let first = gate(self, 0, peephole, state[1], lstm.gate)?;
        let (input, forget) = match lstm.coupling {
            Coupling::None => (first, gate(self, 1, to_forget, state[1], lstm.gate)?),
            Coupling::InputFromForget => (self.one_minus(first)?, first),
            Coupling::ForgetFromInput => (first, self.one_minus(first)?),
        };
        let candidate = gate(self, cell.gates() - 2, None, state[1], lstm.candidate)?;
        let (kept, new) = (self.mul(forget, state[1])?, self.mul(input, candidate)?);
        let memory = self.add(kept, new)?;
        let memory = self.clipped(memory, lstm.cell_clip)?;
        let (output, shown) =
            (gate(self, cell.gates() - 1, to_output, memory, lstm.gate)?, (lstm.output)(self, memory)?);
        let mut hidden = self.mul(output, shown)?;
        if let Some(projection) = &lstm.projection {
            ensure!(self.rank(projection.weights) == 2, "a projection's weights must have rank 2");
            hidden = self.dense(hidden, projection.weights, projection.bias)?;
            hidden = self.clipped(hidden, projection.clip)?;
        }
        Ok(vec![hidden, memory])
    }

    fn normalized_gate(&mut self, cell: &Cell, norm: &GateNorm, position: usize, sum: Value) -> Result<Value> {
        let (normal, weights) = (self.layer_norm(sum, &[1], norm.epsilon)?, self.gates(cell, norm.weights)?);
        let scaled = self.mul(normal, weights[position])?;
        let Some(bias) = cell.bias else { return Ok(scaled) };
        let biases = self.gates(cell, bias)?;
        self.add(scaled, biases[position])
    }
}
