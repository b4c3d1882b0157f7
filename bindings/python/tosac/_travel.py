"""A model's way to another process or machine: as a compiled folder that needs no compiler there."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import _native
from ._cache import key_of, with_compiled, with_entry
from ._errors import ResourceError
from ._source import Source

T = TypeVar("T")

MANIFEST_FILE = "manifest.json"


def pack(source: Source, options: Mapping[str, Any], manifest: Mapping[str, Any]) -> dict[str, bytes]:
    """The files of a folder for the model that was loaded with `manifest`."""
    if not (folder := source.folder):
        variants = {"gpu": "native,baseline"} if manifest["target"] == "vulkan" else {"cpu": _native.portable_cpus()}
        return with_compiled(source, {**variants, **options, "seed": None}, read_folder)
    files = read_folder(folder)
    if json.loads(files[MANIFEST_FILE])["checksums"] != manifest["checksums"]:
        raise ResourceError(f"{folder} has changed since it was loaded: load it again")
    if manifest["target"] != "c" or manifest["build"].get("libraries"):
        return files

    def fill(copy: Path) -> None:
        write_folder(files, copy)
        _native.add_native_library(copy)

    return with_entry(key_of(_native.machine(False, None), digest(files)), fill, read_folder)


def with_unpacked(files: Mapping[str, bytes], use: Callable[[Path], T]) -> T:
    return with_entry(digest(files), lambda folder: write_folder(files, folder), use)


def digest(files: Mapping[str, bytes]) -> str:
    return key_of({name: _native.digest(content, []) for name, content in files.items()})


def read_folder(folder: Path) -> dict[str, bytes]:
    names = [MANIFEST_FILE, *json.loads((folder / MANIFEST_FILE).read_bytes())["files"]]
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def write_folder(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
