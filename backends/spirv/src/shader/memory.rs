//! A shader's arrays, its block of dimensions and its built-in inputs.

use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Decoration, StorageClass, Word};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::kernel::{Access, Array, Storage};
use tosac_middle::{DType, Scalar};

use super::lacks;
use super::module::{BLOCK_IS_OPEN, Module};
use super::packed::Packing;
use super::quads::{QUAD, Reach};

/// An array as a variable whose items are `components` of `stored`.
#[derive(Clone, Copy)]
pub(super) struct ArrayVariable {
    variable: Word,
    class: StorageClass,
    /// The type in memory: a buffer holds a boolean as a byte, and packed elements in a `u32`.
    pub stored: DType,
    pub components: usize,
    packing: Option<Packing>,
}

/// The variables that reach an array by elements, and by quads. Only a buffer can have both.
#[derive(Clone, Copy)]
pub(super) struct ArrayViews {
    pub elements: Option<ArrayVariable>,
    pub quads: Option<ArrayVariable>,
}

/// The shared memory that an array takes, with room to align the next. Vulkan counts a boolean there as 32 bits.
pub(super) fn shared_bytes(array: Array) -> usize {
    let element_bytes = if array.dtype == DType::Bool { 4 } else { array.dtype.bytes() };
    if let Storage::Shared(elements) = array.storage { (elements * element_bytes).next_multiple_of(16) } else { 0 }
}

impl Module {
    /// `binding` is used by a parameter only.
    pub fn declare_array(
        &mut self,
        Array { dtype, storage }: Array,
        reach: Reach,
        binding: u32,
        gpu: &Gpu,
    ) -> ArrayViews {
        let (class, elements) = match storage {
            Storage::Parameter(access) => return self.declare_buffer(dtype, access, reach, binding, gpu),
            Storage::Private(elements) => (StorageClass::Function, elements),
            Storage::Shared(elements) => (StorageClass::Workgroup, elements),
        };
        let components = if reach.by_quads { QUAD } else { 1 };
        let (item, length) = (self.vector_type(dtype, components), elements.div_ceil(components).max(1));
        let length = self.constant(length as i32);
        let ty = self.builder.type_array(item, length);
        let view =
            ArrayVariable { variable: self.variable(ty, class), class, stored: dtype, components, packing: None };
        self.builder.name(view.variable, storage.role());
        ArrayViews { elements: (!reach.by_quads).then_some(view), quads: reach.by_quads.then_some(view) }
    }

    fn declare_buffer(&mut self, dtype: DType, access: Access, reach: Reach, binding: u32, gpu: &Gpu) -> ArrayViews {
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        let packing = (stored.bytes() < 4 && lacks(gpu, stored)).then(|| Packing::new(stored, access));
        let mut declare = |stored: DType, components, packing: Option<Packing>| {
            let (class, variable) = (StorageClass::StorageBuffer, self.declare_items(stored, components, binding));
            self.builder.name(variable, format!("{}{binding}", Storage::Parameter(access).role()));
            let decorations = [
                (Decoration::NonWritable, access == Access::Read),
                (Decoration::NonReadable, access == Access::Write && packing.is_none()),
                (Decoration::Aliased, access != Access::Read && reach.by_elements && reach.by_quads),
            ];
            for (decoration, _) in decorations.into_iter().filter(|&(_, applies)| applies) {
                self.builder.decorate(variable, decoration, []);
            }
            ArrayVariable { variable, class, stored, components, packing }
        };
        let element = if packing.is_some() { DType::U32 } else { stored };
        // A quad of narrow elements is whole words, which no other thread writes.
        let (component, count) =
            if packing.is_some() || stored.bytes() == 1 { (DType::U32, stored.bytes()) } else { (stored, QUAD) };
        ArrayViews {
            elements: (reach.by_elements || !reach.by_quads).then(|| declare(element, 1, packing)),
            quads: reach.by_quads.then(|| declare(component, count, None)),
        }
    }

    fn declare_items(&mut self, stored: DType, components: usize, binding: u32) -> Word {
        match stored.bytes() {
            1 => self.features.extend([Feature::Storage8]),
            2 => self.features.extend([Feature::Storage16]),
            _ => {}
        }
        let (item, id) = (self.vector_type(stored, components), self.builder.id());
        let (array, stride) = (self.builder.type_runtime_array_id(Some(id), item), stored.bytes() * components);
        self.builder.decorate(array, Decoration::ArrayStride, [Operand::LiteralBit32(stride as u32)]);
        self.declare_block(&[array], StorageClass::StorageBuffer, binding)
    }

