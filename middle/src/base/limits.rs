//! The limits that turn an absurd model away quickly. Each is far above what real models need, and docs/limits.md
//! lists them all.

use crate::{Result, ensure};

pub const MAX_RANK: usize = 16;
/// Positions within a tensor fit an `i32`.
pub const MAX_ELEMENTS: i64 = i32::MAX as i64;
/// The parts of an open extent's formula, and the terms of a tensor's size.
pub const MAX_EXTENT_ATOMS: usize = 1000;
/// How deeply such a formula nests, through the bounds of sizes that depend on data too.
pub const MAX_EXTENT_DEPTH: u32 = 256;
pub const MAX_SIZES_FROM_DATA: usize = 4096;
/// The numbers in a tensor that is read as a list, such as a shape or the sizes of a split.
pub const MAX_LIST: usize = 1 << 20;
/// Of branches, loops and function calls.
pub const MAX_NESTING: usize = 64;
/// The nodes that a file holds.
pub const MAX_NODES: usize = 500_000;
/// The memory for the messages of an ONNX file, their text and numbers aside.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;
/// How many times over the tensors of a model may cover a file of external data.
pub const MAX_OVERLAP: usize = 16;
/// The nodes that functions and subgraphs add by being used more than once.
pub const MAX_INLINED_NODES: usize = 100_000;
/// So many operands, results or attributes count as one more node.
const ENTRIES_OF_A_NODE: usize = 64;
/// The characters of a node's name that messages and origins keep.
const MAX_NAME: usize = 1000;
/// The operators that a whole model turns into.
const MAX_OPERATORS: usize = 2_000_000;
/// A node that turns into more operators than this unrolls a loop, and the rest count as unrolled.
const OPERATORS_OF_A_NODE: usize = 256;
const MAX_UNROLLED_OPERATORS: usize = 100_000;
/// The code that a C compiler or a driver must then take, in values of one kernel and of all.
const MAX_KERNEL_VALUES: usize = 100_000;
const MAX_PROGRAM_VALUES: usize = 2_000_000;
/// All the random inputs of `bench` and `verify`.
pub const MAX_MADE_UP_BYTES: usize = 512 << 20;

/// The elements of constants that the compiler works out: so many for any model, and more for each byte of weights.
const FOLDED_ELEMENTS: u64 = 1 << 26;
const FOLDED_ELEMENTS_PER_BYTE: u64 = 16;

/// The tensors alive in a model that is run straight from its file: so many bytes for any model, and more for each
/// byte of weights and inputs.
const WORKING_BYTES: u64 = 1 << 30;
const WORKING_BYTES_PER_BYTE: u64 = 256;

/// The weights that a folder gets, where each kernel may pack its own: so many bytes for any model, and more for each
/// byte of the graph's constants.
const PACKED_BYTES: u64 = 512 << 20;
const PACKED_BYTES_PER_BYTE: u64 = 8;

/// How many nodes one counts as, if it has so many operands, results and attributes.
pub fn weight_of_node(entries: usize) -> usize {
    1 + entries / ENTRIES_OF_A_NODE
}

/// `held` is the number of nodes in a file, and `inlined` that with each use of a function or subgraph counted.
pub fn check_nodes(held: usize, inlined: usize) -> Result<()> {
    ensure!(held <= MAX_NODES, "the model has {held} nodes, but the limit is {MAX_NODES}");
    ensure!(
        inlined.saturating_sub(held) <= MAX_INLINED_NODES,
        "inlining the model's functions and subgraphs adds more than the limit of {MAX_INLINED_NODES} nodes"
    );
    Ok(())
}

/// A name from a file in quotes. A long one is cut, since each use of a function or subgraph copies it.
pub fn quoted(name: &str) -> String {
    match name.char_indices().nth(MAX_NAME) {
        Some((end, _)) => format!("{:?}", format!("{}...", &name[..end])),
        None => format!("{name:?}"),
    }
}

pub fn check_nesting(depth: usize) -> Result<()> {
    ensure!(depth <= MAX_NESTING, "functions and control flow nest more than {MAX_NESTING} deep");
    Ok(())
}

/// `given` is the bytes of the weights and inputs.
pub fn check_working_memory(needed: u64, given: u64) -> Result<()> {
    let limit = given.saturating_mul(WORKING_BYTES_PER_BYTE).saturating_add(WORKING_BYTES);
    ensure!(
        needed <= limit,
        "the model needs about {} MiB to run, but the limit for weights and inputs of its size is {} MiB; \
         a folder that `tosac compile` writes has no such limit",
        needed >> 20,
        limit >> 20
    );
    Ok(())
}

/// What a program has come to so far.
#[derive(Default)]
pub struct ProgramSize {
    /// The bytes of the graph's constants, and of those that schedules made from them.
    pub given: u64,
    pub packed: u64,
    largest_kernel: usize,
    values: usize,
}

impl ProgramSize {
    pub fn add_kernel(&mut self, values: usize) {
        self.largest_kernel = self.largest_kernel.max(values);
        self.values += values;
    }

    pub fn check(&self) -> Result<()> {
        let Self { given, packed, largest_kernel, values } = *self;
        let limit = given.saturating_mul(PACKED_BYTES_PER_BYTE).saturating_add(PACKED_BYTES);
        ensure!(packed <= limit, "the kernels need more than the limit of {} MiB of weights", limit >> 20);
        ensure!(
            largest_kernel <= MAX_KERNEL_VALUES,
            "a kernel has {largest_kernel} values, but the limit is {MAX_KERNEL_VALUES}"
        );
        ensure!(values <= MAX_PROGRAM_VALUES, "the code has more than the limit of {MAX_PROGRAM_VALUES} values");
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct OperatorCount {
    all: usize,
    unrolled: usize,
    /// Nothing until the first node starts.
    of_node: Option<usize>,
}

impl OperatorCount {
    pub fn start_node(&mut self) {
        self.of_node = Some(0);
    }

    pub fn add(&mut self) -> Result<()> {
        self.all += 1;
        self.of_node = self.of_node.map(|count| count + 1);
        self.unrolled += usize::from(self.of_node > Some(OPERATORS_OF_A_NODE));
        ensure!(self.all <= MAX_OPERATORS, "the model turns into more than the limit of {MAX_OPERATORS} operators");
        ensure!(
            self.unrolled <= MAX_UNROLLED_OPERATORS,
            "the model unrolls to more than the limit of {MAX_UNROLLED_OPERATORS} operators"
        );
        Ok(())
    }
}

/// How much work on constants the compiler may still do.
#[derive(Clone, Copy)]
pub struct Budget {
    spent: u64,
    limit: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { spent: 0, limit: FOLDED_ELEMENTS }
    }
}

impl Budget {
    pub const UNLIMITED: Self = Self { spent: 0, limit: u64::MAX };

    pub fn allow_for_weights(&mut self, bytes: usize) {
        self.limit = self.limit.saturating_add((bytes as u64).saturating_mul(FOLDED_ELEMENTS_PER_BYTE));
    }

    pub fn spend(&mut self, elements: u64) -> Result<()> {
        let (spent, limit) = (self.spent.saturating_add(elements), self.limit);
        ensure!(spent <= limit, "working out the model's constants takes more than the limit of {limit} elements");
        self.spent = spent;
        Ok(())
    }

    /// For a constant of this shape that the compiler makes, and that the file does not spell out.
    pub fn spend_on(&mut self, shape: &[usize]) -> Result<()> {
        self.spend(shape.iter().fold(1, |all, &extent| all.saturating_mul(extent as u64)))
    }
}
