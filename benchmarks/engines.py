"""The engines that users would otherwise choose. Each loader gives a function that runs a case on its inputs."""

import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from models import Case, Tensors

Call = Callable[[], Tensors]
Loader = Callable[[Case, int], Call]


def load_onnxruntime(case: Case, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return session_call(onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"]), case)


def session_call(session: Any, case: Case) -> Call:
    feed = {port.name: value for port, value in zip(session.get_inputs(), case.inputs(), strict=True)}
    return lambda: session.run(None, feed)


def load_openvino(case: Case, threads: int, precision: str = "f32") -> Call:
    # Without this module, OpenVINO reports no usage.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core, inputs = openvino.Core(), case.inputs()
    network = core.read_model(case.model)
    network.reshape(dict(enumerate(list(value.shape) for value in inputs)))
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    compiled = core.compile_model(network, "CPU", settings)
    return lambda: list(compiled(inputs, share_outputs=True).values())


def load_litert(case: Case, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(case.model), num_threads=threads)
    interpreter.allocate_tensors()
    return interpreter_call(interpreter, case)


def interpreter_call(interpreter: Any, case: Case) -> Call:
    feed = [(port["index"], value) for port, value in zip(interpreter.get_input_details(), case.inputs(), strict=True)]
    results = [port["index"] for port in interpreter.get_output_details()]

    def call() -> Tensors:
        for port, value in feed:
            interpreter.set_tensor(port, value)
        interpreter.invoke()
        return [interpreter.get_tensor(port) for port in results]

    return call


def convert_for_ncnn(case: Case, folder: str) -> None:
    """Writes net.ncnn.param and net.ncnn.bin. The converter needs fixed shapes."""
    model = onnx.load(case.model)
    constants = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in constants]
    for port, value in zip(ports, case.inputs(), strict=True):
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(port.type.tensor_type.elem_type, value.shape))
    onnx.save(model, Path(folder, "net.onnx"))
    converter = Path(sysconfig.get_path("purelib"), "pnnx", "pnnx")
    subprocess.run([converter, "net.onnx", "fp16=0"], cwd=folder, check=True, capture_output=True)


def load_ncnn(case: Case, threads: int) -> Call:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for shortcut in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{shortcut}", False)
    with tempfile.TemporaryDirectory() as folder:
        convert_for_ncnn(case, folder)
        if net.load_param(f"{folder}/net.ncnn.param") or net.load_model(f"{folder}/net.ncnn.bin"):
            raise RuntimeError("it lacks a layer of the converted model")
    # ncnn has no batch axis.
    feed = [(name, value[0]) for name, value in zip(net.input_names(), case.inputs(), strict=True)]

    def call() -> Tensors:
        with net.create_extractor() as extractor:
            for name, value in feed:
                extractor.input(name, ncnn.Mat(value).clone())
            return [np.array(extractor.extract(name)[1]) for name in net.output_names()]

    return call


PEERS: dict[str, dict[str, Loader]] = {
    ".onnx": {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino, "ncnn": load_ncnn},
    ".tflite": {"LiteRT": load_litert, "OpenVINO": load_openvino},
}
PACKAGES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "ncnn": "ncnn", "LiteRT": "ai-edge-litert"}


def relative_error(outputs: Tensors, expected: Tensors) -> float:
    """The largest relative L2 error of any output. An engine's order and shapes of outputs are its own."""

    def distance(got: np.ndarray, want: np.ndarray) -> float:
        got, want = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
        error = np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)
        return float(np.nan_to_num(error, nan=np.inf))

    return max(
        min((distance(got, want) for got in outputs if got.size == want.size), default=np.inf) for want in expected
    )
