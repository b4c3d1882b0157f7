//! Shape arithmetic: small integer and boolean tensors, evaluated as arrays of expressions.

use std::collections::BTreeSet;

use super::{Builder, Known};
use crate::expr::Atom;
use crate::limits::MAX_LIST;
use crate::scalar::ReduceOp;
use crate::tosa::infer::{Facts, complexity};
use crate::tosa::interpret::{Sizes, broadcast_positions, evaluate};
use crate::tosa::{Binary, Extension, MAX_ELEMENTS, Op, Unary, Value};
use crate::{DType, Expr, Result, Scalar, Symbol, Tensor, TensorType, ensure};

/// Larger tensors, and expressions with more atoms, are left to run time.
pub(super) const MAX_SIZES: usize = 256;
const MAX_ATOMS: usize = 64;

impl Builder {
    /// A tensor that holds these expressions in row-major order.
    pub fn sizes(&mut self, dtype: DType, shape: Vec<usize>, elements: Vec<Expr>) -> Result<Value> {
        let elements: Vec<Expr> = elements.into_iter().map(|element| self.canonical(element)).collect();
        let constants = elements.iter().map(|element| Some(Scalar::from_i64(dtype, element.as_constant()?)));
        if let Some(constants) = constants.collect::<Option<Vec<_>>>() {
            return Ok(self.constant(Tensor::from_scalars(dtype, shape, constants)?));
        }
        let ty = TensorType::new(DType::I64, shape.iter().copied());
        ensure!(ty.elements() == elements.len().into(), "{ty} cannot hold {} sizes", elements.len());
        let op = Op::Extension(Extension::Sizes { shape, elements: elements.clone() });
        let wide = self.shared_node(op, Vec::new(), ty.clone());
        self.values[wide.position()].known = Known::Sizes(elements.clone());
        if dtype == DType::I64 {
            return Ok(wide);
        }
        let value = self.shared_node(Op::Cast(dtype), vec![wide], TensorType { dtype, ..ty });
        if let Some(elements) = elements.into_iter().map(|element| cast(element, dtype)).collect() {
            self.values[value.position()].known = Known::Sizes(elements);
        }
        Ok(value)
    }

    /// One size, as a tensor of rank 0. As an `i32`, it is checked to fit.
    pub fn size(&mut self, dtype: DType, size: Expr) -> Result<Value> {
        if dtype == DType::I32 {
            self.require_i32(size)?;
        }
        self.sizes(dtype, Vec::new(), vec![size])
    }

    /// Expressions never wrap, so they stand for the elements of an `i32` tensor only while they fit.
    pub(super) fn require_unwrapped(&mut self, value: Value) -> Result<()> {
        match self.known(value).clone() {
            Known::Sizes(sizes) if self.dtype(value) == DType::I32 => {
                sizes.into_iter().try_for_each(|size| self.require_i32(size))
            }
            _ => Ok(()),
        }
    }

    fn require_i32(&mut self, size: Expr) -> Result<()> {
        self.require_within(size, i32::MIN.into(), i32::MAX.into(), &|| format!("the size {size} does not fit i32"))
    }

    /// Leaves out the checks that the limit on a tensor's elements makes needless.
    fn require_within(&mut self, size: Expr, low: i64, high: i64, message: &dyn Fn() -> String) -> Result<()> {
        let limited = |symbol: Symbol| {
            let max = Expr::from(symbol).upper_bound().unwrap_or(MAX_ELEMENTS).min(MAX_ELEMENTS);
            Symbol::new(symbol.name(), symbol.min, Some(max.into())).into()
        };
        for room in [size - low, Expr::from(high) - size] {
            let of_atom = |atom| if let Atom::Symbol(symbol) = atom { Some(limited(symbol)) } else { None };
            if !room.substitute(&of_atom).is_nonnegative() {
                self.nonnegative(room, message)?;
            }
        }
        Ok(())
    }

