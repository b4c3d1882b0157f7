"""`InferenceSession`, on a compiled model."""

import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._adaptive import Adaptive
from .._arrays import numpy_type
from .._errors import Error
from .._model import Port
from .._source import ModelData, Source
from ._errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile, translated
from ._options import PROVIDER, RunOptions, SessionOptions, check_providers, refuse
from ._types import element_of, onnx_name
from ._values import IOBinding, OrtValue

Providers = Sequence[str | tuple[str, Any]] | None

shared_seed: int | None = None


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(declared: Mapping[str, Any], compiled: Port | None = None) -> NodeArg:
    """As the file has it, with the extents that the compiler has found to be fixed."""
    spelling, shape = declared["type"], declared["shape"]
    if compiled and (spelling := spelling or f"tensor({onnx_name(compiled.dtype)})").startswith("tensor"):
        stated = shape if shape is not None and len(shape) == len(compiled.shape) else compiled.shape
        shape = [found if isinstance(found, int) else own for own, found in zip(stated, compiled.shape)]
    return NodeArg(declared["name"], spelling, shape or [])


def as_strings(labels: NDArray[Any], positions: NDArray[Any]) -> Any:
    return labels[positions.ravel()].reshape(positions.shape)


def as_dictionaries(labels: Sequence[int | str], scores: NDArray[Any]) -> Any:
    return [dict(zip(labels, row)) for row in scores.reshape(-1, len(labels)).tolist()]


def finisher(spelling: str | None, labels: Sequence[str]) -> Callable[[NDArray[Any]], Any] | None:
    """Compiled code has neither strings nor maps."""
    if spelling == "tensor(string)":
        return partial(as_strings, np.array(labels, object))
    if spelling and spelling.startswith("seq(map("):
        return partial(as_dictionaries, list(map(int, labels)) if spelling.startswith("seq(map(int") else labels)
    return None


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: ModelData,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **rewrites: Any,
    ) -> None:
        """`rewrites`, such as `disabled_optimizers`, are about ONNX Runtime's own, which keep a model's meaning."""
        check_providers(providers)
        self._sess_options, self._providers = sess_options or SessionOptions(), [PROVIDER]
        self._sess_options._check()
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        try:
            self._load(Source(path_or_bytes))
        except FileNotFoundError as cause:
            raise NoSuchFile(str(cause)) from None
        except Error as error:
            raise translated(error) from None

    def _load(self, source: Source) -> None:
        self._description = description = source.description
        if source.folder or description.get("format", "onnx") != "onnx":
            raise InvalidProtobuf("a session takes an ONNX file: tosac.load takes other models, and compiled folders")
        inputs = description.get("inputs", [])
        names = {extent for port in inputs for extent in port["shape"] or []}
        sizes = {name: size for name, size in self._sess_options._sizes.items() if name in names}
        # Unless something fixes them, each session draws other random numbers.
        seed = 0 if description.get("has_seed") else secrets.randbits(64) if shared_seed is None else shared_seed
        types = {port["name"]: element_of(port["type"]) or "" for port in inputs}
        self._model = Adaptive(source, self._sess_options._threads(), {"dim": sizes, "seed": seed}, types)

        self._inputs_meta = [
            NodeArg(port["name"], port["type"], [sizes.get(extent, extent) for extent in port["shape"] or []])
            for port in inputs
        ]
        outputs, general = description["outputs"], self._model.general
        compiled: Sequence[Port | None] = general.outputs if general else [None] * len(outputs)
        self._outputs_meta = list(map(node_arg, outputs, compiled))
        self._positions = {port["name"]: position for position, port in enumerate(outputs)}
        finishers = [finisher(port["type"], port["labels"]) for port in outputs]
        self._finishers = finishers if any(finishers) else None
        # An optional input is left out by giving it an empty first axis.
        self._absent = {
            port["name"]: np.empty([0, *(own if isinstance(own, int) else 1 for own in port["shape"][1:])], dtype)
            for port in inputs
            if port["type"].startswith("optional") and port["shape"]
            for dtype in [numpy_type(types[port["name"]])]
        }

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options and run_options.terminate:
            raise Fail("the run was terminated, as its options ask")
        if self._absent or type(input_feed) is not dict:
            input_feed = self._absent | {name: value for name, value in input_feed.items() if value is not None}
        try:
            results = self._model.run(input_feed)
        except Error as error:
            for port in self._description["overridable"]:
                if port["name"] in input_feed:
                    refuse(f"a value for {port['name']!r}, which is a weight: remove its initializer from the model")
            raise translated(error) from None
        try:
            wanted = [self._positions[name] for name in output_names] if output_names else None
        except KeyError as name:
            raise InvalidArgument(f"the model has no output {name}; its outputs are {list(self._positions)}") from None
        if finishers := self._finishers:
            return [own(results[at]) if (own := finishers[at]) else results[at] for at in wanted or range(len(results))]
        return [results[at] for at in wanted] if wanted else results

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results, failure = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._store(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None are, since weights are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._description["metadata"])

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Providers = None, provider_options: Any = None) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """There is nothing to fall back on."""

    def enable_fallback(self) -> None:
        """There is nothing to fall back on."""

    def end_profiling(self) -> str:
        """The name of the profile, of which there is none."""
        return ""
