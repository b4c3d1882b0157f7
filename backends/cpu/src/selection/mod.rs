//! Sorting, and choosing the best few. Each line is the work of one thread, on a [`List`] in its own scratch.

mod bound;
mod list;
mod order;
mod partition;
mod suppression;

use list::{Entry, List, Scratch, key};
pub use suppression::suppress;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::Builder;
use tosac_middle::schedule::{ProgramBuilder, Sort, Tiling, View};
use tosac_middle::{DType, Expr, TensorType};

use crate::{Cpu, grid};

/// Fewer lines than this are cut into pieces for threads to share, and the best of each piece then compete.
const ENOUGH_LINES: usize = 16;
/// A piece has at least this many elements, and this many for each that is wanted.
const SHORTEST_PIECE: usize = 1 << 16;
const ELEMENTS_PER_WANTED: usize = 512;

pub fn sort(sort: &Sort, cpu: &Cpu, program: &mut ProgramBuilder) {
    if sort.keys.dtype == DType::Bool {
        return partition::schedule(sort, cpu, program);
    }
    let Some(pieces) = pieces(sort) else {
        return select(sort, 1, cpu, program, |b, line, _, positions| write(b, sort, line, positions));
    };
    let mut shape = sort.output.shape.clone();
    shape[sort.axis] = sort.count() * pieces;
    let [keys, origins] =
        [sort.keys.dtype, DType::I32].map(|dtype| program.temporary(&TensorType { dtype, shape: shape.clone() }));
    select(sort, pieces, cpu, program, |b, line, piece, (list, start)| {
        b.repeat(sort.count(), |b, place| {
            let position = list.position(b, start + place);
            let from = b.read_index(position, sort.length());
            let value = sort.keys.load(b, &along(line, sort.axis, from), &Guard::ALWAYS);
            let to = along(line, sort.axis, piece * sort.count() + place);
            keys.store(b, &to, &Guard::ALWAYS, value);
            origins.store(b, &to, &Guard::ALWAYS, position);
        });
    });
    let finalists = Sort { keys, output: sort.output.clone(), ..*sort };
    select(&finalists, 1, cpu, program, |b, line, _, (list, start)| {
        b.repeat(sort.count(), |b, place| {
            let finalist = list.position(b, start + place);
            let finalist = b.read_index(finalist, finalists.length());
            let position = origins.load(b, &along(line, sort.axis, finalist), &Guard::ALWAYS);
            sort.output.store(b, &along(line, sort.axis, place), &Guard::ALWAYS, position);
        });
    });
}

fn pieces(sort: &Sort) -> Option<usize> {
    let lines = lines(&sort.keys, sort.axis).into_iter().product::<Expr>().as_usize()?;
    let shortest = SHORTEST_PIECE.max(sort.count().as_usize()?.saturating_mul(ELEMENTS_PER_WANTED));
    Some((sort.length().as_usize()? / shortest).min(ENOUGH_LINES / lines)).filter(|&pieces| pieces > 1)
}

/// The extents of the other axes, with 1 for this one.
fn lines(view: &View, axis: usize) -> Vec<Expr> {
    along(&view.shape, axis, Expr::ONE)
}

fn along(index: &[Expr], axis: usize, position: Expr) -> Vec<Expr> {
    let mut index = index.to_vec();
    index[axis] = position;
    index
}

/// Sorts the best of each piece of each line. `finish` gets the line, the piece, and a list with where it then starts.
fn select(
    sort: &Sort,
    pieces: usize,
    cpu: &Cpu,
    program: &mut ProgramBuilder,
    finish: impl FnOnce(&mut Builder, &[Expr], Expr, (&List, Expr)),
) {
    let (parts, longest) = (along(&sort.keys.shape, sort.axis, pieces.into()), sort.length().ceil_div(pieces));
    let count: Expr = parts.iter().copied().product();
    let groups = grid::parts(count, count * (longest / 2 + sort.count() * 16), cpu);
    let scratch = Scratch::new(sort.keys.dtype, groups, longest, cpu, program);
    grid::dispatch_shares(program, &parts, groups, |b, line| {
        let piece = line[sort.axis];
        let [first, end] =
            [piece, piece + 1].map(|piece| b.let_index(piece * sort.length() / pieces, sort.length() + 1));
        let length = b.let_index(end - first, longest + 1);
        let entry = |b: &mut Builder, at: Expr, exists: &Guard| {
            let value = sort.keys.load(b, &along(&line, sort.axis, first + at), exists);
            Entry { key: key(b, value, sort.descending), position: b.index_value(first + at, DType::I32) }
        };
        b.when(&Guard::new([sort.count() - 1]), |b| {
            let list = scratch.list(b);
            list.take_least(b, sort.count(), length, &entry);
            let start = list.sort(b);
            finish(b, &line, piece, (&list, start));
        });
    });
}

fn write(b: &mut Builder, sort: &Sort, line: &[Expr], (list, start): (&List, Expr)) {
    Tiling::new(sort.count(), 1, list.lanes).each(b, &mut |b, tile| {
        let (place, exists) = tile.positions().remove(0);
        let position = list.position(b, start + place);
        sort.output.store(b, &along(line, sort.axis, place), &exists, position);
    });
}
