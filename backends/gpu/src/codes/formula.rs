//! Recognises a factor as `scale * (code - zero point)`, where each code is a few bits of a constant byte.

use tosac_middle::expr::total_extent;
use tosac_middle::linalg::{Body, Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::range::Range;
use tosac_middle::scalar::{BinaryOp, CompareOp};
use tosac_middle::schedule::ProgramBuilder;
use tosac_middle::{DType, Index, Scalar};

/// A field's float may be near 513 with a last place of 2^-14, which it keeps only below 1,024.
const GREATEST_ZERO_POINT: f64 = 500.0;

pub(super) struct Formula {
    /// The load of the bytes.
    pub bytes: NodeId,
    /// An integer of `bits` bits, once `least` is taken off.
    code: NodeId,
    pub least: i64,
    pub bits: usize,
    /// What is added to the code or subtracted from it, in order.
    pub offsets: Vec<(BinaryOp, NodeId)>,
    /// Whether those and `least` add up to a small whole number.
    pub has_whole_offsets: bool,
    pub scale: NodeId,
    /// The indices that choose a byte's field.
    pub selectors: Vec<Index>,
}

impl Formula {
    pub fn of(body: &Body<BufferId>, factor: NodeId, program: &ProgramBuilder) -> Option<Self> {
        let Node::Binary(BinaryOp::Mul, a, b) = *body.node(factor) else { return None };
        let (free, ranges) = (body.free_indices(), body.ranges());
        let loads: Vec<_> = body.loads_beneath(factor).collect();
        let are_plain = loads.iter().all(|(_, load)| load.is_plain() && program.as_constant(load.source).is_some());
        let of_bytes = loads.iter().filter(|(id, _)| matches!(body.dtype(*id), DType::U8 | DType::I8));
        let &(bytes, _) = of_bytes.max_by_key(|(_, load)| program.bytes(load.source).estimate())?;
        if !are_plain || body.dtype(factor) != DType::F32 {
            return None;
        }
        let varies = |node: NodeId| body.beneath(node)[bytes.position()];
        let (mut code, scale) = [(a, b), (b, a)].into_iter().find(|&(steps, scale)| varies(steps) && !varies(scale))?;
        let mut offsets = Vec::new();
        loop {
            let (dtype, range) = (body.dtype(code), ranges[code.position()]);
            let is_exact = |operand: NodeId| dtype == DType::F32 || ranges[operand.position()].fits(dtype);
            code = match *body.node(code) {
                Node::Convert(own) if body.dtype(own).is_integer() && is_exact(own) => own,
                Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), own, offset)
                    if !varies(offset) && (dtype == DType::F32 || range != Range::of(dtype)) =>
                {
                    offsets.insert(0, (op, offset));
                    own
                }
                _ => break,
            };
        }
        let Range { low, high } = ranges[code.position()];
        let bits = [2, 4, 8].into_iter().find(|bits| body.dtype(code).is_integer() && high - low < 1 << bits)?;
        let others = body.loads_beneath(code).filter(|&(id, _)| id != bytes);
        let mut selectors: Vec<Index> = others.flat_map(|(id, _)| free[id.position()].clone()).collect();
        selectors.sort();
        selectors.dedup();
        let magnitudes = offsets.iter().map(|&(_, offset)| whole_magnitude(body, &ranges, offset, program));
        let has_whole_offsets = magnitudes.sum::<f64>() + low.abs() as f64 <= GREATEST_ZERO_POINT;
        let formula = Self { bytes, code, least: low as i64, bits, offsets, has_whole_offsets, scale, selectors };
        total_extent(&formula.selectors).is_at_most(8).then_some(formula)
    }

    /// For each value of the selectors, each byte's code less the least.
    pub fn tables(&self, body: &Body<BufferId>, program: &ProgramBuilder) -> Option<Vec<Vec<u8>>> {
        let (part, source) = (body.part(self.code), body.load(self.bytes)?.source);
        let table = |selected: usize| {
            let mut constants = Vec::new();
            for (id, load) in part.loads().filter(|(_, load)| load.source != source) {
                let start = load.index[0].at_origin(&self.selectors).as_constant()?;
                let position = start + load.index[0].offsets(&self.selectors)?[selected];
                constants.push((id, program.as_constant(load.source)?.at(position as usize).to_i64()));
            }
            let code = |byte: i64| {
                let loaded = |id| constants.iter().find(|own| own.0 == id).map_or(byte, |own| own.1);
                Some((evaluate(&part, loaded)? - self.least) as u8)
            };
            (0..256).map(code).collect()
        };
        let reads_once = part.loads().filter(|(_, load)| load.source == source).count() == 1;
        (0..total_extent(&self.selectors).as_usize().filter(|_| reads_once)?).map(table).collect()
    }
}

/// A bound on a node's magnitude, which is infinite unless all its values are whole.
fn whole_magnitude(body: &Body<BufferId>, ranges: &[Range], node: NodeId, program: &ProgramBuilder) -> f64 {
    let of = |value: Scalar| if value.to_f64().fract() == 0.0 { value.to_f64().abs() } else { f64::INFINITY };
    let Range { low, high } = ranges[node.position()];
    let by_range = if body.dtype(node).is_integer() { low.abs().max(high.abs()) as f64 } else { f64::INFINITY };
    match *body.node(node) {
        _ if by_range <= f64::from(u8::MAX) => by_range,
        Node::Const(value) => of(value),
        Node::Load(ref load) => {
            program.as_constant(load.source).map_or(by_range, |all| all.scalars().map(of).fold(0.0, f64::max))
        }
        // A conversion to an unsigned type may wrap.
        Node::Convert(source) if body.dtype(node).is_float() => whole_magnitude(body, ranges, source, program),
        _ => by_range,
    }
}

/// The result of a body that only picks bits out of narrow integers.
fn evaluate(body: &Body<BufferId>, loaded: impl Fn(NodeId) -> i64) -> Option<i64> {
    let mut values: Vec<i64> = Vec::new();
    for (id, node) in body.nodes() {
        let (dtype, of) = (body.dtype(id), |operand: NodeId| values[operand.position()]);
        let value = match *node {
            _ if dtype.is_float() || dtype.bytes() > 4 => return None,
            Node::Const(value) => value.to_i64(),
            Node::Load(_) => loaded(id),
            Node::Convert(a) => of(a),
            Node::Binary(BinaryOp::Add, a, b) => of(a) + of(b),
            Node::Binary(BinaryOp::Sub, a, b) => of(a) - of(b),
            Node::Binary(BinaryOp::And, a, b) => of(a) & of(b),
            Node::Binary(BinaryOp::Min, a, b) => of(a).min(of(b)),
            Node::Binary(BinaryOp::ShiftRight, a, b) => of(a).checked_shr(of(b).try_into().ok()?)?,
            Node::Compare(CompareOp::LessEqual, a, b) => (of(a) <= of(b)).into(),
            Node::Select(condition, a, b) => of(if of(condition) != 0 { a } else { b }),
            _ => return None,
        };
        values.push(Scalar::from_i64(dtype, value).to_i64());
    }
    values.pop()
}
