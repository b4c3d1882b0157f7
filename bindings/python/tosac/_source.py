"""A model before it is compiled."""

import errno
import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from . import _native
from ._options import StrPath

ModelData = StrPath | bytes | bytearray | memoryview

LARGEST_EXTENT = 2**31 - 1


def open_axes(subgraph: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """The `dim` that opens every axis which a TFLite file lets change."""
    return {
        f"{name}:{axis}": (0, LARGEST_EXTENT)
        for name, index in zip(subgraph["input_names"], subgraph["inputs"])
        for axis, extent in enumerate(subgraph["tensors"][index]["shape_signature"])
        if extent == -1
    }


class Source:
    """A model's file or its bytes."""

    def __init__(self, model: ModelData) -> None:
        self.content = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else Path(model).absolute()
        if isinstance(self.content, Path) and not self.content.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(model))

    @property
    def folder(self) -> Path | None:
        return self.content if isinstance(self.content, Path) and self.content.is_dir() else None

    @cached_property
    def description(self) -> dict[str, Any]:
        """What the file says of itself, in the terms of its `format`. It is empty if the file is no model."""
        description: dict[str, Any] = {} if self.folder else json.loads(_native.describe(self.content))
        return description

    @cached_property
    def digest(self) -> str:
        return self.present_digest()

    def present_digest(self) -> str:
        return _native.digest(self.content, self.description.get("data_files", []))
