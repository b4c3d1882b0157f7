//! Reads a kernel's text form, without verifying it.

use super::ir::*;
use super::{Fragment, MatrixStep};
use crate::expr::Guard;
use crate::scalar::{BinaryOp, CompareOp, UnaryOp};
use crate::text::{Parser, set_entry};
use crate::{DType, Expr, Index, Result, bail};

/// Declarations of symbols may come first.
pub fn parse(source: &str) -> Result<Kernel> {
    Parser::parse_all(source, |p| p.symbol_declarations().and_then(|()| read_kernel(p)))
}

pub(crate) fn read_kernel(p: &mut Parser) -> Result<Kernel> {
    p.indices.clear();
    p.expect("kernel")?;
    let group = p.after("group", Parser::index_declaration)?;
    let thread = p.after(",", |p| p.after("thread", Parser::index_declaration))?;
    p.expect("{")?;
    let subgroup = p.optional("subgroup", Parser::integer)?;
    let arrays = p.each("array", |p, count| {
        p.next_numbered("a", count)?;
        Ok(Array { dtype: p.after(":", Parser::read)?, storage: storage(p)? })
    })?;
    let variables = p.each("variable", |p, count| p.next_numbered("r", count).and_then(|()| p.after(":", ty)))?;
    let fragments =
        p.each("fragment", |p, count| p.next_numbered("m", count).and_then(|()| p.after(":", Fragment::read)))?;
    let mut values = Vec::new();
    let body = p.until("}", |p| stmt(p, &mut values))?;
    p.indices.clear();
    Ok(Kernel { arrays, group, thread, subgroup, fragments, values, variables, body })
}

fn storage(p: &mut Parser) -> Result<Storage> {
    if let Some(elements) = p.optional("private", Parser::integer)? {
        Ok(Storage::Private(elements))
    } else if let Some(elements) = p.optional("shared", Parser::integer)? {
        Ok(Storage::Shared(elements))
    } else {
        p.named("an array's storage", Access::from_name).map(Storage::Parameter)
    }
}

fn ty(p: &mut Parser) -> Result<Type> {
    p.named("a type such as f32 or f32x8", |word| {
        let (dtype, lanes) = word.split_once('x').unwrap_or((word, "1"));
        Some(Type { dtype: DType::from_name(dtype)?, lanes: lanes.parse().ok()? })
    })
}

fn value(p: &mut Parser) -> Result<Value> {
    p.numbered("%").map(Value)
}

fn next_value(p: &mut Parser) -> Result<Value> {
    p.after(",", value)
}

fn element(p: &mut Parser) -> Result<(ArrayId, Expr)> {
    let (array, [offset]) = (p.numbered("a")?, p.read()?);
    Ok((ArrayId(array), offset))
}

fn address(p: &mut Parser) -> Result<Address> {
    let (array, offset) = element(p)?;
    Ok(Address { array, offset, guard: p.optional("where", Parser::guard)?.unwrap_or(Guard::ALWAYS) })
}

/// Reads the part of a statement that may mention the lane, if it is on vectors.
fn on_lanes<T>(p: &mut Parser, lanes: usize, read: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let lane = Index::lane(lanes);
    if lanes > 1 {
        p.declare_index(lane);
    }
    let result = read(p);
    p.indices.remove(&lane.to_string());
    result
}

fn block(p: &mut Parser, values: &mut Vec<Type>) -> Result<Vec<Stmt>> {
    p.after("{", |p| p.until("}", |p| stmt(p, values)))
}