    pub fn shape_of(&mut self, value: Value, dtype: DType) -> Result<Value> {
        self.sizes(dtype, vec![self.rank(value)], self.shape(value))
    }

    /// The elements of an integer or boolean tensor, if they depend on nothing but symbols.
    pub fn as_sizes(&self, value: Value) -> Option<Vec<Expr>> {
        match self.known(value) {
            Known::Sizes(elements) => Some(elements.iter().map(|&element| self.canonical(element)).collect()),
            Known::Constant(tensor) if !tensor.dtype().is_float() && tensor.len() <= MAX_LIST => {
                Some(tensor.scalars().map(|element| element.to_i64().into()).collect())
            }
            _ => None,
        }
    }

    /// The result of an operator on sizes, with checks for the range in which expressions give what the model does.
    pub(super) fn fold_sizes(
        &mut self,
        op: &Op,
        operands: &[Value],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Vec<Expr>>> {
        if !matches!(dtype, DType::Bool | DType::I32 | DType::I64) || shape.iter().product::<usize>() > MAX_SIZES {
            return Ok(None);
        }
        if matches!(op, Op::Cast(_)) && dtype != DType::Bool && self.dtype(operands[0]).is_float() {
            return self.whole_floats(operands[0], dtype);
        }
        let Some(results) = self.integer_results(op, operands, dtype, shape) else { return Ok(None) };
        // Sums and products have the right low bits whether or not their operands have wrapped.
        let sees_high_bits = match op {
            Op::Unary(op) => *op != Unary::Negate,
            Op::Binary(op) => !matches!(op, Binary::Add | Binary::Sub | Binary::Mul),
            Op::Reduce { op, .. } => matches!(op, ReduceOp::Min | ReduceOp::Max),
            _ => matches!(op, Op::Cast(_) | Op::Clamp { .. }),
        };
        if sees_high_bits {
            operands.iter().try_for_each(|&operand| self.require_unwrapped(operand))?;
            self.require_short_of_huge(op, operands)?;
        }
        Ok(Some(results))
    }

    /// A size is taken to lie between the huge constants that it is compared with, but a product of extents need not.
    fn require_short_of_huge(&mut self, op: &Op, operands: &[Value]) -> Result<()> {
        let mut sizes: Vec<Expr> = operands.iter().filter_map(|&operand| self.as_sizes(operand)).flatten().collect();
        if let Op::Clamp { min, max } = op {
            sizes.extend([min, max].map(|bound| Expr::from(bound.to_i64())));
        }
        let nearest = sizes.iter().filter(|&&size| is_huge(size)).map(|size| size.constant_term().unsigned_abs()).min();
        // No size that can be worked out reaches the ends of `i64`.
        let Some(nearest) = nearest.filter(|&nearest| nearest < 1 << 62) else { return Ok(()) };
        let most = nearest as i64 - 1;
        sizes.into_iter().filter(|size| size.as_constant().is_none()).try_for_each(|size| {
            self.require_within(size, -most, most, &|| format!("the size {size} may be at most {most}: use --shape"))
        })
    }

    fn integer_results(&self, op: &Op, operands: &[Value], dtype: DType, shape: &[usize]) -> Option<Vec<Expr>> {
        let is_small = |shape: &Vec<usize>| shape.iter().product::<usize>() <= MAX_SIZES;
        let shapes: Vec<_> =
            operands.iter().map(|&v| self.ty(v).static_shape().filter(is_small)).collect::<Option<_>>()?;
        let elements: Vec<Vec<Expr>> = operands.iter().map(|&operand| self.as_sizes(operand)).collect::<Option<_>>()?;
        let at = |operand: usize| {
            let elements = &elements[operand];
            broadcast_positions(&shapes[operand], shape).map(move |position| elements[position])
        };
        let results: Vec<Expr> = match op {
            Op::Cast(_) => at(0).map(|a| cast(a, dtype)).collect::<Option<_>>()?,
            Op::Unary(op) => at(0).map(|a| unary(*op, a)).collect::<Option<_>>()?,
            Op::Binary(op) => at(0).zip(at(1)).map(|(a, b)| binary(*op, a, b)).collect::<Option<_>>()?,
            Op::Select => at(0).zip(at(1).zip(at(2))).map(|(c, (a, b))| select(c, a, b)).collect::<Option<_>>()?,
            Op::Clamp { min, max } => {
                let above = |a| binary(Binary::Maximum, a, min.to_i64().into());
                at(0).map(|a| binary(Binary::Minimum, above(a)?, max.to_i64().into())).collect::<Option<_>>()?
            }
            Op::Reduce { op, axis } => reduce(*op, &elements[0], &shapes[0], *axis, dtype)?,
            Op::Pad { value, .. } => self.moved(op, operands, &elements, Some(value.to_i64().into()), shape)?,
            _ => self.moved(op, operands, &elements, None, shape)?,
        };
        results.iter().all(|&result| complexity(result) <= MAX_ATOMS).then_some(results)
    }

    /// Runs an operator that moves elements on their positions in one pool.
    pub(super) fn moved<T: Copy>(
        &self,
        op: &Op,
        operands: &[Value],
        elements: &[Vec<T>],
        padding: Option<T>,
        shape: &[usize],
    ) -> Option<Vec<T>> {
        let (mut op, mut pool) = (op.clone(), Vec::new());
        let indices = match &mut op {
            Op::Gather | Op::Scatter { combine: None } => Some(1),
            Op::Pad { value, .. } => {
                pool.push(padding?);
                *value = Scalar::from(0);
                None
            }
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => None,
            Op::Concat { .. } | Op::Reverse { .. } | Op::Tile { .. } => None,
            _ => return None,
        };
        let mut tensors = Vec::new();
        for (position, (&operand, elements)) in operands.iter().zip(elements).enumerate() {
            if indices == Some(position) {
                tensors.push(self.as_constant(operand)?.clone());
                continue;
            }
            let places = (pool.len()..pool.len() + elements.len()).map(|place| place as i32).collect();
            tensors.push(Tensor::from_vec(self.ty(operand).static_shape()?, places).ok()?);
            pool.extend(elements);
        }
        let places = evaluate(&op, &tensors, &TensorType::new(DType::I32, shape.iter().copied()), &Sizes::default());
        Some(places.ok()?.scalars().map(|place| pool[place.bits() as usize]).collect())
    }

    /// The elements of a float tensor of sizes, if they are whole: `floor(float(n) * 2.0)` and its kin.
    fn whole_floats(&mut self, value: Value, dtype: DType) -> Result<Option<Vec<Expr>>> {
        let mut limits = Limits::new();
        let wholes = self.ratios(value, MAX_FLOAT_STEPS, &mut limits).and_then(|ratios| {
            ratios
                .into_iter()
                .map(|(numerator, denominator)| numerator.exact_div(denominator))
                .collect::<Option<Vec<_>>>()
        });
        let Some(wholes) = wholes else { return Ok(None) };
        for (size, most) in limits {
            let message = || format!("a size is computed in floats, which round {size} past {most}: use --shape");
            self.require_within(size, -most, most, &message)?;
        }
        if dtype == DType::I32 {
            wholes.iter().try_for_each(|&whole| self.require_i32(whole))?;
        }
        Ok(Some(wholes))
    }

    /// Each element as a numerator and a positive denominator. Within the limits that this adds, only a last division
    /// is inexact in floats, and it does not round to a whole number.
    fn ratios(&self, value: Value, steps: usize, limits: &mut Limits) -> Option<Vec<(Expr, i64)>> {
        let (node, steps) = (self.producer(value)?, steps.checked_sub(1)?);
        let shape = self.ty(value).static_shape().filter(|shape| shape.iter().product::<usize>() <= MAX_SIZES)?;
        let digits = match self.dtype(value) {
            DType::F32 => f32::MANTISSA_DIGITS,
            DType::F64 => f64::MANTISSA_DIGITS,
            _ => return None,
        };
        let mut operand = |position: usize| {
            let (ratios, from) = (self.ratios(node.inputs[position], steps, limits)?, self.ty(node.inputs[position]));
            Some(broadcast_positions(&from.static_shape()?, &shape).map(|at| ratios[at]).collect::<Vec<_>>())
        };
        let ratios: Vec<(Expr, i64)> = match &node.op {
            Op::Const(tensor) => return tensor.scalars().map(|element| short_fraction(element.to_f64())).collect(),
            Op::Reshape { .. } => return self.ratios(node.inputs[0], steps, limits),
            Op::Unary(Unary::Floor) => return Some(operand(0)?.into_iter().map(|(n, d)| (n / d, 1)).collect()),
            Op::Unary(Unary::Ceil) => return Some(operand(0)?.into_iter().map(|(n, d)| (n.ceil_div(d), 1)).collect()),
            Op::Cast(_) if self.dtype(node.inputs[0]).is_float() => operand(0)?,
            Op::Cast(_) => {
                let sizes = self.as_sizes(node.inputs[0])?;
                if self.dtype(node.inputs[0]) == DType::I32 {
                    limits.extend(sizes.iter().map(|&size| (size, MAX_ELEMENTS)));
                }
                sizes.into_iter().map(|size| (size, 1)).collect()
            }
            Op::Binary(op) => {
                let (left, right) = (operand(0)?, operand(1)?);
                left.into_iter().zip(right).map(|(a, b)| combine_ratios(*op, a, b)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        for &(numerator, denominator) in &ratios {
            let significant = if denominator.count_ones() == 1 { odd_part(numerator) } else { numerator };
            let most = (1 << digits) - 1;
            if significant.as_constant().is_some_and(|known| known.unsigned_abs() > most as u64) {
                return None;
            }
            limits.insert((significant, most));
        }
        Some(ratios)
    }

    /// Whether a float tensor is shape arithmetic whose elements are 0 or more.
    pub(in crate::tosa) fn is_nonnegative_ratio(&self, value: Value) -> bool {
        let ratios = self.ratios(value, MAX_FLOAT_STEPS - 1, &mut Limits::new());
        ratios.is_some_and(|ratios| ratios.iter().all(|(n, _)| n.is_nonnegative()))
    }
}

/// Sizes, and the greatest magnitude of each.
type Limits = BTreeSet<(Expr, i64)>;

/// Without the powers of two that divide it, which cost a float no digits.
fn odd_part(size: Expr) -> Expr {
    let bits = size.terms().iter().fold(size.constant_term(), |bits, term| bits | term.coefficient);
    size / (1i64 << bits.trailing_zeros().min(62))
}

/// How deep a chain of float arithmetic on sizes is followed.
const MAX_FLOAT_STEPS: usize = 8;
/// Floats multiply sizes exactly by fractions that are this short.
const MAX_DENOMINATOR: i64 = 256;

fn short_fraction(value: f64) -> Option<(Expr, i64)> {
    let mut denominators = (0..=MAX_DENOMINATOR.ilog2()).map(|shift| 1i64 << shift);
    let denominator = denominators.find(|&d| (value * d as f64).fract() == 0.0 && value.abs() < 65536.0)?;
    Some((((value * denominator as f64) as i64).into(), denominator))
}

fn combine_ratios(op: Binary, (a, a_unit): (Expr, i64), (b, b_unit): (Expr, i64)) -> Option<(Expr, i64)> {
    let is_exact = |unit: i64| unit.count_ones() == 1 && unit <= MAX_DENOMINATOR;
    let unit = a_unit.max(b_unit);
    match op {
        _ if !is_exact(a_unit) || !is_exact(b_unit) => None,
        Binary::Add => Some((a * (unit / a_unit) + b * (unit / b_unit), unit)),
        Binary::Sub => Some((a * (unit / a_unit) - b * (unit / b_unit), unit)),
        Binary::Mul => Some((a * b, a_unit * b_unit)),
        Binary::Divide => Some((a * b_unit, b.as_constant().filter(|&b| b > 0)?.checked_mul(a_unit)?)),
        _ => None,
    }
}

/// Whether this is a constant beyond any extent, as models write "to the end".
pub(in crate::tosa) fn is_huge(size: Expr) -> bool {
    size.as_constant().is_some_and(|size| size.unsigned_abs() >= MAX_ELEMENTS as u64)
}

fn cast(a: Expr, dtype: DType) -> Option<Expr> {
    match (a.as_constant(), dtype) {
        (Some(a), _) if !dtype.is_float() => Some(Scalar::from_i64(dtype, a).to_i64().into()),
        (_, DType::Bool) => Some(Expr::ONE - binary(Binary::Equal, a, Expr::ZERO)?),
        (_, DType::I32 | DType::I64) => Some(a),
        _ => None,
    }
}

fn unary(op: Unary, a: Expr) -> Option<Expr> {
    match op {
        Unary::Negate => Some(-a),
        Unary::Abs => Some(a.maximum(-a)),
        Unary::LogicalNot => Some(Expr::ONE - a),
        _ => None,
    }
}

fn binary(op: Binary, a: Expr, b: Expr) -> Option<Expr> {
    if is_huge(a) != is_huge(b) {
        // A size lies strictly between the huge constants.
        let a_is_greater = if is_huge(a) { a.is_nonnegative() } else { !b.is_nonnegative() };
        return match op {
            Binary::Maximum | Binary::Minimum => Some(if a_is_greater == (op == Binary::Maximum) { a } else { b }),
            Binary::Greater | Binary::GreaterEqual => Some(i64::from(a_is_greater).into()),
            Binary::Equal => Some(Expr::ZERO),
            _ => None,
        };
    }
    let is_positive = |size: Expr| size.maximum(0).minimum(1);
    match op {
        _ if is_huge(a) => None,
        Binary::Add => Some(a + b),
        Binary::Sub => Some(a - b),
        Binary::Mul => Some(a * b),
        Binary::Maximum | Binary::LogicalOr => Some(a.maximum(b)),
        Binary::Minimum | Binary::LogicalAnd => Some(a.minimum(b)),
        Binary::Greater => Some(is_positive(a - b)),
        Binary::GreaterEqual => Some(is_positive(a - b + 1)),
        Binary::Equal => Some(Expr::ONE - is_positive(a - b) - is_positive(b - a)),
        Binary::LogicalXor => Some(a.maximum(b) - a.minimum(b)),
        Binary::IntDiv if b.is_nonnegative() => Some(a.maximum(0) / b - (-a).maximum(0) / b),
        Binary::IntDiv if (-b).is_nonnegative() => binary(op, -a, -b),
        _ => None,
    }
}

fn select(condition: Expr, a: Expr, b: Expr) -> Option<Expr> {
    match condition.as_constant() {
        Some(condition) => Some(if condition != 0 { a } else { b }),
        None => (!is_huge(a) && !is_huge(b)).then(|| b + condition * (a - b)),
    }
}

fn reduce(op: ReduceOp, elements: &[Expr], shape: &[usize], axis: usize, dtype: DType) -> Option<Vec<Expr>> {
    let step = if op == ReduceOp::Sum && dtype == DType::Bool { Binary::Maximum } else { op.into() };
    let (outer, inner): (usize, usize) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let total = |result: usize| {
        let mut lane =
            (0..shape[axis]).map(|at| elements[(result / inner * shape[axis] + at) * inner + result % inner]);
        let first = lane.next()?;
        lane.try_fold(first, |total, element| binary(step, total, element).filter(|&e| complexity(e) <= MAX_ATOMS))
    };
    (0..outer * inner).map(total).collect()
}
