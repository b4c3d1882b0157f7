"""Writes tests/cases/tflite_quantized, with the results of TensorFlow Lite Micro or of LiteRT's reference kernels."""

import shutil
from collections.abc import Callable, Sequence

import numpy as np
import tflite_quantized_operators as operators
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


def record_steps(name: str, dtype: str, build: Build) -> None:
    q = built(dtype, [build])
    file, calls = q.model.serialize(), [[q.elements(dtype, x.shape) for x in q.g.samples] for _ in range(CALLS)]
    series = (calls, run_micro(file, calls))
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
    record("int8_functions", run, "int8", operators.functions)
    record("int16_resizes", run, "int16", operators.resizes)
    # LiteRT rounds the activations to 8 bits too, and tosac does not.
    record("hybrid", run, "int8", operators.hybrid, tolerance=0.1)
    for dtype in ("int8", "int16"):
        record_steps(f"{dtype}_recurrent", dtype, operators.recurrent)
    for build in (scores, without_a_kernel, negative_scale, softmax_format):
        (FOLDER / f"{build.__name__}.tflite").write_bytes(built("int8", [build]).model.serialize())


if __name__ == "__main__":
    main()