    /// Binds a structure whose members are 4 bytes apart.
    fn declare_block(&mut self, members: &[Word], class: StorageClass, binding: u32) -> Word {
        let id = self.builder.id();
        let block = self.builder.type_struct_id(Some(id), members.iter().copied());
        self.builder.decorate(block, Decoration::Block, []);
        for member in 0..members.len() as u32 {
            self.builder.member_decorate(block, member, Decoration::Offset, [Operand::LiteralBit32(4 * member)]);
        }
        let variable = self.variable(block, class);
        self.builder.decorate(variable, Decoration::DescriptorSet, [Operand::LiteralBit32(0)]);
        self.builder.decorate(variable, Decoration::Binding, [Operand::LiteralBit32(binding)]);
        variable
    }

    /// Reads `count` integers from a uniform buffer, which takes none of the scarce storage bindings.
    pub fn read_dimensions(&mut self, count: usize, binding: u32) -> Vec<Word> {
        if count == 0 {
            return Vec::new();
        }
        let members = vec![self.ty(DType::I32); count];
        let block = self.declare_block(&members, StorageClass::Uniform, binding);
        self.read_members(block, StorageClass::Uniform, count)
    }

    /// Reads the x and y components.
    pub fn read_built_in(&mut self, built_in: BuiltIn) -> [Word; 2] {
        let variable = self.declare_built_in(built_in, 3);
        let components = self.read_members(variable, StorageClass::Input, 2);
        [components[0], components[1]]
    }

    pub fn declare_built_in(&mut self, built_in: BuiltIn, components: usize) -> Word {
        let ty = self.vector_type(DType::U32, components);
        let variable = self.variable(ty, StorageClass::Input);
        self.builder.decorate(variable, Decoration::BuiltIn, [built_in.into()]);
        self.interface.push(variable);
        variable
    }

    fn read_members(&mut self, variable: Word, class: StorageClass, count: usize) -> Vec<Word> {
        let read = |member| {
            let (ty, member) = (self.ty(DType::I32), self.constant(member as i32));
            let pointer = self.element(ty, class, variable, &[member]);
            self.load(DType::I32, pointer)
        };
        (0..count).map(read).collect()
    }

    pub fn item_pointer(&mut self, array: ArrayVariable, offset: Word) -> Word {
        let offset = array.packing.map_or(offset, |packing| packing.word(self, offset));
        let path =
            if array.class == StorageClass::StorageBuffer { vec![self.constant(0), offset] } else { vec![offset] };
        let ty = self.vector_type(array.stored, array.components);
        self.element(ty, array.class, array.variable, &path)
    }

    pub fn load_item(&mut self, array: ArrayVariable, pointer: Word) -> Word {
        let (ty, access) = (self.vector_type(array.stored, array.components), self.memory_access(array.class));
        self.builder.load(ty, None, pointer, access, []).expect(BLOCK_IS_OPEN)
    }

    /// Where `guard` fails, reads the first element, which every binding has, and gives zero. That spares a branch.
    pub fn read_array(&mut self, array: ArrayVariable, dtype: DType, offset: Word, guard: Option<Word>) -> Word {
        if let Some(guard) = guard {
            let (first, zero) = (self.constant(0), self.constant(Scalar::zero(dtype)));
            let offset = self.select(DType::I32, guard, offset, first);
            let value = self.read_array(array, dtype, offset, None);
            return self.select(dtype, guard, value, zero);
        }
        let pointer = self.item_pointer(array, offset);
        let stored = match array.packing {
            Some(packing) => packing.read(self, pointer, offset),
            None => self.load_item(array, pointer),
        };
        self.convert(stored, array.stored, dtype)
    }

    /// Writes an item, which has the stored type.
    pub fn write_array(&mut self, array: ArrayVariable, offset: Word, guard: Option<Word>, item: Word) {
        let selection = guard.map(|guard| self.begin_if(guard));
        let (pointer, access) = (self.item_pointer(array, offset), self.memory_access(array.class));
        match array.packing {
            Some(packing) => packing.write(self, pointer, offset, item),
            None => self.builder.store(pointer, item, access, []).expect(BLOCK_IS_OPEN),
        }
        if let Some(selection) = selection {
            self.end_if(selection);
        }
    }
}
