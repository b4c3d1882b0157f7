//! Makes a kernel report a finite float32 that it rounds to a float16 which cannot hold it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tosac_manifest::vulkan::FLOAT16_OVERFLOW;

use super::rewrite::rewrite;
use super::term::{Emitter, Term};
use super::{Address, ArrayId, Inst, Kernel, Stmt, Type, Value, Variable};
use crate::expr::Guard;
use crate::scalar::{CompareOp, ReduceOp};
use crate::{DType, Expr};

/// The least magnitude that rounds past 65,504.
pub const BEYOND_FLOAT16: f32 = 65_520.0;

/// Each float16 that is rounded from a float32, with that.
fn roundings(kernel: &Kernel) -> HashMap<Value, Value> {
    let rounding = |(value, inst): (Value, &Inst)| match *inst {
        Inst::Convert(from) if [from, value].map(|own| kernel.ty(own).dtype) == [DType::F32, DType::F16] => {
            Some((value, from))
        }
        _ => None,
    };
    kernel.definitions().filter_map(rounding).collect()
}

/// `status` is asked for only if the kernel has such a rounding. Each thread writes it at most once, as it ends.
pub(crate) fn report_float16_overflow(kernel: &mut Kernel, status: impl FnOnce(&mut Kernel) -> ArrayId) {
    let sources = roundings(kernel);
    if sources.is_empty() {
        return;
    }
    let stored: HashSet<Value> = kernel
        .statements()
        .filter_map(|stmt| if let Stmt::Store(_, value) = stmt { Some(*value) } else { None })
        .collect();
    let (status, count) = (status(kernel), Variable::new(kernel.variables.len()));
    kernel.variables.push(Type { dtype: DType::I32, lanes: 1 });
    rewrite(kernel, |emitter, stmt| {
        match stmt {
            // A lane that is not stored may hold anything.
            Stmt::Store(ref address, value) if let Some(&source) = sources.get(&value) => {
                note_overflow(emitter, source, &address.guard, count);
            }
            Stmt::Let(value, _)
                if let Some(&source) = sources.get(&value)
                    && !stored.contains(&value) =>
            {
                note_overflow(emitter, source, &Guard::ALWAYS, count);
            }
            _ => {}
        }
        emitter.borrow_mut().stmts.push(stmt);
    });
    let mut define = |inst, dtype| {
        kernel.values.push(Type { dtype, lanes: 1 });
        let value = Value::new(kernel.values.len() - 1);
        (value, Stmt::Let(value, inst))
    };
    let (zero, first) = define(Inst::Const(0.into()), DType::I32);
    let (total, read) = define(Inst::Get(count), DType::I32);
    let (condition, test) = define(Inst::Compare(CompareOp::NotEqual, total, zero), DType::Bool);
    let (code, named) = define(Inst::Const(FLOAT16_OVERFLOW.into()), DType::I32);
    let report = Stmt::Store(Address { array: status, offset: Expr::ZERO, guard: Guard::ALWAYS }, code);
    kernel.body.splice(0..0, [first, Stmt::Set(count, zero)]);
    kernel.body.extend([read, test, Stmt::If { condition, then_body: vec![named, report], else_body: Vec::new() }]);
}

fn note_overflow(emitter: &RefCell<Emitter>, source: Value, guard: &Guard, count: Variable) {
    let magnitude = Term::new(emitter, source).abs();
    let mut overflows =
        magnitude.like(BEYOND_FLOAT16).compare(CompareOp::LessEqual, magnitude) & magnitude.lt(f32::INFINITY);
    if !guard.is_always() {
        overflows = overflows & Term::compute(emitter, Inst::Test(guard.clone()), DType::Bool);
    }
    let mut own = overflows.convert(DType::I32);
    if std::mem::replace(&mut emitter.borrow_mut().lanes, 1) > 1 {
        own = Term::compute(emitter, Inst::Horizontal(ReduceOp::Sum, own.value()), DType::I32);
    }
    let all = Term::compute(emitter, Inst::Get(count), DType::I32) | own;
    emitter.borrow_mut().stmts.push(Stmt::Set(count, all.value()));
}
