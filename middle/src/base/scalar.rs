//! Scalar constants, and the scalar operations that linalg bodies and kernels share.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, named_enum};

/// One element, held as its bit pattern so that NaNs and signed zeros compare and hash exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Keeps the low bits that fit the type.
    #[inline]
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - dtype.bits()));
        Self { dtype, bits: if dtype == DType::Bool { u64::from(bits != 0) } else { bits } }
    }

    /// Rounds to a float type; truncates and saturates to an integer type.
    #[inline]
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F16 => f16::from_f64(value).to_bits().into(),
            DType::BF16 => bf16::from_f64(value).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => (value as i128).clamp(Self::lowest(dtype).to_i128(), Self::highest(dtype).to_i128()) as u64,
        };
        Self::from_bits(dtype, bits)
    }

    /// Rounds to a float type; wraps to an integer type.
    pub fn from_i64(dtype: DType, value: i64) -> Self {
        match dtype {
            DType::Bool => Self::from(value != 0),
            DType::F32 => Self::from(value as f32),
            _ if dtype.is_float() => Self::from_f64(dtype, value as f64),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    pub fn zero(dtype: DType) -> Self {
        Self::from_bits(dtype, 0)
    }

    /// The least value of the type: minus infinity for a float.
    pub fn lowest(dtype: DType) -> Self {
        if dtype.is_float() {
            Self::from_f64(dtype, f64::NEG_INFINITY)
        } else {
            Self::from_bits(dtype, u64::from(dtype.is_signed()) << (dtype.bits() - 1))
        }
    }

    /// The greatest value of the type: infinity for a float.
    pub fn highest(dtype: DType) -> Self {
        if dtype.is_float() {
            Self::from_f64(dtype, f64::INFINITY)
        } else {
            Self::from_bits(dtype, !Self::lowest(dtype).bits)
        }
    }

    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn bits(self) -> u64 {
        self.bits
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_i128() as f64,
        }
    }

    /// The exact value of any integer type; a float is truncated.
    #[inline]
    pub fn to_i128(self) -> i128 {
        let unused = 64 - self.dtype.bits();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed() => (((self.bits << unused) as i64) >> unused).into(),
            _ => self.bits.into(),
        }
    }

    /// Saturates where the value does not fit.
    pub fn to_i64(self) -> i64 {
        self.to_i128().clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::from_bits(DType::F32, value.to_bits().into())
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Self {
        Self::from_bits(DType::I32, value as u64)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::from_bits(DType::I64, value as u64)
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::from_bits(DType::Bool, value.into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_i128()),
        }
    }
}

named_enum! {
    /// An operation on one scalar, whose type it keeps. On `f32`, math expansion removes those from `Exp` on.
    UnaryOp {
        /// Flips a float's sign bit; wraps on integers.
        Neg = "neg",
        Abs = "abs",
        Sqrt = "sqrt",
        Floor = "floor",
        Ceil = "ceil",
        RoundEven = "round_even",
        Exp = "exp",
        Log = "log",
        Sin = "sin",
        Cos = "cos",
        Tanh = "tanh",
        Sigmoid = "sigmoid",
        Erf = "erf",
        Clz = "clz",
        Exp2 = "exp2",
        Expm1 = "expm1",
        Log1p = "log1p",
        Softplus = "softplus",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Asinh = "asinh",
        Acosh = "acosh",
        Atanh = "atanh",
    }
}

named_enum! {
    /// An operation on two scalars of one type, which it keeps. Integer arithmetic wraps.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers: truncates; the divisor is not 0, nor -1 under the lowest value.
        Div = "div",
        /// Floats: NaN if the second operand is NaN, and the second operand if the first is NaN.
        /// That is one instruction on x86, and a clamp that puts its bound first propagates NaN.
        Min = "min",
        /// Treats NaN as `Min` does.
        Max = "max",
        /// Integers and booleans, as are `Or` and `Xor`.
        And = "and",
        Or = "or",
        Xor = "xor",
        /// The amount is less than the type's width, as for `ShiftRight`.
        ShiftLeft = "shl",
        /// Arithmetic for signed types, logical for unsigned ones.
        ShiftRight = "shr",
        /// As C's `pow`, negative bases included. Removed by math expansion.
        Pow = "pow",
        /// As C's `atan2`, and removed likewise.
        Atan2 = "atan2",
        /// As C's `fmod`, and removed likewise.
        Fmod = "fmod",
        /// On `i32`: [`mul_high`].
        MulHigh = "mul_high",
        /// On `i32`: [`mul_q31`]. The operands are not both the lowest value.
        MulQ31 = "mul_q31",
    }
}

/// The upper half of the 64-bit product.
pub fn mul_high(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b)) >> 32) as i32
}

/// The product of two numbers with 31 fraction bits, with ties rounded up.
pub fn mul_q31(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32
}

named_enum! {
    /// A comparison, which gives a boolean. A NaN satisfies only `NotEqual`.
    CompareOp {
        Equal = "eq",
        NotEqual = "ne",
        Less = "lt",
        LessEqual = "le",
    }
}

named_enum! {
    /// How a reduction combines elements. `Min` and `Max` give NaN if any element is NaN.
    ReduceOp {
        Sum = "sum",
        Product = "product",
        Min = "min",
        Max = "max",
    }
}

impl ReduceOp {
    /// The result of reducing nothing.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::zero(dtype),
            Self::Product => Scalar::from_i64(dtype, 1),
            Self::Min => Scalar::highest(dtype),
            Self::Max => Scalar::lowest(dtype),
        }
    }
}
