"""Writes tests/cases/tflite_quantized, with the results of TensorFlow Lite Micro or of LiteRT's reference kernels."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tflite_quantized_lstms as lstms
import tflite_quantized_operators as operators
import tflite_quantized_rare as rare
from cases import CASES, Tensors, write_case
from tflite_graph import options, run
from tflite_quantized_graph import Format, Quantized, run_micro

FOLDER = CASES / "tflite_quantized"
CALLS = 6

Build = Callable[[Quantized], None]
Oracle = Callable[[bytes, Sequence[Tensors]], list[list[np.ndarray]]]


def built(dtype: str, builds: Sequence[Build]) -> Quantized:
    q = Quantized(dtype)
    for build in builds:
        build(q)
    return q


def record(name: str, oracle: Oracle, dtype: str, *builds: Build, tolerance: float = 0) -> None:
    q = built(dtype, builds)
    file, inputs = q.model.serialize(), q.g.samples
    write_case(FOLDER / name, file, ".tflite", [(inputs, oracle(file, [inputs])[0])], rtol=0, atol=tolerance)


def record_steps(name: str, oracle: Oracle, dtype: str, build: Build) -> None:
    q = built(dtype, [build])
    file, calls = q.model.serialize(), [[q.elements(dtype, x.shape) for x in q.g.samples] for _ in range(CALLS)]
    series = (calls, oracle(file, calls))
    inputs, outputs = ([np.stack(tensors) for tensors in zip(*steps, strict=True)] for steps in series)
    write_case(FOLDER / name, file, ".tflite", [(inputs, outputs)], rtol=0, atol=0, steps=True)


def scores(q: Quantized) -> None:
    x = q.input([2, 8], Format("int8", 0.5, -3))
    q.show("RESHAPE", [x, q.g.ints([2, 8])], None, x.shape, x.format)


def without_a_kernel(q: Quantized) -> None:
    x = q.input([4], q.format(2))
    q.show("SIN", [x], None, x.shape, x.format)


def negative_scale(q: Quantized) -> None:
    x = q.input([4], Format("int8", -1.0))
    q.show("RELU", [x], None, x.shape, q.format(2))


def softmax_format(q: Quantized) -> None:
    q.show("SOFTMAX", [q.input([4], q.format(2))], options("Softmax", beta=1.0), [4], Format("int8", 0.1))


def long_softmax(q: Quantized) -> None:
    x = q.input([2, 8200], Format("int8", 0.1))
    q.show("SOFTMAX", [x], options("Softmax", beta=1.0), x.shape, Format("int16", 2.0**-16, -(2**15)))


def record_long_softmax() -> None:
    """The reference kernels overflow in the flat row, so the results are worked out in float64."""
    scores = np.full((2, 8200), -128, np.int8)
    scores[1, [5, 8000]] = 127
    powers = np.exp(0.1 * (scores - scores.max(1, keepdims=True).astype(float)))
    shares = (np.round(powers / powers.sum(1, keepdims=True) * 2**16) - 2**15).astype(np.int16)
    file = built("int8", [long_softmax]).model.serialize()
    write_case(FOLDER / "long_softmax", file, ".tflite", [([scores], [shares])], rtol=0, atol=0)


def record_columns(dtype: str) -> None:
    """No engine heeds more than the first scale, so the results are those of a product for each column."""
    whole, split = (built(dtype, [partial(rare.columns, at_once=at_once)]) for at_once in (True, False))
    data = [(whole.g.samples, run_micro(split.model.serialize(), [whole.g.samples])[0])]
    write_case(FOLDER / f"{dtype}_columns", whole.model.serialize(), ".tflite", data, rtol=0, atol=0)


def record_open_sizes(dtype: str) -> None:
    q = built(dtype, [rare.open_sizes])
    file, calls = q.model.serialize(), [[q.elements(dtype, [1, *size, 3])] for size in [(5, 4), (1, 9), (16, 11)]]
    write_case(FOLDER / f"{dtype}_open", file, ".tflite", [(call, run(file, [call])[0]) for call in calls], 0, 0)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    for dtype, oracle in [("int8", run_micro), ("int16", run_micro), ("uint8", run)]:
        ties = [] if dtype == "int16" else [operators.ties]
        record(f"{dtype}_layers", oracle, dtype, operators.convolutions, operators.products, *ties)
        record(f"{dtype}_elementwise", oracle, dtype, operators.arithmetic, operators.activations)
        resizes = [] if dtype == "int16" else [operators.resizes]
        record(f"{dtype}_others", oracle, dtype, operators.reductions, operators.conversions, *resizes)
    record("extreme_sums", run_micro, "int8", operators.extreme_sums)
    record_long_softmax()
    record("int8_functions", run, "int8", operators.functions, rare.tables)
    record("int16_resizes", run, "int16", operators.resizes)
    # LiteRT rounds the activations to 8 bits too, and tosac does not.
    record("hybrid", run, "int8", operators.hybrid, tolerance=0.1)
    for dtype in ("int8", "int16"):
        record_steps(f"{dtype}_recurrent", run_micro, dtype, operators.recurrent)
        record_columns(dtype)
    record_steps("litert_lstms", run, "int8", lstms.lstms)
    record("int8_rare", run_micro, "int8", rare.log_softmaxes, rare.sums, rare.quotients, rare.far_scales)
    record("int16_rare", run_micro, "int16", rare.inverse_roots, rare.narrow_bias, rare.far_scales)
    record("uint8_rare", run, "uint8", rare.log_softmaxes, rare.quotients)
    record("int16_functions", run, "int16", rare.tables, rare.quotients, rare.mixed_products, rare.comparisons)
    # The reference kernel of FULLY_CONNECTED takes no blocks.
    record("blocks", partial(run, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"), "int8", rare.blocks, tolerance=1e-5)
    for dtype in ("int8", "int16", "uint8"):
        record_open_sizes(dtype)
    for build in (scores, without_a_kernel, negative_scale, softmax_format, rare.uneven_blocks):
        (FOLDER / f"{build.__name__}.tflite").write_bytes(built("int8", [build]).model.serialize())


if __name__ == "__main__":
    main()
