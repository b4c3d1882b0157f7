"""Cases for the quantized operators. Integer results must match bit for bit.

Record them on a processor with VNNI or on Arm: with AVX2 alone, ONNX Runtime saturates sums of u8 times i8.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from onnx_graph import MICROSOFT, Graph, Sizes, floats

U8, I8 = np.uint8, np.int8
INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(code) for code in (TensorProto.INT4, TensorProto.UINT4))
Operands = list[Any]


def integers(g: Graph, dtype: Any, *shape: int) -> np.ndarray:
    """Random values, of which a fifth are at the ends of the type's range."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    margin = (high - low) // 8
    return np.asarray(np.clip(g.rng.integers(low - margin, high + margin + 1, shape), low, high), dtype)


def integer_input(g: Graph, dtype: Any, *shape: int | str) -> str:
    return g.input(
        shape, dtype, lambda sizes: integers(g, dtype, *[sizes[n] if isinstance(n, str) else n for n in shape])
    )


def scales(g: Graph, typical: float, *shape: int) -> np.ndarray:
    return np.asarray(g.rng.uniform(0.5 * typical, 1.5 * typical, shape), np.float32)


def grid(g: Graph, dtype: Any, typical: float, *shape: int) -> Operands:
    """A scale and a zero point."""
    return [scales(g, typical, *shape), integers(g, dtype, *shape)]


def centred(g: Graph, dtype: Any, typical: float) -> Operands:
    """A grid on which few results saturate."""
    return [scales(g, typical), np.array(np.iinfo(dtype).min + g.rng.integers(100, 156), dtype)]


def record_exactly(g: Graph, name: str, sizes: Sequence[Sizes] = ({},)) -> None:
    g.record(name, sizes, g.gathered(TensorProto.INT32))


def quantize() -> None:
    g = Graph()
    x = g.op("Mul", g.input([2, "n", 6]), 40.0)
    edges = g.input([12], make=lambda _: [-1e30, 1e30, -0.25, 0.25, 0.75, 1.25, -0.75, 63.25, 63.75, 127.75, -64.25, 0])
    for dtype in (U8, I8, np.uint16, np.int16):
        for zero_point in (0, 3):
            g.check("QuantizeLinear", edges, 0.5, np.array(zero_point, dtype))
        g.check("QuantizeLinear", x, *grid(g, dtype, 0.3, 6), axis=-1)
    g.check("QuantizeLinear", x, 0.2)
    g.check("QuantizeLinear", g.input([2, 5]), *grid(g, I8, 0.01, 2, 3), axis=1, block_size=2)
    g.check(f"{MICROSOFT}.QuantizeLinear", x, *grid(g, U8, 0.3))
    for dtype in (INT4, UINT4):
        g.check("QuantizeLinear", x, scales(g, 4, 2), np.array([1, 6], dtype), axis=0)
    for source in (x, g.op("Abs", x), g.op("Neg", g.op("Abs", x)), g.op("Mul", x, 0.0)):
        g.results += g.many(3, "DynamicQuantizeLinear", source)[::2]
    record_exactly(g, "quantize", [{"n": 3}, {"n": 7}])


def integer_products() -> None:
    g = Graph()
    for left, right in [(U8, I8), (U8, U8), (I8, I8)]:
        a, late, weights = integer_input(g, left, 2, "n", 19), integer_input(g, left), integers(g, right, 19, 5)
        g.check("MatMulInteger", a, weights, late, integers(g, right, 5))
        g.check("MatMulInteger", a, integer_input(g, right, 2, 19, 3), integers(g, left), integers(g, right))
        g.check("QLinearMatMul", a, *grid(g, left, 0.1), weights, *grid(g, right, 0.01, 5), *centred(g, left, 2))
        image, filters = integer_input(g, left, 1, 4, 5, 6), integers(g, right, 6, 4, 3, 3)
        x = [image, *grid(g, left, 0.1)]
        w = [filters, scales(g, 0.01, 6), np.full(6, 3 * (right is U8), right)]
        bias = g.rng.integers(-50000, 50000, 6, np.int32)
        g.check("QLinearConv", *x, *w, *centred(g, left, 2), bias, pads=[1, 0, 2, 1], strides=[2, 1])
        w = [integers(g, right, 4, 1, 3, 3), *grid(g, right, 0.01)]
        g.check("QLinearConv", *x, *w, *centred(g, left, 1), group=4, auto_pad="SAME_UPPER")
    image, late = integer_input(g, U8, 1, 4, 5, 6), integer_input(g, U8)
    g.check("ConvInteger", image, integers(g, U8, 6, 2, 2, 3), late, U8(131), group=2, pads=[1, 1, 0, 2])
    g.check("ConvInteger", g.op("Reshape", image, [2, 3, 20]), integers(g, U8, 2, 3, 3), dilations=[2])
    g.check("MatMulInteger", g.op("Reshape", image, [120]), integers(g, I8, 120, 2), late)
    # Pairs of these products do not fit in 16 bits.
    full = g.input([2, 64], U8, lambda _: np.full(128, 255))
    g.check("MatMulInteger", full, np.tile(np.array([-128, 127], I8), (64, 1)))
    rows, columns = [full, *grid(g, U8, 0.1)], [integers(g, I8, 3, 64), scales(g, 0.01, 3), np.zeros(3, I8)]
    g.check(f"{MICROSOFT}.QGemm", *rows, *columns, np.int32([-900, 0, 40000]), *centred(g, U8, 2), transB=1, alpha=0.75)
    record_exactly(g, "integer_products", [{"n": 1}, {"n": 7}])


