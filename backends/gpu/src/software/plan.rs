//! What one thread computes, and how long that takes, in nanoseconds as measured on lavapipe.

use std::fmt;

use tosac_middle::linalg::Node;
use tosac_middle::schedule::{Contraction, Stage};
use tosac_middle::{Expr, Index};

use super::nest::{Nest, Unrolled};

const TILE_SIZES: [usize; 5] = [2, 4, 8, 12, 16];
const TERMS_PER_STEP: [usize; 4] = [1, 4, 9, 16];
/// Only this many of the innermost rows are tiled, or given the threads alone.
const TILED_ROWS: usize = 4;
const MOST_THREADS: usize = 64;
/// A group has more than one vector of threads until it takes about this long.
const GROUP: f64 = 4000.0;

/// An access whose address differs between threads.
const GATHER: f64 = 4.0;
const UNIFORM_ACCESS: f64 = 1.3;
const OPERATION: f64 = 0.17;
/// Each step of a loop loads, masks and stores each variable that it changes.
const VARIABLE: f64 = 0.3;
const STEP: f64 = 2.0;
const START: f64 = 15.0;
/// An access makes as much machine code as this many operations.
const ACCESS_CODE: f64 = 8.0;
/// The driver compiles each operation once, which a few hundred calls should pay back.
const COMPILING: f64 = 300.0;
/// More operations than this leave the instruction cache.
const MOST_CODE: f64 = 1800.0;
/// An open extent seldom fills its last vector.
const OPEN_WASTE: f64 = 1.4;

pub(super) struct Plan {
    /// By row index: how many neighbouring positions a thread takes.
    pub tile: Vec<usize>,
    /// By row index: whether it differs between the threads of a group.
    pub is_spread: Vec<bool>,
    /// As [`Nest::loops`].
    pub loops: Vec<Unrolled>,
    pub threads: usize,
}

impl Plan {
    /// With its cost. `lanes` threads run as one vector.
    pub fn cheapest(stage: &Stage, nest: &Nest, lanes: usize) -> (Self, f64) {
        let (work, tiles, spreads) = (Work::of(stage, nest), tiles(nest), spreads(stage, nest));
        let mut unrollings = TERMS_PER_STEP.map(|most| nest.unrolled(most)).to_vec();
        unrollings.dedup();
        let pairs = spreads.iter().flat_map(|is_spread| unrollings.iter().map(move |loops| (is_spread, loops)));
        let plans = pairs.flat_map(|(is_spread, loops)| {
            tiles.iter().cloned().map(|tile| Self {
                tile,
                is_spread: is_spread.clone(),
                loops: loops.clone(),
                threads: lanes,
            })
        });
        plans.map(|plan| plan.costed(nest, &work)).min_by(|a, b| a.1.total_cmp(&b.1)).expect("all rows can be spread")
    }

    /// Of one item for each row index, those of the spread ones, or of the others.
    pub fn of_kind<T: Copy>(&self, items: &[T], is_spread: bool) -> Vec<T> {
        items.iter().zip(&self.is_spread).filter_map(|(&item, &own)| (own == is_spread).then_some(item)).collect()
    }

    /// Grows the group from one vector of threads, and gives the dispatch's time, with its share of compiling.
    fn costed(mut self, nest: &Nest, work: &[Work]) -> (Self, f64) {
        let tiles = |((&count, &size), index): ((&usize, &usize), &Index)| (count.div_ceil(size) as f64, index.extent);
        let tiles: Vec<(f64, Expr)> = nest.counts.iter().zip(&self.tile).zip(&nest.rows).map(tiles).collect();
        let wasted = |(tiles, extent): (f64, Expr)| tiles * extent.as_constant().map_or(OPEN_WASTE, |_| 1.0);
        let across = (self.of_kind(&tiles, true).into_iter().map(wasted).product::<f64>() / self.threads as f64).ceil();
        let vectors = across * self.of_kind(&tiles, false).into_iter().map(|(tiles, _)| tiles).product::<f64>();
        let (time, code) = self.vector(nest, work);
        let fits = |count: f64| count * time <= GROUP && (across % count == 0.0 || across >= 16.0 * count);
        self.threads *= (1..=MOST_THREADS / self.threads).rfind(|&count| fits(count as f64)).unwrap_or(1);
        // Half a vector more stands for the cores that wait for the last one.
        (self, ((vectors + 0.5) * time + code * COMPILING) * (code / MOST_CODE).max(1.0).powi(4))
    }

