//! A kernel as one C function.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tosac_middle::expr::{Atom, Guard};
use tosac_middle::kernel::{Access, Address, ArrayId, Inst, Kernel, Stmt, Storage, Type, Value, vector_totals};
use tosac_middle::program::Usage;
use tosac_middle::{DType, Expr, Index};

use super::code::{self, Kind, Line, Source};
use super::saturation::{Saturation, saturations};
use super::{has_narrow_layer, index, inline, names, scalar, vector};
use crate::Cpu;
use crate::folder::text::comment;

const MOST_TOTALS_IN_REGISTERS: usize = 8;
/// How many nodes, and how many plans, a kernel's comment lists.
const MOST_LISTED: usize = 16;

/// The kernel's symbols, and then the extents that they broadcast to, each after its parts.
fn sizes(kernel: &Kernel) -> Vec<Atom> {
    let mut broadcasts = BTreeSet::new();
    for expression in kernel.statements().flat_map(Stmt::expressions).chain([kernel.group.extent]) {
        expression.visit_atoms(&mut |atom| {
            broadcasts.extend(matches!(atom, Atom::Broadcast(..)).then(|| (Expr::from(atom).depth(), atom)));
        });
    }
    kernel.symbols().into_iter().map(Atom::Symbol).chain(broadcasts.into_iter().map(|(_, atom)| atom)).collect()
}

/// `void name(void *const *arrays, const ptrdiff_t *sizes, ptrdiff_t begin, ptrdiff_t end)`, which runs the
/// groups `begin..end`. `arrays` follows [`Kernel::parameters`], and `sizes` follows [`Kernel::symbols`].
pub fn kernel(kernel: &Kernel, name: &str, usage: &Usage, cpu: &Cpu) -> String {
    kernel_unless_printed(kernel, name, usage, cpu, &mut HashMap::new())
}

/// As [`kernel`]. One that differs from an `earlier` one only in which sizes it is given calls that one.
pub(crate) fn kernel_unless_printed(
    kernel: &Kernel,
    name: &str,
    usage: &Usage,
    cpu: &Cpu,
    earlier: &mut HashMap<String, String>,
) -> String {
    let is_cortex_m = matches!(cpu.isa.header, tosac_cpu::Header::Dsp | tosac_cpu::Header::Helium);
    let mut printer = Printer {
        kernel,
        sizes: sizes(kernel),
        lane: Index::lane(cpu.lanes()),
        constants: HashSet::new(),
        saturations: if is_cortex_m { saturations(kernel) } else { HashMap::new() },
        is_cortex_m,
        pairs_stores: has_narrow_layer(cpu),
        selector: vector::Selector::new(kernel, cpu.isa.header == tosac_cpu::Header::Neon),
        lines: Vec::new(),
    };
    printer.declarations();
    printer.repeat(kernel.group, ["begin".into(), "end".into()], &kernel.body);
    let mut lines = printer.lines;
    let reads = code::prune(&mut lines);
    inline::inline(&mut lines, &reads, &mut HashMap::new());
    code::prune(&mut lines);

    let about = listed("Node", &usage.origins) + &listed("Plan", &usage.plans);
    let mut text = if about.is_empty() { about } else { format!("/*\n{about} */\n") };
    let heading = |name: &str| {
        format!("void {name}(void *const *arrays, const ptrdiff_t *sizes, ptrdiff_t begin, ptrdiff_t end)")
    };
    if !printer.sizes.is_empty() {
        let mut code = String::new();
        code::render(&lines, 0, &mut str::to_owned, &mut code);
        let twin = earlier.entry(code).or_insert_with(|| name.into());
        if twin != name {
            return format!(
                "{};\n{text}{} {{\n    {twin}(arrays, sizes, begin, end);\n}}\n",
                heading(twin),
                heading(name)
            );
        }
    }
    text += &format!("{} {{\n", heading(name));
    for parameter in ["arrays", "sizes", "begin", "end"] {
        if !lines.iter().any(|line| line.text.contains(parameter)) {
            text += &format!("    (void){parameter};\n");
        }
    }
    code::render(&lines, 1, &mut names::namer(kernel, usage), &mut text);
    text + "}\n"
}

