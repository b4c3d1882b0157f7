//! Descriptions of processors in JSON: those that are built in, and the files that change one of them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value, json};
use tosac_middle::{Result, bail, ensure, error};

use super::{Cpu, InstructionSet, Multiply};

#[derive(Deserialize)]
#[serde(bound = "'de: 'static")]
struct BuiltIn {
    instruction_set: InstructionSet,
    description: Map<String, Value>,
}

/// From least to most capable.
static BUILT_IN: LazyLock<Vec<BuiltIn>> =
    LazyLock::new(|| serde_json::from_str(include_str!("built_in.json")).expect("a test reads it"));

/// Those that can be named.
pub fn instruction_sets() -> impl DoubleEndedIterator<Item = &'static InstructionSet> {
    BUILT_IN.iter().map(|own| &own.instruction_set).filter(|set| set.extends.is_none())
}

/// Every feature of a known processor, once.
pub fn all_features() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().flat_map(|own| own.instruction_set.features.keys().copied()).collect::<BTreeSet<_>>().into_iter()
}

/// The processor with each set that extends its own.
pub fn extensions(cpu: &Cpu) -> impl Iterator<Item = Cpu> {
    BUILT_IN.iter().filter(|own| own.instruction_set.extends == Some(cpu.isa.name)).map(|own| Cpu {
        isa: &own.instruction_set,
        multiplies: Vec::deserialize(&own.description["multiplies"]).expect("a test reads it"),
        ..cpu.clone()
    })
}

fn built_in(name: &str) -> Result<&'static BuiltIn> {
    let names = || instruction_sets().map(|set| set.name).collect::<Vec<_>>().join(", ");
    let found = BUILT_IN.iter().find(|own| own.instruction_set.name == name && own.instruction_set.extends.is_none());
    found.ok_or_else(|| error!("unknown processor {name:?}: choose native, {}", names()))
}

pub fn by_name<'a, D: Deserializer<'a>>(deserializer: D) -> Result<&'static InstructionSet, D::Error> {
    Ok(&built_in(&String::deserialize(deserializer)?).map_err(de::Error::custom)?.instruction_set)
}

/// The built-in processor of this name, with some of its fields and costs replaced.
pub fn changed(name: &str, changes: Map<String, Value>) -> Result<Cpu> {
    let costs: Value = serde_json::from_str(include_str!("costs.json")).expect("a test reads it");
    let mut all = json!({"instruction_set": name, "costs": costs});
    for (key, new) in built_in(name)?.description.clone().into_iter().chain(changes) {
        match (&mut all[key], new) {
            (Value::Object(old), Value::Object(new)) => old.extend(new),
            (old, new) => *old = new,
        }
    }
    // The message may quote the file.
    Cpu::deserialize(all).map_err(|cause| error!("{}", cause.to_string().replace(char::is_control, " ")))
}

pub fn read(path: &Path) -> Result<Cpu> {
    let text = fs::read(path).map_err(|cause| error!("cannot read {}: {cause}", path.display()))?;
    parse(&text).map_err(|cause| cause.within(format_args!("{} does not describe a processor", path.display())))
}

fn parse(text: &[u8]) -> Result<Cpu> {
    let mut fields: Map<String, Value> = serde_json::from_slice(text).map_err(|cause| error!("{cause}"))?;
    // A tuning is a description too.
    fields.retain(|key, _| !["name", "identity", "winners"].contains(&key.as_str()));
    let Some(Value::String(name)) = fields.remove("instruction_set") else {
        bail!("it needs an instruction_set, such as \"x86-64-v3\"");
    };
    let (cpu, base) = (changed(&name, fields)?, changed(&name, Map::new())?);
    ensure!(
        (cpu.platform, cpu.aim) == (base.platform, base.aim),
        "{name} has code only for the platform {} and the aim {}",
        json!(base.platform),
        json!(base.aim)
    );
    ensure!(
        1 << 10 <= cpu.l1_bytes && cpu.l1_bytes <= cpu.l2_bytes && cpu.l2_bytes <= 1 << 30,
        "l1_bytes and l2_bytes must lie between 1 KiB and 1 GiB, and the first cannot be the larger"
    );
    let at_any_rate = |cpu: &Cpu| cpu.multiplies.iter().map(|&own| Multiply { cycles: 0.0, ..own }).collect::<Vec<_>>();
    let (own, known) = (at_any_rate(&cpu), at_any_rate(&base));
    ensure!(
        own.len() >= 2 && known.starts_with(&own),
        "the multiplies must be the first two or more of {name}, at any rate: {}",
        json!(base.multiplies)
    );
    let costs = json!(cpu.costs);
    let costs = costs.as_object().into_iter().flatten().filter_map(|(key, cost)| Some((key.as_str(), cost.as_f64()?)));
    for (key, cycles) in costs.chain(cpu.multiplies.iter().map(|own| ("a multiply", own.cycles))) {
        ensure!((1e-6..=1e6).contains(&cycles), "{key} must take between 0.000001 and 1000000 cycles, not {cycles:?}");
    }
    Ok(cpu)
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
