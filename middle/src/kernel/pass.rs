//! Passes over one kernel, as values that a backend lists and the driver runs.

use super::{Kernel, expand_math, expand_rough_math, sum_in_blocks};
use crate::Result;

type Run<'a> = dyn Fn(&mut Kernel) -> Result<()> + 'a;

pub struct Pass<'a> {
    pub name: &'static str,
    run: Box<Run<'a>>,
}

impl<'a> Pass<'a> {
    pub fn new(name: &'static str, run: impl Fn(&mut Kernel) + 'a) -> Self {
        Self::that_may_refuse(name, move |kernel| {
            run(kernel);
            Ok(())
        })
    }

    pub fn that_may_refuse(name: &'static str, run: impl Fn(&mut Kernel) -> Result<()> + 'a) -> Self {
        Self { name, run: Box::new(run) }
    }

    /// Those that every target starts with. Rough math has only the digits of a float16.
    pub fn arithmetic(has_rough_math: bool) -> Vec<Self> {
        let math = match has_rough_math {
            true => Self::new("expand_rough_math", expand_rough_math),
            false => Self::new("expand_math", expand_math),
        };
        vec![Self::new("sum_in_blocks", sum_in_blocks), math]
    }

    pub fn run(&self, kernel: &mut Kernel) -> Result<()> {
        (self.run)(kernel)
    }
}
