"""Times layers and models with tosac, and hands them to the peer."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from context import Context
from findings import Timing
from machine import Deadline, Failure
from random_data import workloads_in, write_input, write_weights

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
TIMED_SECONDS = {"layers": 0.2, "models": 0.5}
REHEARSED_SECONDS = 0.01
# Each of the time that is left by then. The peer has the rest.
COMPILING_SHARE, TIMING_SHARE = 0.45, 0.6


@dataclass
class Job:
    context: Context
    workload: dict[str, Any]
    folder: Path
    seconds: float

    def __post_init__(self) -> None:
        stated = {key: self.workload[key] for key in ("name", "part", "title", "operations", "goal")}
        self.timing = Timing(precision=self.workload["graph"]["precision"], **stated)
        self.model = [f"{self.folder}.onnx", "--target=vulkan", *self.workload["flags"]]
        self.compiled = self.folder / "compiled"

    def write_inputs(self) -> None:
        """Sets the arguments of all the calls, and of a single one."""
        self.folder.mkdir(exist_ok=True)
        self.calls, self.one_call = [], []
        for port in self.workload["graph"]["inputs"]:
            file, shape = self.folder / f"{port['name']}.npy", tuple(port["shape"])
            write_input(file, port, (shape[1], 1, 1) if self.workload["is_stepped"] else shape)
            self.calls.append(f"--input={port['name']}={file}")
        # A profile takes no steps, so it is of one token that tosac makes up.
        self.one_call = [] if self.workload["is_stepped"] else self.calls[:]
        self.calls += ["--steps"] if self.workload["is_stepped"] else []

    def prepare(self, deadline: Deadline) -> None:
        self.write_inputs()
        self.context.tosac("compile", *self.model, "-o", self.compiled, deadline=deadline)
        self.context.tosac("run", self.compiled, *self.calls, "--output", self.folder / "results", deadline=deadline)

    def measure(self, deadline: Deadline) -> None:
        def bench(*flags: str) -> dict[str, Any]:
            options = ["--json", f"--seconds={self.seconds}", *flags]
            return json.loads(self.context.tosac("bench", self.compiled, *options, deadline=deadline))

        if self.timing.part == "models":
            self.timing.tosac_ms = bench(*self.calls)["median_ms"]
        # Those for other sizes do not run.
        self.timing.dispatches = [own for own in bench("--profile", *self.one_call)["dispatches"] if own["seconds"]]
        if self.timing.part == "layers":
            self.timing.tosac_ms = 1e3 * sum(own["seconds"] for own in self.timing.dispatches)
        shutil.rmtree(self.compiled)

    def attempt(self, step: Callable[[Job, Deadline], None], deadline: Deadline) -> None:
        try:
            if not self.timing.failure:
                step(self, deadline)
        except Failure as failure:
            self.timing.failure = str(failure)


def jobs_of(part: str, context: Context) -> list[Job]:
    folder = context.machine.scratch / "models" / ("small" if context.found.is_small else "full")
    workloads = [own for own in workloads_in(folder).values() if own["part"] == part and context.wants(own["name"])]
    write_weights(folder, workloads)
    seconds = REHEARSED_SECONDS if context.found.is_small else TIMED_SECONDS[part]
    return [Job(context, own, folder / own["name"], seconds) for own in workloads]


def ask_peer(context: Context, jobs: list[Job], deadline: Deadline) -> None:
    timings = {job.timing.name: job.timing for job in jobs}
    pending = list(timings)
    # A processor is a reference, but no rival.
    is_timed = context.found.is_small or context.found.peer.get("is_gpu")
    while pending:
        command = [*PEER, jobs[0].folder.parent, jobs[0].seconds if is_timed else 0, *pending]
        timings[pending.pop(0)].failure = "PyTorch did not get to it"
        try:
            output = context.machine.execute(command, deadline)
        except Failure as failure:
            output = failure.output
        for finding in (json.loads(line) for line in output.splitlines() if line.startswith('{"name"')):
            vars(timings[finding["name"]]).update(finding)
            pending = [name for name in pending if name != finding["name"]]


def time_part(part: str, context: Context, deadline: Deadline) -> None:
    jobs = jobs_of(part, context)
    context.found.timings += [job.timing for job in jobs]
    context.in_parallel(partial(Job.attempt, step=Job.prepare, deadline=deadline.share(COMPILING_SHARE)), jobs)
    # One at a time, with the device otherwise idle.
    end_of_timing = deadline.share(TIMING_SHARE if context.found.peer else 1)
    for job in jobs:
        job.attempt(Job.measure, end_of_timing)
    context.save()
    if context.found.peer:
        ask_peer(context, [job for job in jobs if job.timing.tosac_ms], deadline)


def time_candidates(context: Context, deadline: Deadline) -> None:
    """Every schedule of each layer, for fitting the cost model."""
    for job in jobs_of("layers", context):
        job.write_inputs()
        options = ["--json", f"--seconds={job.seconds}", "-o", job.folder / "winners.json"]
        try:
            output = context.tosac("tune", *job.model, *job.calls, *options, deadline=deadline)
            context.found.candidates[job.timing.name] = json.loads(output)
        except Failure as failure:
            context.found.failures.append(f"the candidates of {job.timing.name}: {failure}")
