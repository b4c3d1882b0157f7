"""Measures how compile time and peak memory grow with the number of nodes."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from measure import measure
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16
ROWS = 8


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.rng = np.random.default_rng(0)

    def node(self, operator: str, *inputs: str) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"v{len(self.nodes)}"]))
        return self.nodes[-1].output[0]

    def weight(self, *shape: int) -> str:
        values = self.rng.standard_normal(shape, np.float32) / WIDTH
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name


def dense_block(graph: Graph, x: str) -> str:
    hidden = graph.node("Add", graph.node("MatMul", x, graph.weight(WIDTH, WIDTH)), graph.weight(WIDTH))
    return graph.node("Softmax", graph.node("Add", x, graph.node("Relu", hidden)))


def elementwise_block(graph: Graph, x: str) -> str:
    """A chain of these has nothing to stop fusion, and uses each block's input twice."""
    scaled = graph.node("Mul", x, graph.weight(WIDTH))
    return graph.node("Max", graph.node("Neg", x), graph.node("Abs", graph.node("Add", scaled, graph.weight(WIDTH))))


Block = Callable[[Graph, str], str]

# The block that is repeated, and the model's first dimension.
KINDS: dict[str, tuple[Block, int | str]] = {
    "dense": (dense_block, ROWS),
    "open": (dense_block, "rows"),
    "elementwise": (elementwise_block, ROWS),
}


def write_model(file: Path, block: Block, rows: int | str, nodes: int) -> None:
    graph, value = Graph(), "x"
    while len(graph.nodes) < nodes:
        value = block(graph, value)
    first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, WIDTH]) for name in ("x", value))
    proto = helper.make_graph(graph.nodes, "many_nodes", [first], [last], graph.weights)
    onnx.save(helper.make_model(proto, opset_imports=[helper.make_opsetid("", 17)]), file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5_000, 50_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--target", default="c")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, folder, data = (Path(scratch, name) for name in ("model.onnx", "compiled", "input.npy"))
        np.save(data, np.ones((ROWS, WIDTH), np.float32))
        for kind in args.kinds:
            for nodes in args.nodes:
                write_model(model, *KINDS[kind], nodes)
                compiling = measure("compile", model, "--target", args.target, "-o", folder)
                running = measure("run", folder, "--input", data)
                print(f"{kind:12}{nodes:7} nodes   compile: {compiling}   build and run: {running}", flush=True)


if __name__ == "__main__":
    main()
