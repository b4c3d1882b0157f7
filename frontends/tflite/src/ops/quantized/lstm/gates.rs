//! The weights of several gates, joined into one product.

use std::ops::Range;

use tosac_middle::tosa::{Builder, Destination, Multiplier, Quantized, Value, ops};
use tosac_middle::{Result, ensure};

use crate::node::Node;
use crate::ops::quantized::format::Format;
use crate::ops::quantized::scaling::{rescale, rescale_wide};

pub struct Gates {
    weights: Value,
    bias: Option<Value>,
    operand: Format,
    multipliers: Vec<Multiplier>,
}

impl Gates {
    /// `ratio` takes the position of a matrix among these and its scale, and gives what its sums are multiplied by.
    pub fn read(
        b: &mut Builder,
        n: &Node,
        positions: Range<usize>,
        operand: Format,
        bias: Option<Value>,
        ratio: impl Fn(usize, f32) -> f64,
    ) -> Result<Self> {
        let mut multipliers = Vec::new();
        for (gate, position) in positions.clone().enumerate() {
            let ((_, format), (_, [units, _])) = (n.quantized(b, position)?, n.ranked(b, position)?);
            ensure!(format.zero_point == 0, "its weights must have the zero point 0");
            let units = units.fixed("the number of units")?;
            b.budget.spend_on(&[4, units])?;
            multipliers.extend(std::iter::repeat_n(Multiplier::of(ratio(gate, format.scale)), units));
        }
        let weights = joined(b, n, positions)?;
        let bias = bias.or_else(|| operand.is_16_bit().then(|| b.scalar(0i64)));
        Ok(Self { weights: b.transpose(weights, &[1, 0])?, bias, operand, multipliers })
    }

    pub fn apply(&self, b: &mut Builder, x: Value, to: Destination) -> Result<Value> {
        let weights = Quantized { value: self.weights, zero_point: 0 };
        let sums = ops::integer_matmul(b, self.operand.holding(x), weights, self.bias)?;
        (if self.operand.is_16_bit() { rescale_wide } else { rescale })(b, sums, &self.multipliers, to)
    }
}

/// Some inputs, one after another along their first axis.
pub fn joined(b: &mut Builder, n: &Node, positions: Range<usize>) -> Result<Value> {
    let parts: Vec<Value> = positions.map(|position| n.input(position)).collect::<Result<_>>()?;
    b.concat(&parts, 0)
}
