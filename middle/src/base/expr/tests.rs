use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

fn symbol(name: &str) -> Expr {
    Symbol::new(name, 0, None).into()
}

fn index(id: u32, extent: impl Into<Expr>) -> Expr {
    Index::new(id, extent).into()
}

#[test]
fn estimates_leave_room_for_a_cost_models_arithmetic() {
    let n = symbol("n");
    let vast = (0..12).fold(Expr::ONE, |all, _| all * n);
    assert_eq!([n * 3, vast, -vast].map(Expr::estimate), [384, 1 << 53, -1 << 53]);
    assert_eq!([n * 3, vast, n - 128, -vast].map(Expr::typical_count), [384, i32::MAX as usize, 1, 1]);
}

#[test]
fn splitting_and_flattening_cancel() {
    let (h, w) = (symbol("h") - 2, (symbol("w") + 1) / 2);
    for (rows, columns) in [(Expr::from(5), Expr::from(7)), (h, w), (w, h)] {
        let (i, j, flat) = (index(0, rows), index(1, columns), index(2, rows * columns));
        assert_eq!((i * columns + j) / columns, i);
        assert_eq!((i * columns + j) % columns, j);
        assert_eq!(flat / columns * columns + flat % columns, flat);
    }
}

#[test]
fn ranges_see_through_divisions() {
    let n = symbol("n");
    let tile = index(0, n / 8);
    assert!((tile * 8 + 7).is_at_most(n - 1));
    assert!(!(tile * 8 + 8).is_at_most(n - 1));
    assert_eq!((index(1, 1000) % 24 / 4).upper_bound(), Some(5));
    assert_eq!(n.minimum(n + 3), n);
    assert_eq!(((n + 1) / 2 + 1) / 2, (n + 3) / 4);
}

#[test]
fn prints_with_the_usual_precedence() {
    let e = index(0, 9) * 2 - (symbol("a b") + 1) / 2 * 3 - 4;
    assert_eq!(e.to_string(), "2*i0 - 3*((\"a b\" + 1)/2) - 4");
}

/// A random expression, and its value worked out without the simplifier.
fn random(rng: &mut SmallRng, variables: &[(Expr, i64)], depth: u32) -> (Expr, i64) {
    if depth == 0 {
        let constant = rng.random_range(-6..13i64);
        return variables.get(rng.random_range(0..variables.len() + 2)).copied().unwrap_or((constant.into(), constant));
    }
    let ((a, x), (b, y)) = (random(rng, variables, depth - 1), random(rng, variables, depth - 1));
    let constant = rng.random_range(1..9i64);
    let (divisor, z) = if y > 0 && b.is_nonnegative() && rng.random() { (b, y) } else { (constant.into(), constant) };
    match rng.random_range(0..9) {
        0 => (a + b, x + y),
        1 => (a - b, x - y),
        2 => (a * b, x * y),
        3 => (a * divisor + b, x * z + y),
        4 | 5 => (a / divisor, x.div_euclid(z)),
        6 => (a % divisor, x.rem_euclid(z)),
        7 => (a.minimum(b), x.min(y)),
        _ => (a.maximum(b), x.max(y)),
    }
}

#[test]
fn simplification_and_bounds_agree_with_plain_arithmetic() {
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..20_000 {
        let (n, size) = (symbol("n"), rng.random_range(1..12));
        let variables = [
            (n, size),
            (index(0, n), rng.random_range(0..size)),
            (index(1, 4), rng.random_range(0..4)),
            (index(2, n * 3), rng.random_range(0..3 * size)),
        ];
        let (e, value) = random(&mut rng, &variables, 3);
        let known = |atom: Atom| variables.iter().find(|(v, _)| *v == atom.into()).map(|(_, x)| Expr::from(*x));
        assert_eq!(e.substitute(&known), value.into(), "{e} with {variables:?}");
        assert!(e.lower_bound().is_none_or(|low| low <= value), "{e} with {variables:?}");
        assert!(e.upper_bound().is_none_or(|high| value <= high), "{e} with {variables:?}");
    }
}
