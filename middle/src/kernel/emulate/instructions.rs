//! Each instruction, on the words that hold its operands.

use super::pair::Pair;
use super::{Emulator, Form, Words, half};
use crate::kernel::term::Term;
use crate::kernel::{ArrayId, Inst, Value};
use crate::scalar::BinaryOp;
use crate::{DType, Scalar};

impl<'a> Emulator<'a> {
    /// The words of the result, unless the instruction has no emulation.
    pub(super) fn instruction(&mut self, inst: &Inst, dtype: DType) -> Option<Words<'a>> {
        let (form, word) = (self.forms.of(dtype), self.forms.word(dtype));
        let compute = |inst| Term::compute(self.emitter, inst, word);
        let positions = 0..self.forms.words(dtype);
        Some(match *inst {
            Inst::Const(value) => {
                let bits = if value.dtype().is_signed() { value.to_i64() as u64 } else { value.bits() };
                positions.map(|k| compute(Inst::Const(Scalar::from_bits(word, bits >> (32 * k))))).collect()
            }
            Inst::FromIndex(_) => {
                self.convert(vec![Term::compute(self.emitter, inst.clone(), DType::I32)], DType::I32, dtype)
            }
            Inst::Load(ref address) => {
                self.addresses(address).map(|place| self.read(Inst::Load(place), address.array)).collect()
            }
            Inst::Lookup { array, start, entries, position } if form == Form::Pair => {
                let position = (self.words(position)[0] << 1).value();
                let entries = (2 * entries).saturating_sub(1);
                positions.map(|k| compute(Inst::Lookup { array, start: start * 2 + k, entries, position })).collect()
            }
            Inst::Lookup { array, .. } => vec![self.read(inst.clone(), array)],
            Inst::Get(variable) => self.variables(variable).map(|variable| compute(Inst::Get(variable))).collect(),
            Inst::Splat(a) => self.words(a).into_iter().map(|word| compute(Inst::Splat(word.value()))).collect(),
            Inst::Lane(a, lane) => {
                self.words(a).into_iter().map(|word| compute(Inst::Lane(word.value(), lane))).collect()
            }
            Inst::Join(ref scalars) => {
                let join = |k: usize| Inst::Join(scalars.iter().map(|&scalar| self.words(scalar)[k].value()).collect());
                positions.map(|k| compute(join(k))).collect()
            }
            Inst::Pack(_) => vec![compute(inst.clone())],
            Inst::Select(condition, a, b) => {
                let choices = self.words(a).into_iter().zip(self.words(b));
                choices.map(|(a, b)| self.words(condition)[0].select(a, b)).collect()
            }
            Inst::Convert(a) => self.convert(self.words(a), self.dtype(a), dtype),
            Inst::Bitcast(a) if dtype.bytes() < 4 => vec![self.of_bits(self.words(a)[0].into_word(DType::U32), dtype)],
            Inst::Bitcast(a) if form == self.forms.of(self.dtype(a)) => self.words(a),
            Inst::Compare(op, a, b) if self.forms.of(self.dtype(a)) == Form::Pair => {
                vec![self.pair(a).compare(op, self.pair(b))]
            }
            Inst::Compare(op, a, b) => vec![self.number(a).compare(op, self.number(b))],
            Inst::Unary(op, a) if form == Form::Pair => self.pair(a).unary(op)?.halves(),
            Inst::Unary(op, a) => vec![self.fit(self.number(a).unary(op), dtype)],
            Inst::Binary(op, a, b) if form == Form::Pair => {
                self.names.index += u32::from(op == BinaryOp::Div);
                self.pair(a).binary(op, self.pair(b), self.names.index)?.halves()
            }
            Inst::Binary(op, a, b) => {
                use BinaryOp::{And, Max, Min, Or, ShiftRight, Xor};
                let result = self.number(a).binary(op, self.number(b));
                let fits = form == Form::Narrow && matches!(op, And | Or | Xor | Min | Max | ShiftRight);
                vec![if fits { result } else { self.fit(result, dtype) }]
            }
            Inst::Fma(a, b, c) => vec![self.fit(self.number(a).fma(self.number(b), self.number(c)), dtype)],
            Inst::Horizontal(op, a) if form != Form::Pair => {
                let lanes = self.original.ty(a).lanes;
                self.emitter.borrow_mut().lanes = lanes;
                let vector = self.number(a);
                self.emitter.borrow_mut().lanes = 1;
                vec![self.fit(Term::compute(self.emitter, Inst::Horizontal(op, vector.value()), vector.dtype()), dtype)]
            }
            _ => return None,
        })
    }

    fn read(&self, inst: Inst, array: ArrayId) -> Term<'a> {
        let dtype = self.original.array(array).dtype;
        if self.is_packed(array) {
            self.of_bits(Term::compute(self.emitter, inst, DType::U32), dtype)
        } else {
            Term::compute(self.emitter, inst, self.forms.word(dtype))
        }
    }

    /// The value whose bits are the low ones of a `u32`.
    fn of_bits(&self, bits: Term<'a>, dtype: DType) -> Term<'a> {
        match self.forms.of(dtype) {
            Form::Native => bits.word_as(dtype),
            _ => wrap(bits.bitcast(self.forms.word(dtype)), dtype),
        }
    }

    fn pair(&self, value: Value) -> Pair<'a> {
        pair(&self.words(value), self.dtype(value))
    }

    /// A value of one word, in a type that the target computes on.
    fn number(&self, value: Value) -> Term<'a> {
        let (word, dtype) = (self.words(value)[0], self.dtype(value));
        if self.forms.of(dtype) == Form::Half { half::widen(word, dtype) } else { word }
    }

    /// Rounds or wraps what was computed in a wider type.
    fn fit(&self, result: Term<'a>, dtype: DType) -> Term<'a> {
        match self.forms.of(dtype) {
            Form::Half => half::round(result, dtype),
            Form::Narrow => wrap(result, dtype),
            Form::Native | Form::Pair => result,
        }
    }

    fn convert(&self, words: Words<'a>, from: DType, to: DType) -> Words<'a> {
        let (first, at_least_32) = (words[0], |float| if float == DType::F64 { float } else { DType::F32 });
        match (self.forms.of(from), self.forms.of(to)) {
            (Form::Pair, Form::Pair) => words,
            (Form::Half, _) => self.convert(vec![half::widen(first, from)], DType::F32, to),
            (_, Form::Half) => vec![half::round(self.convert(words, from, DType::F32)[0], to)],
            (Form::Pair, _) if to == DType::Bool => vec![(first | words[1]).ne(0)],
            (Form::Pair, _) if to.is_float() => vec![pair(&words, from).to_float(at_least_32(to)).convert(to)],
            (_, Form::Pair) if from.is_float() => Pair::truncate(first.convert(at_least_32(from))).halves(),
            (_, Form::Pair) => Pair::extend(first).halves(),
            _ => vec![self.fit(first.convert(self.forms.word(to)), to)],
        }
    }
}

fn pair<'a>(words: &[Term<'a>], dtype: DType) -> Pair<'a> {
    Pair { low: words[0], high: words[1], is_signed: dtype.is_signed() }
}

/// Keeps the bits that a narrow type has, and extends them.
fn wrap(word: Term, dtype: DType) -> Term {
    let unused = 32 - dtype.bits();
    if dtype.is_signed() { word << unused >> unused } else { word & (u32::MAX >> unused) }
}
