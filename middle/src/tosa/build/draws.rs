//! Keeps the draws of random numbers apart: from node to node, and from call to call.

use std::collections::HashMap;
use std::sync::Arc;

use super::Builder;
use crate::tosa::random_state::seeded;
use crate::tosa::{RANDOM_STATE, Value};
use crate::{Result, Tensor};

#[derive(Default)]
pub(super) struct Draws {
    state: Option<Value>,
    /// How often each node has drawn, as one in a function does at each call.
    counts: HashMap<Arc<str>, u64>,
}

impl Builder {
    /// The state of random numbers, and a name for this draw. It does not depend on what other nodes were left out.
    pub(in crate::tosa) fn draw(&mut self) -> (Value, String) {
        let state = self.draws.state.unwrap_or_else(|| self.state(RANDOM_STATE, seeded(0)));
        self.draws.state = Some(state);
        let count = self.draws.counts.entry(self.origin.clone()).or_default();
        *count += 1;
        (state, format!("{count} {}", self.origin))
    }

    pub(super) fn count_call(&mut self) -> Result<()> {
        let Some(state) = self.draws.state else { return Ok(()) };
        self.set_origin("the count of calls, for random numbers");
        let step = self.constant(Tensor::from_vec(vec![3], vec![0, 0, 1])?);
        let next = self.add(state, step)?;
        self.set_state(state, next)
    }
}
