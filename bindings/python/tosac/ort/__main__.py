"""Runs a program in which `import onnxruntime` gives `tosac.ort`."""

import os
import runpy
import sys

from . import install

USAGE = "usage: python -m tosac.ort SCRIPT [ARGUMENT...]\n       python -m tosac.ort -m MODULE [ARGUMENT...]"


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    sys.argv = sys.argv[2 if is_module else 1 :]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        sys.exit(0 if sys.argv[:1] in (["-h"], ["--help"]) else 2)
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif not os.path.exists(sys.argv[0]):
        sys.exit(f"error: there is no script {sys.argv[0]}")
    else:
        # As Python itself does, in place of the current folder.
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
