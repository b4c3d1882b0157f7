"""Runs a workload's graph with the PyTorch calls that a model written by hand would make."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[..., Tensor]
INT4_ZERO_POINT = 8


def linear(weight: Tensor, bias: Tensor | None = None) -> Layer:
    return partial(functional.linear, weight=weight.T.contiguous(), bias=bias)


def convolution(weight: Tensor, bias: Tensor | None = None, *, strides: list, pads: list, group: int) -> Layer:
    return partial(functional.conv2d, weight=weight, bias=bias, stride=strides, padding=pads[:2], groups=group)


def rounded(layer: Layer) -> Layer:
    return lambda x: layer(x.double()).round()


def byte_product(weight: Tensor) -> Layer:
    # cuBLAS multiplies bytes fastest with both operands' depth contiguous.
    by_columns = weight.T.contiguous().T
    return lambda x: torch._int_mm(x, by_columns)


def nibble_product(packed: Tensor, scales: Tensor, *, K: int, N: int, block_size: int, **_: int) -> Layer:
    """ONNX has the first code in a byte's low half, and CUDA's kernel in its high half."""
    codes = torch.stack([packed & 15, packed >> 4], -1)
    if scales.dtype == torch.float64:
        return linear(((codes.flatten(2).double() - INT4_ZERO_POINT) * scales[..., None]).view(N, K).T)
    tiles = math.gcd(K // 16, 8)
    if packed.is_cuda:
        swapped = (codes[..., 0] << 4 | codes[..., 1]).view(N, K // 2)
        weight, multiply = torch._convert_weight_to_int4pack(swapped, tiles), torch._weight_int4pack_mm
    else:
        weight = torch._convert_weight_to_int4pack_for_cpu(codes.view(N, K).int(), tiles)
        multiply = torch._weight_int4pack_mm_for_cpu
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
    return lambda x: multiply(x.reshape(-1, K), weight, block_size, scales_and_zeros).view(*x.shape[:-1], N)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor, num_heads: int) -> Tensor:
    first, second = x.unflatten(-1, (num_heads, -1)).chunk(2, -1)
    cosines, sines = cosines[:, :, None], sines[:, :, None]
    halves = torch.addcmul(first * cosines, second, sines, value=-1), torch.addcmul(second * cosines, first, sines)
    return torch.cat(halves, -1).flatten(2)


class Attention:
    """With a cache, a prompt fills it, and a lone token replaces its last entry: a CUDA graph's sizes are fixed."""

    def __init__(self, q_num_heads: int, kv_num_heads: int, is_causal: int = 0, cached_width: int = 0) -> None:
        self.heads, self.key_heads = q_num_heads, kv_num_heads
        self.is_causal, self.has_cache = bool(is_causal), bool(cached_width)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        batch, tokens, _ = queries.shape
        pair = [own.unflatten(-1, (self.key_heads, -1)).transpose(1, 2) for own in (keys, values)]
        if self.has_cache and tokens > 1:
            self.cache = pair
        elif self.has_cache:
            for kept, new in zip(self.cache, pair):
                kept[:, :, -1:] = new
            pair = self.cache
        if tokens == 1:
            # The heads that share keys can stand as the queries of one head.
            grouped = queries.view(batch, self.key_heads, self.heads // self.key_heads, -1)
            return functional.scaled_dot_product_attention(grouped, *pair).reshape(batch, 1, -1)
        # In float32, CUDA's fused kernel takes no shared heads.
        if self.heads != self.key_heads:
            pair = [own.repeat_interleave(self.heads // self.key_heads, 1) for own in pair]
        queries = queries.unflatten(-1, (self.heads, -1)).transpose(1, 2)
        result = functional.scaled_dot_product_attention(queries, *pair, is_causal=self.is_causal)
        return result.transpose(1, 2).flatten(2)


# Each takes a node's weights and attributes, and gives a function of its inputs.
LAYERS: dict[str, Callable[..., Layer]] = {
    "Add": lambda: torch.add,
    "Attention": Attention,
    "Conv": convolution,
    "Flatten": lambda: lambda x: x.flatten(1),
    "Gather": lambda table: partial(functional.embedding, weight=table),
    "Gelu": lambda: functional.gelu,
    "GlobalAveragePool": lambda: partial(functional.adaptive_avg_pool2d, output_size=1),
    "HardSigmoid": lambda alpha: functional.hardsigmoid,
    "HardSwish": lambda: functional.hardswish,
    "Last": lambda: lambda x: x[:, -1:],
    "LayerNormalization": lambda gain, bias, epsilon: lambda x: torch.layer_norm(x, gain.shape, gain, bias, epsilon),
    "Linear": linear,
    "MatMulInteger": byte_product,
    "MatMulNBits": nibble_product,
    "MaxPool": lambda kernel_shape, strides, pads: lambda x: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "Mul": lambda: torch.mul,
    "Relu": lambda: functional.relu,
    "RMSNormalization": lambda gain, epsilon: lambda x: functional.rms_norm(x, gain.shape, gain, epsilon),
    "RotaryEmbedding": lambda num_heads: partial(rotate, num_heads=num_heads),
    "Swish": lambda: functional.silu,
}
EXACT_LAYERS: dict[str, Callable[..., Layer]] = LAYERS | {
    "ConvInteger": lambda weight, **form: rounded(convolution(weight.double(), **form)),
    "MatMulInteger": lambda weight: rounded(linear(weight.double())),
}


class Network:
    """In float64 it is the reference."""

    def __init__(self, graph: dict[str, Any], folder: Path, device: str, dtype: torch.dtype) -> None:
        self.graph, self.device, self.dtype = graph, device, dtype
        makers = EXACT_LAYERS if dtype == torch.float64 else LAYERS

        def load(weight: dict[str, Any]) -> Tensor:
            start, count = weight["start"] * np.dtype(weight["dtype"]).itemsize, math.prod(weight["shape"])
            flat = np.fromfile(folder / weight["file"], weight["dtype"], count, offset=start)
            return self.place(torch.from_numpy(flat).view(weight["shape"]))

        self.layers = [
            makers[node["operator"]](*map(load, node["weights"]), **node["attributes"]) for node in graph["nodes"]
        ]

    def place(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device, self.dtype if tensor.is_floating_point() else tensor.dtype)
        # cuDNN's float16 kernels work in this layout.
        is_image = tensor.dim() == 4 and tensor.dtype == torch.float16
        return tensor.to(memory_format=torch.channels_last) if is_image else tensor

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        values = {port["name"]: tensor for port, tensor in zip(self.graph["inputs"], inputs)}
        for node, layer in zip(self.graph["nodes"], self.layers):
            result = values[node["name"]] = layer(*(values[name] for name in node["inputs"]))
        return result
