//! Layers that run in one kernel, a row at a time, so that what passes between them stays in cache.
//!
//! A group is one row of the last layer. Each earlier layer keeps just the rows that this needs, in a ring. A thread
//! that goes on to the next group computes only the rows that are new.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Point, ProgramBuilder, Stage, View, stage};
use crate::kernel::{Access, Builder, Storage};
use crate::linalg::{Body, FIRST_BINDER, Load, TensorId, is_windowed, iterators};
use crate::program::BufferId;
use crate::{Expr, Index, TensorType};

/// The indices that a chain gives its stages have ids from here on, far above those that a stage makes.
const FIRST_GIVEN: u32 = 1 << 24;

/// A generic op that has its places, and has not been scheduled yet.
pub struct Layer {
    pub stage: Stage,
    pub output: View,
    pub(super) body: Body,
    pub(super) result: TensorId,
    pub(super) operands: HashMap<TensorId, View>,
    /// How many loads and other uses the result has.
    pub(super) uses: usize,
    pub(super) origins: Vec<Arc<str>>,
}

/// Row `r` of a reader needs the rows from `step * r + first` to `step * r + last`, where they exist.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Window {
    step: i64,
    first: i64,
    last: i64,
}

impl Window {
    const SAME_ROW: Self = Self { step: 1, first: 0, last: 0 };

    fn height(self) -> i64 {
        self.last - self.first + 1
    }

    /// The window that a later layer needs, which reads this window's reader through `later`.
    fn through(self, later: Self) -> Self {
        let at = |row: i64| self.step * row;
        Self { step: at(later.step), first: at(later.first) + self.first, last: at(later.last) + self.last }
    }
}

/// One layer of a chain.
pub struct Link {
    /// Computes one row.
    pub row: Stage,
    /// The layer's images and row, which the stage mentions but does not loop over.
    given: Vec<Index>,
    /// What a row of the last layer needs of this one.
    window: Window,
    /// The elements of the ring, unless the result goes to memory.
    pub ring: Option<usize>,
}

impl Link {
    /// Whether an expression of the stage changes from one row or image to the next.
    pub fn moves(&self, expression: Expr) -> bool {
        self.given.iter().any(|&index| expression.mentions(index))
    }
}

pub struct Chain {
    pub links: Vec<Link>,
}

impl Chain {
    /// The layers as a chain, if each reads the one before it by rows. Rings pad pixels to whole vectors of `lanes`.
    pub fn of(layers: &[Layer], lanes: usize, program: &mut ProgramBuilder) -> Option<Self> {
        let mut axes = vec![layers.first()?.outer_axes()?];
        let mut windows = Vec::new();
        for (position, pair) in layers.windows(2).enumerate() {
            let (own, window) = pair[1].reads_by_rows(&pair[0], &axes[position])?;
            let (earlier, producer, reader) = (&layers[..position], &pair[0], &pair[1]);
            let shares_memory = earlier.iter().any(|layer| layer.conflicts_with(reader))
                || producer.reads(reader.output.buffer).next().is_some()
                || reader.reads(producer.output.buffer).any(|tensor| tensor != producer.result);
            if shares_memory {
                return None;
            }
            axes.push(own);
            windows.push(window);
        }
        windows.push(Window::SAME_ROW);
        for position in (0..layers.len() - 1).rev() {
            windows[position] = windows[position].through(windows[position + 1]);
        }

        let last_rows = layers.last()?.output.shape[*axes.last()?.last()?];
        let (mut links, mut previous) = (Vec::new(), None);
        for (position, ((layer, axes), window)) in layers.iter().zip(&axes).zip(windows).enumerate() {
            let is_private = layers.get(position + 1).is_some_and(|next| next.loads_of(layer).count() == layer.uses);
            // Groups repeat rows where windows overlap, and skip those between windows.
            if !is_private && (window != Window::SAME_ROW || layer.output.shape[*axes.last()?] != last_rows) {
                return None;
            }
            let ring = if is_private { Some(Ring::new(layer, axes, window, lanes, program)?) } else { None };
            let given: Vec<Index> =
                (FIRST_GIVEN..).zip(axes).map(|(id, &axis)| Index::new(id, layer.output.shape[axis])).collect();
            let row = layer.row_stage(axes, &given, previous.as_ref(), ring.as_ref());
            links.push(Link { row, given, window, ring: ring.as_ref().map(|ring| ring.elements) });
            previous = ring;
        }
        Some(Self { links })
    }

