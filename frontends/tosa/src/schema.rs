//! The tables of a TOSA file, as far as they bear on its results.

use bytes::Bytes;
use tosac_frontend::flatbuffer::{Decode, Decoded, Encode, Encoded, Reader, Table, Writer, attach, writable_tables};
use tosac_middle::limits::quoted;
use tosac_middle::{Result, bail, ensure, error};

use crate::IDENTIFIER;

pub const DAMAGED: &str = "the TOSA file is truncated or damaged";

pub const PROPAGATE_NAN: u32 = 1;
pub const IGNORE_NAN: u32 = 2;

pub const NEAREST: u32 = 1;
pub const BILINEAR: u32 = 2;

pub const SINGLE_ROUND: u32 = 1;
pub const INEXACT_ROUND: u32 = 2;
pub const DOUBLE_ROUND: u32 = 3;

writable_tables! {
    File {
        0 version: Version,
        1 regions: Vec<Region>,
    }
    /// Of the specification.
    Version {
        0 major: i32 = -1,
        1 minor: i32 = -1,
        2 patch: i32 = -1,
        3 is_draft: bool = true,
    }
    Region {
        0 name: String,
        1 blocks: Vec<Block>,
    }
    /// A graph. Operators refer to its tensors and shapes by name.
    Block {
        0 name: String,
        1 operators: Vec<Operator>,
        2 tensors: Vec<TensorInfo>,
        3 inputs: Vec<String>,
        4 outputs: Vec<String>,
        5 shapes: Vec<ShapeInfo>,
    }
    TensorInfo {
        0 name: String,
        /// An open extent is negative.
        1 shape: Vec<i32>,
        2 element_type: u32,
        /// A constant's elements, or a variable's first ones.
        3 data: Bytes,
        4 is_variable: bool,
        5 is_unranked: bool,
        6 variable_name: String,
        /// If over 1, the data lies at this place in the file, after the flatbuffer.
        7 offset: u64,
        8 size: u64,
        /// Not 0 if blocks of elements have scales.
        9 scale_type: u32,
    }
    /// A list of 64-bit integers, which an operator takes as extents or positions.
    ShapeInfo {
        0 name: String,
        1 length: u32,
        2 data: Bytes,
    }
    Operator {
        0 code: u32,
        /// Each operator of version 1.0 has a kind of its own, with the same number.
        1 attributes_kind: u8,
        2 attributes: Attributes,
        3 inputs: Vec<String>,
        4 outputs: Vec<String>,
    }

    Axis { 0 axis: i32 }
    AxisAndNan { 0 axis: i32, 1 nan_mode: u32 }
    NanMode { 0 nan_mode: u32 }
    /// Whether a transform is inverse, a shift rounds, or a cast reads its input as unsigned.
    Flag { 0 is_set: bool }
    Pool {
        0 kernel: Vec<i32>,
        1 stride: Vec<i32>,
        /// Before and after, for each axis in turn.
        2 pad: Vec<i32>,
        /// The type of an average's sum, or what a maximum does with NaN.
        3 mode: u32,
    }
    Convolution { 0 pad: Vec<i32>, 1 stride: Vec<i32>, 2 dilation: Vec<i32>, 4 sum_type: u32 }
    TransposedConvolution { 0 out_pad: Vec<i32>, 1 stride: Vec<i32>, 3 sum_type: u32 }
    Clamp { 0 min: Bytes, 1 max: Bytes, 2 nan_mode: u32 }
    Transpose { 0 perms: Vec<i32> }
    Resize { 0 mode: u32 }
    Rescale {
        0 has_wide_multiplier: bool,
        1 rounding: u32,
        2 per_channel: bool,
        3 input_unsigned: bool,
        4 output_unsigned: bool,
    }
    /// The names of two branches, or of a loop's condition and body.
    Graphs { 0 first: String, 1 second: String }
    Custom { 0 name: String, 1 domain: String }
}

/// The table that belongs to an operator's code.
#[derive(Default)]
pub enum Attributes {
    #[default]
    Empty,
    /// From a file, until an operator says which table it is.
    Stored(Table),
    Made(Box<dyn Encode>),
}

impl Attributes {
    pub fn of(table: impl Encode + 'static) -> Self {
        Self::Made(Box::new(table))
    }
}

impl Decode for Attributes {
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
        Table::decode(reader, position).map(Self::Stored)
    }
}

impl Encode for Attributes {
    fn encode(&self, writer: &mut Writer) -> Encoded {
        if let Self::Made(table) = self { table.encode(writer) } else { writer.table(&[]) }
    }
}

impl Operator {
    pub fn attributes<T: Decode + Default>(&self) -> Result<T> {
        match &self.attributes {
            Attributes::Stored(table) if u32::from(self.attributes_kind) == self.code => {
                table.decode_as().map_err(|_| error!("{DAMAGED}"))
            }
            Attributes::Stored(_) => bail!("its attributes are those of another operator"),
            _ => Ok(T::default()),
        }
    }

    /// Operators have no names, so one goes by its first result's, or else by its position.
    pub fn label(&self, position: usize) -> String {
        self.outputs.first().map_or_else(|| format!("#{position}"), |name| quoted(name))
    }
}

impl File {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.regions.iter().flat_map(|region| &region.blocks)
    }
}

impl Pool {
    pub fn is_padded_within_window(&self) -> bool {
        self.pad.chunks(2).zip(&self.kernel).all(|(amounts, taps)| amounts.iter().all(|amount| amount < taps))
    }
}

pub fn decode(bytes: &Bytes) -> Result<File> {
    let is_marked = bytes.get(4..8) == Some(IDENTIFIER.as_bytes());
    ensure!(is_marked, "not a TOSA flatbuffer: the file lacks the identifier {IDENTIFIER}");
    let damaged = || error!("{DAMAGED}");
    // Older files have other tables, so the version comes first.
    tosac_frontend::flatbuffer::tables! { Header { 0 version: Version } }
    let Header { version: Version { major, minor, .. } } =
        tosac_frontend::flatbuffer::decode(bytes, 0).map_err(|_| damaged())?;
    ensure!(major == 1, "the file is for TOSA {major}.{minor}, and only version 1 is supported");
    let mut file: File = tosac_frontend::flatbuffer::decode(bytes, 0).map_err(|_| damaged())?;
    let tensors = file.regions.iter_mut().flat_map(|region| &mut region.blocks).flat_map(|block| &mut block.tensors);
    attach(bytes, tensors.map(|tensor| (&mut tensor.data, tensor.offset, tensor.size))).ok_or_else(damaged)?;
    Ok(file)
}
