//! Turns a block of queries so that vectors run across them, and turns their results back.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, Stmt};
use tosac_middle::schedule::View;
use tosac_middle::{DType, Expr, Index};

use super::shorts::Rows;
use super::{ALWAYS, Head};

/// How far ahead queries and results are fetched, at least.
const ROWS_AHEAD: usize = 6;
/// A square of up to this many lines can then stay in registers.
const MOST_UNROLLED: usize = 4;

/// Some queries by as many features.
#[derive(Clone, Copy)]
struct Square {
    array: ArrayId,
    side: usize,
    query: Expr,
    feature: Expr,
}

impl Square {
    /// Loops over its lines. `build` gets each one's number and its place in the array.
    fn each_line(self, b: &mut Builder, build: impl Fn(&mut Builder, Expr, Expr)) {
        let line = |b: &mut Builder, line: Expr| build(b, line, line * self.side + self.lane());
        match self.side {
            ..=MOST_UNROLLED => (0..self.side).for_each(|number| line(b, number.into())),
            _ => b.repeat(self.side.into(), line),
        }
    }

    fn lane(self) -> Expr {
        Index::lane(self.side).into()
    }

    fn transpose(self, b: &mut Builder) {
        if self.side > 1 {
            b.push(Stmt::Transpose(self.array));
        }
    }

    /// Where the `line`-th feature of its queries is.
    fn place_in(self, rows: Rows, line: Expr) -> Expr {
        (self.feature + line) * (rows.vectors * rows.lanes) + self.query + self.lane()
    }
}

impl Head<'_> {
    /// Those from `end` on become zeros.
    pub(super) fn read_queries(&self, b: &mut Builder, queries: Rows, first: Expr, end: Expr) {
        self.each_square(b, &self.attention.query, first, (queries.vectors * queries.lanes).into(), |b, square| {
            square.each_line(b, |b, line, place| {
                let (query, features) = (first + square.query + line, square.feature + square.lane());
                let elements = self.attention.scaled_query(b, &self.at(query, features), &Guard::below(query, end));
                b.store(square.array, place, ALWAYS, elements);
            });
            square.transpose(b);
            square.each_line(b, |b, line, place| {
                let elements = b.load(square.array, place, ALWAYS);
                b.store(queries.array, square.place_in(queries, line), ALWAYS, elements);
            });
        });
    }

    pub(super) fn write_results(&self, b: &mut Builder, results: Rows, first: Expr, end: Expr) {
        let count = (end - first).minimum(results.vectors * results.lanes);
        self.each_square(b, &self.attention.output, first, count, |b, square| {
            square.each_line(b, |b, line, place| {
                let elements = b.load(results.array, square.place_in(results, line), ALWAYS);
                b.store(square.array, place, ALWAYS, elements);
            });
            square.transpose(b);
            square.each_line(b, |b, line, place| {
                let (query, elements) = (first + square.query + line, b.load(square.array, place, ALWAYS));
                let index = self.at(query, square.feature + square.lane());
                self.attention.output.store(b, &index, &Guard::below(query, end), elements);
            });
        });
    }

    /// Covers `count` of a view's rows from `first` on. Unless its rows are whole vectors, a square is one element.
    fn each_square(
        &self,
        b: &mut Builder,
        view: &View,
        first: Expr,
        count: Expr,
        build: impl FnOnce(&mut Builder, Square),
    ) {
        let (width, lanes) = (view.shape[3], self.cpu.lanes());
        let side = if view.strides[3] == Expr::ONE && width.exact_div(lanes).is_some() { lanes } else { 1 };
        let array = b.scratch(if side > 1 { "square" } else { "element" }, DType::F32, side * side);
        let most = self.plan.query_vectors * lanes / side;
        b.for_range(Expr::ZERO, count.ceil_div(side), most.into(), |b, queries| {
            b.repeat(side.into(), |b, line| {
                self.prefetch(b, view, first + queries * side + line + ROWS_AHEAD.max(side))
            });
            b.repeat(width / side, |b, features| {
                build(b, Square { array, side, query: queries * side, feature: features * side })
            });
        });
    }
}
