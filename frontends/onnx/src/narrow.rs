//! The floats of 8 and 4 bits and the integers of 4 and 2 bits. A value holds one code in each byte.

use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor};

use crate::graph::Operand;

/// Which of two neighbouring floats a number between them becomes.
#[derive(Clone, Copy)]
pub enum Rounding {
    Even,
    Up,
    Down,
    HalfUp,
}

/// The codes of a float type. Those of magnitudes rise with their values.
struct Format {
    mantissa_bits: u32,
    bias: i32,
    /// The bit of the sign, or 0 for a type of positive powers of two.
    sign: u8,
    /// The code of the greatest finite value.
    greatest: u8,
    infinity: Option<u8>,
    nan: Option<u8>,
}

fn format(dtype: DType) -> Option<Format> {
    let (mantissa_bits, bias, sign, greatest, infinity, nan) = match dtype {
        DType::F8E4M3FN => (3, 7, 0x80, 0x7e, None, Some(0x7f)),
        DType::F8E4M3FNUZ => (3, 8, 0x80, 0x7f, None, Some(0x80)),
        DType::F8E5M2 => (2, 15, 0x80, 0x7b, Some(0x7c), Some(0x7e)),
        DType::F8E5M2FNUZ => (2, 16, 0x80, 0x7f, None, Some(0x80)),
        DType::F8E8M0 => (0, 127, 0, 0xfe, None, Some(0xff)),
        DType::F4E2M1 => (1, 1, 0x08, 0x07, None, None),
        _ => return None,
    };
    Some(Format { mantissa_bits, bias, sign, greatest, infinity, nan })
}

impl Format {
    /// The value of a code without a sign, as if the exponent had no end.
    fn magnitude(&self, code: u32) -> f64 {
        let (unit, exponent) = (1 << self.mantissa_bits, (code >> self.mantissa_bits) as i32);
        let is_subnormal = exponent == 0 && self.sign != 0;
        let (digits, exponent) = if is_subnormal { (code, 1) } else { (unit + code % unit, exponent) };
        f64::from(digits) * 2f64.powi(exponent - self.bias - self.mantissa_bits as i32)
    }

    fn value(&self, code: u8) -> f32 {
        let magnitude = match code & !self.sign {
            _ if Some(code) == self.nan => f32::NAN,
            rest if rest <= self.greatest => self.magnitude(rest.into()) as f32,
            rest if Some(rest) == self.infinity => f32::INFINITY,
            _ => f32::NAN,
        };
        if code & self.sign == 0 { magnitude } else { -magnitude }
    }

    /// For each code up to the first that overflows: a bound on the magnitudes that reach it, and whether they must
    /// pass that bound.
    fn threshold(&self, code: u32, rounding: Rounding) -> (f64, bool) {
        let (below, own) = (self.magnitude(code.saturating_sub(1)), self.magnitude(code));
        match rounding {
            _ if code > u32::from(self.greatest) + 1 => (f64::NAN, false),
            Rounding::Even => (below.midpoint(own), code % 2 == 1),
            Rounding::HalfUp => (below.midpoint(own), false),
            Rounding::Up => (below, true),
            Rounding::Down => (own, false),
        }
    }

    /// The last code whose threshold a magnitude reaches, by bisection, as `i32`.
    fn search(&self, b: &mut Builder, magnitude: Value, rounding: Rounding) -> Result<Value> {
        let bounds = (0..256).map(|code| self.threshold(code, rounding));
        let thresholds = if b.dtype(magnitude) == DType::F64 {
            Tensor::from_vec(vec![256], bounds.map(|(at, past)| if past { at } else { at.next_down() }).collect())
        } else {
            let single = |(at, past)| if past { at as f32 } else { (at as f32).next_down() };
            Tensor::from_vec(vec![256], bounds.map(single).collect())
        };
        let (thresholds, mut code) = (b.constant(thresholds?), b.full(&b.shape(magnitude), 0.into())?);
        for bit in (0..=(u32::from(self.greatest) + 1).ilog2()).rev() {
            let tried = b.binary_scalar(Binary::BitwiseOr, code, f64::from(1 << bit))?;
            let threshold = ops::gather(b, thresholds, tried, 0, 0)?;
            let reaches = b.greater(magnitude, threshold)?;
            code = b.select(reaches, tried, code)?;
        }
        Ok(code)
    }

    fn encode(&self, b: &mut Builder, x: Value, saturate: bool, rounding: Rounding) -> Result<Value> {
        let magnitude = b.unary(Unary::Abs, x)?;
        let code = self.search(b, magnitude, rounding)?;
        let overflow = self.infinity.or(self.nan).filter(|_| !saturate).unwrap_or(self.greatest);
        let code = b.binary_scalar(Binary::Minimum, code, overflow.into())?;
        // Where the code of a negative zero means NaN, a zero has no sign.
        let is_signed = b.binary_scalar(Binary::Greater, code, if self.nan == Some(self.sign) { 0.0 } else { -1.0 })?;
        let (zero, inverse) = (b.scalar_like(x, 0.0), b.unary(Unary::Reciprocal, x)?);
        let (is_below, is_negative_zero) = (b.less(x, zero)?, b.less(inverse, zero)?);
        let is_negative = b.or(is_below, is_negative_zero)?;
        let (takes_sign, signed) =
            (b.and(is_negative, is_signed)?, b.binary_scalar(Binary::BitwiseOr, code, self.sign.into())?);
        let (code, is_number) = (b.select(takes_sign, signed, code)?, b.equal(x, x)?);
        let code = ops::where_or(b, is_number, code, self.nan.unwrap_or(self.sign).into())?;
        b.cast(code, DType::U8)
    }
}

