//! Scalar operations as SPIR-V instructions.

use rspirv::dr::Operand;
use rspirv::spirv::{GlslStd450Op, Op, PackedVectorFormat, Word};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::kernel::DotOp;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use tosac_middle::{DType, Result, Scalar, bail};

use super::module::Module;

impl Module {
    pub fn select(&mut self, dtype: DType, condition: Word, if_true: Word, if_false: Word) -> Word {
        self.op(Op::Select, dtype, [condition, if_true, if_false])
    }

    /// A 32-bit integer instruction whose second operand is a constant.
    pub fn with_constant(&mut self, op: Op, a: Word, b: i32) -> Word {
        let b = self.constant(b);
        self.op(op, DType::I32, [a, b])
    }

    /// Does an operation on bfloat16 in float32, since SPIR-V has no arithmetic for it.
    fn through_float32<const N: usize>(
        &mut self,
        operands: [Word; N],
        compute: impl FnOnce(&mut Self, [Word; N]) -> Result<Word>,
    ) -> Result<Word> {
        let widened = operands.map(|operand| self.widen_bfloat16(operand));
        let result = compute(self, widened)?;
        Ok(self.round_to_bfloat16(result))
    }

    pub fn unary(&mut self, op: UnaryOp, dtype: DType, a: Word) -> Result<Word> {
        if dtype == DType::BF16 {
            return self.through_float32([a], |module, [a]| module.unary(op, DType::F32, a));
        }
        let extended = match op {
            UnaryOp::Neg if dtype.is_float() => return Ok(self.op(Op::FNegate, dtype, [a])),
            UnaryOp::Neg if dtype.is_integer() => return Ok(self.op(Op::SNegate, dtype, [a])),
            UnaryOp::Abs if dtype.is_float() => GlslStd450Op::FAbs,
            UnaryOp::Abs if dtype.is_signed() => GlslStd450Op::SAbs,
            UnaryOp::Abs | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::RoundEven if !dtype.is_float() => return Ok(a),
            UnaryOp::Floor => GlslStd450Op::Floor,
            UnaryOp::Ceil => GlslStd450Op::Ceil,
            UnaryOp::RoundEven => GlslStd450Op::RoundEven,
            UnaryOp::Sqrt if dtype.is_float() => GlslStd450Op::Sqrt,
            UnaryOp::Exp if dtype == DType::F32 => GlslStd450Op::Exp,
            UnaryOp::Exp2 if dtype == DType::F32 => GlslStd450Op::Exp2,
            UnaryOp::Sin if dtype == DType::F32 => GlslStd450Op::Sin,
            UnaryOp::Cos if dtype == DType::F32 => GlslStd450Op::Cos,
            _ => bail!("SPIR-V has no {op} of {dtype}"),
        };
        Ok(self.glsl(extended, dtype, [a]))
    }

    pub fn binary(&mut self, op: BinaryOp, dtype: DType, a: Word, b: Word) -> Result<Word> {
        if dtype == DType::BF16 {
            return self.through_float32([a, b], |module, [a, b]| module.binary(op, DType::F32, a, b));
        }
        let instruction = match op {
            // Vulkan's own minimum and maximum may give either operand when one is NaN.
            BinaryOp::Min | BinaryOp::Max => {
                let (low, high) = if op == BinaryOp::Min { (a, b) } else { (b, a) };
                let first_wins = self.compare(CompareOp::Less, dtype, low, high);
                return Ok(self.select(dtype, first_wins, a, b));
            }
            BinaryOp::MulHigh => return Ok(self.wide_product(a, b)[1]),
            BinaryOp::MulQ31 => return Ok(self.mul_q31(a, b)),
            BinaryOp::Add if dtype.is_float() => Op::FAdd,
            BinaryOp::Sub if dtype.is_float() => Op::FSub,
            BinaryOp::Mul if dtype.is_float() => Op::FMul,
            BinaryOp::Div if dtype.is_float() => return Ok(self.divide(dtype, a, b)),
            BinaryOp::And if dtype == DType::Bool => Op::LogicalAnd,
            BinaryOp::Or if dtype == DType::Bool => Op::LogicalOr,
            BinaryOp::Xor if dtype == DType::Bool => Op::LogicalNotEqual,
            BinaryOp::Add if dtype.is_integer() => Op::IAdd,
            BinaryOp::Sub if dtype.is_integer() => Op::ISub,
            BinaryOp::Mul if dtype.is_integer() => Op::IMul,
            BinaryOp::Div if dtype.is_signed() => Op::SDiv,
            BinaryOp::Div if dtype.is_unsigned() => Op::UDiv,
            BinaryOp::And if dtype.is_integer() => Op::BitwiseAnd,
            BinaryOp::Or if dtype.is_integer() => Op::BitwiseOr,
            BinaryOp::Xor if dtype.is_integer() => Op::BitwiseXor,
            BinaryOp::ShiftLeft if dtype.is_integer() => Op::ShiftLeftLogical,
            BinaryOp::ShiftRight if dtype.is_signed() => Op::ShiftRightArithmetic,
            BinaryOp::ShiftRight if dtype.is_unsigned() => Op::ShiftRightLogical,
            _ => bail!("SPIR-V has no {op} of {dtype}"),
        };
        Ok(self.op(instruction, dtype, [a, b]))
    }

