//! `tosac inspect`.

use std::cmp::Reverse;
use std::path::PathBuf;

use indicatif::HumanCount;
use tosac::inspect::{Arithmetic, CallSummary, FolderSummary, ModelSummary, Ports, TensorSummary, Verdict};
use tosac::{Compiler, Result};

use super::compile::memory_text;
use super::options::{ModelOptions, TargetName, parse_size};
use super::terminal::{escape, print, with_progress, wrong_usage};

/// A longer formula says less than its value at some sizes.
const LONGEST_FORMULA: usize = 160;
/// One long name does not push all the other lines' second column out of sight.
const WIDEST_COLUMN: usize = 48;
const MOST_LABELS: usize = 5;

#[derive(clap::Args)]
pub struct Inspect {
    /// An ONNX, TFLite or TOSA file, or a compiled folder
    #[arg(value_name = "MODEL|DIR")]
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List the dispatches of one call instead, with open dimensions at these sizes, as in seq=128,batch=1
    #[arg(long, value_name = "DIM=N", value_parser = parse_size, value_delimiter = ',', num_args = 0..=1)]
    dispatches: Option<Vec<(String, i64)>>,
    #[command(flatten)]
    options: ModelOptions,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let path = self.path.display();
        let (json, lines) = if self.path.is_dir() {
            if self.dispatches.is_some() {
                wrong_usage("--dispatches takes a model file, not a compiled folder");
            }
            self.options.read_folder(&self.path)?;
            let summary = FolderSummary::read(&self.path)?;
            (serde_json::json!(summary), folder_lines(&summary))
        } else {
            if self.options.target == Some(TargetName::Interp) {
                wrong_usage("inspect takes --target c or --target vulkan: the interpreter makes no code");
            }
            let (options, compiler) = (self.options.import_options(&self.path)?, self.options.compiler()?);
            self.options.check_picture_options(false)?;
            with_progress(|progress| -> Result<_> {
                let compiler = Compiler { progress, ..compiler };
                let Some(sizes) = self.dispatches else {
                    let summary = compiler.inspect(&self.path, &options)?;
                    return Ok((serde_json::json!(summary), model_lines(&summary)));
                };
                let summary =
                    compiler.summarise_call(tosac::import(&self.path, &options)?, &sizes.into_iter().collect())?;
                Ok((serde_json::json!(summary), call_lines(&summary)))
            })?
        };
        if self.json {
            // JSON itself lets the controls from U+007F on through.
            return print(escape(&json.to_string(), char::is_control, |c| format!("\\u{:04x}", u32::from(c))));
        }
        let lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
        print(format_args!("{path}: {}", lines.join("\n")))
    }
}

/// Spells out what a terminal would obey or hide.
fn printable(text: &str) -> String {
    escape(text, |c| !matches!(c, '"' | '\'' | '\\') && c.escape_debug().len() > 1, |c| c.escape_debug().to_string())
}

fn model_lines(summary: &ModelSummary) -> Vec<String> {
    let ModelSummary { format, ports, operators, parameters, parameters_by_type, arithmetic, verdict, .. } = summary;
    let mut commonest_first: Vec<_> = operators.iter().collect();
    commonest_first.sort_by_key(|(_, count)| Reverse(**count));
    let counts = commonest_first.into_iter().map(|(kind, count)| (kind.clone(), format!("{count:>5}"))).collect();
    let by_type = parameters_by_type.iter().map(|(dtype, &count)| format!("{} {dtype}", HumanCount(count)));
    let by_type =
        if *parameters == 0 { String::new() } else { format!(" ({})", by_type.collect::<Vec<_>>().join(", ")) };
    let arithmetic = arithmetic.as_ref().map_or("not known until the model can be imported".into(), arithmetic_text);
    [
        vec![format!("{format} model of {} nodes", operators.values().sum::<usize>())],
        port_lines(ports),
        section("Operators", counts),
        vec![String::new(), format!("Parameters: {}{by_type}", HumanCount(*parameters))],
        vec![format!("Arithmetic: {arithmetic}"), String::new()],
        verdict_lines(verdict),
    ]
    .concat()
}

fn call_lines(CallSummary { dispatches, compute_units, filling_share, .. }: &CallSummary) -> Vec<String> {
    let mut lines = vec![format!("{} dispatches", dispatches.len())];
    lines.extend(compute_units.zip(*filling_share).map(|(units, share)| {
        format!("Those of {units} groups or more, which fill the device, hold {:.1}% of the arithmetic", 100.0 * share)
    }));
    lines.extend([String::new(), "  groups  threads  passes      operations  last node and plan".into()]);
    lines.extend(dispatches.iter().map(|own| {
        let (node, operations) = (own.nodes.last().map_or("a copy", String::as_str), HumanCount(own.operations as u64));
        let plan = if own.plan.is_empty() { String::new() } else { format!(": {}", own.plan) };
        format!("{:8} {:8} {:7.0} {:>15}  {node}{plan}", own.groups, own.threads, own.passes, operations.to_string())
    }));
    lines
}