/// Lines of a comment.
fn listed(label: &str, texts: &[Arc<str>]) -> String {
    let mut seen = HashSet::new();
    let distinct = texts.iter().filter(|&text| !text.is_empty() && seen.insert(text));
    let mut lines: Vec<String> = distinct.map(|text| format!(" * {label}: {}\n", comment(text))).collect();
    if lines.len() > MOST_LISTED {
        lines[MOST_LISTED - 1] = format!(" * and {} more\n", lines.len() - MOST_LISTED + 1);
        lines.truncate(MOST_LISTED);
    }
    lines.concat()
}

struct Printer<'a> {
    kernel: &'a Kernel,
    sizes: Vec<Atom>,
    lane: Index,
    constants: HashSet<Value>,
    saturations: HashMap<Value, Saturation>,
    is_cortex_m: bool,
    pairs_stores: bool,
    selector: vector::Selector<'a>,
    /// Of the block that is open.
    lines: Vec<Line>,
}

/// A whole vector that is narrowed to consecutive bytes. Two neighbours share the narrowing.
struct ByteStore<'a> {
    stmt: &'a Stmt,
    array: ArrayId,
    start: Expr,
    function: String,
    vector: String,
}

impl ByteStore<'_> {
    fn is_followed_by(&self, next: &Self, lane: Index) -> bool {
        (self.array, self.start + lane.extent, &self.function) == (next.array, next.start, &next.function)
    }
}

pub(super) fn name(value: Value) -> String {
    format!("v{}", value.0)
}

fn type_name(ty: Type) -> String {
    if ty.lanes == 1 { scalar::type_name(ty.dtype) } else { vector::type_name(ty.dtype).into() }
}

/// The type of a lane that has been copied to an array.
fn lane_type(dtype: DType) -> String {
    scalar::type_name(if dtype.bytes() < 4 { DType::I32 } else { dtype })
}

