//! A depthwise convolution on the DSP instructions, four channels at a time.
//!
//! A word of bytes is widened less the value that pads it, so a tap in the padding adds nothing and is skipped.

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, Builder, DotOp, Variable};
use tosac_middle::linalg::{Load, Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Contraction, Emitter, Point, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index};

use super::layer::Loop;
use super::panels::{Columns, Panels, Weights, word_of};

const CHANNELS: usize = 4;
/// A larger window's rows are a loop.
const UNROLLED_TAPS: usize = 9;
const WIDEST: usize = 16;

pub struct Depthwise {
    input: Load<BufferId>,
    dtype: DType,
    fill: i32,
    taps: Vec<Index>,
    /// Each tap has two words of two weights, for the parts of the input's two.
    panels: Panels,
}

impl Depthwise {
    pub fn prepare(stage: &Stage, program: &mut ProgramBuilder) -> Option<Self> {
        let Contraction { sum, left, right, batch, columns, depth: taps, .. } = Contraction::of(stage)?;
        let (&channel, &Node::Convert(element)) = (stage.iterators.last()?, stage.body.node(left)) else { return None };
        let ((input, fill), dtype) = (padded(stage, element)?, stage.body.dtype(element));
        let suits = (batch == [channel] && columns.is_empty() && stage.body.dtype(sum) == DType::I32)
            && (matches!(dtype, DType::I8 | DType::U8) || (dtype, fill) == (DType::I16, 0))
            && (input.index[0].stride(channel) == Some(Expr::ONE) && !input.guard.mentions(channel))
            && channel.extent.exact_div(CHANNELS).is_some()
            && taps.last()?.extent.is_at_most(WIDEST);
        let Weights { lines, zero_point, .. } = suits.then(|| Weights::of(stage, right, &batch, &taps, program))??;
        let words = |line: usize| {
            let pair = pairs(dtype)[line % 2].map(|channel| &lines[line / CHANNELS * CHANNELS + channel]);
            let words = (0..lines[line].len()).map(|tap| word_of(pair.map(|weights| weights[tap] - zero_point)));
            let of_fill = lines[line].iter().fold(0i32, |sum, weight| sum.wrapping_add((weight - zero_point) * fill));
            // A panel's first two columns hold the words of its even taps, and the other two those of the odd ones.
            let mut words: Vec<i32> = words.skip(line / 2 % 2).step_by(2).collect();
            words.resize(lines[line].len().div_ceil(2), 0);
            (words, of_fill)
        };
        let words = (0..lines.len()).map(words).collect();
        let panels = Panels::pack(stage, Columns { sum, lines: &batch, width: CHANNELS, together: 1, words }, program)?;
        Some(Self { input: input.clone(), dtype, fill, taps, panels })
    }

    pub fn emit(&self, b: &mut Builder, emitter: &Emitter, channels: Loop, pixel: &Point) {
        channels.tiles(b, CHANNELS, &mut |b, first, _| {
            let (panel, point) = (first * self.panels.length(), pixel.with(channels.index, first));
            let start = |channel: usize| {
                let start = self.panels.start(b, panel, channel.into());
                b.variable(start)
            };
            let sums: Vec<Variable> = (0..CHANNELS).map(start).collect();
            self.add_taps(b, &sums, panel, &point, &self.taps);
            for (channel, &sum) in sums.iter().enumerate() {
                let (point, sum) = (pixel.with(channels.index, first + channel), b.get(sum));
                let point = self.panels.finish(b, point, panel, channel.into(), sum);
                emitter.store(b, &mut [point]);
            }
        });
    }

    /// Each condition of the padding is tested as soon as the taps that are `left` have no say in it.
    fn add_taps(&self, b: &mut Builder, sums: &[Variable], panel: Expr, point: &Point, left: &[Index]) {
        let decided = self.input.guard.conditions().iter().filter(|own| !left.iter().any(|&tap| own.mentions(tap)));
        b.when(&Guard::new(decided.map(|&own| point.at(own))), |b| {
            let [tap, inner @ ..] = left else { return self.add_tap(b, sums, panel, point) };
            let add = |b: &mut Builder, at: Expr| self.add_taps(b, sums, panel, &point.with(*tap, at), inner);
            match inner.is_empty() || total_extent(left).is_at_most(UNROLLED_TAPS) {
                true => (0..tap.extent.typical_count()).for_each(|at| add(b, at.into())),
                false => b.repeat(tap.extent, add),
            }
        });
    }

    fn add_tap(&self, b: &mut Builder, sums: &[Variable], panel: Expr, point: &Point) {
        let (array, offset) = (b.parameter(self.input.source, self.dtype, Access::Read), point.at(self.input.index[0]));
        let halves = if self.dtype == DType::I16 {
            [0, 2].map(|part| b.load_word(array, offset + part, 2))
        } else {
            let word = b.load_word(array, offset, CHANNELS);
            b.widen_bytes(word, self.dtype, self.fill)
        };
        let weights = [0, 1].map(|word| self.panels.word(b, panel + point.at(flat_position(&self.taps)) * 2 + word));
        for ((half, weights), pair) in halves.into_iter().zip(weights).zip(pairs(self.dtype)) {
            for (op, channel) in [DotOp::I16First, DotOp::I16Second].into_iter().zip(pair) {
                b.modify(sums[channel], |b, sum| b.dot(op, half, weights, sum));
            }
        }
    }
}

/// The channels in each of the two words that four elements of this type become.
fn pairs(dtype: DType) -> [[usize; 2]; 2] {
    if dtype == DType::I16 { [[0, 1], [2, 3]] } else { [[0, 2], [1, 3]] }
}

/// The load that an element is, and the value that it has where the load's guard fails.
fn padded(stage: &Stage, element: NodeId) -> Option<(&Load<BufferId>, i32)> {
    let body = &stage.body;
    let (load, fill) = match *body.node(element) {
        Node::Select(inside, load, fill) => match (body.node(inside), body.load(load)?, body.node(fill)) {
            (Node::Test(guard), load, Node::Const(fill)) if *guard == load.guard => (load, fill.to_i64() as i32),
            _ => return None,
        },
        _ => (body.load(element)?, 0),
    };
    load.lookups.is_empty().then_some((load, fill))
}
