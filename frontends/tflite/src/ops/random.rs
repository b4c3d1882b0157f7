//! Operators that draw random numbers.

use tosac_middle::Result;
use tosac_middle::tosa::{Builder, Value, ops};

use super::Lowering::One;
use super::Table;
use crate::file::options::Random;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("MULTINOMIAL", One(multinomial)),
    ("RANDOM_STANDARD_NORMAL", One(|b, n| n.sizes(b, 0).and_then(|shape| ops::random_normal(b, &shape, salt(n)?)))),
    ("RANDOM_UNIFORM", One(|b, n| n.sizes(b, 0).and_then(|shape| ops::random_uniform(b, &shape, salt(n)?)))),
];

fn salt(n: &Node) -> Result<u64> {
    let Random { seed, second_seed, .. } = n.options()?;
    Ok((seed ^ second_seed.rotate_left(32)) as u64)
}

fn multinomial(b: &mut Builder, n: &Node) -> Result<Value> {
    let (logits, samples) = (n.float(b, 0)?, n.size(b, 1)?);
    let classes = ops::multinomial(b, logits, samples, salt(n)?)?;
    b.cast(classes, n.output_dtype(0)?)
}
