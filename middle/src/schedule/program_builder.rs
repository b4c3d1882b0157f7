//! Collects buffers, kernels and steps.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::tied::{PackedCopy, Twins, gather_from_packed_copies};
use super::{Decision, Layer, Scheduled, View, Winners};
use crate::expr::Guard;
use crate::kernel::{Access, Array, ArrayId, Builder, Kernel, Storage, Value, report_float16_overflow};
use crate::limits::ProgramSize;
use crate::program::*;
use crate::scalar::{BinaryOp, CompareOp};
use crate::{DType, Expr, Scalar, Symbol, Tensor, TensorType};

/// A tensor that can take no more than this gets it all at once.
const SMALL_WORST_CASE_BYTES: i64 = 64 << 10;

#[derive(Default)]
pub struct ProgramBuilder {
    /// Its steps are those of the block being built.
    pub(super) program: Program,
    pub(super) origins: Vec<Arc<str>>,
    /// Sizes that are not known when a call starts.
    pub(super) data_dependent: HashSet<Symbol>,
    pub(super) has_static_memory: bool,
    pub(super) reports_float16_overflow: bool,
    pub(super) threads_per_group: usize,
    pub(super) most_arguments: Option<usize>,
    pub(super) size: ProgramSize,
    pub(super) winners: Winners,
    pub(super) decisions: Vec<Decision>,
    /// That of the dispatches being built.
    pub(super) plan: Arc<str>,
    dispatches: usize,
    /// The graph's constants, by the place of their bytes.
    given: HashMap<(Range<*const u8>, DType), BufferId>,
    twins: Twins,
    twin_views: HashMap<(Range<*const u8>, TensorType), View>,
    kernel_ids: HashMap<Kernel, KernelId>,
    packed: HashMap<(BufferId, DType, i64, Vec<PackedAxis>, usize), BufferId>,
    /// Those of constants, by the constant, in words that a schedule has worked out.
    copies_in_words: Vec<(BufferId, PackedCopy)>,
    narrowest_types: HashMap<BufferId, DType>,
}

/// How a kernel reports a run-time error.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    status: BufferId,
    code: i32,
}

impl Fault {
    /// Makes an index of a scalar integer. One outside `0..extent` is reported where `guard` holds, and the
    /// guard that is returned fails for it.
    pub fn checked_index(self, b: &mut Builder, value: Value, extent: Expr, guard: &Guard) -> (Expr, Guard) {
        let value = if b.ty(value).dtype.bytes() < 4 { b.convert(value, DType::I32) } else { value };
        let (inside, limit) = is_inside(b, value, extent);
        self.report_unless(b, inside, guard);
        let position = b.select(inside, value, limit);
        let position = b.convert(position, DType::I32);
        let position = b.read_index(position, extent + 1);
        (position, Guard::below(position, extent))
    }

    /// Of the lanes that `exist`, those whose integer is in `0..extent`. Any other of them is reported.
    pub fn checked_lanes(self, b: &mut Builder, value: Value, extent: Expr, exist: Value) -> Value {
        let (inside, _) = is_inside(b, value, extent);
        let valid = b.binary(BinaryOp::And, exist, inside);
        let (outside, none) = (b.binary(BinaryOp::Xor, exist, valid), b.constant(0));
        let count = b.count(outside);
        let are_all_inside = b.compare(CompareOp::Equal, count, none);
        self.report_unless(b, are_all_inside, &Guard::ALWAYS);
        valid
    }

    fn report_unless(self, b: &mut Builder, condition: Value, guard: &Guard) {
        let report = |b: &mut Builder| {
            let (status, code) = (b.parameter(self.status, DType::I32, Access::Write), b.constant(self.code));
            b.store(status, Expr::ZERO, guard, code);
        };
        b.if_else(condition, |_| {}, report);
    }
}

/// Whether an integer is in `0..extent`, and the extent in its type.
fn is_inside(b: &mut Builder, value: Value, extent: Expr) -> (Value, Value) {
    let dtype = b.ty(value).dtype;
    let (zero, limit) = (b.constant(Scalar::zero(dtype)), b.index_value(extent, dtype));
    let (above, below) = (b.compare(CompareOp::LessEqual, zero, value), b.compare(CompareOp::Less, value, limit));
    (b.binary(BinaryOp::And, above, below), limit)
}

impl ProgramBuilder {
    pub(super) fn buffer(&mut self, dtype: DType, elements: Expr, role: Role) -> BufferId {
        if let Role::Constant(weights) = &role {
            self.size.packed = self.size.packed.saturating_add((weights.elements() * dtype.bytes()) as u64);
        }
        self.program.add_buffer(Buffer { dtype, elements, role })
    }

