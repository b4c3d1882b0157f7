//! Lists of integer keys with their positions, which vectors filter.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Value, Variable};
use tosac_middle::scalar::{BinaryOp, CompareOp};
use tosac_middle::schedule::{ProgramBuilder, Tiling, View};
use tosac_middle::{DType, Expr, Index, Scalar, TensorType};

use crate::Cpu;

/// A filter skips this many vectors with one branch.
const VECTORS_PER_TEST: usize = 4;

/// An `i32` or an `i64` that is less for the value that sorts first. Both zeros have one key, and so has every NaN.
pub fn key(b: &mut Builder, value: Value, descending: bool) -> Value {
    let dtype = b.ty(value).dtype;
    let wide = key_type(dtype);
    let key = if dtype.is_float() {
        let (bits, zero) = (b.bitcast(value, wide), b.constant(Scalar::zero(wide)));
        let infinity = Scalar::highest(dtype).bits();
        let (all_but_sign, infinite) =
            (b.constant(Scalar::highest(wide)), b.constant(Scalar::from_bits(wide, infinity)));
        let magnitude = b.binary(BinaryOp::And, bits, all_but_sign);
        let (negated, is_negative) = (b.binary(BinaryOp::Sub, zero, magnitude), b.compare(CompareOp::Less, bits, zero));
        let (number, nan) = match descending {
            false => (b.select(is_negative, negated, magnitude), infinity as i64 + 1),
            true => (b.select(is_negative, magnitude, negated), -(infinity as i64) - 1),
        };
        let (is_nan, nan) = (b.compare(CompareOp::Less, infinite, magnitude), b.constant(Scalar::from_i64(wide, nan)));
        return b.select(is_nan, nan, number);
    } else if dtype.is_unsigned() && dtype.bytes() == wide.bytes() {
        let (bits, sign) = (b.bitcast(value, wide), b.constant(Scalar::lowest(wide)));
        b.binary(BinaryOp::Xor, bits, sign)
    } else {
        b.convert(value, wide)
    };
    let ones = b.constant(Scalar::from_i64(wide, -1));
    if descending { b.binary(BinaryOp::Xor, key, ones) } else { key }
}

fn key_type(dtype: DType) -> DType {
    if dtype.bytes() > 4 { DType::I64 } else { DType::I32 }
}

pub struct Entry {
    pub key: Value,
    pub position: Value,
}

/// Gives the entries at a position, which may mention the lane, where a guard holds.
pub type Entries<'a> = &'a dyn Fn(&mut Builder, Expr, &Guard) -> Entry;

/// Room for a list for each group of a kernel.
pub struct Scratch {
    keys: View,
    positions: View,
    longest: Expr,
    lanes: usize,
}

impl Scratch {
    pub fn new(values: DType, groups: Expr, longest: Expr, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let lanes = cpu.lanes_for(values);
        let shape = [groups, 2.into(), (longest.ceil_div(lanes) + 1) * lanes];
        let [keys, positions] =
            [key_type(values), DType::I32].map(|dtype| program.temporary(&TensorType::new(dtype, shape)));
        Self { keys, positions, longest, lanes }
    }

    /// An empty list.
    pub fn list(&self, b: &mut Builder) -> List {
        let [keys, positions] =
            [&self.keys, &self.positions].map(|view| b.parameter(view.buffer, view.dtype, Access::ReadWrite));
        let (room, all) = (self.keys.shape[2], self.keys.ty().elements());
        let start = b.let_index(b.group() * room * 2, all);
        let (length, dtype) = (b.splat_variable(0, 1), self.keys.dtype);
        List { keys, positions, start, room, longest: self.longest, length, dtype, lanes: self.lanes }
    }
}

/// Its arrays have two halves, each with a vector to spare. Entries stay in the order of their positions until sorted.
pub struct List {
    keys: ArrayId,
    positions: ArrayId,
    start: Expr,
    /// Of a half.
    pub room: Expr,
    pub longest: Expr,
    pub length: Variable,
    /// Of the keys.
    pub dtype: DType,
    pub lanes: usize,
}

impl List {
    pub fn length(&self, b: &mut Builder) -> Expr {
        index_of(b, self.length, self.longest + 1)
    }

