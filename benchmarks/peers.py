"""Times tosac beside the engines that users would otherwise choose, in turns, and prints a Markdown table.

Each model is given with its inputs: MODEL[,INPUT.npy...]. The packages are those of benchmarks/requirements.txt.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measure import TOSAC

Call = Callable[[], object]
ROUNDS = 3


def load_onnxruntime(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    feed = {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def load_openvino(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    # Without this module, OpenVINO reports no usage.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(dict(enumerate(list(value.shape) for value in inputs)))
    compiled = core.compile_model(network, "CPU", {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"})
    return lambda: compiled(inputs)


def load_litert(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=threads)
    interpreter.allocate_tensors()
    ports = [port["index"] for port in interpreter.get_input_details()]

    def call() -> None:
        for port, value in zip(ports, inputs, strict=True):
            interpreter.set_tensor(port, value)
        interpreter.invoke()

    return call


PEERS = {
    ".onnx": {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino},
    ".tflite": {"LiteRT": load_litert, "OpenVINO": load_openvino},
}


def time_peer(peer: str, model: Path, inputs: list[Path], threads: int, seconds: float) -> float:
    call = PEERS[model.suffix][peer](model, [np.load(file) for file in inputs], threads)
    call()
    stamps = [time.perf_counter()]
    while len(stamps) < 6 or stamps[-1] - stamps[0] < seconds:
        call()
        stamps.append(time.perf_counter())
    return 1e3 * float(np.median(np.diff(stamps)))


def time_tosac(model: Path, inputs: list[Path], threads: int, seconds: float) -> float:
    command = [TOSAC, "bench", model, f"--threads={threads}", f"--seconds={seconds}", "--json"]
    report = subprocess.check_output([*map(str, command), *(f"--input={file}" for file in inputs)])
    return json.loads(report)["median_ms"]


def race(model: Path, inputs: list[Path], threads: int, seconds: float) -> tuple[float, dict[str, float]]:
    """The least median of tosac, and that of each peer which runs the model, in milliseconds."""
    ours, theirs = float("inf"), dict.fromkeys(PEERS[model.suffix], float("inf"))
    for _ in range(ROUNDS):
        ours = min(ours, time_tosac(model, inputs, threads, seconds))
        for peer in list(theirs):
            # In a process of its own, a peer's spinning threads end with its turn.
            with ProcessPoolExecutor(1) as process:
                turn = process.submit(time_peer, peer, model, inputs, threads, seconds)
            if error := turn.exception():
                print(f"{peer} does not run {model}: {error}", file=sys.stderr)
                del theirs[peer]
            else:
                theirs[peer] = min(theirs[peer], turn.result())
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL,INPUT.npy")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1)
    options = parser.parse_args()
    print("| Model | tosac, ms | Fastest peer, ms | Ratio |\n|---|---|---|---|")
    ratios = []
    for model, *inputs in ([Path(file) for file in entry.split(",")] for entry in options.models):
        ours, theirs = race(model, inputs, options.threads, options.seconds)
        if not theirs:
            sys.exit(f"no peer runs {model}")
        peer = min(theirs, key=theirs.__getitem__)
        ratios.append(theirs[peer] / ours)
        print(f"| {model} | {ours:.3f} | {theirs[peer]:.3f} ({peer}) | {ratios[-1]:.2f} |", flush=True)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
