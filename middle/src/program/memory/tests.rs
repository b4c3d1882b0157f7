use std::collections::HashMap;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac_manifest::Sizes;

use super::*;
use crate::kernel::{Access, Builder, Storage};
use crate::program::{Buffer, Dispatch, KernelId, Port, StateSlot, Step, Weights};
use crate::{DType, Symbol, Tensor, TensorType};

/// Its one kernel reads two buffers and writes a third.
fn empty_program() -> Program {
    let mut builder = Builder::new(Expr::ONE, 1);
    for access in [Access::Read, Access::Read, Access::Write] {
        builder.array(DType::U8, Storage::Parameter(access));
    }
    Program { kernels: vec![builder.finish()], ..Program::default() }
}

fn add_buffer(program: &mut Program, bytes: impl Into<Expr>, role: Role) -> BufferId {
    program.buffers.push(Buffer { dtype: DType::U8, elements: bytes.into(), role });
    BufferId::new(program.buffers.len() - 1)
}

fn port(buffer: BufferId) -> Port {
    Port { name: "port".into(), ty: TensorType::new(DType::U8, [1]), buffer }
}

fn dispatch(arguments: [BufferId; 3]) -> Step {
    Step::Dispatch(Dispatch { kernel: KernelId(0), arguments: arguments.into(), origins: Vec::new(), plan: "".into() })
}

fn chain(sizes: impl IntoIterator<Item = Expr>) -> Program {
    let mut program = empty_program();
    let buffers: Vec<_> = sizes.into_iter().map(|bytes| add_buffer(&mut program, bytes, Role::Temporary)).collect();
    program.steps = buffers.windows(2).map(|pair| dispatch([pair[0], pair[0], pair[1]])).collect();
    program
}

fn length() -> Symbol {
    Symbol::new("n", 0, Some(40.into()))
}

/// Steps that read only what is `written` on every path, and sometimes write such a buffer again.
fn random_steps(program: &mut Program, written: &mut Vec<BufferId>, depth: u32, rng: &mut SmallRng) -> Vec<Step> {
    let pick = |written: &[BufferId], rng: &mut SmallRng| written[rng.random_range(0..written.len())];
    let mut steps = Vec::new();
    for _ in 0..rng.random_range(1..8) {
        let (a, b, again) = (pick(written, rng), pick(written, rng), pick(written, rng));
        let kind = rng.random_range(if depth < 3 { 0..8 } else { 2..8 });
        let mut region = |written: &mut Vec<BufferId>| random_steps(program, written, depth + 1, rng);
        steps.push(match kind {
            0 => Step::If {
                condition: a,
                then_steps: region(&mut written.clone()),
                else_steps: region(&mut written.clone()),
            },
            1 => Step::While {
                turns: None,
                test: region(written),
                condition: written[written.len() - 1],
                body: region(&mut written.clone()),
            },
            2 => dispatch([a, b, again]),
            _ => {
                let n = Expr::from(length());
                let bytes =
                    [Expr::ONE, Expr::ONE, n, n * n, n / 3 + 7][rng.random_range(0..5)] * rng.random_range(1..300);
                written.push(add_buffer(program, bytes, Role::Temporary));
                dispatch([a, b, written[written.len() - 1]])
            }
        });
    }
    steps
}

/// Follows a program, and keeps track of which buffers still hold what was written to them.
struct Simulation {
    ranges: Vec<Range<u64>>,
    intact: Vec<bool>,
}

impl Simulation {
    fn new(program: &Program, n: i64, packing: Packing) -> Self {
        let plan = plan_memory(program, 64, packing).unwrap();
        let offsets = plan.arena_layout().offsets(&Sizes::from([("n".into(), n)])).unwrap();
        assert!(offsets.bytes <= plan.arena_bytes().unwrap());
        let range = |(buffer, place): (&Buffer, &Place)| {
            let start = match *place {
                Place::Fixed(offset) => offset,
                Place::Slot(slot) => offsets.slots[slot],
                Place::Weights(_) | Place::Growing(_) => unreachable!("these programs have neither"),
            };
            let end = start + buffer.bytes().evaluate(&HashMap::from([(length(), n)])).unwrap() as u64;
            assert!(start % 64 == 0 && end <= offsets.bytes);
            start..end
        };
        Self {
            ranges: program.buffers.iter().zip(&plan.places).map(range).collect(),
            intact: vec![false; plan.places.len()],
        }
    }

    fn write(&mut self, buffer: BufferId) {
        let own = &self.ranges[buffer.position()];
        for (other, intact) in self.ranges.iter().zip(&mut self.intact) {
            *intact &= own.start.max(other.start) >= own.end.min(other.end);
        }
        self.intact[buffer.position()] = true;
    }

    fn read(&self, buffer: BufferId) {
        assert!(self.intact[buffer.position()], "{buffer:?} was overwritten while it was live");
    }

