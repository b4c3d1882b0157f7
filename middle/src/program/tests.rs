//! The file tests of the verifier.

use super::parse;
use crate::text::file_tests::{check_files, printed};

#[test]
fn the_verifier_gives_the_expected_results() {
    check_files("program", |source, pass| {
        assert_eq!(pass, "verify");
        printed(parse(source).and_then(|program| program.verify().map(|()| program)), parse)
    });
}
