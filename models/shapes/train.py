"""Draws shapes, trains a classifier on them, saves it as ONNX and TFLite, and records what other engines make of it."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from cases import write_case
from onnx import helper, numpy_helper
from tflite_graph import RELU, SAME, VALID, Model, options, run
from torch import nn

FOLDER = Path(__file__).resolve().parent
CLASSES = ("circle", "square", "triangle", "cross")
SIZE = 16
CHANNELS = (1, 8, 16, 32)

Layers = list[tuple[np.ndarray, np.ndarray]]


def draw(label: int, random: np.random.Generator) -> np.ndarray:
    """A filled shape at a random place, size and angle, with soft edges and noise."""
    centre, radius, angle = random.uniform(6.5, 8.5, 2), random.uniform(4, 6.5), random.uniform(0, 2 * np.pi)
    y, x = np.mgrid[:SIZE, :SIZE] - centre[:, None, None]
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    far, near = np.maximum(abs(u), abs(v)), np.minimum(abs(u), abs(v))
    distance_outside = (
        np.hypot(u, v) - 0.9 * radius,
        far - 0.75 * radius,
        np.maximum(v, abs(u) * np.sqrt(0.75) - v / 2) - 0.55 * radius,
        np.maximum(far - radius, near - 0.25 * radius),
    )[label]
    return (np.clip(0.5 - distance_outside, 0, 1) + random.normal(0, 0.05, (SIZE, SIZE))).astype(np.float32)


def draw_many(count: int, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    labels = np.arange(count) % len(CLASSES)
    return torch.from_numpy(np.stack([draw(int(label), random) for label in labels]))[:, None], torch.from_numpy(labels)


def train(random: np.random.Generator) -> Layers:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = nn.Sequential()
    for inputs, outputs in pairwise(CHANNELS):
        network.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)])
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS[-1], len(CLASSES))])
    steps, optimizer = 800, torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        images, labels = draw_many(32, random)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        schedule.step()
    images, labels = draw_many(2000, random)
    print(f"accuracy on {len(labels)} fresh drawings: {(network(images).argmax(1) == labels).float().mean():.1%}")
    parameters = [parameter.detach().numpy() for parameter in network.parameters()]
    return list(zip(parameters[::2], parameters[1::2], strict=True))


def to_onnx(layers: Layers) -> bytes:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def append(kind: str, *operands: np.ndarray, **attributes: object) -> None:
        name, previous = f"{kind.lower()}_{len(nodes)}", nodes[-1].output[0] if nodes else "image"
        names = [f"{name}_operand_{position}" for position in range(len(operands))]
        constants.extend(map(numpy_helper.from_array, operands, names))
        nodes.append(helper.make_node(kind, [previous, *names], [name], name))
        nodes[-1].attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())

    append("Unsqueeze", np.array([1]))
    for weights, bias in layers[:-1]:
        append("Conv", weights, bias, pads=[1] * 4)
        append("Relu")
        append("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    append("GlobalAveragePool")
    append("Flatten")
    append("Gemm", *layers[-1], transB=1)
    append("Softmax")
    nodes[-1].output[0] = "probabilities"
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, SIZE, SIZE])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, len(CLASSES)])
    graph = helper.make_graph(nodes, "shapes", [image], [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def to_tflite(layers: Layers) -> bytes:
    model = Model()
    g = model.main
    x = g.op("EXPAND_DIMS", [g.input(np.zeros((1, SIZE, SIZE), np.float32), "image"), g.ints(3)])
    convolution = options("Conv2D", padding=SAME, strideW=1, strideH=1, fusedActivationFunction=RELU)
    pool = options("Pool2D", padding=VALID, strideW=2, strideH=2, filterWidth=2, filterHeight=2)
    for weights, bias in layers[:-1]:
        x = g.op("CONV_2D", [x, g.constant(weights.transpose(0, 2, 3, 1)), g.constant(bias)], convolution)
        x = g.op("MAX_POOL_2D", [x], pool)
    x = g.op("MEAN", [x, g.ints([1, 2])], options("Reducer"))
    x = g.op("FULLY_CONNECTED", [x, *map(g.constant, layers[-1])], options("FullyConnected"))
    x = g.shaped(g.op("SOFTMAX", [x], options("Softmax", beta=1.0)), [1, len(CLASSES)])
    g.table.tensors[x].name = "probabilities"
    g.output(x)
    return model.serialize()


def save(kind: str, model: bytes, calls: list[list[np.ndarray]], results: list[list[np.ndarray]]) -> None:
    (FOLDER / f"model.{kind}").write_bytes(model)
    case = FOLDER / "recorded" / kind
    write_case(case, model, f".{kind}", list(zip(calls, results, strict=True)))
    (case / f"model.{kind}").unlink()
    (case / f"model.{kind}").symlink_to(f"../../model.{kind}")
    print(kind, [CLASSES[result[0].argmax()] for result in results])


def main() -> None:
    random = np.random.default_rng(0)
    layers = train(random)
    calls = [[draw(label, random)[None]] for label in range(len(CLASSES))]
    np.save(FOLDER / "triangle.npy", calls[CLASSES.index("triangle")][0])
    onnx_model, tflite_model = to_onnx(layers), to_tflite(layers)
    session = onnxruntime.InferenceSession(onnx_model)
    save("onnx", onnx_model, calls, [session.run(None, {"image": image}) for [image] in calls])
    save("tflite", tflite_model, calls, run(tflite_model, calls))


if __name__ == "__main__":
    main()
