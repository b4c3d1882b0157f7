"""Builds quantized TFLite models, and runs them in TensorFlow Lite Micro."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from cases import Tensors
from tflite_graph import Model
from tflite_micro.python.tflite_micro import runtime

ARENA_BYTES = 1 << 24


@dataclass(frozen=True)
class Format:
    dtype: str
    scale: float
    zero_point: int = 0


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    format: Format


class Quantized:
    """A model whose activations have one type. Every shape is stated, since TensorFlow Lite Micro infers none."""

    def __init__(self, dtype: str) -> None:
        self.model = Model()
        self.g, self.random, self.dtype = self.model.main, self.model.random, dtype
        self.is_16_bit = dtype == "int16"

    def format(self, span: float, dtype: str | None = None) -> Format:
        """One that covers about `span`. Two zero points in five are at the ends of the type."""
        limits = np.iinfo(dtype or self.dtype)
        scale = float(np.float32(span * self.random.uniform(0.7, 1.4) / (limits.max - limits.min)))
        points = [limits.min, limits.max, *self.random.integers(limits.min // 2, limits.max * 3 // 4, 3)]
        return Format(limits.dtype.name, scale, 0 if limits.bits > 8 else int(self.random.choice(points)))

    def centered(self, span: float) -> Format:
        """One whose zero point leaves room on both sides."""
        point = 0 if self.is_16_bit else int(self.random.integers(-30, 30)) + 128 * (self.dtype == "uint8")
        return Format(self.dtype, self.format(span).scale, point)

    def elements(self, dtype: str, shape: Sequence[int]) -> np.ndarray:
        """Each value in turn if there is room for that. Otherwise a tenth of them are the type's extremes."""
        limits = np.iinfo(dtype)
        if limits.bits == 8 and np.prod(shape) == 256:
            return self.random.permutation(np.arange(limits.min, limits.max + 1)).reshape(shape).astype(dtype)
        values = self.random.integers(limits.min, limits.max + 1, shape)
        extremes = self.random.choice([limits.min, limits.max], shape)
        return np.where(self.random.random(shape) < 0.1, extremes, values).astype(dtype)

    def describe(self, index: int, shape: Sequence[int], stated: Format) -> Tensor:
        if stated.scale:
            self.scales(index, [stated.scale], stated.zero_point)
        return Tensor(self.g.shaped(index, shape), tuple(shape), stated)

    def scales(self, index: int, scales: Any, zero_point: int = 0, axis: int = 0) -> None:
        self.g.table.tensors[index].quantization = schema.QuantizationParametersT(
            scale=list(scales), zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
        )

    def input(self, shape: Sequence[int], stated: Format) -> Tensor:
        return self.describe(self.g.input(self.elements(stated.dtype, shape)), shape, stated)

    def constant(self, shape: Sequence[int], stated: Format) -> Tensor:
        return self.describe(self.g.constant(self.elements(stated.dtype, shape)), shape, stated)

    def variable(self, shape: Sequence[int], stated: Format) -> Tensor:
        index = self.g.tensor("state", stated.dtype)
        self.g.table.tensors[index].isVariable = True
        return self.describe(index, shape, stated)

    def weights(self, shape: Sequence[int], axis: int | None = None, bits: int = 8) -> tuple[int, np.ndarray]:
        """Weights within about 1 of zero, and their scales: one, or one for each position of an axis."""
        most = 2 ** (bits - 1) - 1
        scales = (self.random.uniform(0.3, 1.5, 1 if axis is None else shape[axis]) / most).astype(np.float32)
        if self.dtype == "uint8":
            return self.constant(shape, Format("uint8", scales[0], int(self.random.integers(100, 160)))).index, scales
        values = self.random.integers(-most, most + 1, shape).astype(np.int8)
        index = self.g.constant(values)
        if bits == 4:
            nibbles = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.uint8) & 15
            self.model.table.buffers[-1].data = nibbles[::2] | nibbles[1::2] << 4
            self.g.table.tensors[index].type = schema.TensorType.INT4
        self.scales(index, scales, axis=axis or 0)
        return index, scales

    def bias(self, channels: int, scales: np.ndarray, dtype: str | None = None) -> int:
        dtype = dtype or ("int64" if self.is_16_bit else "int32")
        index = self.g.constant((self.random.uniform(-1, 1, channels) / scales).astype(dtype))
        self.scales(index, scales)
        return index

    def op(self, name: str, inputs: Sequence[Tensor | int], settings: Any, shape: Sequence[int], to: Format) -> Tensor:
        indices = [operand.index if isinstance(operand, Tensor) else operand for operand in inputs]
        return self.describe(self.g.op(name, indices, settings, to.dtype), shape, to)

    def show(self, name: str, inputs: Sequence[Tensor | int], settings: Any, shape: Sequence[int], to: Format) -> None:
        self.g.output(self.op(name, inputs, settings, shape, to).index)


def run_micro(model: bytes, calls: Sequence[Tensors]) -> list[list[np.ndarray]]:
    """The outputs of successive calls on one interpreter."""
    micro = runtime.Interpreter.from_bytes(model, arena_size=ARENA_BYTES)
    outputs = schema.Model.GetRootAs(model).Subgraphs(0).OutputsLength()
    results = []
    for call in calls:
        for position, value in enumerate(call):
            micro.set_input(value, position)
        micro.invoke()
        results.append([micro.get_output(position).copy() for position in range(outputs)])
    return results