impl Printer<'_> {
    fn statement(&mut self, text: String, target: Option<String>) {
        self.lines.push(Line::new(Kind::Statement, text, target));
    }

    fn value(&mut self, ty: &str, name: String, text: String, source: Source) {
        self.lines.push(Line::new(Kind::Value(ty.into(), source), text, Some(name)));
    }

    fn nested(&mut self, inside: impl FnOnce(&mut Self)) -> Vec<Line> {
        let outer = std::mem::take(&mut self.lines);
        inside(self);
        std::mem::replace(&mut self.lines, outer)
    }

    fn braced(&mut self, heading: String, target: Option<String>, inside: impl FnOnce(&mut Self)) {
        let blocks = [self.nested(inside), Vec::new()];
        self.lines.push(Line { kind: Kind::Block, text: heading, target, blocks });
    }

    fn repeat(&mut self, index: Index, [start, end]: [String; 2], body: &[Stmt]) {
        self.braced(format!("for (ptrdiff_t {index} = {start}; {index} < {end}; {index}++)"), None, |own| {
            own.block(body)
        });
    }

    fn symbol(&self, size: Atom) -> String {
        format!("n{}", self.sizes.iter().take_while(|&&own| own != size).count())
    }

    fn expr(&self, expression: Expr) -> String {
        index::expr(expression, &|symbol| self.symbol(symbol))
    }

    fn condition(&self, guard: &Guard) -> String {
        index::condition(guard, &|symbol| self.symbol(symbol))
    }

    fn element(&self, array: ArrayId, offset: Expr) -> String {
        // Otherwise GCC keeps a pointer for each of several neighbouring elements.
        let (constant, rest) = (offset.constant_term(), offset - offset.constant_term());
        if self.is_cortex_m && constant > 0 && rest != Expr::ZERO && rest.is_nonnegative() {
            return format!("(a{} + ({}))[{constant}]", array.0, self.expr(rest));
        }
        format!("a{}[{}]", array.0, self.expr(offset))
    }

    fn declarations(&mut self) {
        let mut arguments = 0..;
        for (position, array) in self.kernel.arrays.iter().enumerate() {
            let element = scalar::type_name(array.dtype);
            let declaration = match array.storage {
                Storage::Parameter(access) => {
                    let pointer = format!("{}{element} *", if access == Access::Read { "const " } else { "" });
                    format!("{pointer}const a{position} = ({pointer})arrays[{}]", arguments.next().unwrap_or(0))
                }
                Storage::Private(count) | Storage::Shared(count) => {
                    format!("{element} a{position}[{count}] TOSAC_ALIGNED")
                }
            };
            self.statement(declaration, Some(format!("a{position}")));
        }
        for (position, size) in self.sizes.clone().into_iter().enumerate() {
            let value = match size {
                Atom::Broadcast(a, b) => format!("{0} == 1 ? {1} : {0}", self.expr(a), self.expr(b)),
                _ => format!("sizes[{position}]"),
            };
            self.value("ptrdiff_t", format!("n{position}"), value, Source::Computed);
        }
        let mut variables = Vec::from_iter(self.kernel.variables.iter().map(|&ty| type_name(ty)).zip(0..));
        // A tile's totals stay in memory. Else GCC may give them the registers that the innermost loop needs.
        let totals = vector_totals(self.kernel);
        for total in totals.iter().filter(|_| totals.len() > MOST_TOTALS_IN_REGISTERS) {
            variables[total.position()].0.insert_str(0, "volatile ");
        }
        variables.sort();
        let declare = |(ty, position)| Line::new(Kind::Variable(ty), String::new(), Some(format!("r{position}")));
        self.lines.extend(variables.into_iter().map(declare));
    }

    fn block(&mut self, block: &[Stmt]) {
        // A store that waits for its neighbour, with only values in between.
        let mut waiting: Option<ByteStore> = None;
        for stmt in block {
            let store = self.byte_store(stmt);
            match (waiting.take_if(|_| !matches!(stmt, Stmt::Let(..))), &store) {
                (Some(first), Some(second)) if first.is_followed_by(second, self.lane) => {
                    let arguments = [&self.element(first.array, first.start), &first.vector, &second.vector];
                    self.statement(
                        format!("{}_pair(&{})", first.function, arguments.map(String::as_str).join(", ")),
                        None,
                    );
                    continue;
                }
                (first, _) => first.into_iter().for_each(|first| self.stmt(first.stmt)),
            }
            if store.is_some() { waiting = store } else { self.stmt(stmt) }
        }
        waiting.into_iter().for_each(|last| self.stmt(last.stmt));
    }

    fn byte_store<'s>(&self, stmt: &'s Stmt) -> Option<ByteStore<'s>> {
        let &Stmt::Store(Address { array, offset, ref guard }, value) = stmt else { return None };
        let (ty, storage) = (self.kernel.ty(value), self.kernel.array(array).storage);
        let is_plain = guard.is_always() && storage == Storage::Parameter(Access::Write);
        if !(self.pairs_stores && is_plain && ty.lanes > 1 && matches!(ty.dtype, DType::I8 | DType::U8)) {
            return None;
        }
        let (start, _) = vector::along_lanes(offset, self.lane).filter(|&(_, step)| step == 1)?;
        let (function, vector) = self.selector.store("vi_store_u8".into(), value);
        Some(ByteStore { stmt, array, start, function, vector })
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(value, inst) => self.define(*value, inst),
            Stmt::LetIndex(index, value) => {
                self.value("ptrdiff_t", index.to_string(), self.expr(*value), Source::Computed)
            }
            Stmt::ReadIndex(index, value) => {
                self.value("ptrdiff_t", index.to_string(), format!("(ptrdiff_t){}", name(*value)), Source::Computed)
            }
            Stmt::Set(variable, value) => {
                self.statement(format!("r{} = {}", variable.0, name(*value)), Some(format!("r{}", variable.0)))
            }
            Stmt::Store(address, value) => self.store(address, *value),
            Stmt::For { index, start, end, body } => self.repeat(*index, [self.expr(*start), self.expr(*end)], body),
            Stmt::If { condition, then_body, else_body } => {
                let blocks = [then_body, else_body].map(|body| self.nested(|own| own.block(body)));
                self.lines.push(Line { kind: Kind::If, text: name(*condition), target: None, blocks });
            }
            // A group is one thread.
            Stmt::Barrier => {}
            Stmt::Matrix(_) => unreachable!("only GPU schedules use matrices"),
            Stmt::Transpose(array) => {
                self.statement(format!("vi_transpose(a{})", array.0), Some(format!("a{}", array.0)))
            }
            Stmt::Prefetch(array, offset) => {
                self.statement(format!("TOSAC_PREFETCH(a{}, {})", array.0, self.expr(*offset)), None)
            }
        }
    }

    fn define(&mut self, value: Value, inst: &Inst) {
        let (ty, result) = (self.kernel.ty(value), name(value));
        if let Some(&Saturation { function, operand, bits }) = self.saturations.get(&value) {
            return self.value("int32_t", result, format!("{function}({}, {bits})", name(operand)), Source::Computed);
        }
        if let Some(call) = self.selector.sum_of_dots(inst) {
            return self.value("int32_t", result, call, Source::Computed);
        }
        let operands = inst.operands();
        let has_vectors = operands.iter().chain([&value]).any(|&any| self.kernel.ty(any).lanes > 1);
        let direct = if has_vectors { self.vector(inst, ty.dtype) } else { Some(self.scalar(inst, ty.dtype, &name)) };
        if let Some(direct) = direct {
            let source = match inst {
                Inst::Const(_) if ty.lanes > 1 || matches!(ty.dtype, DType::I32 | DType::F32 | DType::F64) => {
                    Source::Constant
                }
                Inst::Const(_) => Source::Untyped,
                Inst::Splat(scalar) if ty.lanes > 1 && self.constants.contains(scalar) => Source::Constant,
                Inst::Get(_) => Source::Variable,
                _ => Source::Computed,
            };
            self.constants.extend(matches!(inst, Inst::Const(_)).then_some(value));
            return self.value(&type_name(ty), result, direct, source);
        }
        self.lines.push(Line::new(Kind::Variable(type_name(ty)), String::new(), Some(result.clone())));
        self.braced(String::new(), Some(result.clone()), |own| {
            let of_lane = own.spill(&operands);
            let steps = if let &Inst::Horizontal(op, vector) = inst {
                let (start, step) = (op.identity(ty.dtype), scalar::combine(op, ty.dtype, &result, &of_lane(vector)));
                vec![format!("{result} = {}", scalar::literal(start)), format!("TOSAC_EACH_LANE {result} = {step}")]
            } else {
                vec![
                    format!("{} lanes[TOSAC_LANES]", lane_type(ty.dtype)),
                    format!("TOSAC_EACH_LANE lanes[lane] = {}", own.scalar(inst, ty.dtype, &of_lane)),
                    format!("{result} = {}_load(lanes)", type_name(ty)),
                ]
            };
            steps.into_iter().for_each(|step| own.statement(step, None));
        });
    }

    /// Copies vectors to arrays, and returns how to name a value's element in a loop over the lanes.
    fn spill<'v>(&mut self, vectors: &'v [Value]) -> impl Fn(Value) -> String + use<'v> {
        let first_place = |vector: Value| vectors.iter().position(|&own| own == vector).unwrap_or(0);
        for (at, &vector) in vectors.iter().enumerate().filter(|&(at, &vector)| at == first_place(vector)) {
            let ty = self.kernel.ty(vector);
            self.statement(format!("{} operand{at}[TOSAC_LANES]", lane_type(ty.dtype)), None);
            self.statement(format!("{}_store(operand{at}, {})", type_name(ty), name(vector)), None);
        }
        move |vector| format!("operand{}[lane]", first_place(vector))
    }

    fn scalar(&self, inst: &Inst, dtype: DType, name: &dyn Fn(Value) -> String) -> String {
        let type_of = |value: Value| self.kernel.ty(value).dtype;
        match *inst {
            Inst::Const(value) => scalar::literal(value),
            Inst::FromIndex(expression) => {
                let print = if dtype.bits() == 64 { index::wide_expr } else { index::expr };
                format!("({})({})", scalar::type_name(dtype), print(expression, &|symbol| self.symbol(symbol)))
            }
            Inst::Test(ref guard) => self.condition(guard),
            Inst::Resumed => format!("{} > begin", self.kernel.group),
            Inst::Load(Address { array, offset, ref guard }) if guard.is_always() => self.element(array, offset),
            Inst::Load(Address { array, offset, ref guard }) => {
                format!("{} ? {} : 0", self.condition(guard), self.element(array, offset))
            }
            Inst::LoadWord(array, offset, parts) => {
                format!("i32_{}(&{})", self.word_load(array, parts), self.element(array, offset))
            }
            Inst::Lookup { array, start, position, .. } => {
                format!("(&{})[{}]", self.element(array, start), name(position))
            }
            Inst::Dot(op, a, b, sum) if self.is_cortex_m && op.part() == DType::I16 => {
                format!("i32_dsp_{op}({}, {}, {})", name(a), name(b), name(sum))
            }
            Inst::Widen(pair, word, addend) => format!("i32_widen_{pair}({}, {})", name(word), name(addend)),
            Inst::Dot(op, a, b, sum) => format!("i32_dot_{}({}, {}, {})", op.part(), name(a), name(b), name(sum)),
            Inst::Get(variable) => format!("r{}", variable.0),
            Inst::Unary(op, a) => scalar::unary(op, dtype, &name(a)),
            Inst::Binary(op, a, b) => scalar::binary(op, dtype, &name(a), &name(b)),
            Inst::Compare(op, a, b) => scalar::compare(op, type_of(a), &name(a), &name(b)),
            Inst::Select(condition, a, b) => format!("{} ? {} : {}", name(condition), name(a), name(b)),
            Inst::Fma(a, b, c) => format!("{dtype}_fma({}, {}, {})", name(a), name(b), name(c)),
            Inst::Convert(a) => scalar::convert(type_of(a), dtype, &name(a)),
            Inst::Bitcast(a) => scalar::bitcast(type_of(a), dtype, &name(a)),
            Inst::Splat(a) | Inst::Horizontal(_, a) | Inst::Compress(_, a) => name(a),
            Inst::Lane(..) | Inst::Join(_) | Inst::Pack(_) | Inst::Across(..) | Inst::LoadHalf(..) | Inst::Zip(..) => {
                unreachable!("`{inst}` has no scalar form in C")
            }
        }
    }

    /// The instruction as calls of the vector layer, where that has them.
    fn vector(&self, inst: &Inst, dtype: DType) -> Option<String> {
        let own = vector::type_name(dtype);
        let splat =
            |scalar: String| format!("{own}_splat({}{scalar})", if dtype == DType::U32 { "(int32_t)" } else { "" });
        let unless = |uniform: Guard, value: String| {
            if uniform.is_always() { value } else { format!("{} ? {value} : {own}_splat(0)", self.condition(&uniform)) }
        };
        match inst {
            Inst::Const(value) => Some(splat(scalar::literal(*value))),
            Inst::Get(variable) => Some(format!("r{}", variable.0)),
            Inst::FromIndex(position) => {
                let (first, step) = vector::along_lanes(*position, self.lane).filter(|_| dtype == DType::I32)?;
                Some(format!("vi_counting((int32_t)({}), {})", self.expr(first), i32::try_from(step).ok()?))
            }
            Inst::Load(address) if dtype == DType::Bool => {
                let (uniform, function, arguments) = self.contiguous("load", address, DType::U8)?;
                Some(unless(uniform, format!("vi_ne({function}({arguments}), vi_splat(0))")))
            }
            Inst::Test(guard) => {
                let (uniform, mask) = vector::split_guard(guard, self.lane, &|e| self.expr(e))?;
                Some(unless(uniform, mask.unwrap_or_else(|| splat("1".into()))))
            }
            Inst::Load(address) => {
                let (uniform, function, arguments) = self.contiguous("load", address, dtype)?;
                Some(unless(uniform, format!("{function}({arguments})")))
            }
            &Inst::LoadWord(array, offset, parts) => {
                let (first, _) = vector::along_lanes(offset, self.lane).filter(|&(_, step)| step == parts as i64)?;
                Some(format!("vi_{}(&{})", self.word_load(array, parts), self.element(array, first)))
            }
            &Inst::LoadHalf(array, offset) => Some(format!("vi_load_half(&{})", self.element(array, offset))),
            &Inst::Lookup { array, start, entries, position } => {
                let arguments = format!("&{}, {}", self.element(array, start), name(position));
                match (dtype, entries) {
                    (DType::I8 | DType::U8, 256) => {
                        Some(vector::wrapped(dtype, format!("vi_lookup_byte({arguments})")))
                    }
                    (DType::F32, 16) => Some(format!("vf_lookup_16({arguments})")),
                    (DType::I32 | DType::U32, _) => Some(format!("vi_gather({arguments})")),
                    (DType::F32, _) => Some(format!("vf_from_bits(vi_gather({arguments}))")),
                    _ => None,
                }
            }
            &Inst::Convert(halves) if dtype == DType::F32 && self.kernel.ty(halves).dtype == DType::F16 => {
                self.widening_load(halves).or_else(|| self.selector.call(inst, dtype))
            }
            _ => self.selector.call(inst, dtype),
        }
    }

    /// Loads float16 as float32 in one call, from an array that cannot have changed since.
    fn widening_load(&self, halves: Value) -> Option<String> {
        let Inst::Load(Address { array, offset, guard }) = self.selector.definition(halves)? else { return None };
        let (first, step) = vector::along_lanes(*offset, self.lane)?;
        let is_plain =
            step == 1 && guard.is_always() && self.kernel.array(*array).storage == Storage::Parameter(Access::Read);
        is_plain.then(|| format!("vf_load_f16(&{})", self.element(*array, first)))
    }

    fn word_load(&self, array: ArrayId, parts: usize) -> &'static str {
        let dtype = self.kernel.array(array).dtype;
        if parts * dtype.bytes() == 4 { "load" } else { "load_pairs" }
    }

    /// For an access that one call can make: the conditions around it, its name and its arguments.
    fn contiguous(&self, verb: &str, address: &Address, dtype: DType) -> Option<(Guard, String, String)> {
        let (first, step) = vector::along_lanes(address.offset, self.lane)?;
        let (uniform, mask) = vector::split_guard(&address.guard, self.lane, &|e| self.expr(e))?;
        let function = vector::access(verb, dtype)?;
        match mask {
            None if (2..=4).contains(&step) && verb == "load" && dtype.bytes() < 8 => {
                Some((uniform, function + "_strided", format!("&{}, {step}", self.element(address.array, first))))
            }
            _ if (2..=4).contains(&step) && dtype.bytes() == 4 => {
                let mask = mask.unwrap_or_else(|| "vm_splat(1)".into());
                Some((
                    uniform,
                    function + "_strided_masked",
                    format!("a{}, {}, {step}, {mask}", address.array.0, self.expr(first)),
                ))
            }
            _ if step != 1 => None,
            Some(_) if dtype.bytes() == 8 => None,
            Some(mask) => {
                Some((uniform, function + "_masked", format!("a{}, {}, {mask}", address.array.0, self.expr(first))))
            }
            None => Some((uniform, function, format!("&{}", self.element(address.array, first)))),
        }
    }

    fn store(&mut self, address: &Address, value: Value) {
        let ty = self.kernel.ty(value);
        let only_if =
            |guard: &Guard| if guard.is_always() { String::new() } else { format!("if ({}) ", self.condition(guard)) };
        let assignment = format!("{}{} =", only_if(&address.guard), self.element(address.array, address.offset));
        let stored = if ty.dtype == DType::Bool { DType::U8 } else { ty.dtype };
        let is_own = !matches!(self.kernel.array(address.array).storage, Storage::Parameter(_));
        let target = is_own.then(|| format!("a{}", address.array.0));
        if ty.lanes == 1 {
            self.statement(format!("{assignment} {}", name(value)), target);
        } else if let Some((uniform, function, arguments)) = self.contiguous("store", address, stored) {
            let (function, vector) = self.selector.store(function, value);
            self.statement(format!("{}{function}({arguments}, {vector})", only_if(&uniform)), target);
        } else {
            self.braced(String::new(), target, |own| {
                let element = own.spill(&[value])(value);
                own.statement(format!("TOSAC_EACH_LANE {assignment} ({}){element}", scalar::type_name(ty.dtype)), None);
            });
        }
    }
}
