//! A kernel as one C function.

use std::collections::{HashMap, HashSet};

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Address, ArrayId, Inst, Kernel, Stmt, Storage, Type, Value};
use tosac_middle::{DType, Expr, Index, Symbol};

use super::saturation::{Saturation, saturations};
use super::{index, scalar, vector};
use crate::Cpu;

/// `void name(void *const *arrays, const ptrdiff_t *sizes, ptrdiff_t begin, ptrdiff_t end)`, which runs the
/// groups `begin..end`. `arrays` follows [`Kernel::parameters`], and `sizes` follows [`Kernel::symbols`].
pub fn kernel(kernel: &Kernel, name: &str, cpu: &Cpu) -> String {
    let mut used = HashSet::new();
    kernel.visit(&mut |stmt| used.extend(stmt.operands()));
    let saturations = if cpu.is_microcontroller { saturations(kernel) } else { HashMap::new() };
    for bypassed in saturations.values().flat_map(|saturation| &saturation.bypassed) {
        used.remove(bypassed);
    }
    let mut printer = Printer {
        kernel,
        symbols: kernel.symbols(),
        lane: Index::lane(cpu.lanes),
        used,
        saturations,
        has_few_registers: cpu.is_microcontroller,
        selector: vector::Selector::new(kernel, self::name),
        text: String::new(),
        depth: 0,
    };
    let signature = format!("void {name}(void *const *arrays, const ptrdiff_t *sizes, ptrdiff_t begin, ptrdiff_t end)");
    printer.braced(&signature, |printer| {
        printer.declarations();
        let group = kernel.group;
        printer.braced(&format!("for (ptrdiff_t {group} = begin; {group} < end; {group}++)"), |printer| {
            printer.block(&kernel.body)
        });
    });
    printer.text
}

struct Printer<'a> {
    kernel: &'a Kernel,
    symbols: Vec<Symbol>,
    lane: Index,
    used: HashSet<Value>,
    saturations: HashMap<Value, Saturation>,
    has_few_registers: bool,
    selector: vector::Selector<'a>,
    text: String,
    depth: usize,
}

