//! The prefix of a folder's files and of its public names in C.

use std::fmt;

use crate::{Result, bail, ensure};

const LONGEST: usize = 64;

/// Of a model's text in C. Far below the 4,095 bytes that C99 promises for a literal or a line, even with every byte
/// escaped.
pub const LONGEST_CHARACTERS: usize = 240;

/// `NAME.h` would hide one of these system headers from a program that has the folder on its include path.
const SYSTEM_HEADERS: &str = "alloca assert complex cpuid ctype dirent dlfcn endian errno error fcntl features fenv float \
    getopt glob immintrin intrin inttypes limits locale malloc math memory poll pthread regex sched search semaphore setjmp \
    signal stdarg stdatomic stdbool stddef stdint stdio stdlib string strings threads time unistd \
    wchar wctype windows";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn new(name: &str) -> Result<Self> {
        let is_taken = SYSTEM_HEADERS.split(' ').any(|header| header.eq_ignore_ascii_case(name));
        ensure!(!is_taken, "the name {name:?} is taken by the system's {name}.h");
        ensure!(
            !name.eq_ignore_ascii_case("tosac_net"),
            "the name {name:?} is taken by the shared library's interface"
        );
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || identifier(name) != name || name.len() > LONGEST {
            bail!("the name {name:?} must be a letter followed by letters, digits and underscores, {LONGEST} at most");
        }
        Ok(Self(name.into()))
    }

    /// A valid name that is close to any text, such as a file's stem.
    pub fn like(text: &str) -> Self {
        let mut plain = identifier(text);
        plain.truncate(LONGEST - "model_".len());
        Self::new(&plain).unwrap_or_else(|_| Self(format!("model_{plain}")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Renames a template, which is written for the name `model`.
    pub fn apply(&self, template: &str) -> String {
        let upper = format!("{}_", self.0.to_ascii_uppercase());
        let mut pieces = template.split("model").map(|piece| piece.replace("MODEL_", &upper));
        let first = pieces.next().unwrap_or_default();
        pieces.fold(first, |text, piece| text + &self.0 + &piece)
    }
}

pub fn identifier(text: &str) -> String {
    text.chars().take(LONGEST_CHARACTERS).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_valid_name() {
        assert_eq!(Name::like("resnet-50.v2").as_str(), "resnet_50_v2");
        assert_eq!(Name::like("3d net").as_str(), "model_3d_net");
        assert_eq!(Name::like("float").as_str(), "model_float");
        for text in ["", "模型", "_", &"9".repeat(300)] {
            assert!(Name::new(Name::like(text).as_str()).is_ok());
        }
    }

    #[test]
    fn system_headers_and_paths_are_no_names() {
        assert!(Name::new("windows").is_err() && Name::new("../net").is_err());
    }

    #[test]
    fn a_name_is_applied_once() {
        let name = Name::new("my_model_MODEL_").unwrap();
        assert_eq!(name.apply("model.h MODEL_OK"), "my_model_MODEL_.h MY_MODEL_MODEL__OK");
    }
}
