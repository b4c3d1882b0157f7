//! The program as the constant tables that the driver follows. Tables compile in linear time, as code would not.

use std::collections::HashMap;

use tosac_manifest::Source;
use tosac_middle::expr::{Atom, Term};
use tosac_middle::program::{MemoryPlan, Place, Port, Program, Step};
use tosac_middle::{Expr, Result, Symbol, bail, error};

use super::Name;
use super::header::can_grow;
use super::kernels::function_name;
use super::sentences::Sentences;
use super::text::{comment, string_literal};
use super::variants::{Variant, feature_bit};
use super::weights::Stamp;
use tosac_cpu::all_features;

pub(super) fn tables(
    program: &Program,
    variants: &[Variant],
    plan: &MemoryPlan,
    stamp: Stamp,
    name: &Name,
) -> Result<String> {
    let dimensions = program.dimensions().into_iter().enumerate().map(|(at, (symbol, _))| (symbol, at)).collect();
    let mut tables = Tables { dimensions, ..Tables::default() };
    // A kernel's status counts from the first message.
    tables.messages.rows = program.faults.iter().map(|fault| string_literal(fault)).collect();
    let variant_rows = variants.iter().map(|variant| tables.add_variant(program, variant, name));
    let variant_rows = variant_rows.collect::<Result<Vec<_>>>()?;
    let sentences = Sentences::new(program, plan);
    let counts = [
        ("SLOT_COUNT", plan.slots.len()),
        ("SLOT_LIST", tables.slot_list(&plan.slots)?),
        ("BOUNDED_SLOT_COUNT", plan.growing.bounded.len()),
        ("BOUNDED_SLOT_LIST", tables.slot_list(&plan.growing.bounded)?),
        ("GROWING_BYTES_LIST", tables.growing_bytes_list(program, plan)?),
        ("FIRST_AXIS_SENTENCE", sentences.first_axis),
        ("FIRST_RANGE_SENTENCE", sentences.first_range),
        ("FIRST_OUTPUT_SENTENCE", sentences.first_output),
        ("VARIANT_COUNT", variants.len()),
        ("STATE_COUNT", program.states.len()),
        ("MESSAGE_COUNT", tables.messages.rows.len()),
        ("MOST_ARRAYS", program.kernels.iter().map(|kernel| kernel.parameters().count()).max().unwrap_or(0)),
        ("SETS_SIZES", program.all_steps().any(|step| matches!(step, Step::SetSize { .. })).into()),
        ("HAS_FOLLOWERS", (!program.leaders().is_empty()).into()),
        ("HAS_STATUS", program.status.is_some().into()),
        ("STATUS_BUFFER", program.status.map_or(0, |buffer| buffer.position())),
    ];
    let mut text = format!("/* The program that {name}.c follows, where these types are described. */\n\n");
    text.extend(counts.map(|(constant, value)| format!("enum {{ {constant} = {value} }};\n")));
    let (random_state, seed) = program.random_state().map_or((None, 0), |(state, seed)| (Some(state.buffer), seed));
    let random_state = program.states.iter().position(|state| Some(state.buffer) == random_state);
    text += &format!("enum {{ RANDOM_STATE = {} }};\n", random_state.map_or(-1, |position| position as isize));
    text += &format!("static const uint64_t weights_stamp = {:#x}u, first_seed = {seed}u;\n", stamp.0);
    text += &format!("static const size_t state_bytes = {}, fixed_bytes = {};\n\n", plan.state_bytes, plan.fixed_bytes);
    text.extend((0..program.kernels.len()).map(|at| format!("kernel_function {};\n", function_name(name, at))));
    text.extend(variants.iter().map(|variant| format!("extern const unsigned {};\n", variant.built_with(name))));
    text += &table("struct variant variants", &variant_rows);
    text += &processor_query(variants, name);
    text += &table("struct kernel kernels", &tables.kernel_rows(program, name)?);
    text += &table("struct dimension dimensions", &tables.dimension_rows(program)?);
    text += &table("struct port ports", &tables.port_rows(program, plan)?);
    text += &table("struct buffer buffers", &buffer_rows(program, plan));
    text += &table("struct state states", &state_rows(program, plan));
    text += &table("struct step steps", &tables.steps);
    text += &table("struct formula formulas", &tables.formulas.rows);
    tables.lists.push(0);
    let list_rows = tables.lists.chunks(16).map(|row| row.iter().map(usize::to_string).collect::<Vec<_>>().join(", "));
    text += &table("uint32_t lists", &list_rows.collect::<Vec<_>>());
    let sentences = sentences.all.iter().take(if can_grow(&variants[0].cpu, plan) { usize::MAX } else { 1 });
    text += &table("char *const sentences", &sentences.map(|own| string_literal(own)).collect::<Vec<_>>());
    tables.messages.rows.push("\"\"".into());
    Ok(text + &table("char *const messages", &tables.messages.rows))
}

