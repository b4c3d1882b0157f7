//! The matrices of Winograd's minimal filtering, derived from its interpolation points.

use crate::kernel::{Builder, Value};
use crate::scalar::BinaryOp;

pub const TAPS: usize = 3;

/// Computes `outputs` neighbouring results of a 3-tap filter with `outputs + 2` multiplications.
#[derive(Clone, Copy, Debug)]
pub struct Filtering {
    /// The points are 0, each of these and its negative, and infinity.
    magnitudes: &'static [f64],
}

impl Filtering {
    /// Points near 1 keep the error of the larger one several times below that of the usual 1 and 2.
    pub const ALL: [Self; 2] = [Self { magnitudes: &[1.0] }, Self { magnitudes: &[0.625, 1.5] }];

    pub fn inputs(self) -> usize {
        2 * self.magnitudes.len() + 2
    }

    pub fn outputs(self) -> usize {
        self.inputs() + 1 - TAPS
    }

    fn finite_points(self) -> Vec<f64> {
        [0.0].into_iter().chain(self.magnitudes.iter().flat_map(|&point| [point, -point])).collect()
    }

    /// For each point, the weights of the three taps.
    pub(super) fn filter_matrix(self) -> Vec<[f64; TAPS]> {
        let points = self.finite_points();
        let rows = points.iter().map(|&point| {
            let scale: f64 = points.iter().filter(|&&other| other != point).map(|other| point - other).product();
            [1.0, point, point * point].map(|power| power / scale)
        });
        rows.chain([[0.0, 0.0, 1.0]]).collect()
    }

    /// For each point, the coefficients of the polynomial whose roots are the other finite points.
    fn input_matrix(self) -> Vec<Vec<f64>> {
        let points = self.finite_points();
        let with_roots = |skipped: usize| {
            let mut coefficients = vec![0.0; self.inputs()];
            coefficients[0] = 1.0;
            for (_, root) in points.iter().enumerate().filter(|&(position, _)| position != skipped) {
                for power in (0..coefficients.len()).rev() {
                    coefficients[power] =
                        if power > 0 { coefficients[power - 1] } else { 0.0 } - root * coefficients[power];
                }
            }
            coefficients
        };
        (0..self.inputs()).map(with_roots).collect()
    }

    /// A point and its negative share the sums over even and over odd powers.
    pub fn transform_input(self, b: &mut Builder, line: &[Value]) -> Vec<Value> {
        let matrix = self.input_matrix();
        let of_parity = |b: &mut Builder, row: usize, parity: usize| {
            weighted_sum(b, matrix[row].iter().copied().zip(line.iter().copied()).skip(parity).step_by(2))
        };
        let mut transformed = vec![of_parity(b, 0, 0)];
        for row in (1..self.inputs() - 1).step_by(2) {
            let (even, odd) = (of_parity(b, row, 0), of_parity(b, row, 1));
            transformed.extend([BinaryOp::Add, BinaryOp::Sub].map(|op| b.binary(op, even, odd)));
        }
        transformed.push(of_parity(b, self.inputs() - 1, 1));
        transformed
    }

    pub fn transform_output(self, b: &mut Builder, line: &[Value]) -> Vec<Value> {
        let output = |power: usize| {
            let op = if power.is_multiple_of(2) { BinaryOp::Add } else { BinaryOp::Sub };
            let pairs = self.magnitudes.iter().zip(line[1..].chunks_exact(2));
            let mut terms: Vec<(f64, Value)> =
                pairs.map(|(point, pair)| (point.powi(power as i32), b.binary(op, pair[0], pair[1]))).collect();
            terms.extend((power == 0).then_some((1.0, line[0])));
            terms.extend((power + 1 == self.outputs()).then_some((1.0, line[line.len() - 1])));
            weighted_sum(b, terms)
        };
        (0..self.outputs()).map(output).collect()
    }
}

fn weighted_sum(b: &mut Builder, terms: impl IntoIterator<Item = (f64, Value)>) -> Value {
    let mut terms: Vec<(f64, Value)> = terms.into_iter().filter(|&(weight, _)| weight != 0.0).collect();
    terms.sort_by_key(|&(weight, _)| weight != 1.0);
    let sum = terms.into_iter().fold(None, |sum, (weight, value)| {
        let factor = b.constant(weight as f32);
        Some(match sum {
            None if weight == 1.0 => value,
            None => b.binary(BinaryOp::Mul, factor, value),
            Some(sum) if weight.abs() == 1.0 => {
                b.binary(if weight > 0.0 { BinaryOp::Add } else { BinaryOp::Sub }, sum, value)
            }
            Some(sum) => b.fma(factor, value, sum),
        })
    });
    sum.unwrap_or_else(|| b.constant(0f32))
}

/// Applies a transform of lines to the columns of a square, and then to its rows.
pub fn both_ways(
    b: &mut Builder,
    size: usize,
    transform: impl Fn(&mut Builder, &[Value]) -> Vec<Value>,
    mut load: impl FnMut(&mut Builder, usize, usize) -> Value,
    mut store: impl FnMut(&mut Builder, usize, usize, Value),
) {
    let mut column = |x: usize| {
        let line: Vec<Value> = (0..size).map(|y| load(b, y, x)).collect();
        transform(b, &line)
    };
    let columns: Vec<Vec<Value>> = (0..size).map(&mut column).collect();
    for y in 0..columns[0].len() {
        let line: Vec<Value> = columns.iter().map(|column| column[y]).collect();
        for (x, value) in transform(b, &line).into_iter().enumerate() {
            store(b, y, x, value);
        }
    }
}
