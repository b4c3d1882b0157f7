"""Records the small models that the tests of the command line use, with ONNX Runtime's results."""

import numpy as np
import onnx.parser
import onnxruntime
from cases import CASES, Tensors, write_case

CACHE = """
cache (float[new, 2] entries, float[new, 1] scale, float[length, 2] past) => (float[2] total, float[?, 2] present) {
    scaled = Mul (entries, scale)
    present = Concat <axis = 0> (past, scaled)
    axes = Constant <value_ints = [0]> ()
    total = ReduceSum <keepdims = 0> (present, axes)
}
"""

SUM_ALONG = """
sum_along (float[2, 2] x, int64[1] axes) => (float[2] y) {
    y = ReduceSum <keepdims = 0> (x, axes)
}
"""

PRODUCT = """
product (float[24, 32] a, float[32, 16] b) => (float[24, 16] y) {
    y = MatMul (a, b)
}
"""

# Its rank depends on a size, so a folder has only the branch that most sizes take.
FLAT_IF_SHORT = """
    height = Shape <end = 1> (x)
    two = Constant <value_ints = [2]> ()
    is_short = Equal (height, two)
    either = If (is_short) <
        then_branch = flat () => (float[?] flat) {
            all = Constant <value_ints = [-1]> ()
            flat = Reshape (x, all)
        },
        else_branch = same () => (float[h, 3] same) { same = Identity (x) }>
    greatest = ReduceMax <keepdims = 0> (either)
"""

BY_A_RANK = f"""
<ir_version: 8, opset_import: ["": 17]>
by_a_rank (float[h, 3] x) => (float[h, 3] y) {{
    {FLAT_IF_SHORT}
    y = Sub (x, greatest)
}}
"""

# The same inside a loop, where only running the model shows it.
IN_A_LOOP = f"""
<ir_version: 8, opset_import: ["": 17]>
in_a_loop (float[h, 3] x) => (float[h, 3] y) <int64 turns = {{1000}}, bool go = {{1}}> {{
    y = Loop (turns, go, x) <body = body (int64 turn, bool going, float[h, 3] old) => (bool on, float[h, 3] new) {{
        {FLAT_IF_SHORT}
        new = Max (old, greatest)
        on = Identity (going)
    }}>
}}
"""

CENTRED = """
<ir_version: 8, opset_import: ["": 17]>
centred (float[n] x) => (float[n] y) {
    mean = ReduceMean (x)
    y = Sub (x, mean)
}
"""

# Only `a`, `b` and `c` have stated types, so the last Relu cannot be checked.
OBSTACLES = """
<ir_version: 8, opset_import: ["": 17, "example": 1]>
obstacles (float[n, 4] x, int64[1] axes) => (float[n] y, float[n, 4] z) <float[n, 4] a, float[n, 4] b, float[n, 4] c> {
    a = example.Magic (x)
    b = Relu <colour = 1> (a)
    c = Relu <colour = 1> (b)
    y = ReduceSum <keepdims = 0> (c, axes)
    d = example.Mystery (c)
    z = Relu (d)
}
"""


def record(text: str, calls: list[Tensors]) -> None:
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [port.name for port in model.graph.input]
    data_sets = [(inputs, session.run(None, dict(zip(names, inputs)))) for inputs in calls]
    write_case(CASES / "cli" / model.graph.name, model.SerializeToString(), ".onnx", data_sets)


def counting(*shape: int) -> np.ndarray:
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


if __name__ == "__main__":
    record(CACHE, [[counting(new, 2), counting(new, 1), counting(length, 2)] for new, length in ((3, 2), (1, 0))])
    record(SUM_ALONG, [[counting(2, 2), np.array([axis])] for axis in (0, 1)])
    record(PRODUCT, [[counting(24, 32) % 7, counting(32, 16) % 5]])
    for model in map(onnx.parser.parse_model, (OBSTACLES, BY_A_RANK, IN_A_LOOP, CENTRED)):
        onnx.save(model, CASES / "cli" / f"{model.graph.name}.onnx")
