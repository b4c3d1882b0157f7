"""Writes a recorded case in the layout that `tosac verify CASE_DIR` reads."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CASES = Path(__file__).resolve().parent.parent / "cases"

Tensors = Sequence[np.ndarray]


def write_case(
    folder: Path,
    model: bytes,
    suffix: str,
    data_sets: Sequence[tuple[Tensors, Tensors]],
    rtol: float = 1e-4,
    atol: float = 1e-5,
    steps: bool = False,
) -> None:
    """Each data set is the inputs and the outputs of one call; with `steps`, of successive calls, stacked."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / f"model{suffix}").write_bytes(model)
    settings = {"rtol": rtol, "atol": atol} | ({"steps": True} if steps else {})
    (folder / "data.json").write_text(json.dumps(settings) + "\n")
    for number, (inputs, outputs) in enumerate(data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for stem, tensors in (("input", inputs), ("output", outputs)):
            for position, tensor in enumerate(tensors):
                onnx.save_tensor(numpy_helper.from_array(np.asarray(tensor)), data_set / f"{stem}_{position}.pb")
