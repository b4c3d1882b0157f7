//! Builds a kernel, sharing equal values and widening scalars that meet vectors.

mod flow;

use std::cell::RefCell;
use std::collections::HashMap;

use super::ir::*;
use super::term::{Emitter, Term};
use super::{Fragment, FragmentId};
use crate::expr::Guard;
use crate::program::BufferId;
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::{DType, Expr, Index, Scalar};

pub struct Builder {
    kernel: Kernel,
    /// The blocks being built, outermost first.
    blocks: Vec<OpenBlock>,
    indices: u32,
    parameters: Vec<(BufferId, Access, ArrayId)>,
    /// Arrays whose elements do not change once they have been read.
    passed_through: Vec<ArrayId>,
    scratches: HashMap<(&'static str, DType), ArrayId>,
    /// Shared arrays that the part being built may take over.
    spare: Vec<ArrayId>,
}

#[derive(Default)]
struct OpenBlock {
    stmts: Vec<Stmt>,
    pure_values: HashMap<(Inst, Type), Value>,
    /// What the enclosing conditions establish.
    known: Guard,
}

impl Builder {
    pub fn new(groups: Expr, threads: usize) -> Self {
        let kernel = Kernel {
            arrays: Vec::new(),
            group: Index::new(0, groups),
            thread: Index::new(1, threads),
            subgroup: None,
            fragments: Vec::new(),
            values: Vec::new(),
            variables: Vec::new(),
            body: Vec::new(),
        };
        Self {
            kernel,
            blocks: vec![OpenBlock::default()],
            indices: 2,
            parameters: Vec::new(),
            passed_through: Vec::new(),
            scratches: HashMap::new(),
            spare: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Kernel {
        self.kernel.body = std::mem::take(&mut self.block().stmts);
        self.kernel
    }

    pub fn group(&self) -> Expr {
        self.kernel.group.into()
    }

    pub fn thread(&self) -> Expr {
        self.kernel.thread.into()
    }

    pub fn ty(&self, value: Value) -> Type {
        self.kernel.ty(value)
    }

    pub fn array(&mut self, dtype: DType, storage: Storage) -> ArrayId {
        if let Storage::Shared(wanted) = storage
            && let Some(position) = self.spare.iter().position(|&spare| self.kernel.array(spare).dtype == dtype)
        {
            let array = self.spare.remove(position);
            if let Storage::Shared(elements) = &mut self.kernel.arrays[array.position()].storage {
                *elements = wanted.max(*elements);
            }
            return array;
        }
        self.kernel.arrays.push(Array { dtype, storage });
        ArrayId::new(self.kernel.arrays.len() - 1)
    }

    /// Lets later shared arrays reuse those so far. No group may run both the part before and the part after.
    pub fn release_shared_arrays(&mut self) {
        let all = (0..self.kernel.arrays.len()).map(ArrayId::new);
        self.spare = all.filter(|&array| matches!(self.kernel.array(array).storage, Storage::Shared(_))).collect();
    }

    /// A private array of at least this many elements. Parts of a kernel that ask by one name take turns with one array.
    pub fn scratch(&mut self, name: &'static str, dtype: DType, elements: usize) -> ArrayId {
        let known = self.scratches.get(&(name, dtype)).copied();
        let array = known.unwrap_or_else(|| self.array(dtype, Storage::Private(0)));
        self.scratches.insert((name, dtype), array);
        if let Storage::Private(count) = &mut self.kernel.arrays[array.position()].storage {
            *count = elements.max(*count);
        }
        array
    }

    /// The array through which the kernel reaches a buffer in this way. It is added on first use.
    pub fn parameter(&mut self, buffer: BufferId, dtype: DType, access: Access) -> ArrayId {
        let serves = |known: Access| known == access || known == Access::ReadWrite;
        if let Some(&(.., array)) = self.parameters.iter().find(|known| known.0 == buffer && serves(known.1)) {
            return array;
        }
        let array = self.array(dtype, Storage::Parameter(access));
        self.parameters.push((buffer, access, array));
        array
    }

    /// Gives a buffer this storage. One part of the kernel writes it, and only later parts read it.
    pub fn pass_through(&mut self, buffer: BufferId, dtype: DType, storage: Storage) {
        let array = self.array(dtype, storage);
        self.parameters.push((buffer, Access::ReadWrite, array));
        self.passed_through.push(array);
    }

    /// The buffers of [`Self::parameter`], in the order of a dispatch's arguments.
    pub fn arguments(&self) -> Vec<BufferId> {
        let is_argument = |array: ArrayId| matches!(self.kernel.array(array).storage, Storage::Parameter(_));
        self.parameters.iter().filter_map(|&(buffer, _, array)| is_argument(array).then_some(buffer)).collect()
    }

    fn block(&mut self) -> &mut OpenBlock {
        self.blocks.last_mut().expect("the kernel's own block stays open")
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.block().stmts.push(stmt);
    }

    /// Adds an instruction, or finds an equal one whose value cannot have changed.
    pub fn inst(&mut self, inst: Inst, ty: Type) -> Value {
        let is_pure = match &inst {
            &(Inst::Load(Address { array, .. })
            | Inst::LoadWord(array, ..)
            | Inst::LoadHalf(array, _)
            | Inst::Lookup { array, .. }) => {
                self.kernel.array(array).storage == Storage::Parameter(Access::Read)
                    || self.passed_through.contains(&array)
            }
            Inst::Get(_) => false,
            _ => true,
        };
        let key = (inst, ty);
        if let Some(value) = self.blocks.iter().find_map(|block| block.pure_values.get(&key)) {
            return *value;
        }
        let value = Value::new(self.kernel.values.len());
        self.kernel.values.push(ty);
        self.push(Stmt::Let(value, key.0.clone()));
        if is_pure {
            self.block().pure_values.insert(key, value);
        }
        value
    }

    pub fn constant(&mut self, value: impl Into<Scalar>) -> Value {
        let value = value.into();
        self.inst(Inst::Const(value), Type { dtype: value.dtype(), lanes: 1 })
    }

    /// A vector if the expression mentions the lane, else a scalar. So too for `test` and `load`.
    pub fn index_value(&mut self, expression: Expr, dtype: DType) -> Value {
        match expression.as_constant() {
            Some(value) => self.constant(Scalar::from_i64(dtype, value)),
            None => self.inst(Inst::FromIndex(expression), Type { dtype, lanes: lanes_of(&[expression]) }),
        }
    }

    /// The part of `guard` that the enclosing conditions leave open.
    pub fn undecided(&mut self, guard: &Guard) -> Guard {
        guard.given(&self.block().known)
    }

    pub fn test(&mut self, guard: &Guard) -> Value {
        let guard = self.undecided(guard);
        if guard.is_always() || guard.is_never() {
            return self.constant(guard.is_always());
        }
        let lanes = lanes_of(guard.conditions());
        self.inst(Inst::Test(guard), Type { dtype: DType::Bool, lanes })
    }

    pub fn load(&mut self, array: ArrayId, offset: Expr, guard: &Guard) -> Value {
        let (dtype, guard) = (self.kernel.array(array).dtype, self.undecided(guard));
        if guard.is_never() {
            return self.constant(Scalar::zero(dtype));
        }
        let lanes = lanes_of(&[offset]).max(lanes_of(guard.conditions()));
        let lane = Index::lane(lanes);
        // Along an axis that may be broadcast, the lanes are either neighbours or one element.
        let may_broadcast = |step: &Expr| step.as_constant().is_none() && step.is_nonnegative() && step.is_at_most(1);
        if let Some(step) = offset.stride(lane).filter(may_broadcast) {
            let (first, moves) = (offset - step * lane, Guard::new([step - 1]));
            let neighbours = self.load(array, first + lane, &guard.and(&moves));
            let (one, moves) = (self.load(array, first, &guard.and(&Guard::new([-step]))), self.test(&moves));
            return self.select(moves, neighbours, one);
        }
        self.inst(Inst::Load(Address { array, offset, guard }), Type { dtype, lanes })
    }

    pub fn load_word(&mut self, array: ArrayId, offset: Expr, parts: usize) -> Value {
        self.inst(Inst::LoadWord(array, offset, parts), Type { dtype: DType::I32, lanes: lanes_of(&[offset]) })
    }

    pub fn load_half(&mut self, array: ArrayId, offset: Expr) -> Value {
        self.inst(Inst::LoadHalf(array, offset), Type { dtype: DType::I32, lanes: 4 })
    }

    pub fn lookup(&mut self, array: ArrayId, start: Expr, entries: usize, position: Value) -> Value {
        let position = self.convert(position, DType::I32);
        let ty = Type { dtype: self.kernel.array(array).dtype, ..self.ty(position) };
        self.inst(Inst::Lookup { array, start, entries, position }, ty)
    }

    pub fn store(&mut self, array: ArrayId, offset: Expr, guard: &Guard, value: Value) {
        let guard = self.undecided(guard);
        if !guard.is_never() {
            let value = self.widen(value, lanes_of(&[offset]).max(lanes_of(guard.conditions())));
            self.push(Stmt::Store(Address { array, offset, guard }, value));
        }
    }

    /// Splats a scalar to `lanes`; leaves a vector as it is.
    pub fn widen(&mut self, value: Value, lanes: usize) -> Value {
        let ty = self.ty(value);
        if ty.lanes >= lanes { value } else { self.inst(Inst::Splat(value), Type { lanes, ..ty }) }
    }

    fn widen_all<const N: usize>(&mut self, values: [Value; N]) -> [Value; N] {
        let lanes = values.iter().map(|&value| self.ty(value).lanes).max().unwrap_or(1);
        values.map(|value| self.widen(value, lanes))
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        self.inst(Inst::Unary(op, a), self.ty(a))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let [a, b] = self.widen_all([a, b]);
        self.inst(Inst::Binary(op, a, b), self.ty(a))
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        let [a, b] = self.widen_all([a, b]);
        self.inst(Inst::Compare(op, a, b), Type { dtype: DType::Bool, ..self.ty(a) })
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let [condition, if_true, if_false] = self.widen_all([condition, if_true, if_false]);
        self.inst(Inst::Select(condition, if_true, if_false), self.ty(if_true))
    }

    /// `a * b + c`, for floats or integers.
    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        if !self.ty(a).dtype.is_float() {
            let product = self.binary(BinaryOp::Mul, a, b);
            return self.binary(BinaryOp::Add, product, c);
        }
        let [a, b, c] = self.widen_all([a, b, c]);
        self.inst(Inst::Fma(a, b, c), self.ty(a))
    }

    pub fn dot(&mut self, op: DotOp, a: Value, b: Value, sum: Value) -> Value {
        let [a, b, sum] = self.widen_all([a, b, sum]);
        self.inst(Inst::Dot(op, a, b, sum), self.ty(sum))
    }

    /// Of the low halves, and of the high ones.
    pub fn zip(&mut self, bytes: usize, a: Value, b: Value) -> [Value; 2] {
        let [a, b] = self.widen_all([a, b]);
        [Half::Low, Half::High].map(|half| self.inst(Inst::Zip(half, bytes, a, b), self.ty(a)))
    }

    /// A word's even bytes and its odd ones, each as two 16-bit integers less a zero point.
    pub fn widen_bytes(&mut self, word: Value, dtype: DType, zero_point: i32) -> [Value; 2] {
        let pairs =
            if dtype.is_signed() { [BytePair::EvenI8, BytePair::OddI8] } else { [BytePair::EvenU8, BytePair::OddU8] };
        let addend = self.constant((-zero_point & 0xffff).wrapping_mul(0x1_0001));
        pairs.map(|pair| self.inst(Inst::Widen(pair, word, addend), self.ty(word)))
    }

    pub fn convert(&mut self, a: Value, dtype: DType) -> Value {
        if self.ty(a).dtype == dtype { a } else { self.inst(Inst::Convert(a), Type { dtype, ..self.ty(a) }) }
    }

    pub fn bitcast(&mut self, a: Value, dtype: DType) -> Value {
        self.inst(Inst::Bitcast(a), Type { dtype, ..self.ty(a) })
    }

    pub fn horizontal(&mut self, op: ReduceOp, a: Value) -> Value {
        let ty = self.ty(a);
        if ty.lanes == 1 { a } else { self.inst(Inst::Horizontal(op, a), Type { lanes: 1, ..ty }) }
    }

    /// In how many lanes a condition holds, as an `i32`.
    pub fn count(&mut self, condition: Value) -> Value {
        let ones = self.convert(condition, DType::I32);
        self.horizontal(ReduceOp::Sum, ones)
    }

    /// A scalar stays as it is.
    pub fn compress(&mut self, condition: Value, a: Value) -> Value {
        let [condition, a] = self.widen_all([condition, a]);
        if self.ty(a).lanes == 1 { a } else { self.inst(Inst::Compress(condition, a), self.ty(a)) }
    }

    /// A scalar stands for every lane.
    pub fn lane(&mut self, a: Value, lane: usize) -> Value {
        let ty = self.ty(a);
        if ty.lanes == 1 { a } else { self.inst(Inst::Lane(a, lane), Type { lanes: 1, ..ty }) }
    }

    /// One value stays as it is.
    pub fn join(&mut self, scalars: Vec<Value>) -> Value {
        let ty = Type { lanes: scalars.len(), ..self.ty(scalars[0]) };
        if ty.lanes == 1 { scalars[0] } else { self.inst(Inst::Join(scalars), ty) }
    }

    pub fn pack(&mut self, bytes: Value) -> Value {
        let bytes = self.widen(bytes, 4);
        self.inst(Inst::Pack(bytes), Type { dtype: DType::I32, lanes: 1 })
    }

    pub fn use_subgroups(&mut self, size: usize) {
        self.kernel.subgroup = Some(size);
    }

    pub fn across(&mut self, op: ReduceOp, a: Value, threads: usize) -> Value {
        self.inst(Inst::Across(op, a, threads), self.ty(a))
    }

    pub fn fragment(&mut self, fragment: Fragment) -> FragmentId {
        self.kernel.fragments.push(fragment);
        FragmentId::new(self.kernel.fragments.len() - 1)
    }

    /// Applies a formula that declares no variables.
    pub(super) fn expansion(&mut self, x: Value, formula: fn(Term) -> Term) -> Value {
        let (lanes, values) = (self.ty(x).lanes, std::mem::take(&mut self.kernel.values));
        let emitter = RefCell::new(Emitter { values, variables: Vec::new(), lanes, stmts: Vec::new() });
        let result = formula(Term::new(&emitter, x)).value();
        let Emitter { values, stmts, .. } = emitter.into_inner();
        self.kernel.values = values;
        self.block().stmts.extend(stmts);
        result
    }

    /// One step of a reduction.
    pub fn combine(&mut self, op: ReduceOp, total: Value, element: Value) -> Value {
        let dtype = self.ty(total).dtype;
        let binary = match (op, dtype) {
            (ReduceOp::Sum | ReduceOp::Max, DType::Bool) => BinaryOp::Or,
            (ReduceOp::Product | ReduceOp::Min, DType::Bool) => BinaryOp::And,
            (ReduceOp::Sum, _) => BinaryOp::Add,
            (ReduceOp::Product, _) => BinaryOp::Mul,
            (ReduceOp::Min, _) => BinaryOp::Min,
            (ReduceOp::Max, _) => BinaryOp::Max,
        };
        if !(dtype.is_float() && matches!(op, ReduceOp::Min | ReduceOp::Max)) {
            return self.binary(binary, total, element);
        }
        let keeping_nan_total = self.binary(binary, element, total);
        let is_nan = self.compare(CompareOp::NotEqual, element, element);
        self.select(is_nan, element, keeping_nan_total)
    }

    pub fn variable(&mut self, initial: Value) -> Variable {
        let variable = Variable::new(self.kernel.variables.len());
        self.kernel.variables.push(self.ty(initial));
        self.set(variable, initial);
        variable
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        self.inst(Inst::Get(variable), self.kernel.variables[variable.position()])
    }

    /// Sets a variable to what `step` makes of its value.
    pub fn modify(&mut self, variable: Variable, step: impl FnOnce(&mut Self, Value) -> Value) {
        let so_far = self.get(variable);
        let next = step(self, so_far);
        self.set(variable, next);
    }

    /// Sets a variable to `op(operand, variable)`.
    pub fn update(&mut self, variable: Variable, op: BinaryOp, operand: Value) {
        self.modify(variable, |b, so_far| b.binary(op, operand, so_far));
    }

    pub fn splat_variable(&mut self, initial: impl Into<Scalar>, lanes: usize) -> Variable {
        let initial = self.constant(initial);
        let initial = self.widen(initial, lanes);
        self.variable(initial)
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        let value = self.widen(value, self.kernel.variables[variable.position()].lanes);
        self.push(Stmt::Set(variable, value));
    }
}

/// How many lanes the expressions span.
pub fn lanes_of(expressions: &[Expr]) -> usize {
    let lane = expressions.iter().flat_map(|e| e.indices()).find(|index| index.is_lane());
    lane.and_then(|lane| lane.extent.as_usize()).unwrap_or(1)
}
