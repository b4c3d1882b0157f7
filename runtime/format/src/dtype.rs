//! Element types.

use serde::{Deserialize, Serialize};

crate::named_enum! {
    /// The type of a tensor's elements. A `Bool` takes one byte, 0 or 1.
    ///
    /// Those from `I4` on are codes, one in each byte, for a model's inputs and outputs. Nothing computes on them:
    /// a cast to or from their [carrier](DType::carrier) keeps the bits. `I4` and `I2` are extended with their sign.
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    DType {
        Bool = "bool",
        I8 = "i8",
        I16 = "i16",
        I32 = "i32",
        I64 = "i64",
        U8 = "u8",
        U16 = "u16",
        U32 = "u32",
        U64 = "u64",
        F16 = "f16",
        BF16 = "bf16",
        F32 = "f32",
        F64 = "f64",
        I4 = "i4",
        U4 = "u4",
        I2 = "i2",
        U2 = "u2",
        F8E4M3FN = "f8e4m3fn",
        F8E4M3FNUZ = "f8e4m3fnuz",
        F8E5M2 = "f8e5m2",
        F8E5M2FNUZ = "f8e5m2fnuz",
        F8E8M0 = "f8e8m0",
        F4E2M1 = "f4e2m1",
    }
}

impl DType {
    #[inline]
    pub fn bytes(self) -> usize {
        match self {
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            _ => 1,
        }
    }

    /// The type whose values hold a code, or else the type itself.
    #[inline]
    pub fn carrier(self) -> Self {
        match self {
            Self::I4 | Self::I2 => Self::I8,
            Self::U4 | Self::U2 | Self::F4E2M1 | Self::F8E8M0 => Self::U8,
            Self::F8E4M3FN | Self::F8E4M3FNUZ | Self::F8E5M2 | Self::F8E5M2FNUZ => Self::U8,
            _ => self,
        }
    }

    /// The type in which a model's tensor is held: `f32` for a float of 16 bits, and the carrier for a code.
    pub fn working(self) -> Self {
        if self.is_half() { Self::F32 } else { self.carrier() }
    }

    /// The unsigned integer type of the same size.
    pub fn unsigned(self) -> Self {
        match self.bytes() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    pub fn is_code(self) -> bool {
        self.carrier() != self
    }

    #[inline]
    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// A float of 16 bits, which is stored but never computed in.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    #[inline]
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    #[inline]
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }
}
