//! What a kernel's arrays, sizes, variables and values are called.
//!
//! A name from the model always follows a word of ours and an underscore. So it is no keyword, macro or function.

use std::collections::{HashMap, HashSet};

use tosac_middle::kernel::{Inst, Kernel, Stmt, Storage};
use tosac_middle::program::Usage;
use tosac_middle::scalar::BinaryOp;

/// Of a name from the model, whose end tells the most.
const MOST_CHARACTERS: usize = 20;

/// Maps the locals of [`super::code`] to names. Values and variables are numbered as they are first asked for.
pub(super) fn namer(kernel: &Kernel, usage: &Usage) -> impl FnMut(&str) -> String + use<> {
    let mut arguments = usage.arguments.iter();
    let arrays = kernel.arrays.iter().enumerate().map(|(position, array)| {
        let name = matches!(array.storage, Storage::Parameter(_)).then(|| arguments.next()?.as_deref());
        (format!("a{position}"), identifier(name.flatten().unwrap_or(array.storage.role())))
    });
    let sizes = kernel.symbols().into_iter().enumerate();
    let sizes = sizes.map(|(position, symbol)| (format!("n{position}"), identifier(&format!("n {}", symbol.name()))));
    let (mut names, mut taken) = (HashMap::new(), HashSet::new());
    for (local, wanted) in arrays.chain(sizes) {
        let mut choices = [wanted.clone()].into_iter().chain((2..).map(|count| format!("{wanted}_{count}")));
        names.insert(local, choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default());
    }
    let (stems, mut counts) = (stems(kernel), HashMap::new());
    move |local| {
        let numbered = || {
            let Some(&stem) = stems.get(local) else { return local.to_owned() };
            format!("{stem}{}", counts.entry(stem).and_modify(|count| *count += 1).or_insert(0))
        };
        names.entry(local.to_owned()).or_insert_with(numbered).clone()
    }
}

/// The first word, and as many of the last words as fit.
fn identifier(text: &str) -> String {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let (role, mut length) = (words.next().unwrap_or_default(), 0);
    let words = words.rev().map(|word| &word[..word.len().min(MOST_CHARACTERS)]);
    let mut kept = Vec::from_iter(words.take_while(|word| {
        length += word.len() + 1;
        length <= MOST_CHARACTERS + 1
    }));
    kept.push(role);
    kept.reverse();
    kept.join("_")
}

/// A value is named for its instruction, and a variable for the last that updates it.
fn stems(kernel: &Kernel) -> HashMap<String, &'static str> {
    let mut stems = HashMap::new();
    kernel.visit(&mut |stmt| match stmt {
        Stmt::Let(value, inst) => stems.extend([(format!("v{}", value.0), stem(inst))]),
        Stmt::Set(variable, value) => {
            let stem = stems.get(&format!("v{}", value.0)).copied();
            let own = stems.entry(format!("r{}", variable.0)).or_insert("kept");
            match stem {
                Some("add" | "fma" | "dot") => *own = "sum",
                Some("max") => *own = "greatest",
                Some("min") => *own = "least",
                _ => {}
            }
        }
        _ => {}
    });
    stems
}

fn stem(inst: &Inst) -> &'static str {
    match inst {
        Inst::Const(_) => "constant",
        Inst::Load(_) | Inst::LoadWord(..) | Inst::LoadHalf(..) | Inst::Lookup { .. } => "load",
        Inst::Test(_) | Inst::Compare(..) | Inst::Resumed => "holds",
        Inst::Binary(BinaryOp::Atan2, ..) => "angle",
        Inst::Binary(op, ..) => op.name(),
        Inst::FromIndex(_) => "position",
        Inst::Get(_) => "old",
        Inst::Select(..) => "chosen",
        Inst::Fma(..) => "fma",
        Inst::Dot(..) => "dot",
        Inst::Convert(_) | Inst::Bitcast(_) => "cast",
        Inst::Splat(_) => "splat",
        Inst::Horizontal(..) => "total",
        _ => "value",
    }
}
