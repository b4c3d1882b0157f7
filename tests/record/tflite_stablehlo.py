"""Models with what converters from PyTorch and JAX write: StableHLO's operators and composites."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tflite_graph import Graph, options


def combiner(g: Graph, name: str | None, dtype: str = "float32") -> int:
    """A subgraph that combines two elements, or gives the second."""
    body = Graph(g.model)
    old, new = body.parameter(dtype), body.parameter(dtype)
    body.output(body.op(f"STABLEHLO_{name}", [old, new], dtype=dtype) if name else new)
    return body.number


def stablehlo_arithmetic(g: Graph) -> None:
    x, y = g.random_input(2, 3), g.random_input(2, 3)
    for name in ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", "ATAN2"):
        g.show(name, [x, y])
    numbers, amounts = g.input(np.array([-7, 5, 1, 3], np.int32)), g.input(np.array([1, 0, 31, 30], np.int32))
    for name in ("STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT"):
        g.show(name, [numbers, amounts], dtype="int32")
    flags = [g.input(np.array(values, bool)) for values in ([0, 0, 1, 1], [0, 1, 0, 1])]
    g.show("STABLEHLO_AND", flags, dtype="bool")
    for source, dtype in ((x, "int32"), (x, "uint8"), (numbers, "uint32"), (numbers, "int16")):
        g.show("BITCAST", [source], dtype=dtype)
    g.show("BITCAST", [g.input(np.array([[0, 0, -64, 63], [1, 2, 3, -60]], np.int8))])
    g.show("BITCAST", [g.input(np.array([[-1, 2], [3, -4]], np.int32))], dtype="int64")

    branches = [Graph(g.model) for _ in range(3)]
    for branch, name in zip(branches, ("NEG", "SQUARE", "EXP"), strict=True):
        branch.show(name, [branch.parameter("float32", [2, 3])])
    settings = options("StablehloCase", branchSubgraphIndices=[branch.number for branch in branches])
    for index in (*(g.input(np.array(at, np.int32)) for at in (0, 1, 2, -1, 3)), g.ints(1)):
        g.show("STABLEHLO_CASE", [index, x], settings)


def stablehlo_windows(g: Graph) -> None:
    x, fill = g.random_input(3, 5), g.random_input()
    g.show("DILATE", [x, g.ints([2, 3]), fill])
    for low, high, between in (([1, -1], [0, 2], [0, 0]), ([-1, 2], [1, -3], [2, 1])):
        settings = options("StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=between)
        g.show("STABLEHLO_PAD", [x, fill], settings)

    window = [g.constant(np.array(values, np.int64)) for values in ([2, 2], [1, 2], [1, 2])]
    for function in ("ADD", "MUL", "MINIMUM", "MAXIMUM"):
        settings = options("ReduceWindow", reduceFunction=getattr(schema.ReduceWindowFunction, function))
        g.show("REDUCE_WINDOW", [x, g.floats(0.25), *window], settings)

    plain = {"windowStrides": [1, 1], "baseDilations": [1, 1], "windowDilations": [1, 1], "padding": [0] * 4}
    for name, initial, shape in (
        ("MAXIMUM", g.floats(-np.inf), {"windowDimensions": [2, 3], "windowStrides": [2, 2], "padding": [0, 1, 1, 2]}),
        ("ADD", g.floats(0), {"windowDimensions": [1, 5], "padding": [0, 0, 4, 0]}),
        ("ADD", fill, {"windowDimensions": [2, 2], "baseDilations": [2, 1], "padding": [1, 0, -1, 0]}),
        ("MINIMUM", fill, {"windowDimensions": [1, 2], "windowStrides": [2, 3], "windowDilations": [1, 3]}),
    ):
        settings = options("StablehloReduceWindow", bodySubgraphIndex=combiner(g, name), **plain | shape)
        g.show("STABLEHLO_REDUCE_WINDOW", [x, initial], settings)


def stablehlo_indexing(g: Graph) -> None:
    x = g.random_input(3, 4, 2)

    def gather(indices: int, offsets: list[int], dropped: list[int], indexed: list[int], *sizes: int, at: int) -> None:
        axes = {"offsetDims": offsets, "collapsedSliceDims": dropped, "startIndexMap": indexed}
        settings = options("StablehloGather", indexVectorDim=at, sliceSizes=list(sizes), **axes)
        rank = len(g.table.tensors[indices].shape) - 1 + len(offsets)
        g.output(g.shaped(g.op("STABLEHLO_GATHER", [x, indices], settings), [1] * rank))

    pairs = g.input(np.array([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 9]]], np.int64))
    rows = g.input(np.array([[2], [0], [2], [7]], np.int32))
    gather(pairs, [2, 3], [0], [1, 0], 1, 2, 2, at=2)
    gather(rows, [1, 2], [1], [1], 3, 1, 2, at=1)
    gather(rows, [1, 2, 3], [], [0], 2, 3, 1, at=1)

    def scatter(name: str | None, indices: int, updates: int, *axes: list[int], at: int) -> None:
        named = dict(zip(("updateWindowDims", "insertedWindowDims", "scatterDimsToOperandDims"), axes, strict=True))
        body = combiner(g, name)
        settings = options("StablehloScatter", indexVectorDim=at, updateComputationSubgraphIndex=body, **named)
        g.show("STABLEHLO_SCATTER", [x, indices, updates], settings)

    scatter("ADD", pairs, g.random_input(2, 3, 2, 2), [2, 3], [0], [1, 0], at=2)
    rows, updates = g.input(np.array([[2], [-1], [2], [7]], np.int32)), g.random_input(3, 4, 2)
    for name in (None, "MULTIPLY", "MAXIMUM", "MINIMUM"):
        scatter(name, rows, updates, [0, 2], [1], [1], at=1)


def composite(g: Graph, name: str, inputs: list[int], body: Graph, **attributes: float) -> int:
    settings = options("StableHLOComposite", name=name, decompositionSubgraphIndex=body.number)
    settings.compositeAttributes = list(flexbuffers.Dumps(attributes))
    return g.op("STABLEHLO_COMPOSITE", inputs, settings)


def rms_norm(g: Graph, shape: list[int], epsilon: float) -> Graph:
    x, gain = g.parameter("float32", shape), g.parameter("float32", shape[-1:])
    mean = g.op("MEAN", [g.op("MUL", [x, x], options("Mul")), g.ints([3])], options("Reducer"))
    mean = g.op("RESHAPE", [g.op("ADD", [mean, g.floats(epsilon)], options("Add")), g.ints([*shape[:-1], 1])])
    g.show("MUL", [g.op("MUL", [x, g.op("RSQRT", [mean])], options("Mul")), gain], options("Mul"))
    return g


def attention(g: Graph, shapes: list[list[int]], scale: float) -> Graph:
    """Over [1, positions, heads, depth], with fewer heads of keys than of queries."""
    query, key, value, mask = (g.parameter("float32", shape) for shape in shapes)
    (_, queries, heads, depth), (_, keys, groups, _) = shapes[:2]
    swap, root = g.ints([0, 2, 1, 3]), g.floats(scale**0.5)

    def reshaped(x: int, *shape: int) -> int:
        return g.op("RESHAPE", [x, g.ints(shape)])

    def repeated(x: int) -> int:
        x = reshaped(g.op("TRANSPOSE", [x, swap]), 1, groups, 1, keys, depth)
        return g.op("BROADCAST_TO", [x, g.ints([1, groups, heads // groups, keys, depth])])

    query = reshaped(g.op("TRANSPOSE", [g.op("MUL", [query, root], options("Mul")), swap]), heads, queries, depth)
    key = g.op("MUL", [reshaped(repeated(key), 1, heads, keys, depth), root], options("Mul"))
    key = reshaped(g.op("TRANSPOSE", [key, g.ints([0, 1, 3, 2])]), heads, depth, keys)
    scores = g.op("ADD", [g.op("BATCH_MATMUL", [query, key], options("BatchMatMul")), mask], options("Add"))
    weights = reshaped(g.op("SOFTMAX", [scores], options("Softmax", beta=1.0)), heads, queries, keys)
    result = g.op("BATCH_MATMUL", [weights, reshaped(repeated(value), heads, keys, depth)], options("BatchMatMul"))
    g.show("TRANSPOSE", [reshaped(result, 1, heads, queries, depth), swap])
    return g


def composites(g: Graph) -> None:
    """The decompositions are spelled as litert-torch 0.10 spells them."""
    shapes, epsilon, scale = [[1, 3, 4, 8], [1, 5, 2, 8], [1, 5, 2, 8], [1, 1, 3, 5]], 1e-6, 8**-0.5
    query, *others = (g.random_input(*shape) for shape in shapes)
    body = rms_norm(Graph(g.model), shapes[0], epsilon)
    query = composite(g, "odml.rms_norm", [query, g.weights(8)], body, epsilon=epsilon)
    body = attention(Graph(g.model), shapes, scale)
    g.output(composite(g, "odml.scaled_dot_product_attention", [query, *others], body, scale=scale))
