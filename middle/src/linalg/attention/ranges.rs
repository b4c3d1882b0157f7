//! Finds the keys that attention may skip, such as those in the future of a causal mask.
//!
//! A mask alone cannot prove that. A key under a fill of -10,000 still counts beside a low score, a row that is all
//! fill weighs every key alike, and a weight of 0 times a NaN value is NaN. So ops before the attention work it out as
//! the model runs, once for all heads: they bound each score by the largest elements of its query and its key, and take
//! those bounds through the mask. Skipping then never changes a result.

use super::{Attention, Mask};
use crate::expr::Guard;
use crate::linalg::{Body, BodyBuilder, Function, Node, NodeId, OpKind, TensorId, identity_map};
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::{DType, Expr, Index, TensorType};

/// With fewer, a kernel's blocks leave too little to skip. The estimate of an open size reaches both, so that cost
/// models do not take these ops for empty.
const FEWEST_QUERIES: i64 = 32;
const FEWEST_KEYS: i64 = 128;
/// Where this many multiplications share an element of the mask, the search costs little even if it finds nothing.
const MANY_PRODUCTS: i64 = 512;
/// A score this far below another of its row has a weight of exactly 0.
const NEGLIGIBLE: f32 = 104.0;
/// Nothing is skipped for a query or a key with a larger element, an infinity or a NaN.
const LARGEST: f32 = 1e12;

pub fn find_key_ranges(function: &mut Function) {
    let mut next_binder = crate::linalg::FIRST_BINDER;
    function.body.visit(&mut |op| {
        if let OpKind::Generic(body) = &op.kind {
            let bound = body.nodes().flat_map(|(_, node)| node.bound_indices());
            next_binder = bound.fold(next_binder, |next, index| next.max(index.id + 1));
        }
    });
    let mut finder = Finder { types: &mut function.types, next_binder, added: Vec::new() };
    function.body.insert_before(&mut |op| {
        if let OpKind::Attention(attention) = &mut op.kind {
            attention.key_ranges = finder.key_ranges(attention);
        }
        std::mem::take(&mut finder.added)
    });
}

struct Finder<'a> {
    types: &'a mut Vec<TensorType>,
    next_binder: u32,
    /// The ops that go before the attention at hand.
    added: Vec<(Body, TensorId)>,
}

impl Finder<'_> {
    fn key_ranges(&mut self, attention: &Attention) -> Option<TensorId> {
        let (mask, iterators) = (attention.mask.as_ref()?, attention.iterators(self.types));
        let ([batch, head, query, key], free) = (iterators, mask.body.free_indices());
        let is_square = |id: NodeId| [query, key].iter().all(|index| free[id.position()].contains(index));
        let [depth, width] = [attention.key, attention.value].map(|tensor| self.types[tensor.position()].shape[3]);
        let by_head = free[mask.body.root().position()].contains(&head);
        let (heads, sharing) = if by_head { (head.extent, Expr::ONE) } else { (Expr::ONE, head.extent) };
        let chooses =
            mask.body.nodes().any(|(_, node)| matches!(*node, Node::Select(condition, ..) if is_square(condition)));
        let is_cheap = is_square(mask.body.root()) && (sharing * (depth + width)).estimate() >= MANY_PRODUCTS;
        let reaches = |extent: Expr, fewest: i64| (extent + 1 - fewest).maximum(0).minimum(1);
        let is_used = reaches(query.extent, FEWEST_QUERIES).minimum(reaches(key.extent, FEWEST_KEYS));
        if !(chooses || is_cheap) || is_used == Expr::ZERO {
            return None;
        }

        let queries = self.generic(DType::F32, vec![batch.extent, is_used * query.extent], |finder, b, at| {
            let bits = finder.largest_bits(b, attention.query, at);
            capped(b, bits)
        });
        let keys = self.generic(DType::F32, vec![batch.extent, is_used * key.extent], |finder, b, at| {
            let [of_key, of_value] = [attention.key, attention.value].map(|tensor| finder.largest_bits(b, tensor, at));
            let infinity = b.constant(f32::INFINITY.to_bits() as i32);
            let is_finite = b.compare(CompareOp::Less, of_value, infinity);
            let bits = b.select(is_finite, of_key, of_value);
            capped(b, bits)
        });
        // Twice what exact arithmetic could reach leaves room for any rounding.
        let factor = (2.0 * depth.estimate() as f64 * attention.scale.to_f64().abs()) as f32;
        let bounds = Bounds { mask, iterators, queries, keys, factor };
        Some(self.generic(DType::I32, vec![batch.extent, heads, is_used * query.extent, 2.into()], |finder, b, at| {
            let (binder, row) = (finder.binder(key.extent), [at[0], at[1], at[2]]);
            let [from_end, from_start] =
                [key.extent - binder, Expr::from(binder) + 1].map(|n| b.index_value(n, DType::I32));
            let is_second = b.test(Guard::new([at[3] - 1]));
            let (count, none) = (b.select(is_second, from_start, from_end), b.constant(0));
            let is_negligible = bounds.is_negligible(b, row, binder.into());
            let count = b.select(is_negligible, none, count);
            b.reduce(ReduceOp::Max, vec![binder], count)
        }))
    }

    fn binder(&mut self, extent: Expr) -> Index {
        self.next_binder += 1;
        Index::new(self.next_binder - 1, extent)
    }

    fn generic(
        &mut self,
        dtype: DType,
        shape: Vec<Expr>,
        build: impl FnOnce(&mut Self, &mut BodyBuilder, &[Expr]) -> NodeId,
    ) -> TensorId {
        let body = Body::build(|b| build(self, b, &identity_map(&shape)));
        let result = TensorId::new(self.types.len());
        self.types.push(TensorType { dtype, shape });
        self.added.push((body, result));
        result
    }

    /// Of the magnitudes in all heads at a batch and a position. As integers, those of NaN are the largest of all.
    fn largest_bits(&mut self, b: &mut BodyBuilder, heads: TensorId, at: &[Expr]) -> NodeId {
        let [head, feature] = [1, 3].map(|axis| self.binder(self.types[heads.position()].shape[axis]));
        let element = b.read(heads, vec![at[0], head.into(), at[1], feature.into()], DType::F32);
        let (bits, without_sign) = (b.node(Node::Bitcast(element), DType::I32), b.constant(i32::MAX));
        let magnitude = b.binary(BinaryOp::And, bits, without_sign);
        b.reduce(ReduceOp::Max, vec![head, feature], magnitude)
    }
}

