//! A schedule is data. A scheduler lists the plans that solve a problem with their costs, and builds the one that is
//! chosen here. So every choice can be printed, timed against the others, and overruled.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::sync::Arc;

use super::ProgramBuilder;
use crate::Expr;
use crate::program::Program;

/// For some problems, the plan to take in place of the cheapest. One that is no candidate is ignored.
pub type Winners = BTreeMap<String, String>;

/// A program, and the decisions that led to it, in its order.
#[derive(Clone, Debug)]
pub struct Scheduled {
    pub program: Program,
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// Is the same in every model that has the problem.
    pub problem: String,
    /// The cheapest first.
    pub candidates: Vec<Candidate>,
    /// A position among the candidates.
    pub chosen: usize,
    pub origins: Vec<Arc<str>>,
    /// What the plan became, as positions among the program's dispatches.
    pub dispatches: Range<usize>,
    /// Whether its plans take different layers, so that their times cannot be compared.
    pub is_grouping: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub plan: String,
    /// Comparable only within one problem.
    pub cost: f64,
}

/// Such as `3x?x8`, whatever a model calls its open sizes.
pub fn sizes(extents: impl IntoIterator<Item = Expr>) -> String {
    let size = |extent: Expr| extent.as_constant().map_or("?".into(), |extent| extent.to_string());
    let sizes: Vec<String> = extents.into_iter().map(size).collect();
    if sizes.is_empty() { "1".into() } else { sizes.join("x") }
}

impl ProgramBuilder {
    /// Has `emit` build the cheapest plan, or the problem's winner. There must be a candidate. Of equal costs the
    /// first is taken.
    pub fn choose<P: Display, R>(
        &mut self,
        problem: impl Display,
        mut costed: Vec<(P, f64)>,
        emit: impl FnOnce(P, &mut Self) -> R,
    ) -> R {
        costed.sort_by(|a, b| a.1.total_cmp(&b.1));
        let describe = |(plan, cost): &(P, f64)| Candidate { plan: plan.to_string(), cost: *cost };
        let (problem, candidates) = (problem.to_string(), costed.iter().map(describe).collect::<Vec<_>>());
        let winner = self.winners.get(&problem);
        let chosen = candidates.iter().position(|candidate| Some(&candidate.plan) == winner).unwrap_or(0);
        let (position, first) = (self.decisions.len(), self.dispatches());
        let outer = std::mem::replace(&mut self.plan, candidates[chosen].plan.as_str().into());
        let origins = self.origins.clone();
        self.decisions.push(Decision {
            problem,
            candidates,
            chosen,
            origins,
            dispatches: first..first,
            is_grouping: false,
        });
        let result = emit(costed.swap_remove(chosen).0, self);
        (self.decisions[position].dispatches.end, self.plan) = (self.dispatches(), outer);
        result
    }

    /// As [`Self::choose`], where the plans take different layers.
    pub fn choose_grouping<P: Display, R>(
        &mut self,
        problem: impl Display,
        costed: Vec<(P, f64)>,
        emit: impl FnOnce(P, &mut Self) -> R,
    ) -> R {
        self.choose(problem, costed, |plan, program| {
            program.decisions.last_mut().expect("it has just been made").is_grouping = true;
            emit(plan, program)
        })
    }
}

/// The chosen plan has a star.
impl Display for Decision {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} for {:?}", self.problem, self.origins)?;
        self.candidates.iter().enumerate().try_for_each(|(position, Candidate { plan, cost })| {
            writeln!(f, "  {} {plan} costs {cost:.0}", if position == self.chosen { '*' } else { ' ' })
        })
    }
}
