"""Stands in for `onnxruntime`: write `import tosac.ort as onnxruntime`, or call `install` before other packages."""

import sys

from .. import _aliases
from . import _options, _session
from ._errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, RuntimeException
from ._errors import NotImplementedOperation as NotImplemented
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtAllocatorType",
    "OrtMemType",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

__version__ = "1.32.0"
"""That of the interface which this follows, since packages compare it."""


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process."""
    inner = ["onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"]
    modules = {"onnxruntime": sys.modules[__name__], "onnxruntime.capi": _aliases.empty_package("onnxruntime.capi")}
    modules |= {f"onnxruntime.capi.{name}": sys.modules[__name__] for name in inner}
    _aliases.install("onnxruntime", __version__, modules)


def get_available_providers() -> list[str]:
    return [_options.PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return "tosac"


def set_seed(seed: int) -> None:
    """For the random numbers of the sessions that are made from now on."""
    _session.shared_seed = seed % 2**64


def set_default_logger_severity(severity: int) -> None:
    """There is no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """There is no log."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(*libraries: object, **more: object) -> None:
    """No library of CUDA's is needed."""
