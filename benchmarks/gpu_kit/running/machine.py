"""Unpacks the kit's program, makes it start on this machine, and runs commands within a deadline."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

KIT = Path(__file__).resolve().parent.parent
# Where containers mount NVIDIA's driver, and no loader looks.
MOUNTED_DRIVER = "/usr/local/nvidia/share"
USUAL_SHARES = "/usr/local/share:/usr/share"
LOGGED_CHARACTERS = 20_000


class Failure(Exception):
    """A command failed. `output` is what it had printed by then."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


@dataclass(frozen=True)
class Deadline:
    end: float

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    def share(self, fraction: float) -> Deadline:
        return Deadline(time.monotonic() + fraction * self.seconds_left)

    def within(self, seconds: float) -> Deadline:
        return Deadline(min(self.end, time.monotonic() + seconds))


def version(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def is_installed(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


class Machine:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.log = scratch, [platform.platform()]
        shutil.unpack_archive(KIT / "contents.tar.gz", scratch)
        # The machine's own libraries are the ones that its driver was built for.
        for library in sorted((scratch / "lib").iterdir()):
            if is_installed(library.name):
                library.unlink()
            else:
                self.log.append(f"The machine lacks {library.name}, so the kit's is used.")
        libraries = ":".join(filter(None, [str(scratch / "lib"), os.environ.get("LD_LIBRARY_PATH")]))
        glvnd = (f"{folder}/glvnd/egl_vendor.d" for folder in ("/etc", "/usr/share", MOUNTED_DRIVER))
        self.variables = {"__EGL_VENDOR_LIBRARY_DIRS": ":".join(glvnd), **os.environ} | {
            "LD_LIBRARY_PATH": libraries,
            "XDG_DATA_DIRS": f"{os.environ.get('XDG_DATA_DIRS') or USUAL_SHARES}:{MOUNTED_DRIVER}",
            "TOSAC_CACHE_DIR": str(scratch / "cache"),
        }
        self.program, glibc = [str(scratch / "tosac")], scratch / "glibc"
        # The newer C library serves both the program and the driver.
        if version(platform.libc_ver()[1]) < version((glibc / "version").read_text()):
            self.program[:0] = [str(next(glibc.glob("ld-linux*"))), "--library-path", f"{glibc}:{libraries}"]
            self.log.append("The machine's C library is older than the kit's, so the kit's is used.")

    def execute(self, command: Sequence[object], deadline: Deadline, variables: dict[str, str] | None = None) -> str:
        """Gives its standard output, and logs the rest."""
        if deadline.seconds_left <= 0:
            raise Failure("no time was left")
        words, start, pipe = list(map(str, command)), time.monotonic(), subprocess.PIPE
        with subprocess.Popen(words, stdout=pipe, stderr=pipe, env=variables, errors="replace") as process:
            try:
                output, errors = process.communicate(timeout=deadline.seconds_left)
                cause = next(iter(re.findall(r"^error: (.*)", errors, re.MULTILINE)), f"status {process.returncode}")
            except subprocess.TimeoutExpired:
                process.kill()
                (output, errors), cause = process.communicate(), "it ran out of time"
        ending = f"{time.monotonic() - start:.1f} s, status {process.returncode}"
        self.log.append(f"$ {' '.join(words)}  # {ending}\n{errors[-LOGGED_CHARACTERS:]}".rstrip())
        if process.returncode:
            raise Failure(cause, output)
        return output

    def tosac(self, *arguments: object, deadline: Deadline, **variables: str) -> str:
        return self.execute([*self.program, *arguments], deadline, self.variables | variables)
