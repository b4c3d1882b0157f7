//! A kernel's shader, ready to dispatch.

use std::fs;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use ash::vk;
use tosac_manifest::vulkan::Kernel;
use tosac_manifest::{Error, Result};

use crate::context::{Context, Owned};

pub(crate) struct Pipeline {
    pub pipeline: Owned<vk::Pipeline>,
    pub layout: Owned<vk::PipelineLayout>,
    pub set_layout: Owned<vk::DescriptorSetLayout>,
}

impl Pipeline {
    pub fn new(context: &Arc<Context>, kernel: &Kernel, shader: &Path) -> Result<Self> {
        let words = read_shader(shader, kernel.shader_bytes)?;
        let storage = kernel.writes.iter().map(|_| vk::DescriptorType::STORAGE_BUFFER);
        let types = storage.chain((!kernel.dimensions.is_empty()).then_some(vk::DescriptorType::UNIFORM_BUFFER));
        let stage = vk::ShaderStageFlags::COMPUTE;
        let binding = |(binding, ty)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(binding)
                .descriptor_type(ty)
                .descriptor_count(1)
                .stage_flags(stage)
        };
        let bindings: Vec<_> = (0..).zip(types).map(binding).collect();
        let device = &context.device;
        // SAFETY: each description borrows all that it points at, and the shader was built for these bindings.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let made = device.create_descriptor_set_layout(&info, None);
            let set_layout = context.own(made, ash::Device::destroy_descriptor_set_layout)?;

            let sets = [set_layout.handle];
            let made = device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None);
            let layout = context.own(made, ash::Device::destroy_pipeline_layout)?;

            let made = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None);
            let module = context.own(made, ash::Device::destroy_shader_module)?;

            let mut entry =
                vk::PipelineShaderStageCreateInfo::default().stage(stage).module(module.handle).name(c"main");
            let mut subgroups = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
            if let Some(size) = kernel.subgroup_size {
                subgroups.required_subgroup_size = size;
                entry =
                    entry.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS).push_next(&mut subgroups);
            }
            let info = vk::ComputePipelineCreateInfo::default().stage(entry).layout(layout.handle);
            let made = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            let made = made.map(|pipelines| pipelines[0]).map_err(|(_, result)| result);
            Ok(Self { pipeline: context.own(made, ash::Device::destroy_pipeline)?, layout, set_layout })
        }
    }
}

/// A driver may crash on a shader that was cut short, so its length is checked.
fn read_shader(path: &Path, expected_bytes: usize) -> Result<Vec<u32>> {
    let unreadable = |cause| Error(format!("cannot read {}: {cause}", path.display()));
    let bytes = fs::read(path).map_err(unreadable)?;
    if bytes.len() != expected_bytes {
        return Err(Error(format!(
            "{} has {} bytes, but the model needs {expected_bytes}",
            path.display(),
            bytes.len()
        )));
    }
    ash::util::read_spv(&mut Cursor::new(bytes)).map_err(unreadable)
}
