//! Sizes that are worked out when a model runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, error};

/// The value of each dimension that is known so far, by name.
pub type Sizes = BTreeMap<String, i64>;

/// In JSON a number, a dimension's name, or an object such as `{"product": [4, "batch"]}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Constant(i64),
    Dimension(String),
    Operation(Box<Operation>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Sum(Vec<Size>),
    Product(Vec<Size>),
    /// Rounds down. A divisor of 0 gives 0.
    Div(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
}

impl From<Operation> for Size {
    fn from(operation: Operation) -> Self {
        Self::Operation(Box::new(operation))
    }
}

pub(crate) fn overflow() -> Error {
    error!(Input: "the dimensions are too large: a size does not fit in 64 bits")
}

impl Size {
    /// Fails on overflow, and on a dimension that `sizes` lacks.
    pub fn evaluate(&self, sizes: &Sizes) -> Result<i64> {
        match self {
            Self::Constant(value) => Ok(*value),
            Self::Dimension(name) => {
                sizes.get(name).copied().ok_or_else(|| error!(Input: "dimension {name:?} has no value"))
            }
            Self::Operation(operation) => operation.evaluate(sizes),
        }
    }

    /// Calls `visit` on each mention of a dimension.
    pub fn visit_dimensions<'a>(&'a self, visit: &mut impl FnMut(&'a str)) {
        match self {
            Self::Constant(_) => {}
            Self::Dimension(name) => visit(name),
            Self::Operation(operation) => match &**operation {
                Operation::Sum(all) | Operation::Product(all) => {
                    all.iter().for_each(|size| size.visit_dimensions(visit))
                }
                Operation::Div(a, b) | Operation::Min(a, b) | Operation::Max(a, b) => {
                    [a, b].into_iter().for_each(|size| size.visit_dimensions(visit));
                }
            },
        }
    }

    /// The value as a count of bytes or elements, where anything below 0 counts as 0.
    pub fn count(&self, sizes: &Sizes) -> Result<u64> {
        Ok(self.evaluate(sizes)?.try_into().unwrap_or(0))
    }
}

impl Operation {
    fn evaluate(&self, sizes: &Sizes) -> Result<i64> {
        let fold = |operands: &[Size], start: i64, combine: fn(i64, i64) -> Option<i64>| {
            operands.iter().try_fold(start, |all, operand| combine(all, operand.evaluate(sizes)?).ok_or_else(overflow))
        };
        match self {
            Self::Sum(terms) => fold(terms, 0, i64::checked_add),
            Self::Product(factors) => fold(factors, 1, i64::checked_mul),
            Self::Div(a, b) => match b.evaluate(sizes)? {
                0 => Ok(0),
                divisor => a.evaluate(sizes)?.checked_div_euclid(divisor).ok_or_else(overflow),
            },
            Self::Min(a, b) => Ok(a.evaluate(sizes)?.min(b.evaluate(sizes)?)),
            Self::Max(a, b) => Ok(a.evaluate(sizes)?.max(b.evaluate(sizes)?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(json: &str, n: i64) -> Result<i64> {
        let size: Size = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&size).unwrap(), json);
        size.evaluate(&Sizes::from([("n".into(), n)]))
    }

    #[test]
    fn division_rounds_down_and_survives_zero() {
        assert_eq!(evaluate(r#"{"div":[{"sum":["n",-8]},2]}"#, 1), Ok(-4));
        assert_eq!(evaluate(r#"{"div":[7,"n"]}"#, 0), Ok(0));
        assert_eq!(evaluate(r#"{"max":[{"min":["n",3]},1]}"#, 9), Ok(3));
    }

    #[test]
    fn overflow_and_unknown_names_are_errors() {
        assert_eq!(evaluate(r#"{"product":["n","n"]}"#, 1 << 32), Err(overflow()));
        assert_eq!(evaluate(r#""m""#, 1).unwrap_err().to_string(), "dimension \"m\" has no value");
    }
}
