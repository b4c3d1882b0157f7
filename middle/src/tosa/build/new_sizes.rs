//! Sizes that get a symbol of their own: values that the model computes, and formulas that have grown.

use std::collections::HashMap;

use super::Builder;
use super::sizes::MAX_SIZES;
use crate::limits::{MAX_ELEMENTS, MAX_SIZES_FROM_DATA};
use crate::tosa::infer::complexity;
use crate::tosa::interpret::broadcast_positions;
use crate::tosa::{Extension, Op, Value};
use crate::{DType, Expr, Result, Symbol, TensorType, ensure, error};

/// A formula with more atoms gets a name.
const MOST_UNNAMED_ATOMS: usize = 40;
/// How many operators an element is followed through.
const MOST_TRACED: usize = 24;

impl Builder {
    /// The elements of a tensor of integers, as sizes. Those that depend on data are read as the model runs, and
    /// saturate at the ends of `i32`.
    pub fn require_sizes(&mut self, value: Value) -> Result<Vec<Expr>> {
        if let Some(sizes) = self.known_sizes(value)? {
            return Ok(sizes);
        }
        let ty = TensorType::new(self.dtype(value), self.shape(value));
        let count = ty.elements().as_usize().filter(|&count| count <= MAX_SIZES);
        let count =
            count.ok_or_else(|| error!("{ty} is a list of sizes, so it needs a fixed length up to {MAX_SIZES}"))?;
        let mut size = |position| {
            let element = self.element(value, position)?;
            self.known_sizes(element)?.map_or_else(|| self.read_size(element), |sizes| Ok(sizes[0]))
        };
        (0..count).map(&mut size).collect()
    }

    /// As [`Self::require_sizes`], for sizes that cannot be negative.
    pub fn require_extents(&mut self, value: Value) -> Result<Vec<Expr>> {
        self.require_sizes(value)?.into_iter().map(|size| self.manageable(size, None)).collect()
    }

    /// The first `count` entries along an axis. A count outside the axis is a run-time error.
    pub fn truncate(&mut self, data: Value, axis: usize, count: Value) -> Result<Value> {
        let size = self.count_up_to(count, self.expect_axis(data, axis)?)?;
        self.slice_axis(data, axis, Expr::ZERO, size)
    }

    /// The only element of a tensor, as a size from 0 to `most`.
    pub fn count_up_to(&mut self, count: Value, most: Expr) -> Result<Expr> {
        let count = self.reshape(count, &[])?;
        if let Some(sizes) = self.as_sizes(count) {
            return Ok(sizes[0]);
        }
        let size = self.read_size(count)?;
        self.name_size(size, Some(most))
    }

    /// A size that cannot be negative, in a form that is cheap to reason about: itself, or a new symbol.
    pub fn manageable(&mut self, size: Expr, most: Option<Expr>) -> Result<Expr> {
        let size = self.canonical(size);
        let is_unwieldy = complexity(size) > MOST_UNNAMED_ATOMS || size.symbols().iter().any(|symbol| symbol.min < 0);
        if is_unwieldy { self.name_size(size, most) } else { Ok(size) }
    }

    /// The same tensor, with [manageable](Self::manageable) extents.
    pub fn with_manageable_shape(&mut self, value: Value) -> Result<Value> {
        let shape = self.shape(value);
        let named = shape.iter().map(|&extent| self.manageable(extent, None)).collect::<Result<Vec<_>>>()?;
        if named == shape { Ok(value) } else { self.retype(value, TensorType::new(self.dtype(value), named)) }
    }

    fn read_size(&mut self, scalar: Value) -> Result<Expr> {
        if let Some(&size) = self.frames().find_map(|frame| frame.read.get(&scalar)) {
            return Ok(size);
        }
        let name = self.size_name(" (read)")?;
        let size = match self.greatest_count(scalar) {
            Some(most) => Symbol::new(&name, 0, Some(most.into())),
            None => Symbol::new(&name, -MAX_ELEMENTS, None),
        };
        let count = self.cast(scalar, if self.dtype(scalar) == DType::I32 { DType::I32 } else { DType::I64 })?;
        self.op(Op::Extension(Extension::ReadSize { size }), &[count])?;
        self.frame.read.insert(scalar, size.into());
        Ok(size.into())
    }