    /// The time of one vector of threads, and the size of the code.
    fn vector(&self, nest: &Nest, work: &[Work]) -> (f64, f64) {
        let sizes: Vec<usize> =
            self.tile.iter().chain(self.loops.iter().flat_map(|own| &own.factors)).copied().collect();
        let (mut time, mut code) = (START, 0.0);
        for Work { runs, inside, operations } in work {
            let length = |run: &Vec<usize>| run.iter().map(|&number| sizes[number] - 1).sum::<usize>() + 1;
            let count = runs.iter().map(length).product::<usize>() as f64;
            let is_spread = runs.iter().flatten().any(|&number| self.is_spread.get(number) == Some(&true));
            let access = if is_spread { GATHER } else { UNIFORM_ACCESS };
            let steps = inside.map_or(1.0, |own| self.loops[own].typical_steps);
            time += count * steps * operations.map_or(access, |operations| operations * OPERATION);
            code += count * operations.unwrap_or(ACCESS_CODE);
        }
        for (position, own) in self.loops.iter().enumerate().filter(|(_, own)| own.typical_steps > 1.0) {
            let variables = if position < nest.reductions.len() { self.tile.iter().product() } else { 0 } as f64;
            time += own.typical_steps * (STEP + variables * VARIABLE);
            code += 2.0 * variables;
        }
        (time, code)
    }
}

/// A star marks the indices that differ between threads.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |(size, &is_spread): (&usize, &bool)| format!("{size}{}", if is_spread { "*" } else { "" });
        let sides: Vec<String> = self.tile.iter().zip(&self.is_spread).map(side).collect();
        let terms = self.loops.iter().map(|own| own.factors.iter().product()).fold(1, usize::max);
        write!(f, "tile [{}] for each of {} threads, unrolled by {terms}", sides.join(", "), self.threads)
    }
}

/// What is done once for each value of some indices. They are numbered as [`Nest::indices`] lists them.
struct Work {
    /// Indices of one stride form a run, since their windows overlap.
    runs: Vec<Vec<usize>>,
    /// The loop that it runs in.
    inside: Option<usize>,
    /// `None` for an access.
    operations: Option<f64>,
}

impl Work {
    fn of(stage: &Stage, nest: &Nest) -> Vec<Self> {
        let all = nest.indices();
        let new = |free: &[Index], offset: Option<Expr>, operations| {
            let stride = |number: usize| offset?.stride(all[number])?.as_constant();
            let mut numbers: Vec<usize> = free.iter().filter_map(|own| all.iter().position(|i| i == own)).collect();
            numbers.sort_by_key(|&number| stride(number));
            let runs =
                numbers.chunk_by(|&a, &b| stride(a).is_some() && stride(a) == stride(b)).map(Vec::from).collect();
            let inside = nest.loops.iter().position(|own| free.iter().any(|index| own.contains(index)));
            Self { runs, inside, operations }
        };
        let nodes = stage.body.nodes().map(|(id, node)| match node {
            Node::Load(load) => new(&nest.free[id.position()], Some(load.index[0]), None),
            _ => new(&nest.free[id.position()], None, Some(node.operations())),
        });
        nodes.chain([new(&stage.iterators, None, None)]).collect()
    }
}

/// The tiles that extend along at most two rows, and cut them into nearly equal parts.
fn tiles(nest: &Nest) -> Vec<Vec<usize>> {
    let mut tiles = vec![vec![1; nest.rows.len()]];
    for (row, index) in nest.rows.iter().enumerate().rev().take(TILED_ROWS) {
        let balanced = |most: usize| index.extent.as_usize().map_or(most, |own| own.div_ceil(own.div_ceil(most)));
        let mut sizes = TILE_SIZES.map(balanced).to_vec();
        sizes.dedup();
        let lines = tiles.iter().filter(|tile| tile.iter().filter(|&&size| size > 1).count() < 2);
        let grown = lines.flat_map(|tile| sizes.iter().map(|&size| [&tile[..row], &[size], &tile[row + 1..]].concat()));
        tiles.extend(grown.collect::<Vec<_>>());
    }
    tiles
}

/// The sets of rows that the threads of a group might share out.
fn spreads(stage: &Stage, nest: &Nest) -> Vec<Vec<bool>> {
    let singles = nest.rows.iter().rev().take(TILED_ROWS).map(|&index| vec![index]);
    let sides = Contraction::of(stage).into_iter().flat_map(|product| [product.rows, product.columns]);
    let sets = singles.chain(sides.filter(|side| side.len() > 1)).chain([nest.rows.clone()]);
    let mut spreads: Vec<Vec<bool>> = sets.map(|set| nest.rows.iter().map(|row| set.contains(row)).collect()).collect();
    spreads.sort();
    spreads.dedup();
    spreads
}
