//! How far a kernel's writes run ahead of its reads, which says how an output may lie over an input.
//!
//! The kernel's loops are followed in order, with a range of values for each index. Every guard is taken to
//! hold and both sides of every branch to run, so the answer errs only towards a greater distance.

use crate::Expr;
use crate::expr::Atom;
use crate::kernel::{Address, ArrayId, Inst, Kernel, Stmt};

/// Loops are followed in about this many pieces. Within one, all writes count as coming before all reads.
const PIECES: i64 = 256;

/// Inclusive.
#[derive(Clone, Copy)]
struct Range(i64, i64);

/// The least number of bytes by which `input` must start after `output` for no read to meet an earlier write.
/// `None` if the order of accesses is not known.
pub(super) fn lead(kernel: &Kernel, input: ArrayId, output: ArrayId) -> Option<u64> {
    if kernel.group.extent != Expr::ONE || kernel.thread.extent != Expr::ONE {
        return None;
    }
    // A C compiler may reorder accesses of different types, unless one is of bytes.
    let [read, written] = [input, output].map(|array| kernel.array(array).dtype);
    if read != written && read.bytes() > 1 && written.bytes() > 1 {
        return None;
    }
    let mut walk = Walk { kernel, input, output, indices: Vec::new(), written_end: 0, lead: 0 };
    let body = walk.skeleton(&kernel.body);
    walk.block(&body, Some(PIECES))?;
    Some(walk.lead as u64)
}

/// What of a kernel bears on the two arrays.
enum Event {
    Read(Expr),
    Write(Expr),
    Define(u32, Expr),
    Loop(u32, Expr, Expr, Vec<Event>),
}

struct Walk<'a> {
    kernel: &'a Kernel,
    input: ArrayId,
    output: ArrayId,
    /// By id. Any other index may have every value of its extent.
    indices: Vec<Option<Range>>,
    /// In bytes: nothing from here on has been written yet.
    written_end: i64,
    lead: i64,
}

