"""ONNX's names for types."""

from typing import Any

import numpy as np

from .._arrays import numpy_type

# As a manifest names them, in the order of ONNX's numbers from 1.
ELEMENTS = {
    "float": "f32",
    "uint8": "u8",
    "int8": "i8",
    "uint16": "u16",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "string": None,
    "bool": "bool",
    "float16": "f16",
    "double": "f64",
    "uint32": "u32",
    "uint64": "u64",
    "complex64": None,
    "complex128": None,
    "bfloat16": "bf16",
    "float8e4m3fn": "f8e4m3fn",
    "float8e4m3fnuz": "f8e4m3fnuz",
    "float8e5m2": "f8e5m2",
    "float8e5m2fnuz": "f8e5m2fnuz",
    "uint4": "u4",
    "int4": "i4",
    "float4e2m1": "f4e2m1",
    "float8e8m0": "f8e8m0",
    "uint2": "u2",
    "int2": "i2",
}


def element_of(spelling: str | None) -> str | None:
    """The manifest's name for the elements of a type such as `optional(tensor(float))`."""
    return ELEMENTS.get((spelling or "").rstrip(")").rpartition("(")[2])


def onnx_name(dtype: np.dtype[Any]) -> str:
    return next((name for name, own in ELEMENTS.items() if own and numpy_type(own) == dtype), "string")


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """Of a NumPy type, or of ONNX's number for one."""
    if isinstance(element_type, int) and (name := list(ELEMENTS.values())[element_type - 1]):
        return numpy_type(name)
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype
