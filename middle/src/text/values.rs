//! Values that are written in one way in every text form.

use super::{Parser, is_word_character};
use crate::scalar::ReduceOp;
use crate::{DType, Expr, Result, Scalar, Symbol, Tensor, TensorType, ensure, error};

/// The elements of a larger tensor are left out, and it cannot be read back.
const SHOWN_ELEMENTS: usize = 256;

/// Something that reads back as it was written.
pub trait Text: Sized {
    fn write(&self) -> String;
    fn read(parser: &mut Parser) -> Result<Self>;
}

macro_rules! as_displayed {
    ($($ty:ty => |$parser:ident| $read:expr;)*) => {
        $(impl Text for $ty {
            fn write(&self) -> String {
                self.to_string()
            }

            fn read($parser: &mut Parser) -> Result<Self> {
                $read
            }
        })*
    };
}

as_displayed! {
    usize => |p| p.integer();
    i64 => |p| p.integer();
    bool => |p| p.named("true or false", |word| word.parse().ok());
    Expr => |p| p.expr();
    Symbol => |p| p.symbol();
    DType => |p| p.named("an element type", DType::from_name);
    ReduceOp => |p| p.named("a reduction", ReduceOp::from_name);
    crate::tosa::RescaleRounding => |p| p.named("a rounding", crate::tosa::RescaleRounding::from_name);
    crate::tosa::ResizeMode => |p| p.named("a resize mode", crate::tosa::ResizeMode::from_name);
    crate::tosa::ScoreStep => |p| p.named("a step of a mask", crate::tosa::ScoreStep::from_name);
    crate::tosa::BoxForm => |p| p.named("a form of boxes", crate::tosa::BoxForm::from_name);
    crate::tosa::NanRows => |p| p.named("a rule for rows of NaN", crate::tosa::NanRows::from_name);
    TensorType => |p| Ok(TensorType { dtype: p.read()?, shape: p.read()? });
}

impl Text for String {
    fn write(&self) -> String {
        format!("{self:?}")
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        parser.string()
    }
}

fn write_list<T: Text>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::write).collect::<Vec<_>>().join(", "))
}

impl<T: Text> Text for Vec<T> {
    fn write(&self) -> String {
        write_list(self)
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        parser.list("[", "]", T::read)
    }
}

impl<T: Text, const N: usize> Text for [T; N] {
    fn write(&self) -> String {
        write_list(self)
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        parser.read::<Vec<T>>()?.try_into().map_err(|_| error!("expected a list of {N}"))
    }
}

impl<T: Text> Text for Option<T> {
    fn write(&self) -> String {
        self.as_ref().map_or("none".into(), T::write)
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        (!parser.eat("none")).then(|| parser.read()).transpose()
    }
}

/// `f32 0.5`.
impl Text for Scalar {
    fn write(&self) -> String {
        format!("{} {self}", self.dtype())
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        let dtype = parser.read()?;
        parser.scalar(dtype)
    }
}

/// `i32[2] {7, 8}`.
impl Text for Tensor {
    fn write(&self) -> String {
        let shown = || self.scalars().map(|element| element.to_string()).collect::<Vec<_>>().join(", ");
        format!("{} {{{}}}", self.ty(), if self.len() > SHOWN_ELEMENTS { "...".into() } else { shown() })
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        let (dtype, shape) = (parser.read()?, parser.read()?);
        ensure!(!parser.sees("{...}"), "the elements of a constant were left out");
        Tensor::from_scalars(dtype, shape, parser.list("{", "}", |parser| parser.scalar(dtype))?)
    }
}

impl Parser<'_> {
    pub fn scalar(&mut self, dtype: DType) -> Result<Scalar> {
        let accepts = |c: char| is_word_character(c) || "+-.".contains(c);
        self.token(&format!("a value of type {dtype}"), accepts, |literal| parse_scalar(dtype, literal))
    }
}

/// An integer must fit its type.
pub fn parse_scalar(dtype: DType, literal: &str) -> Option<Scalar> {
    match (dtype, literal) {
        (DType::Bool, "true" | "false") => Some(Scalar::from(literal == "true")),
        (DType::F32, _) => literal.parse::<f32>().ok().map(Scalar::from),
        _ if dtype.is_float() => literal.parse().ok().map(|value| Scalar::from_f64(dtype, value)),
        _ => {
            let value: i128 = literal.parse().ok()?;
            Some(Scalar::from_bits(dtype, value as u64)).filter(|scalar| scalar.to_i128() == value)
        }
    }
}
