//! Writes a module as a file of TOSA 1.0, with only the operators and element types that the specification lists.

mod block;
mod elementwise;
mod movement;
mod windows;

use std::collections::HashSet;

use block::{BlockWriter, Operand};
use tosac_frontend::Unsupported;
use tosac_middle::tosa::{self, Graph, Module, Node, Op};
use tosac_middle::{Error, Result, Tensor, bail, ensure, error};

use crate::IDENTIFIER;
use crate::schema::{Attributes, Block, File, Graphs, Region, Version};

/// A flatbuffer ends before 2 GB, and the tables need room too.
const MOST_DATA_BYTES: usize = 2000 << 20;

/// Follows the flatbuffer, where no reader looks.
const MARK: &[u8; 8] = b"by tosac";

/// Fails if the module needs an extension, and then names each operator that is in the way.
pub fn export(module: Module) -> Result<Vec<u8>> {
    let module = tosa::expand_composites(module)?;
    let is_fixed = module.graph.inputs.iter().all(|&input| module.graph.ty(input).static_shape().is_some());
    ensure!(is_fixed, "TOSA 1.0 has no open dimensions: fix the inputs' shapes with --shape or --dim");
    let mut exporter = Exporter::default();
    let main = exporter.main(&module);
    exporter.obstacles.check_as("TOSA 1.0 cannot express these operators")?;
    let blocks: Vec<Block> = [main?].into_iter().chain(exporter.blocks).collect();
    let size: usize = blocks.iter().flat_map(|block| &block.tensors).map(|tensor| tensor.data.len()).sum();
    ensure!(size <= MOST_DATA_BYTES, "the weights take {size} bytes, and a TOSA file is written up to 2 GB");
    let regions = blocks.into_iter().map(|block| Region { name: block.name.clone(), blocks: vec![block] }).collect();
    let version = Version { major: 1, minor: 0, patch: 0, is_draft: false };
    let mut file = tosac_frontend::flatbuffer::encode(&File { version, regions }, IDENTIFIER);
    file.extend(MARK);
    Ok(file)
}

/// Whether [`export`] made a file.
pub fn is_exported(file: &[u8]) -> bool {
    file.ends_with(MARK)
}

/// Gives out names that differ across the whole file.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn like(&mut self, wanted: &str) -> String {
        if !wanted.is_empty() && self.0.insert(wanted.into()) { wanted.into() } else { self.numbered(wanted) }
    }

    fn numbered(&mut self, stem: &str) -> String {
        let mut names = (self.0.len()..).map(|number| format!("{stem}_{number}"));
        names.find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}

#[derive(Default)]
struct Exporter {
    names: Names,
    /// The graphs of branches and loops.
    blocks: Vec<Block>,
    obstacles: Unsupported,
}

impl Exporter {
    fn main(&mut self, module: &Module) -> Result<Block> {
        let Module { graph, input_names, output_names, states, .. } = module;
        let mut block = Block { name: self.names.like("main"), ..Block::default() };
        let mut reserve = |names: &[String]| names.iter().map(|name| self.names.like(name)).collect::<Vec<_>>();
        (block.inputs, block.outputs) = (reserve(input_names), reserve(output_names));
        let variables: Vec<_> = states.iter().map(|state| (self.names.like(&state.name), &state.initial)).collect();
        self.fill(block, graph, &variables)
    }

    /// Gives the name of the graph.
    fn region(&mut self, graph: &Graph, role: &str) -> Result<String> {
        let name = self.names.numbered(role);
        let mut names = |values: &[_], stem| values.iter().map(|_| self.names.numbered(stem)).collect();
        let (inputs, outputs) = (names(&graph.inputs, "input"), names(&graph.outputs, "output"));
        let block = self.fill(Block { name: name.clone(), inputs, outputs, ..Block::default() }, graph, &[])?;
        self.blocks.push(block);
        Ok(name)
    }

    /// Adds a graph to a block that has the names of its inputs and outputs. The graph's others are variables.
    fn fill(&mut self, mut block: Block, graph: &Graph, variables: &[(String, &Tensor)]) -> Result<Block> {
        // A value whose operator is in the way keeps this stand-in, so that those after it are looked at too.
        let stand_in = |ty| Operand::new(self.names.numbered("value"), ty);
        let mut values: Vec<Option<Operand>> = graph.types.iter().map(stand_in).collect();
        let (inputs, outputs) = (block.inputs.clone(), block.outputs.clone());
        let mut w = BlockWriter { block: &mut block, names: &mut self.names };
        // What TOSA lacks in the interface is reported after the operators, which tell more.
        let mut interface = Ok(());
        for (position, input) in graph.inputs.iter().enumerate() {
            let declared = match position.checked_sub(inputs.len()) {
                None => w.input(&inputs[position], graph.ty(*input)).map_err(|cause| port(&inputs[position], cause)),
                Some(state) => w.read_variable(&variables[state].0, variables[state].1),
            };
            match declared {
                Ok(operand) => values[input.position()] = Some(operand),
                Err(cause) => interface = interface.and(Err(cause)),
            }
        }
        for node in &graph.nodes {
            match self.node(&mut block, node, &values) {
                Ok(results) => {
                    node.outputs.iter().zip(results).for_each(|(v, result)| values[v.position()] = Some(result))
                }
                Err(cause) => self.obstacles.add(cause.to_string(), node.origin.to_string()),
            }
        }
        interface?;
        let mut w = BlockWriter { block: &mut block, names: &mut self.names };
        for (position, &output) in graph.outputs.iter().enumerate() {
            let value = operand(&values, output)?;
            match position.checked_sub(outputs.len()) {
                None => w.output(&outputs[position], &value).map_err(|cause| port(&outputs[position], cause))?,
                Some(state) => w.write_variable(&variables[state].0, &value)?,
            }
        }
        ensure!(graph.checks.is_empty(), "TOSA 1.0 cannot check sizes as a model runs");
        drop_unused(&mut block);
        Ok(block)
    }