    fn name_size(&mut self, value: Expr, most: Option<Expr>) -> Result<Expr> {
        if let Some(&size) = self.frames().find_map(|frame| frame.named.get(&value)) {
            return Ok(size);
        }
        let size = self.new_size(most.or(value.upper_bound().map(Expr::from)))?;
        self.op(Op::Extension(Extension::NameSize { size, value }), &[])?;
        self.frame.named.insert(value, size.into());
        Ok(size.into())
    }

    /// A symbol that is named for the node being built. `--dim` may lower its maximum.
    pub(super) fn new_size(&mut self, most: Option<Expr>) -> Result<Symbol> {
        let name = self.size_name("")?;
        let given = self.interface.take_bound(&name).map(Expr::from);
        // A symbol that can have only one value would turn into that number.
        let most = [most, given].into_iter().flatten().reduce(Expr::minimum).map(|most| most.maximum(0));
        Ok(Symbol::new(&name, 0, most.map(|most| if most == Expr::ZERO { Expr::ONE } else { most })))
    }

    fn size_name(&mut self, suffix: &str) -> Result<String> {
        let has_room = self.size_definitions.len() < MAX_SIZES_FROM_DATA;
        ensure!(has_room, "more than the limit of {MAX_SIZES_FROM_DATA} sizes depend on the data");
        // With a colon, `--dim` would take it for an input's axis.
        let node = self.origin.split('"').nth(1).unwrap_or("size").replace(':', "_");
        Ok(self.interface.fresh_name(&node, suffix))
    }

    /// One element of a small tensor, with rank 0. It is worked out from only the elements that it depends on, so
    /// it is known if they are.
    pub fn element(&mut self, value: Value, position: usize) -> Result<Value> {
        self.trace(value, position, MOST_TRACED, &mut HashMap::new())
    }

    fn trace(&mut self, value: Value, position: usize, steps: usize, seen: &mut Traced) -> Result<Value> {
        if let Some(&element) = seen.get(&(value, position)) {
            return Ok(element);
        }
        let element = match self.sources(value, position).filter(|_| steps > 0) {
            Some((op, sources)) => {
                let operands = sources.into_iter().map(|(source, at)| self.trace(source, at, steps - 1, seen));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                op.map_or(Ok(operands[0]), |op| self.op(op, &operands))?
            }
            None => {
                let flat = self.reshape(value, &[self.ty(value).elements()])?;
                let one = self.slice_axis(flat, 0, position.into(), Expr::ONE)?;
                self.reshape(one, &[])?
            }
        };
        seen.insert((value, position), element);
        Ok(element)
    }

    /// The elements that one is computed from, and the operator, unless it is only moved.
    fn sources(&self, value: Value, position: usize) -> Option<(Option<Op>, Vec<Element>)> {
        let node = self.producer(value).filter(|_| self.as_sizes(value).is_none() && !self.is_constant(value))?;
        let small =
            |value: Value| self.ty(value).static_shape().filter(|own| own.iter().product::<usize>() <= MAX_SIZES);
        let shapes = node.inputs.iter().map(|&input| small(input)).collect::<Option<Vec<_>>>()?;
        let (shape, places) = (small(value)?, node.inputs.iter().zip(&shapes));
        if let Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Clamp { .. } | Op::Cast(_) = node.op {
            let source =
                |(&input, own): (&Value, &Vec<usize>)| Some((input, broadcast_positions(own, &shape).nth(position)?));
            return Some((Some(node.op.clone()), places.map(source).collect::<Option<_>>()?));
        }
        let numbered = |(input, own): (&Value, &Vec<usize>)| (0..own.iter().product()).map(|at| (*input, at)).collect();
        let elements: Vec<Vec<Element>> = places.map(numbered).collect();
        Some((None, vec![self.moved(&node.op, &node.inputs, &elements, None, &shape)?[position]]))
    }
}

/// A tensor, and a position in it.
type Element = (Value, usize);
type Traced = HashMap<Element, Value>;