/// Defines `processor_features`. Code that runs anywhere asks nothing of the system.
fn processor_query(variants: &[Variant], name: &Name) -> String {
    if !variants.iter().any(Variant::needs_features) {
        return "\nstatic unsigned processor_features(void) { return 0; }\n".into();
    }
    let bit = |own: &str| format!("enum {{ FEATURE_{} = {} }};\n", own.to_ascii_uppercase(), feature_bit(own));
    format!("\n{}#include \"{name}_processor.h\"\n", all_features().map(bit).collect::<String>())
}

/// C has no empty arrays, so an empty table gets a row of zeros.
fn table(declaration: &str, rows: &[String]) -> String {
    let rows = if rows.is_empty() { "{0}".into() } else { rows.join(",\n    ") };
    format!("\nstatic const {declaration}[] = {{\n    {rows}\n}};\n")
}

fn buffer_rows(program: &Program, plan: &MemoryPlan) -> Vec<String> {
    let positions = |ports: &[Port]| -> HashMap<usize, isize> {
        ports.iter().zip(0..).map(|(port, position)| (port.buffer.position(), position)).collect()
    };
    let (inputs, outputs) = (positions(&program.inputs), positions(&program.outputs));
    let row = |(buffer, place): (usize, &Place)| {
        let (place, at) = match *place {
            Place::Fixed(offset) => ("IN_ARENA", offset),
            Place::Slot(slot) => ("IN_SLOT", slot as u64),
            Place::Growing(slot) => ("IN_GROWING_SLOT", slot as u64),
            Place::Weights(offset) => ("IN_WEIGHTS", offset),
        };
        format!("{{{place}, {}, {}, {at}}}", inputs.get(&buffer).unwrap_or(&-1), outputs.get(&buffer).unwrap_or(&-1))
    };
    plan.places.iter().enumerate().map(row).collect()
}

fn state_rows(program: &Program, plan: &MemoryPlan) -> Vec<String> {
    let states = program.states.iter().zip(&plan.initial_states);
    let rows = states.map(|(state, in_weights)| {
        let Place::Fixed(in_arena) = plan.place(state.buffer) else {
            unreachable!("the planner fixes a state's place")
        };
        format!("{{{in_arena}, {in_weights}, {}}}", state.initial.bytes().len())
    });
    rows.collect()
}

/// A table in which equal rows are stored once.
#[derive(Default)]
struct Rows {
    rows: Vec<String>,
    positions: HashMap<String, usize>,
}

impl Rows {
    fn add(&mut self, row: String) -> usize {
        *self.positions.entry(row).or_insert_with_key(|row| {
            self.rows.push(row.clone());
            self.rows.len() - 1
        })
    }
}

#[derive(Default)]
struct Tables {
    dimensions: HashMap<Symbol, usize>,
    formulas: Rows,
    formula_of: HashMap<Expr, usize>,
    messages: Rows,
    lists: Vec<usize>,
    steps: Vec<String>,
    dispatches: usize,
}

impl Tables {
    fn list(&mut self, entries: impl IntoIterator<Item = usize>) -> usize {
        let start = self.lists.len();
        self.lists.extend(entries);
        start
    }

    fn dimension(&self, symbol: Symbol) -> Result<usize> {
        self.dimensions.get(&symbol).copied().ok_or_else(|| error!("nothing gives dimension {symbol} its value"))
    }

    fn constant(&mut self, value: i64) -> usize {
        // The least `int64_t` has no literal.
        self.formulas.add(format!("{{CONSTANT, 0, 0, {}}}", value.max(-i64::MAX)))
    }

