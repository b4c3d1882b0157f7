//! One operand of a tile, in shared memory.
//!
//! A panel's lines run as its operand does in memory, so every access to it is a whole quad.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, MatrixLayout, MatrixPlace, Storage, Value};
use tosac_middle::{DType, Expr, Index};

use crate::QUAD;

/// `depth` terms for each of `width` positions.
#[derive(Clone, Copy)]
pub(crate) struct PanelShape {
    pub dtype: DType,
    pub width: usize,
    pub depth: usize,
    /// Whether a line holds the terms of one position, and not the positions of one term.
    pub runs_along_depth: bool,
    /// Whether cooperative matrices read it, and not single threads.
    pub is_for_matrices: bool,
}

impl PanelShape {
    /// The number of lines, and the length of each.
    pub fn lines(self) -> [usize; 2] {
        if self.runs_along_depth { [self.width, self.depth] } else { [self.depth, self.width] }
    }

    /// Where threads read several lines at once, 16 bytes between them put eight lines in different banks.
    fn stride(self) -> usize {
        self.lines()[1]
            + if self.is_for_matrices { 16 / self.dtype.bytes() } else { usize::from(self.runs_along_depth) * QUAD }
    }

    fn elements(self) -> usize {
        self.lines()[0] * self.stride()
    }

    /// A narrow integer may be emulated in a whole word.
    pub fn bytes(self) -> usize {
        self.elements() * if self.is_for_matrices { self.dtype.bytes() } else { self.dtype.bytes().max(4) }
    }

    /// The line of a quad's `k`-th position. Threads with neighbouring quads then read neighbouring lines.
    fn line_of(self, quad: Expr, k: usize) -> Expr {
        if self.is_for_matrices { quad * QUAD + k } else { quad + k * (self.width / QUAD) }
    }

    /// The position whose terms a line holds.
    pub fn position_in(self, line: Expr) -> Expr {
        let quads = self.width / QUAD;
        if self.is_for_matrices { line } else { line % quads * QUAD + line / quads }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Panel {
    pub shape: PanelShape,
    array: ArrayId,
    start: Expr,
}

impl Panel {
    /// The first of several copies.
    pub fn new(b: &mut Builder, shape: PanelShape, copies: usize) -> Self {
        Self { shape, array: b.array(shape.dtype, Storage::Shared(shape.elements() * copies)), start: Expr::ZERO }
    }

    pub fn copy(self, copy: Expr) -> Self {
        Self { start: self.start + copy * self.shape.elements(), ..self }
    }

    /// Without its first terms, which are whole quads.
    pub fn skipping(self, terms: Expr) -> Self {
        Self { start: self.start + terms * if self.shape.runs_along_depth { 1 } else { self.shape.stride() }, ..self }
    }

    fn offset(self, line: Expr, quad: Expr) -> Expr {
        self.start + line * self.shape.stride() + quad * QUAD + Index::lane(QUAD)
    }

    pub fn store(self, b: &mut Builder, line: Expr, quad: Expr, value: Value) {
        b.store(self.array, self.offset(line, quad), &Guard::below(line, self.shape.lines()[0].into()), value);
    }

    /// Stores a quad of terms for the `k`-th of a quad of positions. The panel runs along its depth.
    pub fn store_terms(self, b: &mut Builder, positions: Expr, k: usize, terms: Expr, value: Value) {
        self.store(b, self.shape.line_of(positions, k), terms, value);
    }

    /// The reverse of [`Self::store_terms`].
    pub fn load_terms(self, b: &mut Builder, positions: Expr, k: usize, terms: Expr) -> Value {
        b.load(self.array, self.offset(self.shape.line_of(positions, k), terms), &Guard::ALWAYS)
    }

    /// For each of a quad of terms, the vector of a quad of positions.
    pub fn load_block(self, b: &mut Builder, positions: Expr, terms: Expr) -> [Value; QUAD] {
        if !self.shape.runs_along_depth {
            return std::array::from_fn(|k| {
                b.load(self.array, self.offset(terms * QUAD + k, positions), &Guard::ALWAYS)
            });
        }
        let lines: [Value; QUAD] = std::array::from_fn(|k| self.load_terms(b, positions, k, terms));
        std::array::from_fn(|term| {
            let elements = lines.map(|line| b.lane(line, term));
            b.join(elements.into())
        })
    }

    /// The left or the right matrix of a product, from a position and a term on.
    pub fn matrix(self, is_left: bool, position: Expr, term: Expr) -> MatrixPlace {
        let (along_depth, stride) = (self.shape.runs_along_depth, self.shape.stride());
        let offset = self.start + if along_depth { position * stride + term } else { term * stride + position };
        let layout = if along_depth == is_left { MatrixLayout::RowMajor } else { MatrixLayout::ColumnMajor };
        MatrixPlace { array: self.array, offset, layout, stride }
    }
}
