"""An ahead-of-time compiler from ONNX, TFLite and TOSA models to C and Vulkan.

`load` compiles a model once, keeps it in the cache, and gives a function of NumPy arrays. `compile` writes a folder to
ship. `tosac.ort` and `tosac.litert` stand in for ONNX Runtime and LiteRT, and `tosac.backend` is an `onnx.backend`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._compile import compile
from ._errors import (
    DeviceError,
    DeviceLostError,
    Error,
    FolderError,
    InputError,
    InternalError,
    ModelFileError,
    OptionError,
    ResourceError,
    UnsupportedError,
)
from ._native import __version__

__all__ = [
    "DeviceError",
    "DeviceLostError",
    "Error",
    "FolderError",
    "InputError",
    "InternalError",
    "Model",
    "ModelFileError",
    "OptionError",
    "Port",
    "ResourceError",
    "UnsupportedError",
    "__version__",
    "compile",
    "load",
]

if TYPE_CHECKING:
    from ._model import Model, Port, load
else:

    def __getattr__(name: str) -> Any:
        # These bring NumPy, which the command starts sooner without.
        if name in ("Model", "Port", "load"):
            return getattr(import_module("._model", __name__), name)
        if name in ("backend", "litert", "ort"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
