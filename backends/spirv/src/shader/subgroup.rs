//! What the threads of a subgroup do together: reductions, and products of matrices.

use std::collections::BTreeSet;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{
    BuiltIn, Capability, CooperativeMatrixLayout, CooperativeMatrixOperands, CooperativeMatrixUse, GroupOperation,
    MemoryAccess, Op, Scope, StorageClass, Word,
};
use tosac_manifest::vulkan::{Feature, MatrixShape};
use tosac_middle::kernel::{Fragment, FragmentRole, Kernel, MatrixLayout, MatrixStep, Stmt};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::{DType, Result};

use super::module::Module;

#[derive(Clone, Copy)]
pub(super) struct FragmentVariable {
    ty: Word,
    variable: Word,
    dtype: DType,
}

/// A matrix in shared memory. The stride counts what the pointer points at.
pub(super) struct MatrixPointer {
    pub pointer: Word,
    pub layout: MatrixLayout,
    pub stride: usize,
}

pub(super) fn matrix_shapes(kernel: &Kernel) -> BTreeSet<MatrixShape> {
    let shapes = kernel.statements().filter_map(|stmt| {
        let Stmt::Matrix(MatrixStep::AddProduct { left, right, .. }) = stmt else { return None };
        let [left, right] = [left, right].map(|id| kernel.fragments[id.position()]);
        let [rows, columns, depth] = [left.rows, right.columns, right.rows].map(|side| side as u32);
        Some(MatrixShape { rows, columns, depth, factors: left.dtype })
    });
    shapes.collect()
}

impl Module {
    /// Numbers the threads subgroup by subgroup, which `LocalInvocationId` need not do.
    pub fn read_thread_in_subgroups(&mut self, size: usize) -> Word {
        self.builder.capability(Capability::GroupNonUniform);
        let [subgroup, member] = [BuiltIn::SubgroupId, BuiltIn::SubgroupLocalInvocationId].map(|built_in| {
            let variable = self.declare_built_in(built_in, 1);
            self.load(DType::U32, variable)
        });
        let first = self.with_constant(Op::IMul, subgroup, size as i32);
        self.op(Op::IAdd, DType::U32, [first, member])
    }

    pub fn subgroup_sum(&mut self, dtype: DType, a: Word) -> Word {
        self.features.insert(Feature::SubgroupArithmetic);
        let op = if dtype.is_float() { Op::GroupNonUniformFAdd } else { Op::GroupNonUniformIAdd };
        let (ty, scope) = (self.ty(dtype), self.constant(Scope::Subgroup as i32));
        self.result(op, ty, vec![Operand::IdScope(scope), GroupOperation::Reduce.into(), Operand::IdRef(a)])
    }

    /// Reduces by exchanges. Vulkan's own minimum and maximum of a subgroup would drop a NaN.
    pub fn butterfly(&mut self, op: ReduceOp, dtype: DType, a: Word, threads: usize) -> Result<Word> {
        self.features.insert(Feature::SubgroupShuffle);
        let (ty, scope) = (self.ty(dtype), self.constant(Scope::Subgroup as i32));
        (0..threads.ilog2()).try_fold(a, |own, level| {
            let operands =
                vec![Operand::IdScope(scope), Operand::IdRef(own), Operand::IdRef(self.constant(1 << level))];
            let other = self.result(Op::GroupNonUniformShuffleXor, ty, operands);
            self.combine(op, dtype, own, other)
        })
    }

    pub fn declare_fragment(&mut self, Fragment { role, dtype, rows, columns }: Fragment) -> FragmentVariable {
        let usage = match role {
            FragmentRole::Left => CooperativeMatrixUse::MatrixAKHR,
            FragmentRole::Right => CooperativeMatrixUse::MatrixBKHR,
            FragmentRole::Sum => CooperativeMatrixUse::MatrixAccumulatorKHR,
        };
        let element = self.ty(dtype);
        let [scope, rows, columns, usage] =
            [Scope::Subgroup as i32, rows as i32, columns as i32, usage as i32].map(|word| self.constant(word));
        let ty = self.builder.type_cooperative_matrix_khr(element, scope, rows, columns, usage);
        FragmentVariable { ty, variable: self.variable(ty, StorageClass::Function), dtype }
    }

    pub fn clear_fragment(&mut self, fragment: FragmentVariable) {
        let zero = self.constant(tosac_middle::Scalar::zero(fragment.dtype));
        let zeros = self.builder.constant_composite(fragment.ty, [zero]);
        self.statement(Op::Store, [fragment.variable, zeros]);
    }

    fn fragment_value(&mut self, fragment: FragmentVariable) -> Operand {
        Operand::IdRef(self.result(Op::Load, fragment.ty, vec![Operand::IdRef(fragment.variable)]))
    }

    fn matrix_operands(&mut self, MatrixPointer { pointer, layout, stride }: MatrixPointer) -> Vec<Operand> {
        let layout = match layout {
            MatrixLayout::RowMajor => CooperativeMatrixLayout::RowMajorKHR,
            MatrixLayout::ColumnMajor => CooperativeMatrixLayout::ColumnMajorKHR,
        };
        let words = [pointer, self.constant(layout as i32), self.constant(stride as i32)];
        words.into_iter().map(Operand::IdRef).chain([MemoryAccess::NON_PRIVATE_POINTER.into()]).collect()
    }

    pub fn load_fragment(&mut self, fragment: FragmentVariable, from: MatrixPointer) {
        let operands = self.matrix_operands(from);
        let value = self.result(Op::CooperativeMatrixLoadKHR, fragment.ty, operands);
        self.statement(Op::Store, [fragment.variable, value]);
    }

    pub fn store_fragment(&mut self, fragment: FragmentVariable, to: MatrixPointer) {
        let mut operands = self.matrix_operands(to);
        operands.insert(1, self.fragment_value(fragment));
        self.push(Instruction::new(Op::CooperativeMatrixStoreKHR, None, None, operands));
    }

    pub fn add_matrix_product(&mut self, [left, right, sum]: [FragmentVariable; 3]) {
        let mut operands = Vec::from([left, right, sum].map(|fragment| self.fragment_value(fragment)));
        let all_signed = CooperativeMatrixOperands::all() - CooperativeMatrixOperands::SATURATING_ACCUMULATION_KHR;
        operands.extend(sum.dtype.is_integer().then_some(all_signed.into()));
        let value = self.result(Op::CooperativeMatrixMulAddKHR, sum.ty, operands);
        self.statement(Op::Store, [sum.variable, value]);
    }
}
