//! Operators that ONNX called experimental and then dropped. Old files still hold them.

use tosac_middle::tosa::{Builder, Unary, Value};
use tosac_middle::{Expr, Result, Tensor, bail};

use super::Convert::{One, Typed};
use super::Table;
use super::activation::named_function;
use super::support::{along, dims, scaled};
use crate::graph::{Importer, Operand};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Affine", One(parametric)),
    ("Crop", One(crop)),
    ("DynamicSlice", Typed(dynamic_slice)),
    ("ImageScaler", One(image_scaler)),
    ("ParametricSoftplus", One(parametric_softplus)),
    ("Scale", One(|b, n| scaled(b, n.input(0)?, n.or("scale", 1.0)?))),
    ("ScaledTanh", One(parametric)),
];

/// Those that recurrent cells still know by name.
fn parametric(b: &mut Builder, n: &Node) -> Result<Value> {
    let (alpha, beta, apply) = named_function(&n.proto.op_type)?;
    apply(b, n.input(0)?, n.or("alpha", alpha.unwrap_or(0.0))?, n.or("beta", beta.unwrap_or(0.0))?)
}

fn parametric_softplus(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = scaled(b, n.input(0)?, n.required("beta")?)?;
    let y = b.unary(Unary::Softplus, x)?;
    scaled(b, y, n.required("alpha")?)
}

fn crop(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let [_, _, height, width] = dims(b, x)?;
    let [left, top, right, bottom] = n.required::<Vec<usize>>("border")?[..] else {
        bail!("its border must have 4 entries");
    };
    let [rows, columns] = match n.or("scale", Vec::<usize>::new())?[..] {
        [] => [height - top - bottom, width - left - right],
        [rows, columns] => [rows, columns].map(Expr::from),
        _ => bail!("its scale must have 2 entries"),
    };
    let x = b.slice_axis(x, 2, top.into(), rows)?;
    b.slice_axis(x, 3, left.into(), columns)
}

/// It became the Slice of opset 10.
fn dynamic_slice<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let inputs = n.with_first(n.operand(0)?);
    let mut slice = n.with_inputs(Vec::new());
    slice.opset = 10;
    importer.apply_to(&slice, "Slice", inputs)
}

fn image_scaler(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = scaled(b, n.input(0)?, n.or("scale", 1.0)?)?;
    let Some(bias) = n.get::<Vec<f32>>("bias")?.filter(|bias| !bias.is_empty()) else { return Ok(y) };
    let bias = b.constant(Tensor::from_vec(vec![bias.len()], bias)?);
    let bias = b.cast(bias, b.dtype(y))?;
    let bias = along(b, bias, 1, b.rank(y))?;
    b.add(y, bias)
}
