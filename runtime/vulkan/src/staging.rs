//! Host memory through which a list of tensors is copied to the device, or from it.

use std::sync::Arc;

use tosac_manifest::Result;

use crate::buffer::{Buffer, HEADROOM_BYTES, Span, lay_out, misplaced, with_headroom};
use crate::context::Context;
use crate::heaps::Usage;

const PURPOSE: &str = "inputs and outputs";

pub(crate) struct Staging {
    pub buffer: Buffer,
    usage: Usage,
    /// What is copied of each tensor. It may be more than the tensor, so that one copy serves a range of sizes.
    pub spans: Vec<Span>,
    lengths: Vec<u64>,
    /// Changes with the spans.
    pub generation: u64,
}

impl Staging {
    pub fn new(context: &Arc<Context>, usage: Usage, tensors: usize) -> Result<Self> {
        let buffer = Buffer::new(context, 0, usage, PURPOSE)?;
        Ok(Self { spans: vec![buffer.span(0, 0)?; tensors], buffer, usage, lengths: vec![0; tensors], generation: 0 })
    }

    /// Takes the length of each tensor, and gets the room that the one at a position has on the device.
    pub fn prepare(
        &mut self,
        context: &Arc<Context>,
        lengths: impl Iterator<Item = u64> + Clone,
        room: impl Fn(usize) -> Result<Span>,
    ) -> Result<()> {
        let mut all_serve = true;
        for (position, (length, span)) in lengths.clone().zip(&self.spans).enumerate() {
            let most = room(position)?.bytes.min(length.saturating_add(HEADROOM_BYTES).saturating_mul(2));
            all_serve &= (length..=most).contains(&span.bytes);
        }
        if !all_serve {
            let widened = |(position, length): (usize, u64)| {
                let bytes = with_headroom(length, self.lengths[position]).min(room(position)?.bytes);
                if length <= bytes { Ok(bytes) } else { Err(misplaced()) }
            };
            let widened: Vec<u64> = lengths.clone().enumerate().map(widened).collect::<Result<_>>()?;
            self.lay_out(context, &widened)?;
        }
        self.lengths.clear();
        self.lengths.extend(lengths);
        Ok(())
    }

    fn lay_out(&mut self, context: &Arc<Context>, lengths: &[u64]) -> Result<()> {
        let (offsets, bytes) = lay_out(lengths.iter().copied());
        if bytes > self.buffer.bytes {
            self.buffer = Buffer::grown(context, self.buffer.bytes, bytes, self.usage, PURPOSE)?;
        }
        self.generation += 1;
        let spans = offsets.into_iter().zip(lengths).map(|(offset, &bytes)| self.buffer.span(offset, bytes));
        self.spans = spans.collect::<Result<_>>()?;
        Ok(())
    }

    pub fn tensor(&self, position: usize) -> Span {
        Span { bytes: self.lengths[position], ..self.spans[position] }
    }
}
