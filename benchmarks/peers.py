"""Times tosac beside the engines that users would otherwise choose, in turns, and prints a Markdown table."""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from engines import PACKAGES, PEERS, Call, Loader, relative_error
from figures import Figures, Row, table
from measure import TOSAC, median_ms

from models import Case, add_model_arguments, chosen_cases

FEWEST_CALLS = 5
# Long enough for the threads of the last engine to stop spinning.
PAUSE_SECONDS = 0.25
# A peer only has to compute the model. Quantized engines round each in their own way.
FLOAT_ERROR, QUANTIZED_ERROR = 0.01, 0.3


@dataclass(frozen=True)
class Contest:
    peers: dict[str, dict[str, Loader]]
    """By the ending of the model's file."""
    flags: list[str]
    """For tosac's compiler."""


# Each peer has a process of its own, which keeps its loaded model here.
loaded: Call


def load_peer(load: Loader, case: Case, threads: int) -> None:
    global loaded
    loaded = load(case, threads)
    error = relative_error(loaded(), case.outputs())
    if error > (QUANTIZED_ERROR if case.is_quantized() else FLOAT_ERROR):
        raise RuntimeError(f"its result has a relative error of {error:.2g}")


def time_peer(seconds: float) -> float:
    return median_call_ms(loaded, seconds)


def median_call_ms(call: Call, seconds: float) -> float:
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < FEWEST_CALLS:
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def race(case: Case, threads: int, rounds: int, seconds: float, contest: Contest) -> Row:
    """Each time is the least of the rounds' medians. tosac runs a folder whose open sizes stay open."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run([TOSAC, "compile", case.model, "-o", folder, *contest.flags], check=True, stdout=sys.stderr)
        processes, left_out = {}, []
        for peer, load in contest.peers.get(case.model.suffix, {}).items():
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            if error := process.submit(load_peer, load, case, threads).exception():
                left_out.append(peer)
                print(f"{peer} does not run {case.title}: {error}", file=sys.stderr)
            else:
                processes[peer] = process
        ours, theirs = float("inf"), dict.fromkeys(processes, float("inf"))
        for _ in range(rounds):
            time.sleep(PAUSE_SECONDS)
            ours = min(ours, median_ms(folder, case.input_files, threads, seconds, []))
            for peer, process in processes.items():
                time.sleep(PAUSE_SECONDS)
                theirs[peer] = min(theirs[peer], process.submit(time_peer, seconds).result())
    return Row(case.title, threads, ours, theirs, left_out)


def processor_name() -> str:
    lines = subprocess.check_output(["env", "LC_ALL=C", "lscpu"], text=True).splitlines()
    return next(line.partition(":")[2].strip() for line in lines if line.startswith("Model name:"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--threads", type=int, action="append", help="may be given more than once [default: 1]")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="the length of a turn")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the figures as JSON, for chart.py")
    options = parser.parse_args()
    figures = Figures(processor_name(), {peer: version(package) for peer, package in PACKAGES.items()}, [])
    for case in chosen_cases(options):
        subprocess.run([TOSAC, "verify", case.folder], check=True, stdout=sys.stderr)
        for threads in options.threads or [1]:
            figures.rows.append(race(case, threads, options.rounds, options.seconds, Contest(PEERS, [])))
            if not figures.rows[-1].peers_ms:
                sys.exit(f"error: no peer runs {case.title}")
            print(figures.rows[-1], file=sys.stderr)
        if options.output:
            figures.write(options.output)
    print(table(figures))


if __name__ == "__main__":
    main()