def qlinear() -> None:
    g = Graph()
    for dtype in (U8, I8):
        x, y = ([integer_input(g, dtype, 2, 3, 4, width), *grid(g, dtype, 0.03)] for width in (5, 1))
        unit = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
        window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
        condition = g.rng.random((4, 5)) < 0.5
        checks: list[tuple[str, Operands, dict[str, Any]]] = [
            ("Add", [*x, *y, *centred(g, dtype, 0.08)], {}),
            ("Mul", [*x, *y, *centred(g, dtype, 0.2)], {}),
            ("Sigmoid", [*x, *unit], {}),
            ("LeakyRelu", [*x, *centred(g, dtype, 0.04)], {"alpha": 0.3}),
            ("Softmax", [*x, *unit], {"axis": 2, "opset": 13 if dtype is U8 else 11}),
            ("GlobalAveragePool", [*x, *centred(g, dtype, 0.04)], {"channels_last": int(dtype is U8)}),
            ("AveragePool", [*x, *centred(g, dtype, 0.04)], window | {"count_include_pad": int(dtype is U8)}),
            ("Concat", [*x[1:], *x, *y], {"axis": -1}),
            ("Where", [condition, *x, *y, *centred(g, dtype, 0.05)], {}),
        ]
        for name, operands, attributes in checks:
            g.check(f"{MICROSOFT}.QLinear{name}", *operands, **attributes)
    record_exactly(g, "qlinear")


def requantized(g: Graph, x: str, on: Operands) -> str:
    g.check("QuantizeLinear", x, *on)
    return g.op("DequantizeLinear", g.results[-1], *on)


def layer(g: Graph, input_grid: Operands, *shape: int) -> list[str]:
    """Weights with a scale for each output, and their bias."""
    scale = scales(g, 0.002, shape[0])
    weights = g.op("DequantizeLinear", integers(g, I8, *shape), scale, np.zeros(shape[0], I8), axis=0)
    bias = g.rng.integers(-3000, 3000, shape[0], np.int32)
    return [weights, g.op("DequantizeLinear", bias, scale * input_grid[0], axis=0)]


def qdq() -> None:
    """A small residual network, every layer of which is recorded."""
    g = Graph()
    first, second, third = centred(g, U8, 0.01), [scales(g, 0.01), U8(0)], centred(g, I8, 0.02)
    x = requantized(g, g.input(["n", 3, 8, 8]), first)
    x = requantized(g, g.op("Relu", g.op("Conv", x, *layer(g, first, 8, 3, 3, 3), pads=[1, 1, 1, 1])), second)
    x = requantized(g, g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]), second)
    y = g.op("Conv", x, layer(g, second, 8, 1, 3, 3)[0], g.random(8), group=8, pads=[1, 1, 1, 1])
    y = requantized(g, g.op("Clip", y, -0.5, 0.6), first)
    y = g.op("DequantizeLinear", g.op("QuantizeLinear", g.op("Conv", y, *layer(g, first, 8, 8, 1, 1)), *third), *third)
    y = requantized(g, g.op("Relu", g.op("Add", y, x)), first)
    y = requantized(g, g.op("Concat", x, y, g.op("Sigmoid", y), axis=1), third)
    requantized(g, g.op("Resize", g.op("Slice", y, [7], [9], [1]), None, floats(1, 1, 2, 1)), third)
    y = requantized(g, g.op("Flatten", g.op("GlobalAveragePool", y)), first)
    requantized(g, g.op("Gemm", y, *layer(g, first, 5, 24), transB=1), third)
    requantized(g, g.op("Gemm", y, *layer(g, first, 5, 24), transB=1, alpha=0.5, beta=2.0), third)
    requantized(g, g.op("MatMul", y, g.op("Transpose", layer(g, first, 5, 24)[0])), third)
    requantized(g, g.op("MatMul", g.op("Transpose", y), y), third)
    # Scales that change along the sums leave the product in floats.
    requantized(g, g.op("MatMul", y, layer(g, first, 24, 5)[0]), third)
    record_exactly(g, "qdq", [{"n": 1}, {"n": 2}])


