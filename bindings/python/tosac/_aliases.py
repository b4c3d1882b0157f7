"""Makes another package's names import one of ours."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from importlib import metadata
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class StandIn(metadata.Distribution):
    """Answers programs that ask which version of the package is installed."""

    def __init__(self, name: str, version: str) -> None:
        self.fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self.fields if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator["StandIn"]:
        if getattr(context, "name", None) == self.name:
            yield self


def install(package: str, version: str, modules: Mapping[str, ModuleType]) -> None:
    """`modules` are by their full names, with each package before what it holds."""
    if any(sys.modules.get(name) is module for name, module in modules.items()):
        return
    if package in sys.modules:
        message = f"{package} was imported before install(), and the modules that imported it go on using it"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    for name, module in modules.items():
        sys.modules[name] = module
        parent, _, own = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], own, module)
    sys.meta_path.append(StandIn(package, version))


def empty_package(name: str) -> ModuleType:
    package = ModuleType(name)
    package.__path__, package.__spec__ = [], ModuleSpec(name, None, is_package=True)
    return package
