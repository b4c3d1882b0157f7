//! The file tests of the verifier and of the passes.

use super::{Kernel, emulate_types, expand_math, expand_rough_math, fold_masks, join_loads, parse, sum_in_blocks};
use crate::Result;
use crate::text::file_tests::{check_files, printed};

fn run(source: &str, pass: &str) -> Result<Kernel> {
    let mut kernel = parse(source)?;
    kernel.verify()?;
    match pass {
        "expand_math" => expand_math(&mut kernel),
        "expand_rough_math" => expand_rough_math(&mut kernel),
        "emulate_types" => emulate_types(&mut kernel, &|dtype| dtype.bytes() != 4)?,
        "fold_masks" => fold_masks(&mut kernel),
        "join_loads" => join_loads(&mut kernel, 2),
        "sum_in_blocks" => sum_in_blocks(&mut kernel),
        "verify" => {}
        _ => panic!("there is no pass {pass}"),
    }
    kernel.verify().map(|()| kernel)
}

#[test]
fn passes_give_the_expected_kernels() {
    check_files("kernel", |source, pass| printed(run(source, pass), parse));
}
