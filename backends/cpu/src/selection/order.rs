//! Stable sorts of a list: a short one by counting each entry's predecessors, and a long one by the bytes of its keys.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, Storage, Value, Variable};
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::{DType, Expr, Index, Scalar};

use super::list::{List, index_of};

const DIGIT_BITS: usize = 8;
const DIGITS: usize = 1 << DIGIT_BITS;

impl List {
    /// Sorts the positions by their keys, and says where they then start. The keys are lost.
    pub fn sort(&self, b: &mut Builder) -> Expr {
        let (length, half) = (self.length(b), b.splat_variable(0, 1));
        // Where the square of the length over the lanes meets the time of four passes.
        let most_counted = 32 + 10 * self.lanes;
        b.either(&Guard::new([Expr::from(most_counted) - length]), |b, is_short| match is_short {
            true => self.by_counting(b, length, half),
            false => self.by_digits(b, length, half),
        });
        index_of(b, half, 2.into()) * self.room
    }

    fn by_counting(&self, b: &mut Builder, length: Expr, half: Variable) {
        let (lane, places) = (Expr::from(Index::lane(self.lanes)), b.array(DType::I32, Storage::Private(self.lanes)));
        let highest = b.constant(Scalar::highest(self.dtype));
        self.set_key(b, length + lane, highest);
        b.repeat(length.ceil_div(self.lanes), |b, step| {
            let (first, own) = (step * self.lanes, self.key(b, self.vector(step)));
            let end = b.let_index((first + self.lanes).minimum(length), self.longest + 1);
            let before = b.splat_variable(0, self.lanes);
            let count = |b: &mut Builder, [start, end]: [Expr; 2], was_before: Option<bool>| {
                b.for_range(start, end, self.longest, |b, at| {
                    let other = self.key(b, at);
                    let [less, no_more] = [CompareOp::Less, CompareOp::LessEqual].map(|op| b.compare(op, other, own));
                    let precedes = match was_before {
                        Some(was_before) => [less, no_more][usize::from(was_before)],
                        None => {
                            let [at, own] = [at, first + lane].map(|at| b.index_value(at, DType::I32));
                            let was_before = b.compare(CompareOp::Less, at, own);
                            let wins_tie = b.binary(BinaryOp::And, was_before, no_more);
                            b.binary(BinaryOp::Or, less, wins_tie)
                        }
                    };
                    let precedes = b.convert(precedes, DType::I32);
                    b.update(before, BinaryOp::Add, precedes);
                });
            };
            count(b, [Expr::ZERO, first], Some(true));
            count(b, [first, end], None);
            count(b, [end, length], Some(false));
            let before = b.get(before);
            b.store(places, lane, &Guard::ALWAYS, before);
            b.for_range(first, end, self.longest, |b, at| {
                let (place, position) = (b.load(places, at - first, &Guard::ALWAYS), self.position(b, at));
                let place = b.read_index(place, self.longest);
                self.set_position(b, self.room + place, position);
            });
        });
        let second = b.constant(1);
        b.set(half, second);
    }

    /// From the lowest byte of each key's distance from the least, up to the highest that any has.
    fn by_digits(&self, b: &mut Builder, length: Expr, half: Variable) {
        let [least, greatest] = self.extremes(b, length);
        let (range, zero) = (b.binary(BinaryOp::Sub, greatest, least), b.constant(Scalar::zero(self.dtype)));
        let (places, one) = (b.array(DType::I32, Storage::Private(DIGITS)), b.constant(1));
        b.repeat((self.dtype.bits() as usize / DIGIT_BITS).into(), |b, pass| {
            let shift = b.index_value(pass * DIGIT_BITS, self.dtype);
            let left = b.binary(BinaryOp::ShiftRight, range, shift);
            let differ = b.compare(CompareOp::NotEqual, left, zero);
            // Gives the count of a key's digit, which it then raises.
            let next_place = |b: &mut Builder, key: Value| {
                let distance = b.binary(BinaryOp::Sub, key, least);
                let high = b.binary(BinaryOp::ShiftRight, distance, shift);
                let digit = b.convert(high, DType::U8);
                let digit = b.read_index(digit, DIGITS.into());
                let place = b.load(places, digit, &Guard::ALWAYS);
                let next = b.binary(BinaryOp::Add, place, one);
                b.store(places, digit, &Guard::ALWAYS, next);
                place
            };
            let distribute = |b: &mut Builder| {
                let from = index_of(b, half, 2.into()) * self.room;
                let none = b.constant(0);
                b.repeat(DIGITS.into(), |b, digit| b.store(places, digit, &Guard::ALWAYS, none));
                b.repeat(length, |b, at| {
                    let key = self.key(b, from + at);
                    next_place(b, key);
                });
                counts_to_starts(b, places);
                b.repeat(length, |b, at| {
                    let entry = self.entry(b, from + at);
                    let place = next_place(b, entry.key);
                    let to = self.room - from + b.read_index(place, self.longest);
                    self.set_key(b, to, entry.key);
                    self.set_position(b, to, entry.position);
                });
                b.update(half, BinaryOp::Xor, one);
            };
            b.if_else(differ, distribute, |_| {});
        });
    }

    fn extremes(&self, b: &mut Builder, length: Expr) -> [Value; 2] {
        let first = self.key(b, Expr::ZERO);
        self.set_key(b, length + Index::lane(self.lanes), first);
        let first = b.widen(first, self.lanes);
        let extremes = [ReduceOp::Min, ReduceOp::Max].map(|op| (op, b.variable(first)));
        b.repeat(length.ceil_div(self.lanes), |b, step| {
            let keys = self.key(b, self.vector(step));
            extremes.iter().for_each(|&(op, extreme)| b.modify(extreme, |b, so_far| b.combine(op, so_far, keys)));
        });
        extremes.map(|(op, extreme)| {
            let lanes = b.get(extreme);
            b.horizontal(op, lanes)
        })
    }
}

fn counts_to_starts(b: &mut Builder, places: ArrayId) {
    let total = b.splat_variable(0, 1);
    b.repeat(DIGITS.into(), |b, digit| {
        let (count, start) = (b.load(places, digit, &Guard::ALWAYS), b.get(total));
        b.store(places, digit, &Guard::ALWAYS, start);
        b.update(total, BinaryOp::Add, count);
    });
}
