"""Models that cover TFLite's control flow, state and detection."""

from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers
from tflite_graph import ABSENT, RELU, RELU6, TANH, Graph, options

BATCH, STEPS, FEATURES, UNITS, PROJECTED = 2, 3, 4, 5, 3


def add(g: Graph, a: int, b: int, dtype: str = "float32") -> int:
    return g.op("ADD", [a, b], options("Add"), dtype)


def counts_to(g: Graph, limit: int, others: Sequence[tuple[str, Sequence[int]]]) -> int:
    """A loop's condition, over a counter and then other operands."""
    condition = Graph(g.model)
    counter = condition.parameter("int32")
    for dtype, shape in others:
        condition.parameter(dtype, shape)
    condition.show("LESS", [counter, condition.ints(limit)], dtype="bool")
    return condition.number


def control_flow(g: Graph) -> None:
    x = g.random_input(3)
    doubled, negated = Graph(g.model), Graph(g.model)
    doubled.show("MUL", [doubled.parameter("float32", [3]), doubled.floats(2)], options("Mul"))
    negated.show("NEG", [negated.parameter("float32", [3])])
    branches = options("If", thenSubgraphIndex=doubled.number, elseSubgraphIndex=negated.number)
    for condition in (g.input(np.array([True])), g.input(np.array([False])), g.constant(np.array([False]))):
        g.show("IF", [condition, x], branches)
    composite = options("StableHLOComposite", name="twice", decompositionSubgraphIndex=doubled.number)
    composite.compositeAttributes = list(flexbuffers.Dumps({}))
    g.show("STABLEHLO_COMPOSITE", [x], composite)
    unrolled_rnn(g)


def unrolled_rnn(g: Graph) -> None:
    """A loop as the converter writes one for a Keras layer: each pass splices its row into a list of results."""
    others = [("float32", [1, 3]), ("float32", [4, 1, 3]), ("float32", [4, 1, 3]), ("float32", [3, 3])]
    body = Graph(g.model)
    step = body.parameter("int32")
    hidden, results, rows, weights = (body.parameter(*other) for other in others)
    following = add(body, step, body.ints(1), "int32")
    mixed = body.op("FULLY_CONNECTED", [hidden, weights, ABSENT], options("FullyConnected"))
    hidden = body.op("TANH", [add(body, mixed, body.op("GATHER", [rows, step], options("Gather")))])

    def vector(first: int, rest: int) -> int:
        return body.op("PACK", [first, body.ints(rest), body.ints(rest)], options("Pack", valuesCount=3), "int32")

    before = body.op("SLICE", [results, body.ints([0] * 3), vector(step, -1)])
    after = body.op("SLICE", [results, vector(following, 0), body.ints([-1] * 3)])
    before, after = (body.shaped(part, [1, 1, 3], [-1, 1, 3]) for part in (before, after))
    row = body.op("EXPAND_DIMS", [hidden, body.ints(0)])
    body.output(
        following, hidden, body.op("CONCATENATION", [before, row, after], options("Concatenation")), rows, weights
    )
    settings = options("While", condSubgraphIndex=counts_to(g, 4, others), bodySubgraphIndex=body.number)
    initial = [g.ints(0), g.weights(1, 3), g.floats(np.zeros((4, 1, 3))), g.random_input(4, 1, 3), g.weights(3, 3)]
    g.output(*g.node("WHILE", initial, settings, ["int32"] + ["float32"] * 4)[:3])


