"""Cases for what ONNX Runtime's quantizers write, and its optimizer and model builder for the less common models.

Signed weights of integer products have 7 bits, so that ONNX Runtime does not saturate on AVX2.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper
from onnx_graph import MICROSOFT, Graph
from onnx_microsoft import GROUP_QUERY, padding_mask
from onnx_quantized import I8, INT4, U8, UINT4, grid, integers, scales

GATHER = f"{MICROSOFT}.GatherBlockQuantized"
FLOAT8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)


def block_quantized() -> None:
    g = Graph()
    x = g.input(["n", 24])
    # The last two are outside every table.
    tokens = g.input([2, "n"], np.int64, lambda sizes: [*g.rng.integers(-5, 5, 2 * sizes["n"] - 2), 40, -41])
    for bits, zero_points in [(4, None), (4, integers(g, U8, 5, 2)), (2, integers(g, U8, 5, 1)), (8, None)]:
        g.check(
            GATHER, integers(g, U8, 5, 5 * bits), tokens, scales(g, 0.1, 5, 3), zero_points, bits=bits, block_size=16
        )
    for dtype, low in [(INT4, -8), (UINT4, 0)]:
        table, zero_points = (g.rng.integers(low, low + 16, (5, width)).astype(dtype) for width in (19, 2))
        g.check(GATHER, table, tokens, scales(g, 0.1, 5, 2), block_size=16)
        g.check(GATHER, table, tokens, scales(g, 0.1, 5, 2), zero_points, block_size=16, gather_axis=1)
        g.check(
            GATHER, table.T, tokens, scales(g, 0.1, 2, 5), zero_points.T, block_size=16, gather_axis=1, quantize_axis=0
        )
    g.check(GATHER, g.random(5, 7).astype(FLOAT8), tokens, scales(g, 0.1, 1, 1), block_size=0)
    for kind in (0, 1):
        weights = [integers(g, U8, 60), scales(g, 0.5, 8)]
        g.check(f"{MICROSOFT}.MatMulBnb4", x, *weights, K=24, N=5, block_size=16, quant_type=kind)
    wide, in_order = g.input(["n", 32]), np.arange(32, dtype=np.int32) // 16
    for groups in (in_order, g.rng.permutation(in_order)):
        weights = [integers(g, U8, 5, 2, 8), scales(g, 0.1, 5, 2), 8 + g.random(5, 2), groups]
        g.check(f"{MICROSOFT}.MatMulNBits", wide, *weights, K=32, N=5, bits=4, block_size=16)
    g.record("block_quantized", [{"n": 3}, {"n": 2}])


def tied_weights() -> None:
    """Three tables that are also the matrices of products: in 4 bits, as a copy, and as a transposed copy."""
    g = Graph()
    tokens = g.input(["n"], np.int64, lambda sizes: [0, *g.rng.integers(0, 66, sizes["n"] - 2), 66])
    codes, steps = g.operand(integers(g, U8, 1030, 2, 16)), g.operand(scales(g, 0.02, 1030, 2))
    x = g.op(GATHER, g.op("Reshape", codes, [1030, 32]), g.op("Add", tokens, 963), steps, bits=4, block_size=32)
    x = g.op("Tanh", g.op("Sub", x, g.op("ReduceMean", x, [1])))
    logits = g.op(f"{MICROSOFT}.MatMulNBits", x, codes, steps, K=64, N=1030, bits=4, block_size=32)
    table = g.random(67, 64)
    rows = g.op("Add", g.op("Gather", table, tokens), x)
    rows = g.op("Tanh", g.op("Sub", rows, g.op("ReduceMean", rows, [1])))
    outputs = [g.op("MatMul", rows, table.T), g.op("Gemm", x, table, transB=1), logits]
    g.record("tied_weights", [{"n": 2}], g.model(*outputs))


def quantized_layers() -> None:
    g = Graph(17)
    tokens = g.input([2, "s"], np.int32, lambda sizes: g.rng.integers(0, 5, 2 * sizes["s"]))
    mask, past = padding_mask(g, "s"), g.input([2, 2, 2, 2, 4])
    for dtype in (U8, I8):
        tensors = [integers(g, dtype, *shape) for shape in [(5, 8), (5, 8), (2, 8), (8,), (8,)]]
        steps, zero_points = zip(*(grid(g, dtype, 0.01) for _ in tensors))
        segments = g.op("Mod", tokens, np.int32([2]))
        embed = f"{MICROSOFT}.QEmbedLayerNormalization"
        g.check(embed, tokens, segments, *tensors, mask, *steps, *zero_points, outputs=2)

        x = g.input([2, "s", 8], U8, lambda sizes: integers(g, U8, 16 * sizes["s"]))
        projection = [x, integers(g, dtype, 8, 24) // 2, g.random(24), 0.004]
        attention, (step, zero_point) = f"{MICROSOFT}.QAttention", grid(g, dtype, 0.003, 24)
        g.check(attention, *projection, step, mask, U8(120), zero_point, num_heads=2)
        g.check(attention, *projection, 0.003, None, None, None, past, num_heads=2, unidirectional=1, outputs=2)
    g.record("quantized_layers", [{"s": 3}, {"s": 2}])


def quantized_lstm() -> None:
    """With a batch of one, since ONNX Runtime quantizes the states of each thread's share of a batch together."""
    g = Graph(17)
    x, lstm = g.input(["t", 1, 5]), f"{MICROSOFT}.DynamicQuantizeLSTM"
    weights = [integers(g, U8, 1, 5, 12), integers(g, U8, 1, 3, 12)]
    grids = [scales(g, 0.005, 1), np.array([120], U8), scales(g, 0.004, 1), np.array([131], U8)]
    g.check(lstm, x, *weights, None, None, None, None, None, *grids, hidden_size=3, outputs=3)
    weights = [integers(g, I8, 2, 5, 12) // 2, integers(g, I8, 2, 3, 12) // 2, g.random(2, 24)]
    grids = [scales(g, 0.01, 2, 12), np.zeros((2, 12), I8), scales(g, 0.01, 2, 12), np.zeros((2, 12), I8)]
    states = [*g.random(2, 2, 1, 3), g.random(2, 9)]
    g.check(lstm, x, *weights, None, *states, *grids, hidden_size=3, direction="bidirectional", outputs=3)
    g.record("quantized_lstm", [{"t": 4}, {"t": 1}])


def experts() -> None:
    g = Graph(17)
    x, router = g.input([1, "s", 32]), g.input(["s", 3])
    swiglu: dict[str, Any] = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
    limited = swiglu | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.8}
    first, second = g.operand(g.random(3, 4, 32) / 4), g.operand(g.random(3, 32, 4))
    for activation in ("relu", "gelu", "silu", "identity"):
        g.check(f"{MICROSOFT}.MoE", x, router, first, g.random(3, 4), second, activation_type=activation, k=2)
    layers = [first, None, g.random(3, 32, 2), g.random(3, 32)]
    g.check(f"{MICROSOFT}.MoE", x, router, *layers, normalize_routing_weights=1, **limited)

    quantized, none = f"{MICROSOFT}.QMoE", [None] * 3
    by_row = [integers(g, U8, 3, 8, 16), scales(g, 0.03, 3, 8), g.random(3, 8)]
    by_row += [integers(g, U8, 3, 32, 2), scales(g, 0.03, 3, 32), g.random(3, 32)]
    g.check(quantized, x, router, *by_row, normalize_routing_weights=1, **limited)
    by_block = [integers(g, U8, 3, 32, 16), scales(g, 0.03, 3, 32, 2), None]
    by_block += [integers(g, U8, 3, 32, 8), scales(g, 0.03, 3, 32, 1), None]
    zero_points = [integers(g, U8, 3, 32, 1), integers(g, U8, 3, 32, 1)]
    g.check(quantized, x, router, *by_block, *none, *zero_points, block_size=16, normalize_routing_weights=1, **swiglu)
    for bits, zero_points in [(8, [None, None]), (4, [integers(g, U8, 3, 4), integers(g, U8, 3, 16)])]:
        by_row = [integers(g, U8, 3, 8, 4 * bits), scales(g, 0.5**bits, 3, 8), None]
        by_row += [integers(g, U8, 3, 32, bits // 2), scales(g, 0.5**bits, 3, 32), None]
        widths = {"expert_weight_bits": bits, "normalize_routing_weights": 1}
        g.check(quantized, x, router, *by_row, *none, *zero_points, **widths, **swiglu)
    g.record("experts", [{"s": 3}, {"s": 1}])


def gated_delta_net() -> None:
    g = Graph(17)
    x, gates = g.input([2, "s", 8]), g.input([2, "s", 4])
    g.check(f"{MICROSOFT}.GatedAdd", x, g.op("Exp", x), g.input([2, "s", 1]))
    for activation in ("silu", "sigmoid"):
        g.check(f"{MICROSOFT}.GatedRMSNorm", x, g.random(4), g.op("Cos", x), activation=activation, epsilon=0.01)
    channels, kernel = g.op("Transpose", x, perm=[0, 2, 1]), [g.random(8, 1, 3), g.random(8), g.random(2, 8, 2)]
    g.check(f"{MICROSOFT}.CausalConvWithState", channels, *kernel, ndim=1, state_window=0, activation="silu", outputs=2)
    g.check(f"{MICROSOFT}.LinearAttentionGate", gates, g.random(4), -scales(g, 1, 4), g.op("Neg", gates), outputs=2)
    operands = [x, g.op("Sin", x), g.input([2, "s", 12]), g.random(2, 4, 4, 3), *g.results[-2:]]
    g.check(f"{MICROSOFT}.LinearAttention", *operands, q_num_heads=2, kv_num_heads=4, scale=1.0, outputs=2)
    places = g.input([3, 2, "s"], np.int64, lambda sizes: g.rng.integers(0, 6, 6 * sizes["s"]))
    for layout in (0, 1):
        heads = {"num_heads": 1, "rotary_embedding_dim": 14, "mrope_section": [4, 2, 1], "mrope_layout": layout}
        g.check(f"{MICROSOFT}.MRotaryEmbedding", g.op("Tile", x, [1, 1, 2]), places, *g.random(2, 6, 7), **heads)
    g.record("gated_delta_net", [{"s": 3}, {"s": 1}])


def sliding_cache() -> None:
    """Each call leaves the cache full, since the rows after its entries have no defined values."""
    g = Graph(17)
    packed, cache = g.input([1, "s", 32]), [g.input([1, 1, "capacity", 8]) for _ in range(2)]
    total = g.input([], np.int32, lambda sizes: sizes["total"])
    lengths = [g.op("Sub", total, np.int32([1])), total]
    window = {"local_window_size": 3, "sliding_window_cache": 1}
    g.check(GROUP_QUERY, packed, None, None, *cache, *lengths, num_heads=2, kv_num_heads=1, outputs=3, **window)
    calls = [(8, 8, 4), (1, 10, 4), (3, 8, 5), (1, 9, 3)]
    g.record("sliding_cache", [{"s": new, "total": total, "capacity": size} for new, total, size in calls])


def open_head_size() -> None:
    """As the model builder declares its caches."""
    g = Graph(17)
    packed, cache = g.input([1, "s", 32]), [g.input([1, 1, "past", "head"]) for _ in range(2)]
    total = g.op("Squeeze", g.op("Cast", g.op("Shape", g.input(["total"])), to=TensorProto.INT32))
    lengths = [g.op("Sub", total, np.int32([1])), total]
    outputs = g.many(3, GROUP_QUERY, packed, None, None, *cache, *lengths, num_heads=2, kv_num_heads=1)
    sizes = [{"s": new, "past": old, "total": old + new, "head": 8} for new, old in [(3, 0), (1, 3)]]
    g.record("open_head_size", sizes, g.model(*outputs))


class Twins:
    """A graph of fused operators that ONNX Runtime has only for GPUs, beside one that spells them out."""

    def __init__(self) -> None:
        self.fused, self.plain = Graph(21), Graph(21)
        self.plain.numbers = self.fused.numbers
        self.plain.inputs = self.fused.inputs

    def check(self, plain: list[str], operator: str, *operands: Any, **attributes: Any) -> None:
        self.plain.results += plain
        self.fused.check(f"{MICROSOFT}.{operator}", *operands, outputs=len(plain), **attributes)


def diffusion(twins: Twins) -> None:
    g, image = twins.plain, twins.fused.input([2, "s", 3, 4])
    gamma, beta, bias = g.random(3, 4)

    def channels_first(operator: str, x: str, *operands: Any, **attributes: Any) -> str:
        y = g.op(operator, g.op("Transpose", x, perm=[0, 3, 1, 2]), *operands, **attributes)
        return g.op("Transpose", y, perm=[0, 2, 3, 1])

    y = channels_first("GroupNormalization", image, gamma, beta, num_groups=2, epsilon=0.01)
    twins.check(
        [g.op("Mul", y, g.op("Sigmoid", y))], "GroupNorm", image, gamma, beta, groups=2, epsilon=0.01, activation=1
    )
    skip = g.random(2, 4)
    total = g.op("Add", g.op("Add", image, skip[:, None, None]), bias)
    y = channels_first("GroupNormalization", total, gamma, beta, num_groups=2)
    twins.check([y, total], "SkipGroupNorm", image, gamma, beta, skip, bias, groups=2, activation=0)
    kernel, window = g.random(2, 4, 2, 3), {"pads": [1, 0, 0, 1], "strides": [2, 1]}
    y = channels_first("Conv", image, kernel, bias[:2], **window)
    twins.check([y], "NhwcConv", image, kernel.transpose(0, 2, 3, 1), bias[:2], **window)

    x, matrix = twins.fused.input([2, "s", 4]), g.random(4, 4)
    left, right = g.many(2, "Split", g.op("Add", x, bias), axis=2, num_outputs=2)
    twins.check([g.op("Mul", left, g.op("Gelu", right))], "BiasSplitGelu", x, bias)
    twins.check([g.op("Sum", x, bias, x)], "BiasAdd", x, bias, x)
    twins.check([g.op(f"{MICROSOFT}.FastGelu", g.op("MatMul", x, matrix), bias)], "GemmFastGelu", x, matrix, bias)


def position_bias(twins: Twins) -> None:
    """The stand-in is T5's formula."""
    g, table = twins.plain, twins.plain.random(16, 1)
    offsets = np.arange(40) - np.arange(2)[:, None] * 39
    for bidirectional in (0, 1):
        buckets = 8 if bidirectional else 16
        distance, exact = np.abs(offsets) if bidirectional else np.maximum(-offsets, 0), buckets // 2
        ratio = np.log(np.maximum(distance, 1).astype(np.float32) / exact) / np.float32(np.log(32 / exact))
        far = np.minimum(exact + (ratio * (buckets - exact)).astype(int), buckets - 1)
        bucket = np.where(distance < exact, distance, far) + bidirectional * (offsets > 0) * buckets
        both = np.concatenate([table, table * 2], axis=1)
        g.check("Identity", both[bucket].transpose(2, 0, 1)[None])
        attributes = {"max_distance": 32, "is_bidirectional": bidirectional}
        bias = twins.fused.op(f"{MICROSOFT}.RelativePositionBias", both.T.reshape(16, 2), 40, 40, **attributes)
        twins.fused.check("Gather", bias, [0, 39], axis=2)


def normalized_heads(twins: Twins) -> None:
    g, weights = twins.plain, twins.plain.random(2, 8)
    query, key, value = (twins.fused.input([1, 3, width]) for width in (16, 8, 8))

    def normalized(x: str, weights: np.ndarray) -> str:
        heads = g.op("SimplifiedLayerNormalization", g.op("Reshape", x, [1, -1, 8]), weights, epsilon=0.01)
        return g.op("Reshape", heads, [1, 3, -1])

    rest, heads = [value, None, None, np.int32([2]), np.int32(3)], {"num_heads": 2, "kv_num_heads": 1}
    plain = g.many(3, GROUP_QUERY, normalized(query, weights[0]), normalized(key, weights[1]), *rest, **heads)
    twins.check(plain, "GroupQueryAttention", query, key, *rest, *[None] * 7, *weights, qk_norm_epsilon=0.01, **heads)


def for_gpus() -> None:
    twins = Twins()
    for add in (diffusion, position_bias, normalized_heads):
        add(twins)
    twins.fused.record("microsoft_for_gpus", [{"s": 3}, {"s": 1}], stand_in=twins.plain.gathered())


RECORDERS = [block_quantized, tied_weights, quantized_layers, quantized_lstm, experts, gated_delta_net]
RECORDERS += [sliding_cache, open_head_size, for_gpus]
