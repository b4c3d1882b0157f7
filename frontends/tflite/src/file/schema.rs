//! The tables of a TFLite file, as far as they bear on its results.

use bytes::Bytes;

use tosac_frontend::flatbuffer::{Table, tables};

tables! {
    Model {
        0 version: u32,
        1 operator_codes: Vec<OperatorCode>,
        2 subgraphs: Vec<Subgraph>,
        4 buffers: Vec<Buffer>,
        7 signatures: Vec<Signature>,
        8 external_files: Vec<ExternalFile>,
        9 external_buffers: Vec<ExternalBuffer>,
    }
    /// A named entry point.
    Signature { 0 inputs: Vec<Alias>, 1 outputs: Vec<Alias>, 2 name: String, 4 subgraph: u32 }
    Alias { 0 name: String, 1 tensor: u32 }
    ExternalFile { 0 path: String }
    ExternalBuffer { 0 id: u32, 1 file: u32, 2 offset: u64, 3 length: u64, 4 packing: String }
    OperatorCode {
        /// The only code in old files. It stops at 127 in new ones.
        0 narrow_code: i8,
        1 custom_name: String,
        3 wide_code: i32,
    }
    Subgraph {
        0 tensors: Vec<TensorInfo>,
        1 inputs: Vec<i32>,
        2 outputs: Vec<i32>,
        3 operators: Vec<Operator>,
    }
    TensorInfo {
        0 shape: Vec<i32>,
        1 element_type: i8,
        2 buffer: u32,
        3 name: String,
        4 quantization: Quantization,
        5 is_variable: bool,
        6 sparsity: Option<Sparsity>,
        /// The shape again, with -1 for each extent that may change. Empty if none may.
        7 signature: Vec<i32>,
        /// If not 0, the id of the external buffer that holds the elements.
        10 external_buffer: u32,
    }
    Quantization {
        2 scales: Vec<f32>,
        3 zero_points: Vec<i64>,
        4 details_kind: u8,
        5 details: Option<Table>,
        /// The axis that has a scale for each position, if there are several.
        6 axis: i32,
    }
    /// Each run of elements along a row has its own scale. The first two are indices of tensors.
    Blocks { 0 scales: i32, 1 zero_points: i32, 2 length: i32, 3 shape: Vec<i32> }
    Sparsity {
        /// The axes from the outermost level in. Those past the tensor's rank are the axes of a block.
        0 order: Vec<i32>,
        /// The tensor's axis that each axis of a block divides.
        1 blocked_axes: Vec<i32>,
        2 levels: Vec<SparseLevel>,
    }
    SparseLevel {
        0 is_compressed: bool,
        1 dense_extent: i32,
        2 segments_kind: u8,
        3 segments: Option<Table>,
        4 indices_kind: u8,
        5 indices: Option<Table>,
    }
    Integers32 { 0 values: Vec<i32> }
    Integers16 { 0 values: Vec<u16> }
    Integers8 { 0 values: Vec<u8> }
    Buffer {
        0 data: Bytes,
        /// If over 1, the data lies at this place in the file, after the flatbuffer.
        1 offset: u64,
        2 size: u64,
    }
    Operator {
        0 code: u32,
        /// An optional input that is absent is -1.
        1 inputs: Vec<i32>,
        2 outputs: Vec<i32>,
        3 options_kind: u8,
        4 options: Option<Table>,
        5 custom_options: Bytes,
        /// Tensors that only state the formats of values inside the operator.
        8 intermediates: Vec<i32>,
        /// As for a buffer.
        9 custom_offset: u64,
        10 custom_size: u64,
        /// Newer operators keep their options in a second union.
        11 second_options_kind: u8,
        12 second_options: Option<Table>,
    }
}
