//! Runs several stages by rows in one kernel, so that only a window of each tensor between them is in memory.
//!
//! A row is one value of a stage's outermost iterator. In each step every stage computes its next few rows, just
//! as many as the stage after it needs, and each window then slides by moving the rows that it keeps to its start.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Builder};
use tosac_middle::linalg::Load;
use tosac_middle::schedule::{Point, ProgramBuilder, Stage};
use tosac_middle::{Expr, Index, TensorType};

use super::layer::{Layer, Loop};
use crate::Cpu;

/// With fewer steps, the windows would be nearly as large as the tensors.
const FEWEST_STEPS: i64 = 3;

pub struct Chain<'a> {
    stages: &'a [Stage],
    /// For each stage.
    paces: Vec<Pace>,
    /// For each stage but the last.
    windows: Vec<Window>,
}

/// Step `t` computes the rows from `rows * t + ahead` on, where they exist. The last stage starts at step 0.
#[derive(Clone, Copy)]
struct Pace {
    rows: i64,
    ahead: i64,
}

/// At step `t`, it holds `length` elements of a tensor from `advance * t + start` on.
#[derive(Clone, Copy)]
struct Window {
    start: i64,
    length: i64,
    advance: i64,
}

/// How a stage's row `y` is read or written: at offsets from `stride * y + first` to `stride * y + last`.
#[derive(Clone, Copy, PartialEq)]
struct Reach {
    stride: i64,
    first: i64,
    last: i64,
}

impl Reach {
    fn of(offset: Expr, stage: &Stage) -> Option<Self> {
        // A single loop over a reduction's results has no rows to speak of.
        let has_rows = stage.iterators.len() > 1 || stage.body.reductions().next().is_none();
        let row = *stage.iterators.first().filter(|_| has_rows && stage.elements().as_constant().is_some())?;
        let stride = offset.stride(row)?.as_constant().filter(|&stride| stride > 0)?;
        let within = offset - Expr::from(row) * stride;
        Some(Self { stride, first: within.lower_bound()?, last: within.upper_bound()? })
    }

    /// The length of the producer's rows, and what the reader takes of them.
    fn between(producer: &Stage, reader: &Stage) -> Option<(i64, Self)> {
        let written = Self::of(producer.output_offset, producer)?;
        let loads = reader.body.loads().filter(|(_, load)| load.source == producer.output);
        let reads = loads.map(|(_, load)| Self::of(load.index[0], reader)).collect::<Option<Vec<_>>>()?;
        let (first, last) = (reads.iter().map(|own| own.first).min()?, reads.iter().map(|own| own.last).max()?);
        let is_regular = (written.first, written.last) == (0, written.stride - 1)
            && reads.iter().all(|own| own.stride == reads[0].stride)
            && reader.body.loads().all(|(_, load)| load.source != producer.output || load.lookups.is_empty());
        is_regular.then_some((written.stride, Self { first, last, ..reads[0] }))
    }
}

impl<'a> Chain<'a> {
    /// Each stage but the first must be the only reader of the one before it.
    pub fn new(stages: &'a [Stage]) -> Option<Self> {
        let [earlier @ .., last] = stages else { return None };
        // Stages take turns, so none may read what the last one writes.
        let reads_last = |stage: &Stage| stage.body.loads().any(|(_, load)| load.source == last.output);
        if earlier.is_empty() || earlier.iter().any(reads_last) {
            return None;
        }
        let links = stages.windows(2).map(|pair| Reach::between(&pair[0], &pair[1])).collect::<Option<Vec<_>>>()?;
        (1..=height(last) / FEWEST_STEPS).find_map(|rows| Self::at_pace(stages, &links, rows))
    }

    /// Works back from the last stage. It fails unless each step takes whole rows of every tensor.
    fn at_pace(stages: &'a [Stage], links: &[(i64, Reach)], rows: i64) -> Option<Self> {
        let (mut paces, mut windows) = (vec![Pace { rows, ahead: 0 }], Vec::new());
        for &(row, read) in links.iter().rev() {
            let reader = paces[0];
            let advance = Some(read.stride * reader.rows).filter(|advance| advance % row == 0)?;
            let end_row = (read.stride * (reader.ahead + reader.rows - 1) + read.last).div_euclid(row) + 1;
            let pace = Pace { rows: advance / row, ahead: end_row - advance / row };
            let start = (read.stride * reader.ahead + read.first).min(pace.ahead * row);
            paces.insert(0, pace);
            windows.insert(0, Window { start, length: end_row * row - start, advance });
        }
        Some(Self { stages, paces, windows })
    }

    pub fn dispatch(&self, cpu: &Cpu, program: &mut ProgramBuilder) {
        let early_steps = self.paces.iter().map(|pace| -(-pace.ahead).div_euclid(pace.rows)).max().unwrap_or(0);
        let last = self.stages.len() - 1;
        let steps = Expr::from(height(&self.stages[last])).ceil_div(self.paces[last].rows) + early_steps;
        let step = Index::new(self.stages.iter().map(Stage::fresh_id).max().unwrap_or(0), steps);
        let stages = self.through_windows(Expr::from(step) - early_steps, program);
        let layers: Vec<Layer> = stages.iter().map(|stage| Layer::new(stage, cpu, program)).collect();

        let mut b = Builder::new(Expr::ONE, 1);
        let arrays: Vec<_> =
            stages[..last].iter().map(|stage| b.parameter(stage.output, stage.dtype(), Access::ReadWrite)).collect();
        b.repeat(steps, |b, number| {
            for (layer, pace) in layers.iter().zip(&self.paces) {
                let mut loops = layer.loops();
                let (index, first) = (loops[0].index, (number - early_steps) * pace.rows + pace.ahead);
                let [start, end] = [first, first + pace.rows].map(|row| row.maximum(0).minimum(index.extent));
                loops[0] = Loop { index, start, count: end - start };
                layer.emit(b, &loops, Point::default().with(step, number));
            }
            for (&array, window) in arrays.iter().zip(&self.windows) {
                b.repeat((window.length - window.advance).into(), |b, position| {
                    let kept = b.load(array, position + window.advance, &Guard::ALWAYS);
                    b.store(array, position, &Guard::ALWAYS, kept);
                });
            }
        });
        program.dispatch(b);
    }

    /// The stages with windows in place of the tensors between them.
    fn through_windows(&self, step: Expr, program: &mut ProgramBuilder) -> Vec<Stage> {
        let mut stages = self.stages.to_vec();
        for (at, window) in self.windows.iter().enumerate() {
            let buffer = program.temporary(&TensorType::new(stages[at].dtype(), [window.length])).buffer;
            let (tensor, start) =
                (std::mem::replace(&mut stages[at].output, buffer), step * window.advance + window.start);
            stages[at].output_offset = stages[at].output_offset - start;
            stages[at + 1].body = stages[at + 1].body.map_loads(|body, load, dtype| match load.source == tensor {
                true => body.load(Load { source: buffer, index: vec![load.index[0] - start], ..load }, dtype),
                false => body.load(load, dtype),
            });
        }
        stages
    }
}

fn height(stage: &Stage) -> i64 {
    stage.iterators[0].extent.constant_term()
}
