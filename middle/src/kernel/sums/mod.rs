//! Keeps long float sums accurate, whichever schedule built their loops.
//!
//! A sum that grows term by term rounds away more of each new one, and of like terms always in the same direction.
//! So a long loop is cut into blocks, and between them each sum moves into a total of its own. What that addition
//! rounds off starts the next block, as in Kahan's summation, so the error does not grow with the length.

mod survey;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use survey::{RunningSums, most_passes};

use super::rewrite::nested_blocks;
use super::term::{Emitter, Term};
use super::{Inst, Kernel, Stmt, Variable};
use crate::expr::Guard;
use crate::scalar::{BinaryOp, CompareOp};
use crate::{DType, Expr, Index, Scalar};

/// The terms of a block. Products are bound by arithmetic, so they take longer blocks.
const ELEMENTS_PER_BLOCK: u64 = 64;
const PRODUCTS_PER_BLOCK: u64 = 256;
/// Up to this many blocks of products, adding them up errs less than each block does, and needs no correction.
const FEW_BLOCKS: u64 = 64;

/// Whether a sum of so many products is cut into blocks, and so takes a second variable.
pub fn takes_blocks(products: u64) -> bool {
    count_blocks(products, PRODUCTS_PER_BLOCK) > 1
}

fn count_blocks(terms: u64, per_block: u64) -> u64 {
    terms.saturating_add(per_block / 2 - 1) / per_block
}

pub fn sum_in_blocks(kernel: &mut Kernel) {
    let last_index = kernel.last_index();
    let (values, variables) = (take(&mut kernel.values), take(&mut kernel.variables));
    let emitter = RefCell::new(Emitter { values, variables, lanes: 1, stmts: Vec::new() });
    Blocking { emitter: &emitter, last_index }.block(&mut kernel.body, &Totals::new());
    Emitter { values: kernel.values, variables: kernel.variables, .. } = emitter.into_inner();
}

/// The vectors that take in other running sums, and so are touched only between blocks.
pub fn vector_totals(kernel: &Kernel) -> BTreeSet<Variable> {
    let (mut read, mut added, mut totals) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    kernel.visit(&mut |stmt| match *stmt {
        Stmt::Let(value, Inst::Get(variable)) => read.extend([(value, variable)]),
        Stmt::Let(value, Inst::Binary(BinaryOp::Add, a, b)) if read.contains_key(&b) => added.extend([(value, a)]),
        Stmt::Set(variable, value) if added.get(&value).and_then(|a| read.get(a)) == Some(&variable) => {
            totals.extend((kernel.variables[variable.position()].lanes > 1).then_some(variable))
        }
        _ => {}
    });
    totals
}

/// Where a running sum's earlier blocks are.
#[derive(Clone, Copy)]
struct Total {
    variable: Variable,
    is_corrected: bool,
}

/// By running sum.
type Totals = BTreeMap<Variable, Total>;

struct Blocking<'a> {
    emitter: &'a RefCell<Emitter>,
    last_index: u32,
}

impl<'a> Blocking<'a> {
    /// `outer` are the totals of the loops around the block.
    fn block(&mut self, block: &mut Vec<Stmt>, outer: &Totals) {
        for mut stmt in take(block) {
            match stmt {
                Stmt::For { index, start, end, body } => block.extend(self.repeat(index, start, end, body, outer)),
                _ => {
                    nested_blocks(&mut stmt).into_iter().for_each(|nested| self.block(nested, outer));
                    block.push(stmt);
                }
            }
        }
    }

    fn repeat(&mut self, index: Index, start: Expr, end: Expr, mut body: Vec<Stmt>, outer: &Totals) -> Vec<Stmt> {
        let sums = RunningSums::of(&body, &self.emitter.borrow().variables);
        let (passes, per_pass) = (most_passes(end - start, index.extent), sums.terms.values().max().unwrap_or(&0));
        let per_block = if sums.has_products { PRODUCTS_PER_BLOCK } else { ELEMENTS_PER_BLOCK };
        let blocks = count_blocks(passes.saturating_mul(*per_pass), per_block);
        if blocks < 2 {
            self.block(&mut body, outer);
            return vec![Stmt::For { index, start, end, body }];
        }
        let is_corrected = !sums.has_products || blocks > FEW_BLOCKS;
        let fresh = sums.terms.keys().filter(|sum| !outer.contains_key(sum));
        let own: Totals = fresh.map(|&sum| (sum, Total { variable: self.zeroed(sum), is_corrected })).collect();
        let mut stmts = self.take();
        self.store_whole_sums(&mut body, &sums, &own);
        let totals: Totals = outer.iter().chain(&own).map(|(&sum, &total)| (sum, total)).collect();
        self.block(&mut body, &totals);

        sums.terms.keys().for_each(|sum| self.carry_over(*sum, totals[sum]));
        let carry_over = self.take();
        let step = match (end - start).as_usize() {
            Some(passes) => passes.div_ceil(blocks as usize),
            None => (per_block / per_pass).max(1) as usize,
        };
        stmts.push(self.in_steps(index, start..end, step, body, carry_over));
        for (&sum, total) in &own {
            self.set(sum, self.get(total.variable) + self.get(sum));
        }
        stmts.extend(self.take());
        stmts
    }

