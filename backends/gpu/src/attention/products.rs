//! Attention's two products, in each thread's registers or in cooperative matrices.
//!
//! The softmax between them needs to know which score a thread holds. So the sums of matrices pass through shared
//! memory, and end where a thread's own would be.

use tosac_middle::kernel::{Builder, Stmt};
use tosac_middle::{DType, Expr};

use crate::device::{Device, MatrixUnit};
use crate::tile::{Fragments, Multiply, Panel, PanelShape, Side, Sums};

#[derive(Clone, Copy)]
pub(super) struct Method {
    pub unit: Option<MatrixUnit>,
    /// The terms of either product that pass through shared memory at once.
    pub step: usize,
}

impl Method {
    /// The likelier first. A longer step passes fewer barriers, but its terms wait in registers, which a phone spills.
    pub fn in_registers(device: &Device) -> [Self; 2] {
        if device.is_discrete { [16, 8] } else { [8, 16] }.map(|step| Self { unit: None, step })
    }

    pub fn panel(self, side: Side, depth: usize, runs_along_depth: bool) -> PanelShape {
        let dtype = self.unit.map_or(DType::F32, |unit| unit.factors);
        PanelShape { dtype, width: side.width(), depth, runs_along_depth, is_for_matrices: self.unit.is_some() }
    }

    /// Through which both products pass. `sides` are rows, keys and channels.
    fn exchange(sides: [Side; 3]) -> PanelShape {
        let (width, depth) = (sides[0].width(), sides[1].width().max(sides[2].width()));
        PanelShape { dtype: DType::F32, width, depth, runs_along_depth: true, is_for_matrices: true }
    }

    /// Matrices, if they make up both products and the group's panels fit in so many bytes.
    pub fn with_matrices(unit: MatrixUnit, sides: [Side; 3], shared_bytes: usize) -> Option<Self> {
        let method = Self { unit: Some(unit), step: 32 };
        [1, 2].into_iter().try_for_each(|side| part_of(unit, [sides[0], sides[side]]).map(drop))?;
        let larger =
            |side: Side| [true, false].map(|along| method.panel(side, method.step, along).bytes()).into_iter().max();
        let operands: usize = sides.into_iter().filter_map(larger).sum();
        let weights = method.panel(sides[0], sides[1].width(), true);
        (operands + weights.bytes() + Self::exchange(sides).bytes() <= shared_bytes).then_some(method)
    }
}

fn part_of(unit: MatrixUnit, sides: [Side; 2]) -> Option<[usize; 2]> {
    Fragments::part_of(unit, sides.map(Side::width), sides[0].threads * sides[1].threads)
}

pub(super) struct Products {
    sides: [Side; 3],
    /// The thread's first quad of rows, and of columns.
    first: [Expr; 2],
    matrices: Option<(MatrixUnit, Panel)>,
}

/// Adds the product of two panels.
pub(super) type Add<'a> = &'a dyn Fn(&mut Builder, [Panel; 2]);

impl Products {
    pub fn new(b: &mut Builder, method: Method, sides: [Side; 3], first: [Expr; 2]) -> Self {
        Self { sides, first, matrices: method.unit.map(|unit| (unit, Panel::new(b, Method::exchange(sides), 1))) }
    }

    /// The thread's sums for the rows and another side, of all that `stream` adds. That must pass a barrier.
    pub fn sum(&self, b: &mut Builder, side: usize, stream: impl FnOnce(&mut Builder, Add)) -> Sums {
        let sides = [self.sides[0], self.sides[side]];
        let sums = Sums::new(b, DType::F32, sides, self.first);
        let Some((unit, exchange)) = self.matrices else {
            stream(b, &|b, panels| sums.add_panels(b, panels, Multiply::Elements));
            return sums;
        };
        let part = part_of(unit, sides).expect("the method has whole matrices");
        let fragments = Fragments::new(b, unit, sides.map(Side::width), part);
        fragments.clear(b);
        stream(b, &|b, panels| fragments.add_panels(b, panels));
        fragments.store(b, exchange);
        b.push(Stmt::Barrier);
        sums.load(b, exchange);
        sums
    }
}
