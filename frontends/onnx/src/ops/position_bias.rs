//! T5's bias on attention's scores, as ONNX Runtime's optimizer fuses it.

use tosac_middle::limits::MAX_LIST;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{Result, Tensor, ensure};

use super::Convert::One;
use super::Table;
use super::constant::diagonals;
use super::support::{dims, require_size};
use crate::node::Node;

pub const MICROSOFT: Table = &[("RelativePositionBias", One(relative_position_bias))];

/// Each head has a bias for each bucket of distances from a query to a key.
fn relative_position_bias(b: &mut Builder, n: &Node) -> Result<Value> {
    let (table, is_bidirectional) = (n.input(0)?, n.flag("is_bidirectional")?);
    let [buckets, heads] = dims(b, table)?;
    let each_way = buckets.fixed("the number of buckets")? as i32 / if is_bidirectional { 2 } else { 1 };
    let farthest = n.required::<usize>("max_distance")? as i32;
    let fits = each_way >= 2 && (each_way / 2 + 1..MAX_LIST as i32 / 2).contains(&farthest);
    ensure!(fits, "its max_distance, {farthest}, does not fit {buckets} buckets");
    b.budget.spend_on(&[2 * farthest as usize])?;
    let bucket_at = |offset: i32| match offset {
        ..=0 => bucket(-offset, each_way, farthest),
        _ if is_bidirectional => each_way + bucket(offset, each_way, farthest),
        _ => 0,
    };
    let by_offset: Vec<i32> = (-farthest..=farthest).map(bucket_at).collect();
    let by_offset = b.constant(Tensor::from_vec(vec![by_offset.len()], by_offset)?);
    // Whatever its shape says, the table holds one head after the other.
    let table = b.reshape(table, &[heads, buckets])?;
    let biases = ops::gather(b, table, by_offset, 1, 0)?;

    let queries = require_size(b, n.input(1)?, "query_length")?;
    let keys = require_size(b, n.input(2)?, "key_length")?;
    let offsets = diagonals(b, queries, keys)?;
    let offsets = b.clamp(offsets, (-farthest).into(), farthest.into())?;
    let places = b.binary_scalar(Binary::Add, offsets, farthest.into())?;
    let bias = ops::gather(b, biases, places, 1, 0)?;
    b.unsqueeze(bias, 0)
}

/// Half of the buckets hold one distance each, and the others widen geometrically. Models work that out in float32.
fn bucket(distance: i32, buckets: i32, farthest: i32) -> i32 {
    let exact = buckets / 2;
    if distance < exact {
        return distance;
    }
    let logarithm = |distance: i32| (f64::from(distance as f32 / exact as f32)).ln() as f32;
    (exact + (logarithm(distance) / logarithm(farthest) * (buckets - exact) as f32) as i32).min(buckets - 1)
}
