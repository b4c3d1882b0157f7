//! Runs the expansions as the most and the least exact targets would, against `f64`.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::expand_math;
use crate::expr::Guard;
use crate::kernel::{Access, Builder, Inst, Kernel, Stmt, Storage, Value};
use crate::scalar::{BinaryOp, CompareOp, UnaryOp};
use crate::{DType, Expr};

#[derive(Clone, Copy, Debug)]
struct Target {
    fuses: bool,
    /// How many ULP are added to each rounded quotient.
    division_error: i32,
}

const TARGETS: [Target; 4] = [
    Target { fuses: true, division_error: 0 },
    Target { fuses: false, division_error: 0 },
    Target { fuses: false, division_error: 2 },
    Target { fuses: true, division_error: -2 },
];

/// Runs a scalar kernel on 32-bit values, whose loads read `arguments` and whose store gives `result`.
struct Machine<'a> {
    kernel: &'a Kernel,
    target: Target,
    arguments: [u32; 2],
    values: Vec<u32>,
    variables: Vec<u32>,
    result: u32,
}

impl<'a> Machine<'a> {
    fn new(kernel: &'a Kernel, target: Target) -> Self {
        let (values, variables) = (vec![0; kernel.values.len()], vec![0; kernel.variables.len()]);
        Self { kernel, target, arguments: [0; 2], values, variables, result: 0 }
    }

    fn call(&mut self, arguments: [u32; 2]) -> u32 {
        self.arguments = arguments;
        self.block(&self.kernel.body);
        self.result
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(value, inst) => self.values[value.position()] = self.inst(inst, self.kernel.ty(*value).dtype),
                Stmt::Set(variable, value) => self.variables[variable.position()] = self.bits(*value),
                Stmt::Store(_, value) => self.result = self.bits(*value),
                Stmt::If { condition, then_body, else_body } => {
                    self.block(if self.bits(*condition) != 0 { then_body } else { else_body });
                }
                _ => panic!("unexpected {stmt:?}"),
            }
        }
    }

    fn bits(&self, value: Value) -> u32 {
        self.values[value.position()]
    }

    fn float(&self, value: Value) -> f32 {
        f32::from_bits(self.bits(value))
    }

    fn number(&self, value: Value) -> f64 {
        match self.kernel.ty(value).dtype {
            DType::F32 => self.float(value).into(),
            DType::I32 => (self.bits(value) as i32).into(),
            _ => self.bits(value).into(),
        }
    }

    fn inst(&self, inst: &Inst, dtype: DType) -> u32 {
        match *inst {
            Inst::Const(value) => value.bits() as u32,
            Inst::Load(ref address) => self.arguments[address.offset.constant_term() as usize],
            Inst::Get(variable) => self.variables[variable.position()],
            Inst::Bitcast(a) => self.bits(a),
            Inst::Convert(a) if dtype == DType::F32 => (self.number(a) as f32).to_bits(),
            Inst::Convert(a) => self.number(a) as i32 as u32,
            Inst::Select(condition, a, b) => self.bits(if self.bits(condition) != 0 { a } else { b }),
            Inst::Unary(UnaryOp::Neg, a) => (-self.float(a)).to_bits(),
            Inst::Unary(UnaryOp::Abs, a) => self.float(a).abs().to_bits(),
            Inst::Unary(UnaryOp::Sqrt, a) => self.float(a).sqrt().to_bits(),
            Inst::Unary(UnaryOp::Floor, a) => self.float(a).floor().to_bits(),
            Inst::Compare(CompareOp::Equal, a, b) => (self.number(a) == self.number(b)).into(),
            Inst::Compare(CompareOp::NotEqual, a, b) => (self.number(a) != self.number(b)).into(),
            Inst::Compare(CompareOp::Less, a, b) => (self.number(a) < self.number(b)).into(),
            Inst::Fma(a, b, c) if self.target.fuses => self.float(a).mul_add(self.float(b), self.float(c)).to_bits(),
            Inst::Fma(a, b, c) => (self.float(a) * self.float(b) + self.float(c)).to_bits(),
            Inst::Binary(op, a, b) if dtype == DType::F32 => self.on_floats(op, self.float(a), self.float(b)).to_bits(),
            Inst::Binary(op, a, b) => on_integers(op, self.number(a) as i64, self.number(b) as i64) as u32,
            _ => panic!("unexpected {inst:?}"),
        }
    }

    fn on_floats(&self, op: BinaryOp, a: f32, b: f32) -> f32 {
        match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div if !(a / b).is_normal() => a / b,
            BinaryOp::Div => {
                // Past a power of two, the steps would be twice as long.
                let (rounded, moved) =
                    ((a / b).to_bits(), (a / b).to_bits().wrapping_add_signed(self.target.division_error));
                f32::from_bits(if moved >> 23 > (rounded - 1) >> 23 { moved >> 23 << 23 } else { moved })
            }
            BinaryOp::Min if a < b => a,
            BinaryOp::Max if a > b => a,
            BinaryOp::Min | BinaryOp::Max => b,
            _ => panic!("unexpected {op}"),
        }
    }
}

