//! The result types of each operator, and what it demands of its operands.

mod integer;
mod movement;
mod window;

use super::{Binary, Composite, Extension, Graph, Op, OpenAxis, Unary};
use crate::limits::{MAX_ELEMENTS, MAX_EXTENT_ATOMS, MAX_EXTENT_DEPTH, MAX_RANK};
use crate::{DType, Expr, Result, TensorType, ensure, error};

/// Decides the demands on sizes that inference makes.
pub(super) trait Facts {
    /// Demands that two extents agree, and gives the one to go on with.
    fn equal(&mut self, a: Expr, b: Expr, what: &str) -> Result<Expr>;
    fn nonnegative(&mut self, size: Expr, message: &dyn Fn() -> String) -> Result<()>;
}

/// The number of atoms, nested ones too.
pub(super) fn complexity(size: Expr) -> usize {
    let mut atoms = 0;
    size.visit_atoms(&mut |_| atoms += 1);
    atoms
}

/// How many terms a product may have once it is multiplied out.
pub(super) fn terms_of_product(factors: &[Expr]) -> usize {
    let terms = |factor: &Expr| (factor.terms().len() + usize::from(factor.constant_term() != 0)).max(1);
    factors.iter().map(terms).fold(1, usize::saturating_mul)
}

pub(super) fn check_limits(ty: &TensorType) -> Result<()> {
    let is_shallow = ty.shape.iter().all(|extent| extent.depth() <= MAX_EXTENT_DEPTH);
    ensure!(is_shallow, "a size follows from a chain of more than {MAX_EXTENT_DEPTH} others");
    // A tensor's size and strides are products of its extents.
    let is_simple = ty.shape.iter().all(|&extent| complexity(extent) <= MAX_EXTENT_ATOMS)
        && terms_of_product(&ty.shape) <= MAX_EXTENT_ATOMS;
    ensure!(is_simple, "a size's formula has over {MAX_EXTENT_ATOMS} parts: fix the inputs' shapes with --shape");
    ensure!(ty.rank() <= MAX_RANK, "a tensor has rank {}, but the limit is {MAX_RANK}", ty.rank());
    ensure!(!ty.shape.iter().any(|extent| extent.is_negative()), "{ty} has a negative extent");
    let least = ty.shape.iter().map(|extent| extent.lower_bound().unwrap_or(0).max(1)).fold(1, i64::saturating_mul);
    ensure!(least <= MAX_ELEMENTS, "{ty} is too large: the limit is {MAX_ELEMENTS} elements");
    Ok(())
}

/// The types of the results. Extents of `operands` that must agree are changed to the one that `facts` gives.
pub(super) fn infer(op: &Op, operands: &mut [TensorType], facts: &mut dyn Facts) -> Result<Vec<TensorType>> {
    let counts = operand_counts(op);
    ensure!(counts.contains(&operands.len()), "{} cannot take {} operands", op.name(), operands.len());
    let mut inference = Inference { name: op.name(), operands, facts };
    let results = match op {
        Op::CondIf { then_graph, else_graph, open } => inference.cond_if(then_graph, else_graph, open)?,
        Op::WhileLoop { condition, body, open } => inference.while_loop(condition, body, open)?,
        _ => vec![inference.result(op)?],
    };
    results.iter().try_for_each(check_limits)?;
    Ok(results)
}

fn operand_counts(op: &Op) -> std::ops::RangeInclusive<usize> {
    match op {
        Op::Const(_) | Op::Extension(Extension::Sizes { .. } | Extension::Iota { .. } | Extension::NameSize { .. }) => {
            0..=0
        }
        Op::MatMul => 2..=3,
        Op::Binary(_) | Op::Table | Op::Gather => 2..=2,
        Op::Select | Op::Scatter { .. } | Op::Composite(Composite::Rotary { .. }) => 3..=3,
        Op::Conv2d { .. } | Op::Conv3d { .. } | Op::DepthwiseConv2d { .. } => 3..=4,
        Op::TransposeConv2d { .. } => 3..=3,
        Op::Composite(Composite::Suppression { .. }) => 4..=4,
        Op::Composite(Composite::ScaledProduct { .. }) => 5..=5,
        Op::Composite(Composite::Attention { mask, .. }) => {
            let count = 3 + mask.iter().map(|step| step.conditions().len()).sum::<usize>();
            count..=count
        }
        Op::Concat { .. } | Op::CondIf { .. } => 1..=usize::MAX,
        Op::WhileLoop { .. } => 0..=usize::MAX,
        _ => 1..=1,
    }
}

