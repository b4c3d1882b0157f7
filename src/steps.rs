//! Tensors whose first axis counts successive calls.

use tosac_middle::{bail, ensure};

use crate::{ImportOptions, Result, Tensor};

/// An empty tensor can claim any number of steps.
const MOST_STEPS: usize = 1 << 24;

/// Options that specialise a model to one call's inputs or, with `steps`, to what all the calls have in common.
pub fn with_examples(
    options: &ImportOptions,
    inputs: &[(Option<String>, Tensor)],
    steps: bool,
) -> Result<ImportOptions> {
    let mut options = ImportOptions { examples: inputs.to_vec(), ..options.clone() };
    if steps {
        let calls = split_steps(&inputs.iter().map(|(_, tensor)| tensor.clone()).collect::<Vec<_>>())?;
        for (position, (_, example)) in options.examples.iter_mut().enumerate() {
            *example = calls[0][position].clone();
            if calls.iter().any(|call| call[position] != *example) {
                options.changing_examples.push(position);
            }
        }
    }
    Ok(options)
}

/// The inputs of each call. There is at least one call.
pub fn split_steps(inputs: &[Tensor]) -> Result<Vec<Vec<Tensor>>> {
    let counts: Vec<usize> = inputs.iter().map(|input| input.shape().first().copied().unwrap_or(0)).collect();
    let Some(&count) = counts.first() else { bail!("there is no input whose first axis could count the steps") };
    ensure!(!counts.contains(&0), "each input needs a first axis that counts one or more steps");
    ensure!(counts.iter().all(|&own| own == count), "the inputs have different numbers of steps: {counts:?}");
    ensure!(count <= MOST_STEPS, "{count} steps are over the limit of {MOST_STEPS}");
    let slice = |input: &Tensor, step: usize| {
        let length = input.bytes().len() / count;
        let bytes = input.bytes().slice(step * length..(step + 1) * length);
        Tensor::from_bytes(input.dtype(), input.shape()[1..].to_vec(), bytes)
    };
    (0..count).map(|step| inputs.iter().map(|input| slice(input, step)).collect()).collect()
}

/// Each output of all the calls, as one tensor.
pub fn stack_steps(steps: &[Vec<Tensor>]) -> Result<Vec<Tensor>> {
    let stack = |(position, first): (usize, &Tensor)| {
        let mut bytes = Vec::with_capacity(steps.len() * first.bytes().len());
        for (step, outputs) in steps.iter().enumerate() {
            let (own, first) = (outputs[position].ty(), first.ty());
            ensure!(
                own == first,
                "output {position} cannot be stacked: it is {first} in step 0, but {own} in step {step}"
            );
            bytes.extend_from_slice(outputs[position].bytes());
        }
        Tensor::from_bytes(first.dtype(), [&[steps.len()], first.shape()].concat(), bytes)
    };
    steps.first().into_iter().flatten().enumerate().map(stack).collect()
}
