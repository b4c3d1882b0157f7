"""Writes the files of a run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from findings import Findings, Timing

SECTIONS = {
    "models": "## Models\n\nWhole calls at a batch of one, from host memory to host memory.",
    "layers": "## Layers\n\nTime on the device, without transfers.",
}
LISTED_PROBLEMS = 30


def number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def row(timing: Timing, judges_goals: bool) -> str:
    goal = number(timing.goal, "g")
    if timing.goal and timing.ratio and judges_goals:
        goal += ", met" if timing.ratio >= timing.goal else ", missed"
    rate = timing.operations / timing.tosac_ms / 1e9 if timing.operations and timing.tosac_ms else None
    cells = [timing.title, timing.precision, number(timing.tosac_ms, ".4g"), number(timing.peer_ms, ".4g")]
    cells += [number(timing.ratio, ".2f"), goal, number(timing.error, ".1e"), number(timing.peer_error, ".1e")]
    cells += [number(rate, ".3g") if timing.part == "layers" else number(len(timing.dispatches) or None, "d")]
    return f"| {' | '.join(cells)} |"


def paragraphs(found: Findings) -> Iterator[str]:
    yield f"# {found.version} on {found.device.get('name', 'no GPU')}"
    if found.is_small:
        yield "This is a rehearsal at small sizes. Its times mean nothing."
    for gpu in dict.fromkeys(own.gpu for own in found.verdicts):
        passed = [not own.failure for own in found.verdicts if own.gpu == gpu]
        yield f"With `--gpu {gpu}`, {sum(passed)} of {len(passed)} cases are right."
    if found.left_out:
        yield f"Left out: {'; '.join(found.left_out)}."
    if found.timings and found.peer:
        yield f"The peer is {found.peer['title']}. A ratio is its time over tosac's. Errors are relative, from float64."
    elif found.timings:
        yield "PyTorch did not start, so there is no peer, and **the timed results are unchecked**."
    judges_goals = found.peer.get("is_gpu", False) and not found.is_small
    for part, heading in SECTIONS.items():
        if rows := [row(own, judges_goals) for own in found.timings if own.part == part]:
            last = "TFLOP/s" if part == "layers" else "Dispatches"
            titles = f"| Workload | Type | tosac, ms | Peer, ms | Ratio | Goal | Error | Peer's error | {last} |"
            yield "\n".join([heading, "", titles, "|---|---" + "|---:" * 7 + "|", *rows])
    problems = found.problems
    yield f"## Problems: {len(problems)}"
    if problems:
        yield "\n".join(f"- {problem[:200]}" for problem in problems[:LISTED_PROBLEMS])
        yield "results.json has them all, and log.txt their messages."


def profile(timing: Timing) -> str:
    slowest = sorted(timing.dispatches, key=lambda own: -own["seconds"])
    lines = [f"{1e6 * own['seconds']:10.1f} us  k{own['kernel']:<4} {', '.join(own['nodes'])}" for own in slowest]
    return "\n".join([f"{timing.name}: {1e3 * sum(own['seconds'] for own in slowest):.4g} ms", *lines])


def write_files(found: Findings, log: list[str], out: Path) -> None:
    (out / "report.md").write_text("\n\n".join(paragraphs(found)) + "\n", "utf-8")
    (out / "profiles.txt").write_text("\n\n".join(profile(own) for own in found.timings if own.dispatches), "utf-8")
    (out / "results.json").write_text(json.dumps(asdict(found)))
    (out / "device.json").write_text(json.dumps(found.device, indent=2))
    (out / "log.txt").write_text("\n".join(log) + "\n", "utf-8")