fn on_integers(op: BinaryOp, a: i64, b: i64) -> i64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft if b < 32 => a << b,
        BinaryOp::ShiftRight if b < 32 => a >> b,
        _ => panic!("unexpected {op} by {b}"),
    }
}

fn expanded(dtype: DType, build: impl FnOnce(&mut Builder, [Value; 2]) -> Value) -> Kernel {
    let mut b = Builder::new(Expr::ONE, 1);
    let [input, output] = [Access::Read, Access::Write].map(|access| b.array(dtype, Storage::Parameter(access)));
    let arguments = [0, 1].map(|offset| b.load(input, offset.into(), &Guard::ALWAYS));
    let result = build(&mut b, arguments);
    b.store(output, Expr::ZERO, &Guard::ALWAYS, result);
    let mut kernel = b.finish();
    expand_math(&mut kernel);
    kernel.verify().unwrap();
    kernel
}

fn error_in_ulp(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    let agrees = |holds: bool| if holds { 0.0 } else { f64::INFINITY };
    if rounded.is_nan() || found.is_nan() {
        return agrees(rounded.is_nan() && found.is_nan());
    }
    if found.is_sign_negative() != rounded.is_sign_negative() || rounded.is_infinite() || exact == 0.0 {
        return agrees(found.to_bits() == rounded.to_bits());
    }
    if found == 0.0 && !rounded.is_normal() {
        return 0.0;
    }
    let binade = f32::from_bits(rounded.to_bits() & 0x7f80_0000).max(f32::MIN_POSITIVE);
    (f64::from(found) - exact).abs() / (f64::from(binade) * f64::from(f32::EPSILON))
}

fn special_values() -> Vec<f32> {
    let near_quarter_turns = [std::f32::consts::PI, 4.712_389, 252.898_21, 505.796_42, 7.729_179e28];
    let edges =
        [0.0, 1e-45, f32::MIN_POSITIVE, 0.5, 1.0, 2.0, 3.0, 88.72, 88.73, 16_777_215.0, f32::MAX, f32::INFINITY];
    edges.into_iter().chain(near_quarter_turns).chain([f32::NAN]).flat_map(|x| [x, -x]).collect()
}

/// `bound` is for a target that rounds its quotients; `divides` allows for one that does not.
fn check(kernel: &Kernel, arguments: &[[f32; 2]], exact: impl Fn(f64, f64) -> f64, bound: f64, divides: bool) {
    for target in TARGETS {
        let (mut machine, slack) =
            (Machine::new(kernel, target), if divides { target.division_error.abs() } else { 0 });
        let errors = arguments.iter().map(|&[x, y]| {
            let found = f32::from_bits(machine.call([x.to_bits(), y.to_bits()]));
            (error_in_ulp(found, exact(x.into(), y.into())), x, y)
        });
        let (error, x, y) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        assert!(error <= bound + f64::from(slack), "{error} ULP at ({x:e}, {y:e}) on {target:?}");
    }
}

const SAMPLES: usize = 2_000;

fn check_unary(op: UnaryOp, exact: fn(f64) -> f64, bound: f64, divides: bool) {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut arguments = special_values();
    for _ in 0..SAMPLES {
        arguments.push(f32::from_bits(rng.random()));
        arguments.extend([1.0, 4.0, 110.0, 500.0].map(|reach: f32| rng.random_range(-reach..reach)));
    }
    let arguments: Vec<[f32; 2]> = arguments.into_iter().map(|x| [x, 0.0]).collect();
    check(&expanded(DType::F32, |b, [x, _]| b.unary(op, x)), &arguments, |x, _| exact(x), bound, divides);
}

#[test]
fn exp_and_log_keep_their_bounds() {
    check_unary(UnaryOp::Exp, libm::exp, 2.0, false);
    check_unary(UnaryOp::Log, libm::log, 2.0, false);
}