    pub fn ring_bytes(&self) -> usize {
        self.links.iter().map(|link| link.ring.unwrap_or(0) * link.row.dtype().bytes()).sum()
    }

    /// The kernel. `build_row` builds the loops of the link at a position, starting from the point that it is given.
    pub fn kernel(&self, mut build_row: impl FnMut(&mut Builder, usize, &Point)) -> Builder {
        let last = self.links.len() - 1;
        let extents: Vec<Expr> = self.links[last].given.iter().map(|index| index.extent).collect();
        let mut b = Builder::new(extents.iter().copied().product(), 1);
        let mut images = b.unflatten(b.group(), &extents);
        let row = images.pop().unwrap_or(Expr::ZERO);
        let overlaps = |link: &Link| link.window.height() > link.window.step;
        let has_earlier_rows = if self.links.iter().any(overlaps) { b.resumed().minimum(row) } else { Expr::ZERO };
        for (position, link) in self.links.iter().enumerate() {
            if position < last {
                let storage = link.ring.map_or(Storage::Parameter(Access::ReadWrite), Storage::Private);
                b.pass_through(link.row.output, link.row.dtype(), storage);
            }
            let (window, rows) = (link.window, link.given[images.len()].extent);
            let kept = has_earlier_rows * (window.height() - window.step).max(0);
            let start = (row * window.step + window.first + kept).maximum(0);
            let end = (row * window.step + window.last + 1).minimum(rows);
            b.for_range(start, end, rows, |b, own| {
                build_row(b, position, &Point::default().with_all(&link.given, &[&images[..], &[own]].concat()));
            });
        }
        b
    }
}

/// The last few rows of a tensor.
struct Ring {
    tensor: TensorId,
    /// Of one row, with no stride along the images and rows.
    view: View,
    row_axis: usize,
    rows: i64,
    elements: usize,
}

impl Ring {
    fn new(layer: &Layer, outer: &[usize], window: Window, lanes: usize, program: &mut ProgramBuilder) -> Option<Self> {
        let (mut ty, order) = (layer.output.ty(), layer.output.order());
        outer.iter().for_each(|&axis| ty.shape[axis] = Expr::ONE);
        let innermost = *order.last()?;
        let channels = ty.shape[innermost].as_usize()?;
        // A vector that crosses two cache lines is slow to load.
        if 3 * channels.next_multiple_of(lanes) <= 4 * channels {
            ty.shape[innermost] = channels.next_multiple_of(lanes).into();
        }
        let elements = (ty.elements() * window.height()).as_usize()?;
        let buffer = program.temporary(&TensorType::new(ty.dtype, [Expr::from(elements)])).buffer;
        let view = View { shape: layer.output.shape.clone(), ..View::dense(buffer, &ty, &order) };
        Some(Self { tensor: layer.result, view, row_axis: *outer.last()?, rows: window.height(), elements })
    }

    fn start_of(&self, row: Expr) -> Expr {
        // A window may start above the image, and dividing what is not negative is cheaper.
        let row = row + (-row.lower_bound().unwrap_or(0)).max(0).div_euclid(self.rows) * self.rows + self.rows;
        (row - row / self.rows * self.rows) * (self.elements as i64 / self.rows)
    }
}

impl Layer {
    /// Whether it is a contraction or reduces a sliding window.
    pub fn is_windowed(&self) -> bool {
        is_windowed(&self.body)
    }

