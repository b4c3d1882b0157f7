import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parents[3]
CASES = ROOT / "tests/cases"
SHAPES = ROOT / "models/shapes/model.onnx"
BATCHES = CASES / "onnx/classifier/model.onnx"
TRIANGLE = np.load(ROOT / "models/shapes/triangle.npy")


def proto(graph):
    return onnx.parser.parse_model('<ir_version: 11, opset_import: ["": 23, "ai.onnx.ml": 3]>' + graph)


def model(graph):
    return proto(graph).SerializeToString()


DIFFERENCE = model("g (float[n, 2] a, float[n, 2] b) => (float[n, 2] d, float[n, 2] s) { d = Sub(a, b) s = Add(a, b) }")
TOTAL = model(
    "g (float[2] x, float[2] past) => (float[2] y, float[2] present) { y = Add(x, past) present = Identity(y) }"
)
NOISE = model("g (float[4] x) => (float[4] y) { y = RandomUniformLike(x) }")


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def recorded(case, stem):
    files = sorted((case / "test_data_set_0").glob(f"{stem}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def python(code, *arguments, **environment):
    """Runs a script in a process of its own, and gives what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
