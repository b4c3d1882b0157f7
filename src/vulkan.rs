//! What compiling for Vulkan takes besides one device's description.

use std::path::Path;

use tosac_cache::Cache;
use tosac_manifest::vulkan::Gpu;
use tosac_middle::bail;
use tosac_vulkan::DeviceInfo;

use crate::{Compiler, Result, Target};

#[derive(Clone, Debug, Default)]
pub struct VulkanOptions {
    /// A folder also gets a variant for each of these.
    pub other_gpus: Vec<Gpu>,
    /// Where prepared models run: a position in `tosac devices`, or part of a name.
    pub device: Option<String>,
    /// The device that `native` stood for, if it was named.
    pub native: Option<DeviceInfo>,
}

impl Compiler<'_> {
    /// For a list such as `native,baseline`, in which `native` stands for `device`, or else the default one.
    pub fn for_vulkan(gpus: &str, device: Option<&str>) -> Result<Self> {
        let (mut distinct, mut native) = (Vec::new(), None);
        // A file's name may hold a comma.
        for name in if Path::new(gpus).is_file() { vec![gpus] } else { gpus.split(',').collect() } {
            let gpu = match name {
                "native" => native.insert(tosac_vulkan::choose_device(device)?).gpu.clone(),
                _ => describe(name)?,
            };
            if !distinct.contains(&gpu) {
                distinct.push(gpu);
            }
        }
        let target = Target::Vulkan(distinct.remove(0));
        let vulkan = VulkanOptions { other_gpus: distinct, device: device.map(Into::into), native };
        Ok(Self { vulkan, ..Self::new(target) })
    }
}

pub(crate) fn describe(name: &str) -> Result<Gpu> {
    match name {
        "native" => tosac_vulkan::native_gpu(),
        "baseline" => Ok(Gpu::baseline()),
        _ if Path::new(name).exists() => Gpu::read(name.as_ref()),
        _ => bail!("there is no GPU named {name:?}: choose native, baseline, or a file from `tosac devices --json`"),
    }
}

/// With pipelines kept in the user's cache.
pub(crate) fn load(folder: &Path, device: Option<&str>) -> Result<tosac_vulkan::Model> {
    let options = tosac_vulkan::Options { device: device.map(Into::into), cache: Cache::root().ok(), entry: None };
    tosac_vulkan::Model::load_with(folder, &options)
}