def resources(g: Graph) -> None:
    def handle(graph: Graph, name: str) -> int:
        return graph.op("VAR_HANDLE", [], options("VarHandle", container="", sharedName=name), "resource")

    def read(graph: Graph, name: str, *shape: int) -> int:
        return graph.shaped(graph.op("READ_VARIABLE", [handle(graph, name)]), shape)

    def assign(graph: Graph, name: str, value: int) -> None:
        graph.node("ASSIGN_VARIABLE", [handle(graph, name), value], None, [])

    setup, body, grow, keep = (Graph(g.model) for _ in range(4))
    assign(setup, "window", setup.weights(4))
    assign(setup, "total", setup.weights(2))
    g.node("CALL_ONCE", [], options("CallOnce", initSubgraphIndex=setup.number), [])
    x = g.random_input(2)
    window = g.op("CONCATENATION", [read(g, "window", 4), x], options("Concatenation"))
    assign(g, "window", g.op("SLICE", [window, g.ints([2]), g.ints([4])]))

    counter, term = body.parameter("int32"), body.parameter("float32", [2])
    assign(body, "total", add(body, read(body, "total", 2), term))
    body.output(add(body, counter, body.ints(1), "int32"), term)
    loop = options("While", condSubgraphIndex=counts_to(g, 3, [("float32", [2])]), bodySubgraphIndex=body.number)
    passes, _ = g.node("WHILE", [g.ints(0), x], loop, ["int32", "float32"])

    total = read(grow, "total", 2)
    assign(grow, "total", grow.op("MUL", [total, grow.floats(0.5)], options("Mul")))
    grow.show("NEG", [grow.parameter("float32", [2])])
    keep.show("ABS", [keep.parameter("float32", [2])])
    is_positive = g.op("GREATER", [g.op("SUM", [x, g.ints(0)], options("Reducer")), g.floats(0)], dtype="bool")
    g.show("IF", [is_positive, x], options("If", thenSubgraphIndex=grow.number, elseSubgraphIndex=keep.number))
    g.output(window, passes, read(g, "total", 2))


def lstm_weights(g: Graph, *features: str) -> tuple[list[int], list[int], list[int]]:
    """The weights of one direction, its two states, and its layer norm weights."""
    outputs = PROJECTED if "projection" in features else UNITS

    def gates(*shape: int, count: int = 4, present: bool = True) -> list[int]:
        return [g.weights(*shape) if present and (n or "coupled" not in features) else ABSENT for n in range(count)]

    weights = gates(UNITS, FEATURES) + (gates(UNITS) if "diagonal" in features else gates(UNITS, outputs))
    weights += gates(UNITS, count=3, present="peepholes" in features) + gates(UNITS)
    weights += [g.weights(PROJECTED, UNITS), g.weights(PROJECTED)] if "projection" in features else [ABSENT] * 2
    return weights, [g.variable(BATCH, outputs), g.variable(BATCH, UNITS)], gates(UNITS, present="norm" in features)


