//! Branches and loops, and the extents that they change.

use std::collections::HashMap;

use super::{Builder, Region};
use crate::tosa::infer::infer;
use crate::tosa::{Op, OpenAxis, Value};
use crate::{Expr, Result, TensorType, ensure};

impl Builder {
    /// Runs one of two regions without parameters. An extent on which they differ becomes a fresh symbol.
    pub fn cond_if(&mut self, condition: Value, then_region: Region, else_region: Region) -> Result<Vec<Value>> {
        let regions = [&then_region, &else_region];
        ensure!(regions[0].outputs.len() == regions[1].outputs.len(), "the branches give different numbers of results");
        let (mut types, mut open, mut symbols) = (Vec::new(), Vec::new(), HashMap::new());
        for (value, (&a, &b)) in then_region.outputs.iter().zip(&else_region.outputs).enumerate() {
            let (mut ty, other) = (self.ty(a).clone(), self.ty(b).clone());
            let alike = ty.dtype == other.dtype && ty.rank() == other.rank();
            ensure!(alike, "the branches give {ty} and {other}, which differ in type or rank");
            for (axis, extent) in ty.shape.iter_mut().enumerate() {
                let own = [regions[0].canonical(*extent), regions[1].canonical(other.shape[axis])];
                let serves_both = |&size: &Expr| {
                    (0..2).all(|k| regions[k].is_known_outside(size) && regions[k].canonical(size) == own[k])
                };
                if let Some(common) = own.into_iter().find(serves_both) {
                    *extent = common;
                    continue;
                }
                let most = regions[0].bound_outside(own[0]).zip(regions[1].bound_outside(own[1]));
                let size = match symbols.get(&own) {
                    Some(&size) => size,
                    None => self.new_size(most.map(|(a, b)| a.maximum(b)))?,
                };
                symbols.insert(own, size);
                open.push(OpenAxis { value, axis, size });
                *extent = size.into();
            }
            types.push(ty);
        }
        self.cond_if_giving(&types, open, condition, [then_region, else_region])
    }

    pub(in crate::tosa) fn cond_if_giving(
        &mut self,
        types: &[TensorType],
        open: Vec<OpenAxis>,
        condition: Value,
        [then_region, else_region]: [Region; 2],
    ) -> Result<Vec<Value>> {
        let conform =
            |b: &mut Self, values: &[Value]| b.conform_all(values, types, &open, "the results of the branches");
        let regions = [self.extend(then_region, conform)?, self.extend(else_region, conform)?];
        let ([then_graph, else_graph], captured) = self.region_graphs(regions, false);
        let condition = self.reshape(condition, &[])?;
        self.control(Op::CondIf { then_graph, else_graph, open }, [&[condition], &captured[..]].concat())
    }

    /// Starts a loop's condition or body, and gives its parameter for each initial value.
    pub fn open_loop_region(&mut self, initial: &[Value], open: &[OpenAxis]) -> Vec<Value> {
        let mut types: Vec<_> = initial.iter().map(|&value| self.ty(value).clone()).collect();
        OpenAxis::apply(open, &mut types);
        self.open_region();
        self.frame.sizes.extend(open.iter().map(|axis| axis.size));
        types.into_iter().map(|ty| self.input(ty)).collect()
    }

    /// An axis of a loop's value that may change from pass to pass.
    pub fn open_axis(&mut self, value: usize, axis: usize) -> Result<OpenAxis> {
        Ok(OpenAxis { value, axis, size: self.new_size(None)? })
    }

    /// Both regions have a parameter for each initial value. `body` gives their next values, whose types may differ
    /// only along the open axes.
    pub fn while_loop(&mut self, initial: &[Value], open: &[OpenAxis], regions: [Region; 2]) -> Result<Vec<Value>> {
        const WHAT: &str = "the shapes of a loop's value from one pass to the next";
        let [condition, body] = regions;
        let types: Vec<TensorType> = body.frame.parameters.iter().map(|&value| self.ty(value).clone()).collect();
        let conform = |b: &mut Self, values: &[Value]| b.conform_all(values, &types, open, WHAT);
        let (operands, body) = (conform(self, initial)?, self.extend(body, conform)?);
        let ([condition, body], captured) = self.region_graphs([condition, body], true);
        let op = Op::WhileLoop { condition, body, open: open.to_vec() };
        let mut results = self.control(op, [operands, captured].concat())?;
        results.truncate(initial.len());
        Ok(results)
    }

    /// The values with these types, but with their own extents along the open axes.
    fn conform_all(
        &mut self,
        values: &[Value],
        types: &[TensorType],
        open: &[OpenAxis],
        what: &str,
    ) -> Result<Vec<Value>> {
        ensure!(values.len() == types.len(), "{what} must agree, but there are {} and {}", types.len(), values.len());
        let mut types = types.to_vec();
        for &OpenAxis { value, axis, size } in open {
            let extent = self.expect_axis(values[value], axis)?;
            types[value].shape[axis] = extent;
            if let Some(most) = size.max.filter(|most| most.as_constant().is_some()) {
                self.check(most - extent, &format!("size {size} passes its bound of {most}"))?;
            }
        }
        values.iter().zip(&types).map(|(&value, ty)| self.conform(value, ty, what)).collect()
    }

    fn control(&mut self, op: Op, operands: Vec<Value>) -> Result<Vec<Value>> {
        let mut types: Vec<TensorType> = operands.iter().map(|&operand| self.ty(operand).clone()).collect();
        let results = infer(&op, &mut types, self)?;
        Ok(self.push(op, operands, results))
    }
}
