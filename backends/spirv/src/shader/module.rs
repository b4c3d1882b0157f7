//! A SPIR-V module under construction: types, constants, shared instructions and structured control flow.

use std::collections::{BTreeSet, HashMap};

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, InsertPoint, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl, GlslStd450Op, LoopControl,
    MemoryModel, Op, Scope, SelectionControl, StorageClass, Word,
};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::{DType, Scalar};

/// rspirv fails only where no block is open, and one always is between the methods of [`Module`].
const BLOCK_IS_OPEN: &str = "a block is open";

/// The float control that each float type uses where the device has it.
const SPECIAL_FLOATS: [(DType, Feature); 3] = [
    (DType::F16, Feature::SpecialFloat16),
    (DType::F32, Feature::SpecialFloat32),
    (DType::F64, Feature::SpecialFloat64),
];

#[derive(Clone, PartialEq, Eq, Hash)]
struct Computation {
    op: Op,
    ty: Word,
    extended: Option<GlslStd450Op>,
    operands: Vec<Word>,
}

/// One compute shader. All integer types are unsigned, since instructions say how to read a sign, and a
/// bfloat16 is its 16 bits.
pub(super) struct Module {
    pub builder: Builder,
    pub features: BTreeSet<Feature>,
    /// The built-in variables that the shader reads.
    pub interface: Vec<Word>,
    function: Word,
    glsl: Word,
    label: Word,
    types: HashMap<DType, Word>,
    constants: HashMap<(Word, u64), Word>,
    /// For each enclosing block, the results that may be used again.
    scopes: Vec<HashMap<Computation, Word>>,
}

/// A selection whose first branch has begun.
#[must_use]
pub(super) struct Selection {
    otherwise: Word,
    merge: Word,
}

/// A loop whose body has begun.
#[must_use]
pub(super) struct Loop {
    pub counter: Word,
    next: Word,
    header: Word,
    latch: Word,
    merge: Word,
}

impl Module {
    pub fn new() -> Self {
        let mut builder = Builder::new();
        builder.set_version(1, 3);
        builder.capability(Capability::Shader);
        builder.memory_model(AddressingModel::Logical, MemoryModel::GLSL450);
        let glsl = builder.ext_inst_import("GLSL.std.450");
        let void = builder.type_void();
        let signature = builder.type_function(void, []);
        let function =
            builder.begin_function(void, None, FunctionControl::NONE, signature).expect("no function is open");
        let label = builder.begin_block(None).expect("a function is open");
        Self {
            builder,
            features: BTreeSet::new(),
            interface: Vec::new(),
            function,
            glsl,
            label,
            types: HashMap::new(),
            constants: HashMap::new(),
            scopes: vec![HashMap::new()],
        }
    }

    /// The shader's words, and the features that they use.
    pub fn finish(mut self, threads: u32, gpu: &Gpu) -> (Vec<Word>, BTreeSet<Feature>) {
        self.statement(Op::Return, []);
        self.builder.end_function().expect("the function is open");
        self.builder.entry_point(ExecutionModel::GLCompute, self.function, "main", &self.interface);
        self.builder.execution_mode(self.function, ExecutionMode::LocalSize, [threads, 1, 1]);
        self.control_floats(gpu);
        self.declare_features();
        (self.builder.module().assemble(), self.features)
    }

    fn control_floats(&mut self, gpu: &Gpu) {
        let preserving =
            SPECIAL_FLOATS.map(|(dtype, feature)| (dtype, feature, ExecutionMode::SignedZeroInfNanPreserve));
        let rounding = (DType::F16, Feature::RoundFloat16ToEven, ExecutionMode::RoundingModeRTE);
        for (dtype, feature, mode) in preserving.into_iter().chain([rounding]) {
            if self.types.contains_key(&dtype) && gpu.features.contains(&feature) {
                self.features.insert(feature);
                self.builder.execution_mode(self.function, mode, [dtype.bits()]);
            }
        }
    }

    fn declare_features(&mut self) {
        const FLOAT_CONTROLS: Option<&str> = Some("SPV_KHR_float_controls");
        let declarations = self.features.iter().map(|feature| match feature {
            Feature::Int8 => (Capability::Int8, None),
            Feature::Int16 => (Capability::Int16, None),
            Feature::Int64 => (Capability::Int64, None),
            Feature::Float16 => (Capability::Float16, None),
            Feature::Float64 => (Capability::Float64, None),
            Feature::Storage8 => (Capability::StorageBuffer8BitAccess, Some("SPV_KHR_8bit_storage")),
            Feature::Storage16 => (Capability::StorageBuffer16BitAccess, None),
            Feature::SpecialFloat16 | Feature::SpecialFloat32 | Feature::SpecialFloat64 => {
                (Capability::SignedZeroInfNanPreserve, FLOAT_CONTROLS)
            }
            Feature::RoundFloat16ToEven => (Capability::RoundingModeRTE, FLOAT_CONTROLS),
            Feature::SubgroupArithmetic => (Capability::GroupNonUniformArithmetic, None),
            Feature::SubgroupShuffle => (Capability::GroupNonUniformShuffle, None),
            Feature::IntegerDot => (Capability::DotProduct, Some("SPV_KHR_integer_dot_product")),
        });
        let (capabilities, extensions): (BTreeSet<_>, BTreeSet<_>) = declarations.unzip();
        capabilities.into_iter().for_each(|capability| self.builder.capability(capability));
        extensions.into_iter().flatten().for_each(|extension| self.builder.extension(extension));
    }

