//! The types of the kernel IR.
//!
//! Addresses and loop bounds are [`Expr`]s over symbols and indices. In an instruction on vectors, they may
//! mention [`Index::lane`]: that is how contiguous, broadcast, strided and masked access are all written.

use super::{Fragment, MatrixStep};
use crate::expr::Guard;
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::{DType, Expr, Index, Scalar, Symbol, id_type, named_enum};

id_type! {
    /// The result of one [`Stmt::Let`], visible in the rest of its block and in blocks nested there.
    Value
}
id_type! {
    /// A mutable register, such as an accumulator.
    Variable
}
id_type! {
    /// One of [`Kernel::arrays`].
    ArrayId
}

/// A scalar, if `lanes` is 1, or a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub lanes: usize,
}

/// The body runs once for each `group` and `thread`. Groups are independent of each other.
///
/// A kernel has no name and knows nothing of the buffers behind it, so equal kernels can be shared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub arrays: Vec<Array>,
    /// A task on a CPU, a workgroup on a GPU. Its extent is the size of the grid, which may be 0.
    pub group: Index,
    /// The position within a group. Its extent is a constant, and 1 on a CPU.
    pub thread: Index,
    /// If the kernel uses subgroups, their size: each such run of threads is one.
    pub subgroup: Option<usize>,
    pub fragments: Vec<Fragment>,
    /// By [`Value`].
    pub values: Vec<Type>,
    /// By [`Variable`].
    pub variables: Vec<Type>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    pub dtype: DType,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// The next of a dispatch's arguments. Two may share a buffer, but never an element that one writes.
    Parameter(Access),
    /// This many elements for each thread.
    Private(usize),
    /// This many elements for each group.
    Shared(usize),
}

impl Storage {
    /// What printers call an array of which they know no more.
    pub fn role(self) -> &'static str {
        match self {
            Self::Parameter(Access::Read) => "source",
            Self::Parameter(_) => "result",
            Self::Private(_) => "scratch",
            Self::Shared(_) => "shared",
        }
    }
}

named_enum! {
    Access {
        Read = "read",
        Write = "write",
        ReadWrite = "read_write",
    }
}

/// An element of an array for each lane. Lanes where the guard fails touch no memory.
///
/// An element of a `u8` or `u16` parameter may also be read as a `u32`, and written from the low bits of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub array: ArrayId,
    pub offset: Expr,
    pub guard: Guard,
}

named_enum! {
    /// The parts of the first word of a dot product. Those of the second are as wide, and signed. Sums wrap.
    DotOp {
        I16 = "i16",
        I8 = "i8",
        U8 = "u8",
        /// As `I8`, where the sum of the first two products, and of the last two, is known to fit 16 bits.
        I8Short = "i8_short",
        /// As `U8`, with the same knowledge.
        U8Short = "u8_short",
        /// The sum is a word of two float16 too, and each takes the product of its own parts.
        F16 = "f16",
        /// As `I16`, of only the first parts, or only the second. For scalars.
        I16First = "i16_first",
        I16Second = "i16_second",
        /// For four lanes. Each operand is two lines of eight signed bytes, and lane `2i + j` sums the first's line `i`
        /// times the second's line `j`.
        I8Square = "i8_square",
    }
}

named_enum! {
    /// Two of a word's four bytes, and their type.
    BytePair {
        EvenI8 = "i8_even",
        OddI8 = "i8_odd",
        EvenU8 = "u8_even",
        OddU8 = "u8_odd",
    }
}

named_enum! {
    /// Of a vector.
    Half {
        Low = "low",
        High = "high",
    }
}

impl DotOp {
    /// The type of the first word's parts.
    pub fn part(self) -> DType {
        match self {
            Self::I16 | Self::I16First | Self::I16Second => DType::I16,
            Self::F16 => DType::F16,
            Self::I8 | Self::I8Short | Self::I8Square => DType::I8,
            Self::U8 | Self::U8Short => DType::U8,
        }
    }

    /// How many parts a word has.
    pub fn parts(self) -> usize {
        4 / self.part().bytes()
    }
}

