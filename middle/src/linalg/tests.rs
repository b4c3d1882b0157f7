//! The file tests of lowering, fusion and the verifier.

use super::{Function, FusionPolicy, fuse, lower, parse};
use crate::text::file_tests::{check_files, printed};
use crate::{Result, tosa};

fn fused(mut function: Function, policy: FusionPolicy) -> Function {
    function.verify().unwrap();
    fuse(&mut function, policy);
    function
}

fn run(source: &str, pass: &str) -> Result<Function> {
    let plain =
        FusionPolicy { guarded_contractions: false, row_reductions: false, decoded_weights: false, max_operands: 16 };
    let function = match pass {
        "lower" => lower(&tosa::parse(source).unwrap())?,
        "lower and fuse" => fused(lower(&tosa::parse(source).unwrap())?, plain),
        "fuse" => fused(parse(source)?, plain),
        "fuse with guarded_contractions" => fused(parse(source)?, FusionPolicy { guarded_contractions: true, ..plain }),
        "fuse with row_reductions" => fused(parse(source)?, FusionPolicy { row_reductions: true, ..plain }),
        "verify" => parse(source)?,
        _ => panic!("there is no pass {pass}"),
    };
    function.verify().map(|()| function)
}

#[test]
fn passes_give_the_expected_functions() {
    check_files("linalg", |source, pass| printed(run(source, pass), parse));
}
