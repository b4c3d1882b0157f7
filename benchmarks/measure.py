"""Measures tosac: its calls, or a whole command with an empty build cache."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TOSAC = os.environ.get("TOSAC", Path(__file__).resolve().parent.parent / "target/release/tosac")


def median_ms(subject: Path, inputs: list[Path], threads: int, seconds: float, flags: list[str]) -> float:
    """Of the calls of a model's file or of a compiled folder."""
    command = [str(TOSAC), "bench", str(subject), f"--threads={threads}", f"--seconds={seconds}", "--json", *flags]
    return json.loads(subprocess.check_output(command + [f"--input={file}" for file in inputs]))["median_ms"]


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    """With those of the C compiler."""
    peak_bytes: int
    """Of the largest process, with the pages of mapped files. It is never less than this script's own."""

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s, {self.cpu_seconds:7.2f} s of CPU, {self.peak_bytes / 1e6:6.0f} MB"


def measure(*arguments: object) -> Usage:
    with tempfile.TemporaryDirectory() as cache:
        command = [str(word) for word in (TOSAC, *arguments)]
        start = time.monotonic()
        process = subprocess.Popen(command, env=os.environ | {"TOSAC_CACHE_DIR": cache}, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return Usage(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
