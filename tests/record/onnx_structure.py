"""Cases for what surrounds the operators: control flow, functions, storage, and whole small networks."""

import numpy as np
import onnx
from cases import CASES
from onnx import AttributeProto, TensorProto, helper
from onnx_graph import LOCAL, Graph, floats


def branch(outer: Graph, operator: str, *operands: str | np.ndarray) -> onnx.GraphProto:
    g = Graph(outer=outer)
    return g.graph(g.op(operator, *operands))


def control_flow() -> None:
    g = Graph()
    x, count = g.input(["n", 3]), g.input([], np.int64, lambda sizes: sizes["n"] - 1)
    flag, rows = g.op("Greater", count, 1), g.op("Gather", g.op("Shape", x), 0)
    g.check("If", flag, then_branch=branch(g, "Exp", x), else_branch=branch(g, "MatMul", x, g.random(3, 2)))
    g.check("If", g.op("Less", rows, 0), then_branch=branch(g, "Shape", x), else_branch=branch(g, "Identity", [4]))

    # A trip count that is data, and a branch inside that reads the main graph.
    body = Graph(outer=g)
    step, goes_on, total = body.input([], np.int64), body.input([], np.bool_), body.input(["n", 3])
    branches = {"then_branch": branch(g, "Add", total, x), "else_branch": branch(g, "Mul", total, x)}
    changed = body.op("If", body.op("Equal", step, 1), **branches)
    g.check("Loop", count, np.array(True), x, body=body.graph(body.op("Identity", goes_on), changed))

    # Ends early, so the data decides how many rows are stacked.
    body = Graph(outer=g)
    step, _, total = body.input([], np.int64), body.input([], np.bool_), body.input([3])
    start = body.op("Unsqueeze", step, [0])
    row = body.op("Squeeze", body.op("Slice", x, start, body.op("Add", start, 1)), [0])
    outputs = [body.op("Less", step, 2), body.op("Add", total, row), body.op("Mul", total, row), body.op("Neg", step)]
    g.check("Loop", rows, np.array(True), floats(1, 2, 3), body=body.graph(*outputs), outputs=3)

    body = Graph(outer=g)
    state, row, column = body.input([3]), body.input([3]), body.input([3])
    outputs = [body.op("Tanh", body.op("Add", state, row)), body.op("Mul", state, column)]
    sweeps = {"scan_input_axes": [0, 1], "scan_input_directions": [1, 0], "scan_output_axes": [-1]}
    scan = {"num_scan_inputs": 2, "scan_output_directions": [1], "body": body.graph(*outputs)}
    g.check("Scan", floats(0, 1, 0), x, g.op("Transpose", x), outputs=2, **scan, **sweeps)
    g.record("control_flow", [{"n": 5}, {"n": 2}, {"n": 1}])


def functions() -> None:
    def referring(node: onnx.NodeProto, name: str, reference: str) -> onnx.NodeProto:
        node.attribute.append(AttributeProto(name=name, type=AttributeProto.FLOAT, ref_attr_name=reference))
        return node

    g = Graph()
    opsets = [helper.make_opsetid("", g.opset), helper.make_opsetid(LOCAL, 1)]
    leaky = [
        referring(helper.make_node("LeakyRelu", ["x"], ["leaky"]), "alpha", "slope"),
        helper.make_node("Clip", ["leaky", "", "most"], ["y"]),
    ]
    twice = [
        referring(helper.make_node("Leaky", ["x"], ["leaky"], domain=LOCAL), "slope", "first"),
        helper.make_node("Leaky", ["leaky"], ["y"], domain=LOCAL),
    ]
    default = [helper.make_attribute("slope", 0.25)]
    g.functions = [
        helper.make_function(LOCAL, "Leaky", ["x", "most"], ["y"], leaky, opsets, attribute_protos=default),
        helper.make_function(LOCAL, "Twice", ["x"], ["y", "leaky"], twice, opsets, attributes=["first"]),
    ]
    x = g.input([8])
    g.check(f"{LOCAL}.Leaky", x)
    g.check(f"{LOCAL}.Leaky", x, 0.3, slope=2.0)
    g.check(f"{LOCAL}.Twice", x, first=0.5, outputs=2)
    g.record("functions")


def float16() -> None:
    g = Graph()
    x = g.input([2, 4], np.float16)
    product = g.op("MatMul", x, g.random(4, 3).astype(np.float16))
    rounded = g.op("CastLike", g.op("Mul", g.input([3]), 1000.0), x)
    g.record("float16", model=g.model(product, g.op("Cast", rounded, to=TensorProto.FLOAT)))


def classifier() -> None:
    """Its weights are external, in one file."""
    g = Graph(13)
    stem = g.op("Conv", g.input(["batch", 3, "h", "w"]), g.random(8, 3, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1])
    stem = g.op("Relu", g.op("BatchNormalization", stem, *g.random(3, 8), np.abs(g.random(8)) + 4))
    stem = g.op("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    depthwise = g.op("Clip", g.op("Conv", stem, g.random(8, 1, 3, 3), g.random(8), group=8, pads=[1] * 4), 0.0, 6.0)
    gate = g.op("HardSigmoid", g.op("Conv", g.op("GlobalAveragePool", depthwise), g.random(8, 8, 1, 1)))
    block = g.op("Add", stem, g.op("Conv", g.op("Mul", depthwise, gate), g.random(8, 8, 1, 1) / 4))
    logits = g.op("Gemm", g.op("Flatten", g.op("GlobalAveragePool", block)), g.random(5, 8), g.random(5), transB=1)
    model = g.model(g.op("Softmax", logits))
    g.record("classifier", [{"batch": 1, "h": 12, "w": 12}, {"batch": 2, "h": 7, "w": 10}], model)
    path = CASES / "onnx" / "classifier" / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=16)


def encoder() -> None:
    """One transformer layer, spelled out as older exporters do."""
    g = Graph(14)
    tokens = g.input(["batch", "s"], np.int64, lambda sizes: g.rng.integers(0, 10, sizes["batch"] * sizes["s"]))
    x, leading = g.op("Gather", g.random(10, 8), tokens), g.op("Shape", tokens)

    def dense(x: str) -> str:
        return g.op("Add", g.op("MatMul", x, g.random(8, 8)), g.random(8))

    def heads(perm: list[int]) -> str:
        return g.op("Transpose", g.op("Reshape", dense(x), g.op("Concat", leading, [2, 4], axis=0)), perm=perm)

    padding = g.op("Unsqueeze", g.op("Cast", g.op("Equal", tokens, 0), to=TensorProto.FLOAT), [1, 2])
    scores = g.op("Div", g.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 2.0)
    weights = g.op("Softmax", g.op("Add", scores, g.op("Mul", padding, -10000.0)))
    attended = g.op("Transpose", g.op("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = g.op("Add", x, dense(g.op("Reshape", attended, [0, 0, -1])))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes=[-1])
    x = dense(g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-5))))
    gelu = g.op("Mul", g.op("Mul", x, g.op("Add", g.op("Erf", g.op("Div", x, 2**0.5)), 1.0)), 0.5)
    g.record("encoder", [{"batch": 2, "s": 7}, {"batch": 1, "s": 1}], g.model(gelu))


RECORDERS = [control_flow, functions, float16, classifier, encoder]
