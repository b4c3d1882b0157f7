//! What a program uses each kernel for, in the model's own words.

use std::collections::HashMap;
use std::sync::Arc;

use super::{BufferId, Program, Role};
use crate::kernel::Access;

/// One kernel may serve several dispatches.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The nodes of each dispatch in turn, so some may repeat.
    pub origins: Vec<Arc<str>>,
    pub plans: Vec<Arc<str>>,
    /// For each parameter, what all dispatches would call it, if they agree. It is any text, after a word of ours.
    pub arguments: Vec<Option<String>>,
}

impl Program {
    /// By [`KernelId`](super::KernelId).
    pub fn usages(&self) -> Vec<Usage> {
        let mut names: HashMap<BufferId, String> = HashMap::new();
        names.extend(self.inputs.iter().map(|port| (port.buffer, format!("in {}", port.name))));
        names.extend(self.outputs.iter().map(|port| (port.buffer, format!("out {}", port.name))));
        names.extend(self.states.iter().map(|state| (state.buffer, format!("state {}", state.name))));
        names.extend(self.status.map(|status| (status, "status".into())));
        let (mut usages, mut writers) = (vec![Usage::default(); self.kernels.len()], HashMap::new());
        for dispatch in self.dispatches() {
            let usage = &mut usages[dispatch.kernel.position()];
            let node = dispatch.origins.last().and_then(|origin| origin.split('"').nth(1));
            let parameters = self.kernel(dispatch.kernel).parameters().zip(&dispatch.arguments);
            for (position, ((_, access), buffer)) in parameters.enumerate() {
                if access != Access::Read {
                    writers.insert(*buffer, node.map(|node| format!("from {node}")));
                }
                let name = names.get(buffer).cloned().or_else(|| match self.buffer(*buffer).role {
                    Role::Constant(_) => Some("weights".into()),
                    _ => writers.get(buffer).filter(|_| access == Access::Read).cloned().flatten(),
                });
                match usage.arguments.get_mut(position) {
                    Some(agreed) => *agreed = name.filter(|name| Some(name) == agreed.as_ref()),
                    None => usage.arguments.push(name),
                }
            }
            usage.origins.extend_from_slice(&dispatch.origins);
            usage.plans.extend((!dispatch.plan.is_empty()).then(|| dispatch.plan.clone()));
        }
        usages
    }
}
