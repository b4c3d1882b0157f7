//! `tosac devices`.

use tosac::Result;
use tosac_manifest::vulkan::Gpu;

use super::terminal;

#[derive(clap::Args)]
pub struct Devices {
    /// Print the Vulkan devices' descriptions, which --gpu takes as a file
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Description {
    name: String,
    #[serde(flatten)]
    gpu: Gpu,
}

impl Devices {
    pub fn execute(self) -> Result<()> {
        if self.json { describe_devices() } else { list_devices() }
    }
}

fn describe_devices() -> Result<()> {
    let devices = tosac_vulkan::devices()?.into_iter();
    let descriptions: Vec<_> = devices.map(|device| Description { name: device.name, gpu: device.gpu }).collect();
    terminal::print(serde_json::to_string_pretty(&descriptions).expect("a description is plain data"))
}

fn list_devices() -> Result<()> {
    let cpu = tosac::Cpu::native();
    terminal::print(format_args!("c: {} cores, {} ({})", tosac::every_core(), cpu.isa.name, cpu.isa.flags.join(" ")))?;
    match tosac_vulkan::devices() {
        Ok(devices) => (0..)
            .zip(devices)
            .try_for_each(|(number, device)| terminal::print(format_args!("vulkan: {number}: {device}"))),
        Err(cause) => terminal::print(format_args!("vulkan: {cause}")),
    }
}