    fn mul_q31(&mut self, a: Word, b: Word) -> Word {
        let [low, high] = self.wide_product(a, b);
        let quarters = self.with_constant(Op::ShiftRightLogical, low, 30);
        let quarters = self.with_constant(Op::IAdd, quarters, 1);
        let halves = self.with_constant(Op::ShiftRightLogical, quarters, 1);
        let doubled = self.op(Op::IAdd, DType::I32, [high, high]);
        self.op(Op::IAdd, DType::I32, [doubled, halves])
    }

    /// lavapipe leaves the quotient by a constant 0 undefined, and gives 0 for a constant 0 over anything, even NaN.
    fn divide(&mut self, dtype: DType, a: Word, b: Word) -> Word {
        let zero = self.constant(Scalar::zero(dtype));
        if b == zero {
            let infinity = self.constant(Scalar::highest(dtype));
            self.op(Op::FMul, dtype, [a, infinity])
        } else if a == zero {
            let negative_zero = self.constant(Scalar::from_f64(dtype, -0.0));
            let quotient = self.op(Op::FDiv, dtype, [negative_zero, b]);
            self.op(Op::FNegate, dtype, [quotient])
        } else {
            self.op(Op::FDiv, dtype, [a, b])
        }
    }

    /// A GPU multiplies by a reciprocal, which can leave 41 / 41 below 1. This adds the quotient of the remainder.
    /// `Fma` need not be fused, so the remainder comes from halves of 12 digits, whose products are exact.
    pub fn divide_exactly(&mut self, a: Word, b: Word) -> Word {
        const LOW_DIGITS: i32 = 0xfff;
        /// Of the quotient: well past Vulkan's 2.5 ULP. A larger correction comes of overflow or underflow.
        const GREATEST_CORRECTION: f32 = 8.0 * f32::EPSILON;
        let rough = self.divide(DType::F32, a, b);
        let [quotient, divisor] = [rough, b].map(|whole| {
            let bits = self.op(Op::Bitcast, DType::U32, [whole]);
            let high = self.with_constant(Op::BitwiseAnd, bits, !LOW_DIGITS);
            let high = self.op(Op::Bitcast, DType::F32, [high]);
            [high, self.op(Op::FSub, DType::F32, [whole, high])]
        });
        let pairs = quotient.into_iter().flat_map(|left| divisor.map(|right| [left, right]));
        let remainder = pairs.fold(a, |rest, pair| {
            let product = self.op(Op::FMul, DType::F32, pair);
            self.op(Op::FSub, DType::F32, [rest, product])
        });
        let (correction, share) = (self.divide(DType::F32, remainder, b), self.constant(GREATEST_CORRECTION));
        let bound = self.op(Op::FMul, DType::F32, [rough, share]);
        let [size, bound] = [correction, bound].map(|signed| self.glsl(GlslStd450Op::FAbs, DType::F32, [signed]));
        let is_small = self.compare(CompareOp::Less, DType::F32, size, bound);
        let corrected = self.op(Op::FAdd, DType::F32, [rough, correction]);
        self.select(DType::F32, is_small, corrected, rough)
    }

    pub fn fma(&mut self, dtype: DType, operands: [Word; 3]) -> Result<Word> {
        match dtype {
            DType::BF16 => self.through_float32(operands, |module, operands| module.fma(DType::F32, operands)),
            _ => Ok(self.glsl(GlslStd450Op::Fma, dtype, operands)),
        }
    }

    pub fn dot(&mut self, op: DotOp, [a, signed, sum]: [Word; 3], gpu: &Gpu) -> Result<Word> {
        let product = match op.part() {
            DType::I8 => self.packed_dot(Op::SDot, a, signed),
            // Flipping its top bit takes 128 from an unsigned byte, and those bits alone are -128.
            DType::U8 if gpu.slow_mixed_dots => {
                let tops = self.constant(i32::from_ne_bytes([0x80; 4]));
                let lowered = self.op(Op::BitwiseXor, DType::I32, [a, tops]);
                let products = [lowered, tops].map(|word| self.packed_dot(Op::SDot, word, signed));
                self.op(Op::ISub, DType::I32, products)
            }
            DType::U8 => self.packed_dot(Op::SUDot, signed, a),
            part => bail!("SPIR-V has no dot product of packed {part}"),
        };
        Ok(self.op(Op::IAdd, DType::I32, [product, sum]))
    }

    fn packed_dot(&mut self, op: Op, first: Word, second: Word) -> Word {
        self.features.insert(Feature::IntegerDot);
        let (ty, format) = (self.ty(DType::I32), PackedVectorFormat::PackedVectorFormat4x8Bit);
        self.result(op, ty, vec![Operand::IdRef(first), Operand::IdRef(second), format.into()])
    }

