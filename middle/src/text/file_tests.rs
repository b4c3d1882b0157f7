//! Tests that are text files. Each holds some IR, a line `// after PASS:`, and what the pass makes of it.
//! `TOSAC_BLESS=1` rewrites that last part.

use std::fmt::Display;
use std::path::Path;

use crate::Result;

/// Calls `run(source, pass)` for each file in a folder under `tests`, and compares the text that it gives.
pub(crate) fn check_files(folder: &str, run: impl Fn(&str, &str) -> String) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder);
    let paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        println!("{}", path.display());
        let text = std::fs::read_to_string(&path).unwrap();
        let (source, rest) = text.split_once("// after ").expect("a line names the pass");
        let (pass, expected) = rest.split_once(":\n").expect("a colon ends that line");
        let found = run(source, pass);
        if std::env::var_os("TOSAC_BLESS").is_some() {
            std::fs::write(&path, format!("{source}// after {pass}:\n{found}")).unwrap();
        } else {
            assert!(found == expected, "{} should end with:\n{found}", path.display());
        }
    }
}

/// The text of a result, which must read back as itself, or of its error.
pub(crate) fn printed<T: Display>(result: Result<T>, parse: fn(&str) -> Result<T>) -> String {
    let text = match result {
        Ok(ir) => ir.to_string(),
        Err(error) => return format!("error: {error}\n"),
    };
    assert_eq!(parse(&text).unwrap_or_else(|error| panic!("{error} in:\n{text}")).to_string(), text);
    text
}