    pub fn key(&self, b: &mut Builder, at: Expr) -> Value {
        b.load(self.keys, self.start + at, &Guard::ALWAYS)
    }

    pub fn position(&self, b: &mut Builder, at: Expr) -> Value {
        b.load(self.positions, self.start + at, &Guard::ALWAYS)
    }

    pub fn entry(&self, b: &mut Builder, at: Expr) -> Entry {
        Entry { key: self.key(b, at), position: self.position(b, at) }
    }

    pub fn set_key(&self, b: &mut Builder, at: Expr, key: Value) {
        b.store(self.keys, self.start + at, &Guard::ALWAYS, key);
    }

    pub fn set_position(&self, b: &mut Builder, at: Expr, position: Value) {
        b.store(self.positions, self.start + at, &Guard::ALWAYS, position);
    }

    /// The positions of the `step`-th vector.
    pub fn vector(&self, step: Expr) -> Expr {
        step * self.lanes + Index::lane(self.lanes)
    }

    /// Becomes the first `length` of some entries.
    pub fn take_all(&self, b: &mut Builder, length: Expr, entries: Entries) {
        Tiling::new(length, 1, self.lanes).each(b, &mut |b, tile| {
            let (at, exists) = tile.positions().remove(0);
            let Entry { key, position } = entries(b, at, &exists);
            self.set_key(b, at, key);
            self.set_position(b, at, position);
        });
        let length = b.index_value(length, DType::I32);
        b.set(self.length, length);
    }

    /// Becomes those of some entries, which may be its own, that pass a test. `grown` runs when it has gained any.
    pub fn take_passing(
        &self,
        b: &mut Builder,
        length: Expr,
        entries: Entries,
        passes: &dyn Fn(&mut Builder, Expr, &Guard) -> Value,
        grown: &dyn Fn(&mut Builder),
    ) {
        let zero = b.constant(0);
        b.set(self.length, zero);
        filter(b, length, self.lanes, passes, &|b, tile| {
            for (at, exists, passed) in tile {
                let (entry, end) = (entries(b, *at, exists), self.length(b) + Index::lane(self.lanes));
                let [key, position] = [entry.key, entry.position].map(|value| b.compress(*passed, value));
                self.set_key(b, end, key);
                self.set_position(b, end, position);
                tally(b, self.length, *passed);
            }
            grown(b);
        });
    }
}

/// Each vector's position, where it exists, and the lanes that passed.
pub type Tested = [(Expr, Guard, Value)];

/// Tests `0..length` a few vectors at a time, and calls `keep` on those of which any lane passes.
pub fn filter(
    b: &mut Builder,
    length: Expr,
    lanes: usize,
    passes: &dyn Fn(&mut Builder, Expr, &Guard) -> Value,
    keep: &dyn Fn(&mut Builder, &Tested),
) {
    Tiling::new(length, VECTORS_PER_TEST, lanes).each(b, &mut |b, tile| {
        let test = |(at, exists): (Expr, Guard)| {
            let mut passed = passes(b, at, &exists);
            if !exists.is_always() {
                let exists = b.test(&exists);
                passed = b.binary(BinaryOp::And, passed, exists);
            }
            (at, exists, passed)
        };
        let tested: Vec<_> = tile.positions().into_iter().map(test).collect();
        let either = tested[1..].iter().fold(tested[0].2, |either, next| b.binary(BinaryOp::Or, either, next.2));
        let any = any(b, either);
        b.if_else(any, |b| keep(b, &tested), |_| {});
    });
}

pub fn any(b: &mut Builder, condition: Value) -> Value {
    let (count, zero) = (b.count(condition), b.constant(0));
    b.compare(CompareOp::NotEqual, count, zero)
}

/// Adds the number of lanes where a condition holds to a scalar.
pub fn tally(b: &mut Builder, counter: Variable, condition: Value) {
    let count = b.count(condition);
    b.update(counter, BinaryOp::Add, count);
}

/// A variable's present value, which lies in `0..extent`.
pub fn index_of(b: &mut Builder, variable: Variable, extent: Expr) -> Expr {
    let value = b.get(variable);
    b.read_index(value, extent)
}
