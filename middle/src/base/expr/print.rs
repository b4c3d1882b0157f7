//! The text form of expressions: `2*i0 + (n + 1)/2 - min(i1, 3)`.

use std::fmt::{self, Display, Formatter};

use super::{Atom, Expr, Index, Symbol};

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.as_constant() {
            return write!(f, "{value}");
        }
        let (constant, terms): (Vec<_>, Vec<_>) = self.all_terms().partition(|term| term.factors.is_empty());
        for (position, term) in terms.iter().chain(&constant).enumerate() {
            let sign = match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            let magnitude = term.coefficient.unsigned_abs();
            let alone = magnitude == 1 && term.factors.len() == 1 && sign != "-";
            let coefficient = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            let factors = term.factors.iter().map(|atom| match atom {
                Atom::Div(..) if !alone => format!("({atom})"),
                _ => atom.to_string(),
            });
            write!(f, "{sign}{}", coefficient.into_iter().chain(factors).collect::<Vec<_>>().join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operand = |e: &Expr| match (e.as_atom(), e.as_usize()) {
            (Some(Atom::Div(..)), _) | (None, None) => format!("({e})"),
            _ => e.to_string(),
        };
        match self {
            Self::Symbol(symbol) => symbol.fmt(f),
            Self::Index(index) => index.fmt(f),
            Self::Div(a, b) => write!(f, "{}/{}", operand(a), operand(b)),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::Max(a, b) => write!(f, "max({a}, {b})"),
            Self::Broadcast(..) => {
                let members: Vec<String> = Expr::from(*self).broadcast_members().iter().map(Expr::to_string).collect();
                write!(f, "broadcast({})", members.join(", "))
            }
        }
    }
}

/// A name is quoted unless it is a plain word that cannot be taken for an index or a function.
impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_index = name.strip_prefix('i').is_some_and(|id| id.parse::<u32>().is_ok());
        if is_word && !is_index && !["min", "max", "broadcast", "lane"].contains(&name) {
            f.write_str(name)
        } else {
            write!(f, "{name:?}")
        }
    }
}

impl Display for Index {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_lane() { f.write_str("lane") } else { write!(f, "i{}", self.id) }
    }
}
