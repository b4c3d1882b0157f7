//! The interface of a loaded model, whatever its target.

use std::time::Duration;

use crate::{DType, Manifest, Output, Result, error, processor};

/// A dense, row-major, little-endian tensor in host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorView<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// These need not be aligned.
    pub bytes: &'a [u8],
}

/// A loaded model and its state.
pub trait Instance {
    fn manifest(&self) -> &Manifest;

    /// Which of the folder's variants it runs, counted from 0.
    fn variant(&self) -> usize {
        self.manifest().build.as_ref().and_then(|build| build.variants.iter().position(processor::runs)).unwrap_or(0)
    }

    /// Makes one call, with inputs in the manifest's order, and returns once the outputs are in host memory.
    fn run(&mut self, inputs: &[TensorView]) -> Result<()>;

    /// Like [`Self::run`], but the caller gets the outputs, and [`Self::outputs`] may have none.
    fn run_owned(&mut self, inputs: &[TensorView]) -> Result<Vec<Output>> {
        self.run(inputs)?;
        self.outputs().iter().map(Output::copy_of).collect()
    }

    /// Like [`Self::run`], and adds the time of each dispatch to its entry in `times`, in the program's order.
    fn run_timed(&mut self, _inputs: &[TensorView], _times: &mut [Duration]) -> Result<()> {
        Err(error!("the target {} cannot time its dispatches", self.manifest().target))
    }

    /// The outputs of the last call, which must have succeeded.
    fn outputs(&self) -> Vec<TensorView<'_>>;

    /// Gives the state and the carried dimensions their initial values. A new instance has them already.
    fn reset(&mut self) -> Result<()>;

    /// Starts the sequence of random numbers anew from this seed, which a reset keeps. The other state stays.
    fn set_seed(&mut self, _seed: u64) -> Result<()> {
        self.manifest().seed.map_or(Ok(()), |_| Err(error!("the target {} cannot set a seed", self.manifest().target)))
    }
}