/// Computes a value. Operands have the result's number of lanes, except where noted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// The same in every lane.
    Const(Scalar),
    /// An expression's value, as an integer of the result's type.
    FromIndex(Expr),
    /// Whether a guard holds.
    Test(Guard),
    /// An `i32` that is 1 or 0. If it is 1, private arrays are as the previous group left them.
    Resumed,
    /// Gives zero where the guard fails.
    Load(Address),
    /// An `i32` whose bytes are this many consecutive elements, 2 or 4, at any alignment. Two signed
    /// bytes are extended to 16 bits each.
    LoadWord(ArrayId, Expr, usize),
    /// A vector of four `i32` whose low half is eight consecutive bytes. The high half may hold anything.
    LoadHalf(ArrayId, Expr),
    /// The element at `start + position`, where the `i32` position lies in `0..entries`.
    Lookup {
        array: ArrayId,
        start: Expr,
        entries: usize,
        position: Value,
    },
    Get(Variable),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    Compare(CompareOp, Value, Value),
    /// `(condition, if_true, if_false)`.
    Select(Value, Value, Value),
    /// `a * b + c`, rounded once or twice as the target can.
    Fma(Value, Value, Value),
    /// `(a, b, sum)`, all `i32`: adds to the sum the products of the parts of the two words.
    Dot(DotOp, Value, Value, Value),
    /// `(word, addend)`, both a scalar `i32`: extends two bytes to 16 bits each, and adds the addend's parts to them.
    Widen(BytePair, Value, Value),
    /// Takes pieces of 1, 2 or 8 bytes in turn from one half of two vectors of four `i32`.
    Zip(Half, usize, Value, Value),
    /// To the result's type, as C converts: a float truncates and must fit, an integer wraps, and
    /// anything but zero is true.
    Convert(Value),
    /// The same bits, as the result's type.
    Bitcast(Value),
    /// A scalar, in every lane.
    Splat(Value),
    /// The lanes of a vector, reduced to a scalar.
    Horizontal(ReduceOp, Value),
    /// `(condition, value)`: the lanes where the condition holds, moved to the front. The others may hold anything.
    Compress(Value, Value),
    /// One lane of a vector.
    Lane(Value, usize),
    /// The vector of these scalars.
    Join(Vec<Value>),
    /// An `i32` of the low bytes of a vector of four integers, the first lowest.
    Pack(Value),
    /// Reduces a 32-bit value over each run of this many threads within a subgroup, and gives all of them the
    /// result. Every thread of the group must take part.
    Across(ReduceOp, Value, usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    Let(Value, Inst),
    /// Names an expression, so that it is computed once. It must lie in the index's range.
    LetIndex(Index, Expr),
    /// Makes an index of a scalar integer, which must lie in the index's range wherever it is used unguarded.
    ReadIndex(Index, Value),
    Set(Variable, Value),
    Store(Address, Value),
    /// Runs with `start <= index < end`, which lies within the index's range.
    For {
        index: Index,
        start: Expr,
        end: Expr,
        body: Vec<Stmt>,
    },
    /// The condition is a scalar.
    If {
        condition: Value,
        then_body: Vec<Stmt>,
        else_body: Vec<Stmt>,
    },
    /// Waits for all threads of the group, and makes their writes to shared arrays visible.
    Barrier,
    /// A hint that this element, which may be outside the array, will be read soon.
    Prefetch(ArrayId, Expr),
    /// Transposes a private array of words, which is a square of as many vectors as each has lanes.
    Transpose(ArrayId),
    Matrix(MatrixStep),
}

impl Kernel {
    pub fn ty(&self, value: Value) -> Type {
        self.values[value.position()]
    }

    pub fn array(&self, array: ArrayId) -> Array {
        self.arrays[array.position()]
    }

    /// The arrays that a dispatch supplies, in the order of its arguments.
    pub fn parameters(&self) -> impl Iterator<Item = (ArrayId, Access)> + '_ {
        self.arrays.iter().enumerate().filter_map(|(position, array)| match array.storage {
            Storage::Parameter(access) => Some((ArrayId::new(position), access)),
            _ => None,
        })
    }

    /// All statements, outer ones first.
    pub fn statements(&self) -> impl Iterator<Item = &Stmt> {
        let mut pending: Vec<&Stmt> = self.body.iter().rev().collect();
        std::iter::from_fn(move || {
            let stmt = pending.pop()?;
            match stmt {
                Stmt::For { body, .. } => pending.extend(body.iter().rev()),
                Stmt::If { then_body, else_body, .. } => pending.extend(then_body.iter().chain(else_body).rev()),
                _ => {}
            }
            Some(stmt)
        })
    }

    pub fn visit(&self, visit: &mut impl FnMut(&Stmt)) {
        self.statements().for_each(visit);
    }

    /// Each value with its instruction, after those of its operands.
    pub fn definitions(&self) -> impl Iterator<Item = (Value, &Inst)> {
        self.statements().filter_map(|stmt| if let Stmt::Let(value, inst) = stmt { Some((*value, inst)) } else { None })
    }

    /// The greatest number that an index has.
    pub(super) fn last_index(&self) -> u32 {
        self.statements().fold(self.group.id.max(self.thread.id), |last, stmt| match stmt {
            Stmt::LetIndex(index, _) | Stmt::ReadIndex(index, _) | Stmt::For { index, .. } => last.max(index.id),
            _ => last,
        })
    }

    /// The symbols that the grid and the body mention, sorted.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = self.group.extent.symbols();
        symbols.extend(self.statements().flat_map(Stmt::expressions).flat_map(Expr::symbols));
        symbols.sort();
        symbols.dedup();
        symbols
    }
}

