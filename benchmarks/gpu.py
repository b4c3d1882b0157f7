"""Times the Vulkan target: products and convolutions beside cuBLAS and cuDNN, and whole models beside GPU engines."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import GPU_PEERS
from figures import milliseconds
from measure import TOSAC
from onnx import TensorProto, helper, numpy_helper
from peers import Contest, race

from models import Case, add_model_arguments, chosen_cases, noise, record

# Rows, depth and columns: squares, a transformer's layers, and one token of a decoder.
PRODUCTS = [(1024,) * 3, (2048,) * 3, (4096,) * 3, (512, 768, 3072), (512, 3072, 768), (1, 4096, 4096)]
# Input channels, output channels, the input's side, the window's side and the stride: layers of ResNet-50.
CONVOLUTIONS = [(3, 64, 224, 7, 2), (64, 64, 56, 3, 1), (256, 64, 56, 1, 1), (256, 256, 14, 3, 1), (512, 512, 7, 3, 1)]
BATCHES = [1, 16]
WARM_UP_CALLS, FEWEST_CALLS = 3, 5


@dataclass(frozen=True)
class Layer:
    title: str
    node: onnx.NodeProto
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    in_torch: Callable[[Any, Any, Any], Any]
    """Takes the module, which only the layers' process imports, and the two operands."""
    depth: int
    """The terms of each sum."""

    def weights(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal(self.weight_shape, np.float32)

    def write(self, folder: Path) -> Case:
        image = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input_shape)
        result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph(
            [self.node], "layer", [image], [result], [numpy_helper.from_array(self.weights(), "w")]
        )
        onnx.save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
        )
        record(folder, noise(*self.input_shape), None)
        return Case(folder)


def product(rows: int, depth: int, columns: int) -> Layer:
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return Layer(
        f"Matmul {rows}x{depth}x{columns}", node, (rows, depth), (depth, columns), lambda _, x, w: x @ w, depth
    )


def convolution(batch: int, inputs: int, outputs: int, side: int, window: int, stride: int) -> Layer:
    return Layer(
        f"Conv {window}x{window}, stride {stride}, {batch}x{inputs}x{side}x{side} to {outputs}",
        helper.make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, pads=[window // 2] * 4),
        (batch, inputs, side, side),
        (outputs, inputs, window, window),
        lambda torch, x, w: torch.nn.functional.conv2d(x, w, stride=stride, padding=window // 2),
        inputs * window * window,
    )


def layers(shrink: int) -> list[Layer]:
    def small(*extents: int) -> list[int]:
        return [math.ceil(extent / shrink) for extent in extents]

    shapes = [[*small(batch, *shape[:3]), *shape[3:]] for batch in BATCHES for shape in CONVOLUTIONS]
    return [product(*small(*shape)) for shape in PRODUCTS] + [convolution(*shape) for shape in shapes]


def time_torch(layer: Layer, device: str, seconds: float) -> float:
    """The median time of the work itself, as the device's own clock gives it."""
    import torch

    x, w = (torch.from_numpy(array).to(device) for array in (*noise(*layer.input_shape), layer.weights()))

    def call() -> float:
        if device == "cpu":
            before = time.perf_counter()
            layer.in_torch(torch, x, w)
            return 1e3 * (time.perf_counter() - before)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The first keeps the device busy while the second is launched, so that the launch is not timed.
        layer.in_torch(torch, x, w)
        start.record()
        layer.in_torch(torch, x, w)
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    times, deadline = [call() for _ in range(WARM_UP_CALLS + FEWEST_CALLS)], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        times.append(call())
    return statistics.median(times[WARM_UP_CALLS:])


def tosac(command: str, path: Path, *flags: str) -> str:
    return subprocess.check_output([str(TOSAC), command, str(path), *flags], text=True)


def tune_and_verify(case: Case, flags: list[str], is_tuned: bool) -> None:
    if is_tuned:
        tosac("tune", case.model, *flags, *(f"--input={file}" for file in case.input_files))
    tosac("verify", case.folder, *flags)


def compare_layers(options: argparse.Namespace, flags: list[str]) -> None:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    peer = f"PyTorch on {torch.cuda.get_device_name() if device == 'cuda' else 'the processor'}"
    print(f"Layers in float32, without transfers.\n\n| Layer | tosac, ms | GFLOP/s | {peer}, ms | Ratio |")
    print("|---|---:|---:|---:|---:|")
    for layer in layers(options.shrink):
        with tempfile.TemporaryDirectory() as folder:
            case = layer.write(Path(folder))
            tune_and_verify(case, flags, options.tune)
            timing = [f"--input={case.input_files[0]}", f"--seconds={options.seconds}", "--profile", "--json"]
            dispatches = json.loads(tosac("bench", case.model, *flags, *timing))["dispatches"]
            operations = 2 * layer.depth * case.outputs()[0].size
        ours, theirs = 1e3 * sum(own["seconds"] for own in dispatches), time_torch(layer, device, options.seconds)
        cells = [milliseconds(ours), f"{operations / ours / 1e6:.1f}", milliseconds(theirs), f"{theirs / ours:.2f}"]
        print(f"| {layer.title} | {' | '.join(cells)} |", flush=True)


def compare_models(options: argparse.Namespace, flags: list[str]) -> None:
    print(
        "Whole calls, from host memory to host memory.\n\n| Model | tosac, ms | Peers, ms | Ratio |\n|---|---:|---|---:|"
    )
    for case in chosen_cases(options):
        tune_and_verify(case, flags, options.tune)
        contest = Contest(GPU_PEERS, flags, [f"--device={options.device}"])
        row = race(case, os.cpu_count() or 1, options.rounds, options.seconds, contest)
        theirs = ", ".join(f"{peer}: {milliseconds(ms)}" for peer, ms in row.peers_ms.items()) or "none"
        ratio = f"{row.ratio:.2f}" if row.peers_ms else "-"
        print(f"| {case.title} | {milliseconds(row.tosac_ms)} | {theirs} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--only", choices=["layers", "models"])
    parser.add_argument("--device", default="0", help="tosac's; each peer takes its own default")
    parser.add_argument("--tune", action="store_true", help="run `tosac tune` first, which keeps its winners")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide the layers' sizes by N")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="the length of a turn")
    options = parser.parse_args()
    subprocess.run([TOSAC, "devices"], check=True, stdout=sys.stderr)
    for part, compare in (("layers", compare_layers), ("models", compare_models)):
        if options.only in (None, part):
            compare(options, ["--target=vulkan", f"--device={options.device}"])
            print()


if __name__ == "__main__":
    main()
