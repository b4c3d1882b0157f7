"""Writes tests/cases/tflite: generated models, with the results of LiteRT's reference kernels."""

import shutil
from collections.abc import Callable

import numpy as np
import tflite_edges as edges
import tflite_files as files
import tflite_operators as operators
import tflite_stablehlo as stablehlo
import tflite_stateful as stateful
from ai_edge_litert import schema_py_generated as schema
from cases import CASES, write_case
from tflite_graph import SAME, TANH, Graph, Model, options, run

FOLDER = CASES / "tflite"
CALLS = 5

Build = Callable[[Graph], None]


def built(build: Build) -> Model:
    model = Model()
    build(model.main)
    return model


def record(build: Build, kernels: str = "BUILTIN_REF", exact: bool = False) -> None:
    model = built(build)
    file, inputs = model.serialize(), model.main.samples
    case = (FOLDER / build.__name__, file, ".tflite", [(inputs, run(file, [inputs], kernels)[0])])
    if exact:
        write_case(*case, rtol=0, atol=0)
    else:
        write_case(*case)


def record_steps(build: Build) -> None:
    model = built(build)
    file, g = model.serialize(), model.main
    calls = [[g.noise(*sample.shape) for sample in g.samples] for _ in range(CALLS)]
    inputs, outputs = ([np.stack(series) for series in zip(*steps, strict=True)] for steps in (calls, run(file, calls)))
    write_case(FOLDER / build.__name__, file, ".tflite", [(inputs, outputs)], steps=True)


def open_shapes(g: Graph) -> None:
    x = g.input(g.noise(1, 4, 4, 2), "image", open_axes=(0, 1, 2))
    small = g.op(
        "CONV_2D", [x, g.weights(3, 3, 3, 2), g.weights(3)], options("Conv2D", padding=SAME, strideW=2, strideH=2)
    )
    shape = g.op("SHAPE", [x], options("Shape", outType=schema.TensorType.INT32), "int32")
    size = g.op("SLICE", [shape, g.ints([1]), g.ints([2])], dtype="int32")
    g.show("RESIZE_BILINEAR", [small, size], options("ResizeBilinear", halfPixelCenters=True))
    g.show("MIRROR_PAD", [x, g.ints([[0, 0], [1, 2], [2, 0], [0, 0]])], options("MirrorPad"))
    g.show("MEAN", [small, g.ints([1, 2])], options("Reducer"))


def record_open_shapes() -> None:
    model = built(open_shapes)
    file, calls = model.serialize(), [model.main.samples, [model.main.noise(2, 3, 7, 2)]]
    write_case(FOLDER / "open_shapes", file, ".tflite", [(call, run(file, [call])[0]) for call in calls])


def open_nearest(g: Graph) -> None:
    x = g.input(g.noise(1, 3, 5, 1), "image", open_axes=(1, 2))
    for corners, half in ((False, False), (True, False), (False, True)):
        settings = options("ResizeNearestNeighbor", alignCorners=corners, halfPixelCenters=half)
        for size in ([41, 22], [224, 1], [2, 23]):
            g.show("RESIZE_NEAREST_NEIGHBOR", [x, g.ints(size)], settings)


def record_open_nearest() -> None:
    """Float32 and exact arithmetic choose different pixels at these sizes."""
    model = built(open_nearest)
    file, calls = model.serialize(), [[model.main.noise(1, h, w, 1)] for h, w in [(14, 26), (62, 2), (1, 14)]]
    write_case(FOLDER / "open_nearest", file, ".tflite", [(call, run(file, [call])[0]) for call in calls], 0, 0)


def computed_strides(g: Graph) -> None:
    x, bounds = g.random_input(7, 3), [g.input(np.zeros(1, np.int32)) for _ in range(3)]
    for masks in ({}, {"beginMask": 1}, {"endMask": 1}):
        g.show("STRIDED_SLICE", [x, *bounds], options("StridedSlice", **masks))
    g.show("STRIDED_SLICE", [x, *bounds[:2], g.ints([-2])], options("StridedSlice", endMask=1))


def record_computed_strides() -> None:
    model = built(computed_strides)
    slices = [(1, 6, 2), (-1, -9, -3), (9, 0, -1), (5, 2, 1), (-20, 20, 1), (2, -1, 30)]
    calls = [[model.main.samples[0], *np.array(bounds, np.int32).reshape(3, 1)] for bounds in slices]
    file = model.serialize()
    write_case(FOLDER / "computed_strides", file, ".tflite", [(call, run(file, [call])[0]) for call in calls], 0, 0)


def unsupported(g: Graph) -> None:
    x = g.random_input(2)
    g.show("Mystery", [g.op("FlexErf", [g.op("FlexErf", [x])]), g.op("STABLEHLO_RNG_BIT_GENERATOR", [g.ints([2])])])


