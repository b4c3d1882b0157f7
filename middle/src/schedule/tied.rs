//! Stores a tied weight once: the table of a model's embeddings is often the matrix of its last product too.

use std::collections::{BTreeMap, HashMap};

use super::View;
use crate::kernel::{ArrayId, Kernel, only_gathers_from, relocate_loads};
use crate::program::{BufferId, Dispatch, KernelId, Program, Step, Weights};
use crate::{DType, Tensor};

/// A smaller constant is not worth the search, nor a slower gather.
const LEAST_ELEMENTS: usize = 1 << 12;

/// How many elements tell constants apart, before all of them are compared.
const SAMPLES: usize = 32;

/// The large constants so far, by their type, their length and a sample of their elements.
#[derive(Default)]
pub(super) struct Twins(HashMap<(DType, usize, [u64; SAMPLES]), (Tensor, BufferId)>);

impl Twins {
    /// The constant as a view of an earlier one that has the same elements, perhaps transposed.
    pub(super) fn find(&self, value: &Tensor) -> Option<View> {
        if let Some((earlier, buffer)) = self.0.get(&key(value, |position| position)?)
            && earlier.bytes() == value.bytes()
        {
            return Some(View::row_major(*buffer, &value.ty()));
        }
        // Axes of extent 1 may have been added, as for a batch of products.
        let long_axes: Vec<usize> = value.shape().iter().copied().filter(|&extent| extent != 1).collect();
        let [rows, columns] = long_axes[..] else { return None };
        let (earlier, buffer) = self.0.get(&key(value, |position| position % rows * columns + position / rows)?)?;
        let backwards: Vec<usize> = (0..value.shape().len()).rev().collect();
        is_transposed(earlier, value, [rows, columns]).then(|| View::dense(*buffer, &value.ty(), &backwards))
    }

    pub(super) fn add(&mut self, value: &Tensor, buffer: BufferId) {
        if let Some(key) = key(value, |position| position) {
            self.0.entry(key).or_insert_with(|| (value.clone(), buffer));
        }
    }
}

/// That of the tensor whose element at each position is `value`'s at `source(position)`.
fn key(value: &Tensor, source: impl Fn(usize) -> usize) -> Option<(DType, usize, [u64; SAMPLES])> {
    let sample = |k: usize| value.at(source(value.len() / SAMPLES * k + k)).bits();
    (value.len() >= LEAST_ELEMENTS).then(|| (value.dtype(), value.len(), std::array::from_fn(sample)))
}

/// `matrix` has `rows` and `columns`. Bands of its rows keep both sides in the cache.
fn is_transposed(other: &Tensor, matrix: &Tensor, [rows, columns]: [usize; 2]) -> bool {
    const BAND: usize = 16;
    let (size, other, matrix) = (matrix.dtype().bytes(), &other.bytes()[..], &matrix.bytes()[..]);
    let agree = |row: usize, column: usize| {
        other[(column * rows + row) * size..][..size] == matrix[(row * columns + column) * size..][..size]
    };
    let band = |first: usize| (0..columns).all(|column| (first..rows.min(first + BAND)).all(|row| agree(row, column)));
    (0..rows).step_by(BAND).all(band)
}

/// A constant's elements in another order, as [`relocate_loads`] can read them.
pub(super) struct PackedCopy {
    pub buffer: BufferId,
    pub order: Weights,
    pub flipped: u8,
}

/// Where a constant was packed for a product, and all its other readers gather from it, they read the packed copy.
/// That is slower, but they read a few rows where the product reads all. `copies` pairs constants with packed ones.
pub(super) fn gather_from_packed_copies(program: &mut Program, copies: Vec<(BufferId, PackedCopy)>) {
    let mut only_gathered: HashMap<BufferId, bool> = HashMap::new();
    let mut replacements: BTreeMap<BufferId, Vec<PackedCopy>> = BTreeMap::new();
    copies.into_iter().for_each(|(source, copy)| replacements.entry(source).or_default().push(copy));
    for dispatch in program.dispatches() {
        let kernel = program.kernel(dispatch.kernel);
        for (array, buffer) in bound_arrays(kernel, dispatch) {
            let holds = only_gathered.entry(buffer).or_insert(true);
            *holds = *holds && replacements.contains_key(&buffer) && only_gathers_from(kernel, array);
        }
    }
    let whole_copy = |(source, copies): (BufferId, Vec<PackedCopy>)| {
        let is_usable = |PackedCopy { buffer, order, .. }: &PackedCopy| {
            let is_worthwhile = only_gathered.get(&source) == Some(&true) && order.elements() >= LEAST_ELEMENTS;
            is_worthwhile && only_gathered.contains_key(buffer) && order.has_each_element_once()
        };
        let copy = copies.into_iter().filter(is_usable).min_by_key(|copy| copy.buffer)?;
        Some((source, (program.buffer(copy.buffer).dtype, copy)))
    };
    let replacements: HashMap<_, _> = replacements.into_iter().filter_map(whole_copy).collect();
    if !replacements.is_empty() {
        redirect(program, &replacements);
    }
}

fn bound_arrays(kernel: &Kernel, dispatch: &Dispatch) -> Vec<(ArrayId, BufferId)> {
    kernel.parameters().map(|(array, _)| array).zip(dispatch.arguments.iter().copied()).collect()
}

/// A kernel may also serve other tables, so each dispatch changes a copy, and equal kernels are shared anew.
fn redirect(program: &mut Program, replacements: &HashMap<BufferId, (DType, PackedCopy)>) {
    let (old, mut kernels, mut ids) = (std::mem::take(&mut program.kernels), Vec::new(), HashMap::new());
    program.visit_mut(&mut |step| {
        let Step::Dispatch(dispatch) = step else { return };
        let mut kernel = old[dispatch.kernel.position()].clone();
        for (position, (array, buffer)) in bound_arrays(&kernel, dispatch).into_iter().enumerate() {
            if let Some((dtype, copy)) = replacements.get(&buffer) {
                relocate_loads(&mut kernel, array, *dtype, copy.flipped, |offset| copy.order.place_of(offset));
                dispatch.arguments[position] = copy.buffer;
            }
        }
        dispatch.kernel = *ids.entry(kernel).or_insert_with_key(|kernel| {
            kernels.push(kernel.clone());
            KernelId::new(kernels.len() - 1)
        });
    });
    program.kernels = kernels;
}
