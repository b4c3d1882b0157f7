"""Runs the kit's tosac with any arguments."""

import subprocess
import sys
import tempfile
from pathlib import Path

from machine import Machine

with tempfile.TemporaryDirectory(prefix="tosac-kit-") as scratch:
    machine = Machine(Path(scratch))
    sys.exit(subprocess.call([*machine.program, *sys.argv[1:]], env=machine.variables))