#[test]
fn activations_keep_their_bounds() {
    check_unary(UnaryOp::Sigmoid, |x| 1.0 / (1.0 + libm::exp(-x)), 3.0, true);
    check_unary(UnaryOp::Tanh, libm::tanh, 3.0, true);
    check_unary(UnaryOp::Erf, libm::erf, 3.0, false);
}

#[test]
fn sin_and_cos_keep_their_bounds() {
    check_unary(UnaryOp::Sin, libm::sin, 3.0, false);
    check_unary(UnaryOp::Cos, libm::cos, 3.0, false);
}

#[test]
fn functions_near_zero_keep_their_digits() {
    check_unary(UnaryOp::Exp2, libm::exp2, 2.0, false);
    check_unary(UnaryOp::Expm1, libm::expm1, 3.0, false);
    check_unary(UnaryOp::Log1p, libm::log1p, 2.0, true);
    check_unary(UnaryOp::Softplus, |x| x.max(0.0) + libm::log1p(libm::exp(-x.abs())), 4.0, true);
}

#[test]
fn hyperbolic_functions_keep_their_bounds() {
    check_unary(UnaryOp::Sinh, libm::sinh, 3.0, false);
    check_unary(UnaryOp::Cosh, libm::cosh, 3.0, false);
    check_unary(UnaryOp::Asinh, libm::asinh, 3.0, true);
    check_unary(UnaryOp::Acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 3.0, true);
    check_unary(UnaryOp::Atanh, libm::atanh, 3.0, true);
}

#[test]
fn tangents_and_angles_keep_their_bounds() {
    check_unary(UnaryOp::Tan, libm::tan, 4.0, true);
    check_unary(UnaryOp::Asin, libm::asin, 3.0, false);
    check_unary(UnaryOp::Acos, libm::acos, 2.0, false);
    check_unary(UnaryOp::Atan, libm::atan, 2.0, true);
    let (mut rng, specials) = (SmallRng::seed_from_u64(3), special_values());
    let mut arguments: Vec<[f32; 2]> = specials.iter().flat_map(|&y| specials.iter().map(move |&x| [y, x])).collect();
    for _ in 0..SAMPLES {
        arguments.extend([rng.random::<[u32; 2]>().map(f32::from_bits), rng.random::<[f32; 2]>().map(|x| x - 0.5)]);
    }
    check(&expanded(DType::F32, |b, [y, x]| b.binary(BinaryOp::Atan2, y, x)), &arguments, libm::atan2, 3.0, true);
}

#[test]
fn pow_keeps_its_bound() {
    let (mut rng, specials) = (SmallRng::seed_from_u64(2), special_values());
    let mut arguments: Vec<[f32; 2]> = specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y])).collect();
    for _ in 0..SAMPLES {
        for x in [f32::from_bits(rng.random()), rng.random_range(0.5..2.0), rng.random_range(-9.0..9.0)] {
            let y = rng.random_range(-100.0..88.0) / x.abs().ln();
            arguments.push([x, if x < 0.0 { y.trunc() } else { y }]);
        }
    }
    check(&expanded(DType::F32, |b, [x, y]| b.binary(BinaryOp::Pow, x, y)), &arguments, libm::pow, 16.0, false);
}

#[test]
fn fmod_is_exact_for_any_quotient() {
    let mut rng = SmallRng::seed_from_u64(4);
    let specials = [special_values(), [1, 3, 0x7f_ffff].map(f32::from_bits).into()].concat();
    let mut arguments: Vec<[f32; 2]> = specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y])).collect();
    for _ in 0..SAMPLES {
        let [x, y] = rng.random::<[u32; 2]>();
        arguments.extend([[x, y], [x, y >> 9], [x, x.wrapping_sub(y >> 4)]].map(|bits| bits.map(f32::from_bits)));
    }
    check(&expanded(DType::F32, |b, [x, y]| b.binary(BinaryOp::Fmod, x, y)), &arguments, libm::fmod, 0.0, false);
}

#[test]
fn leading_zeros_are_counted() {
    for dtype in [DType::I32, DType::U32] {
        let kernel = expanded(dtype, |b, [x, _]| b.unary(UnaryOp::Clz, x));
        for x in (0..32).flat_map(|bit| [1u32 << bit, (1 << bit) - 1, u32::MAX << bit]) {
            assert_eq!(Machine::new(&kernel, TARGETS[0]).call([x, 0]), x.leading_zeros(), "{x:#x} as {dtype}");
        }
    }
}
