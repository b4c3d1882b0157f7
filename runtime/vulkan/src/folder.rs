//! A compiled folder, and the choice among its variants.

use std::path::Path;

use tosac_manifest::vulkan::{Gpu, Kernel, Plan, shader_file};
use tosac_manifest::{Error, Manifest, Result, Target};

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
        if manifest.target != Target::Vulkan {
            return Err(Error(format!("{} was compiled for {}, not for vulkan", path.display(), manifest.target)));
        }
        Ok(Self { path, variants: Plan::read_variants(path, &manifest)?, manifest })
    }

    /// The variants that a device can run, best first. It is an error if there is none.
    pub fn variants_for(&self, device: &DeviceInfo) -> Result<Vec<usize>> {
        let mut order: Vec<usize> = (0..self.variants.len()).collect();
        order.sort_by_key(|&variant| std::cmp::Reverse(fitness(&self.variants[variant].made_for, &device.gpu)));
        let shortfall = |variant: usize| device.gpu.shortfall(&self.variants[variant].needs);
        let least_shortfall = order.iter().filter_map(|&variant| shortfall(variant)).min_by_key(String::len);
        order.retain(|&variant| shortfall(variant).is_none());
        match least_shortfall {
            Some(shortfall) if order.is_empty() => Err(Error(format!(
                "{} lacks what the model was compiled to use: {shortfall}. Compile it for this device, or add \
                 baseline to --gpu",
                device.name
            ))),
            _ => Ok(order),
        }
    }

    pub fn shader(&self, position: usize, kernel: &Kernel) -> Result<Vec<u32>> {
        let file = shader_file(kernel.shader.unwrap_or(position));
        let (bytes, path) = (self.manifest.read_file(self.path, &file)?, self.path.join(&file));
        let words: Vec<u32> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        // A folder of format 1 has no checksums, and a driver may crash on what is no shader.
        if bytes.len() != kernel.shader_bytes || !is_whole(&words) {
            return Err(Error(format!("{} is damaged: it is not the model's shader", path.display())));
        }
        Ok(words)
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

/// Whether SPIR-V's header is followed by whole instructions, the last of which ends a function.
fn is_whole(words: &[u32]) -> bool {
    const MAGIC: u32 = 0x0723_0203;
    const FUNCTION_END: u32 = 1 << 16 | 56;
    let [MAGIC, _, _, _, 0, rest @ ..] = words else { return false };
    let mut rest = rest;
    loop {
        match rest {
            [FUNCTION_END] => return true,
            [first, ..] if (1..rest.len()).contains(&(*first as usize >> 16)) => rest = &rest[*first as usize >> 16..],
            _ => return false,
        }
    }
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
