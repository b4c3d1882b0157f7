"""Measures the time to the first result and the peak memory of a compiled model, beside ONNX Runtime's.

tosac's are those of the folder's example program, as a whole process. ONNX Runtime's start at its import, and leave
out Python and NumPy. Both run on one thread, with their files in the page cache. It needs CMake and GNU time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from engines import relative_error
from measure import TOSAC

from models import Case, add_model_arguments, chosen_cases

# This runs in a fresh interpreter. A process inherits ru_maxrss from its parent, but not VmHWM.
PEER = """
import pathlib, sys, time, numpy
peak = lambda: int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
inputs = list(numpy.load(sys.argv[2]).values())
before, start = peak(), time.perf_counter()
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs)})
print(time.perf_counter() - start, peak() - before)
"""

Cost = tuple[float, int]
"""Seconds and kibibytes."""


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def build_example(case: Case, scratch: Path) -> list[Path]:
    """Returns the command that runs it."""
    inputs, graph = case.inputs(), onnx.load(case.model).graph
    shapes = [f"--shape={port.name}={'x'.join(map(str, value.shape))}" for port, value in zip(graph.input, inputs)]
    run(TOSAC, "compile", case.model, "--name=net", "-o", scratch / "net", *shapes)
    run("cmake", "-S", scratch / "net", "-B", scratch / "build")
    run("cmake", "--build", scratch / "build", "--parallel")
    files = [scratch / f"{position}.bin" for position in range(len(inputs) + len(graph.output))]
    for value, file in zip(inputs, files):
        value.tofile(file)
    command = [scratch / "build/net_example", scratch / "net/weights.bin", *files]
    run(*command)
    expected = case.outputs()
    outputs = [np.fromfile(file, want.dtype) for file, want in zip(files[len(inputs) :], expected, strict=True)]
    if not case.is_quantized() and relative_error(outputs, expected) > 1e-3:
        sys.exit(f"error: the compiled {case.title} gives a wrong result")
    return command


def tosac_cost(command: list[Path], scratch: Path) -> Cost:
    start = time.perf_counter()
    run("time", "--format=%M", f"--output={scratch}/peak", *command)
    return time.perf_counter() - start, int((scratch / "peak").read_text())


def peer_cost(case: Case, scratch: Path) -> Cost:
    np.savez(scratch / "inputs.npz", *case.inputs())
    seconds, kibibytes = run(sys.executable, "-c", PEER, case.model, scratch / "inputs.npz").split()
    return float(seconds), int(kibibytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    options.names = options.names or ["resnet50"]
    print("| Model | Engine | First result, ms | Peak memory, MB |\n| --- | --- | ---: | ---: |")
    for case in chosen_cases(options):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            command = build_example(case, scratch)
            rounds = [(tosac_cost(command, scratch), peer_cost(case, scratch)) for _ in range(options.rounds)]
        for engine, costs in zip(("tosac", "ONNX Runtime"), zip(*rounds), strict=True):
            seconds, kibibytes = map(min, zip(*costs))
            print(f"| {case.title} | {engine} | {1e3 * seconds:.0f} | {kibibytes * 1024 / 1e6:.0f} |")


if __name__ == "__main__":
    main()
