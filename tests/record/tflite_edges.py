"""Models for the kinds of fault that many operators share. Data comes in as inputs, so that nothing is folded."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_graph import SAME, VALID, Graph, options

INT32, INT64 = np.iinfo(np.int32), np.iinfo(np.int64)


def given(g: Graph, values: object, dtype: str = "float32") -> int:
    return g.input(np.array(values, dtype))


def cast(g: Graph, x: int, dtype: str) -> None:
    g.show("CAST", [x], options("Cast", outDataType=getattr(schema.TensorType, dtype.upper())), dtype)


def ties(g: Graph) -> None:
    halves = [-2.5, -1.5, -0.5, -0.49999997, 0.49999997, 0.5, 1.5, 2.5, 3.5, 8388607.5, -8388609]
    near, far = given(g, halves), given(g, [*halves, 1e19, -1e30, np.inf])
    for name in ("ROUND", "FLOOR", "CEIL", "SIGN"):
        g.show(name, [far])
    for dtype in ("int32", "int64", "bool"):
        cast(g, near, dtype)
    cast(g, given(g, [16777217, 16777219, -16777217, INT32.max], "int32"), "float32")
    for low, high in ((-2, 5), (-1.5, 5.5), (1, 8)):
        g.show("FAKE_QUANT", [far], options("FakeQuant", min=low, max=high, numBits=3))
    g.show("BUCKETIZE", [far], options("Bucketize", boundaries=[-1.5, 0.5, 0.5, 2.5]), "int32")

    dividends = given(g, [[7], [-7], [6], [-6], [0], [1e10], [-3e38], [16777217 * 5]])
    divisors = given(g, [2, -2, 3, -0.7, 1e-30])
    g.show("FLOOR_MOD", [dividends, divisors])
    g.show("FLOOR_DIV", [given(g, [[7], [-7], [6], [-6]]), given(g, [2, -2, 3])])
    for dtype in ("int32", "int16", "int8"):
        whole = [given(g, [[7], [-7], [6], [-6], [0]], dtype), given(g, [2, -2, 3, -1], dtype)]
        for name in ("FLOOR_DIV", "FLOOR_MOD"):
            g.show(name, whole, dtype=dtype)
    g.show("MEAN", [given(g, [[1, 2], [-1, -2], [3, -4]], "int32"), g.ints(1)], options("Reducer"), "int32")

    level = given(g, [[3, 1, 3, 1], [0, -0.0, 0, -0.0], [-np.inf] * 4, [np.inf] * 4])
    for name in ("Max", "Min"):
        settings = options(f"Arg{name}", outputType=schema.TensorType.INT32)
        g.show(f"ARG_{name.upper()}", [level, g.ints(1)], settings, "int32")
    g.output(*g.node("TOPK_V2", [level, g.ints(3)], None, ["float32", "int32"]))

    image = g.random_input(1, 2, 4, 1)
    for corners, half in ((False, False), (True, False), (False, True)):
        settings = options("ResizeNearestNeighbor", alignCorners=corners, halfPixelCenters=half)
        for size in ([3, 7], [1, 2], [5, 3]):
            g.show("RESIZE_NEAREST_NEIGHBOR", [image, g.ints(size)], settings)


def overhangs(g: Graph) -> None:
    """The image is negative, so that padding with zeros would show in a maximum."""
    x = g.input(g.noise(1, 3, 5, 2) - 2)
    for padding, size, stride in ((SAME, 2, 2), (SAME, 6, 1), (SAME, 4, 3), (SAME, 1, 4), (VALID, 2, 2)):
        moves = {"padding": padding, "strideW": stride, "strideH": stride}
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
            g.show(name, [x], options("Pool2D", filterWidth=size, filterHeight=size, **moves))
        g.show("CONV_2D", [x, g.weights(2, size, size, 2), g.weights(2)], options("Conv2D", **moves))
        g.show("DEPTHWISE_CONV_2D", [x, g.weights(1, size, size, 2)], options("DepthwiseConv2D", **moves))
    wide = {"padding": SAME, "strideW": 2, "strideH": 2, "dilationWFactor": 4, "dilationHFactor": 5}
    g.show("CONV_2D", [x, g.weights(2, 2, 3, 2), g.weights(2)], options("Conv2D", **wide))
    g.show("CONV_3D", [g.random_input(1, 2, 3, 2, 1), g.weights(4, 2, 3, 1, 2)], options("Conv3D", strideD=3, **wide))
    for padding, size, shape in ((SAME, 1, [9, 13]), (SAME, 8, [7, 15]), (VALID, 2, [10, 14])):
        settings = options("TransposeConv", padding=padding, strideW=3, strideH=3)
        g.show("TRANSPOSE_CONV", [g.ints([1, *shape, 1]), g.weights(1, size, size, 2), x], settings)
    settings = options("LocalResponseNormalization", radius=5, bias=1.0, alpha=0.5, beta=0.5)
    g.show("LOCAL_RESPONSE_NORMALIZATION", [x], settings)
    for mode in (0, 1):
        margins = g.ints([[0, 0], [2 + mode] * 2, [0, 4 + mode], [0, 0]])
        g.show("MIRROR_PAD", [x, margins], options("MirrorPad", mode=mode))
    for corners, half in ((False, False), (True, False), (False, True)):
        settings = options("ResizeBilinear", alignCorners=corners, halfPixelCenters=half)
        g.show("RESIZE_BILINEAR", [g.random_input(1, 1, 2, 1), g.ints([3, 9])], settings)


def clamped_slices(g: Graph) -> None:
    x = g.random_input(5)
    ends = (INT32.min + 1, -6, -5, -1, 0, 4, 5, INT32.max)
    for step in (1, 3, -1, -2):
        bounds = [[g.ints([begin]), g.ints([end]), g.ints([step])] for begin in ends for end in ends]
        pieces = [g.op("STRIDED_SLICE", [x, *bound], options("StridedSlice")) for bound in bounds]
        g.show("CONCATENATION", pieces, options("Concatenation"))
    for begin, end in ((-9, 9), (-2, INT32.max), (INT32.min, -1), (4, 2), (7, 9)):
        bounds_at_run_time = [given(g, [begin], "int32"), given(g, [end], "int32")]
        g.show("STRIDED_SLICE", [x, *bounds_at_run_time, g.ints([1])], options("StridedSlice"))
    g.show("SLICE", [x, g.ints([5]), g.ints([-1])])
    g.show("SLICE", [x, given(g, [3], "int64"), given(g, [-1], "int64")])
    matrix, update = g.random_input(3, 4), g.random_input(2, 2)
    for starts, dtype in (([-1, 9], "int32"), ([INT32.max, INT32.min], "int32"), ([2, -3], "int64")):
        g.show("DYNAMIC_UPDATE_SLICE", [matrix, update, given(g, starts, dtype)])


def negative_indices(g: Graph) -> None:
    x, ids = g.random_input(2, 3, 4), given(g, [-1, 0, 3, -3, 2], "int32")
    for indices in (ids, given(g, [-1, 1, 2**32 + 7, -(2**32) - 1], "int64")):
        g.show("ONE_HOT", [indices, g.ints(3), g.floats(1), g.floats(0)], options("OneHot", axis=-1))
    for position in (g.ints([-2]), given(g, [-1], "int32")):
        g.show("STRIDED_SLICE", [x, position, g.ints([0]), g.ints([1])], options("StridedSlice", shrinkAxisMask=1))
    g.show("UNSORTED_SEGMENT_SUM", [x, given(g, [INT32.min, 1], "int32"), g.ints([2])])
    g.show("GATHER", [x, given(g, [[2], [0]], "int32")], options("Gather", axis=-2, batchDims=-1))
    first = g.ints(-3)
    g.show("SUM", [x, first], options("Reducer"))
    g.show("ARG_MAX", [x, first], options("ArgMax", outputType=schema.TensorType.INT32), "int32")
    g.show("EXPAND_DIMS", [x, g.ints(-4)])
    g.show("CONCATENATION", [x, x], options("Concatenation", axis=-3))
    g.show("PACK", [x, x], options("Pack", valuesCount=2, axis=-4))
    g.output(*g.node("UNPACK", [x], options("Unpack", num=2, axis=-3), ["float32"] * 2))
    g.output(*g.node("SPLIT", [first, x], options("Split", numSplits=2), ["float32"] * 2))


def empty_tensors(g: Graph) -> None:
    x, nothing = g.random_input(2, 3), g.random_input(2, 0)
    for name in ("SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        for axes in ([1], [0], [0, 1]):
            g.show(name, [nothing, g.ints(axes)], options("Reducer", keepDims=len(axes) > 1))
        g.show(name, [given(g, [[], []], "int32"), g.ints([1])], options("Reducer"), "int32")
        g.show(name, [x, g.ints([])], options("Reducer"))
    for name, infinity in (("REDUCE_MAX", -np.inf), ("REDUCE_MIN", np.inf)):
        for axes in ([1], [0, 1]):
            g.show(name, [given(g, [[infinity] * 2] * 2), g.ints(axes)], options("Reducer"))
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        g.show(name, [given(g, [[], []], "bool"), g.ints([1])], options("Reducer"), "bool")
    g.show("MEAN", [nothing, g.ints([1])], options("Reducer"))
    g.show("CUMSUM", [nothing, g.ints(1)], options("Cumsum", exclusive=True))
    g.show("CONCATENATION", [nothing, x, nothing], options("Concatenation", axis=1))
    g.show("PAD", [nothing, g.ints([[0, 0], [1, 1]])])
    g.show("TILE", [x, g.ints([0, 2])])
    g.show("GATHER", [x, given(g, [], "int32")], options("Gather"))
    g.show("RANGE", [g.ints(3), g.ints(3), g.ints(1)], dtype="int32")
    g.show("SEGMENT_SUM", [x, g.ints([0, 1])])
    for kind in ("MAX", "MIN", "PROD", "SUM"):
        operands = [given(g, [4, 5], "int32"), given(g, [1, 1], "int32"), g.ints([3])]
        g.show(f"UNSORTED_SEGMENT_{kind}", operands, dtype="int32")
    g.output(*g.node("TOPK_V2", [x, g.ints(0)], None, ["float32", "int32"]))
    g.output(*g.node("SPLIT_V", [x, g.ints([3, -1]), g.ints(1)], options("SplitV", numSplits=2), ["float32"] * 2))


def integer_widths(g: Graph) -> None:
    """The values differ only in bits that a float or a narrower integer would lose."""
    x = given(g, [2**53 + 1, -(2**53) - 1, 2**32 + 5, 5], "int64")
    y = given(g, [2**53, -(2**53), 5, 2**32 + 5], "int64")
    for name in ("Add", "Sub"):
        g.show(name.upper(), [x, y], options(name), "int64")
    g.show("MUL", [x, given(g, [3], "int64")], options("Mul"), "int64")
    for name in ("MAXIMUM", "MINIMUM", "FLOOR_MOD"):
        g.show(name, [x, y], dtype="int64")
    for name in ("EQUAL", "NOT_EQUAL", "GREATER", "LESS_EQUAL"):
        g.show(name, [x, y], dtype="bool")
    g.show("NEG", [x], dtype="int64")
    for name in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"):
        g.show(name, [y, g.ints(0)], options("Reducer"), "int64")
    g.show("REDUCE_PROD", [given(g, [2**31 + 1, -(2**30) - 1], "int64"), g.ints(0)], options("Reducer"), "int64")
    g.show("CUMSUM", [x, g.ints(0)], options("Cumsum"), "int64")
    g.output(*g.node("TOPK_V2", [given(g, [2**53, 2**53 + 1, 1], "int64"), g.ints(2)], None, ["int64", "int32"]))
    g.output(*g.node("UNIQUE", [x], options("Unique"), ["int64", "int32"]))
    g.show("WHERE", [given(g, [0, 2**32], "int64")], dtype="int64")
    g.show("PADV2", [x, g.ints([[1, 0]]), g.constant(np.array(INT64.max - 1))], dtype="int64")
    g.show("RANGE", [g.constant(np.array(value)) for value in (2**53 + 1, 2**53 + 6, 2)], dtype="int64")
    for dtype in ("int32", "int16", "int8", "uint8", "uint32", "bool"):
        cast(g, x, dtype)

    words = given(g, [INT32.max, INT32.max - 1, INT32.min + 1, 16777217], "int32")
    g.show("MEAN", [given(g, [INT32.max, INT32.max - 2], "int32"), g.ints(0)], options("Reducer"), "int32")
    g.show("DIV", [words, given(g, [3], "int32")], options("Div"), "int32")
    g.show("POW", [given(g, [3, -3, 7], "int32"), given(g, [19, 19, 11], "int32")], dtype="int32")
    g.show("SQUARED_DIFFERENCE", [given(g, [46339], "int32"), g.ints([-1])], dtype="int32")
    g.show("ARG_MIN", [words, g.ints(0)], options("ArgMin", outputType=schema.TensorType.INT64), "int64")
    for name in ("ABS", "SIGN"):
        g.show(name, [words], dtype="int32")
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32"):
        limits = np.iinfo(dtype)
        ends = given(g, [[limits.min], [limits.max]], dtype)
        g.show("RIGHT_SHIFT", [ends, given(g, [0, 1, limits.bits - 1, limits.bits, 100], dtype)], dtype=dtype)
        g.show("BITWISE_XOR", [ends, given(g, [1, limits.max], dtype)], dtype=dtype)
        cast(g, ends, "int64")
        cast(g, ends, "float32")


def extreme_floats(g: Graph) -> None:
    g.show("SOFTMAX", [given(g, [[-3e38, -3e38], [3e38, 1], [1, 2]])], options("Softmax", beta=2.0))
    for unit in (1e30, 1, 1e-30):
        spectrum = g.op("RFFT2D", [given(g, np.array([[3, 4, 0, 1]]) * unit), g.ints([1, 4])], None, "complex64")
        g.show("DIV", [g.op("COMPLEX_ABS", [spectrum]), given(g, [unit])], options("Div"))