/// The operands of an instruction, by shared or by mutable reference.
macro_rules! operands_of {
    ($inst:expr) => {
        match $inst {
            Inst::Const(_) | Inst::Resumed | Inst::FromIndex(_) | Inst::Test(_) => Vec::new(),
            Inst::Load(_) | Inst::LoadWord(..) | Inst::LoadHalf(..) | Inst::Get(_) => Vec::new(),
            Inst::Unary(_, a) | Inst::Convert(a) | Inst::Bitcast(a) | Inst::Splat(a) | Inst::Pack(a) => vec![a],
            Inst::Horizontal(_, a) | Inst::Lane(a, _) | Inst::Across(_, a, _) => vec![a],
            Inst::Lookup { position, .. } => vec![position],
            Inst::Join(scalars) => Vec::from_iter(scalars),
            Inst::Binary(_, a, b) | Inst::Compare(_, a, b) | Inst::Compress(a, b) => vec![a, b],
            Inst::Widen(_, a, b) | Inst::Zip(_, _, a, b) => vec![a, b],
            Inst::Select(a, b, c) | Inst::Fma(a, b, c) | Inst::Dot(_, a, b, c) => vec![a, b, c],
        }
    };
}

impl Inst {
    pub fn operands(&self) -> Vec<Value> {
        operands_of!(self).into_iter().copied().collect()
    }
}

impl Stmt {
    /// The values that the statement reads, those of nested blocks aside.
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Self::Let(_, inst) => inst.operands(),
            Self::ReadIndex(_, value) | Self::Set(_, value) | Self::Store(_, value) => vec![*value],
            Self::If { condition, .. } => vec![*condition],
            Self::LetIndex(..) | Self::For { .. } | Self::Barrier | Self::Prefetch(..) => Vec::new(),
            Self::Transpose(_) | Self::Matrix(_) => Vec::new(),
        }
    }

    pub(super) fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Let(_, inst) => operands_of!(inst),
            Self::ReadIndex(_, a) | Self::Set(_, a) | Self::Store(_, a) | Self::If { condition: a, .. } => vec![a],
            Self::LetIndex(..) | Self::For { .. } | Self::Barrier | Self::Prefetch(..) => Vec::new(),
            Self::Transpose(_) | Self::Matrix(_) => Vec::new(),
        }
    }

    /// The array that the statement reaches, the offset, and how many elements it may span from there.
    pub fn place_mut(&mut self) -> Option<(&mut ArrayId, &mut Expr, i64)> {
        match self {
            Self::Let(_, Inst::Load(Address { array, offset, .. })) | Self::Store(Address { array, offset, .. }, _) => {
                Some((array, offset, 1))
            }
            Self::Let(_, Inst::LoadWord(array, offset, parts)) => Some((array, offset, *parts as i64)),
            Self::Let(_, Inst::LoadHalf(array, offset)) => Some((array, offset, 8)),
            Self::Let(_, Inst::Lookup { array, start, entries, .. }) => Some((array, start, *entries as i64)),
            Self::Prefetch(array, offset) => Some((array, offset, 0)),
            // Matrices lie in shared arrays, whose spans no pass needs.
            Self::Matrix(MatrixStep::Load(_, place) | MatrixStep::Store(_, place)) => {
                Some((&mut place.array, &mut place.offset, 0))
            }
            _ => None,
        }
    }

    /// The expressions that the statement evaluates, those of nested blocks aside.
    pub fn expressions(&self) -> Vec<Expr> {
        match self {
            Self::Let(_, Inst::Load(address)) | Self::Store(address, _) => {
                [&[address.offset], address.guard.conditions()].concat()
            }
            Self::Let(_, Inst::Test(guard)) => guard.conditions().to_vec(),
            Self::Let(_, Inst::FromIndex(e) | Inst::LoadWord(_, e, _) | Inst::Lookup { start: e, .. })
            | Self::Let(_, Inst::LoadHalf(_, e))
            | Self::LetIndex(_, e)
            | Self::Prefetch(_, e) => vec![*e],
            Self::For { start, end, .. } => vec![*start, *end],
            Self::Matrix(step) => Vec::from_iter(step.place().map(|place| place.offset)),
            _ => Vec::new(),
        }
    }
}
