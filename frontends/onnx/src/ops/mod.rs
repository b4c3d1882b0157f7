//! The operators, as one table for each family.

mod activation;
mod arithmetic;
mod attention;
mod block_quantized;
mod branch;
mod carried;
mod constant;
pub mod convolution;
mod decoder;
mod einsum;
mod experimental;
mod experts;
mod fused_attention;
mod group_query;
mod heads;
mod image;
mod indexing;
mod layout;
mod loss;
pub mod matrix;
pub mod ml;
mod ngrams;
mod normalization;
pub mod optional;
mod packing;
mod pooling;
mod position_bias;
mod qlinear;
mod quantization;
mod quantized_products;
mod random;
mod recurrent;
mod reduction;
mod repeat;
mod resize;
mod sampling;
mod scan;
mod selection;
pub mod sequence;
mod signal;
mod spectra;
pub mod support;

use std::collections::HashMap;
use std::sync::LazyLock;

use tosac_middle::Result;
use tosac_middle::tosa::{Binary, Builder, Unary, Value};

use crate::graph::{Importer, Item, Operand};
use crate::model::is_standard;
use crate::node::Node;
use crate::proto::NodeProto;

/// How an operator becomes TOSA. Float results have the type of the first float input, except with `Typed`.
#[derive(Clone, Copy)]
pub enum Convert {
    Unary(Unary),
    Binary(Binary),
    One(fn(&mut Builder, &Node) -> Result<Value>),
    Many(fn(&mut Builder, &Node) -> Result<Vec<Value>>),
    /// For operators that choose the types of their results, or hold tensors or graphs.
    Typed(for<'a> fn(&mut Importer<'a>, &Node<'a>) -> Result<Vec<Operand>>),
    /// For operators that take or give a sequence or an optional.
    Listed(for<'a> fn(&mut Importer<'a>, &Node<'a>) -> Result<Vec<Item>>),
}

type Table = &'static [(&'static str, Convert)];

/// By domain.
pub const TABLES: &[(&str, Table)] = &[
    ("", activation::OPERATORS),
    ("", arithmetic::OPERATORS),
    ("", attention::OPERATORS),
    ("", constant::OPERATORS),
    ("", branch::OPERATORS),
    ("", optional::OPERATORS),
    ("", repeat::OPERATORS),
    ("", scan::OPERATORS),
    ("", convolution::OPERATORS),
    ("", decoder::OPERATORS),
    ("", einsum::OPERATORS),
    ("", experimental::OPERATORS),
    ("", image::OPERATORS),
    ("", indexing::OPERATORS),
    ("", layout::OPERATORS),
    ("", loss::OPERATORS),
    ("", matrix::OPERATORS),
    ("", ngrams::OPERATORS),
    ("", normalization::OPERATORS),
    ("", packing::OPERATORS),
    ("", pooling::OPERATORS),
    ("", quantization::OPERATORS),
    ("", quantized_products::OPERATORS),
    ("", random::OPERATORS),
    ("", recurrent::OPERATORS),
    ("", reduction::OPERATORS),
    ("", resize::OPERATORS),
    ("", sampling::OPERATORS),
    ("", selection::OPERATORS),
    ("", sequence::OPERATORS),
    ("", signal::OPERATORS),
    ("", spectra::OPERATORS),
    (ml::DOMAIN, ml::OPERATORS),
    ("ai.onnx.preview", attention::PREVIEW),
    (MICROSOFT, activation::MICROSOFT),
    (MICROSOFT, block_quantized::MICROSOFT),
    (MICROSOFT, convolution::MICROSOFT),
    (MICROSOFT, decoder::MICROSOFT),
    (MICROSOFT, experts::MICROSOFT),
    (MICROSOFT, fused_attention::MICROSOFT),
    (MICROSOFT, group_query::MICROSOFT),
    (MICROSOFT, matrix::MICROSOFT),
    (MICROSOFT, normalization::MICROSOFT),
    (MICROSOFT, position_bias::MICROSOFT),
    (MICROSOFT, qlinear::MICROSOFT),
    (MICROSOFT, quantization::MICROSOFT),
    (MICROSOFT, quantized_products::MICROSOFT),
    (MICROSOFT, recurrent::MICROSOFT),
];

const MICROSOFT: &str = "com.microsoft";

static OPERATORS: LazyLock<HashMap<(&str, &str), Convert>> = LazyLock::new(|| {
    let entries = |&(domain, table): &(_, Table)| table.iter().map(move |&(name, convert)| ((domain, name), convert));
    TABLES.iter().flat_map(entries).collect()
});

pub fn standard(operator: &str) -> Option<Convert> {
    OPERATORS.get(&("", operator)).copied()
}

pub fn find(node: &NodeProto) -> Option<Convert> {
    let domain = if is_standard(&node.domain) { "" } else { &node.domain };
    OPERATORS.get(&(domain, &node.op_type)).copied()
}
