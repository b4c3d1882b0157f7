//! Times a model's candidate schedules, on any target.
//!
//! Round `k` compiles the model with the `k`th candidate for every problem at once, and times each dispatch. Where
//! that fails, or changes the model's results, its problems are halved until the candidates at fault are found.

mod tuning;

use std::collections::BTreeMap;
use std::time::Duration;

use tosac_middle::schedule::Decision;
pub use tuning::{Machine, Tuning};

use crate::profile::{describe, median_seconds};
use crate::{Compiler, Error, Module, Result, Tensor, Tolerance, view};

/// A candidate must be this much faster than the default, so that noise decides nothing.
const LEAST_GAIN: f64 = 1.03;

/// What timing found for one problem, such as a convolution of certain sizes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contest {
    pub problem: String,
    pub winner: String,
    /// Each is the time of all the model's uses of the problem.
    pub default_seconds: f64,
    pub seconds: f64,
    /// Of each candidate that was right.
    pub timings: BTreeMap<String, f64>,
    /// The candidates that failed, or gave wrong results.
    pub rejected: Vec<(String, Error)>,
}

/// A problem's name, and a candidate's.
type Choice = (String, String);

/// The plans of each problem, with the cost model's choice first.
type Tunables = BTreeMap<String, Vec<String>>;

/// The seconds of each problem.
type Times = BTreeMap<String, f64>;

impl Compiler<'_> {
    /// Times each round for about `duration`, and tells `round` how many are done, of how many. The result is empty
    /// where the model and the device leave no choice.
    pub fn tune(
        &self,
        module: &Module,
        inputs: &[Tensor],
        duration: Duration,
        round: &dyn Fn(usize, usize),
    ) -> Result<Vec<Contest>> {
        let trial = Trial { compiler: self, module, inputs, duration };
        let decisions = trial.compiler_with(&[])?.scheduled(module.clone())?.decisions;
        let plans = |own: Decision| (own.problem, own.candidates.into_iter().map(|candidate| candidate.plan).collect());
        // A part of a larger kernel has no time of its own.
        let is_open = |own: &Decision| own.candidates.len() > 1 && !own.is_grouping && !own.dispatches.is_empty();
        let tunables: Tunables = decisions.into_iter().filter(is_open).map(plans).collect();
        let Some(rounds) = tunables.values().map(Vec::len).max() else { return Ok(Vec::new()) };
        round(0, rounds);
        let (expected, defaults) = trial.run(&[])?;
        let tolerance = Tolerance::WHOLE_MODEL.at_precision(self.precision);
        let time = |choices: &[Choice]| {
            let (outputs, times) = trial.run(choices)?;
            tolerance.compare(&outputs, &expected).map(|_| times)
        };
        let contests = compete(&tunables, &defaults, &time, &|done| round(done, rounds));
        let winners: Vec<Choice> = contests.iter().map(|own| (own.problem.clone(), own.winner.clone())).collect();
        Trial { duration: Duration::ZERO, ..trial }
            .run(&winners)
            .and_then(|(outputs, _)| tolerance.compare(&outputs, &expected))
            .map_err(|cause| cause.within("the winners are wrong together"))?;
        Ok(contests)
    }
}

#[derive(Clone, Copy)]
struct Trial<'a> {
    compiler: &'a Compiler<'a>,
    module: &'a Module,
    inputs: &'a [Tensor],
    duration: Duration,
}

impl Trial<'_> {
    fn compiler_with(&self, choices: &[Choice]) -> Result<Compiler<'_>> {
        let mut compiler = self.compiler.clone();
        compiler.winners = [(compiler.backend()?.machine(), choices.iter().cloned().collect())].into();
        Ok(compiler)
    }

    fn run(&self, choices: &[Choice]) -> Result<(Vec<Tensor>, Times)> {
        let compiler = self.compiler_with(choices)?;
        let mut scheduled = compiler.scheduled(self.module.clone())?;
        let dispatches = describe(&scheduled.program).len();
        let mut model = compiler.load(vec![scheduled.program])?;
        let outputs = model.run(self.inputs)?;
        let seconds =
            median_seconds(&mut model, &self.inputs.iter().map(view).collect::<Vec<_>>(), dispatches, self.duration)?;
        // A plan that fell back to another of its problem is timed once.
        scheduled.decisions.dedup_by(|a, b| (&a.problem, &a.dispatches) == (&b.problem, &b.dispatches));
        let mut times = Times::new();
        for Decision { problem, dispatches, .. } in scheduled.decisions {
            *times.entry(problem).or_default() += seconds[dispatches].iter().sum::<f64>();
        }
        Ok((outputs, times))
    }
}