    /// The loop, with `between` after every `step` passes but the last ones.
    fn in_steps(
        &mut self,
        index: Index,
        range: std::ops::Range<Expr>,
        step: usize,
        mut body: Vec<Stmt>,
        between: Vec<Stmt>,
    ) -> Stmt {
        let (start, end) = (range.start, range.end);
        if step == 1 {
            body.splice(0..0, self.unless_zero(Expr::from(index) - start, between));
            return Stmt::For { index, start, end, body };
        }
        let passes = end - start;
        let [block, within] = [passes.ceil_div(step), index.extent.minimum(step)].map(|extent| {
            self.last_index += 1;
            Index::new(self.last_index, extent)
        });
        let done = Expr::from(block) * step;
        let length = if passes.exact_div(step).is_some() { step.into() } else { (passes - done).minimum(step) };
        body.insert(0, Stmt::LetIndex(index, start + done + within));
        let mut outer = self.unless_zero(block.into(), between);
        outer.push(Stmt::For { index: within, start: Expr::ZERO, end: length, body });
        Stmt::For { index: block, start: Expr::ZERO, end: block.extent, body: outer }
    }

    fn unless_zero(&self, count: Expr, then_body: Vec<Stmt>) -> Vec<Stmt> {
        self.emitter.borrow_mut().lanes = 1;
        let condition = Term::compute(self.emitter, Inst::Test(Guard::new([count - 1])), DType::Bool).value();
        let mut stmts = self.take();
        stmts.push(Stmt::If { condition, then_body, else_body: Vec::new() });
        stmts
    }

    /// Moves a running sum into its total.
    fn carry_over(&self, sum: Variable, total: Total) {
        let (earlier, part) = (self.get(total.variable), self.get(sum));
        let (next, mut rest) = (earlier + part, self.number(sum, 0.0));
        if total.is_corrected {
            // Beside an infinity nothing is rounded off, though the difference would be NaN.
            let greatest = if part.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() };
            let is_finite = next.abs().compare(CompareOp::LessEqual, self.number(sum, greatest));
            rest = is_finite.select(part - (next - earlier), rest);
        }
        self.set(total.variable, next);
        self.set(sum, rest);
    }

    /// Adds the total to each sum so far that is stored.
    fn store_whole_sums(&self, block: &mut Vec<Stmt>, sums: &RunningSums, totals: &Totals) {
        for mut stmt in take(block) {
            nested_blocks(&mut stmt).into_iter().for_each(|nested| self.store_whole_sums(nested, sums, totals));
            if let Stmt::Store(_, value) = &mut stmt
                && let Some(total) = sums.variable_of(*value).and_then(|sum| totals.get(&sum))
            {
                *value = (self.get(total.variable) + Term::new(self.emitter, *value)).value();
                block.extend(self.take());
            }
            block.push(stmt);
        }
    }

    fn zeroed(&self, like: Variable) -> Variable {
        self.number(like, 0.0).into_variable()
    }

    /// An instruction with the type of a variable.
    fn term(&self, like: Variable, inst: impl FnOnce(DType) -> Inst) -> Term<'a> {
        let ty = self.emitter.borrow().variables[like.position()];
        self.emitter.borrow_mut().lanes = ty.lanes;
        Term::compute(self.emitter, inst(ty.dtype), ty.dtype)
    }

    fn number(&self, like: Variable, value: f64) -> Term<'a> {
        self.term(like, |dtype| Inst::Const(Scalar::from_f64(dtype, value)))
    }

    fn get(&self, variable: Variable) -> Term<'a> {
        self.term(variable, |_| Inst::Get(variable))
    }

    fn set(&self, variable: Variable, term: Term) {
        self.emitter.borrow_mut().stmts.push(Stmt::Set(variable, term.value()));
    }

    /// The statements since the last call.
    fn take(&self) -> Vec<Stmt> {
        take(&mut self.emitter.borrow_mut().stmts)
    }
}
