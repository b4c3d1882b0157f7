//! Where shaders report faults: a word for each dispatch that can, so that reports need no barriers between them.
//!
//! The words lie in host memory. A call without a fault writes none of them, and so copies and clears nothing.

use std::sync::Arc;

use tosac_manifest::vulkan::{ALIGNMENT, FLOAT16_OVERFLOW, Plan};
use tosac_manifest::{Result, error};

use crate::buffer::{Buffer, Span, WORD_BYTES};
use crate::context::Context;
use crate::heaps::Usage;

pub(crate) struct Reports {
    words: Buffer,
    /// The positions of the dispatches that have a word, in order.
    reporters: Vec<usize>,
}

impl Reports {
    pub fn new(context: &Arc<Context>, plan: &Plan) -> Result<Self> {
        let reports = |arguments: &[usize]| arguments.iter().any(|&buffer| plan.is_status(buffer));
        let reporters = plan.dispatches().enumerate().filter(|(_, dispatch)| reports(&dispatch.arguments));
        let reporters: Vec<usize> = reporters.map(|(position, _)| position).collect();
        let words = Buffer::new(context, reporters.len() as u64 * ALIGNMENT, Usage::Reports, "a status")?;
        let mut reports = Self { words, reporters };
        reports.clear().map(|()| reports)
    }

    /// What the dispatch at this position binds as the plan's status.
    pub fn word(&self, position: usize) -> Result<Span> {
        self.words.span(self.reporters.partition_point(|&other| other < position) as u64 * ALIGNMENT, WORD_BYTES)
    }

    pub fn all(&self) -> Result<Span> {
        self.words.span(0, self.reporters.len() as u64 * ALIGNMENT)
    }

    pub fn clear(&mut self) -> Result<()> {
        self.words.host_mut(self.words.whole()).fill(0);
        self.words.flush()
    }

    /// Fails with the fault of the first dispatch that reported one.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        if self.reporters.is_empty() {
            return Ok(());
        }
        self.words.invalidate()?;
        self.reporters.iter().try_for_each(|&position| match self.words.word(self.word(position)?) {
            0 => Ok(()),
            FLOAT16_OVERFLOW => {
                let cause =
                    error!(Input: "a value is past 65,504, the greatest float16: compile without --precision f16");
                Err(cause.in_nodes(plan.dispatches().nth(position).map(|dispatch| &dispatch.origin)))
            }
            code => match plan.faults.get((code as usize).wrapping_sub(1)) {
                Some(fault) => Err(error!(Input: "{fault}")),
                None => Err(error!(Input: "a shader reported the unknown fault {code}")),
            },
        })
    }
}
