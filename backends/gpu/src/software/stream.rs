//! Reads weights ahead of the gathers that need them.
//!
//! A processor does not prefetch for gathers, so weights that come from memory arrive a few lines at a time, at a
//! quarter of its speed. Shaders have no prefetch either. A uniform load of each line does the same, if the driver
//! believes that its value is used.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Builder, Value, Variable};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{BinaryOp, CompareOp};
use tosac_middle::schedule::Point;
use tosac_middle::{DType, Expr};

const LINE_BYTES: usize = 64;
const AHEAD_BYTES: usize = 2048;

/// A packed constant that a vector of threads reads from end to end.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub buffer: BufferId,
    pub dtype: DType,
    /// In the stage's indices.
    pub offset: Expr,
    pub elements: usize,
    /// The elements of one step, for all the threads.
    pub step: usize,
    /// The elements in a word. Whole words are read, so that the gathers can be of words too.
    pub parts: usize,
}

pub(super) struct Reader {
    stream: Stream,
    seen: Variable,
}

impl Reader {
    pub fn new(b: &mut Builder, stream: Stream) -> Self {
        let zero = b.constant(0);
        Self { stream, seen: b.variable(zero) }
    }

    /// `first` is the first thread's first element in this step.
    pub fn read_ahead(&self, b: &mut Builder, first: &Point) {
        let Stream { buffer, dtype, offset, elements, step, parts } = self.stream;
        let (array, last) = (b.parameter(buffer, dtype, Access::Read), (elements - step) / parts);
        let ahead = (first.at(offset) + (AHEAD_BYTES / dtype.bytes()).next_multiple_of(step)) / parts;
        let start = b.let_index(ahead.minimum(last), (last + 1).into()) * parts;
        let offsets = (0..step).step_by(LINE_BYTES / dtype.bytes()).flat_map(|line| line..line + parts);
        let mut all = b.constant(0);
        for offset in offsets {
            let element = b.load(array, start + offset, &Guard::ALWAYS);
            let bits = b.bitcast(element, dtype.unsigned());
            let bits = b.convert(bits, DType::I32);
            all = b.binary(BinaryOp::Xor, all, bits);
        }
        let so_far = b.get(self.seen);
        let seen = b.binary(BinaryOp::Xor, so_far, all);
        b.set(self.seen, seen);
    }

    /// `result` again, by way of what was read: a group past the last of `groups` would give that instead.
    pub fn pretend_to_use(&self, b: &mut Builder, groups: Expr, result: Value) -> Value {
        let (group, groups) = (b.index_value(b.group(), DType::I32), b.index_value(groups, DType::I32));
        let (never, seen) = (b.compare(CompareOp::Equal, group, groups), b.get(self.seen));
        let seen = b.convert(seen, b.ty(result).dtype);
        b.select(never, seen, result)
    }
}
