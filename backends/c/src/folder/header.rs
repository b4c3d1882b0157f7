//! The part of the public header that describes one model.

use std::collections::HashSet;

use tosac_manifest::{Quantization, Source};
use tosac_middle::program::{MemoryPlan, Port, Program};

use super::text::comment;
use super::{Name, firmware};
use crate::Cpu;
use tosac_manifest::identifier;
use tosac_middle::{Expr, Scales};

pub(super) fn header(program: &Program, plan: &MemoryPlan, cpu: &Cpu, name: &Name, scales: &Scales) -> String {
    let prefix = name.as_str().to_ascii_uppercase();
    let ports = program.inputs.iter().chain(&program.outputs);
    let rank = ports.map(|port| port.ty.rank()).max().unwrap_or(0);
    let mut sections = vec![
        port_lines(plan, &program.inputs, scales, &prefix, "INPUT"),
        port_lines(plan, &program.outputs, scales, &prefix, "OUTPUT"),
        vec![format!("#define {prefix}_MAX_RANK {rank}")],
        dimension_lines(program, &prefix),
        memory_lines(plan, &prefix),
        vec![
            "/* Firmware leaves out the functions that it has no use for. */".into(),
            format!("#define {prefix}_CAN_GROW {}", u8::from(can_grow(cpu, plan))),
            format!(
                "#define {prefix}_HAS_SET_SEED {}",
                u8::from(can_grow(cpu, plan) || program.random_state().is_some())
            ),
        ],
    ];
    let usage = if cpu.platform == tosac_cpu::Platform::BareMetal {
        sections.push(firmware::header_lines(program, plan, name));
        include_str!("../../templates/firmware_usage.h")
    } else {
        include_str!("../../templates/hosted_usage.h")
    };
    let interface = sections.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n\n");
    name.apply(&[usage, include_str!("../../templates/model.h")].concat()).replace("/* @interface */", &interface)
}

/// Whether the driver can ask for a larger arena, and explains its errors.
pub(super) fn can_grow(cpu: &Cpu, plan: &MemoryPlan) -> bool {
    cpu.platform == tosac_cpu::Platform::Hosted || plan.growing.count() > 0
}

fn port_lines(plan: &MemoryPlan, ports: &[Port], scales: &Scales, prefix: &str, kind: &str) -> Vec<String> {
    let mut lines = vec![format!("#define {prefix}_{kind}S {}", ports.len())];
    for (index, port) in ports.iter().enumerate() {
        let (name, ty) = (comment(&port.name), comment(&port.ty.to_string().replace('*', " x ")));
        lines.push(format!("/* {} {index}, \"{name}\": {ty} */", kind.to_ascii_lowercase()));
        if let Some(bytes) = plan.worst_case(port.buffer).and_then(Expr::as_constant) {
            lines.push(format!("#define {prefix}_{kind}_{index}_BYTES {bytes}"));
        }
        if let Some(Quantization { scale, zero_point }) = scales.get(&port.name).filter(|own| own.scale.is_finite()) {
            let meaning = "An element q stands for SCALE * (q - ZERO_POINT).";
            lines.push(format!("#define {prefix}_{kind}_{index}_SCALE {scale:e}f /* {meaning} */"));
            lines.push(format!("#define {prefix}_{kind}_{index}_ZERO_POINT ({zero_point})"));
        }
    }
    lines
}

fn dimension_lines(program: &Program, prefix: &str) -> Vec<String> {
    let dimensions = program.dimensions();
    let leaders = program.leaders();
    let of_inputs = dimensions.iter().filter(|(_, source)| *source == Source::Input).count() - leaders.len();
    let mut lines = vec![
        format!("/* Open dimensions, as positions in `dims`. The caller sets the first {prefix}_INPUT_DIMS. */"),
        format!("#define {prefix}_DIMS {}", dimensions.len()),
        format!("#define {prefix}_INPUT_DIMS {of_inputs}"),
    ];
    let mut taken = HashSet::new();
    for (index, (symbol, source)) in dimensions.iter().enumerate() {
        let mut word = identifier(symbol.name()).to_ascii_uppercase();
        while !taken.insert(word.clone()) {
            word += &format!("_{index}");
        }
        let range = symbol.max.map_or("or more".into(), |max| format!("to {max}").replace('*', " x "));
        let source = match source {
            Source::Input => "",
            Source::Carried { .. } => ", kept by the instance",
            Source::Data => ", from the data",
        };
        let follows = leaders.get(symbol).map_or(String::new(), |leader| format!(", or -1 for the same as {leader}"));
        let about = comment(&format!("{symbol}: {} {range}{source}{follows}", symbol.min));
        lines.push(format!("#define {prefix}_DIM_{word} {index} /* {about} */"));
    }
    lines
}

fn memory_lines(plan: &MemoryPlan, prefix: &str) -> Vec<String> {
    vec![
        format!("#define {prefix}_ALIGNMENT {}", plan.alignment),
        format!("#define {prefix}_WEIGHTS_BYTES {}", plan.weights_bytes),
        format!("#define {prefix}_STATE_BYTES {} /* The start of the arena, kept between calls. */", plan.state_bytes),
        format!(
            "#define {prefix}_GROWING_SLOTS {} /* Parts of the arena that follow the data. */",
            plan.growing.count()
        ),
        match plan.arena_bytes() {
            Some(bytes) => format!("#define {prefix}_ARENA_BYTES {bytes} /* Enough for every size in range. */"),
            None => format!("/* A dimension is unbounded, so there is no {prefix}_ARENA_BYTES: see the function. */"),
        },
    ]
}
