//! A program in the terms of a compiled folder's manifest.

use std::collections::{HashMap, HashSet};

use tosac_manifest::{self as manifest, ArenaLayout, Manifest, Operation, Size, Source, Target};

use super::{MemoryPlan, Port, Program};
use crate::expr::{Atom, Term};
use crate::{Expr, Symbol};

impl Program {
    /// The manifest, with `build` and `files` left empty.
    pub fn manifest(&self, plan: &MemoryPlan, name: &str, target: Target) -> Manifest {
        let leaders = self.leaders();
        let dimension = |(symbol, source): (Symbol, Source)| manifest::Dimension {
            name: symbol.name().into(),
            min: symbol.min,
            max: symbol.max.map(Into::into),
            source,
            follows: leaders.get(&symbol).map(|leader| leader.name().into()),
        };
        Manifest {
            format_version: manifest::FORMAT_VERSION,
            name: name.into(),
            target,
            inputs: self.inputs.iter().map(Into::into).collect(),
            outputs: self.outputs.iter().map(Into::into).collect(),
            dimensions: self.dimensions().into_iter().map(dimension).collect(),
            arena_bytes: plan.arena_bytes(),
            arena_start_bytes: plan.arena_start_bytes().filter(|_| plan.growing.count() > 0),
            weights_bytes: plan.weights_bytes,
            seed: self.random_state().map(|(_, seed)| seed),
            build: None,
            files: Vec::new(),
            checksums: Default::default(),
        }
    }

    /// Every symbol, in the manifest's order: those that only inputs give, with the followers last; carried ones;
    /// and those that steps set.
    pub fn dimensions(&self) -> Vec<(Symbol, Source)> {
        let mut seen: HashSet<Symbol> = self.carried_sizes.iter().map(|carried| carried.symbol).collect();
        let of_inputs = self.input_symbols().filter(|&symbol| seen.insert(symbol));
        let (mut all, leaders): (Vec<_>, _) = (of_inputs.map(|own| (own, Source::Input)).collect(), self.leaders());
        all.sort_by_key(|(symbol, _)| leaders.contains_key(symbol));
        all.extend(
            (self.carried_sizes.iter())
                .map(|size| (size.symbol, Source::Carried { initial: size.initial, next: size.next.into() })),
        );
        all.extend(self.data_symbols().filter(|&symbol| seen.insert(symbol)).map(|symbol| (symbol, Source::Data)));
        all
    }

    /// By follower: an input's dimension that the model names as it does another, which it equals unless a caller
    /// says otherwise.
    pub fn leaders(&self) -> HashMap<Symbol, Symbol> {
        let carried: HashSet<Symbol> = self.carried_sizes.iter().map(|carried| carried.symbol).collect();
        let leads = |symbol: &Symbol| symbol.name() == symbol.family();
        let all = self.input_symbols().chain(carried.iter().copied());
        let by_name: HashMap<&str, Symbol> = all.filter(leads).map(|symbol| (symbol.name(), symbol)).collect();
        let followers = self.input_symbols().filter(|symbol| !leads(symbol) && !carried.contains(symbol));
        followers.filter_map(|symbol| Some((symbol, *by_name.get(symbol.family())?))).collect()
    }

    fn input_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.inputs.iter().flat_map(|port| &port.ty.shape).flat_map(|extent| extent.symbols())
    }
}

impl MemoryPlan {
    pub fn arena_layout(&self) -> ArenaLayout {
        let slots = self.slots.iter().map(|sizes| sizes.iter().map(|&bytes| bytes.into()).collect()).collect();
        ArenaLayout {
            alignment: self.alignment,
            state_bytes: self.state_bytes,
            fixed_bytes: self.fixed_bytes,
            slots,
            growing_slots: self.growing.count(),
        }
    }
}

impl From<&Port> for manifest::Port {
    fn from(port: &Port) -> Self {
        let shape = port.ty.shape.iter().map(|&extent| extent.into()).collect();
        Self { name: port.name.clone(), dtype: port.ty.dtype, shape, quantization: None, metadata: Default::default() }
    }
}

/// An index becomes a dimension that nothing defines, so evaluating it is an error.
impl From<Expr> for Size {
    fn from(expr: Expr) -> Self {
        let constant = expr.constant_term();
        let constant = (constant != 0 || expr.terms().is_empty()).then_some(Size::Constant(constant));
        combine(expr.terms().iter().map(term_size).chain(constant).collect(), Operation::Sum)
    }
}

fn term_size(term: &Term) -> Size {
    let factors = term.factors.iter().map(|&atom| match atom {
        Atom::Symbol(symbol) => Size::Dimension(symbol.name().into()),
        Atom::Index(index) => Size::Dimension(index.to_string()),
        Atom::Div(a, b) => Operation::Div(a.into(), b.into()).into(),
        Atom::Min(a, b) => Operation::Min(a.into(), b.into()).into(),
        Atom::Broadcast(..) => Expr::from(atom).spelled_broadcast().into(),
        Atom::Max(a, b) => Operation::Max(a.into(), b.into()).into(),
    });
    let coefficient = (term.coefficient != 1).then_some(Size::Constant(term.coefficient));
    combine(coefficient.into_iter().chain(factors).collect(), Operation::Product)
}

fn combine(mut operands: Vec<Size>, operation: fn(Vec<Size>) -> Operation) -> Size {
    if operands.len() == 1 { operands.remove(0) } else { operation(operands).into() }
}
