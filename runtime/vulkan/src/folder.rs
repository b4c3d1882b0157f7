//! A compiled folder, and the choice among its variants.

use std::path::Path;

use tosac_manifest::vulkan::{Gpu, Kernel, Plan, shader_file};
use tosac_manifest::{Manifest, Result, Target, bail, ensure};

use crate::DeviceInfo;

pub(crate) struct Folder<'a> {
    pub path: &'a Path,
    pub manifest: Manifest,
    /// Not empty.
    pub variants: Vec<Plan>,
}

impl<'a> Folder<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let manifest = Manifest::read(path)?;
        ensure!(manifest.target == Target::Vulkan,
            Folder: "{} was compiled for {}, not for vulkan", path.display(), manifest.target);
        Ok(Self { path, variants: Plan::read_variants(path, &manifest)?, manifest })
    }

    /// The variants that a device can run, best first. It is an error if there is none.
    pub fn variants_for(&self, device: &DeviceInfo) -> Result<Vec<usize>> {
        let mut order: Vec<usize> = (0..self.variants.len()).collect();
        order.sort_by_key(|&variant| {
            let Plan { needs, made_for, .. } = &self.variants[variant];
            (device.gpu.shortfall(needs).is_some(), std::cmp::Reverse(fitness(made_for, &device.gpu)))
        });
        let shortfall = |variant: usize| device.usable.shortfall(&self.variants[variant].needs);
        let least_shortfall = order.iter().filter_map(|&variant| shortfall(variant)).min_by_key(String::len);
        order.retain(|&variant| shortfall(variant).is_none());
        if let Some(shortfall) = least_shortfall.filter(|_| order.is_empty()) {
            bail!(Device: "{} lacks what the model was compiled to use: {shortfall}. Compile it for this device, or \
                 add baseline to --gpu", device.name);
        }
        Ok(order)
    }

    pub fn shader(&self, kernel: &Kernel) -> Result<Vec<u32>> {
        let bytes = self.manifest.read_file(self.path, &shader_file(kernel.shader))?;
        Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
    }
}

/// Greater for a description whose schedules should suit the device better.
fn fitness(made_for: &Gpu, device: &Gpu) -> impl Ord + use<> {
    let abilities = made_for.features.len() + made_for.subgroup_sizes.len().min(1) + made_for.matrices.len().min(1);
    (
        made_for == device,
        made_for.is_software() == device.is_software(),
        made_for.kind == device.kind,
        (abilities, made_for.shared_bytes, made_for.threads, made_for.bindings),
    )
}

#[cfg(test)]
mod tests {
    use tosac_manifest::vulkan::{DeviceKind, Feature};

    use super::*;

    #[test]
    fn the_nearest_description_is_the_fittest() {
        let like =
            |kind, features: &[Feature]| Gpu { kind, features: features.iter().copied().collect(), ..Gpu::baseline() };
        let device = like(DeviceKind::Integrated, &[Feature::Int8]);
        let best_first = [
            device.clone(),
            like(DeviceKind::Integrated, &[]),
            like(DeviceKind::Discrete, &[Feature::Int8]),
            Gpu::baseline(),
            like(DeviceKind::Software, &[Feature::Int8, Feature::Int16]),
        ];
        assert!(best_first.is_sorted_by(|a, b| fitness(a, &device) > fitness(b, &device)));
    }
}