    pub fn ty(&mut self, dtype: DType) -> Word {
        if let Some(&ty) = self.types.get(&dtype) {
            return ty;
        }
        let (ty, feature) = match dtype {
            DType::Bool => (self.builder.type_bool(), None),
            DType::I16 | DType::U16 | DType::BF16 => (self.builder.type_int(16, 0), Some(Feature::Int16)),
            DType::I32 | DType::U32 => (self.builder.type_int(32, 0), None),
            DType::I64 | DType::U64 => (self.builder.type_int(64, 0), Some(Feature::Int64)),
            DType::F16 => (self.builder.type_float(16, None), Some(Feature::Float16)),
            DType::F32 => (self.builder.type_float(32, None), None),
            DType::F64 => (self.builder.type_float(64, None), Some(Feature::Float64)),
            _ => (self.builder.type_int(8, 0), Some(Feature::Int8)),
        };
        self.features.extend(feature);
        self.types.insert(dtype, ty);
        ty
    }

    pub fn constant(&mut self, value: impl Into<Scalar>) -> Word {
        let value = value.into();
        let (ty, bits) = (self.ty(value.dtype()), value.bits());
        *self.constants.entry((ty, bits)).or_insert_with(|| match value.dtype() {
            DType::Bool if bits == 0 => self.builder.constant_false(ty),
            DType::Bool => self.builder.constant_true(ty),
            dtype if dtype.bits() == 64 => self.builder.constant_bit64(ty, bits),
            _ => self.builder.constant_bit32(ty, bits as u32),
        })
    }

    /// Declares a variable. Those of the function must come before all instructions.
    pub fn variable(&mut self, ty: Word, class: StorageClass) -> Word {
        let (pointer, id) = (self.builder.type_pointer(None, class, ty), self.builder.id());
        let variable = Instruction::new(Op::Variable, Some(pointer), Some(id), vec![class.into()]);
        if class == StorageClass::Function {
            self.push(variable);
        } else {
            self.builder.insert_types_global_values(InsertPoint::End, variable);
        }
        id
    }

    fn push(&mut self, instruction: Instruction) {
        self.builder.insert_into_block(InsertPoint::End, instruction).expect(BLOCK_IS_OPEN);
    }

    /// Adds an instruction that has no result.
    pub fn statement<const N: usize>(&mut self, op: Op, operands: [Word; N]) {
        self.push(Instruction::new(op, None, None, operands.map(Operand::IdRef).into()));
    }

    pub fn load(&mut self, dtype: DType, pointer: Word) -> Word {
        let ty = self.ty(dtype);
        self.builder.load(ty, None, pointer, None, []).expect(BLOCK_IS_OPEN)
    }

    /// An atomic instruction on a `u32`, which the whole device sees as one step and which orders nothing else.
    pub fn atomic(&mut self, op: Op, pointer: Word, operand: Option<Word>) -> Word {
        let (ty, id) = (self.ty(DType::U32), self.builder.id());
        let (scope, relaxed) = (self.constant(Scope::Device as i32), self.constant(0));
        let operands = [pointer, scope, relaxed].into_iter().chain(operand).map(Operand::IdRef).collect();
        self.push(Instruction::new(op, Some(ty), Some(id), operands));
        id
    }

    /// Points at a scalar within a variable.
    pub fn element(&mut self, dtype: DType, class: StorageClass, variable: Word, path: &[Word]) -> Word {
        let pointee = self.ty(dtype);
        let ty = self.builder.type_pointer(None, class, pointee);
        self.compute(Computation { op: Op::AccessChain, ty, extended: None, operands: [&[variable], path].concat() })
    }

    /// Adds an instruction without effects, or finds an equal one.
    pub fn op<const N: usize>(&mut self, op: Op, dtype: DType, operands: [Word; N]) -> Word {
        let ty = self.ty(dtype);
        self.compute(Computation { op, ty, extended: None, operands: operands.into() })
    }

