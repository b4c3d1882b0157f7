//! A kernel's statements as SPIR-V. A GPU's threads are its lanes, so a vector becomes one scalar for each lane.

use rspirv::spirv::{MemorySemantics, Op, Scope, StorageClass, Word};
use tosac_manifest::vulkan::Gpu;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Address, Inst, Kernel, Stmt, Storage, Type, Value};
use tosac_middle::{DType, Expr, Index, Result, bail};

use super::index::Indices;
use super::memory::ArrayVariable;
use super::module::Module;

pub(super) struct Body<'a> {
    kernel: &'a Kernel,
    pub module: Module,
    pub indices: Indices,
    arrays: Vec<ArrayVariable>,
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
    pub fn new(kernel: &'a Kernel, gpu: &Gpu) -> Self {
        let mut module = Module::new();
        let (mut arrays, mut binding) = (Vec::new(), 0);
        for &array in &kernel.arrays {
            arrays.push(module.declare_array(array, binding, gpu));
            binding += u32::from(matches!(array.storage, Storage::Parameter(_)));
        }
        let declare = |ty: &Type| {
            let element = module.ty(ty.dtype);
            (0..ty.lanes).map(|_| module.variable(element, StorageClass::Function)).collect()
        };
        let variables = kernel.variables.iter().map(declare).collect();
        let values = vec![Vec::new(); kernel.values.len()];
        Self { kernel, module, indices: Indices::default(), arrays, variables, values }
    }

    pub fn block(&mut self, block: &[Stmt]) -> Result<()> {
        block.iter().try_for_each(|stmt| self.statement(stmt))
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<()> {
        match stmt {
            Stmt::Let(value, inst) => {
                let ty = self.kernel.ty(*value);
                let lanes = Lane::all(ty).map(|lane| self.instruction(inst, ty.dtype, lane));
                self.values[value.position()] = lanes.collect::<Result<_>>()?;
            }
            Stmt::LetIndex(index, expression) => {
                let value = self.indices.wrapping(&mut self.module, *expression)?;
                self.indices.define_index(*index, value);
            }
            Stmt::ReadIndex(index, value) => {
                let value = self.module.convert(self.scalar(*value), self.kernel.ty(*value).dtype, DType::I32);
                self.indices.define_index(*index, value);
            }
            Stmt::Set(variable, value) => {
                for (&pointer, &value) in self.variables[variable.position()].iter().zip(&self.values[value.position()])
                {
                    self.module.statement(Op::Store, [pointer, value]);
                }
            }
            Stmt::Store(address, value) => {
                let ty = self.kernel.ty(*value);
                for lane in Lane::all(ty) {
                    let (array, offset, guard) = self.address(address, lane)?;
                    self.module.write_array(
                        array,
                        ty.dtype,
                        offset,
                        guard,
                        self.values[value.position()][lane.position],
                    );
                }
            }
            Stmt::For { index, start, end, body } => {
                let start = self.indices.exact(&mut self.module, *start)?;
                let end = self.indices.exact(&mut self.module, *end)?;
                let open = self.module.begin_loop(start, end);
                self.indices.define_index(*index, open.counter);
                self.block(body)?;
                self.module.end_loop(open);
            }
            Stmt::If { condition, then_body, else_body } => {
                let selection = self.module.begin_if(self.scalar(*condition));
                self.block(then_body)?;
                self.module.begin_else(&selection);
                self.block(else_body)?;
                self.module.end_else(selection);
            }
            Stmt::Barrier => {
                let semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
                let (scope, semantics) = (Scope::Workgroup as i32, semantics.bits() as i32);
                let operands = [scope, scope, semantics].map(|word| self.module.constant(word));
                self.module.statement(Op::ControlBarrier, operands);
            }
            Stmt::Prefetch(..) => {}
        }
        Ok(())
    }

    fn scalar(&self, value: Value) -> Word {
        self.values[value.position()][0]
    }

    fn address(&mut self, address: &Address, lane: Lane) -> Result<(ArrayVariable, Word, Option<Word>)> {
        // An offset that is used lies within a binding, so it fits.
        let offset = self.indices.wrapping(&mut self.module, lane.pick(address.offset))?;
        let guard = lane.pick_guard(&address.guard);
        let guard = (!guard.is_always()).then(|| self.indices.test(&mut self.module, &guard)).transpose()?;
        Ok((self.arrays[address.array.position()], offset, guard))
    }

    fn instruction(&mut self, inst: &Inst, dtype: DType, lane: Lane) -> Result<Word> {
        let word = |value: Value| self.values[value.position()][lane.position];
        let dtype_of = |value: Value| self.kernel.ty(value).dtype;
        let module = &mut self.module;
        Ok(match *inst {
            Inst::Const(value) => module.constant(value),
            Inst::FromIndex(expression) => {
                let value = self.indices.exact(module, lane.pick(expression))?;
                module.convert(value, DType::I32, dtype)
            }
            Inst::Test(ref guard) => self.indices.test(module, &lane.pick_guard(guard))?,
            Inst::Load(ref address) => {
                let (array, offset, guard) = self.address(address, lane)?;
                self.module.read_array(array, dtype, offset, guard)
            }
            Inst::Lookup { array, start, position, .. } => {
                let start = self.indices.wrapping(module, start)?;
                let offset = module.op(Op::IAdd, DType::I32, [start, word(position)]);
                module.read_array(self.arrays[array.position()], dtype, offset, None)
            }
            Inst::LoadWord(..) | Inst::Dot(..) => bail!("shaders do not pack integers into words"),
            Inst::Get(variable) => module.load(dtype, self.variables[variable.position()][lane.position]),
            Inst::Unary(op, a) => module.unary(op, dtype, word(a))?,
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
