//! Integer sums over blocks of the depth, each of which is scaled and added to a total in floats.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index};

use crate::contraction::{Product, repeat_all};
use crate::decoded::{Decoded, Formula};
use crate::microkernel::{Accumulators, Place};

pub struct Blocks {
    pub total: NodeId,
    binders: Vec<Index>,
    /// What a block adds to the total.
    part: NodeId,
    /// What a block's sum starts from, and the node that the sum then stands for.
    start: Option<NodeId>,
    sum: NodeId,
    /// The scales and zero points of the columns.
    constants: Decoded,
}

impl Blocks {
    pub fn prepare(stage: &Stage, product: &Product, width: usize, program: &mut ProgramBuilder) -> Option<Self> {
        let (body, total) = (&stage.body, product.total?);
        let Node::Reduce { ref binders, value: part, .. } = *body.node(total) else { return None };
        let addend = |(id, node): (NodeId, &Node<_>)| match *node {
            Node::Binary(BinaryOp::Add, a, b) if a == product.sum || b == product.sum => {
                Some((Some(if a == product.sum { b } else { a }), id))
            }
            _ => None,
        };
        let (start, sum) = body.nodes().find_map(addend).unwrap_or((None, product.sum));
        let constants =
            Decoded::prepare(stage, product, &Formula::around(stage, part, product.sum, program), width, program);
        Some(Self { total, binders: binders.clone(), part, start, sum, constants })
    }

    /// A tile's totals. They lie on the stack, since its sums take the registers. `add` adds one block's products.
    pub fn totals(
        &self,
        b: &mut Builder,
        emitter: &Emitter,
        product: &Product,
        place: &Place,
        lanes: usize,
        add: &dyn Fn(&mut Builder, &Accumulators, &[Expr]),
    ) -> Accumulators {
        let (rows, vectors) = (place.rows.len(), place.columns.steps);
        let totals = b.scratch("totals", DType::F32, rows * vectors * lanes);
        let offset = |row: usize, vector: usize| Expr::from((row * vectors + vector) * lanes) + Index::lane(lanes);
        let total = |b: &mut Builder, row, vector| b.load(totals, offset(row, vector), &Guard::ALWAYS);
        let zero = b.constant(0f32);
        let zero = b.widen(zero, lanes);
        (0..rows * vectors).for_each(|at| b.store(totals, offset(0, at), &Guard::ALWAYS, zero));
        repeat_all(b, &self.binders, &[], &mut |b, block| {
            let point = |b: &mut Builder, row: usize, vector: usize| -> Point {
                self.constants.at(b, product, &place.rows[row].with_all(&self.binders, block), place.columns, vector)
            };
            let start = |b: &mut Builder, row, vector| -> Value {
                let start = match self.start {
                    Some(start) => {
                        let mut own = point(b, row, vector);
                        emitter.value(b, start, &mut own)
                    }
                    None => b.constant(0),
                };
                b.widen(start, lanes)
            };
            let sums = Accumulators::new(b, rows, vectors, start);
            add(b, &sums, block);
            sums.finish(b, |b, row, vector, sum| {
                let mut own = point(b, row, vector);
                own.set(self.sum, if product.dtype == DType::F32 { sum_of_halves(b, sum) } else { sum });
                let next = emitter.combine(b, ReduceOp::Sum, self.part, &mut own, |b| total(b, row, vector));
                b.store(totals, offset(row, vector), &Guard::ALWAYS, next);
            });
        });
        Accumulators::new(b, rows, vectors, total)
    }
}

/// Adds the two float16 of a word, in float32.
fn sum_of_halves(b: &mut Builder, word: Value) -> Value {
    let bits = b.constant(16);
    let [low, high] = [word, b.binary(BinaryOp::ShiftRight, word, bits)].map(|own| {
        let half = b.convert(own, DType::U16);
        let half = b.bitcast(half, DType::F16);
        b.convert(half, DType::F32)
    });
    b.binary(BinaryOp::Add, low, high)
}