    /// A constant of the graph. Those that are the same bytes of a file under other shapes or names share a buffer, and
    /// so do large ones that are copies of each other.
    pub(super) fn given_constant(&mut self, value: &Tensor) -> View {
        let (ty, bytes) = (value.ty(), value.bytes());
        let place = (bytes.as_ptr_range(), ty.dtype);
        if let Some(&buffer) = self.given.get(&place) {
            return View::row_major(buffer, &ty);
        }
        if let Some(view) = self.twin_views.get(&(place.0.clone(), ty.clone())) {
            return view.clone();
        }
        self.size.given += bytes.len() as u64;
        if let Some(view) = self.twins.find(value) {
            self.twin_views.insert((place.0, ty), view.clone());
            return view;
        }
        let role = Role::Constant(Weights::Dense(value.clone()));
        let buffer = self.program.add_buffer(Buffer { dtype: ty.dtype, elements: ty.elements(), role });
        self.given.insert(place, buffer);
        self.twins.add(value, buffer);
        View::row_major(buffer, &ty)
    }

    /// A buffer for a tensor of this type. It follows the sizes that depend on data, unless their worst case is
    /// small, or memory is static.
    pub(super) fn buffer_for(&mut self, ty: &TensorType, role: Role) -> BufferId {
        let greatest = |extent: &Expr| Some(extent.greatest_over(&self.data_dependent)?.maximum(0));
        let is_small = |elements: &Expr| {
            elements.upper_bound().is_some_and(|most| most <= SMALL_WORST_CASE_BYTES / ty.dtype.bytes() as i64)
        };
        let worst_case = ty.shape.iter().map(greatest).product::<Option<Expr>>();
        let worst_case = worst_case.filter(|elements| self.has_static_memory || is_small(elements));
        let exact = || ty.shape.iter().map(|extent| extent.maximum(0)).product();
        self.buffer(ty.dtype, worst_case.unwrap_or_else(exact), role)
    }

    /// A row-major tensor for a schedule's own use.
    pub fn temporary(&mut self, ty: &TensorType) -> View {
        View::row_major(self.buffer_for(ty, Role::Temporary), ty)
    }

    /// A constant that a schedule has worked out.
    pub fn constant(&mut self, value: Tensor) -> View {
        let ty = value.ty();
        View::row_major(self.buffer(ty.dtype, ty.elements(), Role::Constant(Weights::Dense(value))), &ty)
    }

    pub fn bytes(&self, buffer: BufferId) -> Expr {
        self.program.buffer(buffer).bytes()
    }

    pub(super) fn weights(&self, buffer: BufferId) -> Option<&Weights> {
        if let Role::Constant(weights) = &self.program.buffer(buffer).role { Some(weights) } else { None }
    }

    pub fn as_constant(&self, buffer: BufferId) -> Option<&Tensor> {
        if let Weights::Dense(value) = self.weights(buffer)? { Some(value) } else { None }
    }

    /// The narrowest type that holds a constant exactly. Many layers may share one, so it is read once.
    pub fn narrowest_type(&mut self, buffer: BufferId) -> Option<DType> {
        let value = self.as_constant(buffer)?.clone();
        Some(*self.narrowest_types.entry(buffer).or_insert_with(|| Weights::narrowest_type(&value)))
    }

    /// Packed or not.
    pub fn is_constant(&self, buffer: BufferId) -> bool {
        self.weights(buffer).is_some()
    }

    /// A constant buffer's elements in another order, and perhaps a narrower type, as [`Weights::Packed`] describes it.
    pub(super) fn pack(
        &mut self,
        buffer: BufferId,
        dtype: DType,
        offset: i64,
        axes: Vec<PackedAxis>,
        columns: usize,
    ) -> Option<BufferId> {
        let key = (buffer, dtype, offset, axes.clone(), columns);
        if let Some(&packed) = self.packed.get(&key) {
            return Some(packed);
        }
        let source = self.as_constant(buffer)?.clone();
        let weights = Weights::Packed { source, offset, axes, columns };
        let packed = self.buffer(dtype, weights.elements().into(), Role::Constant(weights));
        self.packed.insert(key, packed);
        Some(packed)
    }

    /// Says that the constant `words` holds the bytes of `source` in the order of `axes`, each with some bits `flipped`.
    /// Gathers may then read those, so that `source` need not be stored.
    pub fn note_words(&mut self, source: BufferId, words: BufferId, axes: Vec<PackedAxis>, flipped: u8) {
        let order = |bytes: &Tensor| Weights::Packed { source: bytes.clone(), offset: 0, axes, columns: 1 };
        let copy = self.as_constant(source).map(order).map(|order| PackedCopy { buffer: words, order, flipped });
        self.copies_in_words.extend(copy.map(|copy| (source, copy)));
    }

