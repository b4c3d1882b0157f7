"""Generates a model with over 2 GiB of external weights, runs it, and checks the result against NumPy."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import measure
from onnx import TensorProto, helper

WIDTH = 2048
DATA_FILE = "weights.data"


def external_matrix(name: str, offset: int, length: int) -> TensorProto:
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH], data_location="EXTERNAL")
    for key, value in {"location": DATA_FILE, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_model(folder: Path, layers: int) -> np.ndarray:
    """Writes a stack of residual layers and an input, and returns the expected output."""
    rng = np.random.default_rng(0)
    value = rng.standard_normal((1, WIDTH), np.float32)
    np.save(folder / "input.npy", value)
    nodes, weights = [], []
    with (folder / DATA_FILE).open("wb") as data:
        for layer in range(layers):
            matrix = (rng.random((WIDTH, WIDTH), np.float32) - 0.5) / 64
            weights.append(external_matrix(f"w{layer}", data.tell(), matrix.nbytes))
            data.write(matrix.data)
            value = value + np.tanh(value @ matrix)
            nodes += [
                helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"product{layer}"]),
                helper.make_node("Tanh", [f"product{layer}"], [f"change{layer}"]),
                helper.make_node("Add", [f"x{layer}", f"change{layer}"], [f"x{layer + 1}"]),
            ]
    first, last = (helper.make_tensor_value_info(f"x{k}", TensorProto.FLOAT, [1, WIDTH]) for k in (0, layers))
    graph = helper.make_graph(nodes, "large_weights", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=140, help="each has 16 MiB of weights")
    parser.add_argument("--target", default="c")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        expected = write_model(folder, args.layers)
        usage = measure("run", folder / "model.onnx", "--target", args.target, "-i", folder / "input.npy", "-o", folder)
        np.testing.assert_allclose(np.load(folder / "output_0.npy"), expected, 1e-3, 1e-4 * np.abs(expected).max())
        print(f"{(folder / DATA_FILE).stat().st_size / 1e6:.0f} MB of weights, from file to a right result: {usage}")


if __name__ == "__main__":
    main()