    /// A vector of two scalars.
    pub fn pair(&mut self, dtype: DType, components: [Word; 2]) -> Word {
        let component = self.ty(dtype);
        let ty = self.builder.type_vector(component, 2);
        self.compute(Computation { op: Op::CompositeConstruct, ty, extended: None, operands: components.into() })
    }

    pub fn glsl<const N: usize>(&mut self, op: GlslStd450Op, dtype: DType, operands: [Word; N]) -> Word {
        let ty = self.ty(dtype);
        self.compute(Computation { op: Op::ExtInst, ty, extended: Some(op), operands: operands.into() })
    }

    /// The low and high halves of the signed product of two 32-bit integers.
    pub fn wide_product(&mut self, a: Word, b: Word) -> [Word; 2] {
        let half = self.ty(DType::I32);
        let ty = self.builder.type_struct([half, half]);
        let pair = self.compute(Computation { op: Op::SMulExtended, ty, extended: None, operands: vec![a, b] });
        [0, 1].map(|member| self.builder.composite_extract(half, None, pair, [member]).expect(BLOCK_IS_OPEN))
    }

    fn compute(&mut self, computation: Computation) -> Word {
        if let Some(&id) = self.scopes.iter().find_map(|scope| scope.get(&computation)) {
            return id;
        }
        let Computation { op, ty, extended, ref operands } = computation;
        let selector = extended.map(|op| [Operand::IdRef(self.glsl), Operand::LiteralExtInstInteger(op as u32)]);
        let operands = selector.into_iter().flatten().chain(operands.iter().copied().map(Operand::IdRef));
        let id = self.builder.id();
        self.push(Instruction::new(op, Some(ty), Some(id), operands.collect()));
        // Expanded math leans on the order of its roundings, which a driver may otherwise change.
        // It would also drop a rounding to float16 whose result is widened again.
        if matches!(op, Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FConvert) || extended == Some(GlslStd450Op::Fma)
        {
            self.builder.decorate(id, Decoration::NoContraction, []);
        }
        self.scopes.last_mut().expect("the function's own scope stays open").insert(computation, id);
        id
    }

    fn begin_block(&mut self, label: Word) {
        self.label = self.builder.begin_block(Some(label)).expect("the last block has ended");
    }

    fn branch(&mut self, target: Word, then_begin: Word) {
        self.builder.branch(target).expect(BLOCK_IS_OPEN);
        self.begin_block(then_begin);
    }

    fn enter_if(&mut self, condition: Word, otherwise: Word) {
        let body = self.builder.id();
        self.builder.branch_conditional(condition, body, otherwise, []).expect(BLOCK_IS_OPEN);
        self.begin_block(body);
        self.scopes.push(HashMap::new());
    }

    pub fn begin_if(&mut self, condition: Word) -> Selection {
        let (otherwise, merge) = (self.builder.id(), self.builder.id());
        self.push(Instruction::new(
            Op::SelectionMerge,
            None,
            None,
            vec![Operand::IdRef(merge), SelectionControl::NONE.into()],
        ));
        self.enter_if(condition, otherwise);
        Selection { otherwise, merge }
    }

    /// Ends the first branch and begins the second.
    pub fn begin_else(&mut self, selection: &Selection) {
        self.scopes.pop();
        self.branch(selection.merge, selection.otherwise);
        self.scopes.push(HashMap::new());
    }

    /// Ends the second branch.
    pub fn end_else(&mut self, selection: Selection) {
        self.scopes.pop();
        self.branch(selection.merge, selection.merge);
    }

    /// Ends a selection that has only its first branch.
    pub fn end_if(&mut self, selection: Selection) {
        self.begin_else(&selection);
        self.end_else(selection);
    }

    /// Counts from `start` up to `end`, as signed integers.
    pub fn begin_loop(&mut self, start: Word, end: Word) -> Loop {
        let [next, header, latch, merge] = [(); 4].map(|()| self.builder.id());
        let (ty, entry) = (self.ty(DType::I32), self.label);
        self.branch(header, header);
        let counter = self.builder.phi(ty, None, [(start, entry), (next, latch)]).expect(BLOCK_IS_OPEN);
        let goes_on = self.op(Op::SLessThan, DType::Bool, [counter, end]);
        let targets = vec![Operand::IdRef(merge), Operand::IdRef(latch), LoopControl::NONE.into()];
        self.push(Instruction::new(Op::LoopMerge, None, None, targets));
        self.enter_if(goes_on, merge);
        Loop { counter, next, header, latch, merge }
    }

    pub fn end_loop(&mut self, Loop { counter, next, header, latch, merge }: Loop) {
        self.scopes.pop();
        self.branch(latch, latch);
        let (ty, one) = (self.ty(DType::I32), self.constant(1));
        self.builder.i_add(ty, Some(next), counter, one).expect(BLOCK_IS_OPEN);
        self.branch(header, merge);
    }
}
