"""Builds small TFLite models through LiteRT's schema objects, and runs them in LiteRT."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from cases import Tensors

ABSENT = -1
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
# Where LiteRT has no first version of an operator.
VERSIONS = {"BROADCAST_TO": 2}


def options(kind: str, **fields: object) -> Any:
    table = getattr(schema, f"{kind}OptionsT")()
    for field, value in fields.items():
        if not hasattr(table, field):
            raise AttributeError(f"{kind} has no option {field}")
        setattr(table, field, value)
    return table


class Model:
    """Its constants and sample inputs are drawn from one seeded generator."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.table = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.main = Graph(self)

    def code(self, name: str) -> int:
        """A name that no builtin has is a custom operator's."""
        builtin = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if builtin == schema.BuiltinOperator.CUSTOM else None
        known = [(code.builtinCode, code.customCode) for code in self.table.operatorCodes]
        if (builtin, custom) in known:
            return known.index((builtin, custom))
        self.table.operatorCodes.append(schema.OperatorCodeT(min(builtin, 127), custom, VERSIONS.get(name, 1), builtin))
        return len(known)

    def serialize(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.table.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class Graph:
    """A subgraph. A tensor is its index."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.number = len(model.table.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.samples: list[np.ndarray] = []
        model.table.subgraphs.append(self.table)

    def tensor(self, name: str, dtype: str, shape: Sequence[int] = ()) -> int:
        kind = getattr(schema.TensorType, dtype.upper())
        self.table.tensors.append(schema.TensorT(list(shape), kind, name=f"{name}_{len(self.table.tensors)}"))
        return len(self.table.tensors) - 1

    def noise(self, *shape: int) -> np.ndarray:
        return self.model.random.uniform(-1, 1, shape).astype(np.float32)

    def input(self, sample: np.ndarray, name: str | None = None, open_axes: Sequence[int] = ()) -> int:
        index = self.parameter(sample.dtype.name, sample.shape)
        tensor = self.table.tensors[index]
        tensor.name = name or tensor.name
        if open_axes:
            tensor.shapeSignature = [-1 if axis in open_axes else extent for axis, extent in enumerate(sample.shape)]
        self.samples.append(sample)
        return index

    def random_input(self, *shape: int) -> int:
        return self.input(self.noise(*shape))

    def parameter(self, dtype: str, shape: Sequence[int] = ()) -> int:
        self.table.inputs.append(self.tensor("input", dtype, shape))
        return self.table.inputs[-1]

    def constant(self, value: np.ndarray) -> int:
        index = self.tensor("constant", value.dtype.name, value.shape)
        self.table.tensors[index].buffer = len(self.model.table.buffers)
        self.model.table.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        return index

    def ints(self, value: object) -> int:
        return self.constant(np.array(value, np.int32))

    def floats(self, value: object) -> int:
        return self.constant(np.array(value, np.float32))

    def weights(self, *shape: int) -> int:
        return self.constant(self.noise(*shape))

    def variable(self, *shape: int) -> int:
        index = self.tensor("state", "float32", shape)
        self.table.tensors[index].isVariable = True
        return index

    def node(self, name: str, inputs: Sequence[int], settings: Any, dtypes: Sequence[str]) -> list[int]:
        """Adds an operator with an output of each type. `settings` is from `options`, or a custom operator's bytes."""
        outputs = [self.tensor(name.lower(), dtype) for dtype in dtypes]
        operator = schema.OperatorT(self.model.code(name), list(inputs), outputs)
        if isinstance(settings, bytes):
            operator.customOptions = list(settings)
        elif settings is not None:
            kind = type(settings).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), settings
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), settings
        self.table.operators.append(operator)
        return outputs

    def op(self, name: str, inputs: Sequence[int], settings: Any = None, dtype: str = "float32") -> int:
        return self.node(name, inputs, settings, [dtype])[0]

    def shaped(self, tensor: int, shape: Sequence[int], signature: Sequence[int] | None = None) -> int:
        """States a result's shape, where LiteRT does not infer it."""
        self.table.tensors[tensor].shape = list(shape)
        self.table.tensors[tensor].shapeSignature = signature
        return tensor

    def output(self, *tensors: int) -> None:
        self.table.outputs.extend(tensors)

    def show(self, name: str, inputs: Sequence[int], settings: Any = None, dtype: str = "float32") -> None:
        """Adds an operator whose result is an output."""
        self.output(self.op(name, inputs, settings, dtype))


def run(model: bytes, calls: Sequence[Tensors], kernels: str = "BUILTIN_REF") -> list[list[np.ndarray]]:
    """The outputs of successive calls on one interpreter, with its inputs resized to those of the first."""
    lite = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType[kernels], num_threads=1)
    inputs = [detail["index"] for detail in lite.get_input_details()]
    for index, value in zip(inputs, calls[0], strict=True):
        lite.resize_tensor_input(index, list(value.shape))
    lite.allocate_tensors()
    results = []
    for call in calls:
        for index, value in zip(inputs, call, strict=True):
            lite.set_tensor(index, value)
        lite.invoke()
        results.append([_read(lite, detail) for detail in lite.get_output_details()])
    return results


def _read(lite: Any, detail: dict[str, Any]) -> np.ndarray:
    """LiteRT does not hand out an empty tensor."""
    return np.zeros(detail["shape"], detail["dtype"]) if 0 in detail["shape"] else lite.get_tensor(detail["index"])
