"""Times the CPU's candidate plans, prints the cost model's regret, and fits the costs that lessen it.

    python benchmarks/fit_costs.py -o my_cpu.json MODEL...

Regret is how much longer the cheapest plans take than the fastest that were timed. The result is a description, which
`--cpu` takes. Use a quiet machine, and check the fit on other models: `--cpu my_cpu.json --passes 0`.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import TOSAC

Table = dict[str, dict[str, float]]
"""A number for each plan of each problem."""

# They decide between the timed plans. The others decide what is a problem, which would make timings stale.
FITTED = ["multiply_latency", "step", "step_load", "tile", "row_pointer", "l2_vector", "l3_byte", "memory_vector"]
FITTED += ["winograd_vector", "winograd_byte"]
FACTORS = [0.5, 0.8, 1.25, 2.0]
# A change must gain this much, so that noise decides nothing.
LEAST_GAIN = 0.002


def tosac(*arguments: object) -> str:
    return subprocess.check_output([str(word) for word in (TOSAC, *arguments)], text=True)


def costs_of(model: Path, cpu: Path) -> Table:
    table: Table = {}
    plans: dict[str, float] = {}
    for line in tosac("compile", model, "--cpu", cpu, "--emit", "schedule").splitlines():
        if found := re.fullmatch(r"  [* ] (.*) costs (\S+)", line):
            plans[found[1]] = float(found[2])
        else:
            plans = table.setdefault(line.partition(" for [")[0], {})
    return table


@dataclass(frozen=True)
class Trial:
    model: Path
    seconds: Table

    def regret(self, cpu: Path) -> float:
        """A plan that was not timed counts as the slowest, so that the fit keeps to what is known."""
        costs, chosen, fastest = costs_of(self.model, cpu), 0.0, 0.0
        for problem, seconds in self.seconds.items():
            plans = costs.get(problem, {})
            chosen += seconds.get(min(plans, key=plans.__getitem__, default=""), max(seconds.values()))
            fastest += min(seconds.values())
        return chosen / fastest - 1


def fit(description: dict[str, Any], trials: list[Trial], passes: int, file: Path) -> dict[str, Any]:
    """Changes one cost at a time, since the model is not linear in them."""

    def loss(costs: dict[str, float]) -> float:
        file.write_text(json.dumps(description | {"costs": costs}))
        return math.fsum(trial.regret(file) for trial in trials) / len(trials)

    best = description["costs"]
    least = loss(best)
    for name in FITTED * passes:
        for costs in [best | {name: float(f"{best[name] * factor:.4g}")} for factor in FACTORS]:
            if (own := loss(costs)) < least - LEAST_GAIN:
                best, least = costs, own
    return description | {"costs": best}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, help="with fixed shapes")
    parser.add_argument("--cpu", default="native", help="where the fit starts")
    parser.add_argument("--seconds", default="0.5", help="for each round of candidates")
    parser.add_argument("--passes", type=int, default=2, help="over all the costs")
    parser.add_argument("-o", "--output", type=Path, help="for the fitted description")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        start, fitted = Path(scratch, "start.json"), Path(scratch, "fitted.json")
        tune = ["--cpu", options.cpu, "--threads", 1, "--seconds", options.seconds, "--json", "-o", start]
        trials = [Trial(model, json.loads(tosac("tune", model, *tune))) for model in options.models]
        if not (trials := [trial for trial in trials if trial.seconds]):
            parser.error("these models leave no choice of plans")
        before = json.loads(start.read_text())
        before = {key: value for key, value in before.items() if key not in ("name", "identity", "winners")}
        after = fit(before, trials, options.passes, fitted)
        fitted.write_text(json.dumps(after, indent=2) + "\n")
        print("regret  fitted  problems  model")
        for trial in trials:
            print(f"{trial.regret(start):6.1%}  {trial.regret(fitted):6.1%}  {len(trial.seconds):8}  {trial.model}")
        for name in FITTED:
            if before["costs"][name] != after["costs"][name]:
                print(f"{name}: {before['costs'][name]} -> {after['costs'][name]} cycles")
        if options.output:
            options.output.write_text(fitted.read_text())


if __name__ == "__main__":
    main()
