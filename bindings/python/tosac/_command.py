"""The `tosac` command, and the process of its own in which the package compiles."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NoReturn

from . import _native
from ._errors import InternalError, ResourceError

# A script, since `-c` and `-m` would let the current folder hide modules.
WORKER = os.path.join(os.path.dirname(__file__), "_worker.py")


def find_zig() -> str:
    """The C compiler of the extra `toolchain`, or else the one on PATH."""
    package = find_spec("ziglang")
    return os.path.join(os.path.dirname(package.origin), "zig") if package and package.origin else "zig"


def main() -> NoReturn:
    _native.set_zig(find_zig())
    sys.exit(_native.command(["tosac", *sys.argv[1:]], False))


def run_apart(arguments: Sequence[str]) -> dict[str, Any] | None:
    """Runs the command, and gives what it says of a failure. An exception such as KeyboardInterrupt ends it."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise ResourceError("compiling needs a Python interpreter to start: ship a folder compiled with library=True")
    command = [sys.executable, "-S", WORKER, find_zig(), *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as worker:
        try:
            answer = worker.communicate()[0]
        except BaseException:
            stop(worker)
            raise
    if worker.returncode and not answer:
        raise InternalError(f"the compiler ended with status {worker.returncode}, perhaps for want of memory")
    return json.loads(answer) if answer else None


def stop(worker: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        worker.terminate()
    elif worker.poll() is None:
        # Its C compilers end too.
        os.killpg(worker.pid, signal.SIGTERM)
    worker.wait()
