"""Quantized operators, side by side: each reads the model's inputs, and its result is an output."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_graph import ABSENT, RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, options
from tflite_quantized_graph import Format, Quantized, Tensor

FLOAT, BOOL = Format("float32", 0), Format("bool", 0)


def windows(extent: int, taps: int, stride: int, padding: int, dilation: int = 1) -> int:
    return -(-(extent if padding == SAME else extent - (taps - 1) * dilation) // stride)


def layer(
    q: Quantized, x: Tensor, shape: list[int], axis: int | None, bits: int = 8, bias: str | None = None
) -> list[Tensor | int]:
    """An input, weights and a bias. The output channels are along `axis`, or `None` for one scale along the first."""
    weights, scales = q.weights(shape, None if q.dtype == "uint8" else axis, 8 if q.dtype != "int8" else bits)
    return [x, weights, q.bias(shape[axis or 0], scales * np.float32(x.format.scale), bias)]


def convolutions(q: Quantized) -> None:
    x = q.input([2, 7, 6, 6], q.format(4))
    for taps, stride, padding, dilation, depth, channels, activation, bits in [
        (3, 1, SAME, 1, 6, 19, 0, 8),
        (3, 2, SAME, 1, 3, 4, RELU6, 8),
        (2, 1, VALID, 2, 6, 5, RELU_N1_TO_1, 4),
        (1, 1, VALID, 1, 6, 35, RELU, 8),
    ]:
        window = {"padding": padding, "strideW": stride, "strideH": stride, "fusedActivationFunction": activation}
        window |= {"dilationWFactor": dilation, "dilationHFactor": dilation}
        size = [2, *(windows(extent, taps, stride, padding, dilation) for extent in (7, 6))]
        operands = layer(q, x, [channels, taps, taps, depth], 0, bits, "int32" if stride == 2 else None)
        q.show("CONV_2D", operands, options("Conv2D", **window), [*size, channels], q.centered(12 * taps))
        copies = taps - 1 or 3
        settings = options("DepthwiseConv2D", depthMultiplier=copies, **window)
        operands = layer(q, x, [1, taps, taps, 6 * copies], 3, bits)
        q.show("DEPTHWISE_CONV_2D", operands, settings, [*size, 6 * copies], q.centered(8 * taps))
    for padding, shape in [(SAME, [2, 14, 12, 3]), (VALID, [2, 15, 13, 3])]:
        _, weights, bias = layer(q, x, [3, 3, 3, 6], 0)
        settings = options("TransposeConv", padding=padding, strideW=2, strideH=2)
        q.show("TRANSPOSE_CONV", [q.g.ints(shape), weights, x, bias], settings, shape, q.centered(30))


def products(q: Quantized) -> None:
    x = q.input([3, 41], q.format(4))
    for units, axis, bits, activation in [(21, None, 8, 0), (9, 0, 8, RELU), (5, None, 4, 0)]:
        settings = options("FullyConnected", fusedActivationFunction=activation)
        q.show("FULLY_CONNECTED", layer(q, x, [units, 41], axis, bits), settings, [3, units], q.centered(40))
    deep = q.input([1, 1500], q.centered(4))
    operands = [*layer(q, deep, [4, 1500], None)[:2], ABSENT]
    q.show("FULLY_CONNECTED", operands, options("FullyConnected"), [1, 4], q.centered(200))
    if q.dtype != "uint8":
        left, right = q.input([2, 5, 7], q.format(4)), q.input([2, 7, 5], q.centered(4))
        q.show("BATCH_MATMUL", [left, right], options("BatchMatMul"), [2, 5, 5], q.centered(40))
        q.show("BATCH_MATMUL", [left, right], options("BatchMatMul", adjX=True, adjY=True), [2, 7, 7], q.centered(40))
        operands = [left, q.constant([7, 3], q.centered(2))]
        q.show("BATCH_MATMUL", operands, options("BatchMatMul"), [2, 5, 3], q.centered(20))


def extreme_sums(q: Quantized) -> None:
    """Products that are all at their greatest, biases near the end of 32 bits, and scales from 2^-31 to over 1."""
    x = q.input([4, 1, 1, 64], Format("int8", 1.0, 127))
    q.g.samples[-1][:2] = np.array([-128, 127]).reshape(2, 1, 1, 1)
    huge = 2**31 - 64 * 255 * 127 - 1
    for scales, biases in [
        ([2.0**-15, 1.1 * 2.0**-14, 0.7 * 2.0**-13, 2.0**-16], [0, 0, 0, 0]),
        ([2.0**-25, 1.3 * 2.0**-25, 1.9 * 2.0**-31, 2.0**-40], [huge, -huge, huge, -huge]),
        ([0.25, 0.5, 1.0, 3.7], [-6, 7, -9, 11]),
    ]:
        weights = q.g.constant(np.repeat(np.array([127, -127, 127, -127], np.int8), 64).reshape(4, 1, 1, 64))
        q.scales(weights, scales)
        settings = options("Conv2D", strideW=1, strideH=1)
        q.show("CONV_2D", [x, weights, q.g.ints(biases)], settings, [4, 1, 1, 4], Format("int8", 1.0, -3))


def ties(q: Quantized) -> None:
    """Large sums on both sides of a tie, which show how precisely a kernel works out its multiplier."""
    units, middle = 64, 128 * (q.dtype == "uint8")
    for sign in (1, -1):
        x, weights = q.input([1, 1, 1, 1], q.format(1)), q.constant([units, 1, 1, 1], Format(q.dtype, 0.0123, middle))
        q.model.table.buffers[-1].data = np.full(units, middle, np.uint8)
        matrix = q.describe(q.g.constant(np.full([units, 1], middle, q.dtype)), [units, 1], weights.format)
        product = x.format.scale * float(np.float32(0.0123))
        to = Format(q.dtype, float(np.float32(product * 1.1e7)), middle)
        bias = q.g.ints(sign * (round(100.5 * to.scale / product) + 3 * np.arange(-units // 2, units // 2)))
        q.scales(bias, [product])
        q.show("FULLY_CONNECTED", [x, matrix, bias], options("FullyConnected"), [1, units], to)
        q.show("CONV_2D", [x, weights, bias], options("Conv2D", strideW=1, strideH=1), [1, 1, 1, units], to)


def arithmetic(q: Quantized) -> None:
    x = q.input([4, 9, 19], q.format(8))
    for shape, span, activation in [([4, 9, 19], 8, 0), ([19], 1, RELU6), ([4, 1, 1], 30, RELU)]:
        y = q.input(shape, q.format(span))
        for name, result in [("Add", 8 + span), ("Sub", 8 + span), ("Mul", 8 * span)]:
            settings = options(name, fusedActivationFunction=activation)
            q.show(name.upper(), [x, y], settings, x.shape, q.centered(2 * result))
        if q.dtype != "uint8":
            q.show("SQUARED_DIFFERENCE", [x, y], None, x.shape, q.centered(2 * (8 + span) ** 2))
    # Scales that are powers of two make many ties.
    even = Format(q.dtype, 2.0**-4, q.centered(1).zero_point)
    pair = [q.input(x.shape, even), q.input(x.shape, even)]
    q.show("ADD", pair, options("Add"), x.shape, Format(q.dtype, 2.0**-3, even.zero_point))
    q.show("MAXIMUM", pair, None, x.shape, even)
    if not q.is_16_bit:
        for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
            q.show(name, [pair[0], q.constant([19], q.centered(8))], None, x.shape, BOOL)


def activations(q: Quantized) -> None:
    shape = [1, 8, 8, 12] if q.is_16_bit else [1, 8, 8, 4]
    logistic, tanh = {
        "int8": (Format("int8", 2.0**-8, -128), Format("int8", 2.0**-7)),
        "uint8": (Format("uint8", 2.0**-8), Format("uint8", 2.0**-7, 128)),
        "int16": (Format("int16", 2.0**-15), Format("int16", 2.0**-15)),
    }[q.dtype]
    for stated in (q.centered(7), q.format(40), Format(q.dtype, 2.0**-12 if q.is_16_bit else 2.0**-7)):
        x = q.input(shape, stated)
        span = stated.scale * (65535 if q.is_16_bit else 255)
        q.show("LOGISTIC", [x], None, shape, logistic)
        q.show("TANH", [x], None, shape, tanh)
        q.show("RELU", [x], None, shape, q.format(span))
        q.show("RELU6", [x], None, shape, stated)
        q.show("LEAKY_RELU", [x], options("LeakyRelu", alpha=q.random.uniform(-0.5, 1)), shape, q.centered(span))
        slopes = q.constant([1, 1, shape[3]], q.format(2, "int8" if q.is_16_bit else None))
        q.show("PRELU", [x, slopes], None, shape, q.centered(2 * span))
        if not q.is_16_bit:
            q.show("HARD_SWISH", [x], None, shape, q.centered(span))
        if q.dtype != "uint8":
            q.show("ABS", [x], None, shape, q.centered(2 * span))
        if q.dtype == "int8":
            q.show("ELU", [x], None, shape, q.centered(span))
    if q.dtype == "int8":
        q.show("RSQRT", [q.input(shape, Format("int8", 0.03, -128))], None, shape, Format("int8", 0.02, -128))


def functions(q: Quantized) -> None:
    """Those that only LiteRT has, and one that TensorFlow Lite Micro pads with an unset value."""
    x = q.input([1, 8, 8, 4], q.centered(8))
    q.show("SPACE_TO_BATCH_ND", [x, q.g.ints([2, 2]), q.g.ints([[1, 1], [0, 2]])], None, [4, 5, 5, 4], x.format)
    q.show("RELU_N1_TO_1", [x], None, x.shape, q.centered(3))
    q.show("RELU_0_TO_1", [x], None, x.shape, q.centered(3))
    q.show("EXP", [x], None, x.shape, q.centered(30))
    for approximate in (False, True):
        q.show("GELU", [x], options("Gelu", approximate=approximate), x.shape, q.centered(8))


def reductions(q: Quantized) -> None:
    x = q.input([2, 7, 6, 9], q.format(6))
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        for height, width, stride, padding, activation in [(3, 2, 2, SAME, RELU6), (7, 6, 1, VALID, 0)]:
            settings = options("Pool2D", padding=padding, strideW=stride, strideH=stride, filterHeight=height)
            settings.filterWidth, settings.fusedActivationFunction = width, activation
            shape = [2, windows(7, height, stride, padding), windows(6, width, stride, padding), 9]
            q.show(name, [x], settings, shape, x.format)
    for axes, shape, to in [
        ([1, 2], [2, 9], x.format),
        ([3], [2, 7, 6], q.centered(9)),
        ([0], [7, 6, 9], q.centered(9)),
    ]:
        q.show("MEAN", [x, q.g.ints(axes)], options("Reducer"), shape, to)
    q.show("SUM", [x, q.g.ints([2])], options("Reducer", keepDims=True), [2, 7, 1, 9], q.centered(70))
    if not q.is_16_bit:
        q.show("REDUCE_MAX", [x, q.g.ints([1])], options("Reducer"), [2, 6, 9], x.format)
        q.show(
            "L2_NORMALIZATION", [x], options("L2Norm"), x.shape, Format(q.dtype, 2.0**-7, 128 * (q.dtype == "uint8"))
        )
    to = Format(q.dtype, 2.0**-15) if q.is_16_bit else Format(q.dtype, 2.0**-8, np.iinfo(q.dtype).min)
    for shape, span, beta in [([30, 10], 6, 1.0), ([40, 2], 70, 1.0), ([2, 300], 30, 0.7)]:
        q.show("SOFTMAX", [q.input(shape, q.format(span))], options("Softmax", beta=beta), shape, to)
    if q.dtype == "int8":
        q.show("SOFTMAX", [x], options("Softmax", beta=1.0), x.shape, Format("int16", 2.0**-16, -32768))


def resizes(q: Quantized) -> None:
    x = q.input([1, 5, 4, 3], q.format(6))
    for size, corners, half in [([10, 8], False, True), ([7, 9], True, False), ([3, 13], False, False)]:
        for name, kind in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]:
            settings = options(kind, alignCorners=corners, halfPixelCenters=half)
            q.show(name, [x, q.g.ints(size)], settings, [1, *size, 3], x.format)


def conversions(q: Quantized) -> None:
    x = q.input([1, 8, 8, 4], q.centered(6))
    q.show("DEQUANTIZE", [x], None, x.shape, FLOAT)
    ties = q.g.input(np.concatenate([np.arange(-20, 20) / 8, q.g.noise(60) * 4, [1e4, -1e4]]).astype(np.float32))
    for to in (q.centered(6), Format(q.dtype, 0.25, x.format.zero_point)):
        q.show("QUANTIZE", [ties], None, [102], to)
    for dtype in {"int8": ["int8", "uint8", "int16"], "uint8": ["int8", "uint8"], "int16": ["int8", "int16"]}[q.dtype]:
        q.show("QUANTIZE", [x], None, x.shape, q.format(9, dtype))
    q.show("QUANTIZE", [x], None, x.shape, Format(q.dtype, x.format.scale, 0 if q.is_16_bit else 5))
    q.show("PAD", [x, q.g.ints([[0, 0], [1, 2], [0, 1], [0, 0]])], None, [1, 11, 9, 4], x.format)
    q.show("TRANSPOSE", [x, q.g.ints([0, 3, 1, 2])], None, [1, 4, 8, 8], x.format)
    other = q.input([1, 8, 8, 4], q.format(9) if q.dtype == "uint8" else x.format)
    q.show("CONCATENATION", [x, other], options("Concatenation", axis=3), [1, 8, 8, 8], x.format)


def lstm(q: Quantized, time_major: bool, cell_scale: float, clip: float) -> None:
    batch, units, depth = 2, 5, 7
    lead = [3, batch] if time_major else [batch, 3]
    x, hidden = q.input([*lead, depth], q.centered(4)), q.centered(2)
    weights = [q.weights([units, width]) for width in [depth] * 4 + [units] * 4]
    biases = [q.bias(units, scales * np.float32(x.format.scale)) for _, scales in weights[:4]]
    states = [q.variable([batch, units], hidden), q.variable([batch, units], Format("int16", cell_scale))]
    operands = [x, *(index for index, _ in weights), *[ABSENT] * 3, *biases, ABSENT, ABSENT, *states, *[ABSENT] * 4]
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=clip, timeMajor=time_major)
    q.show("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, settings, [*lead, units], hidden)


def recurrent(q: Quantized) -> None:
    lstm(q, time_major=False, cell_scale=2.0**-11, clip=0.0)
    lstm(q, time_major=True, cell_scale=2.0**-14, clip=0.8)
    for dtype in ("int16", "int8") if q.dtype == "int8" else ():
        x, state = q.input([2, 9], q.format(4)), q.variable([2, 6 * 4], q.format(40, dtype))
        times = q.constant([6, 4], Format(dtype, q.format(1, dtype).scale / (1 + (dtype == "int16"))))
        bias = q.bias(3, np.array([state.format.scale * times.format.scale], np.float32))
        settings = options("SVDF", rank=2, fusedActivationFunction=RELU)
        q.show("SVDF", [x, q.weights([6, 9])[0], times, bias, state], settings, [2, 3], q.centered(30))


def hybrid(q: Quantized) -> None:
    """Floats with narrow weights. One matrix is too large to be widened at compile time, and one is sparse."""
    g, image = q.g, q.g.random_input(1, 5, 5, 4)
    settings = options("Conv2D", strideW=1, strideH=1)
    g.show("CONV_2D", [image, q.weights([3, 3, 3, 4], 0)[0], g.weights(3)], settings)
    settings = options("DepthwiseConv2D", strideW=1, strideH=1, depthMultiplier=1)
    g.show("DEPTHWISE_CONV_2D", [image, q.weights([1, 3, 3, 4], 3)[0], g.weights(4)], settings)
    g.show("FULLY_CONNECTED", [image, q.weights([660, 100], bits=4)[0], g.weights(660)], options("FullyConnected"))
    g.show("EMBEDDING_LOOKUP", [g.input(np.array([2, 0], np.int32)), q.weights([3, 4], 0)[0]])
    g.show("DEQUANTIZE", [q.weights([3, 4], 1)[0]])
    sparse = g.constant(np.array([5, -7, 100], np.int8))
    columns = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR)
    columns.arraySegmentsType = columns.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    columns.arraySegments, columns.arrayIndices = schema.Int32VectorT([0, 2, 3]), schema.Int32VectorT([0, 3, 1])
    g.table.tensors[sparse].sparsity = schema.SparsityParametersT(
        [0, 1], [], [schema.DimensionMetadataT(0, 2), columns]
    )
    stated = Format("int8", 0.01)
    g.show("DEQUANTIZE", [q.op("DENSIFY", [q.describe(sparse, [2, 4], stated)], None, [2, 4], stated).index])
