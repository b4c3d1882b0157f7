"""A model that is ready to run."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _travel
from ._arrays import numpy_type
from ._cache import with_compiled
from ._errors import OptionError, UnsupportedError
from ._options import Options
from ._source import ModelData, Source, open_axes

if TYPE_CHECKING:
    from typing_extensions import Unpack

# All others apply only to compiling.
OPTIONS_FOR_FOLDERS = {"device", "seed", "target"}
OPTIONS_FOR_SIZES = {"shape", "dim", "bind", "state", "signature"}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]
    """Each extent is a number, the name of an open dimension, or None if it is worked out from those."""
    quantization: tuple[float, int] | None
    """The scale and the zero point."""
    labels: tuple[str, ...]
    """The classes that an output scores, or that its elements number."""

    @staticmethod
    def _of(entry: Mapping[str, Any]) -> Port:
        shape = tuple(None if isinstance(extent, dict) else extent for extent in entry["shape"])
        scale = (own["scale"], own["zero_point"]) if (own := entry.get("quantization")) else None
        return Port(entry["name"], numpy_type(entry["dtype"]), shape, scale, tuple(entry.get("labels", ())))


@dataclass(frozen=True)
class Origin:
    """All that a model was loaded from."""

    source: Source
    options: Mapping[str, Any]
    threads: int | None

    def start(self) -> _native.Engine:
        device = str(self.options["device"]) if "device" in self.options else None

        def open_folder(folder: Path) -> _native.Engine:
            return _native.Engine(folder, self.threads, device)

        if (folder := self.source.folder) and (folder / "manifest.json").exists():
            return open_folder(folder)
        return with_compiled(self.source, {**self.options, "seed": None}, open_folder)


class Model:
    """A compiled model, which `tosac.load` gives. Its state, if it has any, carries over from call to call.

    Calls from several threads are safe. They run at once, unless the model has state. A copy has the same weights and
    a fresh state, and so has a model that was pickled.
    """

    def __init__(self, origin: Origin, engine: _native.Engine | None = None) -> None:
        self._origin, self._engine = origin, engine or origin.start()
        if "seed" in origin.options:
            self.set_seed(origin.options["seed"])

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = json.loads(self._engine.manifest())
        return manifest

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(map(Port._of, self._manifest["inputs"]))

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(map(Port._of, self._manifest["outputs"]))

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Gives the output, or a tuple if there are several."""
        results = self._engine.run(by_position, by_name)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Takes the inputs by name, and gives the outputs by name."""
        return {port.name: result for port, result in zip(self.outputs, self._engine.run((), dict(inputs)))}

    def reset(self) -> None:
        """Gives the state its initial value."""
        self._engine.reset()

    def set_seed(self, seed: int) -> None:
        """Starts the sequence of random numbers anew. A reset keeps the seed."""
        self._engine.set_seed(seed)

    def __copy__(self) -> Model:
        return Model(self._origin, self._engine.sibling())

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        origin = self._origin
        options = {keyword: value for keyword, value in origin.options.items() if keyword in OPTIONS_FOR_FOLDERS}
        return unpickle, (_travel.pack(origin.source, origin.options, self._manifest), options, origin.threads)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name!r}: {port.dtype}{list(port.shape)}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<tosac.Model ({inputs}) -> ({outputs})>"


def unpickle(files: Mapping[str, bytes], options: Mapping[str, Any], threads: int | None) -> Model:
    return _travel.with_unpacked(files, lambda folder: Model(Origin(Source(folder), options, threads)))


def load_source(source: Source, threads: int | None, options: Mapping[str, Any]) -> Model:
    options = {keyword: value for keyword, value in options.items() if value is not None and value is not False}
    if threads is not None and operator.index(threads) < 1:
        raise OptionError(f"threads must be 1 or more, or None for every core, but is {threads}")
    if source.folder and (idle := sorted(options.keys() - OPTIONS_FOR_FOLDERS)):
        raise OptionError(f"{idle[0]} applies to a model file, and {source.folder} is compiled already")
    model = Model(Origin(source, options, threads))
    if source.folder and options.get("target", target := model._manifest["target"]) != target:
        raise OptionError(f"{source.folder} was compiled for {target}, and runs on no other target")
    if source.folder and "device" in options and model._manifest["target"] != "vulkan":
        raise OptionError(f"device is for a Vulkan device, and {source.folder} was compiled for c")
    return model


def load(model: ModelData, *, threads: int | None = None, **options: Unpack[Options]) -> Model:
    """Loads a compiled folder, or an ONNX, TFLite or TOSA model, which is compiled once for all sizes and cached.

    A folder is a program, so load only those that you trust. `threads` is every core by default.
    """
    source = Source(model)
    is_plain_tflite = source.description.get("format") == "tflite" and not options.keys() & OPTIONS_FOR_SIZES
    if is_plain_tflite and (ranges := open_axes(source.description["subgraphs"][0])):
        # Converters leave axes open that the operators then fix.
        with suppress(UnsupportedError):
            return load_source(source, threads, {**options, "dim": ranges})
    return load_source(source, threads, options)
