"""_worker.py ZIG ARGUMENT...: the command, answering in JSON. It imports nothing that it can do without."""

import sys
from importlib.machinery import PathFinder

if __name__ == "__main__":
    # The folder of this script comes first on the path.
    spec = PathFinder.find_spec("_native")
    assert spec and spec.loader
    native = spec.loader.create_module(spec)
    assert native
    spec.loader.exec_module(native)
    native.set_zig(sys.argv[1])
    sys.exit(native.command(["tosac", *sys.argv[2:]], True))
