"""Quantized operators that few models have, scales far from 1, open sizes, and weights in blocks."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_graph import ABSENT, RELU, options
from tflite_quantized_graph import Format, Quantized


def log_softmaxes(q: Quantized) -> None:
    to = Format(q.dtype, 2.0**-4, np.iinfo(q.dtype).max)
    for shape, span in [([30, 10], 6), ([60, 2], 70), ([2, 300], 0.5), ([9, 4], 1e4), ([3, 1], 1), ([4, 5], 1e-4)]:
        q.show("LOG_SOFTMAX", [q.input(shape, q.format(span))], None, shape, to)


def sums(q: Quantized) -> None:
    for stated in (q.centered(4), Format("int8", 0.02, -128), Format("int8", 3.0, 127)):
        terms, span = [q.input([3, 5, 4], stated) for _ in range(3)], stated.scale * 255
        q.show("ADD_N", terms, None, [3, 5, 4], q.centered(8 * span))
        for axis, exclusive, reverse in [(1, False, False), (-1, True, True)]:
            settings = options("Cumsum", exclusive=exclusive, reverse=reverse)
            q.show("CUMSUM", [terms[0], q.g.ints(axis)], settings, [3, 5, 4], q.centered(10 * span))
    table = q.constant([5, 3], q.format(2))
    q.show("EMBEDDING_LOOKUP", [q.g.input(np.array([4, 0, 4], np.int32)), table], None, [3, 3], table.format)


def quotients(q: Quantized) -> None:
    for shape, activation in [([8, 30], 0), ([30], RELU)]:
        x, y = q.input([8, 30], q.centered(4)), q.input(shape, q.centered(4))
        q.g.samples[-1][q.g.samples[-1] == y.format.zero_point] += 1
        q.show("DIV", [x, y], options("Div", fusedActivationFunction=activation), x.shape, q.centered(6))


def tables(q: Quantized) -> None:
    """Functions for which only LiteRT has a kernel of this type."""
    shape = [400] if q.is_16_bit else [256]
    for span in (0.01, 8, 3000):
        x = q.input(shape, q.centered(span))
        q.show("LOG", [x], None, shape, q.centered(20))
        if q.is_16_bit:
            q.show("EXP", [x], None, shape, q.centered(30))
            for approximate in (False, True):
                q.show("GELU", [x], options("Gelu", approximate=approximate), shape, q.centered(span))
        else:
            positive = q.input(shape, Format("int8", x.format.scale, -128))
            q.show("SQRT", [positive], None, shape, q.centered(2 * span**0.5))


def inverse_roots(q: Quantized) -> None:
    for span in (0.01, 3000):
        x = q.input([400], q.centered(span))
        q.g.samples[-1] &= 0x7FFF
        q.g.samples[-1][:100] = np.arange(100)
        q.show("RSQRT", [x], None, x.shape, q.centered(300 / span**0.5))


def mixed_products(q: Quantized) -> None:
    x, narrow = q.input([2, 5, 7], q.format(4)), Format("int8", 0.01)
    q.show("BATCH_MATMUL", [x, q.input([2, 7, 3], narrow)], options("BatchMatMul"), [2, 5, 3], q.centered(20))


def comparisons(q: Quantized) -> None:
    x, y = q.input([40], q.format(4)), q.input([40], q.format(4))
    q.g.samples[-1][:20] = q.g.samples[-2][:20] ^ (np.arange(20) % 3)
    for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        q.show(name, [x, y], None, x.shape, Format("bool", 0))


def narrow_bias(q: Quantized) -> None:
    x, bias = q.input([1, 3, 3, 2], q.format(4)), q.g.constant(q.elements("int16", [2]))
    operands = [q.g.ints([1, 3, 3, 2]), q.weights([2, 2, 2, 2], 0)[0], x, bias]
    q.show("TRANSPOSE_CONV", operands, options("TransposeConv", strideW=1, strideH=1), x.shape, q.centered(20))


def columns(q: Quantized, at_once: bool) -> None:
    """BATCH_MATMUL with a scale for each column: as one operator, or as one for each column."""
    x, scales = q.input([2, 5, 7], q.centered(4)), [0.01, 0.002, 0.03]
    for shape, axis, transposed in [([7, 3], 1, False), ([2, 3, 7], 1, True)]:
        values, to = q.elements("int8", shape).astype(q.dtype), q.centered(30)
        settings, parts = options("BatchMatMul", adjY=transposed), []
        for first, last in [(0, 3)] if at_once else [(0, 1), (1, 2), (2, 3)]:
            weights = q.g.constant(values.take(range(first, last), axis))
            q.scales(weights, scales[first:last], axis=axis)
            parts.append(q.op("BATCH_MATMUL", [x, weights], settings, [2, 5, last - first], to))
        q.show("CONCATENATION", parts, options("Concatenation", axis=2), [2, 5, 3], to)


def far_scales(q: Quantized) -> None:
    """Ratios that count as 0, and ratios whose exponent is more than the bits of a word."""
    x, y = q.input([4, 16], q.centered(4)), q.input([4, 16], q.centered(4))
    q.g.samples[-1][0] = y.format.zero_point
    product = x.format.scale * y.format.scale
    for scale in (1e-35, 1e25, *(product / 0.7 / 2.0**exponent for exponent in (30, 31, 32, 33, 64))):
        to = Format(q.dtype, float(np.float32(scale)), x.format.zero_point)
        q.show("MUL", [x, y], options("Mul"), x.shape, to)
        q.show("QUANTIZE", [x], None, x.shape, to)
        q.show("MEAN", [x, q.g.ints([1])], options("Reducer"), [4], to)
        q.show("LEAKY_RELU", [x], options("LeakyRelu", alpha=0.2), x.shape, to)
        q.show("FULLY_CONNECTED", [x, q.weights([3, 16], 0)[0], ABSENT], options("FullyConnected"), [4, 3], to)
    tiny = q.input([4, 16], Format(q.dtype, 1e-35, x.format.zero_point))
    q.show("MUL", [x, tiny], options("Mul"), x.shape, tiny.format)
    q.show("MUL", [x, tiny], options("Mul"), x.shape, x.format)
    q.show("ADD", [x, tiny], options("Add"), x.shape, y.format)
    for span in () if q.is_16_bit else (1e-30, 2e-5, 5e-3):
        q.show("HARD_SWISH", [q.input([256], q.centered(span))], None, [256], x.format)


def open_sizes(q: Quantized) -> None:
    x = q.input([1, 5, 4, 3], q.centered(6))
    image = q.g.table.tensors[x.index]
    image.name, image.shapeSignature = "image", [1, -1, -1, 3]
    q.show("MEAN", [x, q.g.ints([1, 2])], options("Reducer"), [1, 3], q.centered(3))
    for size, corners, half in [([10, 8], False, True), ([7, 1], True, False), ([3, 13], False, False)]:
        settings = options("ResizeBilinear", alignCorners=corners, halfPixelCenters=half)
        q.show("RESIZE_BILINEAR", [x, q.g.ints(size)], settings, [1, *size, 3], x.format)


def blocked(q: Quantized, rows: int, depth: int, block: int, bits: int = 4) -> int:
    """Weights with a float16 scale for each block of a row."""
    g = q.g
    scales = g.constant(q.random.uniform(0.01, 0.1, [rows, depth // block]).astype(np.float16))
    index = g.shaped(g.constant(q.elements("uint8", [rows * depth * bits // 8])), [rows, depth])
    g.table.tensors[index].type = getattr(schema.TensorType, f"INT{bits}")
    g.table.tensors[index].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales, ABSENT, block),
    )
    return index


def blocks(q: Quantized) -> None:
    """The activations lie on LiteRT's 8-bit grid for a row, and on tosac's for a block. One matrix stays packed."""
    g, steps = q.g, q.elements("int8", [3, 128])
    steps = np.maximum(steps, -127)
    steps[:, :32], steps[:, 32::32] = np.where(steps[:, :32] < 0, -128, 0), 127
    x, picks = g.input((steps / 128).astype(np.float32)), g.input(np.array([4, 0, 2], np.int32))
    for weights, rows in [(blocked(q, 520, 128, 32), 520), (blocked(q, 5, 128, 64), 5)]:
        g.show("FULLY_CONNECTED", [x, weights, g.weights(rows)], options("FullyConnected"))
        g.show("EMBEDDING_LOOKUP", [picks, weights])
    g.show("EMBEDDING_LOOKUP", [picks, blocked(q, 258, 256, 128, bits=2)])


def uneven_blocks(q: Quantized) -> None:
    q.g.show("FULLY_CONNECTED", [q.g.random_input(1, 48), blocked(q, 2, 48, 32), ABSENT], options("FullyConnected"))
