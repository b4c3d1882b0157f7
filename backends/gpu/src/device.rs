//! What the schedules make of a GPU's description.

use tosac_manifest::vulkan::{DeviceKind, Feature, Gpu, MatrixShape, SUBGROUPED_THREADS};
use tosac_middle::DType;

use super::{QUAD, THREADS};

/// The multiply-adds that a compute unit of a recent graphics card does in a cycle.
pub(super) const LANES: f64 = 128.0;
/// What a dispatch costs that waits for the one before.
pub(super) const DISPATCH_CYCLES: f64 = 5000.0;
/// The threads that keep one compute unit's memory requests in flight.
const THREADS_PER_UNIT: i64 = 512;
/// A larger matrix would leave a tile too few of them.
const WIDEST_MATRIX: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct Device {
    /// The size of a large group.
    pub threads: usize,
    pub shared_bytes: usize,
    pub units: i64,
    /// Whether it has registers and shared memory to spare, as a graphics card has and a phone has not.
    pub is_discrete: bool,
    /// The size of the subgroups that reductions use.
    pub subgroup: Option<usize>,
    pub has_dot: bool,
    pub matrices: Option<MatrixUnit>,
    pub byte_matrices: Option<MatrixUnit>,
}

/// The cooperative matrices that schedules use, and the size of the subgroups that hold them.
#[derive(Clone, Copy)]
pub(super) struct MatrixUnit {
    pub factors: DType,
    pub sides: [usize; 2],
    pub depth: usize,
    pub subgroup: usize,
}

impl Device {
    pub fn new(gpu: &Gpu) -> Self {
        let (has, is_discrete) = (|feature| gpu.features.contains(&feature), gpu.kind == DeviceKind::Discrete);
        Self {
            threads: if gpu.threads >= SUBGROUPED_THREADS { SUBGROUPED_THREADS as usize } else { THREADS },
            shared_bytes: gpu.shared_bytes.max(Gpu::baseline().shared_bytes) as usize,
            units: gpu.units().into(),
            is_discrete,
            subgroup: subgroup_near(gpu, 32).filter(|_| has(Feature::SubgroupShuffle)),
            has_dot: has(Feature::IntegerDot),
            matrices: matrix_unit(gpu, DType::F16).filter(|_| has_halves(gpu)),
            byte_matrices: matrix_unit(gpu, DType::I8).filter(|_| has(Feature::Int8) && has(Feature::IntegerDot)),
        }
    }

    /// About how many operations take as long as a dispatch.
    pub fn operations_of_a_dispatch(&self) -> f64 {
        DISPATCH_CYCLES * LANES * self.units as f64
    }

    /// About how many threads fill the device.
    pub fn enough_threads(&self) -> i64 {
        self.units * THREADS_PER_UNIT
    }
}

impl MatrixUnit {
    pub fn sums(self) -> DType {
        if self.factors == DType::I8 { DType::I32 } else { DType::F32 }
    }

    /// The type of a panel's terms, each of which is a word of four bytes or one float16, and a matrix's depth in them.
    pub fn terms(self) -> (DType, usize) {
        if self.factors == DType::I8 { (DType::I32, self.depth / QUAD) } else { (self.factors, self.depth) }
    }
}

/// Whether it keeps 16-bit floats in buffers with no emulation.
pub(super) fn has_halves(gpu: &Gpu) -> bool {
    [Feature::Float16, Feature::Int16, Feature::Storage16].iter().all(|feature| gpu.features.contains(feature))
}

fn subgroup_near(gpu: &Gpu, wanted: u32) -> Option<usize> {
    gpu.subgroup_sizes.iter().min_by_key(|size| size.abs_diff(wanted)).map(|&size| size as usize)
}

fn matrix_unit(gpu: &Gpu, factors: DType) -> Option<MatrixUnit> {
    let suits = |shape: &&MatrixShape| {
        shape.factors == factors
            && [shape.rows, shape.columns, shape.depth].iter().all(|side| (8..=WIDEST_MATRIX).contains(side))
    };
    let shape = gpu.matrices.iter().filter(suits).max_by_key(|shape| shape.rows * shape.columns * shape.depth)?;
    // Matrix units are built for eight sums in each thread.
    let subgroup = subgroup_near(gpu, shape.rows * shape.columns / 8)?;
    Some(MatrixUnit {
        factors,
        sides: [shape.rows as usize, shape.columns as usize],
        depth: shape.depth as usize,
        subgroup,
    })
}
