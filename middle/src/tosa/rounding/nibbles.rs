//! Weights of 4 bits, with a scale for each block. They meet activations that are rounded to bytes as the model runs.

use super::cost::MOST_TAPS;
use super::layer::Layer;
use super::shorts::nearest;
use crate::tosa::ops::{BlockWeights, MOST_UNPACKED};
use crate::tosa::{Builder, Value};
use crate::{Result, Tensor};

const BLOCK: usize = 32;
const ZERO_POINT: i32 = 8;
/// How many steps from 0 a block's farthest weight is tried at. Past 8 it is clipped.
const REACHES: [f32; 12] = [8.0, 7.0, 7.2, 7.4, 7.6, 7.8, 8.2, 8.4, 8.6, 8.8, 9.1, 9.5];

impl Layer {
    /// Smaller weights would save little, and cost as much accuracy.
    pub(super) fn takes_nibbles(&self, b: &Builder) -> bool {
        self.groups == 1
            && self.kernel(b).iter().product::<usize>() <= MOST_TAPS
            && self.depth >= BLOCK
            && self.outputs * self.depth > MOST_UNPACKED
    }

    /// Given the `mean_squares` of the input's channels, the scales favour the weights that meet the largest.
    pub(super) fn in_nibbles(&self, b: &mut Builder, mean_squares: &[f32]) -> Result<Option<Value>> {
        let Some(matrix) = self.matrix(b)? else { return Ok(None) };
        let blocks = self.depth.div_ceil(BLOCK);
        let mut importance: Vec<f32> = mean_squares.iter().copied().cycle().take(self.depth).collect();
        // No channel counts for nothing, as other data may stir it.
        let floor = importance.iter().sum::<f32>() / self.depth as f32 / 100.0;
        importance.iter_mut().for_each(|own| *own = if floor.is_normal() { *own / floor + 1.0 } else { 1.0 });
        importance.resize(blocks * BLOCK, 1.0);
        let (mut codes, mut scales) = (Vec::with_capacity(self.outputs * blocks * BLOCK / 2), Vec::new());
        for (part, importance) in
            matrix.chunks(self.depth).flat_map(|row| row.chunks(BLOCK).zip(importance.as_chunks().0))
        {
            let mut weights = [0.0; BLOCK];
            weights[..part.len()].copy_from_slice(part);
            let (scale, steps) = fit(&weights, importance);
            let code = |steps: f32| (steps as i32 + ZERO_POINT) as u8;
            codes.extend(steps.chunks(2).map(|pair| code(pair[0]) | code(pair[1]) << 4));
            scales.push(scale);
        }
        let weights = BlockWeights {
            bits: 4,
            codes: b.weight(Tensor::from_vec(vec![self.outputs, blocks, BLOCK / 2], codes)?),
            scales: b.weight(Tensor::from_vec(vec![self.outputs, blocks], scales)?),
            zero_points: b.constant(Tensor::from_vec(vec![1, 1], vec![ZERO_POINT])?),
        };
        self.with_blocks(b, weights).map(Some)
    }
}

/// The scale and the steps with the least weighted error. The scale's sign puts the farthest weight on the longer side.
fn fit(weights: &[f32; BLOCK], importance: &[f32; BLOCK]) -> (f32, [f32; BLOCK]) {
    let farthest = weights.iter().fold(0f32, |far, &own| if own.abs() > far.abs() { own } else { far });
    if !farthest.is_normal() {
        return (0.0, [0.0; BLOCK]);
    }
    let fractions = weights.map(|weight| weight / farthest);
    // A model suffers more from clipping its large weights than their squared error says.
    let floor = sum(fractions.map(|own| own * own)) / BLOCK as f32;
    let importance: [f32; BLOCK] = std::array::from_fn(|at| importance[at] * (floor + fractions[at] * fractions[at]));
    let steps_for = |reach: f32| fractions.map(|own| nearest((own * -reach).clamp(-8.0, 7.0)));
    let tried = REACHES.map(|reach| {
        let steps = steps_for(reach);
        let [along, square] =
            [&fractions, &steps].map(|other| sum(std::array::from_fn(|at| importance[at] * steps[at] * other[at])));
        (along * along / square, along / square, reach)
    });
    let (_, scale, reach) = tried.into_iter().fold(tried[0], |best, own| if own.0 > best.0 { own } else { best });
    (scale * farthest, steps_for(reach))
}

/// In an order that vectors can take.
fn sum(terms: [f32; BLOCK]) -> f32 {
    let lanes = terms
        .as_chunks::<4>()
        .0
        .iter()
        .fold([0.0; 4], |sums: [f32; 4], own| std::array::from_fn(|at| sums[at] + own[at]));
    lanes.iter().sum()
}
