//! Non-maximum suppression, a class at a time: filter the scores, sort what is left, and take each box in turn unless
//! it overlaps one that was kept. Vectors run along the kept boxes.
//!
//! The best few candidates nearly always fill the output, so the others are sorted only if they do not.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Builder, Value, Variable};
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::schedule::{ProgramBuilder, Suppression, Tiling, View};
use tosac_middle::tosa::BoxForm;
use tosac_middle::{DType, Expr, Scalar, TensorType};

use super::list::{Entry, List, Scratch, any, index_of, key};
use crate::{Cpu, grid};

/// The first round has this many candidates for each place.
const CANDIDATES_PER_PLACE: usize = 8;
/// After this many vectors of kept boxes, a candidate that overlaps one is not compared further.
const VECTORS_AT_ONCE: usize = 4;

/// Two least coordinates, two greatest, and the area.
type Measured = [Value; 5];

pub fn suppress(spec: &Suppression, cpu: &Cpu, program: &mut ProgramBuilder) {
    let (lines, count, most) = (&spec.scores.shape[..2], spec.scores.shape[2], spec.output.shape[2]);
    if spec.output.shape.contains(&Expr::ZERO) {
        return;
    }
    let (dtype, classes) = (spec.scores.dtype, lines[0] * lines[1]);
    let groups = grid::parts(classes, classes * (count / 2 + 64), cpu);
    let scratch = Scratch::new(dtype, groups, count, cpu, program);
    let kept_boxes = program.temporary(&TensorType::new(dtype, [groups, 5.into(), most.minimum(count)]));
    grid::dispatch_shares(program, lines, groups, |b, line| {
        let (list, kept) = (scratch.list(b), b.splat_variable(0, 1));
        let class = Class { spec, line: [line[0], line[1]], list, kept_boxes: &kept_boxes, kept };
        if count != Expr::ZERO {
            class.keep_best(b);
        }
        let (kept, none) = (class.kept(b), b.constant(-1));
        Tiling::new(most - kept, 1, cpu.lanes()).each(b, &mut |b, tile| {
            let (unused, exists) = tile.positions().remove(0);
            spec.output.store(b, &class.at(kept + unused), &exists, none);
        });
    });
}

struct Class<'a> {
    spec: &'a Suppression,
    /// The image and the class.
    line: [Expr; 2],
    list: List,
    kept_boxes: &'a View,
    kept: Variable,
}

