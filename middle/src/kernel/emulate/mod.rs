//! Computes the types that a target lacks in 32-bit words.
//!
//! A value or a variable keeps its name for its first word. A parameter keeps its bytes: one of 64-bit integers
//! becomes twice as many `u32`, and a narrow one is reached through `u32` values, as [`Address`] allows.

mod half;
mod instructions;
mod pair;

use std::cell::RefCell;
use std::collections::HashMap;

use super::rewrite::rewrite;
use super::term::{Emitter, Term};
use super::{Address, Array, ArrayId, Inst, Kernel, Stmt, Storage, Type, Value, Variable, fold_masks};
use crate::{DType, Result, error};

/// Removes the integers and the 16-bit floats that `lacks` names, and folds what that leaves behind. A target
/// that lacks `u8` has no booleans in its parameters either. Math must have been expanded.
pub fn emulate_types(kernel: &mut Kernel, lacks: &dyn Fn(DType) -> bool) -> Result<()> {
    let forms = Forms { lacks };
    let is_native = |ty: &Type| forms.of(ty.dtype) == Form::Native;
    if kernel.values.iter().all(is_native) && kernel.arrays.iter().all(|&array| forms.array(array) == array) {
        return Ok(());
    }
    let original = kernel.clone();
    kernel.arrays.iter_mut().for_each(|array| *array = forms.array(*array));
    let mut names = Names { high_values: HashMap::new(), high_variables: HashMap::new(), index: kernel.last_index() };
    for (position, ty) in original.variables.iter().enumerate() {
        let word = Type { dtype: forms.word(ty.dtype), ..*ty };
        kernel.variables[position] = word;
        if forms.of(ty.dtype) == Form::Pair {
            names.high_variables.insert(Variable::new(position), Variable::new(kernel.variables.len()));
            kernel.variables.push(word);
        }
    }
    let mut refusal = None;
    rewrite(kernel, |emitter, stmt| {
        if refusal.is_none() {
            refusal = Emulator { forms, original: &original, emitter, names: &mut names }.statement(stmt).err();
        }
    });
    refusal.map_or(Ok(()), Err).map(|()| fold_masks(kernel))
}

/// How the values of a type are held.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Native,
    /// An integer of 8 or 16 bits, extended to 32 by its sign or by zeros.
    Narrow,
    /// The bits of a 16-bit float, extended by zeros.
    Half,
    /// The low and the high half of a 64-bit integer.
    Pair,
}

#[derive(Clone, Copy)]
struct Forms<'a> {
    lacks: &'a dyn Fn(DType) -> bool,
}

impl Forms<'_> {
    fn of(self, dtype: DType) -> Form {
        match dtype {
            DType::Bool | DType::I32 | DType::U32 | DType::F32 | DType::F64 => Form::Native,
            // A float's bits pass through the integer of its size.
            _ if !(self.lacks)(dtype) && !(self.lacks)(dtype.unsigned()) => Form::Native,
            DType::F16 | DType::BF16 => Form::Half,
            DType::I64 | DType::U64 => Form::Pair,
            _ => Form::Narrow,
        }
    }

    /// The type of each word that holds a value.
    fn word(self, dtype: DType) -> DType {
        match self.of(dtype) {
            Form::Native => dtype,
            Form::Narrow if dtype.is_signed() => DType::I32,
            _ => DType::U32,
        }
    }

    fn words(self, dtype: DType) -> usize {
        if self.of(dtype) == Form::Pair { 2 } else { 1 }
    }

    /// Whether several elements share a word. A kernel's own arrays give each element a whole one.
    fn is_packed(self, Array { dtype, storage }: Array) -> bool {
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        matches!(storage, Storage::Parameter(_)) && matches!(self.of(stored), Form::Narrow | Form::Half)
    }

    fn array(self, array: Array) -> Array {
        let dtype = if self.is_packed(array) { array.dtype.unsigned() } else { self.word(array.dtype) };
        let storage = match array.storage {
            Storage::Private(elements) => Storage::Private(elements * self.words(array.dtype)),
            Storage::Shared(elements) => Storage::Shared(elements * self.words(array.dtype)),
            parameter => parameter,
        };
        Array { dtype, storage }
    }
}

/// What emulation has added to the kernel.
struct Names {
    high_values: HashMap<Value, Value>,
    high_variables: HashMap<Variable, Variable>,
    /// The greatest id in use.
    index: u32,
}

/// The words of one value, the lowest first.
type Words<'a> = Vec<Term<'a>>;

struct Emulator<'a> {
    forms: Forms<'a>,
    original: &'a Kernel,
    emitter: &'a RefCell<Emitter>,
    names: &'a mut Names,
}

impl<'a> Emulator<'a> {
    fn statement(&mut self, stmt: Stmt) -> Result<()> {
        match stmt {
            Stmt::Let(value, ref inst) if self.changes(value, inst) => {
                let dtype = self.dtype(value);
                let words = self.instruction(inst, dtype).ok_or_else(|| {
                    error!("`{inst}`, which gives {dtype}, cannot be emulated in the types of this target")
                })?;
                words[0].copy_to(value);
                self.names.high_values.extend(words.get(1).map(|high| (value, high.value())));
            }
            Stmt::Set(variable, value) => {
                let words = self.variables(variable).zip(self.words(value));
                words.for_each(|(variable, word)| self.push(Stmt::Set(variable, word.value())));
            }
            Stmt::Store(address, value) => {
                let is_packed = self.is_packed(address.array);
                for (address, word) in self.addresses(&address).zip(self.words(value)) {
                    let word = if is_packed { word.into_word(DType::U32) } else { word };
                    self.push(Stmt::Store(address, word.value()));
                }
            }
            _ => self.push(stmt),
        }
        Ok(())
    }

    fn changes(&self, value: Value, inst: &Inst) -> bool {
        matches!(*inst, Inst::Load(Address { array, .. }) | Inst::Lookup { array, .. } if self.is_packed(array))
            || inst.operands().into_iter().chain([value]).any(|value| self.forms.of(self.dtype(value)) != Form::Native)
    }

    fn push(&self, stmt: Stmt) {
        self.emitter.borrow_mut().stmts.push(stmt);
    }

    fn dtype(&self, value: Value) -> DType {
        self.original.ty(value).dtype
    }

    fn is_packed(&self, array: ArrayId) -> bool {
        self.forms.is_packed(self.original.array(array))
    }

    fn words(&self, value: Value) -> Words<'a> {
        let high = self.names.high_values.get(&value).copied();
        [value].into_iter().chain(high).map(|word| Term::new(self.emitter, word)).collect()
    }

    fn variables(&self, variable: Variable) -> impl Iterator<Item = Variable> + use<> {
        [variable].into_iter().chain(self.names.high_variables.get(&variable).copied())
    }

    /// The place of each word of an element.
    fn addresses<'b>(&self, address: &'b Address) -> impl Iterator<Item = Address> + use<'b> {
        let words = self.forms.words(self.original.array(address.array).dtype);
        (0..words).map(move |word| Address { offset: address.offset * words + word, ..address.clone() })
    }
}
