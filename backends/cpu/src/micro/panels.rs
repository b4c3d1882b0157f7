//! The weights of some columns, followed by all else that those columns need, so that one pointer reaches it.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Builder, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::program::BufferId;
use tosac_middle::range::Range;
use tosac_middle::schedule::{Point, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index, Tensor};

use crate::column_constants::{bias, of_lines};

/// A product's constant factor, as it is stored.
pub struct Weights {
    /// A line for each group and column, of a term for each point of the depth.
    pub lines: Vec<Vec<i32>>,
    pub dtype: DType,
    pub zero_point: i32,
}

impl Weights {
    /// Only of bytes.
    pub fn of(
        stage: &Stage,
        factor: NodeId,
        lines: &[Index],
        depth: &[Index],
        program: &ProgramBuilder,
    ) -> Option<Self> {
        let (load, zero_point) = (stage.body.plain_load(factor)?, stage.body.factor(factor)?.zero_point);
        let (source, offset) = (program.as_constant(load.source)?, load.index[0]);
        let origin = offset.at_origin(&[lines, depth].concat()).as_constant()?;
        let (firsts, terms) = (offset.offsets(lines)?, offset.offsets(depth)?);
        let line = |first: &i64| {
            terms.iter().map(|term| source.at((origin + first + term) as usize).to_i64() as i32).collect()
        };
        let is_byte = matches!(source.dtype(), DType::I8 | DType::U8)
            && Range { low: zero_point.into(), high: zero_point.into() }.fits(source.dtype());
        is_byte.then(|| Self {
            lines: firsts.iter().map(line).collect(),
            dtype: source.dtype(),
            zero_point: zero_point as i32,
        })
    }
}

pub struct Panels {
    buffer: BufferId,
    width: usize,
    /// In one panel.
    weight_words: usize,
    /// The sum, and the node that its start makes it stand for.
    results: [NodeId; 2],
    /// The loads that follow the starts.
    constants: Vec<NodeId>,
}

/// What [`Panels`] are made of.
pub struct Columns<'a> {
    pub sum: NodeId,
    /// The indices of the groups, and last that of the columns.
    pub lines: &'a [Index],
    /// How many columns a panel has, and how many words of one stay together.
    pub width: usize,
    pub together: usize,
    /// For each line: its words, and what its sum starts from beside the bias.
    pub words: Vec<(Vec<i32>, i32)>,
}

impl Panels {
    pub fn pack(stage: &Stage, columns: Columns, program: &mut ProgramBuilder) -> Option<Self> {
        let Columns { sum, lines, width, together, words } = columns;
        let (column, bias) = (*lines.last()?, bias(stage, sum, lines, program));
        let result = bias.as_ref().map_or(sum, |&(biased, _)| biased);
        let is_used =
            |id: NodeId| stage.body.nodes().any(|(user, node)| user != result && node.operands().contains(&id));
        let by_column = stage.body.loads().filter(|&(id, load)| load.index[0].mentions(column) && is_used(id));
        let constants: Vec<_> =
            by_column.filter_map(|(id, _)| Some((id, of_lines(stage, id, lines, program)?))).collect();

        let (count, length, mut packed) = (column.extent.as_usize()?, words.first()?.0.len(), Vec::new());
        for first in (0..words.len()).step_by(count).flat_map(|group| (group..group + count).step_by(width)) {
            // The last column fills a group's last panel.
            let own = (first..first + width).map(|line| line.min(first / count * count + count - 1));
            for at in (0..length).step_by(together) {
                packed.extend(own.clone().flat_map(|line| &words[line].0[at..at + together]));
            }
            packed
                .extend(own.clone().map(|line| bias.as_ref().map_or(0, |own| own.1[line]).wrapping_add(words[line].1)));
            packed.extend(constants.iter().flat_map(|(_, values)| own.clone().map(|line| values[line])));
        }
        let buffer = program.constant(Tensor::from_vec(vec![packed.len()], packed).ok()?).buffer;
        let constants = constants.into_iter().map(|(id, _)| id).collect();
        Some(Self { buffer, width, weight_words: length * width, results: [sum, result], constants })
    }

    /// In words, for each column.
    pub fn length(&self) -> usize {
        self.weight_words / self.width + 1 + self.constants.len()
    }

    pub fn word(&self, b: &mut Builder, offset: Expr) -> Value {
        let array = b.parameter(self.buffer, DType::I32, Access::Read);
        b.load(array, offset, &Guard::ALWAYS)
    }

    /// What the sum of a panel's `column` starts from.
    pub fn start(&self, b: &mut Builder, panel: Expr, column: Expr) -> Value {
        self.word(b, panel + self.weight_words + column)
    }

    /// The point, with its sum and its column's constants.
    pub fn finish(&self, b: &mut Builder, mut point: Point, panel: Expr, column: Expr, sum: Value) -> Point {
        self.results.iter().for_each(|&node| point.set(node, sum));
        for (line, &node) in (1..).zip(&self.constants) {
            point.set(node, self.word(b, panel + self.weight_words + self.width * line + column));
        }
        point
    }
}

/// The word that has the low bits of each of two or four integers.
pub fn word_of<const PARTS: usize>(parts: [i32; PARTS]) -> i32 {
    let bits = 32 / PARTS;
    parts.into_iter().rev().fold(0, |word, part| word << bits | part & ((1 << bits) - 1))
}
