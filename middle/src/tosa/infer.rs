//! The result types of each operator, and what it demands of its operands.

use super::{Binary, Composite, Extension, Graph, Op, Unary, Window};
use crate::{DType, Expr, Result, TensorType, bail, ensure, error};

pub const MAX_RANK: usize = 16;
/// Positions within a tensor fit an `i32`.
pub const MAX_ELEMENTS: i64 = i32::MAX as i64;

/// Decides the demands on sizes that inference makes.
pub(super) trait Facts {
    /// Demands that two extents agree, and gives the one to go on with.
    fn equal(&mut self, a: Expr, b: Expr, what: &str) -> Result<Expr>;
    fn nonnegative(&mut self, size: Expr, message: &dyn Fn() -> String) -> Result<()>;
}

pub(super) fn check_limits(ty: &TensorType) -> Result<()> {
    ensure!(ty.rank() <= MAX_RANK, "a tensor has rank {}, but the limit is {MAX_RANK}", ty.rank());
    ensure!(!ty.shape.iter().any(|extent| extent.is_negative()), "{ty} has a negative extent");
    let least = ty.shape.iter().map(|extent| extent.lower_bound().unwrap_or(0).max(1)).fold(1, i64::saturating_mul);
    ensure!(least <= MAX_ELEMENTS, "{ty} is too large: the limit is {MAX_ELEMENTS} elements");
    Ok(())
}

pub(super) fn is_permutation(perms: &[usize], rank: usize) -> bool {
    perms.len() == rank && (0..rank).all(|axis| perms.contains(&axis))
}

/// The types of the results. Extents of `operands` that must agree are changed to the one that `facts` gives.
pub(super) fn infer(op: &Op, operands: &mut [TensorType], facts: &mut dyn Facts) -> Result<Vec<TensorType>> {
    let counts = operand_counts(op);
    ensure!(counts.contains(&operands.len()), "{} cannot take {} operands", op.name(), operands.len());
    let mut inference = Inference { name: op.name(), operands, facts };
    let results = match op {
        Op::CondIf { then_graph, else_graph } => inference.cond_if(then_graph, else_graph)?,
        Op::WhileLoop { condition, body } => inference.while_loop(condition, body)?,
        _ => vec![inference.result(op)?],
    };
    results.iter().try_for_each(check_limits)?;
    Ok(results)
}