    fn status(&mut self) -> BufferId {
        let status = self.program.status.unwrap_or_else(|| self.buffer(DType::I32, Expr::ONE, Role::Temporary));
        *self.program.status.insert(status)
    }

    /// The parameter through which a kernel reaches the status. It is added if there is none.
    fn status_of(&mut self, kernel: &mut Kernel, arguments: &mut Vec<BufferId>) -> ArrayId {
        let status = self.status();
        let known = kernel.parameters().zip(arguments.iter()).find(|(_, buffer)| **buffer == status);
        known.map(|((array, _), _)| array).unwrap_or_else(|| {
            arguments.push(status);
            kernel.arrays.push(Array { dtype: DType::I32, storage: Storage::Parameter(Access::Write) });
            ArrayId::new(kernel.arrays.len() - 1)
        })
    }

    /// An error that names the nodes being scheduled.
    pub fn fault(&mut self, cause: &str) -> Fault {
        let status = self.status();
        self.program.faults.push(format!("{}: {cause}", self.origins.join(", ")));
        Fault { status, code: self.program.faults.len() as i32 }
    }

    /// Has the dispatches and the faults that follow name these layers' nodes.
    pub fn attribute_to(&mut self, layers: &[Layer]) {
        self.origins = layers.iter().flat_map(|layer| layer.origins.clone()).collect();
        self.origins.dedup();
    }

    /// How many there have been so far.
    pub fn dispatches(&self) -> usize {
        self.dispatches
    }

    pub fn dispatch(&mut self, builder: Builder) {
        let (mut arguments, mut kernel) = (builder.arguments(), builder.finish());
        if self.reports_float16_overflow {
            report_float16_overflow(&mut kernel, |kernel| self.status_of(kernel, &mut arguments));
        }
        self.pool_arguments(&mut kernel, &mut arguments);
        self.dispatches += 1;
        let kernel = *self.kernel_ids.entry(kernel).or_insert_with_key(|kernel| {
            self.size.add_kernel(kernel.values.len());
            self.program.kernels.push(kernel.clone());
            KernelId::new(self.program.kernels.len() - 1)
        });
        self.program.steps.push(Step::Dispatch(Dispatch {
            kernel,
            arguments,
            origins: self.origins.clone(),
            plan: self.plan.clone(),
        }));
    }

    /// Dispatches a kernel that runs `build` once at each index of `extents`, with a thread for each on a GPU.
    pub fn for_each(&mut self, extents: &[Expr], build: impl FnOnce(&mut Builder, Vec<Expr>)) {
        const PER_CPU_GROUP: usize = 1024;
        let (count, threads) = (extents.iter().copied().product::<Expr>(), self.threads_per_group);
        let per_group = if threads == 1 { PER_CPU_GROUP } else { threads };
        if count == Expr::ZERO {
            return;
        }
        let mut b = Builder::new(count.ceil_div(per_group), threads);
        let first = b.group() * per_group + b.thread();
        let end = if threads == 1 { (first + per_group).minimum(count) } else { first + 1 };
        b.when(&Guard::below(first, count), |b| {
            b.for_range(first, end, count, |b, position| {
                let position = b.let_index(position, count);
                let index = b.unflatten(position, extents);
                build(b, index);
            });
        });
        self.dispatch(b);
    }

    /// Takes the steps built so far, and goes on from `outer`.
    pub(super) fn take_steps(&mut self, outer: Vec<Step>) -> Vec<Step> {
        std::mem::replace(&mut self.program.steps, outer)
    }

    /// Drops the buffers that nothing uses, such as weights that were packed.
    pub(super) fn finish(self) -> Scheduled {
        let mut program = self.program;
        let packed = self.packed.iter().filter_map(|(&(source, ..), &buffer)| {
            let Role::Constant(order) = &program.buffer(buffer).role else { return None };
            Some((source, PackedCopy { buffer, order: order.clone(), flipped: 0 }))
        });
        let copies = packed.chain(self.copies_in_words).collect();
        gather_from_packed_copies(&mut program, copies);
        let mut used = vec![false; program.buffers.len()];
        program.visit_buffers(&mut |buffer| used[buffer.position()] = true);
        let renamed: Vec<usize> =
            used.iter().scan(0, |kept, &used| Some(std::mem::replace(kept, *kept + usize::from(used)))).collect();
        program.visit_buffers(&mut |buffer| *buffer = BufferId::new(renamed[buffer.position()]));
        program.buffers =
            program.buffers.into_iter().zip(used).filter_map(|(buffer, used)| used.then_some(buffer)).collect();
        Scheduled { program, decisions: self.decisions }
    }
}
