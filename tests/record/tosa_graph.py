"""Builds small TOSA files, and runs them on Arm's reference model."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from cases import CASES, Tensors, write_case
from tosa_tools import tosa_serializer as ts

NUMPY_TYPES = {
    "BOOL": np.bool_,
    "INT4": np.int8,
    "INT8": np.int8,
    "INT16": np.int16,
    "INT32": np.int32,
    "INT48": np.int64,
    "FP16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "FP32": np.float32,
}

PROPAGATE, IGNORE = ts.NanPropagationMode.PROPAGATE, ts.NanPropagationMode.IGNORE

Shape = Sequence[int]
Named = dict[str, np.ndarray]


@dataclass
class Value:
    name: str
    dtype: str
    shape: Shape


def type_code(dtype: str) -> ts.DType:
    return getattr(ts.DType, dtype)


def run_reference(
    model: bytes, inputs: Named, outputs: Sequence[str], variables: Named | None = None
) -> list[np.ndarray]:
    """Fails if the file is not valid, or if its results are undefined. Updates `variables`."""
    variables = {} if variables is None else variables
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.tosa").write_bytes(model)
        description: dict[str, Sequence[str]] = {"tosa_file": "model.tosa"}
        for role, names in [("ifm", list(inputs)), ("ofm", list(outputs)), ("variable", list(variables))]:
            description[f"{role}_name"] = names
            description[f"{role}_file"] = [f"{role}{position}.npy" for position in range(len(names))]
        for role, arrays in [("ifm", inputs), ("variable", variables)]:
            for file, array in zip(description[f"{role}_file"], arrays.values(), strict=True):
                np.save(folder / file, array)
        (folder / "desc.json").write_text(json.dumps(description))
        program = Path(sys.executable).parent / "tosa_reference_model"
        from_files = f"--initialize_variable_tensor_from_numpy={int(bool(variables))}"
        subprocess.run([program, "--test_desc", folder / "desc.json", from_files], check=True)
        variables.update(zip(variables, (np.load(folder / file) for file in description["variable_file"]), strict=True))
        return [np.load(folder / file) for file in description["ofm_file"]]


class Graph:
    """Inputs get their values as they are declared."""

    def __init__(self) -> None:
        self.file = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=True)
        self.block = self.file.currRegion.currBasicBlock
        self.rng = np.random.default_rng(7)
        self.inputs: Named = {}
        self.variables: Named = {}
        self.outputs: list[Value] = []
        self.count = 0

    def random(self, dtype: str, shape: Shape, low: float | None = None, high: float | None = None) -> np.ndarray:
        """Integers cover their whole type unless they are bounded; floats lie between -2 and 2."""
        kind = NUMPY_TYPES[dtype]
        if dtype == "BOOL":
            return self.rng.random(shape) < 0.5
        if not dtype.startswith("INT"):
            return self.rng.uniform(-2 if low is None else low, 2 if high is None else high, shape).astype(kind)
        if low is None:
            low, high = -(2 ** (int(dtype[3:]) - 1)), 2 ** (int(dtype[3:]) - 1) - 1
        return self.rng.integers(low, high, shape, endpoint=True).astype(kind)

    def tensor(self, dtype: str, shape: Shape, data: np.ndarray | None = None, variable: bool = False) -> Value:
        self.count += 1
        name = f"t{self.count}"
        key = name if variable else ""
        self.block.addTensor(name, list(shape), type_code(dtype), data, variable=variable, variable_name=key)
        if variable and data is not None:
            self.variables[name] = data
        return Value(name, dtype, shape)

    def parameter(self, dtype: str, shape: Shape) -> Value:
        value = self.tensor(dtype, shape)
        self.block.addInput(value.name)
        return value

    def given(self, dtype: str, elements: object) -> Value:
        array = np.asarray(elements, NUMPY_TYPES[dtype])
        value = self.parameter(dtype, array.shape)
        self.inputs[value.name] = array
        return value

    def input(self, dtype: str, shape: Shape, low: float | None = None, high: float | None = None) -> Value:
        return self.given(dtype, self.random(dtype, shape, low, high))

    def const(self, dtype: str, elements: object) -> Value:
        array = np.asarray(elements, NUMPY_TYPES[dtype])
        value = self.tensor(dtype, array.shape, array)
        self.add("CONST", [], [value])
        return value

    def zero_point(self, dtype: str, value: int = 0) -> Value:
        return self.const(dtype, [value])

    def shape(self, *extents: int) -> Value:
        self.count += 1
        value = Value(f"s{self.count}", "SHAPE", [len(extents)])
        self.block.addShape(value.name, len(extents), np.array(extents, np.int64))
        self.add("CONST_SHAPE", [], [value])
        return value

    def add(self, name: str, inputs: Sequence[Value], outputs: Sequence[Value], *attributes: object) -> None:
        op, table = getattr(ts.Op, name), ts.TosaSerializerAttribute()
        table.setAttribute(op, *attributes)
        self.block.addOperator(op, [value.name for value in inputs], [value.name for value in outputs], table)

    def op(
        self, name: str, inputs: Sequence[Value], *attributes: object, dtype: str = "", shape: Shape | None = None
    ) -> Value:
        """The result has the first operand's type and shape, unless others are given."""
        result = self.tensor(dtype or inputs[0].dtype, inputs[0].shape if shape is None else shape)
        self.add(name, inputs, [result], *attributes)
        return result

    def show(
        self, name: str, inputs: Sequence[Value], *attributes: object, dtype: str = "", shape: Shape | None = None
    ) -> Value:
        """As `op`, for an output."""
        result = self.op(name, inputs, *attributes, dtype=dtype, shape=shape)
        self.output(result)
        return result

    def output(self, *values: Value) -> None:
        for value in values:
            self.block.addOutput(value.name)
        if self.block.name == "main":
            self.outputs += values

    def start_region(self, name: str) -> None:
        self.file.startRegion(name, "")
        self.file.addBasicBlock(name)
        self.block = self.file.currRegion.currBasicBlock

    def record(self, name: str, rtol: float = 0.0, atol: float = 0.0) -> None:
        model = self.file.serialize()
        outputs: Tensors = run_reference(model, self.inputs, [value.name for value in self.outputs])
        typed = [array.view(NUMPY_TYPES[value.dtype]) for array, value in zip(outputs, self.outputs, strict=True)]
        write_case(CASES / "tosa" / name, model, ".tosa", [(list(self.inputs.values()), typed)], rtol, atol)
