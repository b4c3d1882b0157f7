//! Brings the nodes of opsets 1 to 6 to the forms of opset 7: attributes once a file is decoded, and inputs as each
//! node is converted, when their ranks are known.

use tosac_middle::tosa::{Builder, ops};
use tosac_middle::{DType, Expr, Result, Tensor, ensure};

use crate::graph::Operand;
use crate::model::is_standard;
use crate::node::Node;
use crate::ops::support::{require_size, single};
use crate::proto::{AttributeProto, AttributeType, NodeProto};

/// The first opset that needs no upgrade.
const CURRENT: i64 = 7;

/// The operators whose attribute `axis` said where their second operand starts among the axes of the first.
const BROADCASTING: &[&str] = &["Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"];

/// The element types, from number 1 on, as Cast named them.
const TYPE_NAMES: [&str; 13] = [
    "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32",
    "UINT64",
];

/// What cannot be upgraded stays, and is refused when its node is converted.
pub fn attributes(nodes: &mut [NodeProto], opset: i64) {
    for node in nodes.iter_mut().filter(|_| opset < CURRENT) {
        for graph in node.attribute.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
            attributes(&mut graph.node, opset);
        }
        if is_standard(&node.domain) {
            node.attribute.retain(|attribute| !is_idle(attribute));
            node.attribute.iter_mut().for_each(|attribute| respell(&node.op_type, attribute));
            complete(node, opset);
        }
    }
}

/// Whether it only allows what is always allowed now.
fn is_idle(attribute: &AttributeProto) -> bool {
    match attribute.name.as_str() {
        "broadcast" | "consumed_inputs" | "output_sequence" => true,
        "is_test" => attribute.int != 0,
        _ => false,
    }
}

fn respell(operator: &str, attribute: &mut AttributeProto) {
    let is_whole_float = attribute.kind() == AttributeType::Float && attribute.float.fract() == 0.0;
    match (operator, attribute.name.as_str()) {
        ("Cast", "to") => {
            if let Some(position) = TYPE_NAMES.iter().position(|name| attribute.string == name.as_bytes()) {
                *attribute = integer("to", position as i64 + 1);
            }
        }
        ("GlobalLpPool" | "LpPool", "p") if is_whole_float => *attribute = integer("p", attribute.float as i64),
        ("Pad", "paddings") => attribute.name = "pads".into(),
        _ => {}
    }
}

/// Adds the attributes that had other defaults, or were made of several.
fn complete(node: &mut NodeProto, opset: i64) {
    let added = match (node.op_type.as_str(), opset) {
        ("Concat", ..4) => vec![integer("axis", 1)],
        ("Selu", ..6) => vec![float("alpha", 1.6732), float("gamma", 1.0507)],
        ("Upsample", _) => {
            let mut take = |name: &str| {
                let position = node.attribute.iter().position(|attribute| attribute.name == name)?;
                Some(node.attribute.remove(position).float)
            };
            let (Some(height), Some(width)) = (take("height_scale"), take("width_scale")) else { return };
            vec![AttributeProto { floats: vec![1.0, 1.0, height, width], ..empty("scales", AttributeType::Floats) }]
        }
        _ => return,
    };
    for attribute in added {
        if node.attribute.iter().all(|own| own.name != attribute.name) {
            node.attribute.push(attribute);
        }
    }
}

fn empty(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), kind: kind.into(), ..AttributeProto::default() }
}

fn integer(name: &str, int: i64) -> AttributeProto {
    AttributeProto { int, ..empty(name, AttributeType::Int) }
}

fn float(name: &str, float: f32) -> AttributeProto {
    AttributeProto { float, ..empty(name, AttributeType::Float) }
}

/// The inputs that a node has in opset 7, if they are not its own.
pub fn inputs(b: &mut Builder, n: &Node) -> Result<Option<Vec<Option<Operand>>>> {
    let Some(x) = n.peek(0).filter(|_| n.opset < CURRENT && is_standard(&n.proto.domain)) else { return Ok(None) };
    let (rank, operator) = (b.rank(x.value), n.proto.op_type.as_str());
    let second = match (operator, n.opset) {
        ("PRelu", _) if rank > 2 && b.rank(n.input(1)?) == 1 => aligned(b, n.operand(1)?, 1, rank)?,
        ("Reshape", ..5) => {
            let shape: Vec<i64> = n.required("shape")?;
            Operand::constant(b, Tensor::from_vec(vec![shape.len()], shape)?)?
        }
        ("Tile", ..6) if n.peek(2).is_some() => {
            let (copies, axis) = (b.cast(n.input(1)?, DType::I64)?, single(&b.require_ints(n.input(2)?)?, "the axis")?);
            let mut multiples = vec![Expr::ONE; rank];
            multiples[b.axis(x.value, axis)?] = require_size(b, copies, "the number of tiles")?;
            Operand { value: b.sizes(DType::I64, vec![rank], multiples)?, dtype: DType::I64 }
        }
        _ if BROADCASTING.contains(&operator) && n.attribute("axis").is_some() => {
            let axis = n.axis(b, x.value, 0)?;
            aligned(b, n.operand(1)?, axis, rank)?
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![Some(n.operand(0)?), Some(second)]))
}

/// Makes an operand broadcast from `axis` on, among `rank` axes.
fn aligned(b: &mut Builder, x: Operand, axis: usize, rank: usize) -> Result<Operand> {
    if b.ty(x.value).elements() == Expr::ONE {
        return Ok(x);
    }
    ensure!(axis + b.rank(x.value) <= rank, "{} does not fit from axis {axis} of {rank} on", b.ty(x.value));
    Ok(x.with(ops::with_trailing_axes(b, x.value, rank - axis)?))
}