    /// The axes that are longer than 1, from outermost to innermost.
    fn long_axes(&self) -> Vec<usize> {
        self.output.order().into_iter().filter(|&axis| self.output.shape[axis] != Expr::ONE).collect()
    }

    /// The axes of images and, last, of rows: all but those of pixels and channels.
    fn outer_axes(&self) -> Option<Vec<usize>> {
        let mut axes = self.long_axes();
        axes.truncate(axes.len().checked_sub(2)?);
        (!axes.is_empty()).then_some(axes)
    }

    fn loads_of(&self, producer: &Self) -> impl Iterator<Item = &Load> {
        self.body.loads().map(|(_, load)| load).filter(|load| load.source == producer.result)
    }

    /// The operands that are in a buffer.
    fn reads(&self, buffer: BufferId) -> impl Iterator<Item = TensorId> {
        self.operands.iter().filter_map(move |(&tensor, view)| (view.buffer == buffer).then_some(tensor))
    }

    /// Whether one of the two may read what the other writes.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.reads(other.output.buffer).chain(other.reads(self.output.buffer)).next().is_some()
    }

    /// Whether `readers` alone use its result, and write nothing that it reads.
    pub fn serves_only(&self, readers: &[Self]) -> bool {
        let is_clear = |reader: &Self| {
            self.reads(reader.output.buffer).next().is_none()
                && reader.reads(self.output.buffer).all(|tensor| tensor == self.result)
        };
        readers.iter().all(is_clear)
            && readers.iter().map(|reader| reader.loads_of(self).count()).sum::<usize>() == self.uses
    }

    /// This layer's axes that follow the producer's images and rows, and the rows that it reads.
    fn reads_by_rows(&self, producer: &Self, outer: &[usize]) -> Option<(Vec<usize>, Window)> {
        let (all, mut own) = (iterators(&self.output.shape), self.long_axes());
        if own.len() <= outer.len() {
            return None;
        }
        own.truncate(outer.len());
        let ((&row_axis, images), row) = (outer.split_last()?, all[*own.last()?]);
        let window_of = |load: &Load| {
            let follows_images = images.iter().zip(&own).all(|(&theirs, &ours)| {
                load.index[theirs] == all[ours].into() && producer.output.shape[theirs] == all[ours].extent
            });
            let step = load.index[row_axis].stride(row)?.as_constant()?;
            let tap = load.index[row_axis] - Expr::from(row) * step;
            let is_window = tap.symbols().is_empty() && tap.indices().iter().all(|index| index.id >= FIRST_BINDER);
            (follows_images && is_window && step > 0 && load.lookups.is_empty()).then_some(Window {
                step,
                first: tap.lower_bound()?,
                last: tap.upper_bound()?,
            })
        };
        let mut windows = self.loads_of(producer).map(window_of);
        let window = windows.next()??;
        windows.all(|other| other == Some(window)).then_some((own, window))
    }

    fn row_stage(&self, outer: &[usize], given: &[Index], source: Option<&Ring>, target: Option<&Ring>) -> Stage {
        let (all, mut shape) = (iterators(&self.output.shape), self.output.shape.clone());
        let (mut start, mut values) = (vec![Expr::ZERO; shape.len()], Vec::new());
        for (&axis, &index) in outer.iter().zip(given) {
            (start[axis], shape[axis]) = (index.into(), Expr::ONE);
            values.push((all[axis], index.into()));
        }
        let offset_of = |tensor: TensorId, index: &[Expr]| match source {
            Some(ring) if ring.tensor == tensor => {
                (ring.view.buffer, ring.view.offset_of(index) + ring.start_of(index[ring.row_axis]))
            }
            _ => (self.operands[&tensor].buffer, self.operands[&tensor].offset_of(index)),
        };
        let output = match target {
            Some(ring) => View { offset: ring.start_of(start[ring.row_axis]), shape, ..ring.view.clone() },
            None => self.output.part(&start, shape),
        };
        Stage::new(stage::resolve(&self.body.with_indices(&values), offset_of), &output)
    }
}
