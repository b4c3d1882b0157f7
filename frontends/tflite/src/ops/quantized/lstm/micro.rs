//! The LSTM of TensorFlow Lite Micro: four gates, on activations of 8 or 16 bits.

use tosac_middle::tosa::{Bounded, Builder, Destination, Multiplier, Value, ops};
use tosac_middle::{DType, Result};

use super::gates::{Gates, joined};
use super::{BIASES, GATE_INPUT, GATE_OUTPUT, Kernel, RECURRENT_WEIGHTS, Settings, WEIGHTS};
use crate::node::Node;
use crate::ops::quantized::format::Format;
use crate::ops::quantized::scaling::scale_by;
use crate::ops::quantized::sigmoid::{Gain, logistic_16, tanh_16};
use crate::ops::quantized::term::compute;

pub struct Cell {
    settings: Settings,
    on_input: Gates,
    on_hidden: Gates,
}

impl Cell {
    pub fn read(b: &mut Builder, n: &Node, settings: Settings) -> Result<Self> {
        let bias = joined(b, n, BIASES..BIASES + 4)?;
        let mut gates = |first: usize, operand: Format, bias| {
            let ratio = |_, scale: f32| operand.wide_scale() * f64::from(scale) / 2f64.powi(GATE_INPUT);
            Gates::read(b, n, first..first + 4, operand, bias, ratio)
        };
        let on_input = gates(WEIGHTS, settings.input, Some(bias))?;
        Ok(Self { settings, on_input, on_hidden: gates(RECURRENT_WEIGHTS, settings.hidden, None)? })
    }
}

impl Kernel for Cell {
    fn weigh_inputs(&self, b: &mut Builder, x: Value) -> Result<Value> {
        self.on_input.apply(b, x, Destination::of(DType::I16, 0))
    }

    fn step(&self, b: &mut Builder, from_input: Value, [shown, kept]: [Value; 2]) -> Result<[Value; 2]> {
        let Settings { hidden, cell, cell_clip, .. } = self.settings;
        let parts = [from_input, self.on_hidden.apply(b, shown, Destination::of(DType::I16, 0))?];
        let gates = compute(b, parts, |[first, second]| (first + second).saturated_to_16_bits())?;
        let gates = ops::split(b, gates, 1, &[b.dim(kept, 1); 4])?;
        let (gain, fraction) = (Gain::for_power(GATE_INPUT), 2f64.powi(GATE_OUTPUT));
        let limit = (f64::from(cell_clip) / cell.wide_scale()).min(i16::MAX.into()) as i32;
        let kept = compute(b, [gates[0], gates[1], gates[2], kept], |[input, forget, candidate, kept]| {
            let old = (logistic_16(forget, gain) * kept).scaled(Multiplier::of(fraction));
            let new = (logistic_16(input, gain) * tanh_16(candidate, gain))
                .scaled(Multiplier::of(fraction * fraction / cell.wide_scale()));
            let sum = (old.saturated_to_16_bits() + new.saturated_to_16_bits()).saturated_to_16_bits();
            if cell_clip > 0.0 { sum.clamp(-limit, limit) } else { sum }.cast(DType::I16)
        })?;
        let cell_gain = Gain::for_power(self.settings.cell_power());
        let shown =
            compute(b, [gates[3], kept], |[output, kept]| logistic_16(output, gain) * tanh_16(kept, cell_gain))?;
        let shown = Bounded { value: shown, magnitude: 1 << 30 };
        Ok([scale_by(b, shown, fraction * fraction / hidden.wide_scale(), hidden.whole_range())?, kept])
    }
}
