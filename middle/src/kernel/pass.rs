//! Passes over one kernel, as values that a backend lists and the driver runs.

use super::{Kernel, expand_math, expand_rough_math, sum_in_blocks};
use crate::Result;

/// A name, and a rewrite that may refuse the kernel.
pub type Pass<'a> = (&'static str, Box<dyn Fn(&mut Kernel) -> Result<()> + 'a>);

/// Those that every target starts with. Rough math has only the digits of a float16.
pub fn arithmetic_passes<'a>(has_rough_math: bool) -> Vec<Pass<'a>> {
    let never_refusing = |rewrite: fn(&mut Kernel)| {
        Box::new(move |kernel: &mut Kernel| {
            rewrite(kernel);
            Ok(())
        })
    };
    let math = never_refusing(if has_rough_math { expand_rough_math } else { expand_math });
    vec![("sum_in_blocks", never_refusing(sum_in_blocks)), ("expand_math", math)]
}
