//! Optionals.

use tosac_middle::tosa::{Builder, DeclaredDim};
use tosac_middle::{DType, Expr, Result, bail};

use super::Convert::Listed;
use super::Table;
use crate::graph::{Importer, Item, Operand};
use crate::model;
use crate::node::Node;
use crate::proto::ValueInfoProto;

pub const OPERATORS: Table =
    &[("Optional", Listed(wrap)), ("OptionalGetElement", Listed(content)), ("OptionalHasElement", Listed(is_present))];

pub fn input(b: &Builder, info: &ValueInfoProto, tensor: Operand) -> Item {
    let presence = b.shape(tensor.value).first().map_or(Expr::ONE, |rows| rows.minimum(1));
    let stated = model::tensor_type(info).and_then(|ty| ty.shape.as_ref()?.dim.first()).map(model::declared_dim);
    let rows = if let Some(DeclaredDim::Fixed(rows)) = stated { Some(rows) } else { None };
    Item::Optional { presence, content: Some(Box::new(Item::Tensor(tensor))), rows }
}

fn wrap(importer: &mut Importer, n: &Node) -> Result<Vec<Item>> {
    n.ignore(&["type"]);
    let content = importer.item(n, 0)?.map(Box::new);
    Ok(vec![Item::Optional { presence: i64::from(content.is_some()).into(), content, rows: None }])
}

fn content(importer: &mut Importer, n: &Node) -> Result<Vec<Item>> {
    let (presence, content, rows) = match importer.item(n, 0)? {
        Some(Item::Optional { presence, content: Some(content), rows }) => (presence, *content, rows),
        Some(Item::Optional { .. }) | None => bail!("its optional is empty"),
        Some(other) => return Ok(vec![other]),
    };
    let b = &mut importer.builder;
    b.check(presence - 1, "its optional is empty")?;
    let (Item::Tensor(tensor), Some(rows)) = (&content, rows) else { return Ok(vec![content]) };
    b.require_equal(b.dim(tensor.value, 0), rows.into(), "the first axis of an optional input and the model's")?;
    Ok(vec![Item::Tensor(tensor.with(b.slice_axis(tensor.value, 0, Expr::ZERO, rows.into())?))])
}

fn is_present(importer: &mut Importer, n: &Node) -> Result<Vec<Item>> {
    let presence = match importer.item(n, 0)? {
        Some(Item::Optional { presence, .. }) => presence,
        other => i64::from(other.is_some()).into(),
    };
    let value = importer.builder.size(DType::Bool, presence)?;
    Ok(vec![Item::Tensor(Operand { value, dtype: DType::Bool })])
}
