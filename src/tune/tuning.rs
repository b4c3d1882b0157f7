//! The schedules that won on a device, as a file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tosac_cache::Cache;
use tosac_manifest::vulkan::Gpu;
use tosac_middle::error;
use tosac_vulkan::DeviceInfo;

use crate::Result;

const CACHE_KIND: &str = "tunings";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tuning {
    /// The device that was timed, and its driver.
    pub name: String,
    pub identity: String,
    /// What the schedules were made for. It lies at the top level, so that the file is a description too.
    #[serde(flatten)]
    pub gpu: Gpu,
    /// The name of a schedule, by that of its problem.
    pub winners: BTreeMap<String, String>,
}

impl Tuning {
    pub fn new(device: &DeviceInfo, gpu: &Gpu) -> Self {
        Self {
            name: device.name.clone(),
            identity: device.identity.clone(),
            gpu: gpu.clone(),
            winners: BTreeMap::new(),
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
        Some((Self::read(&path).ok().filter(|tuning| tuning.gpu == device.gpu)?, path))
    }

    /// Keeps it in the user's cache. Returns its file.
    pub fn save(&self) -> Result<PathBuf> {
        Ok(Cache::open(CACHE_KIND)?.put(&key(&self.identity), &self.text())?)
    }

    fn text(&self) -> Vec<u8> {
        (serde_json::to_string_pretty(self).expect("a tuning is plain data") + "\n").into_bytes()
    }
}

fn key(identity: &str) -> String {
    format!("{identity}.json")
}
