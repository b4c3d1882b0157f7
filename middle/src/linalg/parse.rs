//! Reads linalg's text form, without verifying it.

use std::collections::HashMap;

use super::*;
use crate::expr::Guard;
use crate::scalar::{BinaryOp, CompareOp, UnaryOp};
use crate::text::{Parser, set_entry};
use crate::tosa::Check;
use crate::{DType, Result, TensorType, bail, ensure, error};

pub fn parse(source: &str) -> Result<Function> {
    Parser::parse_all(source, |p| {
        p.symbol_declarations()?;
        let mut reader = Reader { types: Vec::new() };
        let inputs = p.each("input", |p, _| Ok((p.string()?, reader.definition(p)?)))?;
        let states = p.each("state", |p, _| {
            Ok(State { name: p.string()?, current: reader.definition(p)?, initial: p.after("=", Parser::read)? })
        })?;
        let mut ops = Vec::new();
        while !(p.sees("output") || p.sees("next") || p.is_done()) {
            ops.push(reader.op(p)?);
        }
        let result = |p: &mut Parser, _| Ok((p.string()?, reader.tensor(p)?));
        let (output_names, mut results): (Vec<_>, Vec<_>) = p.each("output", result)?.into_iter().unzip();
        results.extend(p.each("next", result)?.into_iter().map(|(_, next)| next));
        Ok(Function { types: reader.types, inputs, output_names, states, body: Block { ops, results } })
    })
}

struct Reader {
    /// By [`TensorId`].
    types: Vec<TensorType>,
}