impl Walk<'_> {
    fn skeleton(&self, block: &[Stmt]) -> Vec<Event> {
        let mut events = Vec::new();
        for stmt in block {
            match *stmt {
                Stmt::Let(
                    _,
                    Inst::Load(Address { array, offset, .. })
                    | Inst::LoadWord(array, offset, _)
                    | Inst::LoadHalf(array, offset)
                    | Inst::Lookup { array, start: offset, .. },
                ) if array == self.input => events.push(Event::Read(offset)),
                Stmt::Store(Address { array, offset, .. }, _) if array == self.output => {
                    events.push(Event::Write(offset))
                }
                Stmt::LetIndex(index, value) => events.push(Event::Define(index.id, value)),
                Stmt::For { index, start, end, ref body } => {
                    let body = self.skeleton(body);
                    if body.iter().any(|event| !matches!(event, Event::Define(..))) {
                        events.push(Event::Loop(index.id, start, end, body));
                    }
                }
                Stmt::If { ref then_body, ref else_body, .. } => {
                    events.extend([then_body, else_body].into_iter().flat_map(|side| self.skeleton(side)))
                }
                _ => {}
            }
        }
        events
    }

    /// `pieces` is `None` within a piece of several passes, where order no longer counts.
    fn block(&mut self, events: &[Event], pieces: Option<i64>) -> Option<()> {
        let [read_bytes, written_bytes] =
            [self.input, self.output].map(|array| self.kernel.array(array).dtype.bytes() as i64);
        for event in events {
            match *event {
                Event::Read(offset) => {
                    let first = self.range(offset)?.0.max(0).checked_mul(read_bytes)?;
                    self.lead = self.lead.max(self.written_end - first);
                }
                Event::Write(offset) => {
                    let end = self.range(offset)?.1.checked_add(1)?.checked_mul(written_bytes)?;
                    self.written_end = self.written_end.max(end);
                }
                Event::Define(index, value) => self.define(index, self.range(value)?),
                Event::Loop(index, start, end, ref body) => {
                    let passes = Range(self.range(start)?.0, self.range(end)?.1.checked_sub(1)?);
                    self.repeat(index, passes, body, pieces)?;
                }
            }
        }
        Some(())
    }

    fn repeat(&mut self, index: u32, Range(first, last): Range, body: &[Event], pieces: Option<i64>) -> Option<()> {
        if last < first {
            return Some(());
        }
        let Some(pieces) = pieces else {
            self.define(index, Range(first, last));
            return self.block(body, None);
        };
        let passes = last.checked_sub(first)?.checked_add(1)?;
        let length = (passes - 1) / pieces + 1;
        for start in (first..=last).step_by(length as usize) {
            self.define(index, Range(start, start.saturating_add(length - 1).min(last)));
            if length == 1 {
                self.block(body, Some(pieces / passes))?;
            } else {
                // The second time, each read comes after every write of the piece.
                self.block(body, None)?;
                self.block(body, None)?;
            }
        }
        Some(())
    }

    fn define(&mut self, index: u32, range: Range) {
        let position = index as usize;
        self.indices.resize(self.indices.len().max(position + 1), None);
        self.indices[position] = Some(range);
    }

    fn range(&self, expression: Expr) -> Option<Range> {
        let mut sum = Range(expression.constant_term(), expression.constant_term());
        for term in expression.terms() {
            let mut product = Range(term.coefficient, term.coefficient);
            for &factor in &term.factors {
                let Range(low, high) = self.atom(factor)?;
                let [a, b] = [product.0.checked_mul(low)?, product.0.checked_mul(high)?];
                let [c, d] = [product.1.checked_mul(low)?, product.1.checked_mul(high)?];
                product = Range(a.min(b).min(c).min(d), a.max(b).max(c).max(d));
            }
            sum = Range(sum.0.checked_add(product.0)?, sum.1.checked_add(product.1)?);
        }
        Some(sum)
    }

    fn atom(&self, atom: Atom) -> Option<Range> {
        let ends = |a, b, pick: fn(i64, i64) -> i64| {
            let (a, b) = (self.range(a)?, self.range(b)?);
            Some(Range(pick(a.0, b.0), pick(a.1, b.1)))
        };
        match atom {
            Atom::Symbol(_) | Atom::Broadcast(..) => None,
            Atom::Index(index) => match self.indices.get(index.id as usize) {
                Some(&Some(range)) => Some(range),
                _ => Some(Range(0, self.range(index.extent)?.1 - 1)),
            },
            Atom::Div(a, b) => b.as_constant().filter(|&divisor| divisor > 0).and_then(|_| ends(a, b, i64::div_euclid)),
            Atom::Min(a, b) => ends(a, b, i64::min),
            Atom::Max(a, b) => ends(a, b, i64::max),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::expr::Guard;
    use crate::kernel::{Access, Builder, Storage};

    /// Of a kernel whose pass `i` reads at `read(i)` and then writes at `write(i)`.
    fn lead_of(
        groups: i64,
        passes: i64,
        types: [DType; 2],
        read: fn(Expr) -> Expr,
        write: fn(Expr) -> Expr,
    ) -> Option<u64> {
        let mut b = Builder::new(groups.into(), 1);
        let input = b.array(types[0], Storage::Parameter(Access::Read));
        let output = b.array(types[1], Storage::Parameter(Access::Write));
        b.repeat(passes.into(), |b, pass| {
            let element = b.load(input, read(pass), &Guard::ALWAYS);
            let element = b.convert(element, types[1]);
            b.store(output, write(pass), &Guard::ALWAYS, element);
        });
        lead(&b.finish(), input, output)
    }

    #[test]
    fn the_lead_follows_the_order_of_accesses() {
        let bytes = [DType::I8; 2];
        assert_eq!(lead_of(1, 100, bytes, |i| i, |i| i), Some(0));
        assert_eq!(lead_of(1, 100, bytes, |i| i * 2, |i| i), Some(0));
        assert_eq!(lead_of(1, 100, bytes, |i| (i - 7).maximum(0), |i| i), Some(7));
        assert_eq!(lead_of(1, 100, bytes, |i| i / 2, |i| i), Some(50));
        assert_eq!(lead_of(1, 100, bytes, |i| -i + 99, |i| i), Some(99));
        assert_eq!(lead_of(1, 100, [DType::I8, DType::I32], |i| i, |i| i), Some(297));
    }

    #[test]
    fn a_long_loop_costs_a_piece_of_lead() {
        assert_eq!(lead_of(1, PIECES * 10, [DType::I8; 2], |i| i, |i| i), Some(10));
    }

    #[test]
    fn an_unknown_order_gives_no_lead() {
        assert_eq!(lead_of(2, 100, [DType::I8; 2], |i| i, |i| i), None);
        assert_eq!(lead_of(1, 100, [DType::F32, DType::I32], |i| i, |i| i), None);
    }
}