def lstms(g: Graph) -> None:
    by_batch, by_time = g.random_input(BATCH, STEPS, FEATURES), g.random_input(STEPS, BATCH, FEATURES)

    def sequence(x: int, *features: str, **fields: object) -> None:
        weights, states, norms = lstm_weights(g, *features)
        settings = options("UnidirectionalSequenceLSTM", **{"fusedActivationFunction": TANH, **fields})
        g.show("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *weights, *states, *(norms if "norm" in features else [])], settings)

    sequence(by_batch)
    sequence(by_time, "coupled", "peepholes", timeMajor=True, fusedActivationFunction=RELU6)
    sequence(by_batch, "peepholes", "projection", "norm", cellClip=0.4, projClip=0.7)
    sequence(by_batch, "diagonal", diagonalRecurrentTensors=True)
    weights, states, norms = lstm_weights(g, "coupled", "norm")
    operands = [g.random_input(BATCH, FEATURES), *weights, *states, *norms]
    g.show("LSTM", operands, options("LSTM", fusedActivationFunction=TANH, cellClip=0.5))


def bidirectional_lstms(g: Graph) -> None:
    def both(x: int, auxiliary: list[int], *features: str, merge: bool, time_major: bool) -> None:
        (forward, forward_states, _), (backward, backward_states, _) = (lstm_weights(g, *features) for _ in range(2))
        operands = [x, *forward, *backward, *forward_states, *backward_states, *(auxiliary + [ABSENT] * 9)[:9]]
        fields = {"fusedActivationFunction": TANH, "mergeOutputs": merge, "timeMajor": time_major}
        settings = options("BidirectionalSequenceLSTM", **fields)
        g.output(*g.node("BIDIRECTIONAL_SEQUENCE_LSTM", operands, settings, ["float32"] * (1 if merge else 2)))

    by_batch, by_time = g.random_input(BATCH, STEPS, FEATURES), g.random_input(STEPS, BATCH, FEATURES)
    # LiteRT reads past the state if a batch-major batch has merged outputs, so that is not recorded.
    both(by_batch, [g.random_input(BATCH, STEPS, FEATURES)], "projection", merge=False, time_major=False)
    auxiliary = [g.random_input(STEPS, BATCH, FEATURES), *(g.weights(UNITS, FEATURES) for _ in range(8))]
    both(by_time, auxiliary, merge=True, time_major=True)


def rnns(g: Graph) -> None:
    def cell() -> list[int]:
        return [g.weights(UNITS, FEATURES), g.weights(UNITS, UNITS), g.weights(UNITS), g.variable(BATCH, UNITS)]

    frame, by_batch = g.random_input(BATCH, FEATURES), g.random_input(BATCH, STEPS, FEATURES)
    by_time = g.random_input(STEPS, BATCH, FEATURES)
    g.show("RNN", [frame, *cell()], options("RNN", fusedActivationFunction=RELU))
    g.show("UNIDIRECTIONAL_SEQUENCE_RNN", [by_batch, *cell()], options("SequenceRNN", fusedActivationFunction=TANH))
    settings = options("BidirectionalSequenceRNN", fusedActivationFunction=TANH, mergeOutputs=True)
    g.show("BIDIRECTIONAL_SEQUENCE_RNN", [by_batch, *cell(), *cell(), ABSENT, ABSENT, ABSENT], settings)
    # LiteRT steps through the second input by the width of the first, so here they are equal.
    auxiliary = [g.random_input(STEPS, BATCH, FEATURES), g.weights(UNITS, FEATURES), g.weights(UNITS, FEATURES)]
    settings = options("BidirectionalSequenceRNN", fusedActivationFunction=TANH, timeMajor=True)
    g.output(*g.node("BIDIRECTIONAL_SEQUENCE_RNN", [by_time, *cell(), *cell(), *auxiliary], settings, ["float32"] * 2))
    for rank, bias, activation in ((1, ABSENT, 0), (2, g.weights(3), RELU)):
        operands = [frame, g.weights(6, FEATURES), g.weights(6, 3), bias, g.variable(BATCH, 18)]
        g.show("SVDF", operands, options("SVDF", rank=rank, fusedActivationFunction=activation))


def detection(g: Graph) -> None:
    count = 24
    # Coarse scores, so that many are equal.
    scores = g.input(np.round(abs(g.noise(1, count, 4)) * 16) / 16)
    encodings = g.input(3 * g.noise(1, count, 4))
    anchors = g.floats(np.concatenate([0.5 + 0.3 * g.noise(count, 2), 0.4 + 0.1 * g.noise(count, 2)], 1))
    usual = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.25}
    usual |= {"nms_iou_threshold": 0.3, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    variants: list[dict[str, float]] = [
        {},
        {"num_classes": 4, "use_regular_nms": False},
        {"use_regular_nms": True, "detections_per_class": 3},
        {"use_regular_nms": True, "max_detections": 30, "nms_score_threshold": 0.875},
    ]
    for variant in variants:
        settings = bytes(flexbuffers.Dumps(usual | variant))
        g.output(*g.node("TFLite_Detection_PostProcess", [encodings, scores, anchors], settings, ["float32"] * 4))
    settings = bytes(flexbuffers.Dumps(usual | {"max_classes_per_detection": 2, "max_detections": 4}))
    operands = [encodings, g.random_input(1, count, 4), anchors]
    g.output(*g.node("TFLite_Detection_PostProcess", operands, settings, ["float32"] * 4))

    corners = g.noise(count, 2)
    operands = [g.input(np.concatenate([corners, corners + 1 + 0.2 * g.noise(count, 2)], 1)), g.random_input(count)]
    operands += [g.ints(12), g.input(np.array(0.2, np.float32)), g.floats(0.1)]
    g.output(*g.node("NON_MAX_SUPPRESSION_V4", operands, None, ["int32", "int32"]))
    g.output(*g.node("NON_MAX_SUPPRESSION_V5", [*operands, g.floats(0)], None, ["int32", "float32", "int32"]))
    soft = [*operands[:3], g.floats(0.6), g.floats(0.1), g.floats(0.1)]
    g.output(*g.node("NON_MAX_SUPPRESSION_V5", soft, None, ["int32", "float32", "int32"]))