    pub fn compare(&mut self, op: CompareOp, dtype: DType, a: Word, b: Word) -> Word {
        if let DType::Bool | DType::BF16 = dtype {
            let wide = if dtype == DType::Bool { DType::U32 } else { DType::F32 };
            let [a, b] = [a, b].map(|operand| self.convert(operand, dtype, wide));
            return self.compare(op, wide, a, b);
        }
        let (float, signed, unsigned) = match op {
            CompareOp::Equal => (Op::FOrdEqual, Op::IEqual, Op::IEqual),
            CompareOp::NotEqual => (Op::FUnordNotEqual, Op::INotEqual, Op::INotEqual),
            CompareOp::Less => (Op::FOrdLessThan, Op::SLessThan, Op::ULessThan),
            CompareOp::LessEqual => (Op::FOrdLessThanEqual, Op::SLessThanEqual, Op::ULessThanEqual),
        };
        let integer = if dtype.is_signed() { signed } else { unsigned };
        self.op(if dtype.is_float() { float } else { integer }, DType::Bool, [a, b])
    }

    /// One step of a reduction, which keeps a NaN from either side.
    pub fn combine(&mut self, op: ReduceOp, dtype: DType, total: Word, element: Word) -> Result<Word> {
        let binary = match op {
            ReduceOp::Sum if dtype != DType::Bool => return self.binary(BinaryOp::Add, dtype, total, element),
            ReduceOp::Product if dtype != DType::Bool => return self.binary(BinaryOp::Mul, dtype, total, element),
            ReduceOp::Sum | ReduceOp::Max => BinaryOp::Max,
            ReduceOp::Product | ReduceOp::Min => BinaryOp::Min,
        };
        let keeping_nan_total = self.binary(binary, dtype, element, total)?;
        let is_nan = self.compare(CompareOp::NotEqual, dtype, element, element);
        Ok(self.select(dtype, is_nan, element, keeping_nan_total))
    }

    pub fn convert(&mut self, a: Word, from: DType, to: DType) -> Word {
        let op = match (from, to) {
            _ if from == to => return a,
            (DType::Bool, _) => {
                let [one, zero] = [1, 0].map(|value| self.constant(Scalar::from_i64(to, value)));
                return self.select(to, a, one, zero);
            }
            (_, DType::Bool) => {
                let zero = self.constant(Scalar::zero(from));
                return self.compare(CompareOp::NotEqual, from, a, zero);
            }
            (DType::BF16, _) => {
                let wide = self.widen_bfloat16(a);
                return self.convert(wide, DType::F32, to);
            }
            (_, DType::BF16) => {
                let wide = self.convert(a, from, DType::F32);
                return self.round_to_bfloat16(wide);
            }
            _ if from.is_float() && to.is_float() => Op::FConvert,
            _ if from.is_float() && to.is_signed() => Op::ConvertFToS,
            _ if from.is_float() => Op::ConvertFToU,
            _ if to.is_float() && from.is_signed() => Op::ConvertSToF,
            _ if to.is_float() => Op::ConvertUToF,
            _ if from.bits() == to.bits() => return a,
            (DType::I32, DType::I64 | DType::U64) => return self.extend_sign(a),
            _ if from.is_signed() => Op::SConvert,
            _ => Op::UConvert,
        };
        self.op(op, to, [a])
    }

    /// Widens 32 bits to 64 by hand, since Mesa 22 wrongly orders an `OpSConvert`'s result against a constant.
    fn extend_sign(&mut self, low: Word) -> Word {
        let high = self.with_constant(Op::ShiftRightArithmetic, low, 31);
        let halves = self.vector(DType::I32, &[low, high]);
        self.op(Op::Bitcast, DType::I64, [halves])
    }

    pub fn bitcast(&mut self, a: Word, from: DType, to: DType) -> Word {
        if self.ty(from) == self.ty(to) { a } else { self.op(Op::Bitcast, to, [a]) }
    }

    fn widen_bfloat16(&mut self, a: Word) -> Word {
        let low = self.op(Op::UConvert, DType::U32, [a]);
        let high = self.with_constant(Op::ShiftLeftLogical, low, 16);
        self.op(Op::Bitcast, DType::F32, [high])
    }

    /// Rounds a float32 to the nearest even bfloat16.
    fn round_to_bfloat16(&mut self, a: Word) -> Word {
        const QUIET_BIT: i32 = 0x40_0000;
        let bits = self.op(Op::Bitcast, DType::U32, [a]);
        let high = self.with_constant(Op::ShiftRightLogical, bits, 16);
        let odd = self.with_constant(Op::BitwiseAnd, high, 1);
        let bias = self.with_constant(Op::IAdd, odd, 0x7fff);
        let rounded = self.op(Op::IAdd, DType::U32, [bits, bias]);
        let quiet = self.with_constant(Op::BitwiseOr, bits, QUIET_BIT);
        let is_nan = self.compare(CompareOp::NotEqual, DType::F32, a, a);
        let result = self.select(DType::U32, is_nan, quiet, rounded);
        let result = self.with_constant(Op::ShiftRightLogical, result, 16);
        self.op(Op::UConvert, DType::BF16, [result])
    }
}
