//! Reads a program's text form, without verifying it.

use super::ir::*;
use super::{PackedAxis, Weights};
use crate::kernel::read_kernel;
use crate::text::Parser;
use crate::tosa::Check;
use crate::{Result, bail};

pub fn parse(source: &str) -> Result<Program> {
    Parser::parse_all(source, |p| {
        p.symbol_declarations()?;
        Ok(Program {
            buffers: p.each("buffer", |p, count| p.next_numbered("b", count).and_then(|()| p.after(":", buffer)))?,
            inputs: p.each("input", |p, _| port(p))?,
            outputs: p.each("output", |p, _| port(p))?,
            states: p.each("state", |p, _| {
                Ok(StateSlot {
                    name: p.string()?,
                    initial: p.after(":", Parser::read)?,
                    buffer: p.after("in", buffer_id)?,
                })
            })?,
            carried_sizes: p.each("carry", |p, _| {
                let (symbol, initial) = (p.symbol()?, p.after("from", Parser::integer)?);
                Ok(CarriedSize { symbol, initial, next: p.after("to", Parser::expr)? })
            })?,
            status: p.optional("status", buffer_id)?,
            faults: p.each("fault", |p, _| p.string())?,
            kernels: p
                .each("define", |p, count| p.next_numbered("k", count).and_then(|()| p.after("=", read_kernel)))?,
            steps: p.after("steps", steps)?,
        })
    })
}

fn buffer_id(p: &mut Parser) -> Result<BufferId> {
    p.numbered("b").map(BufferId)
}

fn buffer(p: &mut Parser) -> Result<Buffer> {
    let (dtype, [elements]) = (p.read()?, p.read()?);
    let role = match p.named("a role", Some)? {
        "input" => Role::Input,
        "output" => Role::Output,
        "state" => Role::State,
        "temporary" => Role::Temporary,
        "constant" => Role::Constant(Weights::Dense(p.read()?)),
        "packed" => Role::Constant(Weights::Packed {
            source: p.read()?,
            offset: p.after("offset", Parser::integer)?,
            columns: p.after("columns", Parser::integer)?,
            axes: p.after("axes", |p| p.list("[", "]", packed_axis))?,
        }),
        other => bail!("there is no role {other}"),
    };
    Ok(Buffer { dtype, elements, role })
}

fn packed_axis(p: &mut Parser) -> Result<PackedAxis> {
    let (extent, stride) = (p.after("(", Parser::integer)?, p.after(",", Parser::integer)?);
    let column_step = p.after(",", Parser::integer)?;
    p.expect(")").map(|()| PackedAxis { extent, stride, column_step })
}

fn port(p: &mut Parser) -> Result<Port> {
    Ok(Port { name: p.string()?, ty: p.after(":", Parser::read)?, buffer: p.after("in", buffer_id)? })
}

fn steps(p: &mut Parser) -> Result<Vec<Step>> {
    p.after("{", |p| p.until("}", step))
}

fn step(p: &mut Parser) -> Result<Step> {
    Ok(match p.named("a step", Some)? {
        "dispatch" => Step::Dispatch(Dispatch {
            kernel: KernelId(p.numbered("k")?),
            arguments: p.list("(", ")", buffer_id)?,
            origins: p.optional("for", |p| p.list("[", "]", |p| Ok(p.string()?.into())))?.unwrap_or_default(),
            plan: p.optional("by", Parser::string)?.unwrap_or_default().into(),
        }),
        "check" => Step::Check(Check { nonnegative: p.condition()?, message: p.after("else", Parser::string)? }),
        "read" => Step::ReadSize { symbol: p.symbol()?, buffer: p.after("=", buffer_id)? },
        "set" => Step::SetSize { symbol: p.symbol()?, value: p.after("=", Parser::expr)? },
        "if" => Step::If { condition: buffer_id(p)?, then_steps: steps(p)?, else_steps: p.after("else", steps)? },
        "loop" => Step::While {
            test: steps(p)?,
            condition: p.after("while", buffer_id)?,
            body: steps(p)?,
            turns: p.optional("turns", Parser::expr)?,
        },
        other => bail!("there is no step {other}"),
    })
}
