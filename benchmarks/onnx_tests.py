"""Runs ONNX's own operator tests through `tosac verify`, and counts those that are right, refused and wrong.

It takes the tests whose inputs and outputs are numeric tensors, and that draw no random numbers.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from measure import TOSAC
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

DRAWS_RANDOM_NUMBERS = re.compile(r"test_(bernoulli|random|multinomial|training_dropout(?!_zero_ratio))")
# ONNX's own absolute tolerance of 1e-7 is below float32's rounding where a sum cancels.
LEAST_ATOL = 1e-6


def is_numeric(model: onnx.ModelProto) -> bool:
    types = [port.type for port in (*model.graph.input, *model.graph.output)]
    return all(own.HasField("tensor_type") and own.tensor_type.elem_type != onnx.TensorProto.STRING for own in types)


def write_case(test: TestCase, model: onnx.ModelProto, folder: Path) -> None:
    onnx.save(model, folder / "model.onnx")
    tolerance = {"rtol": test.rtol, "atol": max(test.atol, LEAST_ATOL), "atol_of_largest": LEAST_ATOL}
    (folder / "data.json").write_text(json.dumps(tolerance))
    for number, (inputs, outputs) in enumerate(test.data_sets or []):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for stem, tensors in (("input", inputs), ("output", outputs)):
            for position, own in enumerate(tensors):
                tensor = own if isinstance(own, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(own))
                onnx.save_tensor(tensor, data_set / f"{stem}_{position}.pb")


def outcome(test: TestCase, model: onnx.ModelProto, target: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_case(test, model, Path(folder))
        command = [str(TOSAC), "verify", folder, f"--target={target}", "--threads=1"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return "right"
    # `verify` ends the line of each output that is outside the tolerance with these words.
    word = "crashed" if done.returncode != 1 else "wrong" if ", which fails" in done.stderr else "refused"
    print(f"{test.name}: {word}: {' '.join(done.stderr.split())}", flush=True)
    return word


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="take only the tests whose names match")
    parser.add_argument("--target", choices=["c", "vulkan", "interp"], default="c")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        tests = [test for test in collect_testcases() if re.search(options.pattern, test.name)]
    counts = Counter(
        outcome(test, test.model, options.target)
        for test in tests
        if test.model and is_numeric(test.model) and not DRAWS_RANDOM_NUMBERS.match(test.name)
    )
    print(f"Of {counts.total()} tests: {', '.join(f'{count} {word}' for word, count in counts.most_common())}")
    sys.exit(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    main()
