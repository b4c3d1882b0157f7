//! The kernel verifier. In a valid kernel:
//!
//! - A value is defined once, and used only after that, in the same block or one nested there.
//! - An index is defined once and scoped as a value is. Every mention has the extent of its definition.
//! - A variable is set before it is read, in the same block or an enclosing one.
//! - The operands and the result of an instruction have the types and lanes that [`Inst`] states.
//! - Only an instruction on vectors mentions the lane, whose extent is then their number of lanes.
//! - No `read` parameter is written, and no `write` parameter is read.
//! - The grid's size mentions no index, and the number of threads is a positive constant.
//! - Only a kernel whose threads are whole subgroups reduces across threads, or has matrices.

use std::collections::{HashMap, HashSet};

use super::ir::*;
use super::print::Heading;
use crate::scalar::{BinaryOp, UnaryOp};
use crate::{DType, Expr, Index, Result, bail, ensure, error};

const FOUR_WORDS: Type = Type { dtype: DType::I32, lanes: 4 };

impl Kernel {
    pub fn verify(&self) -> Result<()> {
        ensure!(self.group.extent.indices().is_empty(), "the size of the grid mentions an index");
        let threads = self.thread.extent;
        ensure!(threads.as_usize().is_some_and(|n| n > 0), "a group cannot have {threads} threads");
        if let Some(size) = self.subgroup {
            let divides = size.is_power_of_two() && threads.exact_div(size).is_some();
            ensure!(divides, "{threads} threads cannot be subgroups of {size}");
        }
        ensure!(self.values.iter().chain(&self.variables).all(|ty| ty.lanes > 0), "a type has no lanes");
        let mut verifier =
            Verifier { kernel: self, defined: HashSet::new(), visible: HashMap::new(), scope: Vec::new() };
        verifier.define_index(self.group)?;
        verifier.define_index(self.thread)?;
        verifier.block(&self.body)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Value(Value),
    Variable(Variable),
    Index(u32),
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    defined: HashSet<Name>,
    /// An index maps to its extent.
    visible: HashMap<Name, Option<Expr>>,
    /// The visible names, in the order of their definitions.
    scope: Vec<Name>,
}

impl Verifier<'_> {
    fn block(&mut self, block: &[Stmt]) -> Result<()> {
        let outer = self.scope.len();
        for stmt in block {
            let before = self.scope.len();
            self.stmt(stmt).map_err(|error| error.within(format_args!("`{}`", Heading(self.kernel, stmt))))?;
            match stmt {
                Stmt::For { body, .. } => {
                    self.block(body)?;
                    self.leave(before);
                }
                Stmt::If { then_body, else_body, .. } => {
                    self.block(then_body)?;
                    self.block(else_body)?;
                }
                _ => {}
            }
        }
        self.leave(outer);
        Ok(())
    }

    fn enter(&mut self, name: Name, extent: Option<Expr>) {
        if self.visible.insert(name, extent).is_none() {
            self.scope.push(name);
        }
    }

    fn leave(&mut self, outer: usize) {
        for name in self.scope.drain(outer..) {
            self.visible.remove(&name);
        }
    }

