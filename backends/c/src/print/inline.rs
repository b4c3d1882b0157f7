//! Writes constants, reads of variables and values with one user in place. Their own lines stay until they are pruned.

use std::collections::HashMap;

use super::code::{Kind, Line, Source, is_local, is_word, tokens};

/// A computed value is not written into a line that would then be longer, nor if its brackets nest this deep.
const LONGEST_LINE: usize = 80;
const DEEPEST_BRACKETS: usize = 4;

type Known = HashMap<String, (String, Source)>;

pub(super) fn inline(lines: &mut [Line], reads: &HashMap<String, usize>, constants: &mut Known) {
    // What this block has defined that could still be computed here, with the same result.
    let mut movable = Known::new();
    for line in lines {
        line.text = substitute(&line.text, constants, &mut movable);
        match (&line.kind, &line.target) {
            (&Kind::Value(_, source), Some(value)) => {
                let known =
                    if matches!(source, Source::Constant | Source::Untyped) { &mut *constants } else { &mut movable };
                if value.starts_with('v') && (source != Source::Computed || reads[value] == 1) {
                    known.insert(value.clone(), (line.text.clone(), source));
                }
            }
            (Kind::Statement, Some(variable)) if variable.starts_with('r') => {
                movable.retain(|_, (text, _)| tokens(text).all(|token| token != variable));
            }
            (Kind::Statement, _) => movable.retain(|_, (_, source)| *source == Source::Variable),
            _ => movable.clear(),
        }
        line.blocks.iter_mut().for_each(|block| inline(block, reads, constants));
    }
}

fn substitute(line: &str, constants: &Known, movable: &mut Known) -> String {
    let (mut before, mut after) = (String::new(), line);
    for token in tokens(line) {
        after = &after[token.len()..];
        let known = constants.get(token).or(movable.get(token));
        before += known.filter(|(text, source)| fits(&before, text, *source, after)).map_or(token, |known| &known.0);
        // This was its only user, and each write looks through all that is left.
        if matches!(known, Some((_, Source::Computed))) {
            movable.remove(token);
        }
    }
    before
}

fn fits(before: &str, text: &str, source: Source, after: &str) -> bool {
    let is_whole = (before.is_empty() || before.ends_with(" = ")) && after.is_empty();
    let opens_call = before.strip_suffix('(').is_some_and(|function| function.ends_with(is_word));
    let is_argument = (opens_call || before.ends_with(", ")) && after.starts_with([',', ')']);
    // An operator never gets an operator's result. So precedence, promotion and contraction have no say.
    let is_operand = match source {
        Source::Constant => !draws_warning(before, text),
        Source::Untyped => false,
        Source::Variable | Source::Computed => is_primary(text),
    };
    // Compilers warn of what is assigned to itself, or compared with itself.
    let is_repeated = before.trim_end_matches([' ', '<', '>', '=', '!']).ends_with(text);
    // Under a condition, a computation could cost a branch.
    let is_conditional = before.contains('?') || before.starts_with("if ");
    let is_short = before.len() + text.len() + after.len() <= LONGEST_LINE && depth(text) < DEEPEST_BRACKETS;
    // A value that only moves to a variable, or to a condition, makes no line more complex.
    let is_renamed = is_whole && !before.contains('[');
    let may_move = source != Source::Computed || (!is_conditional && (is_short || is_renamed));
    (is_whole || is_argument || is_operand) && !is_repeated && may_move
}

/// Whether a literal could be a bad divisor or shift, even if it never runs, or would turn a minus into `--`.
fn draws_warning(before: &str, literal: &str) -> bool {
    let (operator, number) =
        (before.trim_end_matches("(uint32_t)"), literal.trim_end_matches('f').parse().unwrap_or(0.0));
    (operator.ends_with("/ ") && number <= 0.0)
        || ((operator.ends_with("<< ") || operator.ends_with(">> ")) && !(0.0..32.0).contains(&number))
        || before.ends_with('-')
}

/// Each character, and how many brackets are open after it.
fn nesting(text: &str) -> impl Iterator<Item = (char, usize)> {
    text.chars().scan(0, |open, c| {
        *open = *open + usize::from("([".contains(c)) - usize::from(")]".contains(c));
        Some((c, *open))
    })
}

fn depth(text: &str) -> usize {
    nesting(text).map(|(_, open)| open).max().unwrap_or(0)
}

/// A name, a call or an element.
fn is_primary(text: &str) -> bool {
    let mut outside = nesting(text).skip_while(|&(c, _)| is_word(c)).skip_while(|&(_, open)| open > 0);
    is_local(text)
        || (text.starts_with(is_word) && matches!((outside.next(), outside.next()), (Some((')' | ']', _)), None)))
}
