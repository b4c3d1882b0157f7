//! Prints a kernel's text form.
//!
//! ```text
//! kernel group i0 < 1, thread i1 < 1 {
//!   array a0: f32 read
//!   array a1: f32 write
//!   for i2 < 2 from 0 to 2 {
//!     %0: f32x8 = load a0[8*i2 + lane] where (-8*i2 - lane + 11 >= 0)
//!     %1: f32x8 = mul %0, %0
//!     store %1, a1[8*i2 + lane] where (-8*i2 - lane + 11 >= 0)
//!   }
//! }
//! ```

use std::fmt::{self, Display, Formatter};

use super::FragmentId;
use super::ir::*;

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { group, thread, .. } = self;
        writeln!(f, "kernel group {group} < {}, thread {thread} < {} {{", group.extent, thread.extent)?;
        if let Some(size) = self.subgroup {
            writeln!(f, "  subgroup {size}")?;
        }
        for (position, array) in self.arrays.iter().enumerate() {
            writeln!(f, "  array {}: {} {}", ArrayId::new(position), array.dtype, array.storage)?;
        }
        for (position, ty) in self.variables.iter().enumerate() {
            writeln!(f, "  variable {}: {ty}", Variable::new(position))?;
        }
        for (position, fragment) in self.fragments.iter().enumerate() {
            writeln!(f, "  fragment {}: {fragment}", FragmentId::new(position))?;
        }
        self.print_block(f, &self.body, 1)?;
        writeln!(f, "}}")
    }
}

impl Kernel {
    fn print_block(&self, f: &mut Formatter<'_>, block: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for stmt in block {
            write!(f, "{indent}{}", Heading(self, stmt))?;
            if let Stmt::For { body, .. } | Stmt::If { then_body: body, .. } = stmt {
                writeln!(f, " {{")?;
                self.print_block(f, body, depth + 1)?;
                write!(f, "{indent}}}")?;
            }
            if let Stmt::If { else_body, .. } = stmt
                && !else_body.is_empty()
            {
                writeln!(f, " else {{")?;
                self.print_block(f, else_body, depth + 1)?;
                write!(f, "{indent}}}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// A statement without its nested blocks.
pub(super) struct Heading<'a>(pub &'a Kernel, pub &'a Stmt);

impl Display for Heading<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.1 {
            Stmt::Let(value, inst) => match self.0.values.get(value.position()) {
                Some(ty) => write!(f, "{value}: {ty} = {inst}"),
                None => write!(f, "{value} = {inst}"),
            },
            Stmt::LetIndex(index, value) => write!(f, "let {index} < {} = {value}", index.extent),
            Stmt::ReadIndex(index, value) => write!(f, "read {index} < {} = {value}", index.extent),
            Stmt::Set(variable, value) => write!(f, "set {variable}, {value}"),
            Stmt::Store(address, value) => write!(f, "store {value}, {address}"),
            Stmt::For { index, start, end, .. } => write!(f, "for {index} < {} from {start} to {end}", index.extent),
            Stmt::If { condition, .. } => write!(f, "if {condition}"),
            Stmt::Matrix(step) => write!(f, "matrix {step}"),
            Stmt::Barrier => write!(f, "barrier"),
            Stmt::Transpose(array) => write!(f, "transpose {array}"),
            Stmt::Prefetch(array, offset) => write!(f, "prefetch {array}[{offset}]"),
        }
    }
}

impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(value) => write!(f, "const {value}"),
            Self::FromIndex(value) => write!(f, "index {value}"),
            Self::Resumed => write!(f, "resumed"),
            Self::Test(guard) => write!(f, "test {guard}"),
            Self::Load(address) => write!(f, "load {address}"),
            Self::LoadWord(array, offset, parts) => write!(f, "load_word {parts} {array}[{offset}]"),
            Self::Lookup { array, start, entries, position } => {
                write!(f, "lookup {entries} {array}[{start}], {position}")
            }
            Self::Dot(op, a, b, sum) => write!(f, "dot {op} {a}, {b}, {sum}"),
            Self::LoadHalf(array, offset) => write!(f, "load_half {array}[{offset}]"),
            Self::Widen(pair, word, addend) => write!(f, "widen {pair} {word}, {addend}"),
            Self::Zip(half, bytes, a, b) => write!(f, "zip {half} {bytes} {a}, {b}"),
            Self::Get(variable) => write!(f, "get {variable}"),
            Self::Unary(op, a) => write!(f, "{op} {a}"),
            Self::Binary(op, a, b) => write!(f, "{op} {a}, {b}"),
            Self::Compare(op, a, b) => write!(f, "{op} {a}, {b}"),
            Self::Select(a, b, c) => write!(f, "select {a}, {b}, {c}"),
            Self::Fma(a, b, c) => write!(f, "fma {a}, {b}, {c}"),
            Self::Convert(a) => write!(f, "convert {a}"),
            Self::Bitcast(a) => write!(f, "bitcast {a}"),
            Self::Splat(a) => write!(f, "splat {a}"),
            Self::Horizontal(op, a) => write!(f, "horizontal {op} {a}"),
            Self::Compress(a, b) => write!(f, "compress {a}, {b}"),
            Self::Lane(a, lane) => write!(f, "extract {lane} {a}"),
            Self::Join(scalars) => {
                write!(f, "join ({})", scalars.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Pack(a) => write!(f, "pack {a}"),
            Self::Across(op, a, threads) => write!(f, "across {threads} {op} {a}"),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.array, self.offset)?;
        if self.guard.is_always() { Ok(()) } else { write!(f, " where {}", self.guard) }
    }
}

impl Display for Storage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter(access) => access.fmt(f),
            Self::Private(elements) => write!(f, "private {elements}"),
            Self::Shared(elements) => write!(f, "shared {elements}"),
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { self.dtype.fmt(f) } else { write!(f, "{}x{}", self.dtype, self.lanes) }
    }
}

crate::display_ids!(Value = "%", Variable = "r", ArrayId = "a");
