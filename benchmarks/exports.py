"""Exports published PyTorch weights to ONNX, with PyTorch's own exporter."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers


def export(module: torch.nn.Module, example: tuple[Any, ...], file: Path, **options: Any) -> None:
    torch.onnx.export(module.eval(), example, file, external_data=False, verbose=False, **options)


def classifier(name: str, inputs: list[np.ndarray], file: Path) -> None:
    module = timm.create_model(name, pretrained=True)
    export(module, tuple(map(torch.from_numpy, inputs)), file, input_names=["image"], output_names=["logits"])


class Features(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        whole = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        self.encoder = whole.encoder if whole.config.is_encoder_decoder else whole

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        return self.encoder(signal).last_hidden_state


def encoder(name: str, inputs: list[np.ndarray], file: Path) -> None:
    export(Features(name), tuple(map(torch.from_numpy, inputs)), file, output_names=["features"])


class Step(torch.nn.Module):
    """One step of a language model. Each layer's keys and then its values go in and come out as tensors."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = transformers.DynamicCache([(past[at], past[at + 1]) for at in range(0, len(past), 2)])
        result = self.network(
            tokens, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        results = [result.logits]
        for layer in result.past_key_values.layers:
            results += [layer.keys, layer.values]
        return results


def decoder(name: str, file: Path) -> list[tuple[int, int]]:
    """Leaves the lengths open. Returns the number and the width of the heads, for each tensor of the cache."""
    step = Step(name)
    config = step.network.config
    heads, width = config.num_key_value_heads, config.hidden_size // config.num_attention_heads
    tensors = [f"{layer}.{half}" for layer in range(config.num_hidden_layers) for half in ("key", "value")]
    # The exporter would fix a length of 0 or 1.
    new, past = 2, 7
    tokens, mask = torch.zeros(1, new, dtype=torch.int64), torch.ones(1, past + new, dtype=torch.int64)
    cache = [torch.zeros(1, heads, past, width) for _ in tensors]
    length = torch.export.Dim.DYNAMIC
    export(
        step,
        (tokens, mask, past + torch.arange(new)[None], cache),
        file,
        input_names=["input_ids", "attention_mask", "position_ids"] + [f"past_key_values.{at}" for at in tensors],
        output_names=["logits"] + [f"present.{at}" for at in tensors],
        dynamic_shapes=(*[{1: length}] * 3, [{2: length}] * len(tensors)),
    )
    return [(heads, width)] * len(tensors)
