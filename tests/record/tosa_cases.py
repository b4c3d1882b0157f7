"""Records the reference model's results for tests/cases/tosa. Run it with requirements-tosa.txt installed."""

import numpy as np
from cases import CASES, write_case
from tosa_graph import IGNORE, PROPAGATE, Graph, Value, run_reference, ts, type_code

FLOAT = {"rtol": 1e-5, "atol": 1e-5}
INTEGERS = ["INT8", "INT16", "INT32"]


def clamp(g: Graph, x: Value, low: np.generic, high: np.generic, nan_mode: object) -> None:
    g.show("CLAMP", [x], list(low.tobytes()), list(high.tobytes()), nan_mode)


def floats() -> None:
    g = Graph()
    x, row, positive = g.input("FP32", [3, 5]), g.input("FP32", [1, 5]), g.input("FP32", [3, 5], 0.1, 4)
    zero = g.zero_point("FP32")
    for name in ["ABS", "CEIL", "COS", "ERF", "EXP", "FLOOR", "SIGMOID", "SIN", "TANH", "IDENTITY"]:
        g.show(name, [x])
    for name in ["LOG", "RECIPROCAL", "RSQRT"]:
        g.show(name, [positive])
    for name in ["ADD", "SUB", "POW"]:
        g.show(name, [positive, row])
    g.show("NEGATE", [x, zero, zero])
    g.show("MUL", [x, row, g.zero_point("INT8")])
    g.show("SELECT", [g.show("GREATER", [x, row], dtype="BOOL"), x, row], dtype="FP32")
    g.show("REDUCE_SUM", [x], 0, shape=[1, 5])
    g.show("REDUCE_PRODUCT", [x], 1, shape=[3, 1])
    edges = g.given("FP32", [0.5, 1.5, 2.5, -0.5, -2.5, 127.5, -200, 4e4, 3e9, -3e9])
    for dtype in INTEGERS:
        g.show("CAST", [g.show("CAST", [edges], dtype=dtype)], dtype="FP32")
    g.record("floats", **FLOAT)


def nan_modes() -> None:
    g = Graph()
    nan, inf = np.nan, np.inf
    rows = [[1, nan, 3, nan], [nan, nan, nan, nan], [nan, -inf, nan, -inf], [2, 5, 5, -1]]
    x, y = g.given("FP32", rows), g.given("FP32", [[nan, 0, 4, nan]])
    image = g.op("RESHAPE", [x, g.shape(1, 4, 4, 1)], shape=[1, 4, 4, 1])
    for mode in [PROPAGATE, IGNORE]:
        g.show("MAXIMUM", [x, y], mode)
        g.show("MINIMUM", [x, y], mode)
        g.show("REDUCE_MAX", [x], 1, mode, shape=[4, 1])
        g.show("REDUCE_MIN", [x], 1, mode, shape=[4, 1])
        g.show("ARGMAX", [x], 1, mode, dtype="INT32", shape=[4])
        g.show("MAX_POOL2D", [image], [1, 2], [1, 2], [0, 0, 1, 1], mode, shape=[1, 4, 3, 1])
        clamp(g, x, np.float32(-0.5), np.float32(2.5), mode)
    g.record("nan_modes")


def integers() -> None:
    g = Graph()
    for dtype in INTEGERS:
        x, y, amounts = g.input(dtype, [3, 16]), g.input(dtype, [1, 16]), g.input(dtype, [3, 16], 0, int(dtype[3:]) - 1)
        for name in ["LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"]:
            g.show(name, [x, amounts])
        for rounds in [False, True]:
            g.show("ARITHMETIC_RIGHT_SHIFT", [x, amounts], rounds)
        g.show("MUL", [x, y, g.zero_point("INT8")], dtype="INT32")
    for name in ["BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"]:
        g.show(name, [x, y])
    g.show("BITWISE_NOT", [x])
    g.show("CAST", [x], dtype="INT8")
    g.show("MUL", [x, y, g.zero_point("INT8", 31)])
    g.show("CLZ", [g.op("LOGICAL_RIGHT_SHIFT", [x, amounts])])
    small, divisors = g.input("INT32", [3, 16], -9, 9), g.given("INT32", [[3], [-4], [7]])
    for name in ["ADD", "SUB", "INTDIV"]:
        g.show(name, [small, divisors])
    g.show("ABS", [small])
    g.show("MAXIMUM", [small, divisors], PROPAGATE)
    g.show("REDUCE_SUM", [small], 1, shape=[3, 1])
    p, q = (g.show(name, [small, divisors], dtype="BOOL") for name in ["EQUAL", "GREATER_EQUAL"])
    r = g.input("BOOL", [1, 16])
    for name in ["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"]:
        g.show(name, [q, r])
    g.show("REDUCE_ALL", [g.show("LOGICAL_NOT", [p])], 0, shape=[1, 16])
    g.show("REDUCE_ANY", [q], 0, shape=[1, 16])
    g.show("SELECT", [g.const("BOOL", [[True], [False], [True]]), small, divisors], dtype="INT32", shape=[3, 16])
    g.show("CAST", [g.show("CAST", [small], dtype="BOOL")], dtype="INT16")
    g.record("integers")


