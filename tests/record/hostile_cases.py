"""Writes the small ONNX models in tests/hostile that ask for absurd work, or that break the format's rules."""

import onnx.parser
from cases import CASES

HOSTILE = CASES.parent / "hostile"
OPSETS = 'opset_import: ["": 20, "local": 1]'
PLAIN = "(float[4] x) => (float y)"


def save(name: str, interface: str, *nodes: str, functions: str = "") -> None:
    body = "\n".join(nodes)
    model = onnx.parser.parse_model(f"<ir_version: 9, {OPSETS}> g {interface} {{ {body} }} {functions}")
    onnx.save(model, HOSTILE / f"{name}.onnx")


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant <value_ints = {list(values)}> ()"


def function(number: int, body: str) -> str:
    return f'<domain: "local", {OPSETS}> f{number} (x) => (y) {{ {body} }}\n'


def broken_rules() -> None:
    save("cycle", PLAIN, "a = Add (x, y)", "y = Neg (a)")
    save("twin_values", PLAIN, "y = Abs (x)", "y = Neg (x)")
    save("twin_inputs", "(float[4] x, float[2] x) => (float y)", "y = Abs (x)")
    save("twin_weights", PLAIN + " <float w = {1}, float w = {2}>", "y = Add (x, w)")
    save("mixed_range", PLAIN + " <int32 a = {0}, int32 b = {9}, float step = {0.5}>", "y = Range (a, b, step)")
    call = "y = local.f0 (x)"
    save("twin_functions", PLAIN, call, functions=function(0, "y = Abs (x)") + function(0, "y = Neg (x)"))
    save("mutual_calls", PLAIN, call, functions=function(0, "y = local.f1 (x)") + function(1, call))


def absurd_work() -> None:
    for name, depth, body in [
        ("deep_calls", 70, "y = local.f{0} (x)"),
        ("doubling_calls", 40, "a = local.f{0} (x) y = local.f{0} (a)"),
    ]:
        functions = "".join(function(level, body.format(level + 1)) for level in range(depth))
        save(name, PLAIN, "y = local.f0 (x)", functions=functions + function(depth, "y = Abs (x)"))

    doublings = (f"c{step + 1} = Concat <axis = 0> (c{step}, c{step})" for step in range(29))
    save("doubling_constant", PLAIN, "c0 = Constant <value = int8[2] {1, 2}> ()", *doublings, "y = Abs (c29)")
    zeros = "zeros = ConstantOfShape <value = int64[1] {0}> (size)"
    save("huge_sum", PLAIN, ints("size", 2_000_000_000), zeros, "sum = ReduceSum (zeros)", "y = Reshape (x, sum)")
    body = "b (int64 i, bool c, int64[1] v) => (bool d, int64[1] w) { d = Identity (c) w = Neg (v) }"
    loop = f'always = Constant <value = bool {{1}}> () last = Loop ("", always, size) <body = {body}>'
    save("endless_loop", PLAIN, ints("size", 4), loop, "y = Reshape (x, last)")

    axes = ", ".join(f"d{axis}" for axis in range(16))
    save("many_open_axes", f"(float[{axes}] x) => (float y)", ints("pads", *[1] * 32), "y = Pad (x, pads)")
    save("many_axes", PLAIN, ints("axes", *range(40)), "y = Unsqueeze (x, axes)")
    save("long_list", PLAIN, ints("size", 60_000_000), zeros, "y = Reshape (x, zeros)")
    weights = "int8[0, 2000000000] w = {}"
    save("empty_weights", f"(uint8[1, 0] x) => (int32 y) <{weights}>", "y = MatMulInteger (x, w)")
    save("huge_output", PLAIN, ints("times", 500_000_000), "y = Tile (x, times)")
    save("huge_once_fixed", "(float[1000000000] a, float[n, 16] b) => (float y)", "y = MatMul (a, b)")
    save("huge_input", "(float[1000000000] x) => (float y)", "y = ReduceSum (x)")


