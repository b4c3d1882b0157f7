//! Walks a file's blocks, and builds each operator.

mod control;
mod elementwise;
mod movement;
mod node;
mod outline;
mod scope;
mod windows;

use std::collections::{BTreeMap, HashMap};

use node::Node;
pub use outline::{obstacles, outline};
use scope::Scope;
use tosac_frontend::Unsupported;
use tosac_middle::tosa::{Binary, Builder, DeclaredDim, DeclaredInput, ImportOptions, Module, Op, Unary, Value};
use tosac_middle::{DType, Result, Scalar, Tensor, TensorType, ensure, error, limits};

use crate::schema::{Block, Custom, File, Operator, TensorInfo};
use crate::{operators, types};

#[derive(Clone, Copy)]
enum Lowering {
    Unary(Unary),
    Binary(Binary),
    One(fn(&mut Builder, &Node) -> Result<Value>),
    General(fn(&mut Importer, &Node) -> Result<Vec<Value>>),
    /// It only states that a tensor is a constant or a variable, which the tensor's own entry shows.
    Declaration,
}

type Table = &'static [(&'static str, Lowering)];

fn find(code: u32) -> Option<(&'static str, Lowering)> {
    let name = operators::name(code)?;
    let tables = [control::OPERATORS, elementwise::OPERATORS, movement::OPERATORS, windows::OPERATORS];
    tables.into_iter().flatten().find(|(known, _)| *known == name).copied().or_else(|| {
        let own = name.to_lowercase();
        Some((name, Unary::from_name(&own).map(Lowering::Unary).or(Binary::from_name(&own).map(Lowering::Binary))?))
    })
}

struct Importer<'a> {
    b: Builder,
    /// By the name of a region, or else of a block.
    graphs: HashMap<&'a str, &'a Block>,
    /// The value that each variable has at this point.
    variables: BTreeMap<&'a str, Value>,
    depth: usize,
    /// The nodes in the file, and those built so far. Blocks may be shared, so a small file could unfold to many.
    held: usize,
    built: usize,
}

/// The file's graphs by name, and the one that is the model.
fn graphs(file: &File) -> Result<(HashMap<&str, &Block>, &Block)> {
    let regions = file.regions.iter().filter_map(|region| Some((&*region.name, region.blocks.first()?)));
    let graphs: HashMap<_, _> = file.blocks().map(|block| (&*block.name, block)).chain(regions).collect();
    let main = graphs.get("main").copied().or(file.blocks().next()).ok_or_else(|| error!("the model has no graph"))?;
    Ok((graphs, main))
}

pub fn declared_inputs(file: &File) -> Result<Vec<DeclaredInput>> {
    let (_, main) = graphs(file)?;
    let scope = Scope::new(main)?;
    main.inputs.iter().map(|name| declare(scope.info(name)?)).collect()
}

pub fn import(file: &File, options: &ImportOptions) -> Result<Module> {
    check_operators(file.blocks())?;
    let (mut importer, main) = Importer::new(file)?;
    let scope = Scope::new(main)?;
    let inputs = importer.declare_inputs(file, options)?;
    let states = importer.declare_variables(file.blocks())?;
    let results = importer.block(main, &inputs)?;

    let Importer { mut b, variables, .. } = importer;
    for (name, state) in states {
        let next = b.cast(variables[name], b.dtype(state))?;
        b.set_state(state, next)?;
    }
    let mut outputs = Vec::new();
    for (name, value) in main.outputs.iter().zip(results) {
        outputs.push((name.clone(), b.cast(value, scope.info(name)?.dtype()?)?));
    }
    b.finish(outputs)
}

/// A block may declare more values than its operators give.
fn nodes(block: &Block) -> usize {
    let operators = block.operators.iter().map(|own| own.inputs.len() + own.outputs.len());
    let entries = operators.chain([block.inputs.len() + block.outputs.len()]);
    entries.map(limits::weight_of_node).sum::<usize>().max(block.tensors.len() + block.shapes.len())
}

/// One refusal names all that is lacking.
fn check_operators<'a>(blocks: impl Iterator<Item = &'a Block>) -> Result<()> {
    let mut unsupported = Unsupported::default();
    for (position, operator) in blocks.flat_map(|block| block.operators.iter().enumerate()) {
        let kind = match operators::name(operator.code) {
            _ if find(operator.code).is_some() => continue,
            Some("CUSTOM") => {
                let Custom { name, domain } = operator.attributes()?;
                format!("CUSTOM {name:?} of the domain {domain:?}")
            }
            Some(name) => format!("{name}, which is newer than TOSA 1.0"),
            None => format!("operator number {}", operator.code),
        };
        unsupported.add(kind, operator.label(position));
    }
    unsupported.check()
}

fn declare(info: &TensorInfo) -> Result<DeclaredInput> {
    Ok(DeclaredInput { name: info.name.clone(), dtype: info.dtype()?, shape: declared_shape(info) })
}

fn declared_shape(info: &TensorInfo) -> Option<Vec<DeclaredDim>> {
    let extent = |&extent: &i32| usize::try_from(extent).map_or(DeclaredDim::Open, DeclaredDim::Fixed);
    (!info.is_unranked).then(|| info.shape.iter().map(extent).collect())
}

impl<'a> Importer<'a> {
    /// Also gives the graph that is the model.
    fn new(file: &'a File) -> Result<(Self, &'a Block)> {
        let (graphs, main) = graphs(file)?;
        let (mut b, held) = (Builder::new(), file.blocks().map(nodes).sum());
        file.blocks().flat_map(|block| &block.tensors).for_each(|info| b.budget.allow_for_weights(info.data.len()));
        Ok((Self { b, graphs, variables: BTreeMap::new(), depth: 0, held, built: 0 }, main))
    }

