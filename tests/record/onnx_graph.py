"""Builds small ONNX models, and records what ONNX Runtime gives for them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from cases import CASES, write_case
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Shape = Sequence[int | str]
Sizes = Mapping[str, int]
# The name of a value, or a constant; None leaves an optional input out.
Operand: TypeAlias = str | np.ndarray | float | int | list[int] | None

MICROSOFT = "com.microsoft"
LOCAL = "local"


class Graph:
    """A main graph, or with `outer` a subgraph."""

    def __init__(self, opset: int = 21, outer: "Graph | None" = None) -> None:
        self.opset = opset
        self.rng: np.random.Generator = outer.rng if outer else np.random.default_rng(0)
        self.numbers: itertools.count[int] = outer.numbers if outer else itertools.count()
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.makers: list[Callable[[Sizes], np.ndarray]] = []
        self.functions: list[onnx.FunctionProto] = []
        self.results: list[str] = []

    def name(self) -> str:
        return f"v{next(self.numbers)}"

    def random(self, *shape: int) -> np.ndarray:
        return np.asarray(self.rng.uniform(-1, 1, shape), np.float32)

    def input(self, shape: Shape, dtype: type = np.float32, make: Callable[[Sizes], Any] | None = None) -> str:
        """Its values are random from -1 to 1, unless `make` gives them."""

        def values(sizes: Sizes) -> np.ndarray:
            extents = [sizes[extent] if isinstance(extent, str) else extent for extent in shape]
            return np.asarray(make(sizes) if make else self.random(*extents), dtype).reshape(extents)

        self.inputs.append(helper.make_tensor_value_info(self.name(), element_type(dtype), shape))
        self.makers.append(values)
        return self.inputs[-1].name

    def operand(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self.weights.append(numpy_helper.from_array(array, self.name()))
        return self.weights[-1].name

    def many(self, count: int, operator: str, *operands: Operand, **attributes: Any) -> list[str]:
        domain, _, op_type = operator.rpartition(".")
        inputs, outputs = [self.operand(operand) for operand in operands], [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, domain=domain, **attributes))
        return outputs

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.many(1, operator, *operands, **attributes)[0]

    def check(self, operator: str, *operands: Operand, outputs: int = 1, **attributes: Any) -> None:
        """Adds a node whose results are recorded."""
        self.results += self.many(outputs, operator, *operands, **attributes)

    def graph(self, *outputs: str) -> onnx.GraphProto:
        infos = [onnx.ValueInfoProto(name=output) for output in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, infos, self.weights)

    def model(self, *outputs: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*opset) for opset in [("", self.opset), (MICROSOFT, 1), (LOCAL, 1)]]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, functions=self.functions, ir_version=10)

    def gathered(self, element: int = TensorProto.FLOAT) -> onnx.ModelProto:
        """The model with two outputs, which keeps a case to a few files: all results' elements, and their shapes."""
        results = [self.op("Cast", result, to=element) for result in self.results]
        elements = [self.op("Reshape", result, [-1]) for result in results]
        shapes = [self.op("Shape", result) for result in results]
        return self.model(self.op("Concat", *elements, axis=0), self.op("Concat", *shapes, axis=0))

    def record(
        self,
        name: str,
        sizes: Sequence[Sizes] = ({},),
        model: onnx.ModelProto | None = None,
        reference: bool = False,
        rtol: float = 1e-4,
        atol: float = 1e-5,
        stand_in: onnx.ModelProto | None = None,
    ) -> None:
        """Writes a case with one data set for each of `sizes`, from ONNX Runtime or from ONNX's `reference`.

        Where neither runs the model, they run a `stand_in` with the same meaning.
        """
        serialized = (model or self.gathered()).SerializeToString()
        runnable = stand_in.SerializeToString() if stand_in else serialized
        session: Any = ReferenceEvaluator(runnable) if reference else runtime_session(runnable)
        data_sets = []
        for each in sizes:
            inputs = [make(each) for make in self.makers]
            data_sets.append((inputs, session.run(None, {info.name: x for info, x in zip(self.inputs, inputs)})))
        write_case(CASES / "onnx" / name, serialized, ".onnx", data_sets, rtol, atol)


def runtime_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def element_type(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)