fn folder_lines(summary: &FolderSummary) -> Vec<String> {
    let FolderSummary { format_version, name, target, cpu, ports, weights_bytes, arena_bytes, .. } = summary;
    let cpu = cpu.as_ref().map_or(String::new(), |cpu| format!(" ({cpu})"));
    let title = format!("{name}, compiled for {target}{cpu} in format {format_version}");
    let memory = format!("It has {}", memory_text(*weights_bytes, *arena_bytes, summary.arena_start_bytes));
    [vec![title], port_lines(ports), vec![String::new(), memory]].concat()
}

fn port_lines(Ports { inputs, outputs, states, dimensions, .. }: &Ports) -> Vec<String> {
    let rows = |tensors: &[TensorSummary]| tensors.iter().map(|own| (own.name.clone(), tensor_text(own))).collect();
    let ranges = dimensions.iter().map(|dimension| match &dimension.max {
        Some(max) => (dimension.name.clone(), format!("{}..{max}", dimension.min)),
        None => (dimension.name.clone(), "unbounded".into()),
    });
    [
        section("Inputs", rows(inputs)),
        section("Outputs", rows(outputs)),
        section("State", rows(states)),
        section("Open dimensions", ranges.collect()),
    ]
    .concat()
}

fn section(title: &str, rows: Vec<(String, String)>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|(name, text)| (printable(&name), text)).collect();
    let Some(widest) = rows.iter().map(|(name, _)| name.chars().count()).max() else { return Vec::new() };
    let width = widest.min(WIDEST_COLUMN);
    let lines = rows.into_iter().map(|(name, text)| format!("  {name:width$}  {text}"));
    [String::new(), title.into()].into_iter().chain(lines).collect()
}

fn tensor_text(TensorSummary { dtype, shape, quantization, resizable_axes, labels, .. }: &TensorSummary) -> String {
    let extents = shape.as_ref().map(|shape| shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    let mut text = format!("{}[{}]", dtype.as_deref().unwrap_or("?"), extents.as_deref().unwrap_or("..."));
    if let Some(quantization) = quantization {
        text += &format!(", scale {}, zero point {}", quantization.scale, quantization.zero_point);
    }
    if !resizable_axes.is_empty() {
        text += &format!(", with axes {resizable_axes:?} open to --shape and --dim");
    }
    if !labels.is_empty() {
        let more = labels.len().saturating_sub(MOST_LABELS);
        text += &format!(", labels {}", labels[..labels.len() - more].join(", "));
        text.extend((more > 0).then(|| format!(" and {more} more")));
    }
    text
}

fn arithmetic_text(Arithmetic { formula, multiply_adds, sizes, has_loops, .. }: &Arithmetic) -> String {
    let count = HumanCount((*multiply_adds).max(0) as u64);
    let sizes: Vec<String> = sizes.iter().map(|(name, size)| format!("{name} = {size}")).collect();
    let text = match sizes.as_slice() {
        [] => format!("{count} multiply-adds"),
        _ if formula.len() <= LONGEST_FORMULA => format!("{formula} multiply-adds"),
        _ => format!("{count} multiply-adds at {}", sizes.join(", ")),
    };
    if *has_loops { text + ", with one turn of each loop" } else { text }
}

fn verdict_lines(verdict: &Verdict) -> Vec<String> {
    let Verdict { target, compiles, obstacles, unchecked_nodes, weights_bytes, arena_bytes, .. } = verdict;
    let mut lines = vec![match *weights_bytes {
        Some(bytes) if *compiles => {
            format!("It compiles for {target}, with {}", memory_text(bytes, *arena_bytes, verdict.arena_start_bytes))
        }
        Some(_) => format!("It does not compile for {target} to a folder that works:"),
        None => format!("It does not compile for {target}:"),
    }];
    for obstacle in obstacles {
        lines.extend(
            obstacle.lines().enumerate().map(|(at, line)| format!("  {} {line}", if at == 0 { '-' } else { ' ' })),
        );
    }
    if *unchecked_nodes > 0 {
        lines.push(format!("Nodes that depend on these, and could not be checked: {unchecked_nodes}"));
    }
    lines
}