def random_numbers(g: Graph) -> None:
    """No other engine draws the same, so only the model is recorded."""
    count = 20_000
    g.show("RANDOM_UNIFORM", [g.ints([count])], options("Random", seed=1, seed2=2))
    g.show("RANDOM_STANDARD_NORMAL", [g.ints([count])])
    logits = g.constant(np.log(np.array([[1, 3]], np.float32)))
    g.show("MULTINOMIAL", [logits, g.constant(np.array(count, np.int32))], options("Random"), dtype="int64")


def unknown_option(g: Graph) -> None:
    g.show("FULLY_CONNECTED", [g.random_input(1, 2), g.weights(3, 2)], options("FullyConnected", quantSpec=[1]))


def fused_tanh(g: Graph) -> None:
    g.show("ADD", [g.random_input(2), g.weights(2)], options("Add", fusedActivationFunction=TANH))


def two_causes(g: Graph) -> None:
    fused_tanh(g)
    unknown_option(g)


def endless_nesting(g: Graph) -> None:
    g.show("IF", [g.constant(np.array(True)), g.random_input(2)], options("If"))


def bad_branches(g: Graph) -> None:
    """More refusals inside branches than regions may nest, and then a sound branch."""
    bad, sound = Graph(g.model), Graph(g.model)
    fused_tanh(bad)
    sound.show("NEG", [sound.random_input(2)])
    operands = [g.input(np.array(True)), g.random_input(2)]
    for branch in [bad] * 70 + [sound]:
        g.show("IF", operands, options("If", thenSubgraphIndex=branch.number, elseSubgraphIndex=branch.number))


def lstm_of_a_vector(g: Graph) -> None:
    weights, states, _ = stateful.lstm_weights(g)
    g.show("LSTM", [g.random_input(4), *weights, *states], options("LSTM"))


def lookup(g: Graph) -> None:
    """Each input is the index of one operator, into an axis of 3."""
    table, one = g.weights(3, 2), g.floats([1])

    def index(*shape: int) -> int:
        return g.input(np.zeros(shape, np.int64))

    g.show("GATHER", [table, index(1)], options("Gather"))
    g.show("GATHER_ND", [table, index(1, 1)])
    g.show("EMBEDDING_LOOKUP", [index(1), table])
    g.show("SCATTER_ND", [index(1, 1), one, g.ints([3])])
    g.show("SPARSE_TO_DENSE", [index(1), g.ints([3]), one, g.floats(0)], options("SparseToDense"))
    g.show("SLICE", [g.weights(3), index(1), g.ints([1])])


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    for build in (
        operators.convolutions,
        operators.data_dependent,
        operators.elementwise,
        operators.images,
        operators.indexing,
        operators.integers,
        operators.products,
        operators.shapes,
        operators.slices,
        stateful.control_flow,
        stateful.detection,
        stablehlo.stablehlo_arithmetic,
        stablehlo.stablehlo_indexing,
        stablehlo.stablehlo_windows,
        edges.overhangs,
        edges.extreme_floats,
    ):
        record(build)
    # The reference kernel of LOCAL_RESPONSE_NORMALIZATION drops the last tap. The usual one does as TensorFlow does.
    record(operators.reductions, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    record(stablehlo.composites, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    for build in (edges.clamped_slices, edges.integer_widths, edges.negative_indices, edges.ties):
        record(build, exact=True)
    # The reference kernel of REDUCE_MAX gives a finite number for minus infinities.
    record(edges.empty_tensors, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES", exact=True)
    # LiteRT has this custom operator only in its XNNPACK delegate.
    record(operators.mediapipe, kernels="AUTO")
    for build in (stateful.bidirectional_lstms, stateful.lstms, stateful.resources, stateful.rnns):
        record_steps(build)
    record_open_shapes()
    record_open_nearest()
    record_computed_strides()
    files.record_signatures(FOLDER / "signatures")
    files.record_appended_weights(FOLDER / "appended_weights")
    files.record_external_weights(FOLDER / "external_weights")
    record(files.tied_weights)
    (FOLDER / "with_metadata.tflite").write_bytes(files.with_metadata())
    for build in (lookup, files.namesakes, random_numbers):
        (FOLDER / f"{build.__name__}.tflite").write_bytes(built(build).serialize())
    (FOLDER / "refused").mkdir()
    for build in (bad_branches, endless_nesting, fused_tanh, lstm_of_a_vector, two_causes, unknown_option, unsupported):
        (FOLDER / "refused" / f"{build.__name__}.tflite").write_bytes(built(build).serialize())


if __name__ == "__main__":
    main()
