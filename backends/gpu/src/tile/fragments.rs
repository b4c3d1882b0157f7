//! A subgroup's share of a tile's sums, as cooperative matrices.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{
    Builder, Fragment, FragmentId, FragmentRole, MatrixLayout, MatrixPlace, MatrixStep, Stmt, Storage, Value,
};
use tosac_middle::{DType, Expr, Index};

use super::Panel;
use crate::device::MatrixUnit;

pub(crate) struct Fragments {
    unit: MatrixUnit,
    subgroups: usize,
    /// The subgroup's position in its group, and this thread's in the subgroup.
    subgroup: Expr,
    member: Expr,
    /// The subgroup's first row and column.
    first: [Expr; 2],
    /// One for each row of matrices, and one for each column.
    factors: [Vec<FragmentId>; 2],
    /// Row by row.
    sums: Vec<FragmentId>,
}

impl Fragments {
    /// The rows and columns of each subgroup's part of a tile, if whole matrices make it up.
    pub fn part_of(unit: MatrixUnit, mut widths: [usize; 2], threads: usize) -> Option<[usize; 2]> {
        for _ in 0..(threads / unit.subgroup).checked_ilog2()? {
            widths[usize::from(widths[1] / unit.sides[1] >= widths[0] / unit.sides[0])] /= 2;
        }
        (widths[0] >= unit.sides[0] && widths[1] >= unit.sides[1]).then_some(widths)
    }

    /// The shared memory through which sums reach the threads.
    pub fn bytes(unit: MatrixUnit, threads: usize) -> usize {
        threads / unit.subgroup * unit.sides[0] * unit.sides[1] * DType::F32.bytes()
    }

    pub fn new(b: &mut Builder, unit: MatrixUnit, widths: [usize; 2], part: [usize; 2]) -> Self {
        b.use_subgroups(unit.subgroup);
        let ([rows, columns], grid) = (unit.sides, [0, 1].map(|side| widths[side] / part[side]));
        let at = b.unflatten(b.thread(), &[grid[0], grid[1], unit.subgroup].map(Expr::from));
        let mut declare = |count: usize, role, rows, columns| {
            let dtype = if role == FragmentRole::Sum { unit.sums() } else { unit.factors };
            (0..count).map(|_| b.fragment(Fragment { role, dtype, rows, columns })).collect()
        };
        let counts = [part[0] / rows, part[1] / columns];
        Self {
            unit,
            subgroups: grid[0] * grid[1],
            subgroup: at[0] * grid[1] + at[1],
            member: at[2],
            first: [0, 1].map(|side| at[side] * part[side]),
            factors: [
                declare(counts[0], FragmentRole::Left, rows, unit.depth),
                declare(counts[1], FragmentRole::Right, unit.depth, columns),
            ],
            sums: declare(counts[0] * counts[1], FragmentRole::Sum, rows, columns),
        }
    }

    /// The left panel may have more terms than the right one.
    pub fn add_panels(&self, b: &mut Builder, panels: [Panel; 2]) {
        let (_, depth) = self.unit.terms();
        b.repeat((panels[1].shape.depth / depth).into(), |b, step| {
            let load = |b: &mut Builder, side: usize, number: usize| {
                let position = self.first[side] + number * self.unit.sides[side];
                let place = panels[side].matrix(side == 0, position, step * depth);
                b.push(Stmt::Matrix(MatrixStep::Load(self.factors[side][number], place)));
            };
            let [lefts, rights] = &self.factors;
            (0..rights.len()).for_each(|number| load(b, 1, number));
            for (number, sums) in self.sums.chunks(rights.len()).enumerate() {
                load(b, 0, number);
                for (&sum, &right) in sums.iter().zip(rights) {
                    b.push(Stmt::Matrix(MatrixStep::AddProduct { sum, left: lefts[number], right }));
                }
            }
        });
    }

    pub fn clear(&self, b: &mut Builder) {
        self.sums.iter().for_each(|&sum| b.push(Stmt::Matrix(MatrixStep::Clear(sum))));
    }

    /// Stores the tile's sums in a panel that has a line for each row.
    pub fn store(&self, b: &mut Builder, tile: Panel) {
        let ([rows, columns], per_row) = (self.unit.sides, self.factors[1].len());
        for (number, &sum) in self.sums.iter().enumerate() {
            let (row, column) = (self.first[0] + number / per_row * rows, self.first[1] + number % per_row * columns);
            b.push(Stmt::Matrix(MatrixStep::Store(sum, tile.matrix(true, row, column))));
        }
    }

    /// Runs `build` on the sums, `lanes` at a time, with their row in the tile and their column in units of `lanes`.
    /// No thread knows which elements of a matrix it holds, so each matrix passes through shared memory.
    pub fn each(&self, b: &mut Builder, lanes: usize, build: impl FnOnce(&mut Builder, [Expr; 2], Value)) {
        let ([rows, columns], size) = (self.unit.sides, self.unit.subgroup);
        let array = b.array(self.unit.sums(), Storage::Shared(self.subgroups * rows * columns));
        let (offset, items) = (self.subgroup * (rows * columns), rows * columns / lanes);
        let place = MatrixPlace { array, offset, layout: MatrixLayout::RowMajor, stride: columns };
        b.repeat(self.sums.len().into(), |b, pass| {
            for (number, &sum) in self.sums.iter().enumerate() {
                let is_due = Guard::inside(&[pass - number], &[Expr::ONE]);
                b.when(&is_due, |b| b.push(Stmt::Matrix(MatrixStep::Store(sum, place))));
            }
            b.push(Stmt::Barrier);
            let matrix = b.unflatten(pass, &self.factors.each_ref().map(|side| side.len().into()));
            b.repeat(items.div_ceil(size).into(), |b, step| {
                let (item, per_row) = (step * size + self.member, columns / lanes);
                b.when(&Guard::below(item, items.into()), |b| {
                    let sums = b.load(array, offset + item * lanes + Index::lane(lanes), &Guard::ALWAYS);
                    let row = self.first[0] + matrix[0] * rows + item / per_row;
                    build(b, [row, self.first[1] / lanes + matrix[1] * per_row + item % per_row], sums);
                });
            });
            b.push(Stmt::Barrier);
        });
    }
}
