//! The dispatches of one call at given sizes, and how well they fill a GPU. Nothing runs.

use std::collections::BTreeMap;

use serde::Serialize;
use tosac_middle::expr::Atom;
use tosac_middle::kernel::{Kernel, Work};
use tosac_middle::program::Dispatch;
use tosac_middle::{Expr, bail};

use crate::{Compiler, Module, Result};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CallSummary {
    /// Those whose grids are not empty, in order. Both sides of a branch count, and one turn of a loop.
    pub dispatches: Vec<DispatchSummary>,
    /// Of a GPU whose description has them.
    pub compute_units: Option<u32>,
    /// The share of all operations in dispatches that have a group for each of those.
    pub filling_share: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DispatchSummary {
    pub nodes: Vec<String>,
    /// How it was scheduled, in words. It may be empty.
    pub plan: String,
    pub groups: i64,
    /// In each group.
    pub threads: i64,
    /// Additions and multiplications, those that only pad a tile included. A loop whose length is data counts at its longest.
    pub operations: f64,
    /// How often one thread passes through a loop. A loop whose length is data counts as empty.
    pub passes: f64,
}

impl Compiler<'_> {
    /// `sizes` are by the names of open dimensions, which stay open as the model is compiled. Others take their
    /// typical sizes.
    pub fn summarise_call(&self, module: Module, sizes: &BTreeMap<String, i64>) -> Result<CallSummary> {
        let program = self.schedule(&*self.backend()?, module)?.program;
        let dimensions = program.dimensions();
        for (name, &size) in sizes {
            let Some((symbol, _)) = dimensions.iter().find(|(symbol, _)| symbol.name() == name) else {
                let names: Vec<&str> = dimensions.iter().map(|(symbol, _)| symbol.name()).collect();
                bail!(Input: "the compiled model has no open dimension {name:?}, but these: {names:?}");
            };
            if size < symbol.min || size > symbol.max.and_then(Expr::upper_bound).unwrap_or(i32::MAX.into()) {
                bail!(Input: "{size} is outside the range of dimension {name:?}");
            }
        }
        let given = |atom| {
            let Atom::Symbol(symbol) = atom else { return None };
            sizes.get(symbol.name()).or(sizes.get(symbol.family())).map(|&size| size.into())
        };
        let value = |expression: Expr| expression.substitute(&given).estimate();
        let work = |kernel: &Kernel| {
            // An index that is data, such as the end of attention's keys, may be anywhere in its range.
            let greatest = |expression: Expr| {
                let read = expression.indices().into_iter().filter(|&index| index != kernel.thread && !index.is_lane());
                let at_ends = read.map(|index| value(expression.with_indices(&[(index, index.extent - 1)])));
                at_ends.fold(value(expression), i64::max)
            };
            Work { operations: kernel.work_at(&greatest).operations, ..kernel.work_at(&value) }
        };
        let work: Vec<Work> = program.kernels.iter().map(work).collect();
        let summarise = |dispatch: &Dispatch| {
            let (kernel, work) = (program.kernel(dispatch.kernel), work[dispatch.kernel.position()]);
            DispatchSummary {
                nodes: dispatch.origins.iter().map(|origin| origin.to_string()).collect(),
                plan: dispatch.plan.to_string(),
                groups: value(kernel.group.extent),
                threads: value(kernel.thread.extent),
                operations: work.operations,
                passes: work.passes,
            }
        };
        let dispatches: Vec<_> = program.dispatches().map(summarise).filter(|own| own.groups > 0).collect();
        let operations_from = |groups: i64| {
            dispatches.iter().filter(|own| own.groups >= groups).fold(0.0, |sum, own| sum + own.operations)
        };
        let compute_units = self.backend()?.compute_units();
        let filling_share = compute_units.map(|units| operations_from(units.into()) / operations_from(0).max(1.0));
        Ok(CallSummary { dispatches, compute_units, filling_share })
    }
}
