//! Structured control flow.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{LoopControl, Op, SelectionControl, Word};
use tosac_middle::DType;

use super::module::{BLOCK_IS_OPEN, Level, Module};

/// A selection whose branch has begun.
///
/// It has no second one, not even an empty one: each selection with two branches in a loop doubles the time and the
/// memory that SwiftShader takes to build the shader.
#[must_use]
pub(super) struct Selection {
    merge: Word,
}

/// A loop whose body has begun.
#[must_use]
pub(super) struct Loop {
    pub counter: Word,
    next: Word,
    header: Word,
    latch: Word,
    merge: Word,
}

impl Module {
    fn begin_block(&mut self, label: Word) {
        self.label = self.builder.begin_block(Some(label)).expect("the last block has ended");
    }

    fn branch(&mut self, target: Word, then_begin: Word) {
        self.builder.branch(target).expect(BLOCK_IS_OPEN);
        self.begin_block(then_begin);
    }

    fn enter_if(&mut self, condition: Word, otherwise: Word) {
        let body = self.builder.id();
        self.builder.branch_conditional(condition, body, otherwise, []).expect(BLOCK_IS_OPEN);
        self.begin_block(body);
        self.levels.push(Level::default());
    }

    pub fn begin_if(&mut self, condition: Word) -> Selection {
        let merge = self.builder.id();
        self.push(Instruction::new(
            Op::SelectionMerge,
            None,
            None,
            vec![Operand::IdRef(merge), SelectionControl::NONE.into()],
        ));
        self.enter_if(condition, merge);
        Selection { merge }
    }

    pub fn end_if(&mut self, Selection { merge }: Selection) {
        self.levels.pop();
        self.branch(merge, merge);
    }

    /// What `build` gives where the condition holds, and zeros elsewhere.
    pub fn or_zeros(&mut self, condition: Word, ty: Word, build: impl FnOnce(&mut Self) -> Word) -> Word {
        let zeros = (self.zeros(ty), self.label);
        let selection = self.begin_if(condition);
        let built = (build(self), self.label);
        self.end_if(selection);
        self.builder.phi(ty, None, [built, zeros]).expect(BLOCK_IS_OPEN)
    }

    /// Counts from `start` up to `end`, as signed integers.
    pub fn begin_loop(&mut self, start: Word, end: Word, control: LoopControl) -> Loop {
        let [next, header, latch, merge] = [(); 4].map(|()| self.builder.id());
        let (ty, entry) = (self.ty(DType::I32), self.label);
        let before = self.builder.selected_block();
        self.branch(header, header);
        let counter = self.builder.phi(ty, None, [(start, entry), (next, latch)]).expect(BLOCK_IS_OPEN);
        let goes_on = self.op(Op::SLessThan, DType::Bool, [counter, end]);
        let targets = vec![Operand::IdRef(merge), Operand::IdRef(latch), control.into()];
        self.push(Instruction::new(Op::LoopMerge, None, None, targets));
        self.level().before_loop = before;
        self.enter_if(goes_on, merge);
        self.define_here(counter);
        Loop { counter, next, header, latch, merge }
    }

    pub fn end_loop(&mut self, Loop { counter, next, header, latch, merge }: Loop) {
        self.levels.pop();
        self.level().before_loop = None;
        self.branch(latch, latch);
        let (ty, one) = (self.ty(DType::I32), self.constant(1));
        self.builder.i_add(ty, Some(next), counter, one).expect(BLOCK_IS_OPEN);
        self.branch(header, merge);
    }
}
