"""Checks tosac's results against PyTorch's in float64, and times PyTorch: peer.py [FOLDER SECONDS NAME...].

It is a process of its own, since a fault on the GPU ends all later CUDA calls. Each finding is a line of JSON.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from random_data import workloads_in
from torch import Tensor
from torch_network import Network

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# PyTorch's 4-bit product takes only bfloat16.
DTYPES = {"f32": torch.float32, "f16": torch.float16, "int8": torch.float32, "int4": torch.bfloat16}
WARM_UP_CALLS, FEWEST_CALLS = 3, 3
# A layer's graph repeats it, so that the launch hardly counts.
LAYER_REPEATS = 20 if DEVICE == "cuda" else 1


def tell(**finding: object) -> None:
    print(json.dumps(finding), flush=True)


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def capture(compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """On CUDA, gives a function that replays a graph of `compute`."""
    if DEVICE != "cuda":
        return compute
    # Libraries choose their kernels and take their memory in the first calls, which a graph cannot hold.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            compute()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = compute()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def median_ms(call: Callable[[], Tensor], seconds: float) -> float:
    times: list[float] = []
    while len(times) <= FEWEST_CALLS or sum(times[1:]) < seconds:
        start = time.perf_counter()
        call()
        synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def time_layer(network: Network, inputs: list[Tensor], seconds: float) -> tuple[float, Tensor]:
    def repeat() -> Tensor:
        for _ in range(LAYER_REPEATS - 1):
            network(inputs)
        return network(inputs)

    call = capture(repeat)
    return median_ms(call, seconds) / LAYER_REPEATS, call()


def time_model(network: Network, inputs: list[Tensor], seconds: float) -> tuple[float, Tensor]:
    """From host memory to host memory, as tosac's calls are."""

    def on_host(tensor: Tensor) -> Tensor:
        return tensor.cpu().pin_memory() if DEVICE == "cuda" else tensor.clone()

    replay = capture(lambda: network(inputs))
    given, result = list(map(on_host, inputs)), on_host(replay())

    def call() -> Tensor:
        for tensor, source in zip(inputs, given):
            tensor.copy_(source, non_blocking=True)
        return result.copy_(replay(), non_blocking=True)

    return median_ms(call, seconds), result


def relative_error(got: Tensor, expected: Tensor) -> float:
    return float((got.to(expected).reshape(expected.shape) - expected).norm() / expected.norm())


def examine(workload: dict[str, Any], folder: Path, seconds: float) -> None:
    name, graph = workload["name"], workload["graph"]
    inputs = [torch.from_numpy(np.load(folder / name / f"{port['name']}.npy")) for port in graph["inputs"]]
    result = torch.from_numpy(np.load(folder / name / "results/output_0.npy"))
    if workload["is_stepped"]:
        # The middle call gives what a prompt gives that ends with its token.
        middle = len(result) // 2
        inputs, result = [own[: middle + 1].view(1, -1) for own in inputs], result[middle]
    torch.backends.cudnn.benchmark = False
    exact = Network(graph, folder, DEVICE, torch.float64)
    expected = exact(list(map(exact.place, inputs)))
    del exact
    tell(name=name, error=relative_error(result, expected))
    if not (workload["has_peer"] and seconds):
        return
    torch.backends.cudnn.benchmark = True
    network = Network(graph, folder, DEVICE, DTYPES[graph["precision"]])
    inputs = list(map(network.place, inputs))
    if workload["is_stepped"]:
        network(inputs)
        inputs = [own[:, -1:].clone() for own in inputs]
    milliseconds, result = (time_layer if workload["part"] == "layers" else time_model)(network, inputs, seconds)
    tell(name=name, peer_ms=milliseconds, peer_error=relative_error(result, expected))


def main() -> None:
    if len(sys.argv) == 1:
        device = torch.cuda.get_device_name() if DEVICE == "cuda" else "the processor"
        return tell(title=f"PyTorch {torch.__version__} on {device}", is_gpu=DEVICE == "cuda")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    folder, seconds = Path(sys.argv[1]), float(sys.argv[2])
    workloads = workloads_in(folder)
    for name in sys.argv[3:]:
        tell(name=name, failure="PyTorch did not finish")
        try:
            examine(workloads[name], folder, seconds)
            tell(name=name, failure=None)
        except Exception as failure:  # noqa: BLE001 (the other workloads are still wanted)
            traceback.print_exc()
            tell(name=name, failure=f"PyTorch: {failure!r}")
            # After a fault this raises, and another process takes the rest.
            synchronize()


if __name__ == "__main__":
    with torch.no_grad():
        main()
