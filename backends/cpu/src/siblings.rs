//! Matmuls of one input in one kernel, such as those that give queries, keys and values.
//!
//! Each group takes the same share of all of them, so it fetches its rows once, and threads meet once.

use tosac_middle::Expr;
use tosac_middle::schedule::{Layer, Point, ProgramBuilder};

use super::contraction::{self, Product};
use super::grid::{self, ENOUGH_GROUPS, Grid};
use super::{grouping, plan, winograd};
use crate::Cpu;

/// Each has code of its own, which the C compiler must build.
const MOST_SIBLINGS: usize = 4;

/// Dispatches the first few layers as one kernel if they are such matmuls, and says how many it took.
pub fn schedule(layers: &[Layer], cpu: &Cpu, program: &mut ProgramBuilder) -> Option<usize> {
    let input = |layer: &Layer| {
        let factors = layer.stage.body.factor_loads()?.map(|id| layer.stage.body.load(id).map(|load| load.source));
        factors.into_iter().flatten().find(|&buffer| program.as_constant(buffer).is_none())
    };
    let shared = input(layers.first()?)?;
    let is_sibling = |&(position, layer): &(usize, &Layer)| {
        // A lookup reports a bad index under the name of the kernel's first layer.
        let looks_up = layer.stage.body.loads().any(|(_, load)| !load.lookups.is_empty());
        input(layer) == Some(shared)
            && !looks_up
            && !layers[..position].iter().any(|earlier| earlier.conflicts_with(layer))
    };
    let count = layers.iter().take(MOST_SIBLINGS).enumerate().take_while(is_sibling).count();
    if count < 2 {
        return None;
    }
    let product = |Layer { stage, .. }: &Layer| {
        contraction::recognise(stage, cpu, program)
            .filter(|own| own.integers.is_none() && own.is_constant(program) && !winograd::pays(stage, own, cpu))
    };
    let products: Vec<Product> = layers[..count].iter().map_while(product).collect();
    if products.len() < 2 {
        return None;
    }
    let way = (products.len(), &products, cpu.costs.barrier * (products.len() - 1) as f64);
    grouping::choose("products of one input", layers, vec![way], program, |products, program| {
        let pairs = layers.iter().zip(products);
        let grids: Vec<Grid> =
            pairs.map(|(layer, product)| plan::grid(&layer.stage, product, ENOUGH_GROUPS, cpu, program)).collect();
        let most = grids.iter().map(Grid::pieces).max_by_key(|pieces| pieces.estimate());
        let groups = most.map_or(Expr::ONE, |pieces| pieces.maximum(1));
        grid::dispatch(cpu, program, &[groups], grids.iter().map(|grid| grid.work).sum(), |b, group| {
            grids.iter().for_each(|grid| grid.run(b, &Point::default(), group[0], groups));
        });
    })
}