/// A problem that took no time was not run with these inputs, and has no contest.
fn compete(
    tunables: &Tunables,
    defaults: &Times,
    time: &dyn Fn(&[Choice]) -> Result<Times>,
    done: &dyn Fn(usize),
) -> Vec<Contest> {
    let open = |(problem, plans): (&String, &Vec<String>)| {
        let seconds = defaults.get(problem).copied().filter(|&seconds| seconds > 0.0)?;
        let (problem, winner) = (problem.clone(), plans[0].clone());
        let (timings, rejected) = ([(winner.clone(), seconds)].into(), Vec::new());
        Some((problem.clone(), Contest { problem, winner, default_seconds: seconds, seconds, timings, rejected }))
    };
    let mut contests: BTreeMap<String, Contest> = tunables.iter().filter_map(open).collect();
    for round in 1.. {
        done(round);
        let entered = tunables.iter().filter(|(problem, _)| contests.contains_key(*problem));
        let choices: Vec<Choice> =
            entered.filter_map(|(problem, plans)| Some((problem.clone(), plans.get(round)?.clone()))).collect();
        if choices.is_empty() {
            break;
        }
        for ((problem, candidate), outcome) in choices.iter().zip(judge(&choices, time)) {
            let contest = contests.get_mut(problem).expect("each choice has a contest");
            match outcome {
                Ok(seconds) if seconds > 0.0 => {
                    contest.timings.insert(candidate.clone(), seconds);
                    if seconds < contest.seconds.min(contest.default_seconds / LEAST_GAIN) {
                        (contest.winner, contest.seconds) = (candidate.clone(), seconds);
                    }
                }
                Ok(_) => {}
                Err(cause) => contest.rejected.push((candidate.clone(), cause)),
            }
        }
    }
    contests.into_values().collect()
}

/// Each choice's time, or why it cannot be used.
fn judge(choices: &[Choice], time: &dyn Fn(&[Choice]) -> Result<Times>) -> Vec<Result<f64>> {
    match time(choices) {
        Ok(times) => choices.iter().map(|(problem, _)| Ok(times.get(problem).copied().unwrap_or(0.0))).collect(),
        Err(cause) if choices.len() == 1 => vec![Err(cause)],
        Err(_) => choices.chunks(choices.len().div_ceil(2)).flat_map(|half| judge(half, time)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use tosac_middle::error;

    use super::*;

    #[test]
    fn the_fastest_right_candidate_wins_unless_its_gain_is_noise() {
        // A candidate's name is its time, and the one that takes a second is wrong.
        let tunables = [("a", "10 1 7 8"), ("b", "10 5 6"), ("c", "10 9.9"), ("unused", "0 2")]
            .map(|(key, names)| (key.into(), names.split(' ').map(Into::into).collect()));
        let tunables = Tunables::from(tunables);
        let defaults = tunables.iter().map(|(problem, plans)| (problem.clone(), plans[0].parse().unwrap())).collect();
        let time = |choices: &[Choice]| {
            let time = |(problem, name): &Choice| match name.as_str() {
                "1" => Err(error!("wrong")),
                _ => Ok((problem.clone(), name.parse().unwrap())),
            };
            choices.iter().map(time).collect()
        };
        let contests = compete(&tunables, &defaults, &time, &|_| {});
        let results: Vec<_> = contests.iter().map(|own| (own.winner.as_str(), own.rejected.len())).collect();
        assert_eq!(results, [("7", 1), ("5", 0), ("10", 0)]);
        assert_eq!(contests[0].rejected[0], ("1".into(), error!("wrong")));
    }
}
