//! Which neighbouring layers run as a [`Chain`], such as the three of an inverted residual block.

use tosac_middle::schedule::{Chain, Layer, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr};

use super::contraction::{self, Product};
use super::grid::Grid;
use super::{MOST_STACK_BYTES, grouping, loops, plan, winograd};
use crate::Cpu;

const MOST_LAYERS: usize = 5;

/// A layer that could be in a chain, with its product if it is a contraction.
struct Candidate<'a> {
    stage: &'a Stage,
    product: Option<Product>,
    weight_bytes: usize,
}

/// Dispatches the first few layers as one kernel if that pays, and says how many it took.
pub fn schedule(layers: &[Layer], cpu: &Cpu, program: &mut ProgramBuilder) -> Option<usize> {
    let candidates = candidates(layers, cpu, program);
    let way = |count: usize| {
        let (plan, gain) = Plan::new(&layers[..count], &candidates, cpu, program)?;
        Some((count, plan, gain))
    };
    let ways = (2..=candidates.len()).rev().filter_map(way).collect();
    grouping::choose("chained layers", layers, ways, program, |Plan { chain, products }, program| {
        let grids = chain.links.iter().zip(&products).map(|(link, product)| match product {
            Some(product) => plan::grid(&link.row, product, 1, cpu, program),
            None => loops::grid(&link.row, 1, cpu, program),
        });
        let grids: Vec<Grid> = grids.collect();
        program.dispatch(chain.kernel(|b, position, given| grids[position].run(b, given, Expr::ZERO, Expr::ONE)));
    })
}

/// The first layers, up to where a chain is best cut.
fn candidates<'a>(layers: &'a [Layer], cpu: &Cpu, program: &ProgramBuilder) -> Vec<Candidate<'a>> {
    let (mut found, mut has_window) = (Vec::<Candidate>::new(), false);
    for layer @ Layer { stage, output, .. } in layers.iter().take(MOST_LAYERS) {
        let is_image = output.shape.iter().filter(|&&extent| extent != Expr::ONE).count() >= 3;
        let is_plain = stage.dtype() == DType::F32 && stage.body.loads().all(|(_, load)| load.lookups.is_empty());
        // A small layer is in cache anyway, and not worth sharing between threads.
        let can_start = is_image && bytes(stage) >= cpu.l1_bytes as f64 / 2.0;
        if !is_plain || (found.is_empty() && !can_start) {
            break;
        }
        let Some(product) = contraction::recognise(stage, cpu, program) else {
            let is_window = layer.is_windowed();
            // A thread's first group repeats all that its windows need, which grows with each of them.
            if is_window && has_window {
                break;
            }
            has_window |= is_window;
            found.push(Candidate { stage, product: None, weight_bytes: 0 });
            continue;
        };
        let Some(weights) = program.as_constant(product.right.source) else { break };
        let weight_bytes = weights.bytes().len();
        // Every row reads all the weights.
        let all_weights = weight_bytes + found.iter().map(|earlier| earlier.weight_bytes).sum::<usize>();
        if all_weights > cpu.l2_bytes / 4 || product.integers.is_some() || winograd::pays(stage, &product, cpu) {
            break;
        }
        let narrows = found.last().is_some_and(|last| bytes(stage) < bytes(last.stage));
        found.push(Candidate { stage, product: Some(product), weight_bytes });
        if has_window || narrows {
            break;
        }
    }
    found
}

fn bytes(stage: &Stage) -> f64 {
    stage.elements().estimate() as f64 * stage.dtype().bytes() as f64
}

struct Plan {
    chain: Chain,
    /// For each link's row.
    products: Vec<Option<Product>>,
}

impl Plan {
    /// With the cycles that it saves.
    fn new(layers: &[Layer], candidates: &[Candidate], cpu: &Cpu, program: &mut ProgramBuilder) -> Option<(Self, f64)> {
        let chain = Chain::of(layers, cpu.lanes(), program).filter(|chain| chain.ring_bytes() <= MOST_STACK_BYTES)?;
        let (mut products, mut gain) = (Vec::new(), 0.0);
        for (link, whole) in chain.links.iter().zip(candidates) {
            let (by_row, size) = (contraction::recognise(&link.row, cpu, program), bytes(whole.stage));
            let rows = size / bytes(&link.row);
            match (&by_row, &whole.product) {
                (Some(by_row), Some(whole)) if by_row.right.source == whole.right.source => {
                    // Weights are packed once for all rows, so each matrix of a batch cannot have its own.
                    if by_row.right_offsets(&link.row).into_iter().any(|offset| link.moves(offset)) {
                        return None;
                    }
                    gain -= by_row.cycles(cpu) * rows - whole.cycles(cpu);
                }
                (None, None) => {}
                _ => return None,
            }
            if whole.weight_bytes > cpu.l1_bytes / 2 {
                gain -= cpu.cycles_of(whole.weight_bytes as f64 * rows, cpu.costs.near_vector);
            }
            if products.len() + 1 < layers.len() {
                let rate = if size > cpu.l2_bytes as f64 / 2.0 { cpu.costs.far_vector } else { cpu.costs.near_vector };
                // A result that others read is still written.
                gain += cpu.costs.barrier + cpu.cycles_of(if link.ring.is_some() { size } else { size / 2.0 }, rate);
            }
            products.push(by_row);
        }
        Some((Self { chain, products }, gain))
    }
}
