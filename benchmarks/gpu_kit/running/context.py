"""What the parts of a run share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from findings import Findings
from machine import Deadline, Machine

from report import write_files

MOST_PROCESSES = 8
# So that a command which hangs leaves time for the others.
COMMAND_SHARE = 1 / 8


@dataclass
class Context:
    machine: Machine
    found: Findings
    out: Path
    device: int
    pattern: str
    seconds: float

    def wants(self, name: str) -> bool:
        return bool(re.search(self.pattern, name))

    def tosac(self, *arguments: object, deadline: Deadline) -> str:
        limit = deadline.within(COMMAND_SHARE * self.seconds)
        return self.machine.tosac(*arguments, f"--device={self.device}", deadline=limit)

    def in_parallel(self, work: Callable[[Any], None], items: Iterable[Any]) -> None:
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_PROCESSES)) as pool:
            list(pool.map(work, items))

    def save(self) -> None:
        write_files(self.found, self.machine.log, self.out)
