//! The systems that a folder can hold a shared library for.

use std::env::consts;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Name, Result, error, named_enum};

named_enum! { Architecture { X86_64 = "x86_64", Aarch64 = "aarch64", } }
named_enum! { System { Linux = "linux-gnu", Musl = "linux-musl", Windows = "windows-gnu", Macos = "macos", } }

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Triple {
    pub architecture: Architecture,
    pub system: System,
}

impl Triple {
    /// That of this process.
    pub fn native() -> Result<Self> {
        format!("{}-{}{}", consts::ARCH, consts::OS, if cfg!(target_env = "musl") { "-musl" } else { "" }).parse()
    }

    /// Where a folder keeps its library for this system.
    pub fn library_file(self, name: &Name) -> String {
        match self.system {
            System::Linux | System::Musl => format!("lib/{self}/lib{name}.so"),
            System::Windows => format!("lib/{self}/{name}.dll"),
            System::Macos => format!("lib/{self}/lib{name}.dylib"),
        }
    }
}

/// Takes the spellings of Rust, GCC and Zig.
impl FromStr for Triple {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            error!(
                "no library is built for {text:?}: choose x86_64 or aarch64, with -linux, -linux-musl, -windows or -macos"
            )
        };
        let is_vendor = |word: &&str| ["unknown", "pc", "apple", "w64"].contains(word);
        let words: Vec<&str> = text.split('-').filter(|word| !is_vendor(word)).collect();
        let architecture = match words.first() {
            Some(&"x86_64") => Architecture::X86_64,
            Some(&("aarch64" | "arm64")) => Architecture::Aarch64,
            _ => return Err(unknown()),
        };
        let system = match words[1..] {
            ["linux"] | ["linux", "gnu"] => System::Linux,
            ["linux", "musl"] => System::Musl,
            ["windows" | "mingw32"] | ["windows", "gnu" | "msvc"] => System::Windows,
            ["macos" | "darwin"] => System::Macos,
            _ => return Err(unknown()),
        };
        Ok(Self { architecture, system })
    }
}

impl fmt::Display for Triple {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.architecture, self.system)
    }
}

/// What a folder's shared library is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// This machine, with its own C compiler.
    Native,
    /// Any machine of that kind.
    For(Triple),
}

impl Library {
    pub fn triple(self) -> Result<Triple> {
        if let Self::For(triple) = self { Ok(triple) } else { Triple::native() }
    }
}

impl FromStr for Library {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "native" { Ok(Self::Native) } else { text.parse().map(Self::For) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_one_system() {
        let plain = |text: &str| text.parse::<Triple>().ok().map(|triple| triple.to_string());
        assert_eq!(plain("x86_64-unknown-linux-gnu").unwrap(), "x86_64-linux-gnu");
        assert_eq!(plain("x86_64-w64-mingw32"), plain("x86_64-pc-windows-msvc"));
        assert_eq!(plain("arm64-apple-darwin").unwrap(), "aarch64-macos");
        for other in ["", "pc", "x86_64", "aarch64-linux-android", "aarch64-apple-ios", "riscv64-linux"] {
            assert_eq!(plain(other), None, "{other}");
        }
    }
}
