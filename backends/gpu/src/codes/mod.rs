//! Products whose weights are codes of a few bits, with scales. No kernel expands the whole matrix.
//!
//! Whatever the file's layout, codes are packed again: a word holds successive terms of one column, and the words of
//! neighbouring columns are neighbours. So a thread loads four columns' words at once, and they share its inputs.

mod formula;

use std::cell::RefCell;
use std::collections::HashMap;

use formula::Formula;
use tosac_middle::expr::{extents, flat_position, total_extent, unflatten};
use tosac_middle::linalg::{Body, BodyBuilder, Load, Node, NodeId};
use tosac_middle::program::{BufferId, PackedAxis};
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Contraction, Packing, ProgramBuilder, Stage, typical_stride};
use tosac_middle::{DType, Expr, Index, Tensor};

const WORD_BITS: usize = 32;
/// The most words of a column that a thread sums before it scales them.
const MOST_WORDS_IN_RUN: usize = 4;
/// The exponent field of 2^23, at which a float32's last place is 1.
const WHOLE_EXPONENT: usize = 150;
const FRACTION_BITS: i32 = 23;

/// The bytes, the places of a column's and of a term's codes there, and what the bytes mean.
type Source = (BufferId, [Vec<(i64, i64)>; 2], Vec<Vec<u8>>);

/// The words so far, since several products may share their weights.
#[derive(Default)]
pub(super) struct Store(RefCell<HashMap<Source, BufferId>>);

impl Store {
    /// If the stage is such a product: as a plain sum of products, which tiles take, and as a sum of scaled runs.
    pub fn forms_of(&self, stage: &Stage, program: &mut ProgramBuilder) -> Option<[Stage; 2]> {
        let contraction = Contraction::of(stage).filter(|own| own.batch.is_empty() && own.total.is_none())?;
        let (formula, mut contraction) = [contraction.clone(), contraction.transposed()]
            .into_iter()
            .find_map(|own| Some((Formula::of(&stage.body, own.right, program)?, own)))?;
        let input = stage.body.loads_beneath(contraction.left).next()?.1.index[0];
        contraction.depth.sort_by(|&a, &b| typical_stride(input, b).total_cmp(&typical_stride(input, a)));
        let terms = Terms::of(stage, &contraction, &formula)?;
        let words = self.words(stage, &contraction, &formula, program)?;
        let coded = Coded { stage, contraction: &contraction, formula: &formula, terms, words };
        Some([Coded::as_product, Coded::in_runs].map(|sum| coded.with_sum(sum, program)))
    }

    fn words(
        &self,
        stage: &Stage,
        contraction: &Contraction,
        formula: &Formula,
        program: &mut ProgramBuilder,
    ) -> Option<BufferId> {
        let (load, selector) = (stage.body.load(formula.bytes)?, flat_position(&formula.selectors));
        let start = load.index[0].at_origin(&[&contraction.columns[..], &contraction.depth].concat()).as_constant()?;
        let places = |indices: &[Index], start: i64| {
            let bytes = load.index[0].offsets(indices)?.into_iter().map(|own| start + own);
            Some(bytes.zip(selector.offsets(indices)?).collect::<Vec<_>>())
        };
        let places = [places(&contraction.columns, start)?, places(&contraction.depth, 0)?];
        let source = (load.source, places, formula.tables(&stage.body, program)?);
        if let Some(&words) = self.0.borrow().get(&source) {
            return Some(words);
        }
        let words = packed(program.as_constant(load.source)?.bytes(), &source, formula.bits);
        let words = program.constant(Tensor::from_vec(vec![words.len()], words).ok()?).buffer;
        if let Some((axes, flipped)) = as_whole_bytes(&source, formula.bits) {
            program.note_words(load.source, words, axes, flipped);
        }
        self.0.borrow_mut().insert(source, words);
        Some(words)
    }
}

fn packed(bytes: &[u8], (_, [columns, terms], tables): &Source, bits: usize) -> Vec<u32> {
    /// These columns' lines stay in the cache together.
    const BAND: usize = 64;
    let mut words = vec![0; columns.len() * terms.len() * bits / WORD_BITS];
    for (number, band) in columns.chunks(BAND).enumerate() {
        for (line, fields) in words.chunks_mut(columns.len()).zip(terms.chunks(WORD_BITS / bits)) {
            for (word, column) in line[number * BAND..].iter_mut().zip(band) {
                let code = |term: &(i64, i64)| {
                    tables[(column.1 + term.1) as usize][bytes[(column.0 + term.0) as usize] as usize]
                };
                *word = fields.iter().rev().fold(0, |word, term| word << bits | u32::from(code(term)));
            }
        }
    }
    words
}

