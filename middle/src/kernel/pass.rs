//! Passes over one kernel, as values that a backend lists and the driver runs.

use super::{Kernel, Math, expand_math, expand_rough_math, expand_short_math, sum_in_blocks};
use crate::Result;

/// A name, and a rewrite that may refuse the kernel.
pub type Pass<'a> = (&'static str, Box<dyn Fn(&mut Kernel) -> Result<()> + 'a>);

/// Those that every target starts with.
pub fn arithmetic_passes<'a>(math: Math) -> Vec<Pass<'a>> {
    let never_refusing = |rewrite: fn(&mut Kernel)| {
        Box::new(move |kernel: &mut Kernel| {
            rewrite(kernel);
            Ok(())
        })
    };
    let math = never_refusing(match math {
        Math::Exact => expand_math,
        Math::Short => expand_short_math,
        Math::Rough => expand_rough_math,
    });
    vec![("sum_in_blocks", never_refusing(sum_in_blocks)), ("expand_math", math)]
}
