"""What a run has found so far."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# Of the relative L2 error from float64. TF32 fails that of f32. The decoder's int4 errs by 0.07 on lavapipe.
TOLERANCES = {
    "layers": {"f32": 1e-4, "f16": 0.002, "int8": 0, "int4": 0.01},
    "models": {"f32": 1e-4, "f16": 0.01, "int4": 0.15},
}


@dataclass
class Verdict:
    case: str
    gpu: str
    failure: str | None = "it did not run"


@dataclass
class Timing:
    name: str
    part: str
    title: str
    precision: str
    operations: int | None
    goal: float | None
    tosac_ms: float | None = None
    error: float | None = None
    peer_ms: float | None = None
    peer_error: float | None = None
    failure: str | None = None
    dispatches: list[dict[str, Any]] = field(default_factory=list)

    @property
    def problem(self) -> str | None:
        for engine, error in (("tosac", self.error), ("PyTorch", self.peer_error)):
            # NaN fails too.
            if error is not None and not error <= TOLERANCES[self.part][self.precision]:
                return f"{engine}'s result is wrong, with an error of {error:.2g}"
        return self.failure

    @property
    def ratio(self) -> float | None:
        """tosac's speed, as a multiple of PyTorch's."""
        return self.peer_ms / self.tosac_ms if self.peer_ms and self.tosac_ms and not self.problem else None


@dataclass
class Findings:
    version: str
    is_small: bool
    device: dict[str, Any] = field(default_factory=dict)
    peer: dict[str, Any] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    candidates: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    """Those of no case or workload."""

    @property
    def problems(self) -> list[str]:
        of_cases = [f"{own.case} with {own.gpu}: {own.failure}" for own in self.verdicts if own.failure]
        return self.failures + [f"{own.name}: {own.problem}" for own in self.timings if own.problem] + of_cases
