"""Writes each workload's ONNX file, without weights, and workloads.json, in FOLDER/full and FOLDER/small."""

import json
import math
import re
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
from graph import Graph, Spec
from onnx import TensorProto, helper
from workloads import layers, models


def element_type(spec: Spec) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(spec["dtype"]))


def external_tensor(name: str, weight: Spec) -> TensorProto:
    tensor = TensorProto(name=name, dims=weight["shape"], data_type=element_type(weight))
    size, tensor.data_location = np.dtype(weight["dtype"]).itemsize, TensorProto.EXTERNAL
    place = {"location": weight["file"], "offset": size * weight["start"], "length": size * math.prod(weight["shape"])}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def add_node(graph: onnx.GraphProto, node: Spec) -> None:
    name, operator, attributes = node["name"], node["operator"], dict(node["attributes"])
    weights = [external_tensor(f"{name}.{at}", weight) for at, weight in enumerate(node["weights"])]
    graph.initializer.extend(weights)
    operands, results = node["inputs"] + [weight.name for weight in weights], [name]
    if operator == "Linear" and len(weights) == 2:
        graph.node.append(helper.make_node("MatMul", operands[:2], [f"{name}.product"], f"{name}.product"))
        operator, operands = "Add", [f"{name}.product", operands[2]]
    if operator == "Gather":
        operands.reverse()
    if width := attributes.pop("cached_width", None):
        past, present = ([f"{when}.{name}.{half}" for half in ("key", "value")] for when in ("past", "present"))
        shape = [1, attributes["kv_num_heads"], "past", width]
        graph.input.extend(helper.make_tensor_value_info(own, TensorProto.FLOAT, shape) for own in past)
        graph.output.extend(onnx.ValueInfoProto(name=own) for own in present)
        operands, results = [*operands, "", *past], results + present
    operator = {"Linear": "MatMul", "Last": "Identity"}.get(operator, operator)
    domain = "com.microsoft" if operator == "MatMulNBits" else ""
    graph.node.append(helper.make_node(operator, operands, results, name, domain=domain, **attributes))


def onnx_model(network: Graph) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="network", output=[onnx.ValueInfoProto(name="output")])
    for port in network.inputs:
        shape = [1, "tokens"] if port["dtype"] == "int64" else port["shape"]
        graph.input.append(helper.make_tensor_value_info(port["name"], element_type(port), shape))
    for node in network.nodes:
        add_node(graph, node)
    graph.node[-1].output[0] = "output"
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=12, opset_imports=opsets)


def write_models(folder: Path, is_small: bool) -> None:
    folder.mkdir(parents=True)
    listed = []
    for workload in [*layers(is_small), *models(is_small)]:
        precision = workload.graph.precision
        name = "-".join(re.findall(r"\w+", f"{workload.title} {precision}".lower()))
        onnx.save(onnx_model(workload.graph), folder / f"{name}.onnx")
        flags = workload.flags + (["--precision=f16"] if precision == "f16" else [])
        listed.append(asdict(workload) | {"name": name, "flags": flags})
    (folder / "workloads.json").write_text(json.dumps(listed))


if __name__ == "__main__":
    for size in ("full", "small"):
        write_models(Path(sys.argv[1], size), size == "small")
