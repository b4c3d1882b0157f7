"""The command's options, as keywords."""

import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from ._errors import OptionError

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Each means what the command's option of that name does."""

    target: Literal["c", "vulkan"]
    cpu: StrPath | Sequence[str]
    gpu: StrPath | Sequence[StrPath]
    device: int | str
    precision: Literal["f32", "f16", "int8", "int4"]
    calibrate: Any
    """A file, a folder or an array whose first axis counts samples; or a dictionary of files or arrays, by input."""
    max_error: float
    recipe: StrPath
    tuning: StrPath | Sequence[StrPath]
    name: str
    signature: str
    shape: Mapping[str, Sequence[int]]
    dim: Mapping[str, int | tuple[int, int]]
    """A size, or the least and the greatest."""
    bind: Mapping[str, Any]
    """An array, numbers, or a file."""
    state: Mapping[str, str]
    """The input that each output feeds."""
    last: str | Sequence[str]
    seed: int
    library: bool | str | Sequence[str]
    """True for this machine, or else triples."""
    mean: float | Sequence[float]
    std: float | Sequence[float]
    crop: bool
    bgr: bool
    layout: Literal["nchw", "nhwc"]
    verify_ir: bool


def texts(value: Any) -> list[str]:
    """Of one value, or of each of several."""
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [os.fspath(own) if isinstance(own, os.PathLike) else str(own) for own in several]


def extents(sizes: Any, between: str) -> str:
    return between.join(str(operator.index(size)) for size in (sizes if isinstance(sizes, Iterable) else [sizes]))


def bound_value(value: Any, file: Callable[[], Path]) -> str:
    listed = value if isinstance(value, list | tuple) else [value]
    if listed and all(isinstance(own, numbers.Real) for own in listed):
        return ",".join(texts(listed)).lower()
    return as_file(value, file)


def as_file(value: Any, file: Callable[[], Path]) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    import numpy as np

    np.save(path := file(), np.asarray(value), allow_pickle=False)
    return str(path)


def arguments(options: Mapping[str, Any], scratch: Callable[[], Path]) -> list[tuple[str, str | None]]:
    """Each option with its value, if it takes one. Arrays are written to the folder that `scratch` gives."""
    words: list[tuple[str, str | None]] = []

    def fresh_file() -> Path:
        return scratch() / f"{len(words)}.npy"

    spellings: dict[str, Callable[[Any], str]] = {
        "shape": lambda sizes: extents(sizes, "x"),
        "dim": lambda sizes: extents(sizes, ".."),
        "bind": lambda value: bound_value(value, fresh_file),
        "state": str,
    }
    for keyword, value in sorted(options.items()):
        option = "--" + keyword.replace("_", "-")
        if keyword not in Options.__annotations__:
            raise TypeError(f"there is no option {keyword!r}; there are {', '.join(Options.__annotations__)}")
        if value is None or value is False:
            continue
        if keyword in spellings:
            if not isinstance(value, Mapping):
                raise OptionError(f"{keyword} takes a dictionary, by name, but got {value!r}")
            for name, own in value.items():
                words.append((option, f"{name}={spellings[keyword](own)}"))
        elif keyword == "calibrate":
            for name, own in value.items() if isinstance(value, Mapping) else [(None, value)]:
                file = as_file(own, fresh_file)
                words.append((option, file if name is None else f"{name}={file}"))
        elif keyword in ("tuning", "last"):
            words += [(option, file) for file in texts(value)]
        else:
            words.append((option, None if value is True else ",".join(texts(value))))
    return words
