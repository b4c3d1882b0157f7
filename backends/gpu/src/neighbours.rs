//! Consecutive layers in few dispatches, since a small layer costs less than its dispatch does.
//!
//! Independent layers run side by side. Products of few rows are bound by their weights, so each also computes what
//! it alone needs of the layers before it: the norm of its input, or the product that gates it.

use std::collections::HashSet;
use std::ops::Range;

use tosac_middle::Expr;
use tosac_middle::expr::total_extent;
use tosac_middle::schedule::{Contraction, Layer, ProgramBuilder, Scheduler, Stage};

use crate::contraction::{self, Problem};
use crate::job::MOST_IN_A_DISPATCH;
use crate::rows::{self, Use};
use crate::{GpuScheduler, LEAST_TILED_EXTENT, Prepared, outer_reductions};

/// The most that computing a layer again may cost, as a share of the dispatch that it saves.
const RECOMPUTED_SHARE: f64 = 0.5;

/// Layers that all take tiles at the same sizes.
struct Run {
    layers: Vec<Prepared>,
    /// What computes them all at the other sizes. These are independent.
    untiled: Vec<Stage>,
}

impl GpuScheduler {
    /// Dispatches the first few layers if they can share dispatches, and says how many it took.
    pub(super) fn neighbours(&self, layers: &[Layer], program: &mut ProgramBuilder) -> Option<usize> {
        if !self.shares_dispatches() {
            return None;
        }
        // A bad index is reported under the names of all the kernel's layers.
        let may_join = |layer: &&Layer| layer.stage.gathers().is_empty() && self.fits_bindings(&layer.stage, program);
        let layers = &layers[..layers.iter().take(MOST_IN_A_DISPATCH + 1).take_while(may_join).count()];
        if layers.len() < 2 {
            return None;
        }
        if let Some(run) = self.run_with_prologue(layers, program) {
            let count = 1 + run.layers.len();
            if run.layers[0].is_tiled != Expr::ZERO {
                let used = Use::AtTypicalSizes(run.layers[0].is_tiled);
                rows::schedule(std::slice::from_ref(&layers[0].stage), used, &self.device, program);
            }
            self.dispatch_run(run, &layers[..count], program);
            return Some(count);
        }
        let run = self.run(layers, program);
        let count = Some(run.layers.len()).filter(|&count| count > 1)?;
        self.dispatch_run(run, &layers[..count], program);
        Some(count)
    }

    /// The longest run that starts with the first layer.
    fn run(&self, layers: &[Layer], program: &mut ProgramBuilder) -> Run {
        let mut run = Run { layers: Vec::new(), untiled: Vec::new() };
        for (position, layer) in layers.iter().enumerate().take(MOST_IN_A_DISPATCH) {
            let own = self.prepare(&layer.stage, program);
            let class = |own: &Prepared| (Contraction::of(&own.tiled).is_some(), own.is_tiled);
            if run.layers.first().is_some_and(|first| class(first) != class(&own)) {
                break;
            }
            let conflicts: Vec<usize> =
                (0..position).filter(|&earlier| layers[earlier].conflicts_with(layer)).collect();
            let mut untiled = run.untiled.clone();
            let stage = match conflicts[..] {
                [] => Some(own.untiled.clone()),
                [last] if last + 1 == position && layers[last].serves_only(&layers[position..=position]) => untiled
                    .pop()
                    .and_then(|producer| self.absorb(&producer, &[&own], std::slice::from_ref(&own.untiled))?.pop()),
                _ => None,
            };
            let Some(stage) = stage else { break };
            untiled.push(stage);
            if position > 0 && !self.can_bind(&untiled) {
                break;
            }
            run.layers.push(own);
            run.untiled = untiled;
        }
        run
    }