fn is_number(dtype: DType) -> bool {
    dtype != DType::Bool
}

fn is_bool(dtype: DType) -> bool {
    dtype == DType::Bool
}

fn unary_domain(op: Unary) -> fn(DType) -> bool {
    match op {
        Unary::Abs | Unary::Negate => is_number,
        Unary::BitwiseNot | Unary::Clz => DType::is_integer,
        Unary::LogicalNot => is_bool,
        _ => DType::is_float,
    }
}

fn binary_domain(op: Binary) -> fn(DType) -> bool {
    use Binary::*;
    match op {
        Equal => |_| true,
        Add | Sub | Mul | Maximum | Minimum | Greater | GreaterEqual => is_number,
        LogicalAnd | LogicalOr | LogicalXor => is_bool,
        MulQ31 => |dtype| dtype == DType::I32,
        Pow | Divide | Atan2 | Fmod => DType::is_float,
        _ => DType::is_integer,
    }
}

struct Inference<'a> {
    name: &'static str,
    operands: &'a mut [TensorType],
    facts: &'a mut dyn Facts,
}

impl Inference<'_> {
    fn result(&mut self, op: &Op) -> Result<TensorType> {
        let (dtype, shape) = match op {
            Op::Const(tensor) => return Ok(tensor.ty()),
            Op::Composite(composite @ Composite::Suppression { .. }) => (DType::I32, self.composite(composite)?),
            Op::Composite(composite @ Composite::ScaledProduct { .. }) => (DType::F32, self.composite(composite)?),
            Op::Extension(extension) => return self.extension(extension),
            Op::Binary(op) => {
                let dtype = self.dtype(&[0, 1], binary_domain(*op))?;
                let compares = matches!(op, Binary::Equal | Binary::Greater | Binary::GreaterEqual);
                (if compares { DType::Bool } else { dtype }, self.broadcast()?)
            }
            Op::Select => {
                self.dtype(&[0], is_bool)?;
                (self.dtype(&[1, 2], |_| true)?, self.broadcast()?)
            }
            Op::Cast(dtype) => {
                let from = self.operands[0].dtype;
                let is_defined = from.carrier() == dtype.carrier() || !(from.is_code() || dtype.is_code());
                ensure!(is_defined, "there is no cast from {from} to {dtype}");
                (*dtype, self.shape())
            }
            Op::Bitcast(dtype) => {
                let from = self.operands[0].dtype;
                let is_defined =
                    from.bits() == dtype.bits() && from.bits() >= 32 && from.is_float() != dtype.is_float();
                ensure!(is_defined, "there is no bitcast from {from} to {dtype}");
                (*dtype, self.shape())
            }
            Op::Rescale(rescale) => (self.rescaled_type(rescale)?, self.shape()),
            Op::Table => (self.entry_type()?, self.shape()),
            Op::MatMul => {
                let dtype = self.sum_type(2)?;
                self.ranks(&[3, 3])?;
                let batch = self.unify(&[(0, 0), (1, 0)], "the batches of a matrix product")?;
                self.unify(&[(0, 2), (1, 1)], "the inner extents of a matrix product")?;
                (dtype, vec![batch, self.dim(0, 1), self.dim(1, 2)])
            }
            Op::Conv2d { .. } | Op::Conv3d { .. } | Op::DepthwiseConv2d { .. } | Op::TransposeConv2d { .. } => {
                (self.sum_type(3)?, self.spatial(op)?)
            }
            Op::ArgMax { axis } => {
                self.dtype(&[0], is_number)?;
                let mut shape = self.shape_with_axis(*axis)?;
                let extent = shape.remove(*axis);
                self.facts.nonnegative(extent - 1, &|| "an empty axis has no greatest element".into())?;
                (DType::I32, shape)
            }
            _ => (self.operands[0].dtype, self.shape_of(op)?),
        };
        Ok(TensorType { dtype, shape })
    }

    /// For the operators that keep their first operand's element type.
    fn shape_of(&mut self, op: &Op) -> Result<Vec<Expr>> {
        match op {
            Op::Unary(op) => self.dtype(&[0], unary_domain(*op)).map(|_| self.shape()),
            Op::Clamp { min, max } => {
                let dtype = self.dtype(&[0], is_number)?;
                ensure!(min.dtype() == dtype && max.dtype() == dtype, "the bounds of a clamp must be {dtype}");
                Ok(self.shape())
            }
            Op::AvgPool2d { .. } | Op::MaxPool2d { .. } | Op::Resize { .. } => self.spatial(op),
            Op::Reduce { axis, .. } => {
                let mut shape = self.shape_with_axis(*axis)?;
                shape[*axis] = Expr::ONE;
                Ok(shape)
            }
            Op::Gather | Op::Scatter { .. } => self.gather_or_scatter(),
            Op::Composite(composite) => self.composite(composite),
            _ => self.movement(op),
        }
    }

    fn extension(&mut self, extension: &Extension) -> Result<TensorType> {
        let (dtype, shape) = match extension {
            Extension::Sizes { shape, elements } => {
                let ty = TensorType::new(DType::I64, shape.iter().copied());
                ensure!(ty.elements() == elements.len().into(), "{ty} cannot hold {} sizes", elements.len());
                return Ok(ty);
            }
            Extension::Iota { extent } => (DType::I32, self.extents(vec![*extent])?),
            Extension::Scan { axis, .. } => (self.operands[0].dtype, self.shape_with_axis(*axis)?),
            &Extension::ArgSort { axis, count, .. } => {
                let mut shape = self.shape_with_axis(axis)?;
                let extent = std::mem::replace(&mut shape[axis], count);
                self.facts.nonnegative(extent - count, &|| format!("{count} of {extent} elements cannot be taken"))?;
                (DType::I32, self.extents(shape)?)
            }
            Extension::Broadcast { shape } => {
                self.ranks(&[shape.len()])?;
                for (own, &whole) in self.shape().into_iter().zip(shape) {
                    require_broadcast(self.facts, own, whole)?;
                }
                (self.operands[0].dtype, self.extents(shape.clone())?)
            }
            Extension::ReadSize { .. } => {
                self.dtype(&[0], |dtype| matches!(dtype, DType::I32 | DType::I64)).and(self.ranks(&[0]))?;
                (DType::I32, vec![Expr::ZERO])
            }
            Extension::NameSize { .. } => (DType::I32, vec![Expr::ZERO]),
        };
        Ok(TensorType { dtype, shape })
    }

    fn composite(&mut self, composite: &Composite) -> Result<Vec<Expr>> {
        if !matches!(composite, Composite::Attention { .. } | Composite::ScaledProduct { .. }) {
            self.dtype(&(0..self.operands.len()).collect::<Vec<_>>(), DType::is_float)?;
        }
        match composite {
            Composite::Softmax { axis } => self.shape_with_axis(*axis),
            Composite::LayerNorm { axes, .. } | Composite::RmsNorm { axes, .. } => {
                self.shape_with_axis(axes.iter().copied().max().ok_or_else(|| error!("a norm needs an axis"))?)
            }
            Composite::Gelu { .. } => Ok(self.shape()),
            Composite::Rotary { .. } => {
                let mut shape = self.shape_with_axis(0)?;
                let (last, whole) = (shape.len() - 1, shape[shape.len() - 1]);
                let half = whole.exact_div(2).ok_or_else(|| error!("a rotated axis must be even"))?;
                self.ranks(&[shape.len(); 3])?;
                for table in 1..3 {
                    shape[last] = if self.dim(table, last) == whole { whole } else { half };
                    self.broadcasts_to(table, &shape, "a rotary table and its input")?;
                }
                Ok(self.shape())
            }
            Composite::Attention { mask, .. } => self.attention(mask),
            Composite::ScaledProduct { bits } => self.scaled_product(*bits),
            Composite::Suppression { most, .. } => {
                self.ranks(&[3, 3, 0, 0])?;
                self.require(0, 2, 4.into(), "the numbers in a box and 4")?;
                self.unify(&[(0, 1), (1, 2)], "the numbers of boxes and of scores")?;
                let images = self.unify(&[(0, 0), (1, 0)], "the batches of boxes and of scores")?;
                self.extents(vec![images, self.dim(1, 1), *most])
            }
        }
    }

    fn attention(&mut self, mask: &[super::ScoreStep]) -> Result<Vec<Expr>> {
        self.dtype(&[0], |dtype| dtype == DType::F32)?;
        for cache in [1, 2] {
            self.dtype(&[cache], |dtype| matches!(dtype, DType::F32 | DType::F16))?;
        }
        self.ranks(&vec![4; self.operands.len()])?;
        let batch = self.unify(&[(0, 0), (1, 0), (2, 0)], "the batches of query, key and value")?;
        let groups = self.unify(&[(1, 1), (2, 1)], "the heads of key and value")?;
        let keys = self.unify(&[(1, 2), (2, 2)], "the lengths of key and value")?;
        self.unify(&[(0, 3), (1, 3)], "the head sizes of query and key")?;
        for size in [self.dim(1, 3), self.dim(2, 3)] {
            ensure!(super::attention::is_small_head(size), "attention cannot take heads of {size}");
        }
        let (heads, queries) = (self.dim(0, 1), self.dim(0, 2));
        let divides = groups != Expr::ZERO && heads.exact_div(groups).is_some();
        ensure!(divides, "{heads} query heads cannot share {groups} key heads");
        for (operand, &is_condition) in (3..).zip(mask.iter().flat_map(|step| step.conditions())) {
            self.dtype(
                &[operand],
                if is_condition { |dtype| dtype == DType::Bool } else { |dtype| dtype == DType::F32 },
            )?;
            self.broadcasts_to(operand, &[batch, heads, queries, keys], "an attention mask and the scores")?;
        }
        Ok(vec![batch, heads, queries, self.dim(2, 3)])
    }

    fn cond_if(&mut self, then_graph: &Graph, else_graph: &Graph, open: &[OpenAxis]) -> Result<Vec<TensorType>> {
        expect_condition(&self.operands[..1])?;
        let results = opened(types_of(then_graph, &then_graph.outputs), open);
        expect_types(
            "the results of the branches",
            &opened(types_of(else_graph, &else_graph.outputs), open),
            &results,
        )?;
        for branch in [then_graph, else_graph] {
            expect_types("a branch's inputs", &types_of(branch, &branch.inputs), &self.operands[1..])?;
        }
        Ok(results)
    }

    fn while_loop(&mut self, condition: &Graph, body: &Graph, open: &[OpenAxis]) -> Result<Vec<TensorType>> {
        expect_condition(&types_of(condition, &condition.outputs))?;
        let (carried, next) = (opened(self.operands.to_vec(), open), opened(types_of(body, &body.outputs), open));
        for found in [types_of(condition, &condition.inputs), types_of(body, &body.inputs), next] {
            expect_types("the values that a loop carries", &found, &carried)?;
        }
        Ok(carried)
    }

    fn padding(&mut self, padding: &[[Expr; 2]]) -> Result<()> {
        let mut amounts = padding.iter().flatten();
        amounts.try_for_each(|&amount| self.facts.nonnegative(amount, &|| format!("a padding of {amount} is negative")))
    }

    fn extents(&mut self, shape: Vec<Expr>) -> Result<Vec<Expr>> {
        for &extent in &shape {
            self.facts.nonnegative(extent, &|| format!("an extent of {extent} is negative"))?;
        }
        Ok(shape)
    }

    fn broadcast(&mut self) -> Result<Vec<Expr>> {
        let (count, rank) = (self.operands.len(), self.operands[0].rank());
        self.ranks(&vec![rank; count])?;
        let extent = |axis: usize| {
            let wide: Vec<_> = (0..count).filter(|&k| self.dim(k, axis) != Expr::ONE).map(|k| (k, axis)).collect();
            self.unify(&wide, "the extents of broadcast operands")
        };
        (0..rank).map(extent).collect()
    }

    fn broadcasts_to(&mut self, operand: usize, shape: &[Expr], what: &str) -> Result<()> {
        for (axis, &extent) in shape.iter().enumerate() {
            if self.dim(operand, axis) != Expr::ONE {
                self.require(operand, axis, extent, what)?;
            }
        }
        Ok(())
    }

    /// Makes the extents at each `(operand, axis)` one and the same. Of none, that is 1.
    fn unify(&mut self, places: &[(usize, usize)], what: &str) -> Result<Expr> {
        let mut extents = places.iter().map(|&(operand, axis)| self.operands[operand].shape[axis]);
        let first = extents.next().unwrap_or(Expr::ONE);
        let common = extents.try_fold(first, |common, extent| self.facts.equal(common, extent, what))?;
        places.iter().for_each(|&(operand, axis)| self.operands[operand].shape[axis] = common);
        Ok(common)
    }

    fn require(&mut self, operand: usize, axis: usize, extent: Expr, what: &str) -> Result<Expr> {
        self.facts.equal(self.dim(operand, axis), extent, what)?;
        self.operands[operand].shape[axis] = extent;
        Ok(extent)
    }

    /// The element type that these operands share.
    fn dtype(&self, operands: &[usize], accepts: fn(DType) -> bool) -> Result<DType> {
        let dtype = self.operands[operands[0]].dtype;
        for other in operands.iter().map(|&operand| self.operands[operand].dtype) {
            ensure!(other == dtype, "{} cannot mix {dtype} and {other}", self.name);
        }
        ensure!(accepts(dtype), "{} cannot take {dtype}", self.name);
        Ok(dtype)
    }

    fn ranks(&self, ranks: &[usize]) -> Result<()> {
        for (ty, &rank) in self.operands.iter().zip(ranks) {
            ensure!(
                ty.rank() == rank,
                "{} needs an operand of rank {rank}, but {ty} has rank {}",
                self.name,
                ty.rank()
            );
        }
        Ok(())
    }

    fn dim(&self, operand: usize, axis: usize) -> Expr {
        self.operands[operand].shape[axis]
    }

    fn shape(&self) -> Vec<Expr> {
        self.operands[0].shape.clone()
    }

    fn shape_with_axis(&self, axis: usize) -> Result<Vec<Expr>> {
        ensure!(axis < self.operands[0].rank(), "{} has no axis {axis}", self.operands[0]);
        Ok(self.shape())
    }
}

