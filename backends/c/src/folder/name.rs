//! The prefix of a folder's files and of its public names in C.

use std::fmt;

use tosac_middle::{Result, ensure};

use super::text::identifier;

const LONGEST: usize = 64;

/// `NAME.h` would hide one of these system headers from a program that has the folder on its include path.
const SYSTEM_HEADERS: &str = "alloca assert complex cpuid ctype dirent dlfcn endian errno error fcntl features fenv float \
    getopt glob immintrin intrin inttypes limits locale malloc math memory poll pthread regex sched search semaphore setjmp \
    signal stdarg stdatomic stdbool stddef stdint stdio stdlib string strings threads time unistd \
    wchar wctype windows";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn new(name: &str) -> Result<Self> {
        ensure!(
            !SYSTEM_HEADERS.split(' ').any(|header| header.eq_ignore_ascii_case(name)),
            "the name {name:?} is taken by the system's {name}.h"
        );
        Self::of_folder(name)
    }

    /// That of a folder which exists. The release that wrote it may have known of fewer system headers.
    pub(crate) fn of_folder(name: &str) -> Result<Self> {
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && identifier(name) == name && name.len() <= LONGEST,
            "the name {name:?} must be a letter followed by letters, digits and underscores, {LONGEST} at most"
        );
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
    pub(crate) fn apply(&self, template: &str) -> String {
        let upper = format!("{}_", self.0.to_ascii_uppercase());
        let mut pieces = template.split("model").map(|piece| piece.replace("MODEL_", &upper));
        let first = pieces.next().unwrap_or_default();
        pieces.fold(first, |text, piece| text + &self.0 + &piece)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::folder::{POOL_HEADER, POOL_SOURCE};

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
    fn only_a_new_folder_must_avoid_system_headers() {
        assert!(Name::new("windows").is_err() && Name::of_folder("windows").is_ok());
        assert!(Name::of_folder("../net").is_err());
    }

    #[test]
    fn no_name_makes_a_public_symbol_equal_to_a_private_function() {
        let public = [include_str!("../../templates/model.h"), POOL_HEADER].concat();
        let private =
            [include_str!("../../templates/model.c"), include_str!("../../templates/model_processor.h"), POOL_SOURCE];
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let endings: Vec<&str> = public.split(is_separator).filter_map(|word| word.strip_prefix("model_")).collect();
        assert!(endings.contains(&"pool"));
        for line in private.concat().lines().filter(|line| line.starts_with("static ")) {
            let function = line.split('(').next().and_then(|start| start.rsplit(is_separator).next()).unwrap();
            assert!(!endings.iter().any(|ending| function.ends_with(&format!("_{ending}"))), "{function}");
        }
    }

    #[test]
    fn a_name_is_applied_once() {
        let name = Name::new("my_model_MODEL_").unwrap();
        assert_eq!(name.apply("model.h MODEL_OK"), "my_model_MODEL_.h MY_MODEL_MODEL__OK");
    }
}
