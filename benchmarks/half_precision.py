"""Times `--precision f16` beside the other engines' float32 and OpenVINO's bfloat16, and gives the errors of the two."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from engines import PEERS, load_openvino, relative_error
from figures import milliseconds
from measure import TOSAC
from peers import Contest, median_call_ms, race

from models import Case, add_model_arguments, chosen_cases

USUAL = ["resnet18", "resnet50", "mobilenetv3", "efficientnet_b0", "minilm", "dinov2_small", "whisper_tiny_encoder"]
ROUNDS, SECONDS = 3, 0.5


def error_of(case: Case, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        inputs = [f"--input={file}" for file in case.input_files]
        subprocess.run([TOSAC, "run", case.model, *inputs, *flags, "-o", folder], check=True, stdout=sys.stderr)
        return relative_error([np.load(file) for file in Path(folder).iterdir()], case.outputs())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--cpu", help="time it beside tosac's own float32 for this processor")
    options = parser.parse_args()
    options.names = options.names or USUAL
    cpu, ratios = f"--cpu={options.cpu or 'native'}", []
    timed = partial(race, threads=1, rounds=ROUNDS, seconds=SECONDS)
    titles = ["Model", "f16", "Error", "float32", "Ratio", *([] if options.cpu else ["OpenVINO's bfloat16", "Error"])]
    print(f"| {' | '.join(titles)} |\n|---{'|---:' * (len(titles) - 1)}|")
    for case in chosen_cases(options):
        flags = [cpu, "--precision=f16"]
        row = timed(case, contest=Contest({} if options.cpu else PEERS, flags))
        in_floats = timed(case, contest=Contest({}, [cpu])).tosac_ms if options.cpu else row.peer_ms
        ratios.append(in_floats / row.tosac_ms)
        cells = [
            milliseconds(row.tosac_ms),
            f"{error_of(case, flags):.4f}",
            milliseconds(in_floats),
            f"{ratios[-1]:.2f}",
        ]
        if not options.cpu:
            call = load_openvino(case, 1, precision="bf16")
            least = min(median_call_ms(call, SECONDS) for _ in range(ROUNDS))
            cells += [milliseconds(least), f"{relative_error(call(), case.outputs()):.4f}"]
        print(f"| {case.title} | {' | '.join(cells)} |", flush=True)
    print(f"\nThe mean ratio is {statistics.geometric_mean(ratios):.2f}, and the least {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
