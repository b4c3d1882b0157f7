//! Builds a compute shader from a kernel.

mod body;
mod effort;
mod flow;
mod hints;
mod index;
mod memory;
mod module;
mod packed;
mod quads;
mod roundings;
mod scalar;
mod subgroup;

use std::collections::BTreeSet;

use body::Body;
use rspirv::spirv::{BuiltIn, Op};
use tosac_manifest::vulkan::{Feature, GRID_WIDTH, Gpu};
use tosac_middle::kernel::{Kernel, Stmt};
use tosac_middle::{DType, Expr, Result, bail, ensure};

/// A SPIR-V module for Vulkan 1.1, and what a host must know to run it.
///
/// The kernel's parameters are storage buffers at bindings 0, 1 and so on. Any dimensions follow in a
/// uniform buffer.
#[derive(Clone, Debug)]
pub struct Shader {
    pub words: Vec<u32>,
    pub needs: Gpu,
    /// The 32-bit integers of the uniform buffer.
    pub dimensions: Vec<Expr>,
    /// The shader's index arithmetic is right while none of these passes `i32::MAX`.
    pub magnitudes: Vec<Expr>,
    /// A bound on how often one thread tests a loop's condition.
    pub iterations: Expr,
    /// About how many instructions one thread runs.
    pub instructions: Expr,
}

impl Shader {
    /// Fails if the kernel needs more than `gpu` has.
    pub fn new(kernel: &Kernel, gpu: &Gpu) -> Result<Self> {
        let folds = !kernel.group.extent.is_at_most(i64::from(GRID_WIDTH));
        let mut dimensions = BTreeSet::new();
        let expressions = kernel.statements().flat_map(Stmt::expressions);
        let grid = folds.then_some(kernel.group.extent);
        expressions.chain(grid).for_each(|expression| index::collect_dimensions(expression, &mut dimensions));

        let bindings = kernel.parameters().count() as u32;
        let mut body = Body::new(kernel, gpu);
        for (&atom, value) in dimensions.iter().zip(body.module.read_dimensions(dimensions.len(), bindings)) {
            body.indices.define(atom, value);
        }
        build_entry(&mut body, kernel, folds)?;

        let threads =
            kernel.thread.extent.as_constant().and_then(|threads| threads.try_into().ok()).unwrap_or(u32::MAX);
        let shared_bytes: usize = kernel.arrays.iter().copied().map(memory::shared_bytes).sum();
        let (words, features) = body.module.finish(threads, gpu);
        let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
        let (subgroup_sizes, matrices) =
            (kernel.subgroup.iter().map(|&size| size as u32).collect(), subgroup::matrix_shapes(kernel));
        let needs = Gpu { threads, shared_bytes, bindings, features, subgroup_sizes, matrices, ..Gpu::default() };
        if let Some(shortfall) = gpu.shortfall(&needs) {
            bail!("the chosen GPU lacks what its shader needs: {shortfall}");
        }
        let magnitudes: Vec<Expr> = body.indices.magnitudes.into_iter().collect();
        let overflows = |magnitude: &Expr| Expr::from(i32::MAX).is_at_most(*magnitude - 1);
        ensure!(!magnitudes.iter().any(overflows), "its sizes are too large for the 32-bit indices of a shader");
        let dimensions = dimensions.into_iter().map(Expr::from).collect();
        let (iterations, instructions) = (effort::iterations(kernel), effort::instructions(kernel));
        Ok(Self { words, needs, dimensions, magnitudes, iterations, instructions })
    }
}

/// Whether the device cannot both compute on a type and keep it in a buffer.
pub(crate) fn lacks(gpu: &Gpu, dtype: DType) -> bool {
    let needs: &[Feature] = match dtype {
        DType::I32 | DType::U32 | DType::F32 => &[],
        DType::I64 | DType::U64 => &[Feature::Int64],
        DType::F64 => &[Feature::Float64],
        DType::F16 => &[Feature::Float16, Feature::Storage16],
        DType::I16 | DType::U16 | DType::BF16 => &[Feature::Int16, Feature::Storage16],
        _ => &[Feature::Int8, Feature::Storage8],
    };
    !needs.iter().all(|feature| gpu.features.contains(feature))
}

/// A grid that `folds` may be dispatched in rows, whose last has groups to spare.
fn build_entry(body: &mut Body, kernel: &Kernel, folds: bool) -> Result<()> {
    let thread = match kernel.subgroup {
        Some(size) => body.module.read_thread_in_subgroups(size),
        None => body.module.read_built_in(BuiltIn::LocalInvocationId)[0],
    };
    let [column, row] = body.module.read_built_in(BuiltIn::WorkgroupId);
    body.indices.define_index(kernel.thread, thread);
    if !folds {
        body.indices.define_index(kernel.group, column);
        return body.block(&kernel.body);
    }
    let [width, _] = body.module.read_built_in(BuiltIn::NumWorkgroups);
    let row_start = body.module.op(Op::IMul, DType::U32, [row, width]);
    let group = body.module.op(Op::IAdd, DType::U32, [row_start, column]);
    body.indices.define_index(kernel.group, group);
    let groups = body.indices.exact(&mut body.module, kernel.group.extent)?;
    let is_used = body.module.op(Op::ULessThan, DType::Bool, [group, groups]);
    body.block_if(is_used, &kernel.body)
}
