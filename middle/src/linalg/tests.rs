//! The file tests of lowering, fusion and the verifier.

use super::{Function, FusionPolicy, find_key_ranges, flag_infinite_masks, fuse, lower, parse};
use crate::text::file_tests::{check_files, printed};
use crate::{Result, tosa};

fn changed(mut function: Function, pass: impl FnOnce(&mut Function)) -> Function {
    function.verify().unwrap();
    pass(&mut function);
    function
}

fn fused(function: Function, policy: FusionPolicy) -> Function {
    changed(function, |function| fuse(function, policy))
}

fn run(source: &str, pass: &str) -> Result<Function> {
    let plain =
        FusionPolicy { guarded_contractions: false, row_reductions: false, decoded_weights: false, max_operands: 16 };
    let function = match pass {
        "lower" => lower(&tosa::parse(source).unwrap(), true, false)?,
        "lower and fuse" => fused(lower(&tosa::parse(source).unwrap(), true, false)?, plain),
        "fuse" => fused(parse(source)?, plain),
        "fuse with guarded_contractions" => fused(parse(source)?, FusionPolicy { guarded_contractions: true, ..plain }),
        "fuse with row_reductions" => fused(parse(source)?, FusionPolicy { row_reductions: true, ..plain }),
        "find_key_ranges" => changed(parse(source)?, find_key_ranges),
        "flag_infinite_masks" => changed(parse(source)?, flag_infinite_masks),
        "verify" => parse(source)?,
        _ => panic!("there is no pass {pass}"),
    };
    function.verify().map(|()| function)
}

#[test]
fn passes_give_the_expected_functions() {
    check_files("linalg", |source, pass| printed(run(source, pass), parse));
}