    /// Joins the formulas of one or more operands with an operation.
    fn fold<T>(
        &mut self,
        operation: &str,
        operands: impl IntoIterator<Item = T>,
        formula: impl Fn(&mut Self, T) -> Result<usize>,
    ) -> Result<usize> {
        let mut all = None;
        for operand in operands {
            let right = formula(self, operand)?;
            all = Some(all.map_or(right, |left| self.formulas.add(format!("{{{operation}, {left}, {right}, 0}}"))));
        }
        all.ok_or_else(|| error!("a size has no operands"))
    }

    fn formula(&mut self, expr: Expr) -> Result<usize> {
        if let Some(&known) = self.formula_of.get(&expr) {
            return Ok(known);
        }
        let constant = Term { factors: Vec::new(), coefficient: expr.constant_term() };
        let constant = (constant.coefficient != 0 || expr.terms().is_empty()).then_some(&constant);
        let position = self.fold("ADD", expr.terms().iter().chain(constant), Self::term)?;
        self.formula_of.insert(expr, position);
        Ok(position)
    }

    fn term(&mut self, term: &Term) -> Result<usize> {
        let coefficient = (term.coefficient != 1 || term.factors.is_empty()).then_some(None);
        self.fold("MULTIPLY", term.factors.iter().map(Some).chain(coefficient), |own, factor| match factor.copied() {
            None => Ok(own.constant(term.coefficient)),
            Some(Atom::Symbol(symbol)) => {
                Ok(own.formulas.add(format!("{{DIMENSION, {}, 0, 0}}", own.dimension(symbol)?)))
            }
            Some(Atom::Div(a, b)) => own.fold("DIVIDE", [a, b], Self::formula),
            Some(Atom::Min(a, b)) => own.fold("MINIMUM", [a, b], Self::formula),
            Some(Atom::Max(a, b)) => own.fold("MAXIMUM", [a, b], Self::formula),
            Some(atom @ Atom::Broadcast(..)) => own.formula(Expr::from(atom).spelled_broadcast()),
            Some(Atom::Index(index)) => bail!("a size mentions the loop index {index}"),
        })
    }

    /// The size of each slot.
    fn slot_list(&mut self, slots: &[Vec<Expr>]) -> Result<usize> {
        let sizes = slots.iter().map(|sizes| self.fold("MAXIMUM", sizes.iter().copied(), Self::formula));
        sizes.collect::<Result<Vec<_>>>().map(|sizes| self.list(sizes))
    }

    /// By buffer, up to the last that lies in a growing slot: the size of each such one.
    fn growing_bytes_list(&mut self, program: &Program, plan: &MemoryPlan) -> Result<usize> {
        let grows = |place: &Place| matches!(place, Place::Growing(_));
        let count = plan.places.iter().rposition(grows).map_or(0, |last| last + 1);
        let placed = program.buffers.iter().zip(&plan.places).take(count);
        let sizes = placed.map(|(buffer, place)| if grows(place) { self.formula(buffer.bytes()) } else { Ok(0) });
        sizes.collect::<Result<Vec<_>>>().map(|sizes| self.list(sizes))
    }

    fn kernel_rows(&mut self, program: &Program, name: &Name) -> Result<Vec<String>> {
        let rows = program.kernels.iter().enumerate().map(|(position, kernel)| {
            let symbols = kernel.symbols().into_iter().map(|symbol| self.dimension(symbol));
            let symbols = symbols.collect::<Result<Vec<_>>>()?;
            let (function, groups) = (function_name(name, position), self.formula(kernel.group.extent)?);
            let (arrays, count) = (kernel.parameters().count(), symbols.len());
            Ok(format!("{{{function}, {groups}, {arrays}, {count}, {}}}", self.list(symbols)))
        });
        rows.collect()
    }

