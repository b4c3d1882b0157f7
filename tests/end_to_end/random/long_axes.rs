//! Sums of up to millions of like values, which drift if they are added one by one.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Padding, Pool};
use tosac_middle::{Expr, Result};

use super::bounded::{self, Bounded};
use super::draw::{Draw, NOT_FINITE, Spread};
use super::oracle::check_bounded;

fn like_values(d: &mut Draw) -> Spread {
    d.g.pick(&[Spread::Flat(0.1), Spread::Flat(-3.3), Spread::MostlyFlat, Spread::Around(1.0), Spread::Around(50.0)])
}

/// The length of an axis, beside which so many `others` make a tensor of up to `most` elements.
fn length(d: &mut Draw, most: usize, others: usize) -> usize {
    let longest = most / others / d.g.pick(&[1, 1, 8]);
    d.g.number(longest / 2..=longest)
}

/// Axis 1 is long.
fn lines(d: &mut Draw, most: usize) -> Bounded {
    let [outer, inner] = d.g.pick(&[[1, 1], [1, 1], [3, 1], [20, 1], [1, 3], [1, 16], [2, 19]]);
    let (length, spread) = (length(d, most, outer * inner), like_values(d));
    let shape = [outer.into(), d.extent(length), inner.into()];
    let mut elements = d.elements(&shape, spread);
    // What corrects a sum must let these through.
    if outer * inner > 1 && d.g.coin() {
        let (at, odd) = (d.g.number(0..=elements.len() - 1), d.g.pick(&NOT_FINITE));
        elements[at] = d.g.pick(&[odd, odd, 1e12]);
    }
    d.input_of(&shape, elements)
}

fn pool(d: &mut Draw) -> Result<Bounded> {
    let (channels, height) = (d.g.pick(&[1, 3, 16]), d.g.pick(&[1, 200]));
    let (width, spread, windows) = (length(d, 1 << 19, channels * height), like_values(d), d.g.number(1..=2));
    let shape = [d.extent(1), height.into(), (width + windows - 1).into(), channels.into()];
    let (x, kernel) = (d.input(&shape, spread), vec![height, width]);
    d.average_pool(x, &Pool { kernel, padding: Padding::Valid, stride: vec![1; 2], dilation: vec![1; 2], ceil: false })
}

fn deep_product(d: &mut Draw, has_weights: bool) -> Result<Bounded> {
    let (rows, columns) = (d.g.pick(&[1, 2, 9]), d.g.pick(&[1, 3, 17]));
    let (depth, [left, right]) = (length(d, 1 << 20, rows + columns), [(); 2].map(|()| like_values(d)));
    let shape = [d.extent(rows), if has_weights { depth.into() } else { d.extent(depth) }];
    let x = d.input(&shape, left);
    let y =
        if has_weights { d.constant(&[depth, columns], right) } else { d.input(&[shape[1], columns.into()], right) };
    bounded::matmul(&mut d.g.b, x, y)
}

fn deep_convolution(d: &mut Draw) -> Result<Bounded> {
    let (size, outputs, is_depthwise) = (d.g.pick(&[1, 3, 40]), d.g.pick(&[1, 8, 17]), d.g.number(0..=3) == 0);
    let (size, side) = if is_depthwise { (150, 151) } else { (size, size + d.g.number(0..=3)) };
    let channels = if is_depthwise { outputs } else { length(d, 1 << 20, side * side + size * size * outputs).max(1) };
    let ([left, right], shape) =
        ([(); 2].map(|()| like_values(d)), [Expr::ONE, d.extent(side), side.into(), channels.into()]);
    let x = d.input(&shape, left);
    d.convolve(x, [outputs, size, size, if is_depthwise { 1 } else { channels }], right, Padding::Valid)
}

fn attention_over_many_keys(d: &mut Draw) -> Result<Bounded> {
    let (queries, depth) = (d.g.pick(&[1, 1, 5]), d.g.pick(&[2, 4]));
    let (keys, spread) = (length(d, 1 << 19, depth + queries), like_values(d));
    let ([queries, keys], depth) = ([queries, keys].map(|size| d.extent(size)), Expr::from(depth));
    let key_spread = d.g.pick(&[Spread::Flat(0.3), Spread::Within(0.1)]);
    let (query, key) = (d.input(&[queries, depth], Spread::Within(1.0)), d.input(&[depth, keys], key_spread));
    let (value, b) = (d.input(&[keys, depth], spread), &mut d.g.b);
    let scores = bounded::matmul(b, query, key)?;
    let weights = bounded::softmax(b, scores, 1, false)?;
    bounded::matmul(b, weights, value)
}

#[test]
fn long_sums_do_not_drift() {
    check_bounded(10, |d, position| {
        let (flag, other_flag) = (d.g.coin(), d.g.coin());
        match position {
            0 => {
                let x = lines(d, 1 << 22);
                if flag { bounded::mean(&mut d.g.b, x, 1) } else { bounded::reduce(&mut d.g.b, ReduceOp::Sum, x, 1) }
            }
            kind @ (1 | 5) => {
                let x = lines(d, 1 << 18);
                bounded::norm(&mut d.g.b, x, 1, kind == 1 || flag, other_flag)
            }
            2 => {
                let x = lines(d, 1 << 20);
                bounded::running_sum(&mut d.g.b, x, 1, flag)
            }
            kind @ (3 | 7) => deep_product(d, kind == 3),
            4 => pool(d),
            6 => {
                let x = lines(d, 1 << 18);
                bounded::softmax(&mut d.g.b, x, 1, flag)
            }
            8 => deep_convolution(d),
            _ => attention_over_many_keys(d),
        }
    });
}