impl Class<'_> {
    fn at(&self, position: Expr) -> [Expr; 3] {
        [self.line[0], self.line[1], position]
    }

    fn most(&self) -> Expr {
        self.spec.output.shape[2]
    }

    fn kept(&self, b: &mut Builder) -> Expr {
        index_of(b, self.kept, self.most() + 1)
    }

    fn keep_best(&self, b: &mut Builder) {
        let (list, count) = (&self.list, self.list.longest);
        let few = (self.most() * CANDIDATES_PER_PLACE).minimum(count);
        // How many candidates have been tried, or all boxes once no candidate is left.
        let tried = b.splat_variable(0, 1);
        b.repeat(if few == count { Expr::ONE } else { 2.into() }, |b, round| {
            let (first, kept) = (index_of(b, tried, count + 1), self.kept(b));
            b.when(&Guard::new([count - 1 - first, self.most() - 1 - kept]), |b| {
                self.filter(b);
                let eligible = list.length(b);
                let end = b.let_index((few + round * count).minimum(eligible), count + 1);
                let all = b.index_value(count, DType::I32);
                b.set(tried, all);
                if few != count {
                    b.when(&Guard::below(end, eligible), |b| {
                        list.take_least(b, few, eligible, &|b, at, _| list.entry(b, at));
                        let few = b.index_value(few, DType::I32);
                        b.set(tried, few);
                    });
                }
                let start = list.sort(b);
                b.for_range(first, end, count, |b, candidate| {
                    let kept = self.kept(b);
                    b.when(&Guard::below(kept, self.most()), |b| self.try_box(b, start + candidate, kept));
                });
            });
        });
    }

    fn filter(&self, b: &mut Builder) {
        let Suppression { scores, least_score, keeps_least, .. } = self.spec;
        let least = least_score.load(b, &[], &Guard::ALWAYS);
        let passes = |b: &mut Builder, at: Expr, exists: &Guard| {
            let score = scores.load(b, &self.at(at), exists);
            b.compare(if *keeps_least { CompareOp::LessEqual } else { CompareOp::Less }, least, score)
        };
        let entries = |b: &mut Builder, at: Expr, exists: &Guard| {
            let score = scores.load(b, &self.at(at), exists);
            let lowest = b.constant(Scalar::from_f64(scores.dtype, f32::MIN.into()));
            let finite = b.binary(BinaryOp::Max, score, lowest);
            Entry { key: key(b, finite, true), position: b.index_value(at, DType::I32) }
        };
        self.list.take_passing(b, self.list.longest, &entries, &passes, &|_| {});
    }

    fn try_box(&self, b: &mut Builder, candidate: Expr, kept: Expr) {
        let position = self.list.position(b, candidate);
        let (own, threshold) = (self.measure(b, position), self.spec.iou_threshold.load(b, &[], &Guard::ALWAYS));
        let array = b.parameter(self.kept_boxes.buffer, self.kept_boxes.dtype, Access::ReadWrite);
        let group = b.group();
        let offset = |number: usize, place: Expr| self.kept_boxes.offset_of(&[group, number.into(), place]);
        let is_dropped = b.splat_variable(false, 1);
        Tiling::new(kept, VECTORS_AT_ONCE, self.list.lanes).each(b, &mut |b, tile| {
            let compare = |b: &mut Builder| {
                let mut either = b.constant(false);
                for (place, exists) in tile.positions() {
                    let others = std::array::from_fn(|number| b.load(array, offset(number, place), &exists));
                    let (overlap, exists) = (overlap(b, own, others), b.test(&exists));
                    let is_over = b.compare(CompareOp::Less, threshold, overlap);
                    let is_over = b.binary(BinaryOp::And, is_over, exists);
                    either = b.binary(BinaryOp::Or, either, is_over);
                }
                let any = any(b, either);
                b.set(is_dropped, any);
            };
            let is_decided = b.get(is_dropped);
            b.if_else(is_decided, |_| {}, compare);
        });
        let keep = |b: &mut Builder| {
            (0..own.len()).for_each(|number| b.store(array, offset(number, kept), &Guard::ALWAYS, own[number]));
            self.spec.output.store(b, &self.at(kept), &Guard::ALWAYS, position);
            let one = b.constant(1);
            b.update(self.kept, BinaryOp::Add, one);
        };
        let is_dropped = b.get(is_dropped);
        b.if_else(is_dropped, |_| {}, keep);
    }

    /// A NaN in the box makes its area NaN, and then it overlaps nothing.
    fn measure(&self, b: &mut Builder, position: Value) -> Measured {
        let (boxes, position) = (&self.spec.boxes, b.read_index(position, self.list.longest));
        let given = [0, 1, 2, 3].map(|number| boxes.load(b, &[self.line[0], position, number.into()], &Guard::ALWAYS));
        let [[top, bottom], [left, right]] = [0, 1].map(|axis| {
            let (first, second) = (given[axis], given[axis + 2]);
            match self.spec.form {
                BoxForm::Ordered => [first, second],
                BoxForm::Corners => [ReduceOp::Min, ReduceOp::Max].map(|op| b.combine(op, first, second)),
                BoxForm::Centred => {
                    let half = b.constant(Scalar::from_f64(boxes.dtype, 0.5));
                    let reach = b.binary(BinaryOp::Mul, second, half);
                    [BinaryOp::Sub, BinaryOp::Add].map(|op| b.binary(op, first, reach))
                }
            }
        });
        [top, left, bottom, right, area(b, [top, left, bottom, right])]
    }
}

fn area(b: &mut Builder, corners: [Value; 4]) -> Value {
    let zero = b.constant(Scalar::zero(b.ty(corners[0]).dtype));
    let [height, width] = [0, 1].map(|axis| {
        let side = b.binary(BinaryOp::Sub, corners[axis + 2], corners[axis]);
        b.binary(BinaryOp::Max, zero, side)
    });
    b.binary(BinaryOp::Mul, height, width)
}

/// The intersection over union.
fn overlap(b: &mut Builder, first: Measured, second: Measured) -> Value {
    let common =
        std::array::from_fn(|k| b.binary(if k < 2 { BinaryOp::Max } else { BinaryOp::Min }, first[k], second[k]));
    let (intersection, both) = (area(b, common), b.binary(BinaryOp::Add, first[4], second[4]));
    let union = b.binary(BinaryOp::Sub, both, intersection);
    b.binary(BinaryOp::Div, intersection, union)
}
