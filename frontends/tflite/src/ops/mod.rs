//! Lowers each operator to TOSA. Every family has a table of its operators.

mod control;
mod conversion;
mod convolution;
mod detection;
mod elementwise;
mod image;
mod indexing;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod selection;
mod shape;
mod slicing;
mod spectrum;
mod stablehlo;

use std::collections::HashMap;
use std::sync::LazyLock;

use tosac_middle::Result;
use tosac_middle::tosa::{Builder, Value};

use crate::file::tensors::Quantization;
use crate::importer::Importer;
use crate::node::{Node, Operand};

pub use quantized::{dequantize_operands, port_format};

#[derive(Clone, Copy)]
pub enum Lowering {
    One(fn(&mut Builder, &Node) -> Result<Value>),
    /// Only rearranges its first input, which may therefore be complex.
    Move(fn(&mut Builder, &Node) -> Result<Value>),
    /// Has several results, or updates its inputs.
    Many(fn(&mut Builder, &mut Node) -> Result<Vec<Value>>),
    /// Needs subgraphs or variables, or has a result that is not a real tensor.
    General(fn(&mut Importer, &Node) -> Result<Vec<Operand>>),
}

type Table = &'static [(&'static str, Lowering)];

const FAMILIES: &[Table] = &[
    control::OPERATORS,
    conversion::OPERATORS,
    convolution::OPERATORS,
    detection::OPERATORS,
    elementwise::OPERATORS,
    image::OPERATORS,
    indexing::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    selection::OPERATORS,
    shape::OPERATORS,
    slicing::OPERATORS,
    spectrum::OPERATORS,
    stablehlo::OPERATORS,
];

pub fn find(name: &str, quantization: Quantization) -> Option<Lowering> {
    type ByName = LazyLock<HashMap<&'static str, Lowering>>;
    static PLAIN: ByName = LazyLock::new(|| FAMILIES.concat().into_iter().collect());
    static QUANTIZED: ByName = LazyLock::new(|| quantized::FAMILIES.concat().into_iter().collect());
    static HYBRID: ByName = LazyLock::new(|| quantized::HYBRID.iter().copied().collect());
    let table = match quantization {
        Quantization::None => &PLAIN,
        _ if quantized::IGNORE_SCALES.contains(&name) => &PLAIN,
        Quantization::Hybrid if quantized::has_hybrid_form(name) => &PLAIN,
        Quantization::Hybrid => &HYBRID,
        Quantization::Full => &QUANTIZED,
    };
    table.get(name).copied()
}

impl Lowering {
    pub fn apply(self, importer: &mut Importer, node: &mut Node) -> Result<Vec<Operand>> {
        let b = &mut importer.b;
        match (self, node.operands.first()) {
            (Self::Move(lower), Some(&Some(Operand::Complex(real, imaginary)))) => {
                let mut lower_part = |part| {
                    node.operands[0] = Some(Operand::Tensor(part));
                    lower(b, node)
                };
                Ok(vec![Operand::Complex(lower_part(real)?, lower_part(imaginary)?)])
            }
            (Self::One(lower) | Self::Move(lower), _) => Ok(vec![Operand::Tensor(lower(b, node)?)]),
            (Self::Many(lower), _) => Ok(lower(b, node)?.into_iter().map(Operand::Tensor).collect()),
            (Self::General(lower), _) => lower(importer, node),
        }
    }
}
