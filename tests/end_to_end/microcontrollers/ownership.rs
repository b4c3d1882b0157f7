//! Checks a memory plan with no help from the planner: it makes every access of a program in order, and keeps
//! for each byte of the arena the buffer that wrote it last.

use std::collections::HashMap;

use tosac_middle::expr::{Atom, Guard};
use tosac_middle::kernel::{Access, ArrayId, Inst, Kernel, Stmt, Value, lanes_of};
use tosac_middle::program::{BufferId, MemoryPlan, Place, Program, Role, Step};
use tosac_middle::{Expr, Index};

/// How many reads found a byte that another buffer had overwritten.
pub fn spoiled_reads(program: &Program, plan: &MemoryPlan) -> usize {
    let mut arena = Arena { program, plan, writers: vec![None; plan.fixed_bytes as usize], spoiled: 0 };
    let elements = |buffer: BufferId| program.buffer(buffer).elements.constant_term();
    program.inputs.iter().for_each(|port| arena.write(port.buffer, 0, elements(port.buffer)));
    for step in &program.steps {
        let Step::Dispatch(dispatch) = step else { panic!("only dispatches can be followed") };
        let kernel = program.kernel(dispatch.kernel);
        let buffers = kernel.parameters().map(|(array, _)| array).zip(dispatch.arguments.iter().copied()).collect();
        // Scratch may be read where it was never written, but never holds anything from before the kernel.
        for (_, &buffer) in
            kernel.parameters().zip(&dispatch.arguments).filter(|&((array, _), _)| is_scratch(kernel, array))
        {
            arena.write(buffer, 0, elements(buffer));
        }
        assert_eq!(kernel.group.extent, Expr::ONE);
        Run { arena: &mut arena, buffers, indices: HashMap::new(), tests: HashMap::new() }.block(&kernel.body);
    }
    program.outputs.iter().for_each(|port| arena.read(port.buffer, 0, elements(port.buffer)));
    arena.spoiled
}

fn is_scratch(kernel: &Kernel, array: ArrayId) -> bool {
    kernel.parameters().any(|parameter| parameter == (array, Access::ReadWrite))
}

struct Arena<'a> {
    program: &'a Program,
    plan: &'a MemoryPlan,
    writers: Vec<Option<BufferId>>,
    spoiled: usize,
}

impl Arena<'_> {
    fn bytes(&mut self, id: BufferId, first: i64, count: i64) -> &mut [Option<BufferId>] {
        let buffer = self.program.buffer(id);
        assert!(first >= 0 && first + count <= buffer.elements.constant_term(), "{id} has no element {first}");
        match (self.plan.place(id), &buffer.role) {
            (_, Role::Constant(_)) => &mut [],
            (Place::Fixed(start), _) => {
                let size = buffer.dtype.bytes();
                &mut self.writers[start as usize + first as usize * size..][..count as usize * size]
            }
            _ => panic!("{id} has no fixed place"),
        }
    }

    fn write(&mut self, buffer: BufferId, first: i64, count: i64) {
        self.bytes(buffer, first, count).fill(Some(buffer));
    }

    fn read(&mut self, buffer: BufferId, first: i64, count: i64) {
        self.spoiled += usize::from(self.bytes(buffer, first, count).iter().any(|&writer| writer != Some(buffer)));
    }
}

struct Run<'a, 'b> {
    arena: &'a mut Arena<'b>,
    buffers: HashMap<ArrayId, BufferId>,
    indices: HashMap<u32, i64>,
    tests: HashMap<Value, bool>,
}

impl Run<'_, '_> {
    fn evaluate(&self, expression: Expr) -> i64 {
        let factor = |atom: &Atom| match *atom {
            Atom::Index(index) => self.indices[&index.id],
            Atom::Div(a, b) => self.evaluate(a).div_euclid(self.evaluate(b)),
            Atom::Min(a, b) => self.evaluate(a).min(self.evaluate(b)),
            Atom::Max(a, b) => self.evaluate(a).max(self.evaluate(b)),
            Atom::Symbol(_) | Atom::Broadcast(..) => panic!("{atom} has no value"),
        };
        let terms =
            expression.terms().iter().map(|term| term.coefficient * term.factors.iter().map(factor).product::<i64>());
        terms.sum::<i64>() + expression.constant_term()
    }

    fn holds(&self, guard: &Guard) -> bool {
        guard.conditions().iter().all(|&condition| self.evaluate(condition) >= 0)
    }

    /// The offset in each lane where the guard holds.
    fn places(&mut self, offset: Expr, guard: &Guard) -> Vec<i64> {
        let lanes = lanes_of(&[offset]);
        let in_lane = |lane: usize| {
            self.indices.insert(Index::lane(lanes).id, lane as i64);
            self.holds(guard).then(|| self.evaluate(offset))
        };
        (0..lanes).filter_map(in_lane).collect()
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(value, Inst::Test(guard)) => drop(self.tests.insert(*value, self.holds(guard))),
                Stmt::Let(_, Inst::Load(from)) => self
                    .places(from.offset, &from.guard)
                    .into_iter()
                    .for_each(|at| self.arena.read(self.buffers[&from.array], at, 1)),
                &Stmt::Let(_, Inst::LoadWord(array, offset, parts)) => self
                    .places(offset, &Guard::ALWAYS)
                    .into_iter()
                    .for_each(|at| self.arena.read(self.buffers[&array], at, parts as i64)),
                Stmt::Store(to, _) => self
                    .places(to.offset, &to.guard)
                    .into_iter()
                    .for_each(|at| self.arena.write(self.buffers[&to.array], at, 1)),
                Stmt::LetIndex(index, value) => drop(self.indices.insert(index.id, self.evaluate(*value))),
                Stmt::For { index, start, end, body } => {
                    for pass in self.evaluate(*start)..self.evaluate(*end) {
                        self.indices.insert(index.id, pass);
                        self.block(body);
                    }
                }
                Stmt::If { condition, then_body, else_body } => {
                    self.block(if self.tests[condition] { then_body } else { else_body })
                }
                _ => {}
            }
        }
    }
}