    fn declare_inputs(&mut self, file: &File, options: &ImportOptions) -> Result<Vec<Value>> {
        let inputs = self.b.declare_inputs(&declared_inputs(file)?, options)?;
        inputs.into_iter().map(|input| self.b.widen(input)).collect()
    }

    /// Gives each variable's state.
    fn declare_variables(&mut self, blocks: impl Iterator<Item = &'a Block>) -> Result<BTreeMap<&'a str, Value>> {
        let mut declarations = BTreeMap::<&str, &TensorInfo>::new();
        for info in blocks.flat_map(|block| &block.tensors).filter(|info| info.is_variable) {
            let known = declarations.entry(info.variable_key()).or_insert(info);
            if known.data.is_empty() {
                *known = info;
            }
        }
        let mut states = BTreeMap::new();
        for (name, info) in declarations {
            let initial = initial_value(info, &mut self.b.budget)
                .map_err(|cause| cause.within(format_args!("variable {name:?}")))?;
            let state = self.b.state(name, initial);
            self.variables.insert(name, self.b.widen(state)?);
            states.insert(name, state);
        }
        Ok(states)
    }

    fn block(&mut self, block: &'a Block, inputs: &[Value]) -> Result<Vec<Value>> {
        limits::check_nesting(self.depth)?;
        self.built += nodes(block);
        limits::check_nodes(self.held, self.built)?;
        let (wanted, given) = (block.inputs.len(), inputs.len());
        ensure!(wanted == given, "the graph {:?} takes {wanted} inputs, but is given {given}", block.name);
        let mut scope = Scope::new(block)?;
        for (name, &value) in block.inputs.iter().zip(inputs) {
            scope.write(self, name, value)?;
        }
        self.depth += 1;
        for position in scope.execution_order() {
            self.operator(&mut scope, &block.operators[position], position)?;
        }
        self.depth -= 1;
        block.outputs.iter().map(|name| scope.read(self, name)).collect()
    }

    fn operator(&mut self, scope: &mut Scope<'a>, operator: &'a Operator, position: usize) -> Result<()> {
        let (name, lowering) = find(operator.code).ok_or_else(|| error!("an operator is not supported"))?;
        let origin = format!("{name} {}", operator.label(position));
        let mut build = || {
            self.b.set_origin(&origin);
            let inputs = operator.inputs.iter().map(|name| scope.read(self, name)).collect::<Result<_>>()?;
            let node = Node { operator, inputs, scope };
            let results = match lowering {
                Lowering::Unary(op) => vec![node.apply(&mut self.b, Op::Unary(op))?],
                Lowering::Binary(op) => vec![node.apply(&mut self.b, Op::Binary(op))?],
                Lowering::One(lower) => vec![lower(&mut self.b, &node)?],
                Lowering::General(lower) => lower(self, &node)?,
                Lowering::Declaration => return Ok(()),
            };
            let (made, listed) = (results.len(), operator.outputs.len());
            ensure!(made == listed, "it gives {made} results, but the file lists {listed}");
            operator.outputs.iter().zip(results).try_for_each(|(name, value)| scope.write(self, name, value))
        };
        build().map_err(|cause: tosac_middle::Error| cause.in_nodes([&origin]))
    }
}

/// A variable with no data starts as zeros.
fn initial_value(info: &TensorInfo, budget: &mut limits::Budget) -> Result<Tensor> {
    if !info.data.is_empty() {
        return info.constant();
    }
    let (dtype, shape) = (info.dtype()?, info.fixed_shape()?);
    let size = shape.iter().copied().fold(dtype.bytes(), usize::saturating_mul);
    budget.spend_on(&shape)?;
    Tensor::from_bytes(dtype, shape, vec![0; size])
}

impl TensorInfo {
    fn dtype(&self) -> Result<DType> {
        let dtype = types::dtype(self.element_type).map_err(|cause| cause.within(format_args!("{:?}", self.name)))?;
        ensure!(self.scale_type == 0, "{:?} has scaled blocks, which are newer than TOSA 1.0", self.name);
        Ok(dtype)
    }

    fn fixed_shape(&self) -> Result<Vec<usize>> {
        let extent = |&extent: &i32| extent.try_into().map_err(|_| error!("{:?} needs a fixed shape", self.name));
        self.shape.iter().map(extent).collect()
    }

    fn constant(&self) -> Result<Tensor> {
        self.dtype()?;
        types::tensor(self.element_type, self.fixed_shape()?, &self.data)
            .map_err(|cause| cause.within(format_args!("{:?}", self.name)))
    }

    /// One element of this tensor's type, in the type that holds it.
    fn element(&self, b: &mut Builder, data: &bytes::Bytes) -> Result<Scalar> {
        let stored = b.constant(types::tensor(self.element_type, Vec::new(), data)?);
        let held = b.widen(stored)?;
        Ok(b.require_constant(held)?.at(0))
    }

    fn variable_key(&self) -> &str {
        if self.variable_name.is_empty() { &self.name } else { &self.variable_name }
    }

    /// Holds a value to the type that the file states.
    fn admit(&self, b: &mut Builder, value: Value) -> Result<Value> {
        let (mut ty, dtype) = (TensorType::new(b.dtype(value), b.shape(value)), self.dtype()?);
        let fits = ty.dtype == dtype.working() && (self.is_unranked || self.shape.len() == ty.rank());
        ensure!(fits, "{:?} is {ty}, but the file says {dtype}{:?}", self.name, self.shape);
        for (extent, &stated) in ty.shape.iter_mut().zip(&self.shape).filter(|(_, stated)| **stated >= 0) {
            *extent = i64::from(stated).into();
        }
        b.conform(value, &ty, "a tensor's shape and the one in the file")
    }
}
