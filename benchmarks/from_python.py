"""Times `tosac.ort` and `tosac.litert` beside the packages that they stand in for: whole calls, and second starts."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime
import tosac.litert
import tosac.ort
from ai_edge_litert import interpreter as litert
from engines import Call, interpreter_call, relative_error, session_call
from figures import milliseconds
from peers import FLOAT_ERROR, QUANTIZED_ERROR, median_call_ms

from models import Case, Tensors, add_model_arguments, chosen_cases


class FirstStep(Case):
    """One call of a case whose tensors count calls along their first axis."""

    def inputs(self) -> Tensors:
        return [steps[0] for steps in super().inputs()]

    def outputs(self) -> Tensors:
        return [steps[0] for steps in super().outputs()]


def error_of(results: list[Any], case: Case) -> float:
    """Of those that are numbers, and not names or dictionaries."""
    pairs = [pair for pair in zip(results, case.outputs()) if getattr(pair[0], "dtype", object) != object]
    return max((relative_error([got], [expected]) for got, expected in pairs), default=0)


def start_session(package: Any, case: Case, threads: int) -> Any:
    options = package.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return package.InferenceSession(case.model, options)


def start_interpreter(package: Any, case: Case, threads: int) -> Any:
    interpreter = package.Interpreter(str(case.model), num_threads=threads)
    interpreter.allocate_tensors()
    return interpreter


def start_ms(start: Callable[[], object]) -> float:
    before = time.perf_counter()
    _kept = start()
    return 1e3 * (time.perf_counter() - before)


def compare(case: Case, options: argparse.Namespace) -> list[float] | None:
    """The least times of our start and the peer's, and then of the calls. Nothing, if the peer refuses the case."""
    is_onnx = case.model.suffix == ".onnx"
    start, call_of = (start_session, session_call) if is_onnx else (start_interpreter, interpreter_call)
    packages = (tosac.ort, onnxruntime) if is_onnx else (tosac.litert, litert)
    starts = [partial(start, package, case, options.threads) for package in packages]
    try:
        theirs: Call = call_of(starts[1](), case)
        their_error = error_of(theirs(), case)
    except Exception as refusal:  # noqa: BLE001
        print(f"the peer does not run {case.title}: {str(refusal)[:100]}", file=sys.stderr)
        return None
    ours = call_of(starts[0](), case)
    if error_of(ours(), case) > max(QUANTIZED_ERROR if case.is_quantized() else FLOAT_ERROR, 2 * their_error):
        sys.exit(f"error: tosac gets {case.title} wrong")
    rounds = [
        [*map(start_ms, starts), *(median_call_ms(call, options.seconds) for call in (ours, theirs))]
        for _ in range(options.rounds)
    ]
    return list(map(min, zip(*rounds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    options = parser.parse_args()
    print("| Model | Start, ms | Peer's | Call, ms | Peer's | Ratio |\n| --- | ---: | ---: | ---: | ---: | ---: |")
    ratios: dict[str, list[float]] = {}
    for case in chosen_cases(options):
        has_steps = json.loads((case.folder / "data.json").read_text()).get("steps")
        if times := compare(FirstStep(case.folder) if has_steps else case, options):
            ratios.setdefault(case.model.suffix, []).append(ratio := times[3] / times[2])
            print(f"| {case.title} | {' | '.join(map(milliseconds, times))} | {ratio:.2f} |", flush=True)
    for suffix, own in ratios.items():
        print(
            f"\n{len(own)} {suffix} files: the mean ratio is {statistics.geometric_mean(own):.2f}, the least {min(own):.2f}."
        )


if __name__ == "__main__":
    main()
