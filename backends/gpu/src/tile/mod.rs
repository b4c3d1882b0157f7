//! A tile of a matrix product: operands pass through shared memory, and sums stay in registers.

mod feed;
mod fragments;
mod panel;
mod sums;

pub(super) use feed::{Feed, Operand, Read, stream};
pub(super) use fragments::Fragments;
pub(super) use panel::{Panel, PanelShape};
pub(super) use sums::{Multiply, Side, Sums};
