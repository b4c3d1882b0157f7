//! One call that `verify` checks, and the references that can answer it.

use std::path::Path;

use tosac::{ImportOptions, Model, ModelFormat, Module, Result, Tensor, Tolerance};
use tosac_middle::tosa::Disturbance;

use super::tract;

/// How many times as far from float64 an engine may be as the rounding that is held against it moves the result.
const MARGIN: f64 = 4.0;

tosac_middle::named_enum! {
    Reference {
        Tract = "tract",
        Interpreter = "the interpreter",
        Float64 = "the interpreter in float64",
        Stored = "the stored outputs",
    }
}

/// A model, and the inputs that it is checked on.
pub struct Trial<'a> {
    pub path: &'a Path,
    /// With which `module` was imported.
    pub options: ImportOptions,
    /// What the target runs.
    pub module: Module,
    pub inputs: Vec<Tensor>,
    pub steps: bool,
    pub tolerance: Tolerance,
}

/// What float64 says where a target and its reference differ.
pub struct Settlement {
    pub exact: Vec<Tensor>,
    /// For each output, the relative L2 error that rounding explains, where the tolerance is too narrow for it.
    pub allowed: Vec<f64>,
}

impl Trial<'_> {
    /// From a fresh state.
    pub fn run(&self, model: &mut Model) -> Result<Vec<Tensor>> {
        model.reset()?;
        if self.steps { model.run_steps(&self.inputs) } else { model.run(&self.inputs) }
    }

    pub fn interpret(&self, module: &Module) -> Result<Vec<Tensor>> {
        self.run(&mut Model::interpret(module.clone())?)
    }

    /// Nothing, if this is no single plain call of an ONNX model, or if it draws random numbers, or rounds inputs
    /// that tract would not.
    pub fn run_tract(&self) -> Option<Result<Vec<Tensor>>> {
        let ImportOptions { bindings, states, last_positions, .. } = &self.options;
        let is_plain_call = bindings.is_empty() && states.is_empty() && last_positions.is_empty() && !self.steps;
        let is_onnx = ModelFormat::of(self.path) == Ok(ModelFormat::Onnx);
        (is_onnx && is_plain_call && self.module.seed().is_none() && !self.module.rounds_inputs())
            .then(|| tract::reference(self.path, &self.inputs, None))
    }

    /// Clears the target if only rounding parts it from `expected`: it must be near the result of `fixed` in float64.
    /// So must `expected`, though its long sums may drift. If it is not, the import may be wrong, which float64 shares.
    pub fn settle(&self, fixed: &Module, got: &[Tensor], expected: &[Tensor]) -> Result<Option<Settlement>> {
        let in_float64 = |disturbance| self.interpret(&fixed.clone().in_float64(disturbance)?);
        let exact = in_float64(Disturbance::None)?;
        let mut allowed = vec![0.0; exact.len()];
        let is_near = |outputs: &[Tensor], allowed: &[f64]| {
            let is_near = |((own, exact), &allowed): ((&Tensor, &Tensor), &f64)| {
                let difference = self.tolerance.measure(own, exact);
                difference.failure.is_none() || difference.relative_l2 <= allowed
            };
            outputs.len() == exact.len() && outputs.iter().zip(&exact).zip(allowed).all(is_near)
        };
        let allow = |allowed: &mut [f64], moved: Vec<Tensor>| {
            for ((allowed, moved), exact) in allowed.iter_mut().zip(&moved).zip(&exact) {
                let distance = self.tolerance.measure(moved, exact).relative_l2;
                *allowed = allowed.max(if distance.is_finite() { MARGIN * distance } else { 0.0 });
            }
        };
        if !is_near(got, &allowed) || !is_near(expected, &allowed) {
            allow(&mut allowed, self.interpret(fixed)?);
            allow(&mut allowed, in_float64(Disturbance::Ties)?);
        }
        if !is_near(got, &allowed) {
            return Ok(None);
        }
        let mut with_drift = allowed.clone();
        if !is_near(expected, &allowed) {
            allow(&mut with_drift, in_float64(Disturbance::Sums)?);
        }
        Ok(is_near(expected, &with_drift).then_some(Settlement { exact, allowed }))
    }
}

#[cfg(test)]
mod tests {
    use tosac_middle::scalar::ReduceOp;
    use tosac_middle::tosa::{Builder, Unary};

    use super::*;

    /// Of the sum of `count` times `element`, which is first rounded if it `rounds`.
    fn is_settled((element, count, rounds): (f32, usize, bool), got: f32, expected: f32) -> Result<bool> {
        let (mut b, input) = (Builder::new(), Tensor::from_vec(vec![count], vec![element; count])?);
        let x = b.named_input("x", input.ty());
        let terms = if rounds { b.unary(Unary::Round, x)? } else { x };
        let sum = b.reduce(ReduceOp::Sum, terms, &[0], false)?;
        let (module, options) = (b.finish(vec![("y".into(), sum)])?, ImportOptions::default());
        let (path, tolerance) = (Path::new(""), Tolerance::WHOLE_MODEL);
        let trial = Trial { path, options, module, inputs: vec![input], steps: false, tolerance };
        Ok(trial.settle(&trial.module, &[Tensor::scalar(got)], &[Tensor::scalar(expected)])?.is_some())
    }

    #[test]
    fn only_the_reference_may_drift_and_only_in_a_long_sum() -> Result<()> {
        let (long, short) = ((0.001, 1_000_000, false), (100.0, 10, false));
        assert!(is_settled(long, 1000.0, 991.0)?);
        assert!(!is_settled(long, 991.0, 1000.0)? && !is_settled(long, 1000.0, 500.0)?);
        assert!(!is_settled(short, 1000.0, 991.0)?);
        Ok(())
    }

    #[test]
    fn only_a_number_near_a_tie_may_round_either_way() -> Result<()> {
        let (near, far) = ((20.49999, 1, true), (20.4, 1, true));
        assert!(is_settled(near, 21.0, 20.0)? && is_settled(near, 20.0, 21.0)?);
        assert!(!is_settled(far, 21.0, 20.0)? && !is_settled(far, 20.0, 21.0)?);
        Ok(())
    }
}
