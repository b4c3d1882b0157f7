//! Walks a function, gives each tensor its place, and schedules each op.
//!
//! A view is an alias. A piece of a concatenation, a padded tensor and an output are computed where they
//! are wanted. A copy is made only where none of that can be.

mod assemble;
mod attention;
mod in_place;
mod indexed;
mod interface;
mod regions;
mod turns;
mod waiting;

use std::collections::{HashMap, HashSet};

use waiting::Waiting;

use super::{
    Layer, ProgramBuilder, Scan, Scatter, Scheduled, Scheduler, Sort, Stage, Suppression, View, Winners, layout, stage,
};
use crate::linalg::{Block, Body, Function, Op, OpKind, Piece, TensorId};
use crate::program::{BufferId, Role, Step};
use crate::tosa::Check;
use crate::{Expr, Result, Symbol};

pub fn build_program(function: &Function, scheduler: &dyn Scheduler, winners: &Winners) -> Result<Scheduled> {
    let mut placer = Placer::new(function, scheduler);
    placer.program.winners.clone_from(winners);
    let targets = placer.place_interface()?;
    placer.direct(&function.body, targets.iter().map(Some));
    placer.block(&function.body, &[])?;
    placer.copy_results(&function.body, &targets)?;
    placer.update_states()?;
    placer.program.size.check()?;
    Ok(placer.program.finish())
}

/// Where a tensor is wanted.
enum Destination {
    Exact(View),
    PieceOf(TensorId, Piece),
}

struct Placer<'a> {
    function: &'a Function,
    scheduler: &'a dyn Scheduler,
    program: ProgramBuilder,
    views: HashMap<TensorId, View>,
    /// Copies of tensors in the order that suits the gathers which read them.
    gathered: HashMap<TensorId, View>,
    destinations: HashMap<TensorId, Destination>,
    /// Layouts that a reader needs, which override those that producers prefer.
    demanded_orders: HashMap<TensorId, Vec<usize>>,
    /// How often each tensor is read, or given as a result.
    uses: Vec<usize>,
    /// Tensors of the block being scheduled whose elements nothing else refers to. Their only reader may
    /// overwrite them.
    disposable: HashSet<TensorId>,
    /// Padded states, in their homes, whose old entries nothing else reads.
    padded_states: HashSet<TensorId>,
    waiting: Waiting,
    producers: HashMap<TensorId, &'a Op>,
    /// The sizes to set before a tensor is computed.
    sizes_before: HashMap<TensorId, Vec<(Symbol, Expr)>>,
    /// What must hold of a size that a branch gives a state.
    state_checks: HashMap<Symbol, Vec<Check>>,
    /// Sizes that follow from a loop's turn, and so need not be read.
    counted_sizes: HashMap<Symbol, Expr>,
}

impl<'a> Placer<'a> {
    fn new(function: &'a Function, scheduler: &'a dyn Scheduler) -> Self {
        let mut program = ProgramBuilder::default();
        program.threads_per_group = scheduler.threads_per_group();
        program.has_static_memory = scheduler.has_static_memory();
        program.reports_float16_overflow = scheduler.reports_float16_overflow();
        program.most_arguments = scheduler.most_arguments();
        let mut uses = vec![0; function.types.len()];
        program.data_dependent.extend(function.defined_sizes(&function.body));
        let (mut demanded_orders, mut producers) = (HashMap::new(), HashMap::new());
        let mut count = |tensors: &[TensorId]| tensors.iter().for_each(|tensor| uses[tensor.position()] += 1);
        count(&function.body.results);
        function.body.visit(&mut |op| {
            count(&op.kind.operands());
            op.kind.blocks().into_iter().for_each(|block| count(&block.results));
            producers.extend(op.results.iter().map(|&result| (result, op)));
            match &op.kind {
                OpKind::Attention(attention) => demanded_orders.extend(attention::mask_orders(attention, function)),
                OpKind::Generic(body) if scheduler.vector_lanes().is_some() => {
                    demanded_orders.extend(assemble::padded_order(body, &producers))
                }
                _ => {}
            }
        });
        let (views, gathered, destinations, disposable, waiting, sizes_before, state_checks) = Default::default();
        Self {
            function,
            scheduler,
            program,
            views,
            gathered,
            destinations,
            demanded_orders,
            uses,
            disposable,
            padded_states: HashSet::new(),
            waiting,
            producers,
            sizes_before,
            state_checks,
            counted_sizes: HashMap::new(),
        }
    }

