//! Fills panels from memory. Each step's elements are fetched into registers during the products of the step before.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Stmt, Value};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::{Expr, Index, Scalar};

use super::{Panel, PanelShape};
use crate::QUAD;
use crate::span::Span;

pub(crate) struct Operand<'a> {
    pub positions: Span,
    pub depth: Span,
    /// Whether each of the panel's terms is a word of four bytes. Such a panel runs along its depth.
    pub packs_bytes: bool,
    /// Whether 128 is taken off each of those bytes, by flipping its top bit. The depth must then be whole words.
    pub flips_signs: bool,
    pub read: &'a Read<'a>,
    /// Makes only the loads of `read`, if that computes too. The builder then shares them with it.
    pub load: Option<&'a Load<'a>>,
}

/// Reads at the indices of a position and those of a term. One of them may mention the lane.
pub(crate) type Read<'a> = dyn Fn(&mut Builder, &[Expr], &[Expr]) -> Value + 'a;
type Load<'a> = dyn Fn(&mut Builder, &[Expr], &[Expr]) + 'a;

/// One thread's part in filling a panel: the same quad of every few lines.
pub(crate) struct Feed<'a> {
    operand: Operand<'a>,
    panel: Panel,
    quad: Expr,
    lines: Vec<Expr>,
    /// The indices of each line's position; or, if lines run across positions, those of the thread's quad.
    positions: Vec<Vec<Expr>>,
}

/// Four elements whose loads have begun, and where they lie within the depth.
struct Fetched {
    /// As [`Read`] takes them: one pair, or four.
    indices: Vec<[Vec<Expr>; 2]>,
    exists: Guard,
}

impl<'a> Feed<'a> {
    /// Finds the thread's positions, once for all steps. `tile` counts panels along the operand's positions.
    pub fn new(b: &mut Builder, mut operand: Operand<'a>, panel: Panel, tile: Expr, threads: usize) -> Self {
        let (shape, [count, length]) = (panel.shape, panel.shape.lines());
        let at_once = threads * QUAD / length;
        let own = b.unflatten(b.thread(), &[at_once.into(), (length / QUAD).into()]);
        let lines: Vec<Expr> = (0..count.div_ceil(at_once)).map(|pass| own[0] + pass * at_once).collect();
        let positions = if shape.runs_along_depth {
            let span = operand.positions.by_elements();
            lines.iter().map(|&line| span.locate(b, tile * shape.width + shape.position_in(line % count))).collect()
        } else {
            operand.depth = operand.depth.by_elements();
            operand.positions.locate_quad(b, tile * (shape.width / QUAD) + own[1])
        };
        Self { operand, panel, quad: own[1], lines, positions }
    }

    /// For each line, one quad of elements, or the four that make a quad of words.
    fn fetch(&self, b: &mut Builder, step: Expr) -> Vec<Vec<Fetched>> {
        let (Operand { depth, read, load, packs_bytes, .. }, shape) = (&self.operand, self.panel.shape);
        let begin = |b: &mut Builder, across: &[Expr], along: &[Expr]| {
            match load {
                Some(load) => load(b, across, along),
                None => drop(read(b, across, along)),
            }
            [across.to_vec(), along.to_vec()]
        };
        if !shape.runs_along_depth {
            let fetch_line = |&line: &Expr| {
                let term = step * shape.depth + line % shape.depth;
                let along = depth.locate(b, term);
                let indices = self.positions.iter().map(|across| begin(b, across, &along)).collect();
                vec![Fetched { indices, exists: Guard::below(term, depth.positions()) }]
            };
            return self.lines.iter().map(fetch_line).collect();
        }
        let (quads, per_quad) = (if *packs_bytes { QUAD } else { 1 }, QUAD / depth.lanes);
        let locate = |k: usize| {
            let quad = (step * (shape.depth / QUAD) + self.quad) * quads + k;
            (depth.locate_quad(b, quad), Guard::below(quad * per_quad + Index::lane(per_quad), depth.positions()))
        };
        let terms: Vec<_> = (0..quads).map(locate).collect();
        let fetch_line = |across: &Vec<Expr>| {
            let fetch_quad = |(along, exists): &(Vec<Vec<Expr>>, Guard)| {
                let indices = along.iter().map(|along| begin(b, across, along)).collect();
                Fetched { indices, exists: exists.clone() }
            };
            terms.iter().map(fetch_quad).collect()
        };
        self.positions.iter().map(fetch_line).collect()
    }

    /// All that would wait for a fetch happens here, after the products. Terms past the depth become zeros.
    fn stash(&self, b: &mut Builder, fetched: Vec<Vec<Fetched>>, copy: Expr) {
        let PanelShape { dtype, .. } = self.panel.shape;
        for (&line, quads) in self.lines.iter().zip(fetched) {
            let finish = |Fetched { indices, exists }| {
                let elements = indices.iter().map(|[across, along]| (self.operand.read)(b, across, along)).collect();
                let elements = b.join(elements);
                let is_whole = !exists.mentions(Index::lane(QUAD));
                if self.operand.packs_bytes && is_whole {
                    let (mut word, signs) = (b.pack(elements), i32::from_le_bytes([0x80; QUAD]));
                    if self.operand.flips_signs {
                        let signs = b.constant(signs);
                        word = b.binary(BinaryOp::Xor, word, signs);
                    }
                    return or_zero(b, &exists, word);
                }
                let elements = or_zero(b, &exists, elements);
                if self.operand.packs_bytes { b.pack(elements) } else { b.convert(elements, dtype) }
            };
            let parts = quads.into_iter().map(finish).collect();
            let quad = b.join(parts);
            self.panel.copy(copy).store(b, line, self.quad, quad);
        }
    }
}

fn or_zero(b: &mut Builder, exists: &Guard, value: Value) -> Value {
    if exists.is_always() {
        return value;
    }
    let (exists, zero) = (b.test(exists), b.constant(Scalar::zero(b.ty(value).dtype)));
    b.select(exists, value, zero)
}

/// Runs `multiply` on the panels of `count` steps from `first` on, each with its number from 0. With two copies of
/// each panel, a step takes one barrier in place of two. There is a barrier before the first and after the last.
pub(crate) fn stream<const N: usize>(
    b: &mut Builder,
    feeds: [&Feed; N],
    copies: usize,
    [first, count]: [Expr; 2],
    multiply: impl Fn(&mut Builder, Expr, [Panel; N]),
) {
    let fetch = |b: &mut Builder, step: Expr| feeds.map(|feed| feed.fetch(b, first + step));
    let stash = |b: &mut Builder, step: Expr, fetched: [_; N]| {
        let copy = b.let_index(step % copies, copies.into());
        feeds.iter().zip(fetched).for_each(|(feed, fetched)| feed.stash(b, fetched, copy));
        b.push(Stmt::Barrier);
    };
    let multiply = |b: &mut Builder, step: Expr| {
        let copy = b.let_index(step % copies, copies.into());
        multiply(b, step, feeds.map(|feed| feed.panel.copy(copy)));
    };
    b.when(&Guard::below(Expr::ZERO, count), |b| {
        let fetched = fetch(b, Expr::ZERO);
        stash(b, Expr::ZERO, fetched);
        b.repeat(count - 1, |b, step| {
            let fetched = fetch(b, step + 1);
            multiply(b, step);
            if copies == 1 {
                b.push(Stmt::Barrier);
            }
            stash(b, step + 1, fetched);
        });
        multiply(b, count - 1);
        b.push(Stmt::Barrier);
    });
}
