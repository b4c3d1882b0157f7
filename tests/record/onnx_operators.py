"""Cases for the standard operators, a family to a model."""

import itertools
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx_graph import Graph, floats


def elementwise() -> None:
    g = Graph(22)
    x, y = g.input(["n", 5]), g.input([5])
    wide, tiny = g.op("Mul", x, 6.0), g.op("Mul", x, 1e-6)
    activations = ["Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Selu", "Shrink", "Softplus", "Softsign"]
    for operator in [*activations, "Atan", "Cosh", "Sign", "Sinh"]:
        g.check(operator, wide)
    for operator in ["Acos", "Asin", "Asinh", "Atanh", "Tan", "Softmax", "LogSoftmax", "Hardmax"]:
        g.check(operator, x)
    for operator in ["Asin", "Asinh", "Atan", "Atanh", "Sinh"]:
        g.check("Div", g.op(operator, tiny), tiny)
    for operator in ["Max", "Min", "Sum", "PRelu", "Less", "GreaterOrEqual"]:
        g.check(operator, x, y)
    g.check("Acosh", g.op("Exp", g.op("Abs", g.op("Mul", x, 60.0))))
    g.check("Clip", x, None, g.op("Gather", y, 0))
    g.check("Clip", x, 0.5, -0.5)
    g.check("Mod", wide, 0.7, fmod=1)
    g.check("Mod", g.op("Cast", wide, to=TensorProto.INT32), np.int32([3, -3, 2, -2, 4]))
    g.check("IsInf", g.op("Div", x, 0.0), detect_positive=0)
    g.record("elementwise", [{"n": 3}, {"n": 1}])


def shapes() -> None:
    g = Graph()
    x = g.input(["n", 4, "w"])
    shape = g.op("Shape", x)
    n, w = (g.op("Gather", shape, axis) for axis in [0, -1])
    g.check("Reshape", x, g.op("Concat", [0], [-1], g.op("Unsqueeze", g.op("Mul", w, 2), [0]), axis=0))
    g.check("Expand", g.op("Range", 1, w, 2), g.op("Concat", g.op("Shape", x, end=1), [1], axis=0))
    g.check("ConstantOfShape", g.op("Slice", shape, [1], [3]), value=numpy_helper.from_array(np.int32([7])))
    g.check("Slice", x, [-1, 1], [-(2**63), 2**63 - 1], [2, 1], [-2, 2])
    g.check("Split", x, axis=2, num_outputs=2, outputs=2)
    g.check("Flatten", x, axis=-1)
    g.check("Tile", g.op("Transpose", x), [1, 1, 2])
    for mode in ["constant", "reflect", "edge", "wrap"]:
        g.check("Pad", x, [2, 1], 0.5, [-1], mode=mode)
    g.check("Trilu", x, -1, upper=0)
    g.check("CumSum", x, 2, exclusive=1, reverse=1)
    g.check("ReduceLogSumExp", x, [0, 2], keepdims=0)
    g.check("ReduceL2", x)
    g.check("ArgMin", x, axis=1, select_last_index=1)
    g.check("OneHot", g.op("Range", -2, n, 1), 3, floats(1, 5), axis=0)
    g.check("Gather", x, g.input([2], np.int64, lambda _: [-1, 2]), axis=1)
    g.check("GatherND", x, np.array([[0, -1], [-1, 2]]))
    g.check("ScatterElements", x, np.array([[[1], [1]]]), g.random(1, 2, 1), axis=1, reduction="add")
    g.check("Einsum", x, x, g.random(4, 2), equation="...ij,...kj,kl->l...i")
    g.check("Einsum", g.op("MatMul", x, g.op("Transpose", x, perm=[0, 2, 1])), equation="bii")
    g.record("shapes", [{"n": 2, "w": 5}, {"n": 1, "w": 4}])


