//! Scans by teams. At each step every member scans a short run of a line, and the team scans the runs' totals.

use tosac_middle::Expr;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::schedule::{ProgramBuilder, Scan, sizes};

use super::device::Device;
use super::job::{self, Job};
use super::team::{COALESCED_THREADS, Team, TeamShape};
use super::{THREADS, accumulate, locate_clamped, only_plan};

/// The elements of one member in one step.
const RUN: usize = 8;
/// One thread takes a line of up to this many.
const SHORT_LINE: usize = 4 * RUN;
/// The steps of a block, where the lines alone leave the device idle and where they fill it. The second keeps a float
/// sum's terms few.
const FEW_STEPS: usize = 2;
const MANY_STEPS: usize = 64;

pub(super) fn block_length(scan: &Scan, device: &Device) -> Option<usize> {
    let shape = team_shape(scan, device)?;
    let is_idle = scan.lines().ceil_div(shape.teams).estimate() < device.units;
    Some(shape.size * RUN * if is_idle { FEW_STEPS } else { MANY_STEPS })
}

/// `None` where a thread for each line does better.
fn team_shape(scan: &Scan, device: &Device) -> Option<TeamShape> {
    let mut others = scan.source.shape.clone();
    others.remove(scan.axis);
    let lines = others.into_iter().product::<Expr>().typical_count();
    let is_adjacent = lines == 1 || scan.source.order().last() == Some(&scan.axis);
    let is_filled = !is_adjacent && lines as i64 >= device.enough_threads();
    if !scan.may_regroup() || scan.length().is_at_most(SHORT_LINE) || is_filled {
        return None;
    }
    let runs = scan.length().upper_bound().map_or(usize::MAX, |length| (length as usize).div_ceil(RUN));
    let neighbours = if is_adjacent { 1 } else { lines.min(COALESCED_THREADS as usize).next_power_of_two() };
    let size = runs.min(device.threads / neighbours).next_power_of_two();
    Some(TeamShape { size, teams: (THREADS / size).max(neighbours), is_adjacent })
}

pub(super) fn schedule(scan: &Scan, device: &Device, program: &mut ProgramBuilder) {
    let Some(shape) = team_shape(scan, device) else { return scan.line_by_line(program) };
    let problem = format!("scan of {} {} along {}", scan.source.dtype, sizes(scan.source.shape.clone()), scan.axis);
    only_plan(problem, shape, program, |shape, program| {
        // Neighbouring teams take neighbouring parts.
        let (order, parts) = (scan.source.order(), scan.parts());
        let extents: Vec<Expr> = order.iter().map(|&axis| parts[axis]).collect();
        let job = Job::new(scan.lines().ceil_div(shape.teams), |b, group| {
            let team = Team::new(b, shape, device);
            let (part, mut index) = (group * shape.teams + team.number, parts.clone());
            order.iter().zip(locate_clamped(b, part, &extents)).for_each(|(&axis, at)| index[axis] = at);
            scan_part(b, scan, &team, index, &Guard::below(part, scan.lines()));
        });
        job::dispatch(vec![job], shape.threads(), scan.length().minimum(1), program);
    });
}

/// All teams take the steps of the longest part, since they share barriers.
fn scan_part(b: &mut Builder, scan: &Scan, team: &Team, index: Vec<Expr>, exists: &Guard) {
    let (carried, [start, count]) = scan.enter(b, index.clone(), &Guard::ALWAYS, 1);
    let (op, per_step) = (scan.op, team.size() * RUN);
    b.repeat(scan.longest_part().minimum(scan.length()).ceil_div(per_step), |b, step| {
        let place = |k: usize| {
            let (within, mut index) = (step * per_step + team.member * RUN + k, index.clone());
            index[scan.axis] = start + within;
            (index, Guard::below(within, count))
        };
        let mut running: Vec<Value> = Vec::new();
        for (index, is_inside) in (0..RUN).map(place) {
            let (element, identity) = (scan.source.load(b, &index, &is_inside), op.identity(scan.source.dtype));
            let (is_inside, identity) = (b.test(&is_inside), b.constant(identity));
            let element = b.select(is_inside, element, identity);
            running.push(running.last().map_or(element, |&so_far| b.combine(op, so_far, element)));
        }
        let [before, total] = team.scan(b, op, running[RUN - 1]);
        let earlier = b.get(carried);
        let before = b.combine(op, earlier, before);
        for ((index, is_inside), own) in (0..RUN).map(place).zip(running) {
            let result = b.combine(op, before, own);
            scan.output.store(b, &index, &is_inside.and(exists), result);
        }
        accumulate(b, op, carried, total);
    });
}