pub fn is_float(dtype: DType) -> bool {
    format(dtype).is_some()
}

/// The width of a type that a file packs several of into a byte.
pub fn packed_bits(dtype: DType) -> Option<usize> {
    match dtype {
        DType::I4 | DType::U4 | DType::F4E2M1 => Some(4),
        DType::I2 | DType::U2 => Some(2),
        _ => None,
    }
}

/// The least and the greatest value of an integer type of less than a byte.
pub fn integer_range(dtype: DType) -> Option<[f64; 2]> {
    let count = f64::from(1 << packed_bits(dtype).filter(|_| !is_float(dtype))?);
    let least = if dtype.carrier().is_signed() { -count / 2.0 } else { 0.0 };
    Some([least, least + count - 1.0])
}

/// The numbers that an operand stands for, in a type that operators take.
pub fn decode(b: &mut Builder, x: Operand) -> Result<Value> {
    let Some(format) = format(x.dtype) else { return Ok(x.value) };
    ops::table(b, x.value, Tensor::from_vec(vec![256], (0..=255).map(|code| format.value(code)).collect())?)
}

/// Casts to a narrow type. Floats round, and integers truncate and wrap.
pub fn encode(b: &mut Builder, x: Value, dtype: DType, saturate: bool, rounding: Rounding) -> Result<Operand> {
    let value = if let Some(format) = format(dtype) {
        let x = if b.dtype(x).is_float() { x } else { b.cast(x, DType::F32)? };
        format.encode(b, x, saturate, rounding)?
    } else {
        let mut whole = ops::cast_truncating(b, x, DType::I32)?;
        // A float out of range has no defined result. ONNX's reference gives 0.
        if let Some([least, greatest]) = integer_range(dtype).filter(|_| b.dtype(x).is_float()) {
            let inside = b.clamp(x, least, greatest)?;
            let fits = b.equal(inside, x)?;
            whole = ops::where_or(b, fits, whole, 0.0)?;
        }
        low_bits(b, whole, dtype)?
    };
    Ok(Operand { value, dtype })
}

/// Wraps integers to a type of less than a byte.
fn low_bits(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let [least, greatest] = integer_range(dtype).unwrap_or([0.0, 15.0]);
    let wide = b.cast(x, DType::I32)?;
    let raised = b.binary_scalar(Binary::Sub, wide, least)?;
    let wrapped = b.binary_scalar(Binary::BitwiseAnd, raised, greatest - least)?;
    let lowered = b.binary_scalar(Binary::Add, wrapped, least)?;
    b.cast(lowered, dtype.carrier())
}

/// The bytes of a large weight of less than a byte, packed as in a file, and the bits of each element.
fn repacked(b: &mut Builder, x: Operand) -> Result<Option<(Value, usize)>> {
    let tensor = b.as_constant(x.value).filter(|tensor| tensor.len() > ops::MOST_UNPACKED);
    let (Some(tensor), Some(bits)) = (tensor, packed_bits(x.dtype)) else { return Ok(None) };
    let bytes = pack(tensor.bytes(), bits);
    b.budget.spend_on(&[bytes.len()])?;
    Ok(Some((b.constant(Tensor::from_vec(vec![bytes.len()], bytes)?), bits)))
}

/// Unsigned fields, as the elements of `dtype` that they hold.
fn as_elements(b: &mut Builder, codes: Value, dtype: DType) -> Result<Value> {
    if dtype.carrier().is_signed() { low_bits(b, codes, dtype) } else { Ok(codes) }
}

/// The same value, but read from packed bytes if it is a large weight of less than a byte.
pub fn kept_packed(b: &mut Builder, x: Operand) -> Result<Value> {
    let Some((packed, bits)) = repacked(b, x)? else { return Ok(x.value) };
    let codes = ops::unpacked(b, packed, bits)?;
    let codes = b.slice_axis(codes, 0, Expr::ZERO, b.ty(x.value).elements())?;
    let codes = b.reshape(codes, &b.shape(x.value))?;
    as_elements(b, codes, x.dtype)
}

/// A gather that keeps a large weight of less than a byte packed, if it picks whole rows of whole bytes.
pub fn gather(b: &mut Builder, x: Operand, indices: Value, axis: usize) -> Result<Value> {
    let mut shape = b.shape(x.value);
    let last = shape.len() - 1;
    let bytes = repacked(b, x)?.filter(|_| axis < last);
    let rows = bytes.and_then(|(packed, bits)| Some((packed, bits, shape[last].exact_div(8 / bits)?)));
    let Some((packed, bits, row)) = rows else { return ops::gather(b, x.value, indices, axis, 0) };
    shape[last] = row;
    let packed = b.reshape(packed, &shape)?;
    let picked = ops::gather(b, packed, indices, axis, 0)?;
    let codes = ops::unpacked(b, picked, bits)?;
    as_elements(b, codes, x.dtype)
}

/// From one code in each byte to a file's layout.
pub fn pack(codes: &[u8], bits: usize) -> Vec<u8> {
    let byte = |fields: &[u8]| fields.iter().rev().fold(0, |byte, code| byte << bits | code & ((1 << bits) - 1));
    codes.chunks(8 / bits).map(byte).collect()
}
