//! The commands.

mod bench;
mod compile;
mod devices;
mod eval;
mod inputs;
mod mismatch;
mod options;
mod profile;
mod run;
mod session;
mod terminal;
mod verify;

use tosac::Result;

/// An ahead-of-time compiler from ONNX, TFLite and TOSA models to C and Vulkan.
#[derive(clap::Parser)]
#[command(name = "tosac", version)]
pub enum Command {
    /// Write a model as a self-contained folder
    Compile(compile::Compile),
    /// Run a model or a compiled folder on given inputs
    Run(run::Run),
    /// Time whole calls, from host inputs to host outputs
    Bench(bench::Bench),
    /// Compare a target with an independent engine, or with stored outputs
    Verify(verify::Verify),
    /// Measure a classifier's accuracy on labelled data
    Eval(eval::Eval),
    /// List the processor and the Vulkan devices
    Devices(devices::Devices),
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Compile(command) => command.execute(),
            Self::Run(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Verify(command) => command.execute(),
            Self::Eval(command) => command.execute(),
            Self::Devices(command) => command.execute(),
        }
    }
}
