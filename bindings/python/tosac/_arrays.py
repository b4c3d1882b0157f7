"""Element types, and inputs that a model cannot read where they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError

# By their names in `ml_dtypes`.
NARROW = {
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2": "float8_e5m2",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
    "i2": "int2",
    "u2": "uint2",
}


def numpy_type(name: str) -> np.dtype[Any]:
    """Of a type as a manifest names it."""
    if name in NARROW:
        import ml_dtypes

        narrow: type[np.generic] = getattr(ml_dtypes, NARROW[name])
        return np.dtype(narrow)
    return np.dtype(bool if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


def stored_type(name: str) -> np.dtype[Any]:
    """That which has the bytes that a model reads: there a narrow integer is extended with its sign."""
    return np.dtype(np.int8) if name in ("i4", "i2") else numpy_type(name)


def convert(value: Any, type_name: str, name: str) -> NDArray[Any]:
    """A contiguous array of the stored type. An array keeps its type, and Python's numbers take that of the input."""
    wanted, is_plain = numpy_type(type_name), type(value) in (list, tuple, int, float, bool)
    try:
        array = np.from_dlpack(value) if is_foreign_tensor(value) else np.asarray(value)
        if is_plain and (not array.size or fits(array, type_name)):
            array = array.astype(wanted)
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        raise InputError(f'input "{name}" cannot be read as an array in host memory: {cause}') from cause
    if not np.can_cast(array.dtype, wanted, "equiv"):
        given = type(value).__name__ if array.dtype == object else array.dtype
        raise InputError(f'input "{name}" must be {wanted}, but is {given}')
    return np.asarray(array, stored_type(type_name), order="C")


def is_foreign_tensor(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def fits(numbers: NDArray[Any], type_name: str) -> bool:
    """Floats may be rounded, but integers must stay what they are."""
    if numbers.dtype.kind not in "biuf":
        return False
    with np.errstate(invalid="ignore"):
        return "f" in type_name or np.array_equal(numbers.astype(numpy_type(type_name)).astype(float), numbers * 1.0)