def rescale(
    g: Graph,
    x: Value,
    dtype: str,
    rounding: str,
    scales: list[tuple[int, int]],
    zero_points: tuple[int, int],
    **how: bool,
) -> None:
    is_wide = how.get("wide", True)
    multipliers = g.const("INT32" if is_wide else "INT16", [multiplier for multiplier, _ in scales])
    shifts = g.const("INT8", [shift for _, shift in scales])
    operands = [x, multipliers, shifts, g.zero_point(x.dtype, zero_points[0]), g.zero_point(dtype, zero_points[1])]
    unsigned = [how.get("from_unsigned", False), how.get("to_unsigned", False)]
    g.show("RESCALE", operands, is_wide, getattr(ts.RoundingMode, rounding), len(scales) > 1, *unsigned, dtype=dtype)


def requantization() -> None:
    g = Graph()
    byte, half = g.given("INT8", np.arange(-128, 128).reshape(64, 4)), g.input("INT16", [32, 4])
    word = g.given(
        "INT32", np.concatenate([np.arange(-64, 64).reshape(32, 4), g.random("INT32", [8, 4], -(2**20), 2**20)])
    )
    # A half and a shift past 31 make ties of both roundings.
    scales = [(2**30, 32), (2**30, 33), (1518500250, 42), (1234567890, 29)]
    for rounding in ["SINGLE_ROUND", "DOUBLE_ROUND"]:
        rescale(g, word, "INT8", rounding, scales, (0, -3))
        rescale(g, word, "INT32", rounding, scales, (0, 0))
        rescale(g, byte, "INT16", rounding, [(1717986918, 22)], (5, 0))
    rescale(g, half, "INT8", "SINGLE_ROUND", [(23170, 22)], (0, 9), wide=False)
    rescale(g, half, "INT16", "INEXACT_ROUND", [(2**30 + 99, 31)], (0, 0))
    g.show("TABLE", [byte, g.const("INT8", g.random("INT8", [256]))])
    ends = g.given("INT16", [-32768, -32767, -129, -128, -1, 0, 127, 128, 32767, *g.random("INT16", [40])])
    g.show("TABLE", [ends, g.const("INT16", g.random("INT16", [513], -16000, 16000))], dtype="INT32")
    g.show("NEGATE", [byte, g.zero_point("INT8", 7), g.zero_point("INT8", -20)])
    g.show("NEGATE", [ends, g.zero_point("INT16"), g.zero_point("INT16")])
    clamp(g, byte, np.int8(-5), np.int8(90), PROPAGATE)
    clamp(g, half, np.int16(-3000), np.int16(900), PROPAGATE)
    g.show("ARGMAX", [half], 0, PROPAGATE, dtype="INT32", shape=[4])
    g.record("requantization")


def unsigned() -> None:
    g = Graph()
    byte, half = g.given("INT8", np.arange(-128, 128)), g.input("INT16", [32, 4])
    rescale(g, byte, "INT8", "SINGLE_ROUND", [(2**30, 30)], (-128, 1), from_unsigned=True)
    rescale(g, byte, "INT8", "SINGLE_ROUND", [(2**30 + 2**29, 30)], (2, -100), to_unsigned=True)
    rescale(g, half, "INT16", "SINGLE_ROUND", [(2**30, 29)], (0, -32768), to_unsigned=True)
    rescale(g, half, "INT16", "SINGLE_ROUND", [(2**30, 31)], (-32768, 0), from_unsigned=True)
    g.record("unsigned")


