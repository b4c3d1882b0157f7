//! The schedules that won on a processor or a device, as a file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tosac_cache::Cache;
use tosac_manifest::vulkan::Gpu;
use tosac_middle::error;
use tosac_vulkan::DeviceInfo;

use crate::{Cpu, Result, Target};

const CACHE_KIND: &str = "tunings";

#[non_exhaustive]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// What was timed: a device and its driver, or an instruction set.
    pub name: String,
    pub identity: String,
    /// What the schedules were made for. It lies at the top level, so that the file is a description too.
    #[serde(flatten)]
    pub machine: Machine,
    /// The name of a schedule, by that of its problem.
    pub winners: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Machine {
    Gpu(Gpu),
    Cpu(Cpu),
}

impl Tuning {
    pub fn new(device: &DeviceInfo, gpu: &Gpu) -> Self {
        Self {
            name: device.name.clone(),
            identity: device.identity.clone(),
            machine: Machine::Gpu(gpu.clone()),
            winners: BTreeMap::new(),
        }
    }

    pub fn for_cpu(cpu: &Cpu) -> Self {
        let name = String::from(cpu.isa.name);
        Self { identity: name.clone(), name, machine: Machine::Cpu(cpu.clone()), winners: BTreeMap::new() }
    }

    /// What [`crate::Compiler::add_winners`] takes.
    pub fn target(&self) -> Target {
        match self.machine.clone() {
            Machine::Gpu(gpu) => Target::Vulkan(gpu),
            Machine::Cpu(cpu) => Target::C(cpu),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read(path).map_err(|cause| error!("cannot read {}: {cause}", path.display()))?;
        serde_json::from_slice(&text).map_err(|cause| error!("{} is not from `tosac tune`: {cause}", path.display()))
    }

    /// Replaces no file but a tuning.
    pub fn write(&self, path: &Path) -> Result<()> {
        crate::write_file(path, &self.text(), |text| serde_json::from_slice::<Self>(text).is_ok())
    }

    /// What [`Self::save`] kept for this device and driver, and where.
    pub fn saved(device: &DeviceInfo) -> Option<(Self, PathBuf)> {
        let path = Cache::open(CACHE_KIND).ok()?.get(&key(&device.identity))?;
        Some((Self::read(&path).ok().filter(|tuning| tuning.machine == Machine::Gpu(device.gpu.clone()))?, path))
    }

    /// Keeps it in the user's cache. Returns its file.
    pub fn save(&self) -> Result<PathBuf> {
        Cache::open(CACHE_KIND)?.put(&key(&self.identity), &self.text())
    }

    fn text(&self) -> Vec<u8> {
        (serde_json::to_string_pretty(self).expect("a tuning is plain data") + "\n").into_bytes()
    }
}

fn key(identity: &str) -> String {
    format!("{identity}.json")
}