fn operand_counts(op: &Op) -> std::ops::RangeInclusive<usize> {
    match op {
        Op::Const(_) | Op::Extension(Extension::Sizes { .. } | Extension::Iota { .. }) => 0..=0,
        Op::Binary(_) | Op::MatMul | Op::Gather | Op::Extension(Extension::Truncate { .. }) => 2..=2,
        Op::Select | Op::Scatter { .. } | Op::Composite(Composite::Rotary { .. }) => 3..=3,
        Op::Conv2d { .. } | Op::Conv3d { .. } | Op::DepthwiseConv2d { .. } | Op::TransposeConv2d { .. } => 3..=3,
        Op::Composite(Composite::Attention { .. }) => 3..=4,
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
        Pow | Divide => DType::is_float,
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
            Op::Cast(dtype) => (*dtype, self.shape()),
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
            Op::MatMul => {
                self.dtype(&[0, 1], is_number)?;
                self.ranks(&[3, 3])?;
                let batch = self.unify(&[(0, 0), (1, 0)], "the batches of a matrix product")?;
                self.unify(&[(0, 2), (1, 1)], "the inner extents of a matrix product")?;
                Ok(vec![batch, self.dim(0, 1), self.dim(1, 2)])
            }
            Op::Conv2d { window, groups } => self.convolution(2, window, *groups),
            Op::Conv3d { window, groups } => self.convolution(3, window, *groups),
            Op::DepthwiseConv2d { window } => {
                self.dtype(&[0, 1, 2], is_number)?;
                self.ranks(&[4, 4, 1])?;
                let channels = self.unify(&[(0, 3), (1, 2)], "the channels of a convolution's input and weights")?;
                let channels = self.require(2, 0, channels * self.dim(1, 3), "a bias and its channels")?;
                self.windowed(window, &[self.dim(1, 0), self.dim(1, 1)], channels)
            }
            Op::TransposeConv2d { out_pad, stride, groups } => {
                let mut shape = vec![self.convolution_channels(2, *groups)?; 4];
                shape[0] = self.dim(0, 0);
                ensure!(!stride.contains(&0), "a stride must be positive");
                for (axis, [before, after]) in [(1, out_pad[0]), (2, out_pad[1])] {
                    shape[axis] = (self.dim(0, axis) - 1) * stride[axis - 1] + self.dim(1, axis) + before + after;
                }
                self.extents(shape)
            }
            Op::AvgPool2d { kernel, window } | Op::MaxPool2d { kernel, window } => {
                self.dtype(&[0], if matches!(op, Op::AvgPool2d { .. }) { DType::is_float } else { is_number })?;
                self.ranks(&[4])?;
                self.windowed(window, &kernel.map(Expr::from), self.dim(0, 3))
            }
            Op::Resize { mode, axes } => {
                self.dtype(&[0], if *mode == super::ResizeMode::Bilinear { DType::is_float } else { |_| true })?;
                self.ranks(&[4])?;
                for (axis, along) in axes.iter().enumerate() {
                    let needed = along.size.minimum(1);
                    self.facts.nonnegative(along.scale_n - needed, &|| "a resize needs a positive scale".into())?;
                    self.facts.nonnegative(self.dim(0, axis + 1) - needed, &|| "an empty axis cannot grow".into())?;
                }
                self.extents(vec![self.dim(0, 0), axes[0].size, axes[1].size, self.dim(0, 3)])
            }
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

    fn movement(&mut self, op: &Op) -> Result<Vec<Expr>> {
        let input = self.operands[0].clone();
        let each_axis = |length: usize| -> Result<_> {
            ensure!(length == input.rank(), "{} describes {length} axes, but its operand is {input}", op.name());
            Ok(0..length)
        };
        match op {
            Op::Reshape { shape } => {
                let result = TensorType::new(input.dtype, shape.iter().copied());
                check_limits(&result)?;
                for surplus in [input.elements() - result.elements(), result.elements() - input.elements()] {
                    self.facts.nonnegative(surplus, &|| format!("{input} cannot be reshaped to {shape:?}"))?;
                }
                self.extents(result.shape)
            }
            Op::Transpose { perms } => {
                ensure!(is_permutation(perms, input.rank()), "{perms:?} is not an order of the axes of {input}");
                Ok(perms.iter().map(|&axis| input.shape[axis]).collect())
            }
            Op::Slice { start, size, step } => {
                each_axis(start.len()).and(each_axis(size.len()))?;
                for axis in each_axis(step.len())? {
                    ensure!(step[axis] != 0, "a slice's step cannot be 0");
                    let (first, last) = (start[axis], start[axis] + (size[axis] - 1) * step[axis]);
                    let (low, high) = if step[axis] > 0 { (first, last) } else { (last, first) };
                    let message = || format!("positions {first} to {last} are outside axis {axis} of {input}");
                    self.facts.nonnegative(low, &message)?;
                    self.facts.nonnegative(input.shape[axis] - 1 - high, &message)?;
                }
                self.extents(size.clone())
            }
            Op::Pad { padding, value } => {
                ensure!(value.dtype() == input.dtype, "{input} cannot be padded with a {}", value.dtype());
                self.padding(padding)?;
                Ok(each_axis(padding.len())?
                    .map(|axis| input.shape[axis] + padding[axis][0] + padding[axis][1])
                    .collect())
            }
            Op::Tile { multiples } => {
                let shape = each_axis(multiples.len())?.map(|axis| input.shape[axis] * multiples[axis]).collect();
                self.extents(multiples.clone()).map(|_| shape)
            }
            Op::Reverse { axis } => self.shape_with_axis(*axis),
            Op::Concat { axis } => self.concat(*axis),
            _ => bail!("{} does not move elements", op.name()),
        }
    }

    fn concat(&mut self, axis: usize) -> Result<Vec<Expr>> {
        let all: Vec<usize> = (0..self.operands.len()).collect();
        let rank = self.shape_with_axis(axis)?.len();
        self.dtype(&all, |_| true)?;
        self.ranks(&vec![rank; all.len()])?;
        let extent = |along: usize| {
            if along == axis {
                return Ok(all.iter().map(|&operand| self.dim(operand, axis)).sum());
            }
            let places: Vec<_> = all.iter().map(|&operand| (operand, along)).collect();
            self.unify(&places, "the other extents of concatenated tensors")
        };
        (0..rank).map(extent).collect()
    }

    fn gather_or_scatter(&mut self) -> Result<Vec<Expr>> {
        self.dtype(&[1], DType::is_integer)?;
        self.ranks(&[3, 2, 3])?;
        let batches: Vec<_> = (0..self.operands.len()).map(|operand| (operand, 0)).collect();
        let batch = self.unify(&batches, "the batches of values and indices")?;
        if self.operands.len() == 2 {
            return Ok(vec![batch, self.dim(1, 1), self.dim(0, 2)]);
        }
        self.dtype(&[0, 2], |_| true)?;
        self.unify(&[(1, 1), (2, 1)], "the numbers of indices and updates")?;
        self.unify(&[(0, 2), (2, 2)], "the sizes of a value and an update")?;
        Ok(self.shape())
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
            Extension::ArgSort { axis, .. } => (DType::I32, self.shape_with_axis(*axis)?),
            Extension::Truncate { axis, size } => {
                self.dtype(&[1], DType::is_integer)?;
                ensure!(self.operands[1].elements() == Expr::ONE, "a count must have one element");
                let mut shape = self.shape_with_axis(*axis)?;
                shape[*axis] = (*size).into();
                (self.operands[0].dtype, shape)
            }
        };
        Ok(TensorType { dtype, shape })
    }

    fn composite(&mut self, composite: &Composite) -> Result<Vec<Expr>> {
        self.dtype(&(0..self.operands.len()).collect::<Vec<_>>(), DType::is_float)?;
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
            Composite::Attention { .. } => self.attention(),
        }
    }

    fn attention(&mut self) -> Result<Vec<Expr>> {
        self.dtype(&[0], |dtype| dtype == DType::F32)?;
        self.ranks(&[4; 4])?;
        let batch = self.unify(&[(0, 0), (1, 0), (2, 0)], "the batches of query, key and value")?;
        let groups = self.unify(&[(1, 1), (2, 1)], "the heads of key and value")?;
        let keys = self.unify(&[(1, 2), (2, 2)], "the lengths of key and value")?;
        self.unify(&[(0, 3), (1, 3)], "the head sizes of query and key")?;
        let (heads, queries) = (self.dim(0, 1), self.dim(0, 2));
        let divides = groups != Expr::ZERO && heads.exact_div(groups).is_some();
        ensure!(divides, "{heads} query heads cannot share {groups} key heads");
        if self.operands.len() == 4 {
            self.broadcasts_to(3, &[batch, heads, queries, keys], "an attention mask and the scores")?;
        }
        Ok(vec![batch, heads, queries, self.dim(2, 3)])
    }

    fn cond_if(&mut self, then_graph: &Graph, else_graph: &Graph) -> Result<Vec<TensorType>> {
        expect_condition(&self.operands[..1])?;
        let results = types_of(then_graph, &then_graph.outputs);
        expect_types("the results of the branches", &types_of(else_graph, &else_graph.outputs), &results)?;
        for branch in [then_graph, else_graph] {
            expect_types("a branch's inputs", &types_of(branch, &branch.inputs), &self.operands[1..])?;
        }
        Ok(results)
    }

    fn while_loop(&mut self, condition: &Graph, body: &Graph) -> Result<Vec<TensorType>> {
        expect_condition(&types_of(condition, &condition.outputs))?;
        for (graph, values) in [(condition, &condition.inputs), (body, &body.inputs), (body, &body.outputs)] {
            expect_types("the values that a loop carries", &types_of(graph, values), self.operands)?;
        }
        Ok(self.operands.to_vec())
    }

    /// Checks the operands of a convolution, and gives its output channels.
    fn convolution_channels(&mut self, spatial: usize, groups: usize) -> Result<Expr> {
        self.dtype(&[0, 1, 2], is_number)?;
        self.ranks(&[spatial + 2, spatial + 2, 1])?;
        let channels = self.unify(&[(1, 0), (2, 0)], "a bias and its channels")?;
        let divides = groups > 0 && channels.exact_div(groups).is_some();
        ensure!(divides, "{channels} output channels do not split into {groups} groups");
        let read = self.dim(1, spatial + 1) * groups;
        self.require(0, spatial + 1, read, "the channels of a convolution's input and weights")?;
        Ok(channels)
    }

    fn convolution(&mut self, spatial: usize, window: &Window, groups: usize) -> Result<Vec<Expr>> {
        let channels = self.convolution_channels(spatial, groups)?;
        let kernel = self.operands[1].shape[1..=spatial].to_vec();
        self.windowed(window, &kernel, channels)
    }

    fn windowed(&mut self, window: &Window, kernel: &[Expr], channels: Expr) -> Result<Vec<Expr>> {
        let Window { pad, stride, dilation } = window;
        let lengths = [pad.len(), stride.len(), dilation.len()];
        ensure!(lengths == [kernel.len(); 3], "a window must describe {} axes", kernel.len());
        let steps_fit = stride.iter().chain(dilation).all(|&step| (1..=MAX_ELEMENTS as usize).contains(&step));
        ensure!(steps_fit, "strides and dilations must lie between 1 and {MAX_ELEMENTS}");
        ensure!(!kernel.contains(&Expr::ZERO), "a window cannot be empty");
        self.padding(pad)?;
        let mut shape = vec![self.dim(0, 0)];
        for (axis, [before, after]) in pad.iter().enumerate() {
            let (padded, span) = (self.dim(0, axis + 1) + *before + *after, (kernel[axis] - 1) * dilation[axis] + 1);
            let extent = (padded - span) / stride[axis] + 1;
            self.facts.nonnegative(extent, &|| format!("a window of {span} does not fit an extent of {padded}"))?;
            shape.push(extent);
        }
        shape.push(channels);
        Ok(shape)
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