def products(g: Graph, types: tuple[str, str, str], zero_points: tuple[int, int]) -> None:
    """Every convolution and a matmul, for the types of the input, the weights and the sum."""
    data, weight, total = types
    zeros = [g.zero_point(data, zero_points[0]), g.zero_point(weight, zero_points[1])]
    sum_type, image = type_code(total), g.input(data, [2, 5, 6, 3])

    def convolve(name: str, x: Value, kernel: list[int], biases: int, shape: list[int], *window: list[int]) -> None:
        bound = 2**40 if total == "INT48" else 5000 if total == "INT32" else 1
        weights = g.random(weight, kernel, -7, 7) if weight == "INT4" else g.random(weight, kernel)
        operands = [x, g.const(weight, weights), g.const(total, g.random(total, [biases], -bound, bound)), *zeros]
        g.show(name, operands, *window, False, sum_type, dtype=total, shape=shape)

    convolve("CONV2D", image, [5, 3, 2, 3], 5, [2, 3, 7, 5], [1, 1, 2, 1], [2, 1], [1, 2])
    convolve("DEPTHWISE_CONV2D", image, [2, 3, 3, 2], 1, [2, 4, 3, 6], [1, 0, 0, 1], [1, 2], [2, 1])
    convolve("TRANSPOSE_CONV2D", image, [2, 3, 2, 3], 2, [2, 11, 17, 2], [-1, 1, 1, -1], [2, 3])
    volume = g.input(data, [1, 3, 4, 3, 2])
    convolve("CONV3D", volume, [3, 2, 2, 2, 2], 3, [1, 3, 2, 3, 3], [1, 0, 0, 0, 0, 1], [1, 2, 1], [1, 1, 1])
    operands = [g.input(data, [2, 3, 9]), g.input(data, [2, 9, 4]), zeros[0], g.zero_point(data, zero_points[1])]
    g.show("MATMUL", operands, dtype=total, shape=[2, 3, 4])


def resampling(g: Graph, dtype: str, interpolated: str, zero_points: tuple[int, int]) -> None:
    x, zeros = g.input(dtype, [2, 5, 6, 3]), [g.zero_point(dtype, zero_point) for zero_point in zero_points]
    sum_type = type_code("FP32" if dtype == "FP32" else "INT32")
    g.show("AVG_POOL2D", [x, *zeros], [3, 2], [2, 1], [1, 1, 1, 0], sum_type, shape=[2, 3, 6, 3])
    g.show("MAX_POOL2D", [x], [2, 3], [1, 2], [1, 0, 0, 1], PROPAGATE, shape=[2, 5, 3, 3])
    operands = [x, g.shape(4, 2, 3, 4), g.shape(-1, 1), g.shape(1, 2)]
    g.show("RESIZE", operands, ts.ResizeMode.NEAREST, shape=[2, 10, 5, 3])
    g.show("RESIZE", operands, ts.ResizeMode.BILINEAR, dtype=interpolated, shape=[2, 10, 5, 3])


def float_windows() -> None:
    g = Graph()
    products(g, ("FP32", "FP32", "FP32"), (0, 0))
    resampling(g, "FP32", "FP32", (0, 0))
    g.record("float_windows", **FLOAT)


def int8_windows() -> None:
    g = Graph()
    products(g, ("INT8", "INT8", "INT32"), (-7, 3))
    products(g, ("INT8", "INT4", "INT32"), (0, 0))
    resampling(g, "INT8", "INT32", (11, -50))
    g.record("int8_windows")


def wide_sums() -> None:
    g = Graph()
    products(g, ("INT16", "INT8", "INT48"), (0, 0))
    resampling(g, "INT16", "INT48", (0, 0))
    rescale(g, g.input("INT48", [8, 2]), "INT16", "SINGLE_ROUND", [(20000, 46), (777, 39)], (0, 0), wide=False)
    x, y = g.input("INT32", [40], -(2**18), 2**18), g.input("INT32", [40], -(2**18), 2**18)
    g.show("MUL", [x, y, g.zero_point("INT8", 6)])
    g.show("MUL", [g.input("INT32", [40]), y, g.zero_point("INT8", 40)])
    g.record("wide_sums")


def movement() -> None:
    g = Graph()
    x, bytes_ = g.input("FP32", [2, 5, 3]), g.input("INT8", [2, 3])
    g.show("CONCAT", [x, g.input("FP32", [2, 1, 3]), x], 1, shape=[2, 11, 3])
    g.show("PAD", [bytes_, g.shape(1, 0, 2, 1), g.const("INT8", [-9])], shape=[3, 6])
    g.show("RESHAPE", [x, g.shape(6, 5)], shape=[6, 5])
    g.show("REVERSE", [x], 1)
    g.show("SLICE", [x, g.shape(1, 1, 0), g.shape(1, 3, 2)], shape=[1, 3, 2])
    g.show("TILE", [bytes_, g.shape(2, 3)], shape=[4, 9])
    g.show("TRANSPOSE", [x], [2, 0, 1], shape=[3, 2, 5])
    indices = g.given("INT32", [[4, 0], [1, 3]])
    g.show("GATHER", [x, indices], shape=[2, 2, 3])
    g.show("SCATTER", [x, indices, g.input("FP32", [2, 2, 3])])
    g.show("RESHAPE", [g.input("INT16", [1, 1]), g.shape()], shape=[])
    g.record("movement")


