//! The refusal that lists every operator which a frontend lacks.

use std::collections::BTreeMap;

use tosac_middle::{Result, ensure};

/// For each operator, the number of its nodes and the name of the first.
#[derive(Default)]
pub struct Unsupported(BTreeMap<String, (usize, String)>);

impl Unsupported {
    pub fn add(&mut self, operator: String, node: String) {
        self.0.entry(operator).or_insert((0, node)).0 += 1;
    }

    /// Fails if anything was added.
    pub fn check(&self) -> Result<()> {
        self.check_as("the model uses operators that are not supported")
    }

    /// The same, under another heading.
    pub fn check_as(&self, heading: &str) -> Result<()> {
        let line = |(operator, (count, node)): (_, &(usize, String))| match count {
            1 => format!("\n  {operator}: 1 node, {node}"),
            _ => format!("\n  {operator}: {count} nodes, such as {node}"),
        };
        let lines: String = self.0.iter().map(line).collect();
        ensure!(lines.is_empty(), "{heading}:{lines}");
        Ok(())
    }
}
