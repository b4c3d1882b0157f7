//! A function's body as lines of C, in which `v1` is a value, `r1` a variable, `a1` an array, `n1` a size and `i1` an
//! index. Only the text shows what a line reads, and how often, so unused lines are found here and not in the IR.

use std::collections::HashMap;

const WIDTH: usize = 120;

pub(super) struct Line {
    pub kind: Kind,
    pub text: String,
    /// The line is only needed if another reads this name.
    pub target: Option<String>,
    /// The second is for `else`.
    pub blocks: [Vec<Line>; 2],
}

pub(super) enum Kind {
    /// Defines the target, of this type, as the text.
    Value(String, Source),
    /// Declares the target, of this type. Neighbours of one type share a line.
    Variable(String),
    /// A statement that writes no variable but its target.
    Statement,
    /// The text is the condition.
    If,
    /// The text comes before the brace.
    Block,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// A constant whose text has the value's type.
    Constant,
    /// A literal of another type, which only an assignment or a call converts.
    Untyped,
    Variable,
    Computed,
}

impl Line {
    pub fn new(kind: Kind, text: String, target: Option<String>) -> Self {
        Self { kind, text, target, blocks: Default::default() }
    }

    /// Also in its blocks, but not its own target.
    fn reads(&self) -> Vec<&str> {
        let nested = self.blocks.iter().flatten().flat_map(Self::reads);
        tokens(&self.text)
            .filter(|own| is_local(own))
            .chain(nested)
            .filter(|&own| Some(own) != self.target.as_deref())
            .collect()
    }
}

pub(super) fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whole words, and the characters between them.
pub(super) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = text.find(|c| !is_word(c)).unwrap_or(text.len()).max(1);
        let token;
        (token, text) = text.split_at_checked(end)?;
        Some(token)
    })
}

pub(super) fn is_local(token: &str) -> bool {
    token.strip_prefix(['v', 'r', 'a', 'n', 'i']).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Removes empty blocks and what nothing reads. Says how often each name is still read.
pub(super) fn prune(lines: &mut Vec<Line>) -> HashMap<String, usize> {
    let mut reads = HashMap::new();
    lines.iter().flat_map(Line::reads).for_each(|name| *reads.entry(name.to_owned()).or_default() += 1);
    while prune_block(lines, &mut reads) {}
    reads
}

/// Goes backwards, so that a whole chain of values goes at once. Says whether anything went.
fn prune_block(lines: &mut Vec<Line>, reads: &mut HashMap<String, usize>) -> bool {
    let (count, mut has_changed) = (lines.len(), false);
    lines.reverse();
    lines.retain_mut(|line| {
        let is_needed = match (&line.target, &line.kind) {
            (Some(target), _) => reads.get(target).is_some_and(|&count| count > 0),
            (None, Kind::If | Kind::Block) => {
                line.blocks.iter_mut().for_each(|block| has_changed |= prune_block(block, reads));
                line.blocks.iter().any(|block| !block.is_empty())
            }
            (None, _) => true,
        };
        if !is_needed {
            line.reads().into_iter().for_each(|name| *reads.get_mut(name).expect("it was counted") -= 1);
        }
        is_needed
    });
    lines.reverse();
    has_changed || lines.len() < count
}

/// `name` gives a local its final name.
pub(super) fn render(lines: &[Line], depth: usize, name: &mut impl FnMut(&str) -> String, out: &mut String) {
    let is_alike = |a: &Line, b: &Line| matches!((&a.kind, &b.kind), (Kind::Variable(a), Kind::Variable(b)) if a == b);
    for run in lines.chunk_by(is_alike) {
        let Line { kind, text, blocks: [first, second], .. } = &run[0];
        let targets = run.iter().filter_map(|line| line.target.as_deref()).collect::<Vec<_>>().join(", ");
        let text = match kind {
            Kind::Value(ty, _) => format!("const {ty} {targets} = {text};"),
            Kind::Variable(ty) => format!("{ty} {targets};"),
            Kind::Statement => format!("{text};"),
            Kind::If if first.is_empty() => format!("if (!({text})) {{"),
            Kind::If => format!("if ({text}) {{"),
            Kind::Block => format!("{text} {{"),
        };
        let named: String = tokens(&text).map(|own| if is_local(own) { name(own) } else { own.into() }).collect();
        wrap(named.trim_start(), depth, out);
        for block in [first, second].into_iter().filter(|block| !block.is_empty()) {
            render(block, depth + 1, name, out);
            wrap(if std::ptr::eq(block, first) && !second.is_empty() { "} else {" } else { "}" }, depth, out);
        }
    }
}

/// Breaks a long line after a semicolon or a comma, or else before a sum's next term.
fn wrap(mut text: &str, depth: usize, out: &mut String) {
    let mut indent = 4 * depth;
    while !text.is_empty() {
        let room = WIDTH.saturating_sub(indent).max(WIDTH / 2);
        let after = |marks: &[&str], skip: usize| {
            let ends = marks.iter().filter_map(|mark| text.get(..room).filter(|_| text.len() > room)?.rfind(mark));
            ends.max().map(|at| at + skip).filter(|&at| at > room / 3)
        };
        let end = after(&["; "], 1).or(after(&[", "], 1)).or(after(&[" + ", " - ", " && "], 0)).or(after(&[" "], 0));
        let (line, rest) = text.split_at(end.unwrap_or(text.len()));
        *out += &format!("{:indent$}{line}\n", "");
        (text, indent) = (rest.trim_start(), 4 * depth + 8);
    }
}
