//! Holds every target, with open sizes and with fixed ones, to the graph as it was written, run in float64.

use tosac::{Model, Module, Target, Tensor};
use tosac_middle::Result;
use tosac_middle::tosa::{Disturbance, optimize};

use super::bounded::Bounded;
use super::draw::Draw;
use super::generator::seeds;
use crate::support::{card, compiler, processor};

/// Where float32 itself strays from float64, a result may stray so many times as far.
const MARGIN: f64 = 4.0;

/// Is told its position.
type Piece<'a> = &'a dyn Fn(&mut Draw, usize) -> Result<Bounded>;

struct Drawn {
    draw: Draw,
    pieces: Vec<Bounded>,
    are_special: Vec<bool>,
}

impl Drawn {
    fn new(seed: u64, is_open: bool, count: usize, piece: Piece) -> Self {
        let mut draw = Draw::new(seed, is_open);
        let one = |position: usize| {
            let result = piece(&mut draw, position).unwrap();
            (result, std::mem::take(&mut draw.is_special))
        };
        let (pieces, are_special) = (0..count).map(one).unzip();
        Self { draw, pieces, are_special }
    }

    fn values(self) -> Module {
        self.draw.finish(&self.pieces.iter().map(|piece| piece.value).collect::<Vec<_>>())
    }

    /// Each piece's value, and then its bound.
    fn values_and_bounds(self) -> Module {
        self.draw.finish(&self.pieces.iter().flat_map(|piece| [piece.value, piece.error.unwrap()]).collect::<Vec<_>>())
    }
}

/// What is known of one element.
#[derive(Debug)]
struct Expected {
    exact: f64,
    /// With each operator rounded to float32, which may overflow, cancel or absorb.
    plain: f64,
    bound: f64,
}

impl Expected {
    fn allows(&self, got: f64) -> bool {
        let Self { exact, plain, bound } = *self;
        let is_same = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan());
        let strayed = Some(MARGIN * (plain - exact).abs()).filter(|strayed| strayed.is_finite()).unwrap_or(0.0);
        // An infinity stands for any number beyond the greatest float.
        let reached = got.clamp(f32::MIN.into(), f32::MAX.into());
        let is_near = |x: f64| is_same(got, x) || (x.is_finite() && (reached - x).abs() <= bound + strayed);
        // What an overflow becomes further on depends on the order of the work.
        let overflowed_alike = !got.is_finite() && !plain.is_finite() && !is_same(plain, exact);
        !bound.is_finite() || is_near(exact) || is_near(plain) || overflowed_alike
    }
}

fn expectations(exact: &Tensor, plain: &Tensor, bounds: &Tensor) -> Vec<Expected> {
    assert!(exact.ty() == plain.ty() && exact.ty() == bounds.ty());
    let [exact, plain, bound] = [exact, plain, bounds].map(|tensor| move |at| tensor.at(at).to_f64());
    (0..bounds.len()).map(|at| Expected { exact: exact(at), plain: plain(at), bound: bound(at) }).collect()
}

/// With a name, and whether it promises infinities and NaN.
fn targets() -> [(&'static str, Target, bool); 6] {
    [
        ("native C", processor("native"), true),
        ("x86-64-v3", processor("x86-64-v3"), true),
        ("portable C", processor("portable"), true),
        ("native Vulkan", Target::vulkan("native").unwrap(), true),
        ("a card", Target::Vulkan(card(4)), true),
        ("baseline", Target::vulkan("baseline").unwrap(), false),
    ]
}

/// The first element that is wrong.
fn fault(got: &Tensor, expected: &[Expected], keeps_special: bool) -> Option<String> {
    let is_promised = |own: &Expected| keeps_special || (own.exact.is_finite() && own.plain.is_finite());
    let mut wrong =
        (0..got.len()).filter(|&at| is_promised(&expected[at]) && !expected[at].allows(got.at(at).to_f64()));
    let at = wrong.next()?;
    let (count, ty) = (wrong.count() + 1, got.ty());
    Some(format!("{count} of {ty} are wrong; element {at} is {}, not {:?}", got.at(at), expected[at]))
}

/// Checks models of `count` pieces. Targets take turns at open and fixed sizes, which change from seed to seed.
pub fn check_bounded(count: usize, piece: impl Fn(&mut Draw, usize) -> Result<Bounded>) {
    let (mut faults, mut judged, mut all) = (Vec::new(), 0, 0);
    for seed in seeds(1) {
        println!("seed {seed}");
        let drawn = |is_open| Drawn::new(seed, is_open, count, &piece);
        let first = drawn(false);
        let (arguments, are_special) = (first.draw.arguments.clone(), first.are_special.clone());
        let modules = [first.values(), drawn(true).values()];
        let interpret = |module| Model::interpret(module).unwrap().run(&arguments).unwrap();
        let exact = interpret(drawn(false).values_and_bounds().in_float64(Disturbance::None).unwrap());
        let plain = interpret(modules[0].clone());
        let expected: Vec<_> =
            exact.chunks(2).zip(&plain).map(|(own, plain)| expectations(&own[0], plain, &own[1])).collect();
        for own in &expected {
            (judged, all) =
                (judged + own.iter().filter(|own| own.bound.is_finite()).count() * 100 / own.len(), all + 100);
        }
        for (turn, (name, target, keeps_special)) in (seed..).zip(targets()) {
            let is_open = turn % 2 == 1;
            let place = format!("seed {seed}, {name}, {} sizes", if is_open { "open" } else { "fixed" });
            let model = compiler(target).prepare(modules[usize::from(is_open)].clone());
            let outputs = model.and_then(|mut model| model.run(&arguments));
            let Ok(outputs) = outputs.map_err(|cause| faults.push(format!("{place}: {cause}"))) else { continue };
            for (position, got) in outputs.iter().enumerate().filter(|(at, _)| keeps_special || !are_special[*at]) {
                assert_eq!(got.ty(), plain[position].ty(), "{place}, piece {position}");
                if let Some(fault) = fault(got, &expected[position], keeps_special) {
                    let Drawn { draw, pieces, .. } = drawn(is_open);
                    let written = draw.finish(&[pieces[position].value]);
                    println!("{place}, piece {position}: {fault}\n{written}\n{}", optimize(written.clone()).unwrap());
                    faults.push(format!("{place}, piece {position}: {fault}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(4 * judged > 3 * all, "only {judged} of {all} results have a bound");
}

#[test]
fn only_what_float32_explains_is_allowed() {
    let allowed = |[exact, plain]: [f64; 2], got: f64| Expected { exact, plain, bound: 1e-6 }.allows(got);
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    assert!(allowed([1.0; 2], 1.0 + 5e-7) && allowed([nan; 2], nan) && allowed([1.0, 0.5], 0.7));
    assert!(allowed([1.0, infinity], nan) && allowed([1.0, infinity], 1.0));
    for (expected, got) in
        [(1.0, 1.00001), (1.0, nan), (1.0, infinity), (nan, 1.0), (infinity, nan), (infinity, -infinity)]
    {
        assert!(!allowed([expected; 2], got), "{got} for {expected}");
    }
    assert!(!allowed([1.0, 0.5], nan) && !allowed([1.0, infinity], 2.0));
}