    fn define_index(&mut self, index: Index) -> Result<()> {
        ensure!(!index.is_lane() && self.defined.insert(Name::Index(index.id)), "{index} is defined twice");
        self.expression(index.extent, 1)?;
        self.enter(Name::Index(index.id), Some(index.extent));
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<()> {
        let lanes = match *stmt {
            Stmt::Let(value, _) => self.declared(value)?.lanes,
            Stmt::Store(_, value) => self.operand(value)?.lanes,
            _ => 1,
        };
        stmt.expressions().into_iter().try_for_each(|expression| self.expression(expression, lanes))?;
        match *stmt {
            Stmt::Let(value, ref inst) => {
                self.inst(inst, self.declared(value)?)?;
                ensure!(self.defined.insert(Name::Value(value)), "{value} is defined twice");
                self.enter(Name::Value(value), None);
            }
            Stmt::LetIndex(index, _) | Stmt::For { index, .. } => self.define_index(index)?,
            Stmt::ReadIndex(index, value) => {
                let ty = self.operand(value)?;
                ensure!(ty.lanes == 1 && ty.dtype.is_integer(), "{value} is {ty}, not a scalar integer");
                self.define_index(index)?;
            }
            Stmt::Set(variable, value) => {
                self.expect(value, self.variable(variable)?)?;
                self.enter(Name::Variable(variable), None);
            }
            Stmt::Store(ref address, value) => {
                let dtype = self.element(address.array, Access::Read, self.operand(value)?.dtype)?;
                self.expect(value, Type { dtype, lanes })?;
            }
            Stmt::If { condition, .. } => self.expect(condition, Type { dtype: DType::Bool, lanes: 1 })?,
            Stmt::Prefetch(array, _) => {
                ensure!(array.position() < self.kernel.arrays.len(), "{array} is not declared");
            }
            Stmt::Transpose(array) => {
                let is_square = |Array { dtype, storage }: &Array| {
                    dtype.bytes() == 4 && matches!(*storage, Storage::Private(count) if count.isqrt().pow(2) == count)
                };
                ensure!(
                    self.kernel.arrays.get(array.position()).is_some_and(is_square),
                    "{array} is no private square of words"
                );
            }
            Stmt::Matrix(step) => step.verify(self.kernel)?,
            Stmt::Barrier => {}
        }
        Ok(())
    }

    fn inst(&self, inst: &Inst, result: Type) -> Result<()> {
        let with_dtype = |dtype| Type { dtype, ..result };
        let given = match *inst {
            Inst::Const(value) => with_dtype(value.dtype()),
            Inst::FromIndex(_) => applies(result.dtype.is_integer(), result)?,
            Inst::Test(_) => with_dtype(DType::Bool),
            Inst::Resumed => Type { dtype: DType::I32, lanes: 1 },
            Inst::Load(ref address) => with_dtype(self.element(address.array, Access::Write, result.dtype)?),
            Inst::LoadWord(array, _, parts) => {
                let part = self.array(array, Access::Write)?;
                let fills_word =
                    matches!((parts, part), (2, DType::I8 | DType::I16 | DType::F16) | (4, DType::I8 | DType::U8));
                ensure!(fills_word, "a word does not hold {parts} of {part}");
                with_dtype(DType::I32)
            }
            Inst::LoadHalf(array, offset) => {
                ensure!(self.array(array, Access::Write)?.bytes() == 1, "{array} does not hold bytes");
                self.expression(offset, 1)?;
                FOUR_WORDS
            }
            Inst::Widen(_, a, b) => applies(result == Type { lanes: 1, ..FOUR_WORDS }, self.common(&[a, b])?)?,
            Inst::Zip(_, bytes, a, b) => {
                applies(result == FOUR_WORDS && matches!(bytes, 1 | 2 | 8), self.common(&[a, b])?)?
            }
            Inst::Dot(DotOp::I8Square, a, b, sum) => applies(result == FOUR_WORDS, self.common(&[a, b, sum])?)?,
            Inst::Lookup { array, position, .. } => {
                self.expect(position, with_dtype(DType::I32))?;
                with_dtype(self.element(array, Access::Write, result.dtype)?)
            }
            Inst::Dot(_, a, b, sum) => applies(result.dtype == DType::I32, self.common(&[a, b, sum])?)?,
            Inst::Get(variable) => {
                ensure!(self.visible.contains_key(&Name::Variable(variable)), "{variable} may not have been set");
                self.variable(variable)?
            }
            Inst::Unary(op, a) => applies(unary_takes(op, result.dtype), self.operand(a)?)?,
            Inst::Binary(op, a, b) => applies(binary_takes(op, result.dtype), self.common(&[a, b])?)?,
            Inst::Compare(_, a, b) => Type { dtype: DType::Bool, ..self.common(&[a, b])? },
            Inst::Select(condition, a, b) => {
                self.expect(condition, with_dtype(DType::Bool))?;
                self.common(&[a, b])?
            }
            Inst::Fma(a, b, c) => applies(result.dtype.is_float(), self.common(&[a, b, c])?)?,
            Inst::Convert(a) => Type { dtype: result.dtype, ..self.operand(a)? },
            Inst::Bitcast(a) => {
                let from = self.operand(a)?;
                Type { dtype: result.dtype, ..applies(from.dtype.bytes() == result.dtype.bytes(), from)? }
            }
            Inst::Splat(a) => {
                self.expect(a, Type { lanes: 1, ..result })?;
                result
            }
            Inst::Horizontal(_, a) => Type { lanes: 1, ..self.operand(a)? },
            Inst::Compress(condition, a) => {
                self.expect(condition, with_dtype(DType::Bool))?;
                applies(result.dtype == DType::I32, self.operand(a)?)?
            }
            Inst::Lane(a, lane) => {
                let vector = self.operand(a)?;
                Type { lanes: 1, ..applies(lane < vector.lanes, vector)? }
            }
            Inst::Join(ref scalars) => {
                scalars.iter().try_for_each(|&scalar| self.expect(scalar, Type { lanes: 1, ..result }))?;
                Type { lanes: scalars.len(), ..result }
            }
            Inst::Pack(a) => {
                let bytes = self.operand(a)?;
                applies(bytes.lanes == 4 && bytes.dtype.is_integer() && bytes.dtype.bytes() <= 4, bytes)?;
                Type { dtype: DType::I32, lanes: 1 }
            }
            Inst::Across(_, a, threads) => {
                let divides = self.kernel.subgroup.is_some_and(|size| size.is_multiple_of(threads));
                ensure!(divides, "the kernel has no subgroups that runs of {threads} threads divide");
                applies(result.dtype.bytes() == 4, self.operand(a)?)?
            }
        };
        ensure!(given == result, "the instruction gives {given}, not {result}");
        Ok(())
    }

    fn expression(&self, expression: Expr, lanes: usize) -> Result<()> {
        for index in expression.indices() {
            let extent = match self.visible.get(&Name::Index(index.id)) {
                _ if index.is_lane() => lanes.into(),
                Some(&Some(extent)) => extent,
                _ => bail!("{index} is not in scope"),
            };
            ensure!(index.extent == extent, "{index} has extent {extent} here, not {}", index.extent);
        }
        Ok(())
    }

    fn declared(&self, value: Value) -> Result<Type> {
        self.kernel.values.get(value.position()).copied().ok_or_else(|| error!("{value} has no type"))
    }

    fn operand(&self, value: Value) -> Result<Type> {
        ensure!(self.visible.contains_key(&Name::Value(value)), "{value} is not in scope");
        self.declared(value)
    }

    fn expect(&self, value: Value, expected: Type) -> Result<()> {
        let ty = self.operand(value)?;
        ensure!(ty == expected, "{value} is {ty}, not {expected}");
        Ok(())
    }

    /// The one type of several operands.
    fn common(&self, values: &[Value]) -> Result<Type> {
        let ty = self.operand(values[0])?;
        values.iter().try_for_each(|&value| self.expect(value, ty))?;
        Ok(ty)
    }

    fn variable(&self, variable: Variable) -> Result<Type> {
        self.kernel.variables.get(variable.position()).copied().ok_or_else(|| error!("{variable} is not declared"))
    }

    /// The type through which an element is reached: `wanted` where [`Address`] allows that, else its own.
    fn element(&self, id: ArrayId, forbidden: Access, wanted: DType) -> Result<DType> {
        let dtype = self.array(id, forbidden)?;
        let is_parameter = matches!(self.kernel.array(id).storage, Storage::Parameter(_));
        Ok(if is_parameter && matches!((dtype, wanted), (DType::U8 | DType::U16, DType::U32)) { wanted } else { dtype })
    }

    fn array(&self, id: ArrayId, forbidden: Access) -> Result<DType> {
        let array = self.kernel.arrays.get(id.position()).ok_or_else(|| error!("{id} is not declared"))?;
        ensure!(array.storage != Storage::Parameter(forbidden), "{id} is a `{forbidden}` parameter");
        Ok(array.dtype)
    }
}

fn applies(holds: bool, ty: Type) -> Result<Type> {
    ensure!(holds, "the instruction does not apply to {ty}");
    Ok(ty)
}

fn unary_takes(op: UnaryOp, dtype: DType) -> bool {
    match op {
        UnaryOp::Neg | UnaryOp::Abs => dtype != DType::Bool,
        UnaryOp::Clz => dtype.is_integer(),
        _ => dtype.is_float(),
    }
}

fn binary_takes(op: BinaryOp, dtype: DType) -> bool {
    match op {
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => !dtype.is_float(),
        BinaryOp::ShiftLeft | BinaryOp::ShiftRight => dtype.is_integer(),
        BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Fmod => dtype.is_float(),
        BinaryOp::MulHigh | BinaryOp::MulQ31 => dtype == DType::I32,
        _ => dtype != DType::Bool,
    }
}
