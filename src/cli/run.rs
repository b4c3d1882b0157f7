//! `tosac run`.

use std::path::PathBuf;

use tosac::{Result, TensorFormat};

use super::session::{SessionOptions, WithoutInputs};
use super::terminal::print;

#[derive(clap::Args)]
pub struct Run {
    /// An ONNX, TFLite or TOSA file, or a compiled folder
    #[arg(value_name = "MODEL|DIR")]
    path: PathBuf,
    /// The folder that gets output_0, output_1 and so on
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The format of those files
    #[arg(long, default_value = "npy")]
    format: TensorFormat,
    #[command(flatten)]
    session: SessionOptions,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let (mut model, inputs) = self.session.open(&self.path, WithoutInputs::Refuse)?;
        let outputs = self.session.run(&mut model, &inputs)?;
        if let Some(folder) = &self.output {
            tosac::write_outputs(folder, self.format, model.output_names(), &outputs)?;
        }
        let mut named = model.output_names().iter().zip(&outputs);
        named.try_for_each(|(name, tensor)| print(format_args!("{}: {tensor:?}", name.escape_debug())))
    }
}
