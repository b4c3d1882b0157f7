//! A program's steps as a flat list, with the times that the memory planner gives them.

use serde::Serialize;
use tosac_middle::kernel::Access;
use tosac_middle::program::{BufferId, Dispatch, Program, Step};

use crate::DispatchProfile;

/// A box of the page's graph.
#[derive(Default, Serialize)]
pub struct Entry<'a> {
    kind: &'static str,
    name: String,
    time: usize,
    region: Option<Region>,
    reads: Vec<usize>,
    writes: Vec<usize>,
    kernel: Option<usize>,
    nodes: &'a [String],
    operations: f64,
    bytes: f64,
    seconds: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
struct Region {
    /// The position of the branch or the loop among the entries.
    opener: usize,
    part: &'static str,
}

pub struct Timeline<'a> {
    pub entries: Vec<Entry<'a>>,
    /// When the outputs are read.
    pub now: usize,
    program: &'a Program,
    costs: std::slice::Iter<'a, DispatchProfile>,
    is_timed: bool,
}

impl<'a> Timeline<'a> {
    /// `costs` has an entry for each dispatch.
    pub fn new(program: &'a Program, costs: &'a [DispatchProfile], is_timed: bool) -> Self {
        let mut timeline = Self { entries: Vec::new(), now: 0, program, costs: costs.iter(), is_timed };
        let inputs = program.inputs.iter().map(|port| ("input", format!("{:?} {}", port.name, port.ty), port.buffer));
        let states = program.states.iter().map(|state| ("state", format!("{:?}", state.name), state.buffer));
        for (kind, name, buffer) in inputs.chain(states) {
            timeline.push(Entry { kind, name, writes: vec![buffer.position()], ..Entry::default() }, None);
        }
        timeline.steps(&program.steps, None);
        timeline.now += 1;
        for port in &program.outputs {
            timeline.push(reader("output", format!("{:?} {}", port.name, port.ty), port.buffer), None);
        }
        timeline
    }

    fn push(&mut self, entry: Entry<'a>, region: Option<Region>) {
        self.entries.push(Entry { time: self.now, region, ..entry });
    }

    fn steps(&mut self, steps: &[Step], region: Option<Region>) {
        for step in steps {
            self.now += 1;
            let opener = self.entries.len();
            let inside = |part| Some(Region { opener, part });
            match step {
                Step::Dispatch(dispatch) => {
                    let entry = self.dispatch(dispatch);
                    self.push(entry, region);
                }
                Step::Check(_) | Step::SetSize { .. } => {}
                Step::ReadSize { symbol, buffer } => self.push(reader("size", symbol.to_string(), *buffer), region),
                Step::If { condition, then_steps, else_steps } => {
                    self.push(reader("if", String::new(), *condition), region);
                    self.steps(then_steps, inside("then"));
                    self.steps(else_steps, inside("else"));
                }
                Step::While { test, condition, body, .. } => {
                    self.push(Entry { kind: "loop", ..Entry::default() }, region);
                    self.steps(test, inside("test"));
                    self.now += 1;
                    let opener = self.entries.len();
                    self.push(reader("while", String::new(), *condition), inside("test"));
                    self.steps(body, Some(Region { opener, part: "body" }));
                }
            }
        }
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Entry<'a> {
        let cost = self.costs.next().expect("each dispatch has a cost");
        let arguments_but = |unwanted: Access| {
            let arguments = self.program.kernel(dispatch.kernel).parameters().zip(&dispatch.arguments);
            arguments.filter(|((_, access), _)| *access != unwanted).map(|(_, buffer)| buffer.position()).collect()
        };
        Entry {
            kind: "dispatch",
            reads: arguments_but(Access::Write),
            writes: arguments_but(Access::Read),
            kernel: Some(cost.kernel),
            nodes: &cost.nodes,
            operations: cost.operations,
            bytes: cost.bytes,
            seconds: self.is_timed.then_some(cost.seconds),
            ..Entry::default()
        }
    }
}

fn reader<'a>(kind: &'static str, name: String, buffer: BufferId) -> Entry<'a> {
    Entry { kind, name, reads: vec![buffer.position()], ..Entry::default() }
}