def qdq_block() -> None:
    """A pool and three convolutions, two of which meet in one Add."""
    g = Graph()
    outer, inner = centred(g, U8, 0.01), centred(g, U8, 0.02)
    x = g.op("DequantizeLinear", integer_input(g, U8, 1, 16, 12, 12), *outer)
    x = requantized(g, g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), outer)
    shortcut = requantized(g, g.op("Conv", x, *layer(g, outer, 24, 16, 1, 1)), inner)
    y = requantized(g, g.op("Relu", g.op("Conv", x, *layer(g, outer, 8, 16, 3, 3), pads=[1, 1, 1, 1])), inner)
    y = requantized(g, g.op("Conv", y, *layer(g, inner, 24, 8, 1, 1)), centred(g, U8, 0.03))
    y = g.op("QuantizeLinear", g.op("Relu", g.op("Add", y, shortcut)), scales(g, 0.02), U8(0))
    g.record("qdq_block", model=g.model(y))


def dequantize() -> None:
    """The operators whose results are floats."""
    g = Graph()
    for dtype in (U8, I8, np.uint16, np.int16):
        g.check("DequantizeLinear", integer_input(g, dtype, 2, 3), *grid(g, dtype, 0.1, 3))
    g.check("DequantizeLinear", np.int32([-(2**31), 7, 2**31 - 1]), 1e-3)
    codes = integer_input(g, U8, 3, 40)
    g.check(f"{MICROSOFT}.DequantizeLinear", codes, *grid(g, U8, 0.1))
    x = g.input([3, 40])
    for dtype, low in [(INT4, -8), (UINT4, 0)]:
        weights, zero_points = (g.rng.integers(low, low + 16, (rows, 3)).astype(dtype) for rows in (40, 3))
        g.check(
            "MatMul", x, g.op("DequantizeLinear", weights, scales(g, 0.1, 3, 3), zero_points, axis=0, block_size=16)
        )
    g.results.append(g.many(3, "DynamicQuantizeLinear", x)[1])
    for dtype in (U8, I8):
        weights, (scale, zero_point) = integers(g, dtype, 40, 5), grid(g, dtype, 0.01, 5)
        g.check(f"{MICROSOFT}.DynamicQuantizeMatMul", x, weights, scale, zero_point, g.random(5))
        g.check(f"{MICROSOFT}.MatMulIntegerToFloat", codes, weights, 0.02, scale, U8(9), zero_point, g.random(5))
        g.check(f"{MICROSOFT}.QGemm", codes, 0.02, U8(200), weights, scale, zero_point)
    for bits, zero_points in [(4, None), (4, integers(g, U8, 5, 2)), (4, 8 + g.random(5, 3)), (8, None), (2, None)]:
        packed = integers(g, U8, 5, 3, 2 * bits)
        operands: Operands = [x, packed, scales(g, 0.01, 5, 3), zero_points, None, g.random(5)]
        g.check(f"{MICROSOFT}.MatMulNBits", *operands, K=40, N=5, bits=bits, block_size=16)
    g.record("dequantize")


def open_depth() -> None:
    """Sums that pass 2^31 in the last call."""
    g = Graph()

    def factor(*shape: int | str) -> str:
        def large(sizes: Sizes) -> np.ndarray:
            return g.rng.integers(254, 256, [sizes[n] if isinstance(n, str) else n for n in shape])

        return g.op("DequantizeLinear", g.input(shape, U8, large), 1 / 256, np.array(1, U8))

    left, right = factor(1, "k"), factor("k", 1)
    g.check("MatMul", left, right)
    g.check("Gemm", right, left, g.op("DequantizeLinear", np.array([70000], np.int32), 2.0**-16), transA=1, transB=1)
    g.check("Conv", g.op("Unsqueeze", left, [2]), g.op("Unsqueeze", left, [2]))
    g.record("open_depth", [{"k": 5}, {"k": 34000}], reference=True, rtol=1e-3)


RECORDERS = [quantize, integer_products, qlinear, qdq, qdq_block, dequantize, open_depth]