    /// Has a block's first results computed in these places, where they can be.
    fn direct<'v>(&mut self, block: &Block, targets: impl Iterator<Item = Option<&'v View>>) {
        let movable = movable_results(block);
        for (result, target) in block.results.iter().zip(targets).filter(|(result, _)| movable.contains(result)) {
            if let Some(target) = target {
                self.destinations.entry(*result).or_insert_with(|| Destination::Exact(target.clone()));
            }
        }
    }

    fn copy_results(&mut self, block: &Block, targets: &[View]) -> Result<()> {
        let mut pairs = block.results.iter().zip(targets);
        pairs.try_for_each(|(result, target)| self.copy(&self.views[result].clone(), target))
    }

    fn block(&mut self, block: &Block, disposable: &[TensorId]) -> Result<()> {
        self.place_pieces(block);
        self.place_scatters(block);
        let outer = std::mem::replace(&mut self.disposable, disposable.iter().copied().collect());
        for op in &block.ops {
            if !self.may_wait_for(op) {
                self.schedule_waiting()?;
            }
            self.lay_out_for_gathers(op)?;
            self.program.origins.clone_from(&op.origins);
            let sizes = op.results.first().and_then(|result| self.sizes_before.remove(result));
            self.set_sizes(sizes.unwrap_or_default());
            self.op(op).map_err(|error| error.in_nodes(&op.origins))?;
            self.program.size.check()?;
        }
        self.disposable = outer;
        self.schedule_waiting()
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        match &op.kind {
            OpKind::Constant(value) => drop(self.views.insert(op.results[0], self.program.given_constant(value))),
            OpKind::Generic(body) => self.generic(body, op.results[0]),
            OpKind::Assemble { pieces, fill } => self.assemble(pieces, *fill, op.results[0])?,
            OpKind::Attention(attention) => self.attention(attention, op.results[0])?,
            &OpKind::Scatter { initial, indices, updates, combine } => {
                let (result, from) = (op.results[0], self.views[&initial].clone());
                if self.may_overwrite(initial) && !self.destinations.contains_key(&result) {
                    self.views.insert(result, from.clone());
                    self.disposable.insert(result);
                }
                let output = self.place(result, Some(from.order()));
                self.copy_part(initial, result, output.clone())?;
                let [indices, updates] = [indices, updates].map(|operand| self.views[&operand].clone());
                let scatter = Scatter::new(output, indices, updates, combine, &mut self.program);
                self.add_scatter(scatter)?;
            }
            &OpKind::Scan { source, op: reduction, axis } => {
                let source = self.views[&source].clone();
                let output = self.place(op.results[0], Some(source.order()));
                Scan::new(source, output, reduction, axis).schedule(self.scheduler, &mut self.program)?;
            }
            &OpKind::ArgSort { source, axis, descending } => {
                let output = self.place(op.results[0], None);
                if !output.shape.contains(&Expr::ZERO) {
                    self.scheduler.sort(
                        &Sort { keys: self.views[&source].clone(), output, axis, descending },
                        &mut self.program,
                    )?;
                }
            }
            &OpKind::Suppress { operands, form, keeps_least } => {
                let [boxes, scores, least_score, iou_threshold] = operands.map(|operand| self.views[&operand].clone());
                let output = self.place(op.results[0], None);
                let suppression = Suppression { boxes, form, scores, least_score, keeps_least, iou_threshold, output };
                self.scheduler.suppress(&suppression, &mut self.program)?;
            }
            OpKind::Check(check) => self.program.program.steps.push(Step::Check(check.clone())),
            &OpKind::ReadSize { symbol, .. } if let Some(&value) = self.counted_sizes.get(&symbol) => {
                self.set_sizes([(symbol, value)])
            }
            &OpKind::ReadSize { symbol, count } => {
                let buffer = self.word(count)?;
                self.program.program.steps.push(Step::ReadSize { symbol, buffer });
            }
            &OpKind::SetSize { symbol, value } => self.set_sizes([(symbol, value)]),
            OpKind::If { condition, then_block, else_block } => {
                self.branch(*condition, [then_block, else_block], &op.results)?
            }
            OpKind::While { initial, carried, test, body } => {
                self.repeat(initial, carried, [test, body], &op.results)?
            }
        }
        Ok(())
    }

    fn may_overwrite(&self, tensor: TensorId) -> bool {
        self.disposable.contains(&tensor) && self.uses[tensor.position()] == 1
    }

    /// The tensor's place, which is chosen now if it has none yet.
    fn place(&mut self, tensor: TensorId, preferred: Option<Vec<usize>>) -> View {
        if let Some(view) = self.views.get(&tensor) {
            return view.clone();
        }
        let ty = self.function.ty(tensor);
        let order = self.demanded_orders.get(&tensor).cloned().or(preferred);
        let wanted = match self.destinations.remove(&tensor) {
            Some(Destination::Exact(view)) => Some(view),
            Some(Destination::PieceOf(whole, piece)) => self.place_piece(whole, &piece, order.as_deref()),
            None => None,
        };
        let view = wanted.unwrap_or_else(|| {
            self.disposable.insert(tensor);
            let buffer = self.program.buffer_for(ty, Role::Temporary);
            order.map_or_else(|| View::row_major(buffer, ty), |order| View::dense(buffer, ty, &order))
        });
        self.views.insert(tensor, view.clone());
        view
    }

    fn generic(&mut self, body: &Body, result: TensorId) {
        let gathers = body.loads().any(|(_, load)| indexed::is_gather(load));
        let view_of = |tensor| self.gathered.get(&tensor).filter(|_| gathers).unwrap_or(&self.views[&tensor]).clone();
        let operands: HashMap<_, _> = body.loads().map(|(_, load)| (load.source, view_of(load.source))).collect();
        let (ty, resolved) = (self.function.ty(result), stage::resolve_in(body, &operands));
        if let (Some(load), Some(flat)) = (body.as_view(), resolved.as_view())
            && !self.destinations.contains_key(&result)
            && let Some(alias) = View::from_offset(flat.source, ty, flat.index[0])
        {
            let repeats = alias
                .shape
                .iter()
                .zip(&alias.strides)
                .any(|(&extent, stride)| extent != Expr::ONE && *stride == Expr::ZERO);
            if self.may_overwrite(load.source) && !repeats && ty.elements() == self.function.ty(load.source).elements()
            {
                self.disposable.insert(result);
            }
            self.views.insert(result, alias);
            return;
        }
        let order = layout::preferred_order(&resolved, &ty.shape, |buffer| self.program.as_constant(buffer).is_some());
        let output = self.place(result, order);
        let is_there = resolved.as_view().is_some_and(|flat| {
            View::from_offset(flat.source, ty, flat.index[0]).is_some_and(|source| output.has_elements_of(&source))
        });
        if !is_there && !output.shape.contains(&Expr::ZERO) {
            let (stage, uses) = (Stage::new(resolved, &output), self.uses[result.position()]);
            let origins = self.program.origins.clone();
            self.waiting.layers.push(Layer { stage, output, body: body.clone(), result, operands, uses, origins });
        }
    }

    fn stage(&mut self, output: &View, make: impl FnOnce(&View) -> Stage) -> Result<()> {
        if output.shape.contains(&Expr::ZERO) {
            Ok(())
        } else {
            self.scheduler.generic(make(output), &mut self.program)
        }
    }

    fn copy(&mut self, from: &View, to: &View) -> Result<()> {
        if to.has_elements_of(from) { Ok(()) } else { self.stage(to, |to| Stage::copy(from, to)) }
    }

    /// A buffer that starts with an `i32` scalar, where a driver can read it.
    fn word(&mut self, tensor: TensorId) -> Result<BufferId> {
        let view = self.views[&tensor].clone();
        if view.offset == Expr::ZERO && self.program.program.buffer(view.buffer).role == Role::Temporary {
            return Ok(view.buffer);
        }
        let word = self.program.temporary(&view.ty());
        self.copy(&view, &word)?;
        Ok(word.buffer)
    }
}

/// The tensors of a block that can be computed in any place.
fn movable_results(block: &Block) -> HashSet<TensorId> {
    let is_movable = |op: &&Op| !matches!(op.kind, OpKind::Constant(_) | OpKind::While { .. });
    block.ops.iter().filter(is_movable).flat_map(|op| op.results.iter().copied()).collect()
}
