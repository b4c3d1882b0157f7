"""Cases for the fused operators that ONNX Runtime's optimizer and model builder write."""

import numpy as np
from onnx import TensorProto
from onnx_graph import MICROSOFT, Graph, Sizes

ATTENTION, MULTI_HEAD = f"{MICROSOFT}.Attention", f"{MICROSOFT}.MultiHeadAttention"
GROUP_QUERY, ROTARY = f"{MICROSOFT}.GroupQueryAttention", f"{MICROSOFT}.RotaryEmbedding"


def padding_mask(g: Graph, length: str) -> str:
    """The second sequence is one shorter than the first."""
    return g.input([2, length], np.int32, lambda sizes: np.arange(2 * sizes[length]) < 2 * sizes[length] - 1)


def layers() -> None:
    g = Graph(17)
    x, skip = g.input([2, "s", 4]), g.input([2, "s", 4])
    for operator in ["Gelu", "FastGelu", "QuickGelu"]:
        g.check(f"{MICROSOFT}.{operator}", g.op("Mul", x, 3.0))
    for operator in ["BiasGelu", "FastGelu"]:
        g.check(f"{MICROSOFT}.{operator}", x, g.random(4))
    g.check(f"{MICROSOFT}.FusedMatMul", x, skip, alpha=0.5, transB=1)
    g.check(f"{MICROSOFT}.FusedMatMul", x, skip, transA=1, transBatchA=1, transBatchB=1)
    fused_gemm, fused_conv, image = f"{MICROSOFT}.FusedGemm", f"{MICROSOFT}.FusedConv", g.op("Unsqueeze", x, [1])
    rows = g.op("Flatten", x, axis=2)
    g.check(fused_gemm, rows, g.random(2, 4), g.random(2), transB=1, activation="LeakyRelu", activation_alpha=0.3)
    g.check(
        fused_conv, image, g.random(1, 1, 1, 1), g.random(1), image, activation="Clip", activation_params=[0.0, 0.4]
    )
    g.check(fused_conv, image, g.random(2, 1, 2, 2), activation="Relu")
    g.check("SimplifiedLayerNormalization", x, g.random(4), epsilon=0.01)
    for operator, vectors in [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]:
        output, _, _, total = g.many(4, f"{MICROSOFT}.{operator}", x, skip, *g.random(vectors, 4), epsilon=0.01)
        g.results += [output, total]
        g.check(f"{MICROSOFT}.{operator}", x, skip, g.random(4))

    tokens = g.input([2, "s"], np.int32, lambda sizes: g.rng.integers(0, 5, 2 * sizes["s"]))
    segments, (words, places), vectors = g.op("Mod", tokens, np.int32([2])), g.random(2, 5, 4), g.random(2, 4)
    embed = f"{MICROSOFT}.EmbedLayerNormalization"
    g.check(embed, tokens, segments, words, places, g.random(2, 4), *vectors, padding_mask(g, "s"), outputs=3)
    g.check(embed, tokens, None, words, places, None, *vectors, None, tokens, outputs=2)

    positions = g.op("Cast", tokens, to=TensorProto.INT64)
    g.check(ROTARY, x, positions, *g.random(2, 8, 1))
    g.check(ROTARY, g.op("Unsqueeze", x, [1]), [2], *g.random(2, 8, 2), interleaved=1)
    g.check(ROTARY, x, positions, *g.random(2, 8, 1), num_heads=1, rotary_embedding_dim=2)
    g.record("microsoft_layers", [{"s": 3}, {"s": 2}])


def attention() -> None:
    g = Graph(17)
    x, memory, past = g.input([2, "s", 8]), g.input([2, "t", 8]), g.input([2, 2, 2, "past", 4])
    mask, bias = padding_mask(g, "s"), g.input([1, 2, "s", "s"])
    lengths = g.op("ReduceSum", mask, [1], keepdims=0)
    projection = [g.random(8, 24), g.random(24)]
    g.check(ATTENTION, x, *projection, lengths, num_heads=2)
    g.check(ATTENTION, x, *projection, g.op("Concat", lengths, np.int32([1, 0]), axis=0), num_heads=2, scale=0.3)
    g.check(ATTENTION, x, g.random(8, 20), g.random(20), mask, None, bias, num_heads=2, qkv_hidden_sizes=[8, 8, 4])
    g.check(ATTENTION, x, *projection, None, past, num_heads=2, unidirectional=1, outputs=2)

    past_key, past_value = (g.op("Gather", past, k) for k in [0, 1])
    g.check(MULTI_HEAD, x, memory, g.op("Neg", memory), g.random(24), padding_mask(g, "t"), num_heads=2)
    g.check(MULTI_HEAD, x, x, x, None, lengths, bias, num_heads=2, mask_filter_value=-2.0)
    g.check(MULTI_HEAD, x, past_key, past_value, g.random(24), num_heads=2)
    g.check(MULTI_HEAD, x, x, x, None, None, None, past_key, past_value, num_heads=2, unidirectional=1, outputs=3)
    g.record("microsoft_attention", [{"s": 3, "t": 4, "past": 2}, {"s": 2, "t": 2, "past": 1}])


def group_query() -> None:
    """Wired as the model builder does: the lengths come from a mask over the past and the new tokens."""
    g = Graph(17)
    packed, past = g.input(["batch", "s", 64]), g.input([2, "batch", 1, "past", 16])

    def make_mask(sizes: Sizes) -> np.ndarray:
        return np.arange(sizes["total"]) < sizes["total"] - np.arange(sizes["batch"])[:, None]

    mask = g.input(["batch", "total"], np.int64, make_mask)
    last = g.op("Cast", g.op("Sub", g.op("ReduceSum", mask, [1], keepdims=0), 1), to=TensorProto.INT32)
    total = g.op("Cast", g.op("Gather", g.op("Shape", mask), 1), to=TensorProto.INT32)
    cache = [g.op("Gather", past, 0), g.op("Gather", past, 1), last, total]
    separate = g.many(3, "Split", packed, [32, 16, 16], axis=2)
    heads = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3}
    g.check(GROUP_QUERY, packed, None, None, *cache, *g.random(2, 8, 8), do_rotary=1, **heads)
    g.check(GROUP_QUERY, *separate, *cache, local_window_size=2, softcap=0.5, scale=0.4, **heads)
    tables = g.random(2, 8, 8)
    g.check(
        GROUP_QUERY, *separate, *cache, *tables, None, None, g.random(2), do_rotary=1, rotary_interleaved=1, **heads
    )
    g.check(GROUP_QUERY, *separate, *cache, smooth_softmax=1, **heads)
    calls = [(1, 3, 0), (2, 1, 3), (1, 2, 2)]
    sizes = [{"batch": batch, "s": new, "past": old, "total": old + new} for batch, new, old in calls]
    g.record("microsoft_group_query", sizes)


RECORDERS = [layers, attention, group_query]
