//! Finds the clamps that are one instruction on Cortex-M. GCC misses them in loops, where it keeps bounds in registers.

use std::collections::HashMap;

use tosac_middle::DType;
use tosac_middle::kernel::{Inst, Kernel, Stmt, Value};
use tosac_middle::scalar::BinaryOp;

pub(super) struct Saturation {
    /// The name of the macro.
    pub function: &'static str,
    pub operand: Value,
    pub bits: u32,
}

/// By the value that has been clamped to the range of a narrower integer.
pub(super) fn saturations(kernel: &Kernel) -> HashMap<Value, Saturation> {
    let (mut constants, mut raised, mut found) = (HashMap::new(), HashMap::new(), HashMap::new());
    kernel.visit(&mut |stmt| match *stmt {
        Stmt::Let(value, Inst::Const(constant)) if constant.dtype() == DType::I32 => {
            constants.insert(value, constant.to_i64());
        }
        Stmt::Let(value, Inst::Binary(BinaryOp::Max, bound, operand)) => {
            raised.extend(constants.get(&bound).map(|&least| (value, (least, operand))));
        }
        Stmt::Let(value, Inst::Binary(BinaryOp::Min, bound, inner)) if kernel.ty(value).lanes == 1 => {
            let Some((&greatest, &(least, operand))) = constants.get(&bound).zip(raised.get(&inner)) else { return };
            let function = if least == 0 { "TOSAC_SATURATE_UNSIGNED" } else { "TOSAC_SATURATE" };
            let bits = [8, 16].into_iter().find(|bits| greatest - least + 1 == 1 << bits);
            if let Some(bits) = bits.filter(|_| least == 0 || least == -greatest - 1) {
                found.insert(value, Saturation { function, operand, bits });
            }
        }
        _ => {}
    });
    found
}
