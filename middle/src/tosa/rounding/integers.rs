//! A whole model in integers, for a processor without floats. Its inputs and outputs become bytes too.
//!
//! Each float tensor gets a twin in integers, from which it can still be computed. An operator that has an integer form
//! reads the twins, so floats remain only around one that has none.

mod operators;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use super::Recipe;
use super::layer::{Layer, Names};
use super::survey::with_outputs;
use crate::tosa::passes::rewrite;
use crate::tosa::{
    Binary, Bounded, Builder, Destination, Graph, Module, Multiplier, Node, Op, PortQuantization, Quantized,
    RescaleRounding, Value, expand_composites, ops,
};
use crate::{DType, Result, Scalar, Tensor, TensorType, ensure};

/// A signed byte `q` stands for `step * (q - zero_point)`.
#[derive(Clone, Copy, PartialEq)]
struct Grid {
    step: f64,
    zero_point: i32,
}

impl Grid {
    fn over([low, high]: [f32; 2]) -> Self {
        let (low, high) = (f64::from(low.min(0.0)), f64::from(high.max(0.0)));
        let step = if high - low > 1e-20 { (high - low) / 255.0 } else { 1.0 };
        Self { step, zero_point: (-low / step).round() as i32 - 128 }
    }

    fn code(self, real: f64) -> i8 {
        ((real / self.step).round() + f64::from(self.zero_point)) as i8
    }

    fn reals(self) -> Vec<f32> {
        (-128..128).map(|code| (f64::from(code - self.zero_point) * self.step) as f32).collect()
    }
}

#[derive(Clone)]
enum Twin {
    /// Each byte, from the lowest on, stands for one of the `reals`. So a function of one tensor costs one table.
    Bytes { codes: Value, grid: Grid, reals: Vec<f32> },
    /// There is one step, or one for each position of the last axis.
    Sums { sums: Bounded, steps: Vec<f64> },
}

impl Twin {
    fn on(codes: Value, grid: Grid) -> Self {
        Self::Bytes { codes, grid, reals: grid.reals() }
    }

    fn real(&self, b: &mut Builder) -> Result<Value> {
        match self {
            Self::Bytes { codes, reals, .. } => ops::table(b, *codes, Tensor::from_vec(vec![256], reals.clone())?),
            Self::Sums { sums, steps } => {
                let steps =
                    b.constant(Tensor::from_vec(vec![steps.len()], steps.iter().map(|&own| own as f32).collect())?);
                let (steps, sums) =
                    (b.reshape(steps, &b.shape(steps)[..b.rank(sums.value).min(1)])?, b.cast(sums.value, DType::F32)?);
                b.mul(sums, steps)
            }
        }
    }
}

#[derive(Default)]
struct Twins {
    twins: HashMap<Value, Twin>,
    /// What calibration found for each float tensor.
    grids: HashMap<Value, Grid>,
}

impl Twins {
    /// The tensor as bytes: those that it has, or else on its own grid.
    fn bytes(&self, b: &mut Builder, value: Value) -> Result<Option<(Value, Grid)>> {
        let grid = match self.twins.get(&value) {
            Some(Twin::Bytes { grid, reals, .. }) if *reals == grid.reals() => Some(*grid),
            _ => self.grids.get(&value).copied(),
        };
        grid.map(|grid| Ok((self.on_grid(b, value, grid)?, grid))).transpose()
    }

    fn on_grid(&self, b: &mut Builder, value: Value, to: Grid) -> Result<Value> {
        match self.twins.get(&value) {
            Some(Twin::Bytes { codes, reals, .. }) => {
                let entries: Vec<i8> = reals.iter().map(|&real| to.code(real.into())).collect();
                let (least, most) = (entries[0].min(entries[255]), entries[255]);
                match (i8::MIN..=i8::MAX).map(|code| code.clamp(least, most)).eq(entries.iter().copied()) {
                    true if (least, most) == (i8::MIN, i8::MAX) => Ok(*codes),
                    true => b.clamp(*codes, least.into(), most.into()),
                    false => ops::table(b, *codes, Tensor::from_vec(vec![256], entries)?),
                }
            }
            Some(Twin::Sums { sums, steps }) => {
                // A larger factor would saturate all but 0 too.
                let factors: Vec<_> = steps.iter().map(|step| Multiplier::of((step / to.step).min(256.0))).collect();
                let rounding = if steps.iter().all(|&step| step < to.step) {
                    RescaleRounding::Double
                } else {
                    RescaleRounding::Single
                };
                ops::rescale(b, *sums, &factors, rounding, Destination::of(DType::I8, to.zero_point))
            }
            None => {
                let steps = b.binary_scalar(Binary::Mul, value, to.step.recip())?;
                let steps = b.binary_scalar(Binary::Add, steps, to.zero_point.into())?;
                b.cast(steps, DType::I8)
            }
        }
    }

    fn layer(&self, b: &mut Builder, layer: &Layer, means: &[f32]) -> Result<Option<Twin>> {
        let Some((value, grid)) = self.bytes(b, layer.input)? else { return Ok(None) };
        let bias = layer.bias.map_or(Some(vec![0.0]), |bias| b.as_constant(bias)?.to_vec::<f32>().ok());
        let Some((weights, bias)) = layer.in_bytes(b, &[grid.step as f32], means)?.zip(bias) else { return Ok(None) };
        let (mut codes, mut steps, mut starts) = (weights.codes.to_vec::<i8>()?, Vec::new(), Vec::new());
        for (output, row) in codes.chunks_mut(layer.depth).enumerate() {
            let (bias, own) =
                (f64::from(bias[output % bias.len()] + weights.corrections[output]), f64::from(weights.steps[output]));
            // Beside a bias that would not fit, the weights need fewer digits.
            let step = own.max(bias.abs() / operators::GREATEST_TERM);
            row.iter_mut().for_each(|code| *code = (f64::from(*code) * own / step).round() as i8);
            starts.push((bias / step).round() as i32);
            steps.push(step);
        }
        let (codes, starts) = (
            Tensor::from_vec(weights.codes.shape().into(), codes)?,
            b.constant(Tensor::from_vec(vec![layer.outputs], starts)?),
        );
        Ok(Some(Twin::Sums {
            sums: layer.sums(b, Quantized { value, zero_point: grid.zero_point }, codes, Some(starts))?,
            steps,
        }))
    }
}

