"""LiteRT's `Interpreter`, on compiled models."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError, ModelFileError, OptionError, UnsupportedError
from .._options import StrPath
from .._source import Source
from ._subgraph import Subgraph


class OpResolverType(Enum):
    """Whichever is chosen, integer results are those of LiteRT's reference kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class NoModel(ModelFileError, ValueError):
    """LiteRT raises a `ValueError`."""


class Interpreter:
    """It compiles in `allocate_tensors`, or takes the model from the cache. It serves one thread at a time."""

    def __init__(
        self,
        model_path: StrPath | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        model = model_path or model_content
        if not model or (model_path and model_content):
            raise OptionError("give either model_path or model_content")
        if experimental_delegates or experimental_preserve_all_tensors:
            raise OptionError("tosac has no delegates, and keeps no tensors but the inputs and outputs")
        try:
            source = Source(model)
        except FileNotFoundError as cause:
            raise NoModel(str(cause)) from None
        if source.description.get("format") != "tflite":
            raise NoModel(f"{model_path or 'the model'} is damaged, or is not a TFLite file")
        # As in LiteRT, there is one thread by default.
        threads = None if num_threads == -1 else num_threads or 1
        self._subgraphs = [Subgraph(source, threads, own) for own in source.description["subgraphs"]]
        self._signatures = {own["name"]: own for own in source.description["signatures"]}
        self._main = self._subgraphs[0]

    def _allocate(self, subgraph: Subgraph) -> None:
        if subgraph.call:
            return
        subgraph.allocate()
        if sum(own.model._engine.has_state() for own in self._subgraphs if own.model) > 1:
            subgraph.model = subgraph.call = None
            raise UnsupportedError("two signatures have variables, which they may share, and each is compiled alone")

    def allocate_tensors(self) -> None:
        self._allocate(self._main)

    def invoke(self) -> None:
        self._main.invoke()

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph = self._subgraphs[subgraph_index]
        return list(map(subgraph.details, range(len(subgraph.tensors))))

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        return self._subgraphs[subgraph_index].value(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """Gives a function that gives the tensor itself, and not a copy."""
        return lambda: self._main.value(tensor_index)

    def reset_all_variables(self) -> None:
        if self._main.model:
            self._main.model.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            name: {side: sorted(alias for alias, _ in own[side]) for side in ("inputs", "outputs")}
            for name, own in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        if signature_key is None and len(self._signatures) == 1:
            (signature_key,) = self._signatures
        if signature_key not in self._signatures:
            raise OptionError(f"choose one of the model's signatures, {list(self._signatures)}, not {signature_key!r}")
        return SignatureRunner(self, self._signatures[signature_key])


class SignatureRunner:
    def __init__(self, interpreter: Interpreter, signature: Mapping[str, Any]) -> None:
        self._interpreter, self._subgraph = interpreter, interpreter._subgraphs[signature["subgraph"]]
        self._inputs: dict[str, int] = dict(sorted(signature["inputs"]))
        self._outputs: dict[str, int] = dict(sorted(signature["outputs"]))

    def __call__(self, /, **inputs: Any) -> dict[str, NDArray[Any]]:
        if inputs.keys() != self._inputs.keys():
            raise InputError(f"the signature takes the inputs {list(self._inputs)}, but got {list(inputs)}")
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        self._interpreter._allocate(self._subgraph)
        for name, value in inputs.items():
            self._subgraph.set(self._inputs[name], value)
        self._subgraph.invoke()
        return {name: self._subgraph.value(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}
