//! What is particular to a microcontroller's folder: fixed places in the arena, and weights as a constant array.

use tosac_middle::program::{MemoryPlan, Place, Program};

use super::Name;

const BYTES_PER_LINE: usize = 28;

pub(super) fn header_lines(program: &Program, plan: &MemoryPlan, name: &Name) -> Vec<String> {
    let prefix = name.as_str().to_ascii_uppercase();
    let mut lines = vec![format!("/* Places in the arena. For one that moves with a dimension, see {name}_tensor. */")];
    for (kind, ports) in [("INPUT", &program.inputs), ("OUTPUT", &program.outputs)] {
        for (index, port) in ports.iter().enumerate() {
            if let Place::Fixed(offset) = plan.place(port.buffer) {
                lines.push(format!("#define {prefix}_{kind}_{index}_OFFSET {offset}"));
            }
        }
    }
    // C has no empty arrays.
    let block = |bytes: u64| format!("typedef union {{ unsigned char bytes[{}]; long long aligned; }}", bytes.max(1));
    lines.extend([
        String::new(),
        format!("{} {name}_arena;", block(plan.arena_bytes().unwrap_or(0))),
        format!("{} {name}_constants;", block(plan.weights_bytes)),
        format!("extern const {name}_constants {name}_weights;"),
    ]);
    lines
}

pub(super) fn weights_source(mut bytes: Vec<u8>, name: &Name) -> String {
    bytes.resize(bytes.len().max(1), 0);
    let mut text = name.apply(include_str!("../../templates/firmware_weights.c"));
    for line in bytes.chunks(BYTES_PER_LINE) {
        text.extend(line.iter().map(|byte| format!("{byte},")).chain(["\n".into()]));
    }
    text + "}};\n"
}
