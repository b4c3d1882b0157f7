"""Runs ONNX's own backend test runner on `tosac.backend`, for its operator tests, and counts how they end."""

import argparse
import re
import unittest
import warnings
from collections import Counter

import onnx.backend.test
import tosac.backend


def outcome(test: unittest.TestCase) -> tuple[str, str]:
    result = test.run()
    assert result
    if result.wasSuccessful():
        return "right", ""
    trace = (result.errors + result.failures)[0][1]
    refusal = re.search(r"^tosac\..*", trace, re.MULTILINE)
    return ("refused", refusal[0]) if refusal else ("wrong", " ".join(trace.splitlines()[-12:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    pattern = parser.parse_args().pattern
    warnings.simplefilter("ignore")
    tests = onnx.backend.test.BackendTest(tosac.backend.Backend).test_cases["OnnxBackendNodeModelTest"]
    counts: Counter[str] = Counter()
    for name in unittest.defaultTestLoader.getTestCaseNames(tests):
        if name.endswith("_cpu") and re.search(pattern, name):
            kind, cause = outcome(tests(name))
            counts[kind] += 1
            if cause:
                print(f"{kind} {name}: {cause[:400]}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))


if __name__ == "__main__":
    main()
