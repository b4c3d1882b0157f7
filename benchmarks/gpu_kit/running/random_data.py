"""Makes weights and inputs with Python's own library alone. `random_data.py MODEL...` gives models their weights."""

from __future__ import annotations

import json
import math
import random
import struct
import sys
from array import array
from pathlib import Path
from typing import Any

# Random numbers repeat after this many, to be quick. It is prime, so that rows of a matrix differ.
PERIOD = 65521
NUMPY_TYPES = {"float32": "<f4", "int8": "|i1", "int64": "<i8"}


def elements(spec: dict[str, Any], count: int, seed: str) -> bytes:
    source, dtype, bound = random.Random(seed), spec["dtype"], spec["bound"]
    if dtype == "int64":
        return array("q", (source.randrange(bound) if bound else at for at in range(count))).tobytes()
    if dtype == "float32":
        period = array("f", (source.uniform(-bound, bound) for _ in range(PERIOD)))
        return (period * (count // PERIOD) + period[: count % PERIOD]).tobytes()
    return source.randbytes(count)


def workloads_in(folder: Path) -> dict[str, dict[str, Any]]:
    return {own["name"]: own for own in json.loads((folder / "workloads.json").read_text())}


def write_weights(folder: Path, workloads: list[dict[str, Any]]) -> None:
    def end(weight: dict[str, Any]) -> int:
        return weight["start"] + math.prod(weight["shape"])

    weights = (weight for own in workloads for node in own["graph"]["nodes"] for weight in node["weights"])
    for file, last in {weight["file"]: weight for weight in sorted(weights, key=end)}.items():
        (folder / file).write_bytes(elements(last, end(last), file))


def write_input(file: Path, spec: dict[str, Any], shape: tuple[int, ...]) -> None:
    """Writes a .npy file."""
    header = repr({"descr": NUMPY_TYPES[spec["dtype"]], "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    data = elements(spec, math.prod(spec["shape"]), spec["name"])
    file.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data)


if __name__ == "__main__":
    models = list(map(Path, sys.argv[1:]))
    listed = workloads_in(models[0].parent)
    write_weights(models[0].parent, [listed[model.stem] for model in models])
