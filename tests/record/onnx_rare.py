"""Cases for operators that few models use. Those that ONNX Runtime lacks are recorded from ONNX's reference."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper
from onnx_graph import MICROSOFT, Graph, floats

NARROW_FLOATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"]


def indices(g: Graph, count: int, *shape: int) -> str:
    return g.input(shape, np.int64, lambda _: g.rng.integers(0, count, shape))


def fixed_input(g: Graph, values: np.ndarray) -> str:
    return g.input(values.shape, make=lambda _: values)


def sequences() -> None:
    g = Graph()
    x = g.input([5, "n"])
    rows, pairs = g.op("SplitToSequence", x, keepdims=0), g.op("SplitToSequence", x, 2)
    g.check("SequenceAt", rows, -2)
    g.check("SequenceAt", pairs, 2)
    g.check("SequenceLength", g.op("SplitToSequence", x, [1, 4]))
    g.check("ConcatFromSequence", g.op("SequenceErase", rows, 1), axis=-1, new_axis=1)
    g.check("ConcatFromSequence", g.op("SequenceInsert", g.op("SequenceErase", pairs), x, -1), axis=0)
    g.check("ConcatFromSequence", g.op("SequenceInsert", g.op("SequenceEmpty"), x), axis=1)
    g.check("SequenceAt", g.op("SequenceConstruct", x, g.op("Neg", x)), 1)
    g.record("sequences", [{"n": 1}, {"n": 3}])


def spectra() -> None:
    """Lengths that are split into factors: once, twice, and into two large primes."""
    g = Graph()
    real, full = g.op("Mul", g.input([1, 290, 1]), 0.1), g.op("Mul", g.input([1, 151, 2]), 0.1)
    g.check("DFT", real, 300, onesided=1)
    g.check("DFT", full, 264, inverse=1)
    g.check("DFT", full, inverse=1, onesided=1)
    g.check("Slice", g.op("DFT", full, 16384), [5], [16384], [1], [401])
    g.check("Slice", g.op("DFT", real, 67 * 71), [5], [67 * 71], [1], [401])
    g.check("STFT", real, 17, g.op("HannWindow", 260))
    for window in ["HammingWindow", "BlackmanWindow"]:
        g.check(window, 7, periodic=0)
    g.check("MelWeightMatrix", 5, 64, 8000, 100.0, 4000.0)
    g.record("spectra", reference=True)


def geometry_and_losses() -> None:
    g = Graph(22)
    x = g.input([2, 4, 4, 5])
    g.check("AffineGrid", g.input([2, 2, 3]), [2, 1, 3, 4])
    g.check("AffineGrid", g.input([1, 3, 4]), [1, 1, 2, 3, 2], align_corners=1)
    g.check("CenterCropPad", x, [7, 2], axes=[1, -1])
    g.check("Col2Im", g.input([2, 8, 9]), [5, 5], [2, 2], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 0])
    offsets, mask = g.op("Mul", g.input([2, 16, 2, 4]), 2.0), g.input([2, 8, 2, 4])
    window: dict[str, Any] = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    g.check("DeformConv", x, g.random(6, 2, 2, 2), offsets, g.random(6), mask, group=2, offset_group=2, **window)
    g.check("Det", g.op("Slice", x, [1], [5], [3]))
    g.check("Det", g.input([2, 2, 2], make=lambda _: [0, 1, 2, 3, 0, 1, 0, 2]))
    g.check("BatchNormalization", x, *g.random(3, 4), floats(1, 2, 3, 4), training_mode=1, momentum=0.8, outputs=3)
    labels = indices(g, 4, 2, 4, 5)
    g.check("NegativeLogLikelihoodLoss", x, labels, floats(1, 2, 3, 4), ignore_index=2)
    g.check("NegativeLogLikelihoodLoss", x, labels, reduction="none")
    g.check("SoftmaxCrossEntropyLoss", x, labels, reduction="sum", outputs=2)
    g.record("geometry_and_losses")


def newest() -> None:
    g = Graph(29)
    x, y, narrow = g.input([2, "t", 8]), g.input([2, "t", 8]), g.input([2, "t", 4])
    gates, state = g.input([2, "t", 2]), g.input([2, 2, 2, 4])
    g.check("LinearAttention", x, narrow, y, state, narrow, gates, q_num_heads=4, kv_num_heads=2, outputs=3)
    heads = {"q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2}
    g.check("LinearAttention", narrow, narrow, y, None, gates, update_rule="gated", outputs=2, **heads)
    signal = g.op("Transpose", narrow, perm=[0, 2, 1])
    g.check("CausalConvWithState", signal, g.random(4, 1, 3), g.random(4), dilation=2, activation="silu", outputs=2)
    g.check("GroupedMatMul", g.input([3, 4]), g.random(5, 2, 4), indices(g, 5, 3, 2), g.random(5, 2), transB=1)
    g.check("TensorScatter", g.random(2, 5, 4), narrow, indices(g, 9, 2), mode="circular")
    g.check("GeGLU", x, y, approximate="tanh")
    g.check("SwiGLU", x, y, alpha=0.5)
    g.check("LogCumSumExp", g.op("Mul", x, 200.0), axis=1)
    g.check("ScatterElements", g.input([4]), indices(g, 3, 6), g.input([6]), reduction="mean")
    g.check("ScatterND", [-7, 2, 9], indices(g, 2, 4, 1), [1, -3, 0, -4], reduction="mean")
    digits = g.op("Cast", indices(g, 3, 7, 2), to=TensorProto.UINT8)
    for word, spelling in [(TensorProto.UINT8, {"bits": 3}), (TensorProto.UINT32, {"radix": 3, "group_size": 5})]:
        g.check("Pack", digits, axis=0, output_type=word, **spelling)
        g.check("Unpack", g.results[-1], 7, axis=0, **spelling)
    g.check("BitCast", g.op("Cast", g.op("Neg", indices(g, 99, 3)), to=TensorProto.INT8), to=TensorProto.UINT8)
    g.check(
        "BitCast",
        g.op("BitwiseXor", g.op("BitCast", x, to=TensorProto.INT32), np.int32([1 << 23])),
        to=TensorProto.FLOAT,
    )
    g.record("newest", [{"t": 1}, {"t": 3}], reference=True)


def narrow_types() -> None:
    """Every code, and the numbers at and beside each tie."""
    g = Graph(26)
    codes = g.input([256], np.uint8, lambda _: np.arange(256))
    for name in NARROW_FLOATS:
        code = TensorProto.DataType.Value(name)
        every = np.arange(16 if name == "FLOAT4E2M1" else 256, dtype=np.uint8)
        values = every.view(helper.tensor_dtype_to_np_dtype(code)).astype(np.float32)
        values = np.unique(values[np.isfinite(values)])
        values = np.append(values, 2 * values[-1] - values[-2])
        ties = (values[1:] + values[:-1]) / 2
        numbers = np.concatenate([ties, np.nextafter(ties[::3], 0), np.nextafter(ties[::3], 1e9), floats(np.inf, -1e9)])
        x = fixed_input(g, numbers)
        for saturate in (0, 1):
            g.check("Cast", x, to=code, saturate=saturate)
        if name != "FLOAT4E2M1":
            g.check("BitCast", codes, to=code)
    for mode in ["up", "down", "nearest"]:
        g.check("Cast", g.input([4], make=lambda _: [0.75, 1, 2.9, 3e30]), to=TensorProto.FLOAT8E8M0, round_mode=mode)
    for code in [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2, TensorProto.UINT2]:
        g.check("Cast", g.op("Slice", codes, [0], [20]), to=code)
    g.record("narrow_types", reference=True, rtol=0, atol=0)


def narrow_weights() -> None:
    """Two matrices of 4 bits, each just too large to be folded to floats."""
    g = Graph()
    x, pattern = g.input([1, 256]), np.arange(257 * 256) * 7 % 61
    weights = (pattern % 16 - 8).reshape(256, 257).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    g.check("MatMul", x, g.op("DequantizeLinear", weights, g.random(2, 257) / 50, axis=0, block_size=128))
    packed = (pattern[: 257 * 128] * 4 + 1).astype(np.uint8).reshape(257, 2, 64)
    g.check(f"{MICROSOFT}.MatMulNBits", x, packed, g.random(257, 2) / 50, K=256, N=257, block_size=128)
    g.record("narrow_weights")


def rounded_activations() -> None:
    """The file lets a large product round its input to bytes. Whole numbers with 127 in each block lose nothing so."""
    g, pattern = Graph(), np.arange(260 * 256) * 7 % 61
    steps = np.where(np.arange(3 * 250) % 250 % 32 == 0, 127, pattern[:750] * 4 - 120).reshape(1, 3, 250)
    x, packed = g.input([1, 3, 250], make=lambda _: steps), (pattern[: 260 * 128] * 4 + 1).astype(np.uint8)
    scales, zero_points = (pattern[: 260 * 8] / 1024).astype(np.float32), packed[: 260 * 4]
    for more in ([], [zero_points]):
        operands = [x, packed.reshape(260, 8, 16), scales, *more]
        g.check(f"{MICROSOFT}.MatMulNBits", *operands, K=250, N=260, block_size=32, accuracy_level=4)
    g.record("rounded_activations")


RECORDERS = [sequences, spectra, geometry_and_losses, newest, narrow_types, narrow_weights, rounded_activations]
