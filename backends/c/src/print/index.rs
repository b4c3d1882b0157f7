//! Index arithmetic, in `ptrdiff_t`. That may have 32 bits, so what is divided has 64 unless it is known to fit.

use tosac_middle::Expr;
use tosac_middle::expr::{Atom, Guard};

/// `symbol` gives the C text of a symbol or a broadcast.
pub(super) fn expr(expression: Expr, symbol: &dyn Fn(Atom) -> String) -> String {
    sum(expression, false, symbol)
}

/// For a value that need not be a position in a tensor.
pub(super) fn wide_expr(expression: Expr, symbol: &dyn Fn(Atom) -> String) -> String {
    sum(expression, !fits_32_bits(expression), symbol)
}

fn fits_32_bits(expression: Expr) -> bool {
    let fits = |bound: Option<i64>| bound.is_some_and(|bound| i32::try_from(bound).is_ok());
    matches!(expression.as_atom(), Some(Atom::Symbol(_) | Atom::Index(_) | Atom::Broadcast(..)))
        || (fits(expression.lower_bound()) && fits(expression.upper_bound()))
}

fn sum(expression: Expr, is_wide: bool, symbol: &dyn Fn(Atom) -> String) -> String {
    let mut text = String::new();
    let mut add = |coefficient: i64, factors: Vec<String>| {
        let magnitude = coefficient.unsigned_abs().min(i64::MAX as u64);
        let number = (magnitude != 1 || factors.is_empty()).then(|| magnitude.to_string());
        text += match (text.is_empty(), coefficient < 0) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        let product = number.into_iter().chain(factors.iter().cloned()).collect::<Vec<_>>().join(" * ");
        if is_wide && !factors.is_empty() && !product.starts_with("(int64_t)") {
            text += "(int64_t)";
        }
        text += &product;
    };
    for term in expression.terms() {
        add(term.coefficient, term.factors.iter().map(|&factor| atom(factor, is_wide, symbol)).collect());
    }
    if expression.constant_term() != 0 || expression.terms().is_empty() {
        add(expression.constant_term(), Vec::new());
    }
    text
}

fn atom(atom: Atom, is_wide: bool, symbol: &dyn Fn(Atom) -> String) -> String {
    let call = |function: &str, [a, b]: [Expr; 2], is_wide: bool| {
        let bits = if is_wide { "64" } else { "" };
        format!("tosac_{function}{bits}({}, {})", sum(a, is_wide, symbol), sum(b, is_wide, symbol))
    };
    match atom {
        Atom::Symbol(_) | Atom::Broadcast(..) => symbol(atom),
        Atom::Index(index) => index.to_string(),
        Atom::Div(a, b) => {
            let has_wide_parts = !fits_32_bits(a) || !fits_32_bits(b);
            let signed = if is_wide { "int64_t" } else { "ptrdiff_t" };
            // An unsigned division by a constant is one multiplication.
            if a.is_nonnegative() && b.as_constant().is_some() {
                let unsigned = if has_wide_parts { "uint64_t" } else { "size_t" };
                return format!("({signed})(({unsigned})({}) / {b}u)", sum(a, has_wide_parts, symbol));
            }
            let quotient = call("div", [a, b], has_wide_parts);
            if has_wide_parts { format!("({signed}){quotient}") } else { quotient }
        }
        Atom::Min(a, b) => call("min", [a, b], is_wide),
        Atom::Max(a, b) => call("max", [a, b], is_wide),
    }
}

pub(super) fn condition(guard: &Guard, symbol: &dyn Fn(Atom) -> String) -> String {
    let tests: Vec<String> =
        guard.conditions().iter().map(|&condition| format!("{} >= 0", expr(condition, symbol))).collect();
    if tests.is_empty() { "1".into() } else { tests.join(" && ") }
}