    fn dimension_rows(&mut self, program: &Program) -> Result<Vec<String>> {
        let leaders = program.leaders();
        let rows = program.dimensions().into_iter().map(|(symbol, source)| {
            let carried = program.carried_sizes.iter().find(|carried| carried.symbol == symbol);
            let least = if source == Source::Data { symbol.min.max(0) } else { symbol.min };
            let (initial, next) = match (carried, leaders.get(&symbol)) {
                (Some(carried), _) => (carried.initial, carried.next),
                (_, Some(&leader)) => (-1, leader.into()),
                _ => (least, Expr::ZERO),
            };
            let (source, greatest) = match source {
                Source::Input if leaders.contains_key(&symbol) => ("FOLLOWER", symbol.max),
                Source::Input => ("FROM_INPUT", symbol.max),
                Source::Carried { .. } => ("CARRIED", symbol.max),
                Source::Data => ("FROM_DATA", None),
            };
            let greatest = self.formula(greatest.unwrap_or(i64::MAX.into()))?;
            Ok(format!("{{{source}, {least}, {initial}, {greatest}, {}}}", self.formula(next)?))
        });
        rows.collect()
    }

    fn port_rows(&mut self, program: &Program, plan: &MemoryPlan) -> Result<Vec<String>> {
        let rows = program.inputs.iter().chain(&program.outputs).map(|Port { name, ty, buffer }| {
            let shape = ty.shape.iter().map(|&extent| self.formula(extent)).collect::<Result<Vec<_>>>()?;
            let (shape, bytes) = (self.list(shape), self.formula(plan.worst_case(*buffer).unwrap_or((-1).into()))?);
            let (name, element) = (string_literal(name), ty.dtype.bytes());
            Ok(format!("{{{name}, {element}, {}, {shape}, {bytes}, {}}}", ty.rank(), buffer.0))
        });
        rows.collect()
    }

    /// Adds its steps, and returns its row.
    fn add_variant(&mut self, program: &Program, variant: &Variant, name: &Name) -> Result<String> {
        let first_step = self.steps.len();
        self.dispatches = 0;
        self.add_steps(&program.steps[variant.steps.clone()])?;
        self.steps.push("{FINISH, 0, 0}".into());
        let features: u32 = variant.cpu.isa.features.keys().map(|feature| feature_bit(feature)).sum();
        let (cpu, built_with) = (string_literal(variant.cpu.isa.name), variant.built_with(name));
        Ok(format!("{{{cpu}, {features}, &{built_with}, {first_step}, {}}}", variant.first_fault))
    }

    fn add_steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let row = match step {
                Step::Dispatch(dispatch) => {
                    let buffers = dispatch.arguments.iter().map(|buffer| buffer.position());
                    let arguments = self.list([self.dispatches].into_iter().chain(buffers));
                    self.dispatches += 1;
                    let origin = comment(dispatch.origins.first().map_or("", |origin| origin));
                    format!("{{DISPATCH, {}, {arguments}}} /* {origin} */", dispatch.kernel.0)
                }
                Step::Check(check) => {
                    let message = self.messages.add(string_literal(&check.message));
                    format!("{{REQUIRE, {}, {message}}}", self.formula(check.nonnegative)?)
                }
                Step::ReadSize { symbol, buffer } => {
                    format!("{{READ_SIZE, {}, {}}}", buffer.0, self.dimension(*symbol)?)
                }
                Step::SetSize { symbol, value } => {
                    format!("{{SET_SIZE, {}, {}}}", self.formula(*value)?, self.dimension(*symbol)?)
                }
                Step::If { condition, then_steps, else_steps } => {
                    let (branch, skip) = (self.placeholder_before(then_steps)?, self.placeholder_before(else_steps)?);
                    self.steps[branch] = format!("{{JUMP_UNLESS, {}, {}}}", condition.0, skip + 1);
                    self.steps[skip] = format!("{{JUMP, 0, {}}}", self.steps.len());
                    continue;
                }
                Step::While { test, condition, body, .. } => {
                    let start = self.steps.len();
                    self.add_steps(test)?;
                    let exit = self.placeholder_before(body)?;
                    self.steps[exit] = format!("{{JUMP_UNLESS, {}, {}}}", condition.0, self.steps.len() + 1);
                    format!("{{JUMP, 0, {start}}}")
                }
            };
            self.steps.push(row);
        }
        Ok(())
    }

    /// Leaves room for a jump whose target is not known yet, adds `steps`, and returns the position of that room.
    fn placeholder_before(&mut self, steps: &[Step]) -> Result<usize> {
        let position = self.steps.len();
        self.steps.push(String::new());
        self.add_steps(steps)?;
        Ok(position)
    }
}