fn stmt(p: &mut Parser, values: &mut Vec<Type>) -> Result<Stmt> {
    if p.sees("%") {
        let (result, ty) = (value(p)?, p.after(":", ty)?);
        set_entry(values, result.position(), ty);
        return Ok(Stmt::Let(result, on_lanes(p, ty.lanes, |p| p.after("=", |p| inst(p, ty.dtype)))?));
    }
    Ok(match p.named("a statement", Some)? {
        "let" => Stmt::LetIndex(p.index_declaration()?, p.after("=", Parser::expr)?),
        "read" => Stmt::ReadIndex(p.index_declaration()?, p.after("=", value)?),
        "set" => Stmt::Set(Variable(p.numbered("r")?), next_value(p)?),
        "store" => {
            let stored = value(p)?;
            let lanes = values.get(stored.position()).map_or(1, |ty| ty.lanes);
            Stmt::Store(on_lanes(p, lanes, |p| p.after(",", address))?, stored)
        }
        "for" => Stmt::For {
            index: p.index_declaration()?,
            start: p.after("from", Parser::expr)?,
            end: p.after("to", Parser::expr)?,
            body: block(p, values)?,
        },
        "if" => Stmt::If {
            condition: value(p)?,
            then_body: block(p, values)?,
            else_body: p.optional("else", |p| block(p, values))?.unwrap_or_default(),
        },
        "matrix" => Stmt::Matrix(MatrixStep::read(p)?),
        "barrier" => Stmt::Barrier,
        "transpose" => Stmt::Transpose(ArrayId(p.numbered("a")?)),
        "prefetch" => element(p).map(|(array, offset)| Stmt::Prefetch(array, offset))?,
        other => bail!("there is no statement {other}"),
    })
}

fn inst(p: &mut Parser, dtype: DType) -> Result<Inst> {
    Ok(match p.named("an instruction", Some)? {
        "const" => Inst::Const(p.scalar(dtype)?),
        "index" => Inst::FromIndex(p.expr()?),
        "resumed" => Inst::Resumed,
        "test" => Inst::Test(p.guard()?),
        "load" => Inst::Load(address(p)?),
        "load_word" => {
            let (parts, (array, offset)) = (p.read()?, element(p)?);
            Inst::LoadWord(array, offset, parts)
        }
        "lookup" => {
            let (entries, (array, start)) = (p.read()?, element(p)?);
            Inst::Lookup { array, start, entries, position: next_value(p)? }
        }
        "dot" => Inst::Dot(p.named("a dot product", DotOp::from_name)?, value(p)?, next_value(p)?, next_value(p)?),
        "load_half" => element(p).map(|(array, offset)| Inst::LoadHalf(array, offset))?,
        "widen" => Inst::Widen(p.named("a pair of bytes", BytePair::from_name)?, value(p)?, next_value(p)?),
        "zip" => Inst::Zip(p.named("a half", Half::from_name)?, p.read()?, value(p)?, next_value(p)?),
        "get" => Inst::Get(Variable(p.numbered("r")?)),
        "select" => Inst::Select(value(p)?, next_value(p)?, next_value(p)?),
        "fma" => Inst::Fma(value(p)?, next_value(p)?, next_value(p)?),
        "convert" => Inst::Convert(value(p)?),
        "bitcast" => Inst::Bitcast(value(p)?),
        "splat" => Inst::Splat(value(p)?),
        "horizontal" => Inst::Horizontal(p.read()?, value(p)?),
        "compress" => Inst::Compress(value(p)?, next_value(p)?),
        "extract" => p.integer().and_then(|lane| Ok(Inst::Lane(value(p)?, lane)))?,
        "join" => Inst::Join(p.list("(", ")", value)?),
        "pack" => Inst::Pack(value(p)?),
        "across" => p.integer().and_then(|threads| Ok(Inst::Across(p.read()?, value(p)?, threads)))?,
        name => match (UnaryOp::from_name(name), BinaryOp::from_name(name), CompareOp::from_name(name)) {
            (Some(op), ..) => Inst::Unary(op, value(p)?),
            (_, Some(op), _) => Inst::Binary(op, value(p)?, next_value(p)?),
            (.., Some(op)) => Inst::Compare(op, value(p)?, next_value(p)?),
            _ => bail!("there is no instruction {name}"),
        },
    })
}
