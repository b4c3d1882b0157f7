"""Cases for opsets under 7, and for operators that ONNX has dropped or that models seldom hold."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_graph import Graph, floats


def opset_1() -> None:
    """ONNX Runtime starts at opset 7, so it runs each node's later spelling."""
    old, new = Graph(1), Graph(13)
    x, channels, plane = old.input([2, 3, 2, 3]), old.random(3), old.random(3, 2)
    new.numbers, new.inputs = old.numbers, old.inputs
    by_channel, statistics = channels[:, None, None], [*old.random(3, 3), floats(1, 2, 3)]

    def pair(first: str, second: str) -> None:
        old.results.append(old.op("Cast", first, to="FLOAT"))
        new.results.append(new.op("Cast", second, to=TensorProto.FLOAT))

    pair(old.op("Add", x, channels, broadcast=1, axis=1, consumed_inputs=[0, 0]), new.op("Add", x, by_channel))
    pair(old.op("Mul", x, channels, broadcast=1), new.op("Mul", x, channels))
    pair(old.op("Less", x, plane, broadcast=1, axis=1), new.op("Less", x, plane[..., None]))
    pair(old.op("PRelu", x, channels), new.op("PRelu", x, by_channel))
    pair(old.op("Selu", x), new.op("Selu", x, alpha=1.6732, gamma=1.0507))
    pair(old.op("Dropout", x, is_test=1, ratio=0.5), x)
    pair(old.op("Concat", x, x), new.op("Concat", x, x, axis=1))
    pair(old.op("Tile", x, 2.0, 2.0), new.op("Tile", x, [1, 1, 2, 1]))
    pair(old.op("GlobalLpPool", x, p=3.0), new.op("GlobalLpPool", x, p=3))
    pair(old.op("Pad", x, paddings=[0, 0, 1, 0, 0, 0, 0, 2]), new.op("Pad", x, [0, 0, 1, 0, 0, 0, 0, 2]))
    pair(old.many(2, "Split", x, floats(1, 2), axis=1)[1], new.many(2, "Split", x, [1, 2], axis=1)[1])
    pair(
        old.op("BatchNormalization", x, *statistics, is_test=1, consumed_inputs=[0, 0, 0, 1, 1]),
        new.op("BatchNormalization", x, *statistics),
    )
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    pair(
        old.op("Upsample", x, height_scale=2.0, width_scale=1.0),
        new.op("Resize", x, None, floats(1, 1, 2, 1), **nearest),
    )
    pair(
        old.op("Gemm", old.op("Reshape", x, shape=[-1, 3]), plane, channels[:2], broadcast=1),
        new.op("Gemm", new.op("Reshape", x, [-1, 3]), plane, channels[:2]),
    )
    flat = [old.op("Reshape", result, shape=[-1]) for result in old.results]
    shapes = [old.op("Shape", result) for result in old.results]
    model = old.model(old.op("Concat", *flat, axis=0), old.op("Concat", *shapes, axis=0))
    old.record("opset_1", model=model, stand_in=new.gathered(), rtol=1e-5, atol=1e-6)


def experimental() -> None:
    g = Graph(9)
    x = g.input([1, 2, "h", 4])
    for operator in ["Affine", "ScaledTanh", "ParametricSoftplus"]:
        g.check(operator, x, alpha=0.7, beta=-1.5)
    g.check("Scale", x, scale=3.0)
    g.check("ImageScaler", x, scale=0.5, bias=[1.0, -2.0])
    g.check("Crop", x, border=[1, 0, 0, 2])
    g.check("Crop", x, border=[2, 1, 0, 0], scale=[2, 1])
    g.check("DynamicSlice", x, [1, 0], [100, -1], [2, 3])
    g.record("experimental", [{"h": 3}, {"h": 4}])


def sparse_weights() -> None:
    g = Graph()
    x, indices = g.input([2, 3]), {"flat": [1, 5], "coordinates": [[0, 2], [1, 0]]}
    for name in indices:
        g.check("Add", x, name)
    model = g.gathered()
    for name, places in indices.items():
        values = numpy_helper.from_array(g.random(2), name)
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(places)), [2, 3])
        model.graph.sparse_initializer.append(sparse)
    g.record("sparse_weights", model=model)


def ngrams() -> None:
    g = Graph()
    texts = g.input([2, "n"], np.int64, lambda sizes: g.rng.choice([-7, 2, 3, 2**40], 2 * sizes["n"]))
    pool = [2, -7, 2**40] + [2, 2, 3, -7, 2**40, 2] + [2, 2, 3, 3, -7, 2]
    vocabulary = {"pool_int64s": pool, "ngram_counts": [0, 3, 9], "ngram_indexes": [1, 0, 2, 3, 7, 5, 6, 4]}
    for mode, shortest, longest, skipped in [("TF", 1, 3, 2), ("IDF", 2, 2, 0), ("TFIDF", 2, 3, 50)]:
        lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skipped}
        x = g.op("Gather", texts, 0) if mode == "IDF" else texts
        g.check("TfIdfVectorizer", x, mode=mode, weights=list(g.random(8)), **lengths, **vocabulary)
    g.record("ngrams", [{"n": 30}, {"n": 1}])


def flex_attention() -> None:
    g = Graph(26)
    heads = [g.input([1, 4, "s", 3]), g.input([1, 2, 5, 3]), g.input([1, 2, 5, 2])]
    scores, weights = Graph(outer=g), Graph(outer=g)
    biased = scores.op("Add", scores.op("Tanh", scores.input([1, 4, "s", 5])), g.random(5))
    squared = weights.op("Pow", weights.input([1, 4, "s", 5]), 2.0)
    g.check("ai.onnx.preview.FlexAttention", *heads)
    g.check(
        "ai.onnx.preview.FlexAttention",
        *heads,
        scale=2.0,
        score_mod=scores.graph(biased),
        prob_mod=weights.graph(squared),
    )
    model = g.gathered()
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    g.record("flex_attention", [{"s": 3}, {"s": 1}], model, reference=True)


RECORDERS = [opset_1, experimental, sparse_weights, ngrams, flex_attention]
