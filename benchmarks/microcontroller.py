"""Runs models on an emulated Cortex-M, checks them against the interpreter, and reports their size and speed."""

import argparse
import json
import re
import subprocess
import tempfile
from math import prod
from pathlib import Path

import numpy as np
from measure import TOSAC

BOARD = Path(__file__).resolve().parent.parent / "examples/cortex-m/run"
NODE = re.compile(r"^\s*(%\d+): \w+\[([\d, ]*)\](?: = (\w+)\(([^)]*)\))?", re.MULTILINE)
INPUT = re.compile(r"(%\d+): \w+\[([\d, ]*)\]")
SECTION = re.compile(r"^\.(text|rodata)\S* +(\d+)", re.MULTILINE)
COLUMNS = ["Model", "Arena", "Stack", "Code", "Constants", "Instructions", "Multiply-adds", "Instructions for each"]


def output_of(folder: Path, *command: object) -> str:
    done = subprocess.run([str(word) for word in command], cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{done.stdout}error: {command[0]} failed")
    return done.stdout


def multiply_adds(tosa: str) -> int:
    """Of the convolutions and matrix products, with taps in the padding. A loop's body counts once."""
    shapes = {name: [int(extent) for extent in re.findall(r"\d+", shape)] for name, shape in INPUT.findall(tosa)}
    total = 0
    for name, _, operator, operands in NODE.findall(tosa):
        if operator in ("conv2d", "conv3d", "depthwise_conv2d", "matmul"):
            weights = shapes[operands.split(", ")[1]]
            depth = {"matmul": weights[1:2], "depthwise_conv2d": weights[:2]}.get(operator, weights[1:])
            total += prod(shapes[name]) * prod(depth)
    return total


def random_input(dtype: str, shape: list[int], rng: np.random.Generator) -> np.ndarray:
    if dtype == "bool":
        return rng.random(shape) < 0.5
    element = np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    if element.kind == "f":
        return rng.random(shape).astype(element)
    return rng.integers(0, 256, shape).astype(element)


def check_outputs(folder: Path, count: int) -> None:
    with (folder / "output.bin").open("rb") as board:
        for position in range(count):
            expected = np.load(folder / f"expected/output_{position}.npy")
            actual = np.frombuffer(board.read(expected.nbytes), expected.dtype).reshape(expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, 1e-3, 1e-4 * np.abs(expected).max())
            else:
                np.testing.assert_array_equal(actual, expected)


def measure(model: Path, cpu: str, folder: Path) -> list[str]:
    output_of(folder, TOSAC, "compile", model, "--cpu", cpu, "--name", "model", "-o", "model")
    manifest = json.loads((folder / "model/manifest.json").read_text())
    rng = np.random.default_rng(0)
    inputs = [random_input(port["dtype"], port["shape"], rng) for port in manifest["inputs"]]
    (folder / "input.bin").write_bytes(b"".join(tensor.tobytes() for tensor in inputs))
    for position, tensor in enumerate(inputs):
        np.save(folder / f"input_{position}.npy", tensor)
    files = [f"--input=input_{position}.npy" for position in range(len(inputs))]
    output_of(folder, TOSAC, "run", model, "--target", "interp", *files, "--output", "expected")

    call = {label: int(value) for label, value in map(str.split, output_of(folder, BOARD, "model", cpu).splitlines())}
    check_outputs(folder, len(manifest["outputs"]))
    sections = SECTION.findall(output_of(folder, "arm-none-eabi-size", "-A", "model.o"))
    code, constants = (sum(int(size) for name, size in sections if name == kind) for kind in ("text", "rodata"))
    products = multiply_adds(output_of(folder, TOSAC, "compile", model, "--emit", "tosa"))
    figures = [manifest["arena_bytes"], call["stack"], code, constants, call["instructions"], products]
    ratio = f"{call['instructions'] / products:.2f}" if products else "-"
    return [model.stem, *(f"{figure:,}" for figure in figures), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX or TFLite files with fixed shapes")
    parser.add_argument("--cpu", default="cortex-m4", choices=[f"cortex-m{core}" for core in (0, 4, 7, 33, 55, 85)])
    args = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for model in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {' | '.join(measure(model.resolve(), args.cpu, Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main()
