"""Compiles each model once with its sizes open, and times that folder beside builds for fixed shapes."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from measure import TOSAC, median_ms

from models import Case, Tensors, add_model_arguments, chosen_cases

# Times the size of the case's own inputs. The first grows until the model takes it.
SMALLEST, FACTORS = [2.0**-power for power in range(16, 1, -1)], [0.3, 1, 10]

Axes = list[list[int]]


def open_axes(case: Case) -> Axes:
    graph = onnx.load(case.model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    shapes = [port.type.tensor_type.shape.dim for port in graph.input if port.name not in constants]
    return [[axis for axis, extent in enumerate(shape) if extent.dim_value <= 0] for shape in shapes]


def scaled(inputs: Tensors, axes: Axes, factor: float) -> Tensors:
    """Equal extents stay equal, and one that is the sum of two others stays their sum, as a mask's length does."""
    usual = sorted({value.shape[axis] for value, own in zip(inputs, axes, strict=True) for axis in own})
    each = factor ** (1 / max(map(len, axes)))
    sizes = {size: max(round(size * each), min(size, 1)) for size in usual}
    sizes |= {a + b: sizes[a] + sizes[b] for a, b in itertools.combinations(usual, 2) if a and a + b in usual}
    results = []
    for value, own in zip(inputs, axes, strict=True):
        for axis in own:
            value = value.take(np.arange(sizes[value.shape[axis]]), axis, mode="wrap")
        is_a_length = value.dtype.kind == "i" and value.ndim == 1 and value.size > 0 and int(value[0]) in sizes
        results.append(np.full_like(value, sizes[int(value[0])]) if is_a_length else value)
    return results


def choices(case: Case, factor: float) -> Iterator[Tensors]:
    """Lengths are scaled if the model takes that, and else the batch. The last axis of a cache is a head's size."""
    inputs, axes = case.inputs(), open_axes(case)
    is_cache = [value.ndim == 4 and len(inputs) > 3 for value in inputs]
    lengths = [[a for a in own if 0 < a < (3 if cache else 9)] for own, cache in zip(axes, is_cache, strict=True)]
    for chosen in (lengths, [[axis for axis in own if axis == 0] for own in axes]):
        if any(chosen):
            yield scaled(inputs, chosen, factor)


def saved_if_taken(folder: Path, candidates: Iterator[Tensors], scratch: Path) -> list[Path]:
    for inputs in candidates:
        files = [scratch / f"input_{position}.npy" for position in range(len(inputs))]
        for file, value in zip(files, inputs, strict=True):
            np.save(file, value)
        command = [TOSAC, "run", folder, *(f"--input={file}" for file in files)]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            return files
    return []


def compare(case: Case, options: argparse.Namespace) -> Iterator[float]:
    """Prints a row for each size, and gives the open folder's time over the fixed one's."""
    with tempfile.TemporaryDirectory() as name:
        scratch, seen = Path(name), set()
        flags, folder = [f"--cpu={options.cpu}"], scratch / "open"
        subprocess.run([TOSAC, "compile", case.model, "-o", folder, *flags], check=True, capture_output=True)
        for factors in (SMALLEST, *([factor] for factor in FACTORS)):
            files = saved_if_taken(folder, (own for factor in factors for own in choices(case, factor)), scratch)
            if not files:
                print(f"{case.title} takes no input of {factors[-1]} times the size", file=sys.stderr)
                continue
            shapes = tuple(np.load(file, mmap_mode="r").shape for file in files)
            if shapes in seen:
                continue
            seen.add(shapes)
            turns = [
                [
                    median_ms(subject, files, options.threads, options.seconds, own)
                    for subject, own in ((folder, []), (case.model, flags))
                ]
                for _ in range(options.rounds)
            ]
            once, fixed = np.min(turns, axis=0)
            shape = "x".join(map(str, shapes[0])) + (f", {shapes[3][-2]} cached" if len(shapes) > 3 else "")
            print(f"| {case.title} | {shape} | {once:.4g} | {fixed:.4g} | {once / fixed:.2f} |", flush=True)
            yield once / fixed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    options = parser.parse_args()
    cases = [case for case in chosen_cases(options) if case.model.suffix == ".onnx" and any(open_axes(case))]
    print("| Model | First input | Open, ms | Fixed, ms | Ratio |\n| --- | --- | ---: | ---: | ---: |")
    ratios = [ratio for case in cases for ratio in compare(case, options)]
    if not ratios:
        sys.exit("error: none of these models has an open size")
    print(f"\nThe mean ratio is {np.exp(np.mean(np.log(ratios))):.2f}, and the greatest {max(ratios):.2f}.")


if __name__ == "__main__":
    main()
