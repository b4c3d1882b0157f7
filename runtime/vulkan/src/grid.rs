//! The workgroups of a dispatch, as rows and columns.

use tosac_manifest::vulkan::GRID_WIDTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    /// A column and a row.
    pub first: [u32; 2],
    pub count: [u32; 2],
}

impl Grid {
    /// The last row may have groups to spare.
    pub fn of(groups: u32) -> Self {
        Self::in_rows(groups, 1)
    }

    fn in_rows(groups: u32, least_rows: u32) -> Self {
        let rows = groups.div_ceil(GRID_WIDTH).max(least_rows).min(GRID_WIDTH);
        Self { first: [0; 2], count: [groups.div_ceil(rows), rows] }
    }

    /// At most `slices` grids that together hold the groups, which are not 0.
    pub fn slices(groups: u32, slices: u32) -> impl ExactSizeIterator<Item = Self> {
        // Only a shader that may have more groups than one row holds looks at its row, and then at the grid's width.
        let (whole, axis) =
            if groups > GRID_WIDTH { (Self::in_rows(groups, slices), 1) } else { (Self::of(groups), 0) };
        let (end, step) = (whole.count[axis], whole.count[axis].div_ceil(slices));
        (0..end).step_by(step as usize).map(move |first| {
            let mut slice = whole;
            (slice.first[axis], slice.count[axis]) = (first, step.min(end - first));
            slice
        })
    }
}
