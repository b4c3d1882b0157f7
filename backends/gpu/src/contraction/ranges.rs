//! The best tiling depends on how many results there are. Where that is open, each range of counts gets a kernel of its
//! own, and all but one have empty grids in any call.

use tosac_middle::Expr;

use super::problem::Problem;
use super::tiling::{LEAST_STEPS, Sample, Split, Tiling};
use crate::device::Device;
use crate::partials::MOST_PARTIALS;
use crate::{LEAST_TILED_EXTENT, is_at_most};

/// In results for each compute unit. Up to the first, even small tiles leave the device idle unless the depth is
/// split. From the second on, the largest tiles fill it.
const BOUNDS: [i64; 2] = [64 * 32, 2 * 128 * 128];
/// How far a range without an end is sampled, as a factor.
const SAMPLED_SPAN: i64 = 32;
/// One more kernel takes time to load, so it must be this much faster.
const LEAST_GAIN: f64 = 1.15;
const FIXED_PARTS: [usize; 5] = [2, 4, 8, 16, 32];
/// How many groups a split at run time aims to give each compute unit.
const GROUPS_PER_UNIT: [i64; 3] = [1, 2, 4];
const MOST_CANDIDATES: usize = 12;

pub(super) struct Range {
    /// It has more results than the first, and at most the second.
    above: Option<i64>,
    up_to: Option<i64>,
    /// A bound on the results, if there is one.
    most: Option<i64>,
    samples: Vec<Sample>,
    /// With their cycles, the fewest first.
    pub candidates: Vec<(Tiling, f64)>,
}

impl Range {
    pub fn all(problems: &[Problem], device: &Device) -> Vec<Self> {
        let fewest = |problem: &Problem| {
            let [batch, rows, columns] = problem.outer_extents().map(|extent| extent.lower_bound().unwrap_or(1).max(1));
            batch.saturating_mul(rows.max(LEAST_TILED_EXTENT)).saturating_mul(columns.max(LEAST_TILED_EXTENT))
        };
        let (least, most) = (problems.iter().map(fewest).fold(0, i64::saturating_add), results(problems).upper_bound());
        let bounds = BOUNDS.map(|bound| bound * device.units).into_iter();
        let bounds = bounds.filter(|&bound| least <= bound && most.is_none_or(|most| bound < most)).map(Some);
        let ends: Vec<Option<i64>> = [None].into_iter().chain(bounds).chain([None]).collect();

        let mut ranges: Vec<Self> = Vec::new();
        for pair in ends.windows(2) {
            let (above, up_to, most) = (pair[0], pair[1], pair[1].or(most));
            let high = most
                .unwrap_or(i64::MAX)
                .min(above.unwrap_or(least).max(device.units * BOUNDS[0]).saturating_mul(SAMPLED_SPAN));
            let low = above.unwrap_or(least.max(high / SAMPLED_SPAN));
            let between = |share: f64| (low as f64).powf(1.0 - share) * (high as f64).powf(share);
            let samples = [0.2, 0.5, 0.8].map(|share| sample(problems, between(share))).into();
            let own = Self { above, up_to, most, samples, candidates: Vec::new() }.costed(problems, device);
            match ranges.last().and_then(|last| last.joined_with(&own, problems, device)) {
                Some(joined) => *ranges.last_mut().expect("it has been joined") = joined,
                None => ranges.push(own),
            }
        }
        ranges
    }

    /// One range for both, if a tiling is nearly the best in each.
    fn joined_with(&self, next: &Self, problems: &[Problem], device: &Device) -> Option<Self> {
        let samples = [&self.samples[..], &next.samples].concat();
        let joined = Self { above: self.above, samples, candidates: Vec::new(), ..*next }.costed(problems, device);
        let suits =
            |own: &Self| own.cycles(joined.candidates[0].0, problems, device) < own.candidates[0].1 * LEAST_GAIN;
        (suits(self) && suits(next)).then_some(joined)
    }