/// One item or more, with commas between them.
fn sequence<T>(p: &mut Parser, mut read: impl FnMut(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    let mut items = vec![read(p)?];
    items.extend(p.each(",", |p, _| read(p))?);
    Ok(items)
}

impl Reader {
    fn definition(&mut self, p: &mut Parser) -> Result<TensorId> {
        let tensor = TensorId(p.numbered("%")?);
        set_entry(&mut self.types, tensor.position(), p.after(":", Parser::read)?);
        Ok(tensor)
    }

    fn tensor(&self, p: &mut Parser) -> Result<TensorId> {
        let tensor = TensorId(p.numbered("%")?);
        self.types.get(tensor.position()).map(|_| tensor).ok_or_else(|| error!("{tensor} is not defined"))
    }

    fn tensors(&self, p: &mut Parser) -> Result<Vec<TensorId>> {
        p.list("(", ")", |p| self.tensor(p))
    }

    fn operands<const N: usize>(&self, p: &mut Parser) -> Result<[TensorId; N]> {
        self.tensors(p)?.try_into().map_err(|_| error!("expected {N} operands"))
    }

    fn block(&mut self, p: &mut Parser) -> Result<Block> {
        let ops = p.after("{", |p| p.until("yield", |p| self.op(p)))?;
        let results = self.tensors(p)?;
        p.expect("}").map(|()| Block { ops, results })
    }

    fn op(&mut self, p: &mut Parser) -> Result<Op> {
        let mut results = Vec::new();
        if p.sees("%") {
            results = sequence(p, |p| self.definition(p))?;
            p.expect("=")?;
        }
        let kind = self.kind(p, results.first().map(|result| self.types[result.position()].clone()))?;
        let origins = p.optional("from", |p| sequence(p, |p| Ok(p.string()?.into())))?.unwrap_or_default();
        Ok(Op { kind, results, origins })
    }

    fn kind(&mut self, p: &mut Parser, result: Option<TensorType>) -> Result<OpKind> {
        Ok(match (p.named("an op", Some)?, result) {
            ("const", _) => OpKind::Constant(p.read()?),
            ("generic", Some(ty)) => OpKind::Generic(self.body(p, &ty)?),
            ("assemble", Some(ty)) => OpKind::Assemble {
                pieces: p.list("(", ")", |p| self.piece(p))?,
                fill: p.optional("fill", |p| p.scalar(ty.dtype))?,
            },
            ("attention", _) => OpKind::Attention(self.attention(p)?),
            ("scatter", _) => {
                let [initial, indices, updates] = self.operands(p)?;
                OpKind::Scatter {
                    initial,
                    indices,
                    updates,
                    combine: (!p.eat("replace")).then(|| p.read()).transpose()?,
                }
            }
            ("scan", _) => {
                OpKind::Scan { source: self.operands::<1>(p)?[0], op: p.read()?, axis: p.after("axis", Parser::read)? }
            }
            ("suppress", _) => OpKind::Suppress {
                operands: self.operands(p)?,
                form: p.read()?,
                keeps_least: p.after("keeps_least", Parser::read)?,
            },
            ("arg_sort", _) => OpKind::ArgSort {
                source: self.operands::<1>(p)?[0],
                axis: p.after("axis", Parser::read)?,
                descending: p.after("descending", Parser::read)?,
            },
            ("check", _) => {
                OpKind::Check(Check { nonnegative: p.condition()?, message: p.after("else", Parser::string)? })
            }
            ("read_size", _) => OpKind::ReadSize { symbol: p.symbol()?, count: p.after("=", |p| self.tensor(p))? },
            ("set_size", _) => OpKind::SetSize { symbol: p.symbol()?, value: p.after("=", Parser::expr)? },
            ("if", _) => {
                OpKind::If { condition: self.tensor(p)?, then_block: self.block(p)?, else_block: self.block(p)? }
            }
            ("while", _) => OpKind::While {
                carried: p.list("(", ")", |p| self.definition(p))?,
                initial: p.after("=", |p| self.tensors(p))?,
                test: self.block(p)?,
                body: self.block(p)?,
            },
            (name, _) => bail!("there is no op {name} with these results"),
        })
    }

    fn piece(&self, p: &mut Parser) -> Result<Piece> {
        let axis = |p: &mut Parser| (!p.eat("_")).then(|| p.integer()).transpose();
        Ok(Piece {
            source: self.tensor(p)?,
            axes: p.after("axes", |p| p.list("[", "]", axis))?,
            offset: p.after("at", Parser::read)?,
        })
    }

    fn attention(&mut self, p: &mut Parser) -> Result<Attention> {
        let [query, key, value] = self.operands(p)?;
        let (scale, nan_rows) = (p.after("scale", |p| p.scalar(DType::F32))?, p.after("nan_rows", Parser::read)?);
        let key_ranges = p.optional("key_ranges", |p| self.tensor(p))?;
        let attention = Attention { query, key, value, scale, mask: None, key_ranges, nan_rows };
        let mask = p.optional("mask", |p| {
            ensure!([query, key].iter().all(|own| self.types[own.position()].rank() == 4), "heads have rank 4");
            let scores = TensorType::new(DType::F32, attention.scores_shape(&self.types));
            Ok(Mask { score: self.definition(p)?, body: self.body(p, &scores)? })
        })?;
        Ok(Attention { mask, ..attention })
    }

    /// The last node is the root.
    fn body(&self, p: &mut Parser, result: &TensorType) -> Result<Body> {
        iterators(&result.shape).into_iter().for_each(|iterator| p.declare_index(iterator));
        let (mut builder, mut nodes) = (BodyBuilder::default(), HashMap::new());
        p.expect("{")?;
        let added = p.until("}", |p| {
            p.each("bound", |p, _| p.index_declaration())?;
            let (name, dtype) = (p.word()?, p.after(":", Parser::read)?);
            let id = builder.node(p.after("=", |p| self.node(p, dtype, &nodes))?, dtype);
            nodes.insert(name, id);
            Ok(id)
        })?;
        p.indices.clear();
        Ok(builder.finish(*added.last().ok_or_else(|| error!("a body needs a node"))?))
    }

    fn node(&self, p: &mut Parser, dtype: DType, nodes: &HashMap<&str, NodeId>) -> Result<Node> {
        let first = |p: &mut Parser| p.named("an earlier node", |name| nodes.get(name).copied());
        let next = |p: &mut Parser| p.after(",", first);
        let lookup = |p: &mut Parser| Ok((p.index_declaration()?, p.after("=", first)?));
        Ok(match p.named("a scalar operation", Some)? {
            "const" => Node::Const(p.scalar(dtype)?),
            "index" => Node::FromIndex(p.expr()?),
            "test" => Node::Test(p.guard()?),
            "load" => Node::Load(Load {
                source: self.tensor(p)?,
                index: p.read()?,
                guard: p.optional("if", Parser::guard)?.unwrap_or(Guard::ALWAYS),
                lookups: p.optional("with", |p| p.list("(", ")", lookup))?.unwrap_or_default(),
            }),
            "select" => Node::Select(first(p)?, next(p)?, next(p)?),
            "bitcast" => Node::Bitcast(first(p)?),
            "convert" => Node::Convert(first(p)?),
            "reduce" => {
                Node::Reduce { op: p.read()?, binders: p.list("(", ")", Parser::index_declaration)?, value: first(p)? }
            }
            name => match (UnaryOp::from_name(name), BinaryOp::from_name(name), CompareOp::from_name(name)) {
                (Some(op), ..) => Node::Unary(op, first(p)?),
                (_, Some(op), _) => Node::Binary(op, first(p)?, next(p)?),
                (.., Some(op)) => Node::Compare(op, first(p)?, next(p)?),
                _ => bail!("there is no scalar operation {name}"),
            },
        })
    }
}
