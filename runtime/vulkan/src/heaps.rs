//! Chooses the memory for a buffer, and allocates it.

use std::sync::Arc;

use ash::vk::{self, MemoryPropertyFlags as Flags};
use tosac_manifest::{Result, error};

use crate::context::{Context, Owned};
use crate::loader::failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// Shaders and copies use it.
    Device,
    /// The host writes it, and a copy reads it once.
    Upload,
    /// A copy writes it, and the host reads it.
    Readback,
    /// A shader seldom writes it, and the host reads it.
    Reports,
    /// The host writes a few words, which every thread of a shader reads, or which give a dispatch its grid.
    Dimensions,
}

/// The types that suit `usage` among the `allowed` bits, best first. Of equals, Vulkan lists the faster first.
fn ranked(types: &[vk::MemoryType], allowed: u32, usage: Usage, is_discrete: bool) -> Vec<usize> {
    let ordinary = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let none = Flags::empty();
    // Across a bus, the host's memory is no place for tensors, and the device's is small and slow for the host.
    let (required, wanted, unwanted) = match usage {
        Usage::Device if is_discrete => (Flags::DEVICE_LOCAL, none, Flags::HOST_VISIBLE),
        Usage::Device => (none, Flags::DEVICE_LOCAL, none),
        Usage::Upload => (Flags::HOST_VISIBLE, none, Flags::DEVICE_LOCAL),
        Usage::Readback | Usage::Reports => (Flags::HOST_VISIBLE, Flags::HOST_CACHED, Flags::DEVICE_LOCAL),
        Usage::Dimensions => (Flags::HOST_VISIBLE, Flags::DEVICE_LOCAL, none),
    };
    let flags = |position: usize| types[position].property_flags;
    let suits =
        |&own: &usize| allowed >> own & 1 == 1 && flags(own).contains(required) && ordinary.contains(flags(own));
    let mut suitable: Vec<usize> = (0..types.len()).filter(suits).collect();
    suitable.sort_by_key(|&own| (!flags(own).contains(wanted), flags(own).intersects(unwanted)));
    suitable
}

/// The memory types, and the bytes that each heap can still give.
fn survey(context: &Context) -> (Vec<vk::MemoryType>, Vec<u64>) {
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut chain = vk::PhysicalDeviceMemoryProperties2::default();
    if context.physical.has_budgets {
        chain = chain.push_next(&mut budget);
    }
    // SAFETY: the device has Vulkan 1.1, and lists the extension of the chained structure.
    unsafe { context.loader.instance.get_physical_device_memory_properties2(context.physical.handle, &mut chain) };
    let memory = chain.memory_properties;
    let room = |(position, heap): (usize, &vk::MemoryHeap)| match (
        budget.heap_budget[position],
        budget.heap_usage[position],
    ) {
        (budget @ 1.., used) if used <= heap.size => budget.saturating_sub(used),
        _ => heap.size,
    };
    (memory.memory_types_as_slice().to_vec(), memory.memory_heaps_as_slice().iter().enumerate().map(room).collect())
}

/// Takes the best type whose heap has room. An error continues a sentence about the device.
pub(crate) fn allocate(
    context: &Arc<Context>,
    needed: vk::MemoryRequirements,
    usage: Usage,
) -> Result<(Owned<vk::DeviceMemory>, Flags)> {
    let (types, room) = survey(context);
    let mut refusal = None;
    for position in ranked(&types, needed.memory_type_bits, usage, context.physical.is_discrete()) {
        let room = room[types[position].heap_index as usize];
        if needed.size > room {
            refusal.get_or_insert_with(|| format!("it is out of memory, with {room} bytes left"));
            continue;
        }
        let info = vk::MemoryAllocateInfo::default().allocation_size(needed.size).memory_type_index(position as u32);
        // SAFETY: the type is the device's, and its heap is large enough.
        match unsafe { context.device.allocate_memory(&info, None) } {
            Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY) => refusal = Some("it is out of memory".into()),
            Err(other) => return Err(failure(other)),
            made => return Ok((context.own(made, ash::Device::free_memory)?, types[position].property_flags)),
        }
    }
    Err(error!(Device: "{}", refusal.unwrap_or_else(|| "it has no memory of a suitable type".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_usage_gets_its_kind_of_memory() {
        let visible = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let types = [
            Flags::empty(),
            Flags::DEVICE_LOCAL | Flags::PROTECTED,
            Flags::DEVICE_LOCAL | visible,
            Flags::DEVICE_LOCAL,
            visible,
            visible | Flags::HOST_CACHED,
        ]
        .map(|property_flags| vk::MemoryType { property_flags, heap_index: 0 });
        assert_eq!(ranked(&types, !0, Usage::Device, true), [3, 2]);
        assert_eq!(ranked(&types, !0b1000, Usage::Device, true), [2]);
        assert_eq!(ranked(&types, !0, Usage::Device, false), [2, 3, 0, 4, 5]);
        assert_eq!(ranked(&types, !0, Usage::Upload, true), [4, 5, 2]);
        assert_eq!(ranked(&types, !0, Usage::Readback, true), [5, 4, 2]);
        assert_eq!(ranked(&types, !0, Usage::Dimensions, true), [2, 4, 5]);
    }
}
