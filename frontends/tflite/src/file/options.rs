//! The options of builtin operators. A field that starts with `_` has no effect on results.

use bytes::Bytes;
use tosac_middle::{Result, bail, ensure, error};

use super::schema::Operator;
use tosac_frontend::flatbuffer::{Decode, Table, tables};

/// Added to the number of a member of the second union of options.
const SECOND_UNION: u16 = 1000;

pub trait Options: Decode + Default {
    /// The members of the union that have this layout.
    const KINDS: &[u16];
    const FIELDS: &[u16];
}

impl Operator {
    fn options_table(&self) -> Option<(u16, &Table)> {
        let first = self.options.as_ref().map(|table| (self.options_kind.into(), table));
        let second =
            self.second_options.as_ref().map(|table| (SECOND_UNION + u16::from(self.second_options_kind), table));
        second.or(first).filter(|(_, table)| !table.fields.is_empty())
    }

    pub fn has_options(&self) -> bool {
        self.options_table().is_some()
    }

    /// Refuses a field that `T` does not describe.
    pub fn options<T: Options>(&self) -> Result<T> {
        let Some((kind, table)) = self.options_table() else { return Ok(T::default()) };
        ensure!(T::KINDS.contains(&kind), "its options belong to another operator");
        if let Some(id) = table.fields.iter().find(|id| !T::FIELDS.contains(id)) {
            bail!("field {id} of its options is not supported");
        }
        table.decode_as().map_err(|_| error!("its options are damaged"))
    }
}

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident $kinds:tt {
        $($id:literal $field:ident: $ty:ty $(= $default:expr)?),* $(,)?
    })*) => {$(
        tables! { $(#[$doc])* $name { $($id $field: $ty $(= $default)?),* } }

        impl Options for $name {
            const KINDS: &[u16] = &$kinds;
            const FIELDS: &[u16] = &[$($id),*];
        }
    )*};
}

options! {
    /// Of ADD, SUB, MUL, DIV and L2_NORMALIZATION.
    Activated [11, 28, 21, 29, 12] { 0 activation: i8, 1 _power_of_two_scales: bool }
    /// Of ARG_MAX, ARG_MIN, SHAPE, UNIQUE and CAST. The types of the tensors say the same.
    RepeatedTypes [40, 57, 55, 80, 37] { 0 _first: i8, 1 _second: i8 }
    LeakyRelu [75] { 0 slope: f32 }
    Random [114] { 0 seed: i64, 1 second_seed: i64 }
    Gelu [116] { 0 approximate: bool }
    FakeQuant [58] { 0 min: f32, 1 max: f32, 2 bits: i32, 3 narrow_range: bool }
    Bucketize [115] { 0 boundaries: Vec<f32> }

    Conv2d [1] {
        0 padding: i8, 1 stride_x: i32, 2 stride_y: i32, 3 activation: i8,
        4 dilation_x: i32 = 1, 5 dilation_y: i32 = 1, 6 bias_type: i8,
    }
    /// The weights' shape decides the multiplier.
    DepthwiseConv2d [2] {
        0 padding: i8, 1 stride_x: i32, 2 stride_y: i32, 3 _multiplier: i32, 4 activation: i8,
        5 dilation_x: i32 = 1, 6 dilation_y: i32 = 1,
    }
    Conv3d [106] {
        0 padding: i8, 1 stride_z: i32, 2 stride_x: i32, 3 stride_y: i32, 4 activation: i8,
        5 dilation_z: i32 = 1, 6 dilation_x: i32 = 1, 7 dilation_y: i32 = 1,
    }
    TransposeConv [49] { 0 padding: i8, 1 stride_x: i32, 2 stride_y: i32, 3 activation: i8, 4 _bias_type: i8 }
    FullyConnected [8] {
        0 activation: i8, 1 weights_format: i8, 2 keep_rank: bool, 3 _asymmetric_inputs: bool, 4 bias_type: i8,
    }
    BatchMatMul [101] { 0 transpose_left: bool, 1 transpose_right: bool, 2 _asymmetric_inputs: bool }

    Pool2d [5] { 0 padding: i8, 1 stride_x: i32, 2 stride_y: i32, 3 width: i32, 4 height: i32, 5 activation: i8 }
    ResizeBilinear [15] { 0 _old_height: i32, 1 _old_width: i32, 2 align_corners: bool, 3 half_pixel: bool }
    ResizeNearest [74] { 0 align_corners: bool, 1 half_pixel: bool }
    /// Of SPACE_TO_DEPTH and DEPTH_TO_SPACE.
    Blocks [19, 94] { 0 size: i32 }

    Reducer [27] { 0 keep_axes: bool }
    Softmax [9] { 0 beta: f32 }
    Cumsum [102] { 0 exclusive: bool, 1 reverse: bool }
    LocalResponseNorm [13] { 0 radius: i32, 1 bias: f32, 2 alpha: f32, 3 beta: f32 }

    Reshape [17] { 0 shape: Vec<i32> }
    Squeeze [30] { 0 axes: Vec<i32> }
    Concatenation [10] { 0 axis: i32, 1 activation: i8 }
    /// Of PACK and UNPACK.
    Stack [59, 64] { 0 count: i32, 1 axis: i32 }
    /// Of SPLIT and SPLIT_V.
    Split [35, 79] { 0 count: i32 }
    MirrorPad [77] { 0 mode: i8 }
    StridedSlice [32] {
        0 open_begins: i32, 1 open_ends: i32, 2 ellipses: i32, 3 new_axes: i32, 4 dropped_axes: i32,
        5 ends_are_lengths: bool,
    }

    Gather [23] { 0 axis: i32, 1 batch_axes: i32 }
    OneHot [61] { 0 axis: i32 }
    SparseToDense [50] { 0 _validate: bool }
    ReverseSequence [87] { 0 time_axis: i32, 1 batch_axis: i32 }

    Svdf [6] { 0 rank: i32, 1 activation: i8, 2 _asymmetric_inputs: bool }
    Rnn [7] { 0 activation: i8, 1 _asymmetric_inputs: bool }
    SequenceRnn [31] { 0 time_major: bool, 1 activation: i8, 2 _asymmetric_inputs: bool }
    BidirectionalRnn [70] { 0 time_major: bool, 1 activation: i8, 2 merge: bool, 3 _asymmetric_inputs: bool }
    Lstm [14] { 0 activation: i8, 1 cell_clip: f32, 2 projection_clip: f32, 3 kernel: i8, 4 _asymmetric_inputs: bool }
    SequenceLstm [71] {
        0 activation: i8, 1 cell_clip: f32, 2 projection_clip: f32, 3 time_major: bool,
        4 _asymmetric_inputs: bool, 5 diagonal: bool,
    }
    BidirectionalLstm [69] {
        0 activation: i8, 1 cell_clip: f32, 2 projection_clip: f32, 3 merge: bool, 4 time_major: bool = true,
        5 _asymmetric_inputs: bool,
    }

    StablehloGather [SECOND_UNION + 16] {
        0 window_axes: Vec<i64>, 1 dropped_axes: Vec<i64>, 2 indexed_axes: Vec<i64>, 3 vector_axis: i64,
        4 sizes: Vec<i64>, 5 _sorted: bool,
    }
    StablehloScatter [SECOND_UNION + 7] {
        0 _sorted: bool, 1 window_axes: Vec<i64>, 2 dropped_axes: Vec<i64>, 3 indexed_axes: Vec<i64>,
        4 vector_axis: i64, 5 _unique: bool, 6 body: i32,
    }
    StablehloPad [SECOND_UNION + 10] { 0 before: Vec<i64>, 1 after: Vec<i64>, 2 between: Vec<i64> }
    StablehloReduceWindow [SECOND_UNION + 13] {
        0 sizes: Vec<i64>, 1 strides: Vec<i64>, 2 input_dilations: Vec<i64>, 3 dilations: Vec<i64>,
        4 padding: Vec<i64>, 5 body: i32,
    }
    ReduceWindow [SECOND_UNION + 20] { 0 function: i32 }

    Case [SECOND_UNION + 23] { 0 branches: Vec<i32> }
    If [92] { 0 then_subgraph: i32, 1 else_subgraph: i32 }
    While [93] { 0 condition: i32, 1 body: i32 }
    CallOnce [103] { 0 subgraph: i32 }
    VarHandle [111] { 0 container: String, 1 name: String }
    /// Its decomposition defines it.
    Composite [SECOND_UNION + 21] {
        0 _name: String, 1 decomposition: i32, 2 _attributes: Bytes, 3 _attributes_format: i8, 4 _version: i32,
    }
}