/// The float tensors that depend on the inputs.
fn computed(graph: &Graph) -> Vec<Value> {
    let mut values: BTreeSet<Value> = graph.inputs.iter().copied().collect();
    for node in &graph.nodes {
        if node.inputs.iter().any(|input| values.contains(input)) {
            values.extend(&node.outputs);
        }
    }
    values.into_iter().filter(|&value| graph.ty(value).dtype == DType::F32).collect()
}

/// The optimised module with an output for each of a recipe's `ranges`.
pub fn with_every_tensor(module: &Module) -> Result<Module> {
    let module = expand_composites(module.clone())?;
    Ok(with_outputs(&module, computed(&module.graph)))
}

/// The nodes that compute in floats.
pub fn float_nodes(module: &Module) -> BTreeSet<String> {
    let (graph, floats) = (&module.graph, computed(&module.graph));
    let reading = graph.nodes.iter().filter(|node| node.inputs.iter().any(|input| floats.contains(input)));
    reading.map(|node| node.origin.to_string()).collect()
}

/// A tensor that is only clamped or moved gets the range of the result, so that it is rounded once.
fn grids(graph: &Graph, ranges: &[[f32; 2]]) -> Result<HashMap<Value, Grid>> {
    let values = computed(graph);
    ensure!(values.len() == ranges.len(), "the recipe was made for another model, or with other options");
    let (mut grids, readers): (HashMap<_, _>, _) =
        (values.into_iter().zip(ranges.iter().map(|&own| Grid::over(own))).collect(), graph.reader_counts());
    for node in graph.nodes.iter().rev() {
        let passes_on = matches!(
            node.op,
            Op::Clamp { .. } | Op::Reshape { .. } | Op::Transpose { .. } | Op::MaxPool2d { .. } | Op::Concat { .. }
        );
        if let Some(&grid) = node.outputs.first().and_then(|output| grids.get(output)).filter(|_| passes_on) {
            grids.extend(node.inputs.iter().filter(|input| readers[input.position()] == 1).map(|&input| (input, grid)));
        }
    }
    Ok(grids)
}

/// Gives a graph a new tensor of bytes with the shape of `like`.
fn add_bytes(graph: &mut Graph, like: Value) -> Value {
    graph.types.push(TensorType { dtype: DType::I8, ..graph.ty(like).clone() });
    Value::new(graph.types.len() - 1)
}

pub(super) fn convert(module: Module, recipe: &Recipe) -> Result<Module> {
    let mut module = expand_composites(module)?;
    let grids = grids(&module.graph, &recipe.ranges)?;
    let (graph, mut entries, mut exits) = (&mut module.graph, BTreeSet::new(), HashMap::new());
    let cast = |dtype, from, to, name: &str| Node {
        op: Op::Cast(dtype),
        inputs: vec![from],
        outputs: vec![to],
        origin: format!("{name:?}").into(),
    };
    let mut describe = |name: &String, Grid { step, zero_point }: Grid| {
        module.quantization.insert(name.clone(), PortQuantization { scale: step as f32, zero_point });
    };
    for (position, name) in module.output_names.iter().enumerate() {
        let real = graph.outputs[position];
        if let Some(&grid) = grids.get(&real) {
            graph.outputs[position] = add_bytes(graph, real);
            graph.nodes.push(cast(DType::I8, real, graph.outputs[position], name));
            exits.insert(graph.outputs[position], grid);
            describe(name, grid);
        }
    }
    for (position, name) in module.input_names.iter().enumerate() {
        let real = graph.inputs[position];
        if let Some(&grid) = grids.get(&real) {
            graph.inputs[position] = add_bytes(graph, real);
            graph.nodes.insert(0, cast(DType::F32, graph.inputs[position], real, name));
            entries.insert(real);
            describe(name, grid);
        }
    }
    let (names, twins) = (Names::default(), RefCell::new(Twins::default()));
    rewrite(module, &|b, value, context| {
        let (mut twins, Some(original)) = (twins.borrow_mut(), context.original) else { return Ok(None) };
        if let Some(&grid) = exits.get(&original) {
            return twins.on_grid(b, context.operands[0], grid).map(Some);
        }
        let Some(&grid) = grids.get(&original) else { return twins.order(b, value) };
        let twin = match Layer::of(b, value) {
            _ if entries.contains(&original) => Some(Twin::on(context.operands[0], grid)),
            Some(layer) => {
                let choice = names.next(b, context).and_then(|name| recipe.choice_for(b, &layer, name));
                twins.layer(b, &layer, choice.map_or(&[], |choice| &choice.means))?
            }
            None => twins.operator(b, value, grid)?,
        };
        let real = twin.as_ref().map_or(Ok(value), |twin| twin.real(b))?;
        twins.grids.insert(real, grid);
        twins.twins.extend(twin.map(|twin| (real, twin)));
        Ok(Some(real))
    })
}

impl Grid {
    fn scalar(self, real: Scalar) -> Scalar {
        Scalar::from_i64(DType::I8, self.code(real.to_f64()).into())
    }
}