/// If packing only moves bytes, and flips the same bits in each: their order in the words, and those bits.
fn as_whole_bytes((_, [columns, terms], tables): &Source, bits: usize) -> Option<(Vec<PackedAxis>, u8)> {
    let fields = terms.get(..8 / bits)?;
    let packed = |byte: u8| {
        let placed = |(field, term): (usize, &(i64, i64))| tables[term.1 as usize][usize::from(byte)] << (field * bits);
        fields.iter().enumerate().map(placed).fold(0, |all, code| all | code)
    };
    let (across, along) = (columns.get(1)?.0, terms.get(fields.len())?.0);
    let is_even = (0..).zip(columns).all(|(column, &own)| own == (column * across, 0))
        && (0..)
            .zip(terms.chunks(fields.len()))
            .all(|(byte, own)| own.iter().copied().eq(fields.iter().map(|field| (byte * along, field.1))))
        && (0..=u8::MAX).all(|byte| packed(byte) == byte ^ packed(0));
    let axis = |(extent, stride)| PackedAxis { extent, stride, column_step: 0 };
    let axes = [(terms.len() * bits / WORD_BITS, 4 * along), (columns.len(), across), (4, along)];
    is_even.then(|| (axes.map(axis).into(), packed(0)))
}

/// The depth as blocks that share a scale and a zero point, then runs of words, words, and their fields.
#[derive(Clone, Copy)]
struct Terms {
    block: Index,
    run: Index,
    word: Index,
    field: Index,
}

impl Terms {
    /// With the longest blocks that are whole words.
    fn of(stage: &Stage, contraction: &Contraction, formula: &Formula) -> Option<Self> {
        let (depth, fields) = (total_extent(&contraction.depth).as_usize()?, WORD_BITS / formula.bits);
        let parameters = formula.offsets.iter().map(|own| own.1).chain([formula.scale]);
        let expressions: Vec<Expr> = parameters.flat_map(|node| stage.body.part(node).expressions()).collect();
        let with_blocks = |blocks: usize| {
            let words = depth / blocks / fields;
            let in_run = (1..=MOST_WORDS_IN_RUN).rfind(|&own| words.is_multiple_of(own))?;
            let mut ids = stage.fresh_id()..;
            let [block, run, word, field] =
                [blocks, words / in_run, in_run, fields].map(|extent| Index::new(ids.next().unwrap_or(0), extent));
            let terms = Self { block, run, word, field };
            let values = terms.in_place_of(&contraction.depth);
            let varies = |own: &Expr| [run, word, field].iter().any(|&index| own.with_indices(&values).mentions(index));
            (!expressions.iter().any(varies)).then_some(terms)
        };
        (1..=depth / fields).filter(|blocks| depth.is_multiple_of(blocks * fields)).find_map(with_blocks)
    }

    fn all(self) -> [Index; 4] {
        [self.block, self.run, self.word, self.field]
    }

    fn in_place_of(self, depth: &[Index]) -> Vec<(Index, Expr)> {
        depth.iter().copied().zip(unflatten(flat_position(&self.all()), &extents(depth))).collect()
    }
}

struct Coded<'a> {
    stage: &'a Stage,
    contraction: &'a Contraction,
    formula: &'a Formula,
    terms: Terms,
    words: BufferId,
}

/// The parts of one term, in the body being built.
struct Term {
    input: NodeId,
    word: NodeId,
    zero_point: NodeId,
    scale: NodeId,
}

type Nodes = BodyBuilder<BufferId>;

