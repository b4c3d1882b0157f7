//! A shader's arrays, its block of dimensions and its built-in inputs.

use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass, Word};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::kernel::{Access, Array, Storage};
use tosac_middle::{DType, Scalar};

use super::lacks;
use super::module::Module;
use super::packed::Packing;

#[derive(Clone, Copy)]
pub(super) struct ArrayVariable {
    variable: Word,
    class: StorageClass,
    /// The type in memory: a buffer holds a boolean as a byte, and packed elements in a `u32`.
    stored: DType,
    packing: Option<Packing>,
}

/// The shared memory that an array takes. Vulkan counts a boolean there as 32 bits.
pub(super) fn shared_bytes(array: Array) -> usize {
    match array.storage {
        Storage::Shared(elements) if array.dtype == DType::Bool => elements * 4,
        Storage::Shared(elements) => (elements * array.dtype.bytes()).next_multiple_of(8),
        _ => 0,
    }
}

impl Module {
    /// `binding` is used by a parameter only.
    pub fn declare_array(&mut self, Array { dtype, storage }: Array, binding: u32, gpu: &Gpu) -> ArrayVariable {
        let (class, elements) = match storage {
            Storage::Parameter(access) => return self.declare_buffer(dtype, access, binding, gpu),
            Storage::Private(elements) => (StorageClass::Function, elements),
            Storage::Shared(elements) => (StorageClass::Workgroup, elements),
        };
        let (element, length) = (self.ty(dtype), self.constant(elements.max(1) as i32));
        let ty = self.builder.type_array(element, length);
        ArrayVariable { variable: self.variable(ty, class), class, stored: dtype, packing: None }
    }

    fn declare_buffer(&mut self, dtype: DType, access: Access, binding: u32, gpu: &Gpu) -> ArrayVariable {
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        let packing = (stored.bytes() < 4 && lacks(gpu, stored)).then(|| Packing::new(stored, access));
        let stored = if packing.is_some() { DType::U32 } else { stored };
        match stored.bytes() {
            1 => self.features.extend([Feature::Storage8]),
            2 => self.features.extend([Feature::Storage16]),
            _ => {}
        }
        let (element, id) = (self.ty(stored), self.builder.id());
        let array = self.builder.type_runtime_array_id(Some(id), element);
        self.builder.decorate(array, Decoration::ArrayStride, [Operand::LiteralBit32(stored.bytes() as u32)]);
        let class = StorageClass::StorageBuffer;
        let variable = self.declare_block(&[array], class, binding);
        match access {
            Access::Read => self.builder.decorate(variable, Decoration::NonWritable, []),
            Access::Write if packing.is_none() => self.builder.decorate(variable, Decoration::NonReadable, []),
            Access::Write | Access::ReadWrite => {}
        }
        ArrayVariable { variable, class, stored, packing }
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
        let component = self.ty(DType::U32);
        let ty = self.builder.type_vector(component, 3);
        let variable = self.variable(ty, StorageClass::Input);
        self.builder.decorate(variable, Decoration::BuiltIn, [built_in.into()]);
        self.interface.push(variable);
        let components = self.read_members(variable, StorageClass::Input, 2);
        [components[0], components[1]]
    }

    fn read_members(&mut self, variable: Word, class: StorageClass, count: usize) -> Vec<Word> {
        let read = |member| {
            let member = self.constant(member as i32);
            let pointer = self.element(DType::I32, class, variable, &[member]);
            self.load(DType::I32, pointer)
        };
        (0..count).map(read).collect()
    }

    fn array_element(&mut self, array: ArrayVariable, offset: Word) -> Word {
        let offset = array.packing.map_or(offset, |packing| packing.word(self, offset));
        let path =
            if array.class == StorageClass::StorageBuffer { vec![self.constant(0), offset] } else { vec![offset] };
        self.element(array.stored, array.class, array.variable, &path)
    }

    /// Where `guard` fails, reads the first element, which every binding has, and gives zero. That spares a branch.
    pub fn read_array(&mut self, array: ArrayVariable, dtype: DType, offset: Word, guard: Option<Word>) -> Word {
        if let Some(guard) = guard {
            let (first, zero) = (self.constant(0), self.constant(Scalar::zero(dtype)));
            let offset = self.select(DType::I32, guard, offset, first);
            let value = self.read_array(array, dtype, offset, None);
            return self.select(dtype, guard, value, zero);
        }
        let pointer = self.array_element(array, offset);
        let stored = match array.packing {
            Some(packing) => packing.read(self, pointer, offset),
            None => self.load(array.stored, pointer),
        };
        self.convert(stored, array.stored, dtype)
    }

    pub fn write_array(&mut self, array: ArrayVariable, dtype: DType, offset: Word, guard: Option<Word>, value: Word) {
        let selection = guard.map(|guard| self.begin_if(guard));
        let (pointer, stored) = (self.array_element(array, offset), self.convert(value, dtype, array.stored));
        match array.packing {
            Some(packing) => packing.write(self, pointer, offset, stored),
            None => self.statement(Op::Store, [pointer, stored]),
        }
        if let Some(selection) = selection {
            self.end_if(selection);
        }
    }
}
