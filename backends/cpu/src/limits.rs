//! A program whose dispatches run at a processor's limits, so that timing it measures them.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Builder, Value};
use tosac_middle::program::{Buffer, BufferId, Dispatch, KernelId, Program, Role, Step};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::{DType, Expr, Index};

use crate::Cpu;

/// Divides among any likely number of threads.
const GROUPS: usize = 240;
/// In all, several times the largest cache.
const ELEMENTS_PER_GROUP: usize = 1 << 18;
/// Enough to keep two multiply-add units busy.
const CHAINS: usize = 12;
const MEMORY: BufferId = BufferId(0);

/// The program takes and gives nothing. Its dispatches fill memory, read it, and only multiply and add.
pub fn limits_program(cpu: &Cpu) -> Program {
    let offset =
        |b: &Builder, vector: Expr| b.group() * ELEMENTS_PER_GROUP + vector * cpu.lanes() + Index::lane(cpu.lanes());
    let read = |b: &mut Builder, vector: Expr| {
        let array = b.parameter(MEMORY, DType::F32, Access::ReadWrite);
        b.load(array, offset(b, vector), &Guard::ALWAYS)
    };
    let write = |b: &mut Builder, vector: Expr, value: Value| {
        let array = b.parameter(MEMORY, DType::F32, Access::ReadWrite);
        b.store(array, offset(b, vector), &Guard::ALWAYS, value);
    };
    let vectors = ELEMENTS_PER_GROUP / cpu.lanes();
    let chained = |step: &dyn Fn(&mut Builder, Expr, Value) -> Value| {
        let mut b = Builder::new(GROUPS.into(), 1);
        let starts: Vec<Value> = (0..CHAINS).map(|chain| read(&mut b, chain.into())).collect();
        let chains: Vec<_> = starts.into_iter().map(|start| b.variable(start)).collect();
        b.repeat((vectors / CHAINS).into(), |b, pass| {
            for (position, &chain) in chains.iter().enumerate() {
                b.modify(chain, |b, so_far| step(b, pass * CHAINS + position, so_far));
            }
        });
        for (position, &chain) in chains.iter().enumerate() {
            let total = b.get(chain);
            write(&mut b, position.into(), total);
        }
        b
    };

    let mut fill = Builder::new(GROUPS.into(), 1);
    let zero = fill.constant(0f32);
    fill.repeat(vectors.into(), |b, vector| write(b, vector, zero));
    let stream = chained(&|b, vector, so_far| {
        let element = read(b, vector);
        b.binary(BinaryOp::Add, so_far, element)
    });
    let multiply = chained(&|b, _, so_far| b.fma(so_far, so_far, so_far));

    let dispatch = |kernel| {
        Step::Dispatch(Dispatch {
            kernel: KernelId(kernel),
            arguments: vec![MEMORY],
            origins: Vec::new(),
            plan: "".into(),
        })
    };
    Program {
        buffers: vec![Buffer {
            dtype: DType::F32,
            elements: (GROUPS * ELEMENTS_PER_GROUP).into(),
            role: Role::Temporary,
        }],
        kernels: [fill, stream, multiply].map(Builder::finish).into(),
        steps: (0..3).map(dispatch).collect(),
        ..Program::default()
    }
}
