"""One case for each kind of edge, across the operators that share it. Operands are inputs, so that kernels run."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx_graph import Graph, Sizes, floats

FIRST, LAST = -(2**63), 2**63 - 1
NO_AXES = np.array([], np.int64)
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Prod", "Sum", "SumSquare"]


def given(g: Graph, values: Any, dtype: type = np.float32) -> str:
    return g.input(np.shape(values), dtype, lambda _: values)


def ties() -> None:
    """Values halfway between two results, and equal candidates."""
    g = Graph()
    halves = given(g, [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 126.5])
    g.check("Round", halves)
    g.check("Cast", halves, to=TensorProto.INT32)
    g.check("Cast", given(g, [2049, 2051, -2049]), to=TensorProto.FLOAT16)
    g.check("Cast", given(g, [2**24 + 1, 2**24 + 3], np.int32), to=TensorProto.FLOAT)
    for zero in [np.array(1, np.int8), np.array(3, np.uint8), np.array(-1, np.int16)]:
        g.check("QuantizeLinear", halves, 1.0, zero)
    g.check("DynamicQuantizeLinear", given(g, [0, 0.5, 1.5, 2.5, 255]), outputs=3)
    zero = np.array(0, np.uint8)
    odd = given(g, [[1], [3], [5]], np.uint8)
    g.check("QLinearMatMul", odd, 0.5, zero, np.ones((1, 1), np.uint8), 1.0, zero, 1.0, zero)
    image = g.input([1, 1, 2, 4])
    for mode in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]:
        g.check("Resize", image, None, None, [1, 1, 1, 2], nearest_mode=mode)
    g.check("GridSample", image, given(g, [[[[-0.5, 0], [0, 0], [0.5, 0], [1, 0]]]]), mode="nearest")
    equal = given(g, [[[1, 3, 3, 1, 3, 1]]])
    for last in [0, 1]:
        g.check("ArgMax", equal, axis=2, select_last_index=last)
        g.check("ArgMin", equal, axis=2, select_last_index=last)
        g.check("TopK", equal, [4], outputs=2, largest=last)
    g.check("Hardmax", equal)
    g.check("MaxPool", equal, outputs=2, kernel_shape=[3])
    g.check("Unique", equal, outputs=4, sorted=0)
    g.results.append(g.many(2, "MaxPool", given(g, [[[1, 2, np.nan, 0]]]), kernel_shape=[2], strides=[2])[1])
    g.check("BlackmanWindow", 4, output_datatype=TensorProto.INT32)
    g.record("ties", rtol=0, atol=0)


def overhangs() -> None:
    """Windows that pass the end of their input, or of its padding."""
    g = Graph()
    x = g.input([1, 2, "n"])
    windows: list[dict[str, Any]] = [
        {"kernel_shape": [3], "strides": [2], "ceil_mode": 1},
        {"kernel_shape": [2], "strides": [3], "pads": [1, 1], "ceil_mode": 1},
        {"kernel_shape": [4], "strides": [2], "auto_pad": "SAME_LOWER"},
    ]
    for window in windows:
        g.check("MaxPool", x, outputs=2, **window)
        g.check("AveragePool", x, **window)
        g.check("AveragePool", x, count_include_pad=1, **window)
        g.check("LpPool", x, **window)
    g.check("Conv", x, g.random(1, 2, 7), pads=[5, 0], strides=[2])
    g.check("Conv", x, g.random(1, 2, 2), pads=[3, 4])
    g.check("ConvTranspose", x, g.random(2, 1, 2), strides=[3], pads=[2, 0], output_padding=[2])
    g.check("LRN", g.op("Unsqueeze", x, [3]), size=5, alpha=0.5)
    for mode in ["edge", "wrap"]:
        g.check("Pad", x, [7, 8], None, [2], mode=mode)
    image, grid = g.input([1, 1, 2, 3]), g.op("Mul", g.input([1, 2, 2, 2]), 4.0)
    for padding in ["zeros", "border", "reflection"]:
        g.check("GridSample", image, grid, padding_mode=padding)
    g.check("RoiAlign", image, floats(-2, -1, 5, 4).reshape(1, 4), [0], output_height=2, output_width=3)
    g.record("overhangs", [{"n": 3}, {"n": 4}, {"n": 5}])


def clamped_slices() -> None:
    g = Graph()
    x = g.input([2, "n"])
    forward = [(-9, 9, 1), (FIRST, LAST, 2), (9, LAST, 1), (3, 1, 1), (-2, -9, 1), (1, 2**31, 2**40)]
    backward = [(9, -9, -1), (LAST, FIRST, -2), (-1, FIRST, FIRST), (1, 3, -1)]
    from_before_the_axis = [(-3, -9, -1), (FIRST, FIRST, -1), (-9, 0, -1)]
    for start, end, step in forward + backward + from_before_the_axis:
        g.check("Slice", x, [start], [end], [-1], [step])
    g.check("Slice", x, g.op("Sub", [-1], g.op("Shape", x, start=1)), [FIRST], [1], [-1])
    for start, end in [(-9, 9), (1, -9), (9, 1)]:
        g.check("Shape", x, start=start, end=end)
    for k in [-(2**40), 2**32]:
        g.check("Trilu", x, k)
    g.check("EyeLike", x, k=9)
    g.check("TopK", x, [0], outputs=2)
    g.check("Pad", x, [-1, 2, 1, -1])
    g.check("Compress", x, given(g, [1], np.bool_), axis=0)
    g.record("clamped_slices", [{"n": 1}, {"n": 2}, {"n": 5}], rtol=0, atol=0)


def negative_indices() -> None:
    g = Graph()
    x = g.input([3, "n"])
    for dtype in [np.int32, np.int64]:
        indices = given(g, [[-1, 0], [-2, -1]], dtype)
        g.check("Gather", x, indices, axis=1)
        g.check("GatherElements", x, indices, axis=1)
        g.check("ScatterElements", x, indices, g.random(2, 2), axis=1)
    g.check("OneHot", indices, 3, floats(-1, 2))
    g.check("Gather", x, -2, axis=1)
    g.check("GatherND", x, indices)
    g.check("GatherND", x, given(g, [[-1], [-2], [0]], np.int64), batch_dims=1)
    g.check("ScatterND", x, indices, g.random(2))
    g.check("ScatterND", x, given(g, [[-1, -2], [2, -2]], np.int64), g.random(2), reduction="add")
    g.check("OneHot", given(g, [-4, -3, 3], np.int64), 3, floats(0, 1))
    g.check("NegativeLogLikelihoodLoss", x, given(g, [0, -100, 1], np.int64), ignore_index=-100)
    g.record("negative_indices", [{"n": 2}, {"n": 4}])


def negative_axes() -> None:
    g = Graph()
    x = g.input([2, "n", 4])
    for operator in ["ArgMax", "ArgMin", "Flatten", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"]:
        g.check(operator, x, axis=-2)
    g.check("ReduceMean", x, [-1, -3], keepdims=0)
    g.check("CumSum", x, -2, reverse=1, exclusive=1)
    g.check("TopK", x, [1], outputs=2, axis=-3)
    g.check("Concat", x, x, axis=-2)
    g.check("Split", x, outputs=2, axis=-1, num_outputs=2)
    g.check("Squeeze", g.op("Unsqueeze", x, [-1, -4]), [-4])
    g.check("Gather", x, [1, 0], axis=-3)
    g.check("OneHot", given(g, [[0, 2]], np.int64), 3, floats(0, 1), axis=-2)
    g.check("Pad", x, [1, 0, 0, 2], None, [-1, -3])
    g.check("LayerNormalization", x, g.random(4), axis=-2)
    g.check("DequantizeLinear", g.op("QuantizeLinear", x, floats(0.25, 0.5), axis=-3), floats(1, 2), axis=-3)
    g.check("DFT", g.op("Unsqueeze", x, [-1]), None, -4)
    g.record("negative_axes", [{"n": 1}, {"n": 3}])


def empty_tensors() -> None:
    """An axis that is fixed at 0, and an open one that turns out to be 0."""
    g = Graph()
    row = g.input([2, 1])
    for x in [g.input([2, 0]), g.input([2, "n"])]:
        for reduction in REDUCTIONS:
            g.check(f"Reduce{reduction}", g.op("Abs", x), [1])
        for operator in ["Hardmax", "LogSoftmax", "NonZero", "Size", "Softmax", "Trilu"]:
            g.check(operator, x)
        g.check("ArgMax", x)
        g.check("CumSum", x, 1, exclusive=1)
        g.check("Concat", x, row, x, axis=1)
        g.check("Pad", x, [0, 1, 0, 1], 7.0)
        g.check("Gather", x, [1])
        g.check("MatMul", x, g.op("Transpose", x))
        g.check("Gemm", x, x, row, transB=1)
        g.check("Einsum", x, x, equation="ij,kj->ik")
        g.check("Add", x, row)
    g.check("Gather", row, NO_AXES)
    g.check("Tile", row, [0, 2])
    g.check("Range", 3, 1, 1)
    g.check("Det", g.input([2, 0, 0]))
    g.record("empty_tensors", [{"n": 0}, {"n": 2}], reference=True)


def empty_sequences() -> None:
    g = Graph()
    x, lengths, state = g.input([2, 3, 2]), given(g, [2, 0, 1], np.int32), g.input([1, 3, 2])
    for operator, gates, states in [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)]:
        weights = [g.random(1, 2 * gates, 2) for _ in range(2)]
        g.check(operator, x, *weights, None, lengths, *[state] * states, outputs=1 + states, hidden_size=2)
    g.check("ReverseSequence", x, g.op("Cast", lengths, to=TensorProto.INT64))
    g.record("empty_sequences")


def integer_widths() -> None:
    """Values that a narrower type, a float or the other signedness would change."""
    g = Graph()
    for dtype in [np.int8, np.uint16, np.uint32, np.int64, np.uint64]:
        limits = np.iinfo(dtype)
        x, y = given(g, [limits.max, limits.min + 1, limits.max - 1], dtype), given(g, [3, limits.max, 7], dtype)
        for operator in ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Less", "BitwiseXor"]:
            g.check(operator, x, y)
        g.check("Clip", x, np.array(2, dtype), np.array(limits.max - 1, dtype))
        g.check("Cast", x, to=TensorProto.INT16)
        g.check("ArgMin", g.op("BitwiseNot", x))
        g.check("Sign", x)
    g.check("BitShift", x, given(g, [63, 40, 1], np.uint64), direction="RIGHT")
    wide = given(g, [2**53 + 1, 2**53, -(2**40)], np.int64)
    for operator in ["Abs", "Neg", "ArgMax", "ReduceMax", "ReduceSum"]:
        g.check(operator, wide)
    g.check("CumSum", wide, 0)
    g.check("TopK", wide, [2], outputs=2)
    g.check("MatMul", wide, [1, 2, 3])
    g.check("Pad", wide, [1, 0], LAST)
    g.check("Pow", given(g, [3, -7], np.int64), [39, 21])
    g.check("Range", 2**60 + 1, 2**60 + 4, 2)
    g.check("ConstantOfShape", [1], value=numpy_helper.from_array(np.array([LAST])))
    g.check("ConvInteger", given(g, [[[255] * 3]], np.uint8), np.full((1, 1, 3), 255, np.uint8))
    g.record("integer_widths", model=g.gathered(TensorProto.INT64), reference=True, rtol=0, atol=0)


def wide_intermediates() -> None:
    """Results that fit their type, though a step on the way does not."""
    g = Graph()
    g.check("ReduceMean", given(g, [2**31 - 1, 2**31 - 3], np.int32))
    g.check("ReduceL2", given(g, [300_000, 400_000], np.int32))
    g.check("Range", FIRST + 5, LAST, LAST // 3)
    g.check("Range", LAST, FIRST + 5, -(LAST // 3))
    g.record("wide_intermediates", model=g.gathered(TensorProto.INT64), rtol=0, atol=0)


def omitted_inputs() -> None:
    """An input is left out before one that is given, or is an empty list."""
    g = Graph()
    x, image = g.input([2, 3]), g.input([1, 1, 2, 2])
    g.check("Clip", x, None, 0.25)
    g.check("Clip", x, None, None)
    g.check("Pad", x, [1, 2], None, [1])
    g.check("Slice", x, [1, 2], [0, 0], None, [-1, -1])
    g.check("Resize", image, None, None, [1, 1, 3, 3], mode="linear")
    g.check("Gemm", x, x, None, transA=1)
    g.check("Conv", image, g.random(2, 1, 1, 1), None)
    g.check("Dropout", x, None, np.array(False))
    g.check("Squeeze", image)
    for nothing in [None, NO_AXES]:
        g.check("ReduceMax", x, nothing)
        g.check("ReduceSumSquare", x, nothing, noop_with_empty_axes=1)
    bytes_ = given(g, [[200, 3], [7, 255]], np.uint8)
    g.check("MatMulInteger", bytes_, bytes_, None, np.array(9, np.uint8))
    g.check("DequantizeLinear", bytes_, 0.5, None)
    boxes = given(g, [[[0, 0, 1, 1], [0, 0, 1, 2], [2, 2, 3, 3]]])
    g.check("NonMaxSuppression", boxes, given(g, [[[0.5, 0.7, 0.1]]]), [3], None, floats(0.2))
    g.check("NonMaxSuppression", boxes, given(g, [[[0.5, 0.7, -0.1]]]), [LAST])
    g.record("omitted_inputs")


def scalars() -> None:
    g = Graph()
    x, vector, index = given(g, 0.75), g.input([3]), given(g, -1, np.int64)
    for reduction in REDUCTIONS:
        g.check(f"Reduce{reduction}", x)
    for operator in ["Shape", "Size", "Transpose", "Sigmoid", "Mean"]:
        g.check(operator, x)
    g.check("Flatten", x, axis=0)
    for operator in ["Expand", "Reshape", "Tile"]:
        g.check(operator, x, NO_AXES)
    g.check("ConstantOfShape", NO_AXES)
    g.check("Where", g.op("Less", x, 1.0), vector, x)
    g.check("Gather", vector, index)
    g.check("MatMul", vector, vector)
    g.check("Einsum", x, vector, equation=",i->")
    g.check("ArgMax", vector, keepdims=0)
    g.check("QuantizeLinear", x, 0.125)
    g.record("scalars")


def opset_11() -> None:
    """Axes are still attributes, Softmax and its kin flatten, and Resize takes empty lists."""
    g = Graph(11)
    x = g.input([2, 2, 3])
    for operator in ["Softmax", "LogSoftmax", "Hardmax"]:
        g.check(operator, x)
        g.check(operator, x, axis=-3)
    g.check("Hardmax", g.input([2, 0, 3]))
    g.check("ReduceSum", x, axes=[-1, 0])
    g.check("ReduceMax", x, axes=[1], keepdims=0)
    g.check("Squeeze", g.op("Unsqueeze", x, axes=[-1, 0]), axes=[-1])
    g.check("Split", x, outputs=2, axis=-1, split=[1, 2])
    g.check("Dropout", x, ratio=0.9)
    g.check("Resize", x, floats(), floats(), [2, 2, 5], coordinate_transformation_mode="tf_half_pixel_for_nn")
    g.record("opset_11")


def resize_by_the_specification() -> None:
    """ONNX Runtime gives other results for these."""
    g = Graph()
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    g.check("Resize", given(g, [[[range(14)]]]), None, None, [1, 1, 1, 64], **floor)
    ramp, keeps_size = given(g, [[[range(4)]]]), floats(1, 1, 1, 1.2)
    for mode in ["nearest", "linear", "cubic"]:
        g.check("Resize", ramp, None, keeps_size, mode=mode)
    g.record("resize_by_the_specification", reference=True)


def special_values() -> None:
    """Infinities, NaN and the extreme floats, which must reach only the results that depend on them."""
    g = Graph()
    greatest = np.finfo(np.float32).max

    def picture(sizes: Sizes) -> np.ndarray:
        pixels = g.random(1, 3, sizes["h"], 5)
        pixels[0, 0, 0, 0], pixels[0, 1, 2, 3] = np.inf, np.nan
        return pixels

    x = g.input([1, 3, "h", 5], make=picture)
    for kernel, stride, dilation in [(3, 2, 1), (1, 2, 1), (5, 3, 1), (3, 1, 2), (2, 2, 3)]:
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1, 0, 0, 1]}
        g.check("ConvTranspose", x, g.random(3, 1, kernel, kernel), g.random(3), group=3, **window)
    g.check("ConvTranspose", g.op("Unsqueeze", x, [2]), g.random(3, 2, 3, 2, 3), strides=[2, 2, 2])
    for mode in ["linear", "nearest", "cubic"]:
        g.check("GridSample", x, given(g, [[[[-3, -3], [-1, -4], [0.9, 0.9]]]]), mode=mode)
    ends = given(g, [[[[-np.inf, -np.inf]], [[greatest, -greatest]]]])
    g.check("Resize", ends, None, None, [1, 2, 1, 1], mode="linear")
    g.check("Clip", ends, 0.0)

    # Scales that the weights or the bias cannot take in.
    for value, weight, scale in [(1e-30, 1e30, 1e20), (1e30, 1e-30, 1e-20)]:
        y = g.op("Conv", given(g, [[[[value, -value]]]]), np.full((1, 1, 1, 1), weight, np.float32))
        g.check("Div", g.op("Reshape", g.op("Mul", y, scale), [-1]), given(g, [scale]))
    y = g.op("Conv", given(g, [[[[-(2.0**100)]]]]), np.ones((1, 1, 1, 1), np.float32), floats(2.0**100))
    g.check("Mul", y, 1e20)
    codes, zero = given(g, [[0, 1]], np.int8), np.array(0, np.int8)
    large, other = g.op("DequantizeLinear", codes, 1e20), g.op("DequantizeLinear", given(g, [[1], [0]], np.int8), 1e20)
    g.check("MatMul", large, other)
    g.check("QuantizeLinear", g.op("Relu", large), 1e-20, zero + 3)
    g.record("special_values", [{"h": 3}, {"h": 4}])


def open_scales() -> None:
    """The size that a scale gives is rounded in float32, whether the extent is open or fixed."""
    g = Graph()
    x = g.input([1, 1, "n"])
    for scale in [0.7, 0.9, 1.3, 1 / 3, 2.1, 0.123456]:
        g.check("Resize", x, None, floats(1, 1, scale), mode="linear")
    g.record("open_scales", [{"n": n} for n in (10, 30, 81, 90, 170)], atol=1e-4)


def open_reshape() -> None:
    """A size that is 0 copies its axis, which changes nothing where that axis is empty too."""
    g = Graph()
    x = g.input(["m", "n"])
    g.check("Reshape", x, g.op("Gather", g.op("Shape", x), [1, 1]))
    g.record("open_reshape", [{"m": 2, "n": 2}, {"m": 0, "n": 0}])


RECORDERS = [
    ties,
    overhangs,
    clamped_slices,
    negative_indices,
    negative_axes,
    empty_tensors,
    empty_sequences,
    integer_widths,
    wide_intermediates,
    omitted_inputs,
    scalars,
    opset_11,
    resize_by_the_specification,
    special_values,
    open_scales,
    open_reshape,
]
