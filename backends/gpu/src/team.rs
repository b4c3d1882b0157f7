//! The threads of a group that reduce one row together.

use std::collections::HashMap;
use std::fmt;

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, Stmt, Storage, Type, Value};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::{Expr, Index};

use super::device::Device;

/// This many threads that read neighbouring quads use a GPU's whole memory transactions.
pub(super) const COALESCED_THREADS: i64 = 8;
/// How many partial results one thread combines between two barriers.
const FAN_IN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct TeamShape {
    /// The threads of a team, and the teams of a group. Both are powers of two.
    pub size: usize,
    pub teams: usize,
    /// Whether a team's threads are neighbours. Otherwise neighbouring threads have neighbouring rows.
    pub is_adjacent: bool,
}

impl TeamShape {
    pub fn threads(self) -> usize {
        self.size * self.teams
    }
}

impl fmt::Display for TeamShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.is_adjacent { "along" } else { "across" };
        write!(f, "{} teams of {} threads {direction} rows", self.teams, self.size)
    }
}

pub(super) struct Team {
    shape: TeamShape,
    /// The team's position in its group, and this thread's in the team.
    pub number: Expr,
    pub member: Expr,
    subgroup: Option<usize>,
    /// For each type, room for one partial result from each thread.
    partials: HashMap<Type, ArrayId>,
}

impl Team {
    pub fn new(b: &mut Builder, shape: TeamShape, device: &Device) -> Self {
        let (members, teams, is_adjacent) = (Expr::from(shape.size), Expr::from(shape.teams), shape.is_adjacent);
        let at = b.unflatten(b.thread(), &if is_adjacent { [teams, members] } else { [members, teams] });
        let (number, member) = if is_adjacent { (at[0], at[1]) } else { (at[1], at[0]) };
        let subgroup = device.subgroup.filter(|&size| is_adjacent && shape.threads().is_multiple_of(size));
        Self { shape, number, member, subgroup, partials: HashMap::new() }
    }

    pub fn size(&self) -> usize {
        self.shape.size
    }

    /// Gives the reduction of the scalars of all members before this one, and that of the whole team's. The whole group
    /// must take part.
    pub fn scan(&self, b: &mut Builder, op: ReduceOp, mut own: Value) -> [Value; 2] {
        let (dtype, shape) = (b.ty(own).dtype, self.shape);
        // Levels take turns with two copies, so that each needs one barrier.
        let array = b.array(dtype, Storage::Shared(2 * shape.threads()));
        let slot = |level: u32, member: Expr| (self.number * 2 + (level % 2) as usize) * shape.size + member;
        let share = |b: &mut Builder, level: u32, own: Value, distance: usize| {
            b.store(array, slot(level, self.member), &Guard::ALWAYS, own);
            b.push(Stmt::Barrier);
            let exists = Guard::new([self.member - distance]);
            let earlier = b.load(array, slot(level, self.member - distance), &exists);
            let (exists, identity) = (b.test(&exists), b.constant(op.identity(dtype)));
            b.select(exists, earlier, identity)
        };
        let levels = shape.size.ilog2();
        for level in 0..levels {
            let earlier = share(b, level, own, 1 << level);
            own = b.combine(op, earlier, own);
        }
        let before = share(b, levels, own, 1);
        let total = b.load(array, slot(levels, (shape.size - 1).into()), &Guard::ALWAYS);
        b.push(Stmt::Barrier);
        [before, total]
    }

    /// Gives every member the reduction of all their values, lane by lane. The whole group must take part.
    pub fn combine(&mut self, b: &mut Builder, op: ReduceOp, mut own: Value) -> Value {
        let mut run = 1;
        if let Some(subgroup) = self.subgroup.filter(|_| b.ty(own).dtype.bytes() == 4) {
            run = subgroup.min(self.shape.size);
            b.use_subgroups(subgroup);
            own = b.across(op, own, run);
        }
        if run == self.shape.size { own } else { self.combine_runs(b, op, own, run) }
    }

    /// Through shared memory, where each `run` members have one value.
    fn combine_runs(&mut self, b: &mut Builder, op: ReduceOp, own: Value, run: usize) -> Value {
        let (ty, TeamShape { size, teams, is_adjacent }) = (b.ty(own), self.shape);
        if self.partials.contains_key(&ty) {
            // Others may still be reading the last reduction's results.
            b.push(Stmt::Barrier);
        }
        let mut left = size / run;
        let partials =
            *self.partials.entry(ty).or_insert_with(|| b.array(ty.dtype, Storage::Shared(left * teams * ty.lanes)));
        let (first, pitch) = if is_adjacent { (self.number * left, 1) } else { (self.number, teams) };
        let slot = |k: Expr| (first + k * pitch) * ty.lanes + Index::lane(ty.lanes);
        let gather = |b: &mut Builder, start: Expr, terms: usize, stride: usize| {
            let read = |b: &mut Builder, term: usize| b.load(partials, slot(start + term * stride), &Guard::ALWAYS);
            let total = read(b, 0);
            (1..terms).fold(total, |total, term| {
                let partial = read(b, term);
                b.combine(op, total, partial)
            })
        };
        b.store(partials, slot(self.member / run), &Guard::below(self.member % run, Expr::ONE), own);
        b.push(Stmt::Barrier);
        while left > FAN_IN {
            left /= FAN_IN;
            b.when(&Guard::below(self.member, left.into()), |b| {
                let total = gather(b, self.member, FAN_IN, left);
                b.store(partials, slot(self.member), &Guard::ALWAYS, total);
            });
            b.push(Stmt::Barrier);
        }
        gather(b, Expr::ZERO, left, 1)
    }
}

/// As `Builder::horizontal`, but in steps that every emulated type has.
pub(super) fn combine_lanes(b: &mut Builder, op: ReduceOp, vector: Value) -> Value {
    let first = b.lane(vector, 0);
    (1..b.ty(vector).lanes).fold(first, |total, lane| {
        let element = b.lane(vector, lane);
        b.combine(op, total, element)
    })
}