def spectra() -> None:
    g = Graph()
    for shape in [[2, 4, 8], [1, 2, 128]]:
        parts = [g.input("FP32", shape), g.input("FP32", shape)]
        results = [[g.tensor("FP32", size) for _ in parts] for size in [shape, shape, [*shape[:2], shape[2] // 2 + 1]]]
        g.add("FFT2D", parts, results[0], False, False)
        g.add("FFT2D", parts, results[1], True, False)
        g.add("RFFT2D", parts[:1], results[2], False)
        g.output(*(part for result in results for part in result))
    g.record("spectra", rtol=1e-5, atol=1e-4)


def short_floats() -> None:
    """The reference rounds after each operator, so each result here is one operator away from an input or a cast."""
    g = Graph()
    x = g.input("FP32", [4, 8], -300, 300)
    for dtype in ["FP16", "BF16"]:
        short = g.op("CAST", [x], dtype=dtype)
        g.show("CAST", [short], dtype="FP32")
        g.show("ADD", [short, g.const(dtype, g.random(dtype, [1, 8]))])
    half = g.input("FP16", [4, 8])
    clamp(g, half, np.float16(-0.3), np.float16(1.1), PROPAGATE)
    g.record("short_floats")


def control_flow() -> None:
    g = Graph()
    x, limit = g.input("FP32", [2, 3]), g.given("INT32", 4)
    for taken in [True, False]:
        g.output(result := g.tensor("FP32", [2, 3]))
        g.add("COND_IF", [g.given("BOOL", taken), x], [result], "then", "else")
    carried = [g.const("INT32", 0), limit, x]
    g.output(*(results := [g.tensor(value.dtype, value.shape) for value in carried]))
    g.add("WHILE_LOOP", carried, results, "condition", "body")
    for region, name in [("then", "ABS"), ("else", "FLOOR")]:
        g.start_region(region)
        g.show(name, [g.parameter("FP32", [2, 3])])
    g.start_region("condition")
    step, last, _ = (g.parameter(value.dtype, value.shape) for value in carried)
    g.show("GREATER", [last, step], dtype="BOOL")
    g.start_region("body")
    step, last, total = (g.parameter(value.dtype, value.shape) for value in carried)
    g.show("ADD", [step, g.const("INT32", 1)])
    g.show("IDENTITY", [last])
    g.show("ADD", [total, total])
    g.record("control_flow")


def counter(declare: bool, read: str, write: str) -> Graph:
    g = Graph()
    x, total = g.input("FP32", [4]), g.tensor("FP32", [4], np.array([1, 2, 3, 4], np.float32), variable=True)
    if declare:
        g.add("VARIABLE", [], [total])
    g.add(write, [g.show("ADD", [g.op(read, [total]), x])], [total])
    # A branch doubles a second variable whenever the input's first element is positive.
    scale = g.tensor("FP32", [1], np.ones(1, np.float32), variable=True)
    first = g.op("SLICE", [x, g.shape(0), g.shape(1)], shape=[1])
    is_positive = g.op("GREATER", [first, g.zero_point("FP32")], dtype="BOOL")
    g.output(result := g.tensor("FP32", [1]))
    g.add("COND_IF", [is_positive, g.op("ADD", [first, g.op(read, [scale])])], [result], "then", "else")
    for region in ["then", "else"]:
        g.start_region(region)
        g.block.addTensor(scale.name, [1], type_code("FP32"), variable=True, variable_name=scale.name)
        before = g.op(read, [scale])
        g.show("ADD", [before, g.parameter("FP32", [1])])
        if region == "then":
            g.add(write, [g.op("ADD", [before, before])], [scale])
    return g


def variables() -> None:
    """The reference model lacks the three operators, and runs the same graph with copies in their place."""
    twin, calls = counter(False, "IDENTITY", "IDENTITY"), 6
    state, names = dict(twin.variables), [value.name for value in twin.outputs]
    inputs = twin.random("FP32", [calls, 4])
    outputs = [run_reference(twin.file.serialize(), {"t1": x}, names, state) for x in inputs]
    model = counter(True, "VARIABLE_READ", "VARIABLE_WRITE").file.serialize()
    stacked = [np.stack(steps) for steps in zip(*outputs, strict=True)]
    write_case(CASES / "tosa" / "variables", model, ".tosa", [([inputs], stacked)], 0, 0, steps=True)


if __name__ == "__main__":
    for record in [
        *(floats, nan_modes, integers, requantization, unsigned, float_windows, int8_windows, wide_sums),
        *(movement, spectra, short_floats, control_flow, variables),
    ]:
        record()