fn types_of(graph: &Graph, values: &[super::Value]) -> Vec<TensorType> {
    values.iter().map(|&value| graph.ty(value).clone()).collect()
}

fn opened(mut types: Vec<TensorType>, open: &[OpenAxis]) -> Vec<TensorType> {
    OpenAxis::apply(open, &mut types);
    types
}

/// Demands that `own` be `whole` or 1.
pub(super) fn require_broadcast(facts: &mut dyn Facts, own: Expr, whole: Expr) -> Result<()> {
    let distance = |to: Expr| if own == to { Expr::ZERO } else { (own - to).maximum(to - own) };
    let message = || {
        let others = whole.broadcast_members().into_iter().filter(|&member| member != own);
        let others = others.fold(String::new(), |text, other| format!("{text} and {other}"));
        format!("the extents of broadcast operands must agree or be 1, but are {own}{others}")
    };
    facts.nonnegative(-(distance(Expr::ONE) * distance(whole)), &message)
}

fn expect_condition(types: &[TensorType]) -> Result<()> {
    let fits = matches!(types, [ty] if ty.dtype == DType::Bool && ty.elements() == Expr::ONE);
    ensure!(fits, "a condition must be one boolean");
    Ok(())
}

pub(super) fn expect_types(what: &str, found: &[TensorType], expected: &[TensorType]) -> Result<()> {
    let list = |types: &[TensorType]| types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", ");
    ensure!(found == expected, "{what} are ({}), but should be ({})", list(found), list(expected));
    Ok(())
}
