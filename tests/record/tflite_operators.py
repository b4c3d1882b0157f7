"""Models that cover TFLite's stateless operators and their options, with many operators in each."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_graph import ABSENT, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Graph, options


def elementwise(g: Graph) -> None:
    x, y = g.input(8 * g.noise(2, 5)), g.random_input(5)
    for name in ("ABS", "CEIL", "COS", "EXP", "FLOOR", "NEG", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE"):
        g.show(name, [x])
    for name in ("ELU", "HARD_SWISH", "LOGISTIC", "TANH", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"):
        g.show(name, [x])
    magnitude = g.op("ABS", [x])
    for name in ("LOG", "RSQRT", "SQRT"):
        g.show(name, [magnitude])
    g.show("ROUND", [g.input(np.array([-2.5, -0.5, 0.5, 1.5, 2.4, 2.6], np.float32))])
    g.show("POW", [magnitude, y])
    g.show("POW", [x, g.floats(3)])
    g.show("LEAKY_RELU", [x], options("LeakyRelu", alpha=0.3))
    for approximate in (False, True):
        g.show("GELU", [x], options("Gelu", approximate=approximate))
    for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE"):
        g.show(name, [x, y])
    for name, activation in (("Add", RELU), ("Sub", RELU6), ("Mul", RELU_N1_TO_1), ("Div", 0)):
        g.show(name.upper(), [x, y], options(name, fusedActivationFunction=activation))
    g.show("ADD_N", [x, magnitude, x])
    g.show("BUCKETIZE", [x], options("Bucketize", boundaries=[-3.0, 0.0, 4.0]), "int32")
    for dtype in ("int32", "int64", "bool", "float16"):
        g.show("CAST", [x], options("Cast", outDataType=getattr(schema.TensorType, dtype.upper())), dtype)


def integers(g: Graph) -> None:
    x, y = g.input(np.array([[7, -7, 0], [2, 9, -4]], np.int32)), g.input(np.array([2, -3, -4], np.int32))
    for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "BITWISE_XOR", "RIGHT_SHIFT"):
        g.show(name, [x, y], dtype="int32")
    g.show("DIV", [x, y], options("Div"), "int32")
    g.show("ADD", [x, y], options("Add", fusedActivationFunction=RELU6), "int32")
    g.show("POW", [x, g.ints(3)], dtype="int32")
    g.show("MEAN", [x, g.ints(0)], options("Reducer"), "int32")
    g.show("CAST", [g.input(np.array([0, 128, 255], np.uint8))])
    for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        g.show(name, [x, y], dtype="bool")
    above, rows = g.op("GREATER", [x, y], dtype="bool"), g.input(np.array([False, True]))
    columns = g.input(np.array([True, False, True]))
    g.show("LOGICAL_AND", [above, columns], dtype="bool")
    g.show("LOGICAL_OR", [above, g.op("LOGICAL_NOT", [columns], dtype="bool")], dtype="bool")
    g.show("SELECT", [rows, x, g.op("NEG", [x], dtype="int32")], dtype="int32")
    g.show("SELECT_V2", [columns, x, y], dtype="int32")
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        g.show(name, [above, g.ints(0)], options("Reducer"), "bool")


def convolutions(g: Graph) -> None:
    x = g.random_input(2, 6, 7, 4)
    strided = {"padding": SAME, "strideW": 3, "strideH": 2, "fusedActivationFunction": RELU6}
    dilated = {"strideW": 1, "strideH": 1, "dilationWFactor": 2, "dilationHFactor": 3}
    g.show("CONV_2D", [x, g.weights(3, 3, 2, 4), g.weights(3)], options("Conv2D", **strided))
    g.show("CONV_2D", [x, g.weights(6, 2, 3, 2), g.weights(6)], options("Conv2D", padding=VALID, **dilated))
    half = g.op("DEQUANTIZE", [g.constant(g.noise(2, 2, 2, 4).astype(np.float16))])
    g.show("CONV_2D", [x, half, g.weights(2)], options("Conv2D", padding=SAME, **dilated))
    g.show("DEPTHWISE_CONV_2D", [x, g.weights(1, 3, 3, 8), g.weights(8)], options("DepthwiseConv2D", **strided))
    g.show("DEPTHWISE_CONV_2D", [x, g.weights(1, 2, 2, 4)], options("DepthwiseConv2D", padding=VALID, **dilated))

    small = g.random_input(1, 3, 2, 2)
    for padding, height, width in ((SAME, 6, 6), (SAME, 5, 4), (VALID, 7, 7), (VALID, 8, 9)):
        settings = options("TransposeConv", **strided | {"padding": padding})
        g.show("TRANSPOSE_CONV", [g.ints([1, height, width, 3]), g.weights(3, 3, 4, 2), small, g.weights(3)], settings)
    volume = g.random_input(1, 3, 4, 5, 2)
    settings = options("Conv3D", strideD=1, dilationDFactor=2, **strided)
    g.show("CONV_3D", [volume, g.weights(2, 3, 2, 2, 3), g.weights(3)], settings)
    settings = options("Conv3D", padding=SAME, strideD=2, strideH=1, strideW=1, dilationHFactor=2)
    g.show("CONV_3D_TRANSPOSE", [g.ints([1, 6, 4, 5, 1]), g.weights(3, 2, 2, 1, 2), volume, g.weights(1)], settings)


def mediapipe(g: Graph) -> None:
    x = g.random_input(1, 4, 3, 2)
    for padding, kernel, shape in ((SAME, 2, (8, 6)), (SAME, 4, (8, 6)), (VALID, 3, (9, 7))):
        operands = [x, g.weights(3, kernel, kernel, 2), g.weights(3)]
        result = g.op("Convolution2DTransposeBias", operands, struct.pack("<3i", padding + 1, 2, 2))
        g.output(g.shaped(result, (1, *shape, 3)))


def sparse_weights(g: Graph) -> int:
    """A 4x6 matrix with three 2x3 blocks."""
    values = g.weights(18)
    tensor = g.table.tensors[g.shaped(values, (4, 6))]
    segments, indices = schema.Int32VectorT([0, 1, 3]), schema.Uint8VectorT([1, 0, 1])
    levels = [schema.DimensionMetadataT(0, 2), schema.DimensionMetadataT(1, 0, 1, segments, 3, indices)]
    levels += [schema.DimensionMetadataT(0, 2), schema.DimensionMetadataT(0, 3)]
    tensor.sparsity = schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)
    return g.op("DENSIFY", [values])


def products(g: Graph) -> None:
    x = g.random_input(2, 3, 4)
    settings = options("FullyConnected", keepNumDims=True, fusedActivationFunction=RELU)
    g.show("FULLY_CONNECTED", [x, g.weights(5, 4), g.weights(5)], settings)
    g.show("FULLY_CONNECTED", [x, g.weights(5, 12), ABSENT], options("FullyConnected"))
    g.show("FULLY_CONNECTED", [x, sparse_weights(g), g.weights(4)], options("FullyConnected"))
    g.show("BATCH_MATMUL", [x, g.weights(4, 2)], options("BatchMatMul"))
    g.show("BATCH_MATMUL", [x, g.random_input(2, 1, 5, 3)], options("BatchMatMul", adjX=True, adjY=True))
    for lengths in ([1, 8], [4, 2], [1, 128]):
        spectrum = g.op("RFFT2D", [x, g.ints(lengths)], dtype="complex64")
        spectrum = g.op("RESHAPE", [spectrum, g.ints([2, -1])], dtype="complex64")
        for name in ("REAL", "IMAG", "COMPLEX_ABS"):
            g.show(name, [spectrum])


def images(g: Graph) -> None:
    x = g.random_input(1, 4, 6, 2)
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        for padding, activation in ((SAME, 0), (VALID, RELU)):
            window = {"strideW": 2, "strideH": 1, "filterWidth": 3, "filterHeight": 2}
            g.show(name, [x], options("Pool2D", padding=padding, fusedActivationFunction=activation, **window))
    for corners, half in ((False, False), (True, False), (False, True)):
        for size in ([7, 4], [1, 12]):
            placing = {"alignCorners": corners, "halfPixelCenters": half}
            g.show("RESIZE_BILINEAR", [x, g.ints(size)], options("ResizeBilinear", **placing))
            g.show("RESIZE_NEAREST_NEIGHBOR", [x, g.ints(size)], options("ResizeNearestNeighbor", **placing))
    # Here float32 puts output 41 in the first pixel, and exact arithmetic in the second.
    g.show("RESIZE_NEAREST_NEIGHBOR", [g.random_input(1, 1, 2, 1), g.ints([1, 82])], options("ResizeNearestNeighbor"))
    g.show("SPACE_TO_DEPTH", [x], options("SpaceToDepth", blockSize=2))
    g.show("DEPTH_TO_SPACE", [g.random_input(1, 2, 1, 8)], options("DepthToSpace", blockSize=2))
    batches = g.op("SPACE_TO_BATCH_ND", [x, g.ints([2, 3]), g.ints([[1, 1], [2, 1]])])
    g.output(batches)
    g.show("BATCH_TO_SPACE_ND", [batches, g.ints([3, 2]), g.ints([[0, 2], [1, 0]])])
    g.show("SPACE_TO_BATCH_ND", [g.random_input(2, 3, 2), g.ints([2]), g.ints([[0, 1]])])


def reductions(g: Graph) -> None:
    x = g.random_input(2, 3, 2, 5)
    for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
        g.show(name, [x, g.ints([1, -1, 3])], options("Reducer", keepDims=name != "SUM"))
    g.show("ARG_MAX", [x, g.ints(1)], options("ArgMax", outputType=schema.TensorType.INT64), "int64")
    g.show("ARG_MIN", [x, g.ints([-1])], options("ArgMin", outputType=schema.TensorType.INT32), "int32")
    for exclusive, reverse in ((False, False), (True, False), (True, True)):
        g.show("CUMSUM", [x, g.ints(-3)], options("Cumsum", exclusive=exclusive, reverse=reverse))
    g.show("SOFTMAX", [x], options("Softmax", beta=2.5))
    g.show("LOG_SOFTMAX", [x])
    g.show("L2_NORMALIZATION", [x], options("L2Norm"))
    g.show("L2_NORMALIZATION", [g.input(np.zeros((1, 3), np.float32))], options("L2Norm"))
    settings = options("LocalResponseNormalization", radius=1, bias=0.5, alpha=0.7, beta=0.75)
    g.show("LOCAL_RESPONSE_NORMALIZATION", [x], settings)


def shapes(g: Graph) -> None:
    x = g.random_input(2, 1, 3)
    shape = g.op("SHAPE", [x], options("Shape", outType=schema.TensorType.INT32), "int32")
    g.show("RANK", [x], dtype="int32")
    g.show("RESHAPE", [x], options("Reshape", newShape=[3, -1]))
    g.show("RESHAPE", [x, g.op("REVERSE_V2", [shape, g.ints([0])], dtype="int32")])
    g.show("SQUEEZE", [x], options("Squeeze"))
    g.show("SQUEEZE", [g.op("EXPAND_DIMS", [x, g.ints(-1)])], options("Squeeze", squeezeDims=[-3]))
    g.show("TRANSPOSE", [x, g.ints([2, 0, -2])])
    g.show("TILE", [x, g.ints([2, 3, 1])])
    g.show("BROADCAST_TO", [x, g.op("BROADCAST_ARGS", [shape, g.ints([2, 1, 4, 1])], dtype="int32")])
    g.show("FILL", [shape, g.random_input()])
    g.show("RANGE", [g.ints(9), g.ints(-2), g.ints(-3)], dtype="int32")
    g.show("RANGE", [g.floats(0.5), g.floats(2), g.floats(0.4)])
    g.show("CONCATENATION", [x, g.weights(2, 2, 3), x], options("Concatenation", axis=-2))
    g.show("PACK", [x, g.weights(2, 1, 3)], options("Pack", valuesCount=2, axis=-2))
    g.output(*g.node("UNPACK", [x], options("Unpack", num=3, axis=-1), ["float32"] * 3))
    g.output(*g.node("SPLIT", [g.ints(0), x], options("Split", numSplits=2), ["float32"] * 2))
    g.output(*g.node("SPLIT_V", [x, g.ints([-1, 1]), g.ints(-1)], options("SplitV", numSplits=2), ["float32"] * 2))
    margins = g.ints([[1, 0], [0, 0], [2, 1]])
    g.show("PAD", [x, margins])
    g.show("PADV2", [x, margins, g.floats(1.5)])
    g.show("PADV2", [x, margins, g.random_input(1)])
    for mode in (0, 1):
        g.show("MIRROR_PAD", [x, margins], options("MirrorPad", mode=mode))


def slices(g: Graph) -> None:
    x = g.random_input(3, 4, 5)

    def strided(begin: int, end: int, steps: list[int], **masks: int) -> int:
        return g.op("STRIDED_SLICE", [x, begin, end, g.ints(steps)], options("StridedSlice", **masks))

    g.show("SLICE", [x, g.ints([1, 0, 2]), g.ints([2, -1, 1])])
    g.output(strided(g.ints([-2, 3, 0]), g.ints([9, 0, 0]), [1, -2, 2], endMask=4))
    g.output(strided(g.ints([1, -1]), g.ints([0, 0]), [-1, 1], beginMask=1, endMask=1, shrinkAxisMask=2))
    g.output(strided(g.ints([0, 0, 0, 1]), g.ints([0, 0, 0, 3]), [1] * 4, ellipsisMask=2, newAxisMask=5))
    g.output(strided(g.ints([1, 1, 4]), g.ints([1, 3, -3]), [1, 2, -1], offset=True))
    begin, end = g.input(np.array([1, 0, 2], np.int32)), g.input(np.array([2, -1, 3], np.int32))
    g.show("SLICE", [x, begin, g.ints([2, 4, 2])])
    g.show("SLICE", [x, begin, end])
    g.output(strided(begin, end, [1, 1, 1], shrinkAxisMask=1))
    g.show("DYNAMIC_UPDATE_SLICE", [x, g.random_input(2, 3, 5), end])


def indexing(g: Graph) -> None:
    x, ids = g.random_input(3, 4, 2), g.input(np.array([2, 0, 2], np.int32))
    pairs = g.input(np.array([[2, 3], [0, 1], [2, 3]], np.int32))
    g.show("GATHER", [x, pairs], options("Gather", axis=-2))
    g.show("GATHER", [x, pairs], options("Gather", axis=1, batchDims=1))
    g.show("GATHER", [x, g.constant(np.array(1, np.int64))], options("Gather", axis=2))
    g.show("GATHER_ND", [x, pairs])
    g.show("EMBEDDING_LOOKUP", [ids, x])
    g.show("SCATTER_ND", [pairs, g.random_input(3, 2), g.ints([3, 4, 2])])
    g.show("SPARSE_TO_DENSE", [pairs, g.ints([3, 4]), g.random_input(3), g.floats(9)], options("SparseToDense"))
    g.show("SPARSE_TO_DENSE", [ids, g.ints([4]), g.floats(1), g.floats(0)], options("SparseToDense"))
    for axis in (-1, 1):
        g.show("ONE_HOT", [pairs, g.ints(3), g.floats(2), g.floats(-1)], options("OneHot", axis=axis))
    g.show("MATRIX_DIAG", [x])
    g.show("MATRIX_SET_DIAG", [x, g.random_input(3, 2)])
    g.show("REVERSE_SEQUENCE", [x, g.input(np.array([4, 1, 3], np.int32))], options("ReverseSequence", seqDim=1))
    g.show("SEGMENT_SUM", [x, g.ints([0, 1, 1])])
    some_ids = g.input(np.array([2, -1, 2], np.int32))
    for kind in ("MAX", "MIN", "PROD", "SUM"):
        g.show(f"UNSORTED_SEGMENT_{kind}", [x, some_ids, g.ints([3])])


def data_dependent(g: Graph) -> None:
    ties = g.input(np.array([[1, 5, 0, 5, 2], [0, 0, 3, 3, 3]], np.float32))
    for k in (g.ints(3), g.input(np.array(2, np.int32))):
        g.output(*g.node("TOPK_V2", [ties, k], None, ["float32", "int32"]))
    g.show("WHERE", [ties], dtype="int64")
    g.show("WHERE", [g.op("GREATER", [ties, g.floats(9)], dtype="bool")], dtype="int64")
    g.output(*g.node("UNIQUE", [g.op("RESHAPE", [ties, g.ints([-1])])], options("Unique"), ["float32", "int32"]))
    g.show("SEGMENT_SUM", [g.random_input(4, 2), g.input(np.array([0, 0, 1, 2], np.int32))])
