//! What the passes over a kernel share: replacing statements, and dropping the values that nothing reads.

use std::cell::RefCell;
use std::mem::take;

use super::term::Emitter;
use super::{Kernel, Stmt};

/// Replaces each statement by those that `replace` emits, at the statement's own number of lanes.
pub(super) fn rewrite(kernel: &mut Kernel, mut replace: impl FnMut(&RefCell<Emitter>, Stmt)) {
    let (values, variables) = (take(&mut kernel.values), take(&mut kernel.variables));
    let emitter = RefCell::new(Emitter { values, variables, lanes: 1, stmts: Vec::new() });
    rewrite_block(&emitter, &mut kernel.body, &mut replace);
    Emitter { values: kernel.values, variables: kernel.variables, .. } = emitter.into_inner();
    remove_dead_values(&mut kernel.body, &mut vec![false; kernel.values.len()]);
}

fn rewrite_block(emitter: &RefCell<Emitter>, block: &mut Vec<Stmt>, replace: &mut impl FnMut(&RefCell<Emitter>, Stmt)) {
    for mut stmt in take(block) {
        nested_blocks(&mut stmt).into_iter().for_each(|nested| rewrite_block(emitter, nested, replace));
        if let Stmt::Let(value, _) | Stmt::Set(_, value) | Stmt::Store(_, value) = stmt {
            let emitter = &mut *emitter.borrow_mut();
            emitter.lanes = emitter.values[value.position()].lanes;
        }
        replace(emitter, stmt);
        block.append(&mut emitter.borrow_mut().stmts);
    }
}

pub(super) fn nested_blocks(stmt: &mut Stmt) -> Vec<&mut Vec<Stmt>> {
    match stmt {
        Stmt::For { body, .. } => vec![body],
        Stmt::If { then_body, else_body, .. } => vec![then_body, else_body],
        _ => Vec::new(),
    }
}

fn remove_dead_values(block: &mut Vec<Stmt>, is_read: &mut [bool]) {
    block.reverse();
    block.retain_mut(|stmt| {
        if matches!(stmt, Stmt::Let(value, _) if !is_read[value.position()]) {
            return false;
        }
        nested_blocks(stmt).into_iter().for_each(|nested| remove_dead_values(nested, is_read));
        stmt.operands().into_iter().for_each(|operand| is_read[operand.position()] = true);
        true
    });
    block.reverse();
}
