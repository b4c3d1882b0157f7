//! Chooses the subgraph that is the model, and names its inputs and outputs.

use std::collections::{HashMap, HashSet};

use tosac_middle::{Result, bail, ensure};

use super::DAMAGED;
use super::schema::{Alias, Model, Signature, Subgraph, TensorInfo};
use crate::ops::port_format;

/// One tensor may be any number of ports, and each gets a copy of its name.
const MOST_NAME_BYTES: usize = 16 << 20;

pub struct Entry {
    pub subgraph: usize,
    /// In the subgraph's order.
    pub input_names: Vec<String>,
    pub output_names: Vec<String>,
}

impl Model {
    /// Without a signature, it is the first subgraph, and its ports have their tensors' names.
    pub fn entry(&self, signature: Option<&str>) -> Result<Entry> {
        let first = Signature::default();
        let signature = signature.map_or(Ok(&first), |name| self.signature(name))?;
        let number = signature.subgraph as usize;
        let Some(subgraph) = self.subgraphs.get(number) else { bail!("{DAMAGED}: it lacks subgraph {number}") };
        let ports = subgraph.inputs.iter().chain(&subgraph.outputs);
        let name_bytes: usize = ports.map(|&index| subgraph.tensor(index).name.len()).sum();
        ensure!(name_bytes <= MOST_NAME_BYTES, "the names of the inputs and outputs take over {MOST_NAME_BYTES} bytes");
        let input_names = port_names(subgraph, "input", &subgraph.inputs, &signature.inputs, &HashMap::new());
        let inputs = input_names.iter().zip(subgraph.inputs.iter().map(|&index| subgraph.tensor(index))).collect();
        let output_names = port_names(subgraph, "output", &subgraph.outputs, &signature.outputs, &inputs);
        Ok(Entry { subgraph: number, input_names, output_names })
    }

    fn signature(&self, name: &str) -> Result<&Signature> {
        ensure!(!self.signatures.is_empty(), "the model has no signature {name:?}, nor any other");
        let names: Vec<String> = self.signatures.iter().map(|signature| format!("{:?}", signature.name)).collect();
        match self.signatures.iter().find(|signature| signature.name == name) {
            Some(signature) => Ok(signature),
            None => bail!("the model has no signature {name:?}; it has {}", names.join(", ")),
        }
    }
}

/// A tensor that is several ports has as many aliases. The format lets names repeat, so a later one gets a number.
/// Scales are kept by name, so a port may share that of one of the `earlier` only if it shares the scale too.
fn port_names(
    subgraph: &Subgraph,
    kind: &str,
    ports: &[i32],
    aliases: &[Alias],
    earlier: &HashMap<&String, &TensorInfo>,
) -> Vec<String> {
    let mut unused = HashMap::<_, Vec<_>>::new();
    aliases.iter().rev().for_each(|alias| unused.entry(alias.tensor).or_default().push(&alias.name));
    let mut taken = HashSet::new();
    let name = |(position, &index): (usize, &i32)| {
        let name = unused.get_mut(&(index as u32)).and_then(Vec::pop).unwrap_or(&subgraph.tensor(index).name);
        let mut name = if name.is_empty() { format!("{kind}_{position}") } else { name.clone() };
        let differs = |other: &&TensorInfo| port_format(other) != port_format(subgraph.tensor(index));
        while earlier.get(&name).is_some_and(differs) || !taken.insert(name.clone()) {
            name += &format!("_{position}");
        }
        name
    };
    ports.iter().enumerate().map(name).collect()
}
