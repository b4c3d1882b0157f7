"""Checks and times tosac on this machine's GPU, beside PyTorch if that is installed, and writes a report into OUT."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from cases import verify_cases
from context import COMMAND_SHARE, Context
from findings import Findings
from machine import KIT, Deadline, Failure, Machine
from timings import PEER, time_candidates, time_part

# With each one's share of the time. What a part leaves goes to those after it.
PARTS: dict[str, tuple[Callable[[Context, Deadline], None], int]] = {
    "cases": (verify_cases, 30),
    "models": (partial(time_part, "models"), 38),
    "layers": (partial(time_part, "layers"), 32),
    "candidates": (time_candidates, 50),
}
USUAL_PARTS = ["cases", "models", "layers"]


def find_device(context: Context, takes_software: bool, deadline: Deadline) -> None:
    devices = []
    with suppress(Failure):
        devices = json.loads(context.machine.tosac("devices", "--json", deadline=deadline))
    device = dict(enumerate(devices)).get(context.device)
    if device and (device["kind"] != "software" or takes_software):
        context.found.device = device
        return
    found = f"only {device['name']}, which needs --small or --device" if device else f"no device {context.device}"
    context.found.failures.append(f"Vulkan has {found}. log.txt shows where its loader looked")
    with suppress(Failure):
        context.machine.tosac("devices", deadline=deadline, VK_LOADER_DEBUG="error,warn,driver")


def find_peer(context: Context, deadline: Deadline) -> None:
    with suppress(Failure):
        context.found.peer = json.loads(context.machine.execute(PEER, deadline).splitlines()[-1])


def run_parts(context: Context, parts: list[str], deadline: Deadline) -> None:
    # PyTorch is slow to start from a cold disk, so it does that beside the cases.
    peer = ThreadPoolExecutor(1).submit(find_peer, context, deadline.share(2 * COMMAND_SHARE))
    for position, name in enumerate(parts):
        print(f"{name}, with {deadline.seconds_left:.0f} s left", flush=True)
        part, share = PARTS[name]
        try:
            if name != "cases":
                peer.result()
            part(context, deadline.share(share / sum(PARTS[later][1] for later in parts[position:])))
        except Exception as failure:  # noqa: BLE001 (the other parts are still wanted)
            context.machine.log.append(traceback.format_exc())
            context.found.failures.append(f"{name} stopped early: {failure!r}")
        context.save()
    peer.exception()


def run(options: argparse.Namespace, machine: Machine, deadline: Deadline) -> int:
    options.out.mkdir(parents=True, exist_ok=True)
    found = Findings((KIT / "version").read_text().strip(), options.small)
    context = Context(machine, found, options.out, options.device or 0, options.only, options.seconds)
    find_device(context, options.small or options.device is not None, deadline.share(COMMAND_SHARE))
    context.save()
    if found.device and (parts := [name for name in PARTS if name in (options.part or USUAL_PARTS)]):
        run_parts(context, parts, deadline)
        if not (found.verdicts or found.timings or found.candidates or found.failures):
            found.failures.append(f"no case or workload matches {options.only}")
            context.save()
    print((options.out / "report.md").read_text("utf-8"), end="")
    return 1 if found.problems else 0


def main() -> int:
    parser = argparse.ArgumentParser("run", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--part", action="append", choices=["device", *PARTS], help="[default: all but candidates]")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the names of cases and workloads")
    parser.add_argument("--device", type=int, metavar="N", help="its number in `tosac devices` [default: 0]")
    parser.add_argument("--seconds", type=float, default=450, metavar="S", help="the time limit [default: 450]")
    parser.add_argument("--small", action="store_true", help="rehearse on a few cases, and at small sizes")
    options = parser.parse_args()
    deadline = Deadline(time.monotonic() + options.seconds)
    with tempfile.TemporaryDirectory(prefix="tosac-kit-") as scratch:
        return run(options, Machine(Path(scratch)), deadline)


if __name__ == "__main__":
    sys.exit(main())
