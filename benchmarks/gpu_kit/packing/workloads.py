"""What the kit times. Those with a goal come first, in case its time runs out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import networks
from graph import Graph

FLOATS = ["f32", "f16"]
# Rows, depth and columns: squares, one token of a decoder, and a transformer's layers.
MATMULS = [(4096, 4096, 4096), (1, 4096, 4096), (1024, 1024, 1024), (512, 768, 3072), (64, 1536, 576)]
# The batch, input and output channels, the input's side, the window's side and the stride: layers of ResNet-50.
CONVOLUTIONS = [(16, 256, 256, 14, 3, 1), (1, 64, 64, 56, 3, 1), (1, 256, 64, 56, 1, 1), (1, 3, 64, 224, 7, 2)]
# Heads, queries, keys, the size of a head, and whether it is causal.
ATTENTIONS = [(16, 2048, 2048, 64, 0), (32, 1024, 1024, 128, 1), (32, 1, 4096, 128, 0)]
SMALL_MATMULS = [(64, 512, 256), (1, 512, 256)]
SMALL_CONVOLUTIONS = [(1, 16, 32, 14, 3, 2)]
SMALL_ATTENTIONS = [(2, 64, 64, 32, 1)]
LARGEST_MATMUL_GOALS = {"f32": 0.8, "f16": 0.5}
MODEL_GOAL, DECODER_GOAL = 1, 2
DECODER_FLAGS = ["--state=present.*=past.*", "--last=output"]


@dataclass
class Workload:
    part: str
    title: str
    graph: Graph
    goal: float | None = None
    """The least speed that is wanted, as a multiple of PyTorch's."""
    operations: int | None = None
    has_peer: bool = True
    """Whether PyTorch has it on CUDA."""
    is_stepped: bool = False
    """Whether each token is a call of its own."""
    flags: list[str] = field(default_factory=list)


def layers(is_small: bool) -> Iterator[Workload]:
    for shape, precision in product(SMALL_MATMULS if is_small else MATMULS, [*FLOATS, "int8", "int4"]):
        g, (rows, depth, columns) = Graph(precision), shape
        g.linear(g.input("x", rows, depth), depth, columns)
        goal = LARGEST_MATMUL_GOALS.get(precision) if shape in (MATMULS[0], SMALL_MATMULS[0]) else None
        has_peer = precision != "int8" or rows > 16
        yield Workload("layers", f"Matmul {rows}x{depth}x{columns}", g, goal, 2 * rows * depth * columns, has_peer)
    for sizes, precision in product(SMALL_ATTENTIONS if is_small else ATTENTIONS, FLOATS):
        g, (heads, queries, keys, head, is_causal) = Graph(precision), sizes
        q, k, v = (g.input(name, 1, keys if name != "q" else queries, heads * head) for name in "qkv")
        g.attention(q, k, v, heads, heads, is_causal=is_causal)
        title = f"{'Causal attention' if is_causal else 'Attention'} {heads}x{queries}x{keys}x{head}"
        yield Workload("layers", title, g, operations=(2 if is_causal else 4) * heads * queries * keys * head)
    for form, precision in product(SMALL_CONVOLUTIONS if is_small else CONVOLUTIONS, [*FLOATS, "int8"]):
        g, (batch, inputs, outputs, side, window, stride) = Graph(precision), form
        g.convolution(g.input("x", batch, inputs, side, side), inputs, outputs, window, stride)
        # PyTorch would add a bias in a second kernel.
        del g.nodes[0]["weights"][1:]
        title = f"Conv {window}x{window}/{stride} {batch}x{inputs}x{side}x{side} to {outputs}"
        operations = 2 * batch * inputs * outputs * (window * side // stride) ** 2
        yield Workload("layers", title, g, operations=operations, has_peer=precision != "int8")


def models(is_small: bool) -> Iterator[Workload]:
    text, prompt, context = (16, 8, 4) if is_small else (128, 64, 128)
    for precision in [*FLOATS, "int4"]:
        if precision in FLOATS:
            networks.resnet50(g := Graph(precision), is_small)
            yield Workload("models", "ResNet-50", g, MODEL_GOAL)
            networks.mobilenet_v3(g := Graph(precision), is_small)
            yield Workload("models", "MobileNetV3", g, MODEL_GOAL)
            networks.minilm(g := Graph(precision), is_small, text)
            yield Workload("models", f"MiniLM, {text} tokens", g, MODEL_GOAL)
        # The median call has `context` tokens before it.
        networks.smollm2(g := Graph(precision), is_small, 2 * context + 1)
        yield Workload("models", f"Decoder, one after {context}", g, DECODER_GOAL, is_stepped=True, flags=DECODER_FLAGS)
        networks.smollm2(g := Graph(precision), is_small, prompt)
        yield Workload("models", f"Decoder, {prompt} tokens", g, DECODER_GOAL, flags=DECODER_FLAGS)
