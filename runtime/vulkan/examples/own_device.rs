//! Runs a classifier on a device that the model opens itself.
//!
//! `own_device FOLDER INPUT`, where INPUT holds the raw bytes of the model's one input, whose shape is fixed.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use tosac_vulkan::{Instance, Model, TensorView};

pub fn scores(folder: &Path, input: &[u8]) -> Result<Vec<f32>, Box<dyn Error>> {
    let mut model = Model::load(folder)?;
    let port = &model.manifest().inputs[0];
    let (dtype, shape) = (port.dtype, port.shape_for(&Default::default())?);
    model.run(&[TensorView { dtype, shape: &shape, bytes: input }])?;
    let output = model.output(0).ok_or("the model has no output")?;
    Ok(output.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, input] = &env::args_os().collect::<Vec<_>>()[..] else { Err("usage: own_device FOLDER INPUT")? };
    println!("{:?}", scores(folder.as_ref(), &fs::read(input)?)?);
    Ok(())
}