fn name(value: Value) -> String {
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
    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("    ", self.depth).chain([line, "\n"]));
    }

    fn braced(&mut self, heading: &str, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{heading} {{").trim_start());
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line("}");
    }

    fn symbol(&self, symbol: Symbol) -> String {
        format!("n{}", self.symbols.partition_point(|&own| own < symbol))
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
        if self.has_few_registers && constant > 0 && rest != Expr::ZERO && rest.is_nonnegative() {
            return format!("(a{} + ({}))[{constant}]", array.0, self.expr(rest));
        }
        format!("a{}[{}]", array.0, self.expr(offset))
    }

    fn declarations(&mut self) {
        let mut names = vec!["arrays".to_owned(), "sizes".to_owned()];
        let mut arguments = 0..;
        for (position, array) in self.kernel.arrays.iter().enumerate() {
            let element = scalar::type_name(array.dtype);
            self.line(&match array.storage {
                Storage::Parameter(access) => {
                    let pointer = format!("{}{element} *", if access == Access::Read { "const " } else { "" });
                    format!("{pointer}const a{position} = ({pointer})arrays[{}];", arguments.next().unwrap_or(0))
                }
                Storage::Private(count) | Storage::Shared(count) => {
                    format!("{element} a{position}[{count}] TOSAC_ALIGNED;")
                }
            });
            names.push(format!("a{position}"));
        }
        for position in 0..self.symbols.len() {
            self.line(&format!("const ptrdiff_t n{position} = sizes[{position}];"));
            names.push(format!("n{position}"));
        }
        for (position, &ty) in self.kernel.variables.iter().enumerate() {
            self.line(&format!("{} r{position};", type_name(ty)));
        }
        self.line(&names.iter().map(|name| format!("(void){name};")).collect::<Vec<_>>().join(" "));
    }

    fn block(&mut self, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(value, inst) => {
                self.define(*value, inst);
                if !self.used.contains(value) || self.selector.may_see_through(*value) {
                    self.line(&format!("(void){};", name(*value)));
                }
            }
            Stmt::LetIndex(index, value) => {
                self.line(&format!("const ptrdiff_t {index} = {}; (void){index};", self.expr(*value)))
            }
            Stmt::ReadIndex(index, value) => {
                self.line(&format!("const ptrdiff_t {index} = (ptrdiff_t){}; (void){index};", name(*value)))
            }
            Stmt::Set(variable, value) => self.line(&format!("r{} = {};", variable.0, name(*value))),
            Stmt::Store(address, value) => self.store(address, *value),
            Stmt::For { index, start, end, body } => {
                let (start, end) = (self.expr(*start), self.expr(*end));
                self.braced(&format!("for (ptrdiff_t {index} = {start}; {index} < {end}; {index}++)"), |printer| {
                    printer.block(body)
                });
            }
            Stmt::If { condition, then_body, else_body } => {
                self.braced(&format!("if ({})", name(*condition)), |printer| printer.block(then_body));
                if !else_body.is_empty() {
                    self.braced("else", |printer| printer.block(else_body));
                }
            }
            // A group is one thread.
            Stmt::Barrier => {}
            Stmt::Matrix(_) => unreachable!("only GPU schedules use matrices"),
            Stmt::Prefetch(array, offset) => {
                self.line(&format!("TOSAC_PREFETCH(a{}, {});", array.0, self.expr(*offset)))
            }
        }
    }

    fn define(&mut self, value: Value, inst: &Inst) {
        let (ty, result) = (self.kernel.ty(value), name(value));
        if let Some(&Saturation { function, operand, bits, .. }) = self.saturations.get(&value) {
            return self.line(&format!("const int32_t {result} = {function}({}, {bits});", name(operand)));
        }
        let operands = inst.operands();
        let has_vectors = operands.iter().chain([&value]).any(|&any| self.kernel.ty(any).lanes > 1);
        let direct = if has_vectors { self.vector(inst, ty.dtype) } else { Some(self.scalar(inst, ty.dtype, &name)) };
        if let Some(direct) = direct {
            return self.line(&format!("const {} {result} = {direct};", type_name(ty)));
        }
        self.line(&format!("{} {result};", type_name(ty)));
        self.braced("", |printer| {
            let of_lane = printer.spill(&operands);
            if let &Inst::Horizontal(op, vector) = inst {
                let step = scalar::combine(op, ty.dtype, &result, &of_lane(vector));
                printer.line(&format!("{result} = {};", scalar::literal(op.identity(ty.dtype))));
                return printer.line(&format!("TOSAC_EACH_LANE {result} = {step};"));
            }
            printer.line(&format!("{} lanes[TOSAC_LANES];", lane_type(ty.dtype)));
            printer.line(&format!("TOSAC_EACH_LANE lanes[lane] = {};", printer.scalar(inst, ty.dtype, &of_lane)));
            printer.line(&format!("{result} = {}_load(lanes);", type_name(ty)));
        });
    }

    /// Copies vectors to arrays, and returns how to name a value's element in a loop over the lanes.
    fn spill(&mut self, vectors: &[Value]) -> impl Fn(Value) -> String + use<> {
        for (_, &vector) in
            vectors.iter().enumerate().filter(|(position, vector)| !vectors[..*position].contains(vector))
        {
            let (ty, own) = (self.kernel.ty(vector), name(vector));
            self.line(&format!("{} {own}s[TOSAC_LANES]; {}_store({own}s, {own});", lane_type(ty.dtype), type_name(ty)));
        }
        |value| format!("{}s[lane]", name(value))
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
            Inst::Dot(op, a, b, sum) => format!("i32_dot_{}({}, {}, {})", op.part(), name(a), name(b), name(sum)),
            Inst::Get(variable) => format!("r{}", variable.0),
            Inst::Unary(op, a) => scalar::unary(op, dtype, &name(a)),
            Inst::Binary(op, a, b) => scalar::binary(op, dtype, &name(a), &name(b)),
            Inst::Compare(op, a, b) => scalar::compare(op, type_of(a), &name(a), &name(b)),
            Inst::Select(condition, a, b) => format!("{} ? {} : {}", name(condition), name(a), name(b)),
            Inst::Fma(a, b, c) => format!("{dtype}_fma({}, {}, {})", name(a), name(b), name(c)),
            Inst::Convert(a) => scalar::convert(type_of(a), dtype, &name(a)),
            Inst::Bitcast(a) => scalar::bitcast(type_of(a), dtype, &name(a)),
            Inst::Splat(a) | Inst::Horizontal(_, a) => name(a),
            Inst::Lane(..) | Inst::Join(_) | Inst::Pack(_) | Inst::Across(..) => {
                unreachable!("only GPU schedules use `{inst}`")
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
            &Inst::Lookup { array, start, entries, position } => {
                let arguments = format!("&{}, {}", self.element(array, start), name(position));
                match (dtype, entries) {
                    (DType::I8 | DType::U8, 256) => {
                        Some(vector::wrapped(dtype, format!("vi_lookup_byte({arguments})")))
                    }
                    (DType::I32 | DType::U32, _) => Some(format!("vi_gather({arguments})")),
                    (DType::F32, _) => Some(format!("vf_from_bits(vi_gather({arguments}))")),
                    _ => None,
                }
            }
            _ => self.selector.call(inst, dtype),
        }
    }

    fn word_load(&self, array: ArrayId, parts: usize) -> &'static str {
        let dtype = self.kernel.array(array).dtype;
        if parts * dtype.bytes() == 4 { "load" } else { "load_pairs" }
    }

    /// For an access that one call can make: the conditions around it, its name and its arguments.
    fn contiguous(&self, verb: &str, address: &Address, dtype: DType) -> Option<(Guard, String, String)> {
        let (first, 1) = vector::along_lanes(address.offset, self.lane)? else { return None };
        let (uniform, mask) = vector::split_guard(&address.guard, self.lane, &|e| self.expr(e))?;
        let function = vector::access(verb, dtype)?;
        match mask {
            Some(_) if dtype == DType::I64 => None,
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
        if ty.lanes == 1 {
            self.line(&format!("{assignment} {};", name(value)));
        } else if let Some((uniform, function, arguments)) = self.contiguous("store", address, ty.dtype) {
            let (function, vector) = match self.selector.saturating(value) {
                Some(vector) if !function.ends_with("masked") => (format!("vi_store_saturated_{}", ty.dtype), vector),
                _ => (function, self.selector.stored(value)),
            };
            self.line(&format!("{}{function}({arguments}, {vector});", only_if(&uniform)));
        } else {
            self.braced("", |printer| {
                let of_lane = printer.spill(&[value]);
                printer.line(&format!(
                    "TOSAC_EACH_LANE {assignment} ({}){};",
                    scalar::type_name(ty.dtype),
                    of_lane(value)
                ));
            });
        }
    }
}
