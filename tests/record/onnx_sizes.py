"""Models whose sizes come from values, broadcast as they run, or change in control flow."""

from collections.abc import Callable

import numpy as np
from cases import CASES, write_case
from onnx import TensorProto, helper
from onnx_graph import Graph, floats, runtime_session

LAST = 2**63 - 1


def computed_sizes() -> None:
    """Each operator that takes sizes, with numbers that only a call gives."""
    g = Graph()
    numbers = [[-1, 6, 2, 1, 3, LAST, -3, 2], [0, -1, 1, 0, 1, -2, -LAST, -3], [12, 2, 3, 2, 0, 0, 1, 1]]
    x, n = g.input(["n", 3, 4]), g.input([8], np.int64, lambda sizes: numbers[sizes["set"]])

    def at(*positions: int) -> str:
        return g.op("Gather", n, list(positions))

    g.check("Softmax", g.op("Reshape", x, at(0, 1)))
    g.check("Reshape", x, g.op("Concat", at(2), [-1, 4], axis=0))
    g.check("Slice", x, at(6), at(5), [2])
    g.check("Slice", x, at(5), at(6), [1], [-1])
    g.check("Slice", x, at(6), at(5), [2], at(7))
    g.check("Slice", x, [-1], [-LAST], [1], at(7))
    g.check("HannWindow", g.op("Gather", n, 2))
    g.check("STFT", g.op("Reshape", x, [1, -1, 1]), g.op("Gather", n, 2), None, 4)
    g.check("TopK", x, at(4), outputs=2)
    g.check("Tile", x, g.op("Concat", [1], at(3, 2), axis=0))
    g.check("Expand", g.op("ReduceMax", x, [1]), g.op("Concat", [1], at(4), [1], axis=0))
    g.check("ConstantOfShape", at(2, 4))
    g.check("Pad", x, g.op("Concat", [0, 0], at(7), [0], at(3, 4), axis=0))
    g.check("Split", x, g.op("Concat", at(4), g.op("Sub", [4], at(4)), axis=0), axis=2, outputs=2)
    g.check("Range", g.op("Gather", n, 4), g.op("Gather", n, 0), g.op("Gather", n, 7))
    g.check("OneHot", [0, 2], g.op("Gather", n, 2), floats(0, 1))
    g.record("computed_sizes", [{"n": 2, "set": k} for k in range(3)])