def vast_estimates() -> None:
    """Cost models take an open size as 128. These extents are then far too large for any tensor, or negative."""
    a, b = (", ".join(f"{name}{axis}" for axis in range(7)) for name in "ab")
    flat = ["p = Flatten <axis = 7> (x)", "q = Flatten <axis = 1> (w)", ints("axes", 1), "r = Unsqueeze (p, axes)"]
    interface = f"(float[{a}, 40] x, float[40, {b}] w) => (float y)"
    save("vast_product", interface, *flat, "y = MatMul (r, q)")
    interface = "(float[n, 8, h, w] x, float[8, 8, 1, 1] filters) => (float y)"
    pool = "pooled = MaxPool <kernel_shape = [759263554, 759263554]> (x)"
    save("vast_window", interface, pool, "y = Conv (pooled, filters)")


def sizes_from_data() -> None:
    """Each function calls the next twice, so the last runs thousands of times."""
    keep = "mask = Cast <to = 9> (x) kept = Compress <axis = 0> (x, mask) "
    for name, last in [
        ("chained_sizes", keep + "y = Neg (kept)"),
        ("many_sizes", keep + "sum = ReduceSum (kept) y = Add (x, sum)"),
    ]:
        twice = "a = local.f{0} (x) y = local.f{0} (a)"
        functions = "".join(function(level, twice.format(level + 1)) for level in range(13))
        save(name, PLAIN, "y = local.f0 (x)", functions=functions + function(13, last))


def shared_weights() -> None:
    """An unrolled loop, whose steps would pass the limit on constants if each folded its weights anew."""
    steps = (f"x{step + 1} = Gemm <transB = 1> (x{step}, w)" for step in range(1100))
    rows = [ints("row", 1, 256), "a = ConstantOfShape <value = float[1] {1}> (row)", "w0 = CumSum (a, one)"]
    doublings = (f"w{step + 1} = Concat <axis = 0> (w{step}, w{step})" for step in range(8))
    one, last = "one = Constant <value_int = 1> ()", "y = Abs (x1100)"
    save("shared_weights", "(float[1, 256] x0) => (float y)", one, *rows, *doublings, "w = Neg (w8)", *steps, last)


def overlapping_weights() -> None:
    """Each product packs its own window of one folded constant."""
    nodes = ["one = Constant <value_int = 1> ()", ints("row", 1, 2048), ints("axis", 0)]
    nodes += ["a = ConstantOfShape <value = float[1] {1.1}> (row)", "w0 = CumSum (a, one)"]
    nodes += [f"w{step + 1} = Concat <axis = 0> (w{step}, w{step})" for step in range(12)]
    for step in range(50):
        nodes += [ints(f"from{step}", step), ints(f"to{step}", step + 2048)]
        nodes += [f"v{step} = Slice (w12, from{step}, to{step}, axis) x{step + 1} = MatMul (x{step}, v{step})"]
    save("overlapping_weights", "(float[8, 2048] x0) => (float y)", *nodes, "y = Abs (x50)")


def odd_names() -> None:
    """Each name would do harm as C, as CMake, as a path, or on a terminal."""
    text = '*/ #error ??/\n"\\ ${X} ../\x1b[2J %s%n 模型'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, {OPSETS}> g (float[n] x, int64[1] at) => (float[1] y) {{ y = Gather (x, at) }}"
    )
    graph, node = model.graph, model.graph.node[0]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = graph.name = node.name = text
    graph.input[0].name = node.input[0] = f"x{text}"
    graph.output[0].name = node.output[0] = f"y{text}"
    onnx.save(model, HOSTILE / "odd_names.onnx")


if __name__ == "__main__":
    HOSTILE.mkdir(exist_ok=True)
    broken_rules()
    absurd_work()
    odd_names()
    vast_estimates()
    sizes_from_data()
    shared_weights()
    overlapping_weights()
