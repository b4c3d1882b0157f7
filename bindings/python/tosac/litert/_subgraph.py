"""One entry point of a TFLite file, with the tensors that go in and come out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import numpy_type
from .._errors import InputError, UnsupportedError
from .._model import Model, load_source
from .._source import Source, open_axes


class Subgraph:
    def __init__(self, source: Source, threads: int | None, description: Mapping[str, Any]) -> None:
        self.source, self.threads, self.description = source, threads, description
        self.tensors: list[dict[str, Any]] = description["tensors"]
        self.inputs: list[int] = description["inputs"]
        self.outputs: list[int] = description["outputs"]
        # An output that is an input keeps the array that the model reads.
        self.written = [(at, index) for at, index in enumerate(self.outputs) if index not in self.inputs]
        self.shapes = {index: tuple(self.tensors[index]["shape"]) for index in (*self.inputs, *self.outputs)}
        self.values: dict[int, NDArray[Any]] = {}
        self.model: Model | None = None
        self.options: dict[str, Any] | None = None
        self.call: Callable[[], list[NDArray[Any]]] | None = None
        """Runs the model on the arrays of the inputs, once they are allocated."""

    def tensor(self, index: int) -> dict[str, Any]:
        if not 0 <= index < len(self.tensors):
            raise InputError(f"there is no tensor {index}: the model has {len(self.tensors)}")
        return self.tensors[index]

    def details(self, index: int) -> dict[str, Any]:
        tensor = self.tensor(index)
        scales, zero_points = np.array(tensor["scales"], np.float32), np.array(tensor["zero_points"], np.int32)
        shape = self.values[index].shape if index in self.values else self.shapes.get(index, tensor["shape"])
        is_plain = len(scales) == 1 and len(zero_points) == 1
        return {
            "name": tensor["name"],
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor["shape_signature"], np.int32),
            "dtype": numpy_type(tensor["dtype"]).type if tensor["dtype"] else np.object_,
            "quantization": (float(scales[0]), int(zero_points[0])) if is_plain else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points if len(scales) else zero_points[:0],
                "quantized_dimension": tensor["quantized_dimension"],
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, sizes: Sequence[int], strict: bool) -> None:
        if index not in self.inputs:
            raise InputError(f"tensor {index} is no input; those are {self.inputs}")
        shape = tuple(map(int, sizes))
        if strict and not self.admits(index, shape):
            raise InputError(f"tensor {index} has the signature {self.tensors[index]['shape_signature']}, not {shape}")
        if shape != self.shapes[index]:
            self.shapes[index], self.call = shape, None
            self.values.pop(index, None)

    def admits(self, index: int, shape: Sequence[int]) -> bool:
        signature = self.tensors[index]["shape_signature"]
        return len(shape) == len(signature) and all(own in (-1, size) for own, size in zip(signature, shape))

    def candidates(self) -> list[dict[str, Any]]:
        """The options to compile with. Where the file lets a size change, one build serves every later size."""
        named = dict(zip(self.description["input_names"], self.inputs))
        if all(list(self.shapes[index]) == self.tensors[index]["shape"] for index in self.inputs):
            fixed: dict[str, Any] = {}
        else:
            fixed = {"shape": {name: self.shapes[index] for name, index in named.items()}}
        is_open = self.options is not None and "dim" in self.options
        can_open = all(self.admits(index, self.shapes[index]) for index in self.inputs)
        return [{"dim": open_axes(self.description)}, fixed] if (fixed or is_open) and can_open else [fixed]

    def allocate(self) -> None:
        if self.call:
            return
        *likely, last = self.candidates()
        for options in likely:
            try:
                return self.allocate_with(options)
            except (UnsupportedError, InputError):
                continue
        self.allocate_with(last)

    def allocate_with(self, options: dict[str, Any]) -> None:
        if not self.model or options != self.options:
            self.model = load_source(self.source, self.threads, {**options, "signature": self.description["signature"]})
            self.options = options
        found = self.model._engine.output_shapes([self.shapes[index] for index in self.inputs])
        self.shapes |= {index: tuple(shape) for index, shape in zip(self.outputs, found) if shape is not None}
        for index, port in zip((*self.inputs, *self.outputs), (*self.model.inputs, *self.model.outputs)):
            if index not in self.values or self.values[index].shape != self.shapes[index]:
                self.values[index] = np.zeros(self.shapes[index], port.dtype)
        self.model.reset()
        self.call = partial(self.model._engine.run, tuple(self.values[index] for index in self.inputs), {})

    def value(self, index: int) -> NDArray[Any]:
        if not self.call:
            raise InputError(f"tensor {index} has no memory yet: call allocate_tensors")
        if index not in self.values:
            name = self.tensor(index)["name"]
            raise InputError(f"tensor {index}, {name!r}, is no input or output, and compiled code keeps no others")
        return self.values[index]

    def set(self, index: int, value: Any) -> None:
        own = self.values[index] if index in self.values else self.value(index)
        given = value if type(value) is np.ndarray else np.asarray(value)
        if given.shape != own.shape or given.dtype != own.dtype:
            wanted, found = (f"{array.dtype}{list(array.shape)}" for array in (own, given))
            raise InputError(f"tensor {self.tensors[index]['name']!r} is {wanted}, but got {found}")
        own[...] = given

    def invoke(self) -> None:
        if not self.call:
            raise RuntimeError("call allocate_tensors before invoke")
        values, results = self.values, self.call()
        for position, index in self.written:
            values[index] = results[position]
