"""Exports models as TOSA files, and compares Arm's reference model on those with tosac on the originals.

Integers must be equal. Run it with requirements-tosa.txt installed.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from tosa_graph import Graph, run_reference, ts


def compare(tosac: Path, model: Path, calls: int) -> None:
    exported = subprocess.run(
        [tosac, "compile", model, "--emit", "tosa-flatbuffer"], check=True, stdout=subprocess.PIPE
    )
    file, source = ts.TosaSerializer(""), Graph()
    if not file.deserializeFlatbuffer(exported.stdout):
        raise SystemExit(f"{model}: the exported file is not valid")
    main = file.regions[0].basicBlocks[0]
    ports = [main.tensors[name] for name in main.inputs]
    inputs = {port.name: source.random(port.dtype.name, [calls, *port.shape]) for port in ports}
    with tempfile.TemporaryDirectory() as scratch:
        command = [tosac, "run", model, "--steps", "--output", scratch]
        for position, array in enumerate(inputs.values()):
            np.save(path := Path(scratch) / f"input_{position}.npy", array)
            command += ["--input", path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        ours = [np.load(Path(scratch) / f"output_{position}.npy") for position in range(len(main.outputs))]
    for call in range(calls):
        theirs = run_reference(exported.stdout, {name: array[call] for name, array in inputs.items()}, main.outputs)
        for got, expected in zip(ours, theirs, strict=True):
            tolerance = 1e-4 if got.dtype.kind == "f" else 0
            np.testing.assert_allclose(got[call], expected, rtol=tolerance, atol=tolerance, strict=True)
    print(f"{model}: the reference model agrees in {calls} calls")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="models without state")
    parser.add_argument("--calls", type=int, default=10)
    parser.add_argument("--tosac", type=Path, default=Path(__file__).parents[2] / "target/release/tosac")
    arguments = parser.parse_args()
    for model in arguments.models:
        compare(arguments.tosac, model, arguments.calls)