    fn node(&mut self, block: &mut Block, node: &Node, values: &[Option<Operand>]) -> Result<Vec<Operand>> {
        let within = |cause: Error| error!("{}", format!("{} {cause}", node.op.name()).trim_end());
        if let Op::Extension(_) = node.op {
            bail!("{}", node.op.name());
        }
        let inputs = node.inputs.iter().map(|&input| operand(values, input));
        let inputs = inputs.collect::<Result<Vec<_>>>().map_err(within)?;
        let results = node.outputs.iter().map(|&output| operand(values, output));
        let results = results.collect::<Result<Vec<_>>>().map_err(within)?;
        let (name, graphs) = match &node.op {
            Op::CondIf { then_graph, else_graph, .. } => ("COND_IF", [(then_graph, "then"), (else_graph, "else")]),
            Op::WhileLoop { condition, body, .. } => ("WHILE_LOOP", [(condition, "condition"), (body, "body")]),
            op => {
                let mut w = BlockWriter { block, names: &mut self.names };
                return Ok(vec![w.spell(op, &inputs, &results[0]).map_err(within)?]);
            }
        };
        let [first, second] = graphs.map(|(graph, role)| self.region(graph, role).map_err(within));
        let attributes = Attributes::of(Graphs { first: first?, second: second? });
        let mut w = BlockWriter { block, names: &mut self.names };
        w.add(name, attributes, &inputs.iter().collect::<Vec<_>>(), &results).map_err(within)?;
        Ok(results)
    }
}

/// Some operators read what their operands were made from, which may leave those unused.
fn drop_unused(block: &mut Block) {
    let variables = block.tensors.iter().filter(|tensor| tensor.is_variable).map(|tensor| &tensor.name);
    let mut used: HashSet<String> = block.inputs.iter().chain(&block.outputs).chain(variables).cloned().collect();
    block.operators.reverse();
    block.operators.retain(|operator| {
        let is_used = operator.outputs.iter().any(|name| used.contains(name));
        used.extend(operator.inputs.iter().chain(&operator.outputs).filter(|_| is_used).cloned());
        is_used
    });
    block.operators.reverse();
    block.tensors.retain(|tensor| used.contains(&tensor.name));
    block.shapes.retain(|shape| used.contains(&shape.name));
}

fn port(name: &str, cause: Error) -> Error {
    error!("TOSA 1.0 cannot have the input or output {name:?}, {cause}")
}

fn operand(values: &[Option<Operand>], value: tosa::Value) -> Result<Operand> {
    values[value.position()].clone().ok_or_else(|| error!("on a size that depends on data"))
}

impl BlockWriter<'_> {
    /// Gives an operand of the type of `result`. An error says what is in the way, as words to follow the
    /// operator's name.
    fn spell(&mut self, op: &Op, inputs: &[Operand], result: &Operand) -> Result<Operand> {
        match op {
            Op::Const(tensor) => Ok(Operand::constant(tensor.clone())),
            Op::Unary(op) => self.unary(*op, &inputs[0]),
            Op::Binary(op) => self.binary(*op, &inputs[0], &inputs[1]),
            Op::Select => self.select(&inputs[0], &inputs[1], &inputs[2]),
            Op::Clamp { min, max } => self.clamp(&inputs[0], *min, *max),
            Op::Cast(dtype) => self.cast(&inputs[0], *dtype),
            Op::Rescale(how) => self.rescale(&inputs[0], how),
            Op::Table => self.table(&inputs[0], &inputs[1]),
            Op::Reduce { op, axis } => self.reduce(*op, &inputs[0], *axis, result),
            Op::ArgMax { axis } => self.arg_max(&inputs[0], *axis, result),
            Op::MatMul => self.matmul(inputs, result),
            Op::Conv2d { groups: 2.., .. }
            | Op::Conv3d { groups: 2.., .. }
            | Op::TransposeConv2d { groups: 2.., .. } => bail!("with groups"),
            Op::Conv2d { window, .. } => self.convolution("CONV2D", window, inputs, 1, result),
            Op::Conv3d { window, .. } => self.convolution("CONV3D", window, inputs, 1, result),
            Op::DepthwiseConv2d { window } => self.convolution("DEPTHWISE_CONV2D", window, inputs, 0, result),
            Op::TransposeConv2d { out_pad, stride, .. } => self.transposed_convolution(out_pad, stride, inputs, result),
            Op::AvgPool2d { kernel, window } => self.pool(true, kernel, window, &inputs[0], result),
            Op::MaxPool2d { kernel, window } => self.pool(false, kernel, window, &inputs[0], result),
            Op::Resize { mode, axes } => self.resize(*mode, axes, &inputs[0], result),
            _ => self.movement(op, inputs, result),
        }
    }
}
