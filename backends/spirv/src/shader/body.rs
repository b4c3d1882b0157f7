//! A kernel's statements as SPIR-V. A GPU's threads are its lanes, so a vector becomes one scalar for each lane.

use std::collections::HashSet;

use rspirv::spirv::{LoopControl, MemorySemantics, Op, Scope, StorageClass, Word};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Address, ArrayId, Inst, Kernel, MatrixPlace, MatrixStep, Stmt, Storage, Type, Value};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::{DType, Expr, Index, Result, bail};

use super::hints::should_unroll;
use super::index::Indices;
use super::memory::{ArrayVariable, ArrayViews};
use super::module::Module;
use super::quads::{QUAD, first_quad, reaches};
use super::roundings::{rounded_quotients, strict_values};
use super::subgroup::{FragmentVariable, MatrixPointer};

pub(super) struct Body<'a> {
    kernel: &'a Kernel,
    gpu: &'a Gpu,
    pub module: Module,
    pub indices: Indices,
    arrays: Vec<ArrayViews>,
    fragments: Vec<FragmentVariable>,
    strict_values: HashSet<Value>,
    rounded_quotients: HashSet<Value>,
    /// Each lane of each variable, and of each value.
    variables: Vec<Vec<Word>>,
    values: Vec<Vec<Word>>,
}

/// One lane of a vector.
#[derive(Clone, Copy)]
struct Lane {
    position: usize,
    lanes: usize,
}

impl Lane {
    fn all(ty: Type) -> impl Iterator<Item = Self> {
        (0..ty.lanes).map(move |position| Self { position, lanes: ty.lanes })
    }

    fn pick(self, expression: Expr) -> Expr {
        let lane = Index::lane(self.lanes);
        if expression.mentions(lane) { expression.with_indices(&[(lane, self.position.into())]) } else { expression }
    }

    fn pick_guard(self, guard: &Guard) -> Guard {
        guard.map(|condition| self.pick(condition))
    }
}

impl<'a> Body<'a> {
    /// Declares the kernel's arrays and variables. Parameters are bound in order, from 0.
    pub fn new(kernel: &'a Kernel, gpu: &'a Gpu) -> Self {
        let mut module = Module::new(!kernel.fragments.is_empty());
        let (mut arrays, mut binding) = (Vec::new(), 0);
        for (&array, reach) in kernel.arrays.iter().zip(reaches(kernel)) {
            arrays.push(module.declare_array(array, reach, binding, gpu));
            binding += u32::from(matches!(array.storage, Storage::Parameter(_)));
        }
        let declare = |ty: &Type| {
            let element = module.ty(ty.dtype);
            (0..ty.lanes).map(|_| module.variable(element, StorageClass::Function)).collect()
        };
        let variables = kernel.variables.iter().map(declare).collect();
        let fragments: Vec<_> = kernel.fragments.iter().map(|&fragment| module.declare_fragment(fragment)).collect();
        fragments.iter().for_each(|&own| module.clear_fragment(own));
        let (values, strict_values) = (vec![Vec::new(); kernel.values.len()], strict_values(kernel));
        // A processor's division is exact already.
        let rounded_quotients = if gpu.is_software() { HashSet::new() } else { rounded_quotients(kernel) };
        Self {
            kernel,
            gpu,
            module,
            indices: Indices::default(),
            arrays,
            fragments,
            strict_values,
            rounded_quotients,
            variables,
            values,
        }
    }