impl Coded<'_> {
    /// The stage with what `sum` builds in place of its own.
    fn with_sum(&self, sum: fn(&Self, &mut Nodes, Term) -> NodeId, program: &mut ProgramBuilder) -> Stage {
        let body = Body::build(|b| {
            let term = self.term(b, program);
            let sum = sum(self, b, term);
            b.with_reduction(&self.stage.body, sum)
        });
        let mut stage = Stage { body, ..self.stage.clone() };
        stage.merge_indices();
        stage
    }

    fn term(&self, b: &mut Nodes, program: &mut ProgramBuilder) -> Term {
        let (Contraction { left, columns, depth, .. }, Terms { block, run, word, .. }) = (self.contraction, self.terms);
        let values = self.terms.in_place_of(depth);
        let input = b.graft(&self.stage.body.part(*left), &values, &mut Nodes::load);
        let word = b.read(self.words, vec![flat_position(&[&[block, run, word], &columns[..]].concat())], DType::U32);

        let order = [&[block], &columns[..]].concat();
        let mut columns_last = |b: &mut Nodes, load: Load<BufferId>, dtype| {
            let has_both = block.extent != Expr::ONE && order.iter().all(|&index| load.index[0].mentions(index));
            match has_both.then(|| Packing::WITHOUT_PANELS.rearrange(&load, &order, dtype, program)).flatten() {
                Some(packed) => b.read(packed, vec![flat_position(&order)], dtype),
                None => b.load(load, dtype),
            }
        };
        let mut parameter = |b: &mut Nodes, node: NodeId| {
            let own = b.graft(&self.stage.body.part(node), &values, &mut columns_last);
            b.convert(own, DType::F32)
        };
        let mut zero_point = b.constant(-self.formula.least as f32);
        for &(op, offset) in &self.formula.offsets {
            let offset = parameter(b, offset);
            zero_point = b.binary(if op == BinaryOp::Add { BinaryOp::Sub } else { BinaryOp::Add }, zero_point, offset);
        }
        Term { input, word, zero_point, scale: parameter(b, self.formula.scale) }
    }

    fn as_product(&self, b: &mut Nodes, Term { input, word, zero_point, scale }: Term) -> NodeId {
        let bits = self.formula.bits;
        let [shift, mask] = [Expr::from(self.terms.field) * bits, ((1 << bits) - 1).into()].map(|own| number(b, own));
        let shifted = b.binary(BinaryOp::ShiftRight, word, shift);
        let code = b.binary(BinaryOp::And, shifted, mask);
        let code = b.convert(code, DType::F32);
        let steps = b.binary(BinaryOp::Sub, code, zero_point);
        let weight = b.binary(BinaryOp::Mul, steps, scale);
        sum_of_products(b, &self.terms.all(), [input, weight])
    }

    /// One `or` makes a float of a field, where it lies in half a word: it sets that half's other bits, and the exponent
    /// at which the field's lowest bit is worth 1. That float is the mask's own plus the code, so a weight takes the
    /// `or`, a subtraction and a multiply-add.
    /// The fields' loop is unrolled, which makes all masks constants.
    fn in_runs(&self, b: &mut Nodes, Term { input, word, zero_point, scale }: Term) -> NodeId {
        let (Terms { block, run, word: in_run, field }, bits) = (self.terms, self.formula.bits);
        let lowest_bit = Expr::from(field) * bits;
        let (half, shift) = (lowest_bit / (WORD_BITS / 2) * (WORD_BITS / 2), lowest_bit % (WORD_BITS / 2));
        let [half, place, exponent] = [half, shift, Expr::from(WHOLE_EXPONENT) - shift].map(|own| number(b, own));
        let [own_bits, fraction_bits, low_half] =
            [(1 << bits) - 1, FRACTION_BITS, u16::MAX.into()].map(|own| number(b, own.into()));
        let own_bits = b.binary(BinaryOp::ShiftLeft, own_bits, place);
        let other_bits = b.binary(BinaryOp::Xor, low_half, own_bits);
        let exponent = b.binary(BinaryOp::ShiftLeft, exponent, fraction_bits);
        let half = b.binary(BinaryOp::ShiftRight, word, half);
        let (half, mask) = (b.binary(BinaryOp::And, half, low_half), b.binary(BinaryOp::Or, other_bits, exponent));
        let raised = b.binary(BinaryOp::Or, half, mask);
        let [raised, base] = [raised, mask].map(|own| b.node(Node::Bitcast(own), DType::F32));
        let steps = if self.formula.has_whole_offsets {
            let both = b.binary(BinaryOp::Add, base, zero_point);
            b.binary(BinaryOp::Sub, raised, both)
        } else {
            let code = b.binary(BinaryOp::Sub, raised, base);
            b.binary(BinaryOp::Sub, code, zero_point)
        };
        let unscaled = sum_of_products(b, &[in_run, field], [input, steps]);
        sum_of_products(b, &[block, run], [unscaled, scale])
    }
}

fn number(b: &mut Nodes, value: Expr) -> NodeId {
    let value = b.index_value(value, DType::I32);
    b.convert(value, DType::U32)
}

fn sum_of_products(b: &mut Nodes, binders: &[Index], [left, right]: [NodeId; 2]) -> NodeId {
    let product = b.binary(BinaryOp::Mul, left, right);
    b.reduce(ReduceOp::Sum, binders.into(), product)
}