    fn follow(&mut self, steps: &[Step], rng: &mut SmallRng) {
        for step in steps {
            match step {
                Step::Dispatch(Dispatch { arguments, .. }) => {
                    self.write(arguments[2]);
                    arguments.iter().for_each(|&buffer| self.read(buffer));
                }
                Step::If { condition, then_steps, else_steps } => {
                    self.read(*condition);
                    self.follow(if rng.random() { then_steps } else { else_steps }, rng);
                }
                Step::While { test, condition, body, .. } => {
                    for turns_left in (0..rng.random_range(1..4)).rev() {
                        self.follow(test, rng);
                        self.read(*condition);
                        self.follow(if turns_left > 0 { body } else { &[] }, rng);
                    }
                }
                Step::Check(_) | Step::ReadSize { .. } | Step::SetSize { .. } => {
                    unreachable!("these programs have none")
                }
            }
        }
    }
}

#[test]
fn live_buffers_never_overlap() {
    for seed in 0..300 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let mut program = empty_program();
        let (input, state) = (add_buffer(&mut program, 100, Role::Input), add_buffer(&mut program, 70, Role::State));
        let mut written = vec![input, state];
        program.steps = random_steps(&mut program, &mut written, 0, rng);
        let output = written[rng.random_range(0..written.len())];
        (program.inputs, program.outputs) = (vec![port(input)], vec![port(output)]);
        let mut simulation =
            Simulation::new(&program, rng.random_range(0..=40), [Packing::Tight, Packing::Centred][seed as usize % 2]);
        simulation.write(state);
        for _ in 0..2 {
            simulation.write(input);
            simulation.follow(&program.steps, rng);
            simulation.read(output);
            simulation.read(state);
        }
    }
}

#[test]
fn very_many_live_buffers_stay_apart() {
    let mut program = chain((0..400).map(|size| Expr::from(64 + size)));
    program.inputs = vec![port(BufferId(0))];
    program.outputs = (0..400).step_by(2).map(BufferId).map(port).collect();
    let mut simulation = Simulation::new(&program, 0, Packing::Centred);
    simulation.write(BufferId(0));
    simulation.follow(&program.steps, &mut SmallRng::seed_from_u64(0));
    program.outputs.iter().for_each(|output| simulation.read(output.buffer));
}

#[test]
fn a_chain_needs_only_its_largest_neighbours() {
    let plan = plan_memory(&chain([640, 1280, 64, 1024, 256].map(Expr::from)), 64, Packing::Tight).unwrap();
    assert_eq!(plan.arena_bytes(), Some(640 + 1280));
}

#[test]
fn centred_buffers_take_turns_around_two_middles() {
    let plan = plan_memory(&chain([640, 1280, 128, 1024, 256].map(Expr::from)), 64, Packing::Centred).unwrap();
    assert_eq!(plan.places, [1280, 0, 1536, 128, 1472].map(Place::Fixed));
}

#[test]
fn a_long_open_chain_takes_turns_in_two_slots() {
    let n = Expr::from(Symbol::new("n", 1, None));
    let plan = plan_memory(&chain((0..50_000).map(|step| n * [4, 16, 8, 2][step % 4])), 64, Packing::Tight).unwrap();
    assert_eq!(plan.slots, [[n * 8], [n * 16]]);
    assert_eq!(plan.arena_bytes(), None);
}

#[test]
fn sizes_from_data_take_growing_slots_and_the_bounded_ones_come_first() {
    let (free, kept) = (Symbol::new("free", 0, None), Symbol::new("kept", 0, Some(length().into())));
    let mut program = chain([length().into(), free.into(), Expr::from(kept) * 64, free.into(), Expr::from(kept) * 8]);
    program.steps.splice(0..0, [free, kept].map(|symbol| Step::SetSize { symbol, value: Expr::ONE }));
    let plan = plan_memory(&program, 64, Packing::Tight).unwrap();
    assert_eq!(
        plan.places,
        [Place::Slot(0), Place::Growing(1), Place::Growing(0), Place::Growing(1), Place::Growing(0)]
    );
    assert_eq!(plan.growing, GrowingSlots { bounded: vec![vec![Expr::from(length()) * 64]], unbounded: 1 });
    assert_eq!((plan.arena_start_bytes(), plan.arena_bytes()), (Some(64), None));
}

#[test]
fn the_weights_file_holds_constants_and_initial_states() {
    let mut program = empty_program();
    let bytes = |elements: &[u8]| Tensor::from_vec(vec![elements.len()], elements.to_vec()).unwrap();
    let buffer = add_buffer(&mut program, 8, Role::State);
    program.states.push(StateSlot { name: "state".into(), buffer, initial: bytes(&[9]) });
    add_buffer(&mut program, 5, Role::Constant(Weights::Dense(bytes(&[1, 2, 3, 4, 5]))));
    let second = add_buffer(&mut program, 1, Role::Constant(Weights::Dense(bytes(&[6]))));
    let (plan, mut file) = (plan_memory(&program, 4, Packing::Tight).unwrap(), Vec::new());
    plan.write_weights(&program, &mut file).unwrap();
    assert_eq!(file, [1, 2, 3, 4, 5, 0, 0, 0, 6, 0, 0, 0, 9, 0, 0, 0]);
    assert_eq!((plan.place(second), plan.initial_states[0], plan.weights_bytes), (Place::Weights(8), 12, 16));
}

#[test]
fn an_absurd_tensor_is_refused() {
    let refusal = plan_memory(&chain([Expr::from(i64::MAX)]), 64, Packing::Tight).unwrap_err();
    assert!(refusal.to_string().ends_with("over the limit of 1 TiB"));
}