    pub fn block(&mut self, block: &[Stmt]) -> Result<()> {
        block.iter().try_for_each(|stmt| self.statement(stmt))
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<()> {
        match stmt {
            Stmt::Let(value, inst) => self.values[value.position()] = self.lanes(*value, inst)?,
            Stmt::LetIndex(index, expression) => {
                let value = self.indices.wrapping(&mut self.module, *expression)?;
                self.indices.define_index(*index, value);
            }
            Stmt::ReadIndex(index, value) => {
                let value = self.module.convert(self.scalar(*value), self.kernel.ty(*value).dtype, DType::I32);
                self.module.define_here(value);
                self.indices.define_index(*index, value);
            }
            Stmt::Set(variable, value) => {
                for (&pointer, &value) in self.variables[variable.position()].iter().zip(&self.values[value.position()])
                {
                    self.module.statement(Op::Store, [pointer, value]);
                }
            }
            Stmt::Store(address, value) => self.store(address, *value)?,
            Stmt::For { index, start, end, body } => {
                let unrolls = !self.gpu.is_software() && should_unroll(self.kernel, *end - *start, body);
                let start = self.indices.exact(&mut self.module, *start)?;
                let end = self.indices.exact(&mut self.module, *end)?;
                let open =
                    self.module.begin_loop(start, end, if unrolls { LoopControl::UNROLL } else { LoopControl::NONE });
                self.indices.define_index(*index, open.counter);
                self.block(body)?;
                self.module.end_loop(open);
            }
            Stmt::If { condition, then_body, else_body } => {
                let holds = self.scalar(*condition);
                if !then_body.is_empty() {
                    self.block_if(holds, then_body)?;
                }
                if !else_body.is_empty() {
                    let fails = self.module.op(Op::LogicalNot, DType::Bool, [holds]);
                    self.block_if(fails, else_body)?;
                }
            }
            Stmt::Barrier => self.barrier(),
            Stmt::Matrix(step) => self.matrix_step(*step)?,
            Stmt::Prefetch(..) => {}
            Stmt::Transpose(_) => bail!("shaders do not transpose arrays"),
        }
        Ok(())
    }

    pub fn block_if(&mut self, condition: Word, block: &[Stmt]) -> Result<()> {
        let selection = self.module.begin_if(condition);
        self.block(block)?;
        self.module.end_if(selection);
        Ok(())
    }

    fn scalar(&self, value: Value) -> Word {
        self.values[value.position()][0]
    }

    fn barrier(&mut self) {
        let mut semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        if self.module.has_matrices {
            semantics |= MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
        }
        let (scope, semantics) = (Scope::Workgroup as i32, semantics.bits() as i32);
        let operands = [scope, scope, semantics].map(|word| self.module.constant(word));
        self.module.statement(Op::ControlBarrier, operands);
    }

    fn matrix_step(&mut self, step: MatrixStep) -> Result<()> {
        match step {
            MatrixStep::Clear(id) => self.module.clear_fragment(self.fragments[id.position()]),
            MatrixStep::Load(id, place) => {
                let from = self.matrix_pointer(place)?;
                self.module.load_fragment(self.fragments[id.position()], from);
            }
            MatrixStep::Store(id, place) => {
                let to = self.matrix_pointer(place)?;
                self.module.store_fragment(self.fragments[id.position()], to);
            }
            MatrixStep::AddProduct { sum, left, right } => {
                self.module.add_matrix_product([left, right, sum].map(|id| self.fragments[id.position()]));
            }
        }
        Ok(())
    }

    fn matrix_pointer(&mut self, MatrixPlace { array, offset, layout, stride }: MatrixPlace) -> Result<MatrixPointer> {
        let array = self.arrays[array.position()].quads.unwrap_or_else(|| self.elements(array));
        let position = self.indices.wrapping(&mut self.module, offset / array.components)?;
        Ok(MatrixPointer {
            pointer: self.module.item_pointer(array, position),
            layout,
            stride: stride / array.components,
        })
    }

    fn elements(&self, array: ArrayId) -> ArrayVariable {
        self.arrays[array.position()].elements.expect("an array that is not taken by quads alone has its elements")
    }

    /// An offset and a guard that mention no lane.
    fn place(&mut self, offset: Expr, guard: &Guard) -> Result<(Word, Option<Word>)> {
        // An offset that is used lies within a binding, so it fits.
        let offset = self.indices.wrapping(&mut self.module, offset)?;
        Ok((offset, (!guard.is_always()).then(|| self.indices.test(&mut self.module, guard)).transpose()?))
    }

    /// The variable and the first position of an access that takes quads.
    fn quads(&self, address: &Address, ty: Type) -> Option<(ArrayVariable, Expr)> {
        Some((self.arrays[address.array.position()].quads?, first_quad(address, ty.lanes)?))
    }

    fn store(&mut self, address: &Address, value: Value) -> Result<()> {
        let (ty, words) = (self.kernel.ty(value), self.values[value.position()].clone());
        if let Some((array, first)) = self.quads(address, ty) {
            for (quad, elements) in words.chunks(QUAD).enumerate() {
                let (position, guard) = self.place(first + quad, &address.guard)?;
                self.module.write_quad(array, ty.dtype, position, guard, elements);
            }
            return Ok(());
        }
        let array = self.elements(address.array);
        for (lane, word) in Lane::all(ty).zip(words) {
            let (offset, guard) = self.place(lane.pick(address.offset), &lane.pick_guard(&address.guard))?;
            let stored = self.module.convert(word, ty.dtype, array.stored);
            self.module.write_array(array, offset, guard, stored);
        }
        Ok(())
    }

    fn lanes(&mut self, value: Value, inst: &Inst) -> Result<Vec<Word>> {
        let ty = self.kernel.ty(value);
        self.module.is_strict = self.strict_values.contains(&value);
        if let Inst::Load(address) = inst
            && let Some((array, first)) = self.quads(address, ty)
        {
            let mut words = Vec::new();
            for quad in 0..ty.lanes / QUAD {
                let (position, guard) = self.place(first + quad, &address.guard)?;
                words.extend(self.module.read_quad(array, ty.dtype, position, guard));
            }
            return Ok(words);
        }
        Lane::all(ty).map(|lane| self.instruction(value, inst, lane)).collect()
    }

    fn instruction(&mut self, result: Value, inst: &Inst, lane: Lane) -> Result<Word> {
        let dtype = self.kernel.ty(result).dtype;
        let word = |value: Value| self.values[value.position()][lane.position];
        let dtype_of = |value: Value| self.kernel.ty(value).dtype;
        let module = &mut self.module;
        Ok(match *inst {
            Inst::Const(value) => module.constant(value),
            Inst::FromIndex(expression) => {
                let value = self.indices.exact(module, lane.pick(expression))?;
                module.convert(value, DType::I32, dtype)
            }
            Inst::Resumed => module.constant(0),
            Inst::Test(ref guard) => self.indices.test(module, &lane.pick_guard(guard))?,
            Inst::Load(ref address) => {
                let (offset, guard) = self.place(lane.pick(address.offset), &lane.pick_guard(&address.guard))?;
                self.module.read_array(self.elements(address.array), dtype, offset, guard)
            }
            Inst::Lookup { array, start, position, .. } => {
                let start = self.indices.wrapping(module, start)?;
                let offset = module.op(Op::IAdd, DType::I32, [start, word(position)]);
                self.module.read_array(self.elements(array), dtype, offset, None)
            }
            Inst::LoadWord(..) => bail!("shaders read words only as aligned vectors"),
            Inst::Compress(..) | Inst::LoadHalf(..) | Inst::Widen(..) | Inst::Zip(..) => {
                bail!("`{inst}` is only for CPUs")
            }
            Inst::Dot(op, a, b, sum) => module.dot(op, [a, b, sum].map(word), self.gpu)?,
            Inst::Pack(a) => module.pack(dtype_of(a), &self.values[a.position()]),
            Inst::Lane(a, lane) => self.values[a.position()][lane],
            Inst::Join(ref scalars) => self.scalar(scalars[lane.position]),
            Inst::Across(ReduceOp::Sum, a, threads)
                if self.kernel.subgroup == Some(threads)
                    && self.gpu.features.contains(&Feature::SubgroupArithmetic) =>
            {
                module.subgroup_sum(dtype, word(a))
            }
            Inst::Across(op, a, threads) => module.butterfly(op, dtype, word(a), threads)?,
            Inst::Get(variable) => module.load(dtype, self.variables[variable.position()][lane.position]),
            Inst::Unary(op, a) => module.unary(op, dtype, word(a))?,
            Inst::Binary(_, a, b) if self.rounded_quotients.contains(&result) => {
                module.divide_exactly(word(a), word(b))
            }
            Inst::Binary(op, a, b) => module.binary(op, dtype, word(a), word(b))?,
            Inst::Compare(op, a, b) => module.compare(op, dtype_of(a), word(a), word(b)),
            Inst::Select(condition, a, b) => module.select(dtype, word(condition), word(a), word(b)),
            Inst::Fma(a, b, c) => module.fma(dtype, [a, b, c].map(word))?,
            Inst::Convert(a) => module.convert(word(a), dtype_of(a), dtype),
            Inst::Bitcast(a) => module.bitcast(word(a), dtype_of(a), dtype),
            Inst::Splat(a) => self.scalar(a),
            Inst::Horizontal(op, a) => {
                let lanes = &self.values[a.position()];
                lanes[1..].iter().try_fold(lanes[0], |total, &element| module.combine(op, dtype, total, element))?
            }
        })
    }
}
