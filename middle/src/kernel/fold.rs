//! Folds the masks and copies that type emulation leaves behind.

use std::collections::HashMap;

use super::rewrite::rewrite;
use super::{Address, Array, Inst, Kernel, Stmt, Type, Value};
use crate::scalar::BinaryOp;
use crate::{DType, Scalar};

/// Folds `x & 0`, `x & ~0`, `x | 0`, `x | ~0`, a mask that keeps all the bits which its operand can have, and
/// a cast to the same type. A constant may be a scalar or the same in every lane.
pub fn fold_masks(kernel: &mut Kernel) {
    let (arrays, types) = (kernel.arrays.clone(), kernel.values.clone());
    let mut facts = Facts { arrays, types, constants: HashMap::new(), possible: HashMap::new() };
    let mut equals: HashMap<Value, Value> = HashMap::new();
    rewrite(kernel, |emitter, mut stmt| {
        stmt.operands_mut().into_iter().for_each(|operand| *operand = *equals.get(operand).unwrap_or(operand));
        if let Stmt::Let(value, ref inst) = stmt {
            if let Some(equal) = facts.fold(inst, facts.dtype(value)) {
                equals.insert(value, equal);
                return;
            }
            facts.learn(value, inst);
        }
        emitter.borrow_mut().stmts.push(stmt);
    });
}

struct Facts {
    arrays: Vec<Array>,
    types: Vec<Type>,
    constants: HashMap<Value, u64>,
    /// The bits of each value that may be set.
    possible: HashMap<Value, u64>,
}

impl Facts {
    fn dtype(&self, value: Value) -> DType {
        self.types[value.position()].dtype
    }

    /// An operand that equals the result.
    fn fold(&self, inst: &Inst, dtype: DType) -> Option<Value> {
        match *inst {
            Inst::Convert(a) | Inst::Bitcast(a) if self.dtype(a) == dtype => Some(a),
            Inst::Binary(op, a, b) => self.fold_mask(op, a, b).or_else(|| self.fold_mask(op, b, a)),
            _ => None,
        }
    }

    fn fold_mask(&self, op: BinaryOp, x: Value, mask: Value) -> Option<Value> {
        let bits = *self.constants.get(&mask)?;
        let covers = self.possible[&x] & !bits == 0;
        match op {
            BinaryOp::And if bits == 0 => Some(mask),
            BinaryOp::And if covers => Some(x),
            BinaryOp::Or if bits == 0 => Some(x),
            BinaryOp::Or if covers => Some(mask),
            _ => None,
        }
    }

    fn learn(&mut self, value: Value, inst: &Inst) {
        let dtype = self.dtype(value);
        let constant = match *inst {
            Inst::Const(constant) => Some(constant.bits()),
            Inst::Splat(a) => self.constants.get(&a).copied(),
            _ => None,
        };
        let possible = match *inst {
            Inst::Load(Address { array, .. }) | Inst::Lookup { array, .. } => ones(self.arrays[array.position()].dtype),
            Inst::Convert(a) if dtype.is_integer() && self.extends_with_zeros(a) => self.possible[&a],
            Inst::Splat(a) | Inst::Bitcast(a) => self.possible[&a],
            Inst::Binary(BinaryOp::And, a, b) => self.possible[&a] & self.possible[&b],
            Inst::Binary(BinaryOp::Or | BinaryOp::Xor, a, b) | Inst::Select(_, a, b) => {
                self.possible[&a] | self.possible[&b]
            }
            _ => constant.unwrap_or(u64::MAX),
        };
        self.constants.extend(constant.map(|bits| (value, bits)));
        self.possible.insert(value, possible & ones(dtype));
    }

    fn extends_with_zeros(&self, value: Value) -> bool {
        let dtype = self.dtype(value);
        !dtype.is_float() && self.possible[&value] & Scalar::lowest(dtype).bits() == 0
    }
}

fn ones(dtype: DType) -> u64 {
    Scalar::from_bits(dtype, u64::MAX).bits()
}
