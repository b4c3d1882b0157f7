//! Buffers of 8-bit and 16-bit elements, on a device that reaches only whole words.

use rspirv::spirv::{Op, Word};
use tosac_middle::DType;
use tosac_middle::kernel::Access;

use super::module::Module;

#[derive(Clone, Copy)]
pub(super) struct Packing {
    bits: u32,
    /// Whether other threads may be writing the rest of a word.
    is_written: bool,
}

impl Packing {
    pub fn new(element: DType, access: Access) -> Self {
        Self { bits: element.bits(), is_written: access != Access::Read }
    }

    /// The position of the word that holds an element.
    pub fn word(self, module: &mut Module, offset: Word) -> Word {
        module.with_constant(Op::ShiftRightLogical, offset, (32 / self.bits).ilog2() as i32)
    }

    /// The element, extended with zeros. `pointer` points at its word.
    pub fn read(self, module: &mut Module, pointer: Word, offset: Word) -> Word {
        let word = if self.is_written {
            module.atomic(Op::AtomicLoad, pointer, None)
        } else {
            module.load(DType::U32, pointer)
        };
        let shift = self.shift(module, offset);
        let shifted = module.op(Op::ShiftRightLogical, DType::U32, [word, shift]);
        module.with_constant(Op::BitwiseAnd, shifted, self.mask())
    }

    /// Clears the element's zeros and then sets its ones. Neither step can undo a neighbour's store, nor another
    /// thread's store of the same value.
    pub fn write(self, module: &mut Module, pointer: Word, offset: Word, value: Word) {
        let shift = self.shift(module, offset);
        let ones = module.with_constant(Op::BitwiseAnd, value, self.mask());
        let zeros = module.with_constant(Op::BitwiseXor, ones, self.mask());
        let [ones, zeros] = [ones, zeros].map(|bits| module.op(Op::ShiftLeftLogical, DType::U32, [bits, shift]));
        let kept = module.op(Op::Not, DType::U32, [zeros]);
        module.atomic(Op::AtomicAnd, pointer, Some(kept));
        module.atomic(Op::AtomicOr, pointer, Some(ones));
    }

    fn mask(self) -> i32 {
        (1 << self.bits) - 1
    }

    /// The position of an element's lowest bit in its word.
    fn shift(self, module: &mut Module, offset: Word) -> Word {
        let bit = module.with_constant(Op::ShiftLeftLogical, offset, self.bits.ilog2() as i32);
        module.with_constant(Op::BitwiseAnd, bit, 31)
    }
}