    /// The run after the first layer, if that is no product and the run absorbs it where it takes no tiles.
    fn run_with_prologue(&self, layers: &[Layer], program: &mut ProgramBuilder) -> Option<Run> {
        let (first, rest) = layers.split_first()?;
        let rest = &rest[..rest.iter().take_while(|reader| first.conflicts_with(reader)).count()];
        if Contraction::of(&first.stage).is_some() || !first.serves_only(rest) {
            return None;
        }
        let run = Some(self.run(rest, program)).filter(|run| run.layers.len() == rest.len())?;
        let untiled = self.absorb(&first.stage, &run.layers.iter().collect::<Vec<_>>(), &run.untiled)?;
        self.can_bind(&untiled).then_some(Run { untiled, ..run })
    }

    /// The `readers`, which compute these layers, with `producer` computed in each, if that is cheap.
    fn absorb(&self, producer: &Stage, layers: &[&Prepared], readers: &[Stage]) -> Option<Vec<Stage>> {
        if !layers.iter().all(|layer| layer.is_tiled != Expr::ONE && is_bounded_unless_tiled(&layer.tiled)) {
            return None;
        }
        let absorb = |reader: &Stage| {
            // A team shares only the reductions that lie inside no other.
            let stage = reader.absorbing(producer)?;
            (nested_reductions(&stage) == nested_reductions(reader) + nested_reductions(producer)).then_some(stage)
        };
        let stages: Vec<Stage> = readers.iter().map(absorb).collect::<Option<_>>()?;
        let operations = |stages: &[Stage]| stages.iter().map(rows::operations).sum::<f64>();
        let added = operations(&stages) - operations(readers) - rows::operations(producer);
        (added <= RECOMPUTED_SHARE * self.device.operations_of_a_dispatch()).then_some(stages)
    }

    /// With room for the parts of each stage's sum.
    fn can_bind(&self, stages: &[Stage]) -> bool {
        let sources = stages.iter().flat_map(|stage| stage.body.loads().map(|(_, load)| load.source));
        sources.collect::<HashSet<_>>().len() + 2 * stages.len() <= self.bindings
    }

    /// The run is the last of the `layers`.
    fn dispatch_run(&self, run: Run, layers: &[Layer], program: &mut ProgramBuilder) {
        let (is_tiled, own_layers) = (run.layers[0].is_tiled, &layers[layers.len() - run.layers.len()..]);
        if is_tiled != Expr::ZERO {
            let problems = run.layers.iter().filter_map(|layer| Problem::of(&layer.tiled, &self.device, program));
            let problems: Vec<Problem> = problems.collect();
            for range in side_by_side(&problems, own_layers) {
                program.attribute_to(&own_layers[range.clone()]);
                contraction::schedule(&problems[range], is_tiled, &self.device, program);
            }
        }
        if is_tiled != Expr::ONE {
            program.attribute_to(layers);
            rows::schedule(&run.untiled, Use::AtSmallSizes(Expr::ONE - is_tiled), &self.device, program);
        }
    }
}

/// Cuts the layers into runs of independent products of one kind.
fn side_by_side(problems: &[Problem], layers: &[Layer]) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (position, (problem, layer)) in problems.iter().zip(layers).enumerate() {
        let joins =
            |earlier: usize| problems[earlier].kind() == problem.kind() && !layers[earlier].conflicts_with(layer);
        match ranges.last_mut() {
            Some(last) if last.clone().all(joins) => last.end += 1,
            _ => ranges.push(position..position + 1),
        }
    }
    ranges
}

/// Whether it is a product whose only open extent is too short for tiles wherever it takes none. So the work that it
/// repeats never grows with an open size.
fn is_bounded_unless_tiled(stage: &Stage) -> bool {
    Contraction::of(stage).is_some_and(|Contraction { batch, rows, columns, depth, .. }| {
        let is_long = |indices: &[_]| total_extent(indices).as_constant().is_some_and(|own| own >= LEAST_TILED_EXTENT);
        total_extent(&batch).as_constant().is_some() && is_long(&depth) && (is_long(&rows) || is_long(&columns))
    })
}

fn nested_reductions(stage: &Stage) -> usize {
    stage.body.reductions().count() - outer_reductions(stage, &stage.body.free_indices()).len()
}
