//! Scatters of many updates. A stable sort brings the updates of each row together, and one thread for each channel
//! applies them in their order. So results are those of a loop over the updates, with no atomics.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::scalar::{BinaryOp, CompareOp};
use tosac_middle::schedule::{ProgramBuilder, Scatter, Sort, View, sizes};
use tosac_middle::{DType, Expr, TensorType};

use super::device::Device;
use super::job::{self, Job};
use super::span::Span;
use super::{THREADS, is_at_most, only_plan};

/// A thread applies this many updates in about the time of the sort's dispatches.
const FEW_UPDATES: i64 = 128;

/// Those of few updates share a dispatch.
pub(super) fn schedule(scatters: &[Scatter], device: &Device, program: &mut ProgramBuilder) {
    let jobs = scatters.iter().filter_map(|scatter| by_channels(scatter, Expr::ONE - is_sorted(scatter, device)));
    job::dispatch(jobs.collect(), THREADS, Expr::ONE, program);
    for scatter in scatters {
        let [batches, _, channels] = scatter.extents();
        let batches = batches * is_sorted(scatter, device);
        if batches * channels != Expr::ZERO {
            only_plan(format!("scatter {}", sizes(scatter.extents())), "sorted by row", program, |_, program| {
                Sorted::new(scatter, batches, program).apply(program)
            });
        }
    }
}

/// 1 or 0.
fn is_sorted(scatter: &Scatter, device: &Device) -> Expr {
    let [batches, count, channels] = scatter.extents();
    is_at_most(batches * channels, device.enough_threads()).minimum(Expr::ONE - is_at_most(count, FEW_UPDATES))
}

/// One thread takes all the updates of a channel. `is_used` is 1, or 0 at sizes where they are sorted.
fn by_channels(scatter: &Scatter, is_used: Expr) -> Option<Job<'_>> {
    let [batches, _, channels] = scatter.extents();
    let lines = Span::new(vec![batches * is_used, channels], false);
    (lines.positions() != Expr::ZERO)
        .then(|| Job::for_each(lines, THREADS, |b, at| scatter.apply_to_channel(b, at[0], at[1])))
}

struct Sorted<'a> {
    scatter: &'a Scatter,
    /// For each batch, its updates in the order of their rows.
    order: View,
}

impl<'a> Sorted<'a> {
    fn new(scatter: &'a Scatter, batches: Expr, program: &mut ProgramBuilder) -> Self {
        let shape = vec![batches, scatter.extents()[1]];
        let order = program.temporary(&TensorType::new(DType::I32, shape.clone()));
        let keys = View { shape, ..scatter.indices.clone() };
        Sort { keys, output: order.clone(), axis: 1, descending: false }.by_merging(program);
        Self { scatter, order }
    }

    fn count(&self) -> Expr {
        self.order.shape[1]
    }

    fn update_at(&self, b: &mut Builder, batch: Expr, position: Expr) -> Expr {
        let update = self.order.load(b, &[batch, position], &Guard::ALWAYS);
        b.read_index(update, self.count())
    }

    /// Whether there is an update at `other`, with the same row as that at `position`.
    fn share_a_row(&self, b: &mut Builder, batch: Expr, [position, other]: [Expr; 2]) -> Value {
        let [own, theirs] = [position, other.maximum(0).minimum(self.count() - 1)].map(|at| {
            let update = self.update_at(b, batch, at);
            self.scatter.indices.load(b, &[batch, update], &Guard::ALWAYS)
        });
        let exists = b.test(&Guard::inside(&[other], &[self.count()]));
        let are_equal = b.compare(CompareOp::Equal, own, theirs);
        b.binary(BinaryOp::And, exists, are_equal)
    }

    /// For the first update of each row, how many the row has. For the others, 0.
    fn run_lengths(&self, program: &mut ProgramBuilder) -> View {
        let lengths = program.temporary(&self.order.ty());
        let bits = self.count().upper_bound().map_or(i32::MAX, |most| most.clamp(1, i32::MAX.into()) as i32).ilog2();
        program.for_each(&self.order.shape, |b, at| {
            let (batch, position) = (at[0], at[1]);
            let (length, follows) = (b.splat_variable(0, 1), self.share_a_row(b, batch, [position, position - 1]));
            let search = |b: &mut Builder| {
                let (one, longest) = (b.constant(1), b.constant(1i32 << bits));
                let (last, rest) = (b.splat_variable(0, 1), b.index_value(self.count() - position, DType::I32));
                b.repeat((bits as usize + 1).into(), |b, step| {
                    let (halvings, so_far) = (b.index_value(step, DType::I32), b.get(last));
                    let stride = b.binary(BinaryOp::ShiftRight, longest, halvings);
                    let tried = b.binary(BinaryOp::Add, so_far, stride);
                    let exists = b.compare(CompareOp::Less, tried, rest);
                    let probe = |b: &mut Builder| {
                        let other = position + b.read_index(tried, self.count());
                        let belongs = self.share_a_row(b, batch, [position, other]);
                        let next = b.select(belongs, tried, so_far);
                        b.set(last, next);
                    };
                    b.if_else(exists, probe, |_| {});
                });
                let last = b.get(last);
                let found = b.binary(BinaryOp::Add, last, one);
                b.set(length, found);
            };
            b.if_else(follows, |_| {}, search);
            let length = b.get(length);
            lengths.store(b, &at, &Guard::ALWAYS, length);
        });
        lengths
    }

    fn apply(&self, program: &mut ProgramBuilder) {
        // Without a reduction, only a row's last update counts.
        let lengths = self.scatter.combine.map(|_| self.run_lengths(program));
        program.for_each(&[self.order.shape[0], self.count(), self.scatter.extents()[2]], |b, at| {
            let [batch, position, channel] = [at[0], at[1], at[2]];
            let apply_at = |b: &mut Builder, position: Expr| {
                let update = self.update_at(b, batch, position);
                let (row, inside) = self.scatter.row(b, batch, update);
                b.when(&inside, |b| self.scatter.apply(b, [batch, update, channel], row, &Guard::ALWAYS));
            };
            let Some(lengths) = &lengths else {
                let is_overwritten = self.share_a_row(b, batch, [position, position + 1]);
                return b.if_else(is_overwritten, |_| {}, |b| apply_at(b, position));
            };
            let length = lengths.load(b, &[batch, position], &Guard::ALWAYS);
            let length = b.read_index(length, self.count() + 1);
            b.for_range(Expr::ZERO, length, self.count(), |b, step| apply_at(b, position + step));
        });
    }
}
