//! What the driver says when a caller's shapes or outputs are wrong, in the names of the model's file.

use tosac_manifest::Source;
use tosac_middle::program::{MemoryPlan, Port, Program};
use tosac_middle::{Expr, Symbol};

/// The first is empty. So is any for a failure that cannot be.
pub(super) struct Sentences {
    pub all: Vec<String>,
    /// Where those start for each axis of each input, for each dimension's range, and for each output.
    pub first_axis: usize,
    pub first_range: usize,
    pub first_output: usize,
}

impl Sentences {
    pub fn new(program: &Program, plan: &MemoryPlan) -> Self {
        let mut all = vec![String::new()];
        let mut add = |more: Vec<String>| {
            let first = all.len();
            all.extend(more);
            first
        };
        let of_output = |Port { name, buffer, .. }: &Port| match plan.worst_case(*buffer) {
            Some(_) => String::new(),
            None => format!("the size of output {name:?} has no bound: pass a null pointer, and find it in the arena"),
        };
        let of_range = |(symbol, source)| if source == Source::Data { String::new() } else { range(program, symbol) };
        let first_axis = add(axes(program).map(|(axis, extent)| mismatch(program, axis, extent)).collect());
        let first_range = add(program.dimensions().into_iter().map(of_range).collect());
        let first_output = add(program.outputs.iter().map(of_output).collect());
        Self { all, first_axis, first_range, first_output }
    }
}

/// Each axis of each input, in words, with its extent.
fn axes(program: &Program) -> impl Iterator<Item = (String, Expr)> {
    program.inputs.iter().flat_map(|Port { name, ty, .. }| {
        ty.shape.iter().enumerate().map(move |(axis, &extent)| (format!("axis {axis} of input {name:?}"), extent))
    })
}

/// Where an open extent gets its value.
fn origin(program: &Program, extent: Expr) -> String {
    let is_carried = program.carried_sizes.iter().any(|carried| extent == carried.symbol.into());
    let first = axes(program).find(|(_, own)| *own == extent).filter(|_| !is_carried);
    first.map_or_else(
        || format!("the state's dimension {:?}", extent.symbols().first().map_or("", |own| own.family())),
        |(axis, _)| axis,
    )
}

fn mismatch(program: &Program, axis: String, extent: Expr) -> String {
    match extent.as_constant() {
        Some(size) => format!("{axis} must be {size}"),
        None => Some(origin(program, extent))
            .filter(|origin| *origin != axis)
            .map_or(String::new(), |origin| format!("{axis} must equal {origin}")),
    }
}

fn range(program: &Program, symbol: Symbol) -> String {
    let range = symbol.max.map_or("or more".into(), |max| format!("to {max}"));
    format!("{} must be {} {range}", origin(program, symbol.into()), symbol.min)
}
