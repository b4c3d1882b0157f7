//! Chooses what one thread computes, by a search over the cost model.

use tosac_middle::schedule::{Contraction, ProgramBuilder, Stage};
use tosac_middle::{Expr, Index};

use super::Driver;
use super::cost::Model;
use super::nest::{Nest, Unrolled, by_stride};
use super::packing::is_packable;

const TILE_SIZES: [usize; 11] = [1, 2, 3, 4, 6, 8, 12, 16, 20, 28, 32];
const TERMS_PER_STEP: [usize; 7] = [1, 2, 4, 8, 9, 16, 32];
/// Only this many of the innermost rows are tiled, or given the threads alone.
const TILED_ROWS: usize = 4;
const MOST_THREADS: usize = 64;
/// A group has more than one vector of threads until it takes about this long.
const GROUP_NANOSECONDS: f64 = 4000.0;

#[derive(Clone, Debug)]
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
    pub fn choose(stage: &Stage, nest: &Nest, driver: Driver, program: &ProgramBuilder) -> Self {
        let packed: Vec<_> = stage.body.loads().filter(|&(id, _)| is_packable(stage, nest, id, program)).collect();
        let is_packed = |id| packed.iter().any(|&(own, _)| own == id);
        let fixed = stage.body.loads().filter(|&(id, _)| !is_packed(id)).map(|(_, load)| load.index[0]);
        let offsets: Vec<Expr> = fixed.chain([stage.output_offset]).collect();
        let orders: Vec<Vec<Index>> = nest.loops().map(|indices| by_stride(indices, &offsets)).collect();
        let unroll = |most| orders.iter().map(|indices| Unrolled::new(indices, most)).collect::<Vec<_>>();
        let mut unrollings: Vec<Vec<Unrolled>> = TERMS_PER_STEP.into_iter().map(unroll).collect();
        unrollings.dedup_by(|a, b| a.iter().zip(b).all(|(a, b)| a.factors == b.factors));

        let sizes = nest.rows.iter().enumerate().map(|(row, &index)| match row + TILED_ROWS >= nest.rows.len() {
            true => tile_sizes(index, packed.iter().any(|(_, load)| load.index[0].mentions(index))),
            false => vec![1],
        });
        let model = Model::new(stage, nest, &orders, driver, &is_packed);
        let search = Search { model: &model, sizes: sizes.collect(), unrollings };
        let best = spreads(stage, nest).into_iter().map(|is_spread| search.descend(is_spread, driver.lanes));
        let (_, mut plan) = best.min_by(|a, b| a.0.total_cmp(&b.0)).expect("all rows can be spread");

        let (vectors, nanoseconds) = (plan.spread_tiles(nest).ceil_div(driver.lanes).estimate(), model.vector(&plan).0);
        let fits = |&count: &i64| {
            count as f64 * nanoseconds <= GROUP_NANOSECONDS && (vectors % count == 0 || vectors >= 16 * count)
        };
        let counts = (1..=(MOST_THREADS / driver.lanes) as i64).rev();
        plan.threads *= counts.into_iter().find(fits).unwrap_or(1) as usize;
        plan
    }

    /// How many tiles there are along each row index.
    pub fn tiles(&self, nest: &Nest) -> Vec<Expr> {
        nest.rows.iter().zip(&self.tile).map(|(index, &size)| index.extent.ceil_div(size)).collect()
    }

    pub fn spread_tiles(&self, nest: &Nest) -> Expr {
        self.of_kind(&self.tiles(nest), true).product()
    }

    /// Of one item for each row index, those of the spread ones, or of the others.
    pub fn of_kind<T: Copy>(&self, items: &[T], is_spread: bool) -> impl Iterator<Item = T> {
        items.iter().zip(&self.is_spread).filter_map(move |(&item, &own)| (own == is_spread).then_some(item))
    }

    /// The number of open rows that are tiled, and the plan that takes them one at a time.
    pub fn without_open_tiles(&self, nest: &Nest) -> Option<(Expr, Self)> {
        let (mut rows, mut single) = (Expr::ONE, self.clone());
        for (index, size) in nest.rows.iter().zip(&mut single.tile) {
            if index.extent.as_constant().is_none() && *size > 2 {
                (rows, *size) = (rows * index.extent, 1);
            }
        }
        (rows != Expr::ONE).then_some((rows, single))
    }
}

/// Sizes that cut the index into nearly equal tiles, or exactly equal ones.
fn tile_sizes(index: Index, must_divide: bool) -> Vec<usize> {
    let Some(extent) = index.extent.as_usize() else { return vec![1, 2, 4, 8, 16] };
    let balanced = TILE_SIZES.map(|most| extent.div_ceil(extent.div_ceil(most)));
    let divisors = TILE_SIZES.into_iter().filter(|&size| extent.is_multiple_of(size));
    let mut sizes: Vec<usize> = divisors.chain(balanced).collect();
    sizes.retain(|&size| !must_divide || extent.is_multiple_of(size));
    sizes.sort();
    sizes.dedup();
    sizes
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

struct Search<'a> {
    model: &'a Model,
    /// By row index.
    sizes: Vec<Vec<usize>>,
    unrollings: Vec<Vec<Unrolled>>,
}

impl Search<'_> {
    /// From the smallest plan, changes the choice that gains most until none does. A choice may also grow while
    /// another shrinks a step, since code has a limit.
    fn descend(&self, is_spread: Vec<bool>, threads: usize) -> (f64, Plan) {
        let counts: Vec<usize> = self.sizes.iter().map(Vec::len).chain([self.unrollings.len()]).collect();
        let mut plan = Plan { tile: vec![1; self.sizes.len()], is_spread, loops: Vec::new(), threads };
        let mut cost = |choices: &[usize]| {
            plan.tile.iter_mut().zip(&self.sizes).zip(choices).for_each(|((size, sizes), &k)| *size = sizes[k]);
            plan.loops.clone_from(&self.unrollings[choices[self.sizes.len()]]);
            self.model.total(&plan)
        };
        let mut choices = vec![0; counts.len()];
        let mut least = cost(&choices);
        loop {
            let tried = neighbours(&choices, &counts).into_iter().map(|choices| (cost(&choices), choices));
            match tried.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((lower, better)) if lower < least => (least, choices) = (lower, better),
                _ => return (cost(&choices), plan),
            }
        }
    }
}

fn neighbours(choices: &[usize], counts: &[usize]) -> Vec<Vec<usize>> {
    let mut found = Vec::new();
    for (changed, (&now, &count)) in choices.iter().zip(counts).enumerate() {
        for choice in (now.saturating_sub(3)..count.min(now + 4)).filter(|&choice| choice != now) {
            let mut next = choices.to_vec();
            next[changed] = choice;
            for shrunk in (0..choices.len()).filter(|&other| choice > now && other != changed && choices[other] > 0) {
                found.push(next.iter().enumerate().map(|(k, &choice)| choice - usize::from(k == shrunk)).collect());
            }
            found.push(next);
        }
    }
    found
}
