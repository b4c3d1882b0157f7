"""Writes model.onnx beside this script: a 3x3 convolution and a Relu, with random weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

weights = np.random.default_rng(0).standard_normal((8, 3, 3, 3), np.float32)
graph = helper.make_graph(
    [helper.make_node("Conv", ["x", "w", "b"], ["c"], "conv"), helper.make_node("Relu", ["c"], ["y"], "relu")],
    "conv_relu",
    [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 6, 6])],
    [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 8, 4, 4])],
    [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.arange(8, dtype=np.float32), "b")],
)
model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
onnx.save(model, Path(__file__).with_name("model.onnx"))
