//! A plan's shaders, ready to dispatch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use ash::vk;
use tosac_manifest::vulkan::{Kernel, Plan};
use tosac_manifest::{Error, Result};

use crate::context::{Context, Owned};
use crate::folder::Folder;
use crate::pipeline_cache::PipelineCache;

/// A driver's compiler recurses deeply, so a helper has the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;
const MOST_THREADS: usize = 16;

pub(crate) struct Pipeline {
    pub pipeline: Owned<vk::Pipeline>,
    pub layout: Owned<vk::PipelineLayout>,
    pub set_layout: Owned<vk::DescriptorSetLayout>,
}

/// A plan on a device.
pub(crate) struct Program {
    pub plan: Plan,
    /// By kernel, for those that the plan dispatches.
    pub pipelines: BTreeMap<usize, Pipeline>,
    pub context: Arc<Context>,
}

impl Program {
    /// Builds the pipelines on every core.
    pub fn new(context: Arc<Context>, folder: &Folder, plan: Plan, cache: Option<&Path>) -> Result<Self> {
        let used: BTreeSet<usize> = plan.dispatches().map(|dispatch| dispatch.kernel).collect();
        let read = |kernel: usize| Ok((kernel, folder.shader(&plan.kernels[kernel])?));
        let shaders: Vec<(usize, Vec<u32>)> = used.into_iter().map(read).collect::<Result<_>>()?;
        let cache = cache.and_then(|folder| PipelineCache::open(&context, folder, &shaders));
        let handle = cache.as_ref().map_or(vk::PipelineCache::null(), |own| own.cache.handle);
        let pipelines = in_parallel(&shaders, |(kernel, words)| {
            let refusal = |cause: Error| {
                let nodes = plan.dispatches().find(|own| own.kernel == *kernel).map(|own| &own.origin);
                cause.within(format_args!("{} cannot build its shader", context.physical.info.name)).in_nodes(nodes)
            };
            Ok((*kernel, Pipeline::new(&context, &plan.kernels[*kernel], words, handle).map_err(refusal)?))
        })?;
        cache.inspect(PipelineCache::save);
        Ok(Self { plan, pipelines: pipelines.into_iter().collect(), context })
    }
}

/// The results are in any order. The caller works too, so a thread that cannot start is no failure.
fn in_parallel<T: Sync, U: Send>(items: &[T], make: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let work = || std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).map(&make).collect();
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(items.len());
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(start).collect();
        let own: Result<Vec<U>> = work();
        helpers.into_iter().try_fold(own?, |mut all, helper| {
            all.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            Ok(all)
        })
    })
}

impl Pipeline {
    fn new(context: &Arc<Context>, kernel: &Kernel, words: &[u32], cache: vk::PipelineCache) -> Result<Self> {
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

            let made = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(words), None);
            let module = context.own(made, ash::Device::destroy_shader_module)?;

            let mut entry =
                vk::PipelineShaderStageCreateInfo::default().stage(stage).module(module.handle).name(c"main");
            let mut subgroups = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
            if let Some(size) = kernel.subgroup_size {
                subgroups.required_subgroup_size = size;
                entry = entry.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
                if context.physical.chooses_subgroup_size {
                    entry = entry.push_next(&mut subgroups);
                }
            }
            // Any dispatch may be long enough to be cut into slices.
            let info = vk::ComputePipelineCreateInfo::default().flags(vk::PipelineCreateFlags::DISPATCH_BASE);
            let info = info.stage(entry).layout(layout.handle);
            let made = device.create_compute_pipelines(cache, &[info], None);
            let made = made.map(|pipelines| pipelines[0]).map_err(|(_, result)| result);
            Ok(Self { pipeline: context.own(made, ash::Device::destroy_pipeline)?, layout, set_layout })
        }
    }
}
