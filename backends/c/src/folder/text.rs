//! Names and messages from a model, made harmless in C.

use tosac_manifest::LONGEST_CHARACTERS;

/// Text for the inside of a comment, with nothing that could end it, splice a line or form a trigraph.
pub(crate) fn comment(text: &str) -> String {
    let plain = |c: char| match c {
        '*' => 'x',
        '\\' | '?' => '_',
        ' '..='~' => c,
        _ => '_',
    };
    text.chars().take(LONGEST_CHARACTERS).map(plain).collect()
}

pub(super) fn string_literal(text: &str) -> String {
    let short: String = text.chars().take(LONGEST_CHARACTERS).collect();
    let escaped = short.bytes().map(|byte| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_code() {
        assert_eq!(comment("*/ a??/\n\\"), "x/ a__/__");
        assert_eq!(string_literal("\"??/\n1é"), r#""\"\?\?/\0121\303\251""#);
    }
}
