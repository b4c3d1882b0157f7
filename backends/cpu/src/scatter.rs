//! Scatters, an update at a time, with vectors along its channels.
//!
//! Threads share batches. Where those are few and rows are wide, they also share the output's rows: each reads every
//! index, and applies the updates that fall to it, so the order of those that meet stays the same.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Storage};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{ProgramBuilder, Scatter, Tiling};
use tosac_middle::{DType, Expr};

use crate::{Cpu, grid};

/// Another thread pays for reading the indices again once a row has this many channels for each.
const CHANNELS_PER_PART: usize = 32;
const MOST_PARTS: usize = 8;
/// Batches that lie side by side stay together in runs of this many.
const NEIGHBOURS_PER_PART: usize = 64;
/// How many updates are sifted at once.
const BLOCK: usize = 256;

pub fn schedule(scatter: &Scatter, cpu: &Cpu, program: &mut ProgramBuilder) {
    let [batches, count, channels] = scatter.extents();
    let cycles = batches * count * (channels / 4 + 2);
    let apply = |b: &mut Builder, batch: Expr, update: Expr| {
        let (row, inside) = scatter.row(b, batch, update);
        let lanes = if channels.is_at_most(2) { 1 } else { cpu.lanes_for(scatter.output.dtype) };
        b.when(&inside, |b| {
            Tiling::new(channels, 1, lanes).each(b, &mut |b, tile| {
                let (channel, exists) = tile.positions().remove(0);
                scatter.apply(b, [batch, update, channel], row, &exists);
            });
        });
    };
    let stride = |axis: usize| scatter.updates.strides[axis].estimate().abs();
    if batches != Expr::ONE && stride(0) < stride(1) {
        let groups = grid::parts(batches.ceil_div(NEIGHBOURS_PER_PART), cycles, cpu);
        return grid::dispatch_shares(program, &[groups], groups, |b, part| {
            let [first, end] = [0, 1].map(|next| b.let_index((part[0] + next) * batches / groups, batches + 1));
            b.repeat(count, |b, update| b.for_range(first, end, batches, |b, batch| apply(b, batch, update)));
        });
    }
    let worthwhile = if batches == Expr::ONE { count.typical_count() } else { 0 };
    let parts = (channels.typical_count() / CHANNELS_PER_PART).min(MOST_PARTS).min(worthwhile / BLOCK);
    if parts < 2 {
        return grid::dispatch_shares(program, &[batches], grid::parts(batches, cycles, cpu), |b, batch| {
            b.repeat(count, |b, update| apply(b, batch[0], update));
        });
    }
    let rows = scatter.output.shape[1];
    grid::dispatch_shares(program, &[parts.into()], parts.into(), |b, part| {
        let [first, end] = [0, 1].map(|next| b.let_index((part[0] + next) * rows / parts, rows + 1));
        let own = b.array(DType::I32, Storage::Private(BLOCK));
        b.repeat(count.ceil_div(BLOCK), |b, block| {
            // Without a branch, which no processor could predict.
            let found = b.splat_variable(0, 1);
            b.for_range(block * BLOCK, ((block + 1) * BLOCK).minimum(count), count, |b, update| {
                let (row, so_far) = (scatter.row(b, Expr::ZERO, update).0, b.get(found));
                let (place, update) = (b.read_index(so_far, BLOCK.into()), b.index_value(update, DType::I32));
                b.store(own, place, &Guard::ALWAYS, update);
                for (bound, op) in [(first, BinaryOp::Add), (end, BinaryOp::Sub)] {
                    let reaches = b.test(&Guard::new([row - bound]));
                    let reaches = b.count(reaches);
                    b.modify(found, |b, so_far| b.binary(op, so_far, reaches));
                }
            });
            let found = b.get(found);
            let found = b.read_index(found, (BLOCK + 1).into());
            b.repeat(found, |b, place| {
                let update = b.load(own, place, &Guard::ALWAYS);
                let update = b.read_index(update, count);
                apply(b, Expr::ZERO, update);
            });
        });
    });
}