/// The float with these bits, or [`LARGEST`] if that is less.
fn capped(b: &mut BodyBuilder, bits: NodeId) -> NodeId {
    let largest = b.constant(LARGEST.to_bits() as i32);
    let bits = b.binary(BinaryOp::Min, bits, largest);
    b.node(Node::Bitcast(bits), DType::F32)
}

struct Bounds<'a> {
    mask: &'a Mask,
    iterators: [Index; 4],
    /// The largest magnitude of each query and of each key, by batch and position.
    queries: TensorId,
    keys: TensorId,
    /// From the product of those two to a bound on the score.
    factor: f32,
}

/// What is known of one masked score.
struct Score {
    /// Nothing else means anything unless this holds.
    is_bounded: NodeId,
    /// Whether it is minus infinity for sure. Otherwise it lies between the ends, which are in either order.
    is_hidden: NodeId,
    ends: [NodeId; 2],
}

impl Bounds<'_> {
    fn score(&self, b: &mut BodyBuilder, [batch, head, query]: [Expr; 3], key: Expr) -> Score {
        let sizes =
            [(self.queries, query), (self.keys, key)].map(|(sizes, at)| b.read(sizes, vec![batch, at], DType::F32));
        let (largest, factor) = (b.constant(LARGEST), b.constant(self.factor));
        let [first, second] = sizes.map(|size| b.compare(CompareOp::Less, size, largest));
        let reach = b.binary(BinaryOp::Mul, sizes[0], factor);
        let high = b.binary(BinaryOp::Mul, reach, sizes[1]);
        let low = b.unary(UnaryOp::Neg, high);

        let (body, hiding) = (&self.mask.body, self.mask.hiding());
        let at: Vec<(Index, Expr)> = self.iterators.into_iter().zip([batch, head, query, key]).collect();
        let masked = |b: &mut BodyBuilder, node: NodeId, score: NodeId| {
            b.graft(&body.part(node), &at, &mut |b, load, dtype| match load.source == self.mask.score {
                true => score,
                false => b.load(load, dtype),
            })
        };
        Score {
            is_bounded: b.binary(BinaryOp::And, first, second),
            is_hidden: match hiding {
                Some([is_hidden, _]) => masked(b, is_hidden, high),
                None => b.constant(false),
            },
            ends: [low, high].map(|score| masked(b, hiding.map_or(body.root(), |[_, score]| score), score)),
        }
    }

    /// Whether the key has no weight in the row, and a finite value.
    fn is_negligible(&self, b: &mut BodyBuilder, row: [Expr; 3], key: Expr) -> NodeId {
        let (least_greatest, gap) = (self.least_greatest(b, row), b.constant(NEGLIGIBLE));
        let (threshold, score) = (b.binary(BinaryOp::Sub, least_greatest, gap), self.score(b, row, key));
        let [low, high] = score.ends.map(|end| b.compare(CompareOp::Less, end, threshold));
        let is_below = if self.only_rises() { high } else { b.binary(BinaryOp::And, low, high) };
        let has_no_weight = b.binary(BinaryOp::Or, score.is_hidden, is_below);
        b.binary(BinaryOp::And, score.is_bounded, has_no_weight)
    }

    /// A lower bound on the row's greatest score, from the keys that masks leave: the first, and the query's own.
    fn least_greatest(&self, b: &mut BodyBuilder, row: [Expr; 3]) -> NodeId {
        let [.., queries, keys] = self.iterators.map(|index| index.extent);
        let own = (row[2] + keys - queries).maximum(0);
        [Expr::ZERO, own].into_iter().fold(b.constant(f32::MIN), |greatest, key| {
            let Score { is_bounded, is_hidden, ends } = self.score(b, row, key);
            let least = b.binary(BinaryOp::Min, ends[0], ends[1]);
            let raised = b.binary(BinaryOp::Max, least, greatest);
            let raised = b.select(is_hidden, greatest, raised);
            b.select(is_bounded, raised, greatest)
        })
    }

    /// Only a factor can turn scores around.
    fn only_rises(&self) -> bool {
        let body = &self.mask.body;
        let mut factors =
            body.nodes().filter(|(_, node)| matches!(node, Node::Binary(BinaryOp::Mul | BinaryOp::Div, ..)));
        !factors.any(|(id, _)| body.loads_beneath(id).any(|(_, load)| load.source == self.mask.score))
    }
}
