//! A SPIR-V module under construction: types, constants and shared instructions.

use std::collections::{BTreeSet, HashMap, HashSet};

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, InsertPoint, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl, GlslStd450Op,
    MemoryAccess, MemoryModel, Op, Scope, StorageClass, Word,
};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::{DType, Scalar};

/// rspirv fails only where no block is open, and one always is between the methods of [`Module`].
pub(super) const BLOCK_IS_OPEN: &str = "a block is open";

/// The float control that each float type uses where the device has it.
const SPECIAL_FLOATS: [(DType, Feature); 3] = [
    (DType::F16, Feature::SpecialFloat16),
    (DType::F32, Feature::SpecialFloat32),
    (DType::F64, Feature::SpecialFloat64),
];

/// A way to give float16 a mode, and the widths that get the mode with it.
type Way = (Feature, &'static [u32]);

/// Rounding to the nearest even value, and keeping denormals, which small weights often are.
const FLOAT16_MODES: [(ExecutionMode, [Way; 2]); 2] = [
    (
        ExecutionMode::RoundingModeRTE,
        [(Feature::RoundFloat16ToEven, &[16]), (Feature::RoundAllFloatsToEven, &[16, 32, 64])],
    ),
    (ExecutionMode::DenormPreserve, [(Feature::DenormalFloat16, &[16]), (Feature::DenormalFloat16And64, &[16, 64])]),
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
    pub label: Word,
    /// Whether the shader follows the Vulkan memory model, which cooperative matrices ask for.
    pub has_matrices: bool,
    types: HashMap<DType, Word>,
    constants: HashMap<(Word, u64), Word>,
    /// The enclosing blocks, outermost first.
    pub levels: Vec<Level>,
    /// The level that defines each result. Constants and inputs are left out.
    depths: HashMap<Word, usize>,
    /// The word that each four bytes were read as.
    pub whole_words: HashMap<[Word; 4], Word>,
    /// Whether the float operations that are being added must be computed as they are written.
    pub is_strict: bool,
    strict_results: HashSet<Word>,
}

/// A block and those that follow it at the same depth.
#[derive(Default)]
pub(super) struct Level {
    /// The results that may be used again.
    known: HashMap<Computation, Word>,
    /// While the next level is a loop, the position of the block that enters it.
    pub before_loop: Option<usize>,
}

impl Module {
    pub fn new(has_matrices: bool) -> Self {
        let mut builder = Builder::new();
        builder.set_version(1, 3);
        builder.capability(Capability::Shader);
        builder.memory_model(
            AddressingModel::Logical,
            if has_matrices { MemoryModel::Vulkan } else { MemoryModel::GLSL450 },
        );
        if has_matrices {
            builder.capability(Capability::VulkanMemoryModel);
            builder.capability(Capability::CooperativeMatrixKHR);
            builder.extension("SPV_KHR_vulkan_memory_model");
            builder.extension("SPV_KHR_cooperative_matrix");
        }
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
            has_matrices,
            types: HashMap::new(),
            constants: HashMap::new(),
            levels: vec![Level::default()],
            depths: HashMap::new(),
            whole_words: HashMap::new(),
            is_strict: false,
            strict_results: HashSet::new(),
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
        for (dtype, feature) in SPECIAL_FLOATS {
            if self.types.contains_key(&dtype) && gpu.features.contains(&feature) {
                self.features.insert(feature);
                self.builder.execution_mode(self.function, ExecutionMode::SignedZeroInfNanPreserve, [dtype.bits()]);
            }
        }
        for (mode, ways) in FLOAT16_MODES.into_iter().filter(|_| self.types.contains_key(&DType::F16)) {
            if let Some((feature, widths)) = ways.into_iter().find(|(feature, _)| gpu.features.contains(feature)) {
                self.features.insert(feature);
                widths.iter().for_each(|&width| self.builder.execution_mode(self.function, mode, [width]));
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
            Feature::RoundFloat16ToEven | Feature::RoundAllFloatsToEven => {
                (Capability::RoundingModeRTE, FLOAT_CONTROLS)
            }
            Feature::DenormalFloat16 | Feature::DenormalFloat16And64 => (Capability::DenormPreserve, FLOAT_CONTROLS),
            Feature::SubgroupArithmetic => (Capability::GroupNonUniformArithmetic, None),
            Feature::SubgroupShuffle => (Capability::GroupNonUniformShuffle, None),
            Feature::IntegerDot => (Capability::DotProduct, Some("SPV_KHR_integer_dot_product")),
        });
        let (mut capabilities, extensions): (BTreeSet<_>, BTreeSet<_>) = declarations.unzip();
        if self.features.contains(&Feature::IntegerDot) {
            capabilities.insert(Capability::DotProductInput4x8BitPacked);
        }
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

    /// Of a type that [`Self::constant`] does not make.
    pub fn zeros(&mut self, ty: Word) -> Word {
        *self.constants.entry((ty, 0)).or_insert_with(|| self.builder.constant_null(ty))
    }

    pub fn vector_type(&mut self, dtype: DType, components: usize) -> Word {
        let component = self.ty(dtype);
        if components == 1 { component } else { self.builder.type_vector(component, components as u32) }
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

    /// Adds an instruction that is never shared.
    pub fn result(&mut self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        let id = self.builder.id();
        self.push(Instruction::new(op, Some(ty), Some(id), operands));
        id
    }

    /// In the Vulkan memory model, a barrier orders only the accesses that say so.
    pub fn memory_access(&self, class: StorageClass) -> Option<MemoryAccess> {
        (self.has_matrices && class == StorageClass::Workgroup).then_some(MemoryAccess::NON_PRIVATE_POINTER)
    }

    pub fn push(&mut self, instruction: Instruction) {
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
        let scope = if self.has_matrices { Scope::QueueFamily } else { Scope::Device };
        let (ty, scope, relaxed) = (self.ty(DType::U32), self.constant(scope as i32), self.constant(0));
        self.result(op, ty, [pointer, scope, relaxed].into_iter().chain(operand).map(Operand::IdRef).collect())
    }

    /// Points at a part of a variable.
    pub fn element(&mut self, pointee: Word, class: StorageClass, variable: Word, path: &[Word]) -> Word {
        let ty = self.builder.type_pointer(None, class, pointee);
        self.compute(Computation { op: Op::AccessChain, ty, extended: None, operands: [&[variable], path].concat() })
    }

    /// Adds an instruction without effects, or finds an equal one.
    pub fn op<const N: usize>(&mut self, op: Op, dtype: DType, operands: [Word; N]) -> Word {
        let ty = self.ty(dtype);
        self.compute(Computation { op, ty, extended: None, operands: operands.into() })
    }

    /// Adds or multiplies indices, before each loop that changes neither.
    pub fn hoisted(&mut self, op: Op, operands: [Word; 2]) -> Word {
        let computation = Computation { op, ty: self.ty(DType::I32), extended: None, operands: operands.into() };
        let least = self.depth(operands[0]).max(self.depth(operands[1]));
        let place = (least..self.levels.len()).find_map(|depth| Some((depth, self.levels[depth].before_loop?)));
        let Some((depth, block)) = place.filter(|_| self.find(&computation).is_none()) else {
            return self.compute(computation);
        };
        let (id, current) = (self.builder.id(), self.builder.selected_block());
        let instruction = Instruction::new(op, Some(computation.ty), Some(id), operands.map(Operand::IdRef).into());
        self.builder.select_block(Some(block)).expect("the block was made");
        self.builder.insert_into_block(InsertPoint::FromEnd(1), instruction).expect(BLOCK_IS_OPEN);
        self.builder.select_block(current).expect("the block was made");
        self.levels[depth].known.insert(computation, id);
        self.depths.insert(id, depth);
        id
    }

    /// How many blocks enclose an index's definition.
    pub fn depth(&self, index: Word) -> usize {
        self.depths.get(&index).copied().unwrap_or(0)
    }

    /// Keeps [`Self::hoisted`] from using a result outside the current block.
    pub fn define_here(&mut self, result: Word) {
        let depth = self.levels.len() - 1;
        self.depths.entry(result).or_insert(depth);
    }

    pub fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("the function's own level stays open")
    }

    /// One component stays a scalar.
    pub fn vector(&mut self, dtype: DType, components: &[Word]) -> Word {
        if let [only] = *components {
            return only;
        }
        let ty = self.vector_type(dtype, components.len());
        self.compute(Computation { op: Op::CompositeConstruct, ty, extended: None, operands: components.into() })
    }

    /// Undoes [`Self::vector`].
    pub fn components(&mut self, dtype: DType, vector: Word, count: usize) -> Vec<Word> {
        let ty = self.ty(dtype);
        let extract = |k| self.builder.composite_extract(ty, None, vector, [k as u32]).expect(BLOCK_IS_OPEN);
        if count == 1 { vec![vector] } else { (0..count).map(extract).collect() }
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

    fn find(&self, computation: &Computation) -> Option<Word> {
        self.levels.iter().find_map(|level| level.known.get(computation)).copied()
    }

    fn compute(&mut self, computation: Computation) -> Word {
        let Computation { op, ty, extended, ref operands } = computation;
        let id = self.find(&computation).unwrap_or_else(|| {
            let selector = extended.map(|op| [Operand::IdRef(self.glsl), Operand::LiteralExtInstInteger(op as u32)]);
            let operands = selector.into_iter().flatten().chain(operands.iter().copied().map(Operand::IdRef));
            let id = self.result(op, ty, operands.collect());
            self.level().known.insert(computation.clone(), id);
            self.define_here(id);
            id
        });
        let rounds = matches!(op, Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FConvert)
            || extended == Some(GlslStd450Op::Fma);
        if rounds && self.is_strict && self.strict_results.insert(id) {
            self.builder.decorate(id, Decoration::NoContraction, []);
        }
        id
    }
}
