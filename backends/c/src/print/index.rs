//! Index arithmetic, in `ptrdiff_t`.

use tosac_middle::expr::{Atom, Guard};
use tosac_middle::{Expr, Symbol};

/// `symbol` gives the C text of a symbol's value.
pub(super) fn expr(expression: Expr, symbol: &dyn Fn(Symbol) -> String) -> String {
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
        text += &number.into_iter().chain(factors).collect::<Vec<_>>().join(" * ");
    };
    for term in expression.terms() {
        add(term.coefficient, term.factors.iter().map(|&factor| atom(factor, symbol)).collect());
    }
    if expression.constant_term() != 0 || expression.terms().is_empty() {
        add(expression.constant_term(), Vec::new());
    }
    text
}

fn atom(atom: Atom, symbol: &dyn Fn(Symbol) -> String) -> String {
    let call = |function: &str, a, b| format!("tosac_{function}({}, {})", expr(a, symbol), expr(b, symbol));
    match atom {
        Atom::Symbol(own) => symbol(own),
        Atom::Index(index) => index.to_string(),
        // An unsigned division by a constant is one multiplication.
        Atom::Div(a, b) if a.is_nonnegative() && b.as_constant().is_some() => {
            format!("(ptrdiff_t)((size_t)({}) / {b}u)", expr(a, symbol))
        }
        Atom::Div(a, b) => call("div", a, b),
        Atom::Min(a, b) => call("min", a, b),
        Atom::Max(a, b) => call("max", a, b),
    }
}

pub(super) fn condition(guard: &Guard, symbol: &dyn Fn(Symbol) -> String) -> String {
    let tests: Vec<String> =
        guard.conditions().iter().map(|&condition| format!("{} >= 0", expr(condition, symbol))).collect();
    if tests.is_empty() { "1".into() } else { tests.join(" && ") }
}
