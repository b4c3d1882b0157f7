"""The compiled folders that are kept for the next start."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import _native
from ._compile import Job, job
from ._errors import FolderError, ResourceError, of_kind
from ._options import texts
from ._source import Source

T = TypeVar("T")

# An entry holds this in place of a folder's files if the model is refused, since a caller may go on with other options.
REFUSAL_FILE = "refusal.json"
# Two builds of one version may differ.
BUILD = [_native.__version__, (found := os.stat(_native.__file__)).st_size, found.st_mtime_ns]


def key_of(*parts: Any) -> str:
    return _native.digest(json.dumps(parts).encode(), [])


def with_entry(key: str, fill: Callable[[Path], None], use: Callable[[Path], T]) -> T:
    """Calls `use` on the entry, which `fill` makes if it is missing or damaged."""
    entry = _native.model_cache(False) / key
    if entry.exists():
        try:
            os.utime(entry)
            return use(entry)
        except (FolderError, FileNotFoundError, json.JSONDecodeError):
            shutil.rmtree(entry, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".tmp", dir=entry.parent) as scratch:
        fill(new := Path(scratch) / "entry")
        try:
            new.rename(entry)
        except OSError:
            # Another process may have been quicker.
            if not entry.exists():
                raise
    _native.model_cache(True)
    return use(entry)


def with_compiled(source: Source, options: Mapping[str, Any], use: Callable[[Path], T]) -> T:
    """Calls `use` on the model's folder."""
    is_for_gpu = options.get("target") == "vulkan"
    with job(source, options if is_for_gpu else {"library": True, **options}) as compilation:

        def fill(folder: Path) -> None:
            refusal = compilation.run(folder)
            if not source.folder and source.present_digest() != source.digest:
                raise ResourceError(f"{source.content!s} has changed since it was loaded: load it again")
            if refusal and refusal["kind"] != "Unsupported":
                raise of_kind(**refusal)
            if refusal:
                folder.mkdir()
                (folder / REFUSAL_FILE).write_text(json.dumps(refusal))

        def use_or_refuse(folder: Path) -> T:
            if (folder / REFUSAL_FILE).exists():
                raise of_kind(**json.loads((folder / REFUSAL_FILE).read_text()))
            return use(folder)

        has_native_gpu = is_for_gpu and "native" in ",".join(texts(options.get("gpu", "native"))).split(",")
        machine = _native.machine(has_native_gpu, str(options["device"]) if "device" in options else None)
        digest = None if source.folder else source.digest
        key = key_of(BUILD, machine, os.environ.get("CC"), digest, list(settings(compilation)))
        return with_entry(key, fill, use_or_refuse)


def settings(compilation: Job) -> Iterator[list[str | None]]:
    """The options, with the content of each file that one names."""
    for option, value in compilation.arguments:
        files = []
        if value and option == "--bind":
            name, _, file = value.partition("=")
            # An array lies in a temporary folder, and a `.npz` file may be followed by an array's name.
            value, files = f"{name}={os.path.basename(file)}", [file, file.rpartition(":")[0]]
        elif value and option == "--calibrate":
            name, _, file = ("", "", value) if os.path.exists(value) else value.partition("=")
            inside = sorted(map(str, Path(file).rglob("*"))) if os.path.isdir(file) else []
            files = [file, file.rpartition(":")[0], value.rpartition(":")[0], *inside]
            value = f"{name}={os.path.basename(file or name)}"
        elif value and option in ("--cpu", "--gpu", "--tuning", "--recipe"):
            files = [value, *value.split(",")]
        yield [option, value, *(_native.digest(Path(file), []) for file in files if os.path.isfile(file))]