    fn costed(mut self, problems: &[Problem], device: &Device) -> Self {
        let by_cycles = |a: &(Tiling, f64), b: &(Tiling, f64)| a.1.total_cmp(&b.1);
        for whole in Tiling::that_fit(&problems[0], device) {
            let splits = self.splits(whole, problems, device).into_iter().map(|split| Tiling { split, ..whole });
            let allowed = [whole].into_iter().chain(splits.filter(|&own| self.most_partials(own) <= MOST_PARTIALS));
            let mut own: Vec<_> = allowed.map(|own| (own, self.cycles(own, problems, device))).collect();
            own.sort_by(by_cycles);
            self.candidates.extend(own.into_iter().take(2));
        }
        self.candidates.sort_by(by_cycles);
        self.candidates.truncate(MOST_CANDIDATES);
        self
    }

    fn splits(&self, whole: Tiling, problems: &[Problem], device: &Device) -> Vec<Split> {
        let steps = problems[0].terms().ceil_div(whole.step);
        let is_deep_enough = |parts: usize| !steps.is_at_most(LEAST_STEPS * parts as i64 - 1);
        if (results(problems) * steps).as_constant().is_some() {
            return FIXED_PARTS.into_iter().filter(|&parts| is_deep_enough(parts)).map(Split::Into).collect();
        }
        GROUPS_PER_UNIT.into_iter().filter(|_| is_deep_enough(2)).map(|own| Split::UpTo(own * device.units)).collect()
    }

    /// A bound on the elements that the parts of all products take.
    pub fn most_partials(&self, tiling: Tiling) -> i64 {
        let (results, [rows, columns]) = (self.most.unwrap_or(i64::MAX), tiling.widths());
        match tiling.split {
            Split::Into(parts) => results.saturating_mul(parts as i64),
            // Whole steps make under twice the parts that are wanted.
            Split::UpTo(groups) => results.saturating_add(groups * (rows * columns) as i64).saturating_mul(2),
        }
    }

    /// The geometric mean over the samples, so that small sizes count as much as large ones.
    fn cycles(&self, tiling: Tiling, problems: &[Problem], device: &Device) -> f64 {
        let logarithms = self.samples.iter().map(|sample| tiling.cycles(&problems[0], sample, device).log2());
        (logarithms.sum::<f64>() / self.samples.len() as f64).exp2().round()
    }

    /// 1 or 0.
    pub fn holds(&self, problems: &[Problem]) -> Expr {
        let is_up_to = |bound| is_at_most(results(problems), bound);
        self.up_to.map_or(Expr::ONE, is_up_to).minimum(Expr::ONE - self.above.map_or(Expr::ZERO, is_up_to))
    }

    pub fn key(&self, problems: &[Problem]) -> String {
        let range = match (self.above, self.up_to) {
            (None, None) => String::new(),
            (None, Some(up_to)) => format!(", up to {up_to} results"),
            (Some(above), None) => format!(", over {above} results"),
            (Some(above), Some(up_to)) => format!(", over {above} and up to {up_to} results"),
        };
        Problem::key(problems) + &range
    }
}

fn results(problems: &[Problem]) -> Expr {
    problems.iter().map(|problem| problem.stage.elements()).sum()
}

/// The open extents grow or shrink alike from their typical sizes, until there are about so many results.
fn sample(problems: &[Problem], wanted: f64) -> Sample {
    let growth = wanted / results(problems).estimate().max(1) as f64;
    let extents_of = |problem: &Problem| {
        let extents = problem.outer_extents();
        let open = extents.iter().filter(|extent| extent.as_constant().is_none()).count();
        extents.map(|extent| {
            let grown = extent.estimate() as f64 * growth.powf(1.0 / open as f64);
            extent.as_constant().unwrap_or(grown.round() as i64).max(1)
        })
    };
    Sample { outer_extents: problems.iter().map(extents_of).collect(), terms: problems[0].terms().estimate().max(1) }
}