def old_opset() -> None:
    g = Graph(9)
    x = g.input([2, 2, 3, 2])
    g.check("Softmax", x)
    g.check("Clip", x, max=0.25)
    g.check("Pad", x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=2.0)
    g.check("Slice", x, starts=[1], ends=[1000], axes=[2])
    g.check("Squeeze", g.op("Unsqueeze", x, axes=[0, 3]))
    g.check("Split", x, axis=2, split=[1, 2], outputs=2)
    g.check("ReduceMean", x, axes=[1])
    g.check("TopK", x, axis=2, k=2, outputs=2)
    for mode in ["nearest", "linear"]:
        g.check("Upsample", x, floats(1, 1, 2, 1.5), mode=mode)
    g.record("old_opset")


def windows() -> None:
    g = Graph()
    x = g.input([1, 4, "h", 5])
    g.check("Conv", x, g.random(2, 2, 3, 2), g.random(2), group=2, strides=[2, 1], auto_pad="SAME_LOWER")
    g.check("Conv", x, g.random(8, 1, 2, 2), group=4, dilations=[2, 3], pads=[0, 1, 1, 0])
    weights = g.random(4, 1, 3, 3)
    g.check("ConvTranspose", x, weights, g.random(2), group=2, strides=[2, 1], pads=[1, 0, 2, 1], output_padding=[1, 0])
    g.check("ConvTranspose", x, weights, strides=[2, 2], auto_pad="SAME_UPPER")
    g.check("AveragePool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1, count_include_pad=1)
    g.check("LpPool", x, kernel_shape=[2, 3], strides=[2, 2], p=3)
    g.check("MaxPool", x, kernel_shape=[2, 2], strides=[2, 3], pads=[1, 1, 0, 0], storage_order=1, outputs=2)
    even = g.op("Slice", x, [0, 0], [4, 4], [2, 3])
    window: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    g.check("MaxUnpool", *g.many(2, "MaxPool", even, **window), **window)
    g.check("DepthToSpace", g.op("SpaceToDepth", even, blocksize=2), blocksize=2, mode="CRD")
    statistics = [g.random(4), g.random(4), g.random(4), np.abs(g.random(4))]
    g.check("BatchNormalization", even, *statistics, epsilon=0.01)
    g.check("InstanceNormalization", even, *statistics[:2])
    g.check("GroupNormalization", even, *statistics[:2], num_groups=2)
    g.check("LRN", even, size=3, alpha=0.5)
    g.check("LpNormalization", even, axis=1)
    g.check("LayerNormalization", even, g.random(4, 4), axis=2, outputs=3)
    g.record("windows", [{"h": 6}, {"h": 5}])


def sampling() -> None:
    g = Graph(20)
    x = g.input([1, 2, 4, 5])
    for mode, coordinates in [("nearest", "asymmetric"), ("linear", "align_corners"), ("cubic", "half_pixel")]:
        g.check("Resize", x, None, floats(1, 1, 1.5, 0.7), mode=mode, coordinate_transformation_mode=coordinates)
    g.check("Resize", x, None, None, [3, 3], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_smaller")
    grid = g.op("Mul", g.input([1, 2, 3, 2]), 1.6)
    for mode, padding, aligned in [
        ("linear", "zeros", 0),
        ("linear", "reflection", 1),
        ("nearest", "border", 1),
        ("cubic", "reflection", 0),
    ]:
        g.check("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
    regions = g.input([2, 4], make=lambda _: [[0.5, 0, 9, 7], [-4, 2.5, 3, 4]])
    g.check("RoiAlign", x, regions, [0, 0], output_height=2, output_width=2, spatial_scale=0.5)
    g.check("RoiAlign", x, regions, [0, 0], sampling_ratio=2, coordinate_transformation_mode="output_half_pixel")
    signal = g.input([1, 14, 1])
    g.check("STFT", signal, 3, g.random(8))
    g.check("DFT", g.op("DFT", signal, 6), inverse=1)
    g.record("sampling")


def recurrence() -> None:
    g = Graph()
    x = g.input(["time", "batch", 3])
    lengths = g.input(["batch"], np.int32, lambda sizes: [sizes["time"] - k for k in range(sizes["batch"])])
    state = g.input([2, "batch", 2])

    def weights(directions: int, gates: int) -> list[np.ndarray]:
        return [g.random(directions, gates * 2, 3), g.random(directions, gates * 2, 2), g.random(directions, gates * 4)]

    both = {"direction": "bidirectional", "hidden_size": 2}
    g.check("LSTM", x, *weights(2, 4), lengths, state, g.op("Neg", state), g.random(2, 6), clip=0.8, outputs=3, **both)
    g.check("LSTM", x, *weights(1, 4), input_forget=1, direction="reverse", hidden_size=2, outputs=3)
    g.check("GRU", x, *weights(2, 3), lengths, state, outputs=2, **both)
    g.check("GRU", x, *weights(1, 3), linear_before_reset=1, hidden_size=2, activations=["Sigmoid", "Softsign"])
    functions = {"activations": ["LeakyRelu", "Affine"], "activation_alpha": [0.1, 0.5], "activation_beta": [0.2, 0.2]}
    g.check("RNN", x, *weights(2, 1), None, state, outputs=2, **both, **functions)
    g.record("recurrence", [{"time": 4, "batch": 3}, {"time": 1, "batch": 1}])


def selection() -> None:
    g = Graph()
    # Whole numbers, so that there are zeros and ties.
    x = g.op("Round", g.op("Mul", g.input(["n", 2]), 1.4))
    g.check("NonZero", x)
    g.check("NonZero", g.op("Greater", x, 5.0))
    g.check("Compress", x, g.op("Greater", g.op("Gather", x, 0, axis=1), -0.5), axis=0)
    g.check("Unique", g.op("Add", x, 2.0), axis=0, outputs=4)
    g.check("Unique", g.op("Add", x, 2.0), sorted=0, outputs=4)
    for largest in [0, 1]:
        g.check("TopK", x, [3], axis=0, largest=largest, outputs=2)
    boxes, scores = g.input([2, "n", 4]), g.op("Round", g.op("Mul", g.input([2, 2, "n"]), 3.0))
    limit = g.input([1], np.int64, lambda _: [3])
    g.check("NonMaxSuppression", boxes, scores, limit, floats(0.1), floats(-1))
    g.check("NonMaxSuppression", g.op("Abs", boxes), scores, [100], floats(0.05), center_point_box=1)
    g.record("selection", [{"n": 9}, {"n": 3}])


def attention() -> None:
    g = Graph(23)
    query, key, value = g.input([2, "s", 16]), g.input([2, "s", 8]), g.input([2, "s", 8])
    past = g.input([2, 2, "past", 4])
    # Every third query has no key to attend to.
    rows = g.op("Range", 0, g.op("Gather", g.op("Shape", query), 1), 1)
    keys = g.op("Expand", np.array([True]), g.op("Shape", query, start=1, end=2))
    mask = g.op("And", g.op("Unsqueeze", g.op("Cast", g.op("Mod", rows, 3), to=TensorProto.BOOL), [1]), keys)
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    g.check("Attention", query, key, value, mask, **heads)
    g.check("Attention", query, key, value, None, past, g.op("Neg", past), is_causal=1, scale=0.7, outputs=3, **heads)
    g.check("Attention", query, key, value, softcap=0.5, **heads)
    positions = g.input([2, "s"], np.int64, lambda sizes: g.rng.integers(0, 6, 2 * sizes["s"]))
    for interleaved, size in itertools.product([0, 1], [4, 8]):
        tables = [g.random(6, size // 2), g.random(6, size // 2)]
        g.check(
            "RotaryEmbedding", key, *tables, positions, num_heads=1, interleaved=interleaved, rotary_embedding_dim=size
        )
    g.check("RMSNormalization", key, g.random(8))
    g.record("attention", [{"s": 4, "past": 1}, {"s": 2, "past": 3}])


RECORDERS = [elementwise, shapes, old_opset, windows, sampling, recurrence, selection, attention]