def float_sizes() -> None:
    g = Graph()
    x = g.input([1, 2, "h", "w"])
    sides = g.op("Cast", g.op("Shape", x, start=2), to=TensorProto.FLOAT)
    g.check("ConstantOfShape", g.op("Cast", g.op("Mul", sides, 0.7), to=TensorProto.INT64))
    g.check("ConstantOfShape", g.op("Cast", g.op("Sqrt", g.op("ReduceProd", sides)), to=TensorProto.INT64))
    scale = g.op("Div", floats(7), g.op("ReduceMin", sides))
    for mode in ["nearest", "linear", "cubic"]:
        g.check("Resize", x, None, g.op("Concat", floats(1, 1), scale, scale, axis=0), mode=mode)
    g.check("Resize", x, None, None, [3, 4], axes=[2, 3], mode="linear", antialias=1)
    g.check("Resize", x, None, None, [5, 5], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger")
    region = g.op(
        "Concat", floats(0, 0, 0.1), g.op("Div", floats(1), g.op("ReduceMax", sides)), floats(1, 1, 0.9, 0.8), axis=0
    )
    g.check("Resize", x, region, None, [1, 2, 3, 3], mode="linear", coordinate_transformation_mode="tf_crop_and_resize")
    g.record("float_sizes", [{"h": 4, "w": 9}, {"h": 11, "w": 10}])


def open_broadcasts() -> None:
    """The names of the axes promise nothing."""
    g = Graph()
    a = g.input(["n", "m"])
    b = g.input(["p", "q"])
    g.inputs[1].type.CopyFrom(g.inputs[0].type)
    g.check("Sub", a, b)
    g.check("Where", g.op("Less", b, 0.0), a, 2.0)
    g.check("Expand", a, g.op("Shape", b))
    g.check("Div", a, g.op("Slice", g.op("Abs", a), [-1], [LAST], [0]))
    g.check("MatMul", g.op("Unsqueeze", a, [2]), g.op("Unsqueeze", b, [1]))
    shapes = [(3, 19, 3, 19), (1, 19, 3, 1), (3, 1, 1, 19), (0, 2, 1, 2), (1, 1, 1, 1)]
    g.record("open_broadcasts", [dict(zip("nmpq", shape)) for shape in shapes], reference=True)


def broadcast_attention() -> None:
    g = Graph()
    x, mask = g.input(["b", 2, "s", 8]), g.input(["c", 1, "q", "k"])
    scores = g.op("Mul", g.op("MatMul", x, g.op("Transpose", x, perm=[0, 1, 3, 2])), 0.25)
    g.check("MatMul", g.op("Softmax", g.op("Add", scores, mask)), x)
    values = g.op("Expand", x, g.op("Concat", g.op("Shape", mask, end=1), [1, 1, 1], axis=0))
    g.check("MatMul", g.op("Softmax", scores), values)
    shapes = [(2, 19, 2, 19, 19), (2, 19, 1, 1, 19), (1, 5, 3, 5, 1), (1, 1, 2, 4, 1)]
    g.record("broadcast_attention", [dict(zip("bscqk", shape)) for shape in shapes])


def grown_formulas() -> None:
    g = Graph()
    rolled = shrunk = g.input(["n", 2])
    for shift in [4, -3] * 6:
        halves = [g.op("Slice", rolled, [shift], [LAST]), g.op("Slice", rolled, [0], [shift])]
        rolled = g.op("Concat", *halves, axis=0)
        halves = [g.op("Slice", shrunk, [1], [LAST], [0], [2]), g.op("Slice", shrunk, [0], [-2], [0], [2])]
        shrunk = g.op("Concat", *halves, axis=0)
    g.results += [rolled, shrunk]
    g.record("grown_formulas", [{"n": 50}, {"n": 3}])


def loop_body(g: Graph, *carried: int | None) -> tuple[Graph, list[str]]:
    """A body with its turn and its condition, and a float tensor of each rank, or a sequence for None."""
    body = Graph(outer=g)
    names = [body.input([], np.int64), body.input([], np.bool_)]
    for rank in carried:
        names.append(body.name())
        make: Callable = helper.make_tensor_sequence_value_info if rank is None else helper.make_tensor_value_info
        body.inputs.append(make(names[-1], TensorProto.FLOAT, None if rank is None else [None] * rank))
    return body, names


def changing_loops() -> None:
    g = Graph()
    x, count = g.input(["n", 3]), g.input([], np.int64, lambda sizes: sizes["count"])
    empty = np.zeros((0, 3), np.float32)

    b, (turn, going, rows, columns, first, second) = loop_body(g, 2, 2, 2, 2)
    mean = b.op("ReduceSum", rows, [0])
    grown = [b.op("Concat", rows, b.op("Add", mean, x), axis=0), b.op("Concat", columns, b.op("Neg", x), axis=1)]
    swapped = [b.op("Slice", second, [1], [LAST]), b.op("Neg", first)]
    body = b.graph(b.op("Identity", going), *grown, *swapped, b.op("Identity", mean))
    g.check("Loop", count, True, empty, x, x, g.random(7, 3), body=body, outputs=5)

    # It ends by its condition alone, and what it has appended to is read only inside.
    b, (turn, going, rows) = loop_body(g, 2)
    longer = b.op("Concat", rows, b.op("Cos", b.op("ReduceSum", b.op("Concat", rows, x, axis=0), [0])), axis=0)
    body = b.graph(b.op("Less", turn, count), longer, b.op("Sin", b.op("ReduceMax", longer, [0])))
    g.results.append(g.many(2, "Loop", None, True, empty, body=body)[1])
    g.record("changing_loops", [{"n": 2, "count": 40}, {"n": 5, "count": 1}])


def changing_branches() -> None:
    g = Graph()
    x, flag = g.input(["n", 3]), g.input([], np.bool_, lambda sizes: sizes["flag"])
    one, other = Graph(outer=g), Graph(outer=g)
    length = one.op("Cast", one.op("ReduceSum", one.op("Abs", x), keepdims=0), to=TensorProto.INT64)
    steps = one.op("Cast", one.op("Range", 0, length, 1), to=TensorProto.FLOAT)
    then_branch = one.graph(one.op("Concat", x, one.op("Neg", x), axis=0), steps, one.op("SequenceConstruct", x))
    pair = other.op("SequenceConstruct", other.op("Slice", x, [1], [LAST]), x)
    else_branch = other.graph(other.op("Transpose", x), other.op("Identity", floats(1, 2)), pair)
    matrix, vector, sequence = g.many(3, "If", flag, then_branch=then_branch, else_branch=else_branch)
    g.results += [matrix, vector]
    g.check("ConcatFromSequence", sequence, axis=0)
    g.record("changing_branches", [{"n": 4, "flag": 1}, {"n": 2, "flag": 0}, {"n": 9, "flag": 1}])


def open_sequences() -> None:
    g = Graph()
    x, repeats = g.input(["n", 3]), g.input(["n"], np.int64, lambda sizes: (np.arange(sizes["n"]) * 2 + 1) % 3)
    rows, first = g.op("SplitToSequence", x, keepdims=0), g.op("Gather", repeats, 0)

    b, (turn, going, pieces, sums) = loop_body(g, None, None)
    row, times = b.op("SequenceAt", rows, turn), b.op("Gather", repeats, b.op("Unsqueeze", turn, [0]))
    repeated = b.op("Expand", row, b.op("Concat", times, [1], axis=0))
    more = [b.op("SequenceInsert", pieces, repeated), b.op("SequenceInsert", sums, b.op("ReduceSum", repeated, [0]))]
    body, empty = b.graph(b.op("Identity", going), *more), g.op("SequenceEmpty")
    pieces, sums = g.many(2, "Loop", g.op("SequenceLength", rows), True, empty, empty, body=body)
    joined = g.op("ConcatFromSequence", pieces, axis=0)
    g.results.append(joined)
    g.check("ConcatFromSequence", sums, axis=2, new_axis=1)
    g.check("SequenceAt", g.op("SplitToSequence", joined, repeats), -1)
    g.check("ConcatFromSequence", g.op("SequenceErase", g.op("SplitToSequence", x, 2), first), axis=0)
    g.check("ConcatFromSequence", g.op("SequenceInsert", rows, floats(7, 8, 9), first), axis=0, new_axis=1)
    g.check("SequenceAt", g.op("SequenceConstruct", x, joined), first)
    g.record("open_sequences", [{"n": 3}, {"n": 8}])


def optional_input() -> None:
    """ONNX Runtime leaves an optional out where tosac is given an empty tensor."""
    g = Graph()
    x, bias = g.input([2, 3]), g.name()
    content = helper.make_tensor_type_proto(TensorProto.FLOAT, [3])
    g.inputs.append(helper.make_value_info(bias, helper.make_optional_type_proto(content)))
    given, missing = Graph(outer=g), Graph(outer=g)
    then_branch = given.graph(given.op("Add", x, given.op("OptionalGetElement", bias)))
    y = g.op(
        "If", g.op("OptionalHasElement", bias), then_branch=then_branch, else_branch=missing.graph(missing.op("Neg", x))
    )
    model = g.model(y).SerializeToString()
    calls = [[g.random(2, 3), g.random(rows)] for rows in (3, 0)]
    feeds = [{name: own for name, own in zip([x, bias], call) if own.size} for call in calls]
    results = [runtime_session(model).run(None, feed) for feed in feeds]
    write_case(CASES / "onnx/optional_input", model, ".onnx", list(zip(calls, results)))


def merged_decoder() -> None:
    """Successive calls, with the caches fed back. One grows, and the other is written in the first call alone."""
    g = Graph()
    token, memory, has_cache = g.input([1, 2, "new", 4]), g.input([1, 2, "length", 4]), g.input([1], np.bool_)
    for name in ["past.own", "past.cross"]:
        g.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2, "length", 4]))

    def attended(b: Graph, *caches: str) -> str:
        scores = [b.op("MatMul", token, b.op("Transpose", cache, perm=[0, 1, 3, 2])) for cache in caches]
        return b.op("Add", *(b.op("MatMul", b.op("Softmax", own), cache) for own, cache in zip(scores, caches)))

    later, first = Graph(outer=g), Graph(outer=g)
    longer, nothing = later.op("Concat", "past.own", later.op("Sin", token), axis=2), g.random(0, 2, 1, 4)
    later.nodes.append(helper.make_node("Identity", [later.operand(nothing)], ["present.cross"]))
    then_branch = later.graph(attended(later, longer, "past.cross"), longer, "present.cross")
    caches = [first.op("Sin", token), first.op("Cos", memory)]
    else_branch, outputs = first.graph(attended(first, *caches), *caches), ["y", "present.own", "present.cross"]
    g.nodes.append(helper.make_node("If", [has_cache], outputs, then_branch=then_branch, else_branch=else_branch))
    model = g.model(*outputs).SerializeToString()
    inputs = [g.random(4, 1, 2, 2, 4), g.random(4, 1, 2, 5, 4), np.arange(4)[:, None] > 0]
    feed, results = {name: g.random(1, 2, 0, 4) for name in ["past.own", "past.cross"]}, []
    for call in zip(*inputs):
        y, own, cross = runtime_session(model).run(None, feed | dict(zip([token, memory, has_cache], call)))
        feed = {"past.own": own, "past.cross": cross if cross.size else feed["past.cross"]}
        results.append(y)
    write_case(CASES / "onnx/merged_decoder", model, ".onnx", [(inputs, [np.stack(results)])], steps=True)


RECORDERS = [
    optional_input,
    merged_decoder,
    computed_sizes,
    float_sizes,
    open_broadcasts,
    broadcast_attention,
    grown_formulas,
    changing_loops,
    changing_branches,
    open_sequences,
]
