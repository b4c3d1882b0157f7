"""Stands in for LiteRT's `interpreter` module: write `from tosac.litert import Interpreter`, or call `install`."""

import sys
from typing import Any, NoReturn

from .. import _aliases
from .._errors import UnsupportedError
from ._interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "install", "load_delegate"]


def install() -> None:
    """Makes `ai_edge_litert.interpreter` and `tflite_runtime.interpreter` give this module, in this process."""
    for package, version in [("ai_edge_litert", "2.4.1"), ("tflite_runtime", "2.14.0")]:
        modules = {package: _aliases.empty_package(package), f"{package}.interpreter": sys.modules[__name__]}
        _aliases.install(package, version, modules)


class NoDelegate(UnsupportedError, ValueError):
    """Programs that can do without a delegate catch a `ValueError`."""


def load_delegate(library: str, options: Any = None) -> NoReturn:
    raise NoDelegate(f"tosac has no delegates, such as {library}")
