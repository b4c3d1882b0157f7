//! Changes a tree so that it still decodes: sizes, attributes, indices, types, operators, edges and lengths.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use crate::damage::{self, pick};
use crate::format::Format;
use crate::tree::{Class, Field, Message, Value, Width};

/// Names that would do harm if they became code or paths.
const ODD_TEXTS: &[&str] = &["", "*/ #error", "\"\\??/\n", "../outside", "\u{1b}[2J\0", "模型"];

/// Makes one change. `donor` is another file of the format, which gives parts.
pub fn mutate(rng: &mut SmallRng, format: Format, root: &mut Message, donor: &Message) {
    let mut classes = BTreeMap::<Class, Vec<(usize, usize)>>::new();
    let mut messages = 0..;
    root.visit(&mut |message| {
        let number = messages.next().unwrap_or(0);
        for (at, field) in message.fields.iter().enumerate() {
            classes.entry((message.kind, field.id)).or_default().push((number, at));
        }
    });
    if rng.random_ratio(5, 6) {
        classes.retain(|&class, _| format.is_setting(class));
    }
    // Rare classes get their turn, and common ones somewhat more turns.
    let tickets = classes.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.1.len().isqrt().min(4)));
    let Some((&class, places)) = tickets.choose(rng) else { return };
    let (chosen, at) = *pick(rng, places);
    let source = if rng.random() { &*root } else { donor };
    let Some(alike) = any_field(rng, source, |other| other == class).or_else(|| any_field(rng, root, |c| c == class))
    else {
        return;
    };
    if rng.random_ratio(1, 4) && change_everywhere(rng, format, root, class, &alike.value) {
        return;
    }
    let sibling = match class.0 {
        // A flatbuffer leaves out the options that have their defaults, and a dimension may be open.
        "options" => Field {
            id: rng.random_range(0..8),
            value: Value::Number(damage::number(rng, 1), Width::Word),
            is_listed: false,
        },
        "dimension" => Field { id: 2, value: Value::Text(vec![*pick(rng, b"nm?")]), is_listed: false },
        _ => any_field(rng, donor, |other| other.0 == class.0).unwrap_or_else(|| alike.clone()),
    };
    let (mut messages, mut parts) = (0.., Some((alike, sibling)));
    root.visit_mut(&mut |message| {
        if let Some((alike, sibling)) = parts.take_if(|_| messages.next() == Some(chosen)) {
            change_field(rng, &mut message.fields, at, alike, sibling);
        }
    });
}

fn any_field(rng: &mut SmallRng, root: &Message, accepts: impl Fn(Class) -> bool) -> Option<Field> {
    let (mut chosen, mut seen) = (None, 0);
    root.visit(&mut |message| {
        for field in message.fields.iter().filter(|field| accepts((message.kind, field.id))) {
            seen += 1;
            if rng.random_ratio(1, seen) {
                chosen = Some(field.clone());
            }
        }
    });
    chosen
}

/// `alike` has the field's class, and `sibling` comes from the same kind of message.
fn change_field(rng: &mut SmallRng, fields: &mut Vec<Field>, at: usize, alike: Field, sibling: Field) {
    match (rng.random_range(0..16), &mut fields[at].value) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(at, alike),
        (2 | 3, _) => fields.push(sibling),
        (4, Value::Number(..)) => drop(fields.splice(at..at, vec![alike; rng.random_range(1..20)])),
        (4, _) => {
            let id = fields[at].id;
            fields.retain(|field| field.id != id);
        }
        (5..=7, Value::Number(number, Width::Word)) if number.unsigned_abs() > 1 << 24 => *number = damage::float(rng),
        (5..=14, Value::Number(number, _)) => *number = damage::number(rng, *number),
        (5..=14, Value::Data(bytes)) => damage::element(rng, bytes),
        (5, Value::Text(text)) => *text = pick(rng, ODD_TEXTS).as_bytes().to_vec(),
        (6, Value::Text(text)) => damage::word(rng, text),
        (_, value) => *value = alike.value,
    }
}

/// Changes every use of a number or a name, so that the sizes or edges that must agree still do.
fn change_everywhere(rng: &mut SmallRng, format: Format, root: &mut Message, class: Class, old: &Value) -> bool {
    let new = match old {
        Value::Number(number, width) => Value::Number(damage::number(rng, *number), *width),
        Value::Text(text) if !format.is_setting(class) => Value::Text([text, pick(rng, ODD_TEXTS).as_bytes()].concat()),
        _ => return false,
    };
    let is_extent = |class: Class| class == ("dimension", 1) || class == ("tensor", format.shape_field());
    root.visit_mut(&mut |Message { kind, fields }| {
        let is_related = |id| (*kind, id) == class || is_extent((kind, id)) && is_extent(class);
        for field in fields.iter_mut().filter(|field| field.value == *old) {
            if old.number().is_none() || is_related(field.id) {
                field.value = new.clone();
            }
        }
    });
    true
}
