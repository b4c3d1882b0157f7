"""A network as plain data, from which both its ONNX file and its PyTorch form are made.

Nodes are ONNX's, with the weights last, and two more: Linear, which is a MatMul and an Add, and Last, which stands for
`--last`. A weight is a stretch of a file of random numbers, which the kit fills where it runs.
"""

import math
from dataclasses import dataclass, field
from typing import Any

INT4_BLOCK = 32
# The mean square of a 4-bit code, less its zero point.
INT4_VARIANCE = 21.5
# Weights overlap in their file, each this many elements after the last, so that no two are equal.
WEIGHT_STRIDE = 1024

Spec = dict[str, Any]


def bound(variance: float) -> float:
    """Of a uniform distribution. One digit makes for few files."""
    return float(f"{math.sqrt(3 * variance):.1g}")


@dataclass
class Graph:
    precision: str
    inputs: list[Spec] = field(default_factory=list)
    nodes: list[Spec] = field(default_factory=list)
    weight_count: int = 0

    def input(self, name: str, *shape: int) -> str:
        dtype = "int8" if self.precision == "int8" else "float32"
        self.inputs.append({"name": name, "shape": shape, "dtype": dtype, "bound": bound(1)})
        return name

    def indices(self, name: str, length: int, below: int | None = None) -> str:
        """An input of open length, with random numbers `below` a bound, or else with positions."""
        self.inputs.append({"name": name, "shape": (1, length), "dtype": "int64", "bound": below})
        return name

    def weight(self, *shape: int, variance: float = 1, dtype: str = "float32") -> Spec:
        self.weight_count += 1
        limit = bound(variance) if dtype == "float32" else 0
        start = self.weight_count * WEIGHT_STRIDE
        return {"file": f"{dtype}_{limit}.bin", "dtype": dtype, "bound": limit, "shape": shape, "start": start}

    def node(self, operator: str, *operands: str | Spec, **attributes: object) -> str:
        name = f"{operator}_{len(self.nodes)}"
        inputs, weights = ([own for own in operands if isinstance(own, kind)] for kind in (str, dict))
        node = {"name": name, "operator": operator, "inputs": inputs, "weights": weights, "attributes": attributes}
        self.nodes.append(node)
        return name

    def bias(self, width: int) -> Spec:
        return self.weight(width, variance=1e-3)

    def linear(self, x: str, depth: int, width: int, has_bias: bool = False) -> str:
        if self.precision == "int8":
            return self.node("MatMulInteger", x, self.weight(depth, width, dtype="int8"))
        if self.precision == "int4":
            codes = self.weight(width, depth // INT4_BLOCK, INT4_BLOCK // 2, dtype="uint8")
            scales = self.weight(width, depth // INT4_BLOCK, variance=1 / depth / INT4_VARIANCE)
            form = {"K": depth, "N": width, "bits": 4, "block_size": INT4_BLOCK, "accuracy_level": 4}
            return self.node("MatMulNBits", x, codes, scales, **form)
        bias = [self.bias(width)] if has_bias else []
        return self.node("Linear", x, self.weight(depth, width, variance=1 / depth), *bias)

    def convolution(
        self, x: str, inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1, gain: float = 2
    ) -> str:
        """`gain` multiplies the variance, as an activation divides it."""
        shape = (outputs, inputs // groups, window, window)
        form = {"strides": [stride] * 2, "pads": [window // 2] * 4, "group": groups}
        if self.precision == "int8":
            return self.node("ConvInteger", x, self.weight(*shape, dtype="int8"), **form)
        return self.node(
            "Conv", x, self.weight(*shape, variance=gain / math.prod(shape[1:])), self.bias(outputs), **form
        )

    def attention(self, queries: str, keys: str, values: str, heads: int, key_heads: int, **more: int) -> str:
        """With `cached_width`, the size of a head, keys and values are kept from call to call."""
        return self.node("Attention", queries, keys, values, q_num_heads=heads, kv_num_heads=key_heads, **more)
