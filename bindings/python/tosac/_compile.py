"""Compiles a model to a folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._command import find_zig, run_apart
from ._errors import of_kind
from ._options import Options, StrPath, arguments
from ._source import ModelData, Source

if TYPE_CHECKING:
    from typing_extensions import Unpack

_native.set_zig(find_zig())


class Job:
    """One compilation, with the temporary files that it needs."""

    def __init__(self, source: Source, options: Mapping[str, Any], cleanup: ExitStack) -> None:
        self.source = source
        self.scratch = cache(lambda: Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tosac-"))))
        self.arguments = arguments(options, self.scratch)

    def run(self, folder: StrPath, more: Sequence[str] = ()) -> dict[str, Any] | None:
        """Gives the refusal, if there is one."""
        if isinstance(file := self.source.content, bytes):
            content, file = file, self.scratch() / "model"
            file.write_bytes(content)
        words = [option if value is None else f"{option}={value}" for option, value in self.arguments]
        refusal = run_apart(["compile", str(file), f"--output={os.fspath(folder)}", *words, *more])
        if refusal and file != self.source.content:
            refusal["message"] = refusal["message"].replace(str(file), "the model")
        return refusal


@contextmanager
def job(source: Source, options: Mapping[str, Any]) -> Iterator[Job]:
    with ExitStack() as cleanup:
        yield Job(source, options, cleanup)


def compile(model: ModelData, output: StrPath, *, report: bool | StrPath = False, **options: Unpack[Options]) -> Path:
    """Writes an ONNX, TFLite or TOSA model as the self-contained folder `output`, as `tosac compile` does."""
    with_report = [] if not report else ["--report" if report is True else f"--report={os.fspath(report)}"]
    with job(Source(model), options) as compilation:
        if refusal := compilation.run(output, with_report):
            raise of_kind(**refusal)
    return Path(output)
