//! The integer LSTMs.
//!
//! TensorFlow Lite Micro runs the plain sequence LSTM. LiteRT, whose kernel rounds in other ways, runs the rest.

mod gates;
mod litert;
mod micro;

use tosac_middle::tosa::{Builder, Loop, Step, Value, ops};
use tosac_middle::{Expr, Result, ensure};

use super::format::Format;
use crate::file::options::{Lstm, SequenceLstm};
use crate::node::Node;
use crate::ops::Lowering::Many;
use crate::ops::Table;
use crate::ops::elementwise::TANH;

pub const OPERATORS: Table = &[("LSTM", Many(lstm)), ("UNIDIRECTIONAL_SEQUENCE_LSTM", Many(sequence_lstm))];

/// Where the inputs are. A list has one each for the input, forget, candidate and output gates, in that order.
const WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
/// The candidate has none.
const PEEPHOLES: usize = 9;
const BIASES: usize = 12;
/// Its weights, and then its bias.
const PROJECTION: usize = 16;
const HIDDEN: usize = 18;
const CELL: usize = 19;
const NORM_WEIGHTS: usize = 20;

/// The scales, as powers of two, of what goes into a gate and of what comes out.
const GATE_INPUT: i32 = -12;
const GATE_OUTPUT: i32 = -15;

/// What both kernels read.
#[derive(Clone, Copy)]
struct Settings {
    input: Format,
    hidden: Format,
    cell: Format,
    cell_clip: f32,
    projection_clip: f32,
}

trait Kernel {
    /// What the inputs of all steps add to the gates.
    fn weigh_inputs(&self, b: &mut Builder, x: Value) -> Result<Value>;

    /// The hidden and the cell state after a step.
    fn step(&self, b: &mut Builder, from_input: Value, state: [Value; 2]) -> Result<[Value; 2]>;
}

impl Settings {
    fn read(b: &Builder, n: &Node, activation: i8, [cell_clip, projection_clip]: [f32; 2]) -> Result<Self> {
        ensure!(activation == TANH, "an integer LSTM must have the activation TANH");
        let ((_, input), (_, hidden), (_, cell)) = (n.quantized(b, 0)?, n.quantized(b, HIDDEN)?, n.quantized(b, CELL)?);
        ensure!(cell.is_16_bit(), "its cell state must have 16 bits");
        Ok(Self { input, hidden, cell, cell_clip, projection_clip })
    }

    /// The cell's scale, as a power of two.
    fn cell_power(self) -> i32 {
        self.cell.scale.log2().round() as i32
    }
}

fn lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let o: Lstm = n.options()?;
    ensure!(o.kernel == 0, "only the full LSTM kernel is supported");
    let settings = Settings::read(b, n, o.activation, [o.cell_clip, o.projection_clip])?;
    let kernel = litert::Cell::read(b, n, settings)?;
    run(b, n, &kernel, 0)
}

fn sequence_lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let o: SequenceLstm = n.options()?;
    ensure!(!o.diagonal, "an integer LSTM cannot have diagonal recurrent weights");
    let settings = Settings::read(b, n, o.activation, [o.cell_clip, o.projection_clip])?;
    let mut extras = (PEEPHOLES..BIASES).chain(PROJECTION..HIDDEN).chain(NORM_WEIGHTS..NORM_WEIGHTS + 4);
    let kernel: Box<dyn Kernel> = match n.has(WEIGHTS) && !extras.any(|position| n.has(position)) {
        true => Box::new(micro::Cell::read(b, n, settings)?),
        false => Box::new(litert::Cell::read(b, n, settings)?),
    };
    run(b, n, &*kernel, usize::from(!o.time_major))
}

/// An input of rank 2 is a single step.
fn run(b: &mut Builder, n: &mut Node, kernel: &dyn Kernel, time_axis: usize) -> Result<Vec<Value>> {
    let is_step = b.rank(n.input(0)?) == 2;
    let x = if is_step { b.unsqueeze(n.input(0)?, 0)? } else { b.move_axis(n.ranked::<3>(b, 0)?.0, time_axis, 0)? };
    let from_inputs = kernel.weigh_inputs(b, x)?;
    let rows = [b.dim(x, 1), Expr::from(-1)];
    let carried =
        [ops::reshape_inferring(b, n.input(HIDDEN)?, &rows)?, ops::reshape_inferring(b, n.input(CELL)?, &rows)?];
    let steps = Loop { limit: b.dim(x, 0), carried: &carried, running: None };
    let result = ops::counted_loop(b, &steps, |b, step, state| {
        let from_input = ops::row(b, from_inputs, step)?;
        let next = kernel.step(b, from_input, [state[0], state[1]])?;
        Ok(Step { carried: next.into(), stacked: vec![next[0]], running: None })
    })?;
    [HIDDEN, CELL].into_iter().zip(result.carried).try_for_each(|(position, value)| n.update(b, position, value))?;
    Ok(vec![if is_step { b.squeeze(result.stacked[0], 0)? } else { b.move_axis(result.stacked[0], 0, time_axis)? }])
}
