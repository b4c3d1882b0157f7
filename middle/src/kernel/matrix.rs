//! Small matrices that the threads of a subgroup hold together, and multiply as one.

use std::fmt::{self, Display, Formatter};

use super::{ArrayId, Kernel, Storage};
use crate::text::Parser;
use crate::{DType, Expr, Result, bail, ensure, error, id_type, named_enum};

id_type! {
    /// One of [`Kernel::fragments`].
    FragmentId
}
crate::display_ids!(FragmentId = "m");

/// A mutable matrix, which starts as zeros. Which thread holds which element is the device's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    pub role: FragmentRole,
    /// Factors of `f16` have sums of `f32`, and those of `i8` have sums of `i32`.
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
}

named_enum! {
    FragmentRole {
        Left = "left",
        Right = "right",
        Sum = "sum",
    }
}

named_enum! {
    MatrixLayout {
        RowMajor = "row_major",
        ColumnMajor = "column_major",
    }
}

/// A matrix in a shared array. Bytes lie in `i32` words, which its offset and its stride count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixPlace {
    pub array: ArrayId,
    /// The same in all threads of a subgroup.
    pub offset: Expr,
    pub layout: MatrixLayout,
    /// The elements from one row to the next, or from one column to the next.
    pub stride: usize,
}

/// All threads of a subgroup run it together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixStep {
    Clear(FragmentId),
    Load(FragmentId, MatrixPlace),
    Store(FragmentId, MatrixPlace),
    AddProduct { sum: FragmentId, left: FragmentId, right: FragmentId },
}

impl MatrixStep {
    pub fn place(self) -> Option<MatrixPlace> {
        if let Self::Load(_, place) | Self::Store(_, place) = self { Some(place) } else { None }
    }

    pub(super) fn verify(self, kernel: &Kernel) -> Result<()> {
        ensure!(kernel.subgroup.is_some(), "the kernel has no subgroups");
        let fragment =
            |id: FragmentId| kernel.fragments.get(id.position()).copied().ok_or_else(|| error!("{id} is not declared"));
        match self {
            Self::Clear(id) => fragment(id).map(drop),
            Self::Load(id, place) | Self::Store(id, place) => place.verify(fragment(id)?, kernel),
            Self::AddProduct { sum, left, right } => {
                let [sum, left, right] = [fragment(sum)?, fragment(left)?, fragment(right)?];
                let fits = [sum.role, left.role, right.role]
                    == [FragmentRole::Sum, FragmentRole::Left, FragmentRole::Right]
                    && [left.rows, left.columns, right.columns] == [sum.rows, right.rows, sum.columns]
                    && matches!(
                        [left.dtype, right.dtype, sum.dtype],
                        [DType::F16, DType::F16, DType::F32] | [DType::I8, DType::I8, DType::I32]
                    );
                ensure!(fits, "{left} times {right} does not add to {sum}");
                Ok(())
            }
        }
    }

    pub(super) fn read(p: &mut Parser) -> Result<Self> {
        let fragment = |p: &mut Parser| p.numbered("m").map(FragmentId);
        Ok(match p.named("a step on matrices", Some)? {
            "clear" => Self::Clear(fragment(p)?),
            "load" => Self::Load(fragment(p)?, p.after(",", MatrixPlace::read)?),
            "store" => Self::Store(fragment(p)?, p.after(",", MatrixPlace::read)?),
            "add_product" => {
                Self::AddProduct { sum: fragment(p)?, left: p.after(",", fragment)?, right: p.after(",", fragment)? }
            }
            other => bail!("there is no step {other} on matrices"),
        })
    }
}

impl MatrixPlace {
    fn verify(self, fragment: Fragment, kernel: &Kernel) -> Result<()> {
        let (Self { array, .. }, dtype) = (self, if fragment.dtype == DType::I8 { DType::I32 } else { fragment.dtype });
        let declared = kernel.arrays.get(array.position());
        let is_shared = declared.is_some_and(|own| own.dtype == dtype && matches!(own.storage, Storage::Shared(_)));
        ensure!(is_shared, "{array} is not a shared array of {dtype}");
        let line = if self.layout == MatrixLayout::RowMajor { fragment.columns } else { fragment.rows };
        let unit = (line * fragment.dtype.bytes()).min(16) / dtype.bytes();
        let is_aligned = self.stride.is_multiple_of(unit) && self.offset.exact_div(unit).is_some();
        ensure!(is_aligned, "its lines do not start at multiples of {unit} elements");
        Ok(())
    }

    fn read(p: &mut Parser) -> Result<Self> {
        let (array, [offset]) = (ArrayId(p.numbered("a")?), p.read()?);
        Ok(Self { array, offset, layout: p.named("a matrix's layout", MatrixLayout::from_name)?, stride: p.integer()? })
    }
}

impl Fragment {
    pub(super) fn read(p: &mut Parser) -> Result<Self> {
        let role = p.named("a fragment's role", FragmentRole::from_name)?;
        Ok(Self { role, dtype: p.read()?, rows: p.integer()?, columns: p.after("by", Parser::integer)? })
    }
}

impl Display for Fragment {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} by {}", self.role, self.dtype, self.rows, self.columns)
    }
}

impl Display for MatrixPlace {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] {} {}", self.array, self.offset, self.layout, self.stride)
    }
}

impl Display for MatrixStep {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clear(fragment) => write!(f, "clear {fragment}"),
            Self::Load(fragment, place) => write!(f, "load {fragment}, {place}"),
            Self::Store(fragment, place) => write!(f, "store {fragment}, {place}"),
            Self::AddProduct { sum, left, right } => write!(f, "add_product {sum}, {left}, {right}"),
        }
    }
}
