//! Accesses of four neighbouring elements at once: 16 bytes, for floats.

use rspirv::spirv::{Op, Word};
use tosac_middle::kernel::{Access, Address, Inst, Kernel, MatrixPlace, Stmt, Storage};
use tosac_middle::{DType, Expr, Index};

use super::memory::ArrayVariable;
use super::module::Module;

pub(crate) use tosac_gpu::QUAD;

/// How a shader's accesses take an array.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    pub by_elements: bool,
    pub by_quads: bool,
}

/// The position of the first quad, if an access is of whole and aligned ones.
pub(super) fn first_quad(address: &Address, lanes: usize) -> Option<Expr> {
    let lane = Index::lane(lanes);
    let is_whole = lanes.is_multiple_of(QUAD) && address.offset.stride(lane) == Some(Expr::ONE);
    (is_whole && !address.guard.mentions(lane)).then(|| (address.offset - lane).exact_div(QUAD))?
}

pub(super) fn first_quad_of_matrix(place: MatrixPlace) -> Option<Expr> {
    place.offset.exact_div(QUAD).filter(|_| place.stride.is_multiple_of(QUAD))
}

/// For each array. One that is both read and written is taken in one way only.
pub(super) fn reaches(kernel: &Kernel) -> Vec<Reach> {
    let mut reaches = vec![Reach::default(); kernel.arrays.len()];
    kernel.visit(&mut |stmt| {
        let (array, quad) = match *stmt {
            Stmt::Let(value, Inst::Load(ref address)) | Stmt::Store(ref address, value) => {
                (address.array, first_quad(address, kernel.ty(value).lanes))
            }
            Stmt::Let(_, Inst::Lookup { array, .. }) => (array, None),
            Stmt::Matrix(step) if let Some(place) = step.place() => (place.array, first_quad_of_matrix(place)),
            _ => return,
        };
        let reach = &mut reaches[array.position()];
        *if quad.is_some() { &mut reach.by_quads } else { &mut reach.by_elements } = true;
    });
    for (reach, array) in reaches.iter_mut().zip(&kernel.arrays) {
        let may_mix = matches!(array.storage, Storage::Parameter(Access::Read | Access::Write));
        let has_vectors = array.dtype.bytes() <= 4 && (may_mix || array.dtype != DType::Bool);
        if reach.by_quads && !(has_vectors && (may_mix || !reach.by_elements)) {
            *reach = Reach { by_elements: true, by_quads: false };
        }
    }
    reaches
}

impl Module {
    /// A branch guards the load, since a selection would wait for its result.
    pub fn read_quad(
        &mut self,
        array: ArrayVariable,
        dtype: DType,
        position: Word,
        guard: Option<Word>,
    ) -> [Word; QUAD] {
        let load = |module: &mut Self| {
            let pointer = module.item_pointer(array, position);
            module.load_item(array, pointer)
        };
        let ty = self.vector_type(array.stored, array.components);
        let item = if let Some(guard) = guard { self.or_zeros(guard, ty, load) } else { load(self) };
        let (components, per_word) = (self.components(array.stored, item, array.components), QUAD / array.components);
        let elements = std::array::from_fn(|k| {
            let (mut element, bits) = (components[k / per_word], 32 / per_word);
            if per_word > 1 {
                element = self.with_constant(Op::ShiftRightLogical, element, (k % per_word * bits) as i32);
                element = self.with_constant(Op::BitwiseAnd, element, (1 << bits) - 1);
            }
            self.convert(element, array.stored, dtype)
        });
        if per_word == QUAD {
            self.whole_words.insert(elements, item);
        }
        elements
    }

    pub fn write_quad(
        &mut self,
        array: ArrayVariable,
        dtype: DType,
        position: Word,
        guard: Option<Word>,
        elements: &[Word],
    ) {
        let component = |parts: &[Word]| match *parts {
            [only] => self.convert(only, dtype, array.stored),
            _ => self.pack(dtype, parts),
        };
        let components: Vec<Word> = elements.chunks(QUAD / array.components).map(component).collect();
        let item = self.vector(array.stored, &components);
        self.write_array(array, position, guard, item);
    }

    /// A word of the low bits of two or four integers, the first lowest.
    pub fn pack(&mut self, dtype: DType, parts: &[Word]) -> Word {
        if let Some(&whole) = self.whole_words.get(parts) {
            return whole;
        }
        let bits = 32 / parts.len() as i32;
        let place = |(k, &part): (i32, &Word)| {
            let part = self.convert(part, dtype, DType::U32);
            let part = self.with_constant(Op::BitwiseAnd, part, (1 << bits) - 1);
            self.with_constant(Op::ShiftLeftLogical, part, k * bits)
        };
        let placed: Vec<Word> = (0..).zip(parts).map(place).collect();
        placed[1..].iter().fold(placed[0], |word, &part| self.op(Op::BitwiseOr, DType::U32, [word, part]))
    }
}
