"""The benchmark's models: fetches them from Hugging Face, exports them to ONNX, and records a result for each.

Each becomes a folder in the layout of ONNX's test data, which `tosac verify` reads too.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

DEFAULT_FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tosac-benchmarks")
MINILM = "Xenova/all-MiniLM-L6-v2"
IMAGE = (1, 3, 224, 224)

Tensors = list[np.ndarray]


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def title(self) -> str:
        return MODELS[self.folder.name].title if self.folder.name in MODELS else self.folder.name

    @property
    def model(self) -> Path:
        return next(file for suffix in ("onnx", "tflite") if (file := self.folder / f"model.{suffix}").exists())

    @property
    def input_files(self) -> list[Path]:
        return self._files("input")

    def inputs(self) -> Tensors:
        return _read(self.input_files)

    def outputs(self) -> Tensors:
        return _read(self._files("output"))

    def is_quantized(self) -> bool:
        """Whether its results are integers, or may differ by more than rounding."""
        tolerance = json.loads((self.folder / "data.json").read_text())
        return "relative_l2" in tolerance or all(output.dtype.kind != "f" for output in self.outputs())

    def _files(self, stem: str) -> list[Path]:
        files = self.folder.glob(f"test_data_set_0/{stem}_*.pb")
        return sorted(files, key=lambda file: int(file.stem.removeprefix(f"{stem}_")))


def _read(files: list[Path]) -> Tensors:
    return [numpy_helper.to_array(onnx.load_tensor(file)).copy() for file in files]


def noise(*shape: int) -> Tensors:
    return [np.random.default_rng(0).standard_normal(shape, np.float32)]


def token_ids(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 20000, (1, count))


def classifier(name: str, file: Path) -> Tensors:
    import exports

    inputs = noise(*IMAGE)
    exports.classifier(name, inputs, file)
    return inputs


def encoder(name: str, shape: tuple[int, ...], file: Path) -> Tensors:
    import exports

    inputs = noise(*shape)
    exports.encoder(name, inputs, file)
    return inputs


def language_model(new: int, past: int, file: Path) -> Tensors:
    import exports

    cache_shapes = exports.decoder("HuggingFaceTB/SmolLM2-135M-Instruct", file)
    tokens = [token_ids(new), np.ones((1, past + new), np.int64), np.arange(past, past + new)[None]]
    return tokens + [0.5 * noise(1, heads, past, width)[0] for heads, width in cache_shapes]


def minilm(published: str, file: Path) -> Tensors:
    from huggingface_hub import hf_hub_download

    file.write_bytes(Path(hf_hub_download(MINILM, published)).read_bytes())
    ids = token_ids(128)
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def quantized_classifier(name: str, file: Path) -> Tensors:
    from onnxruntime import quantization

    source = file.with_name("float.onnx")
    inputs = classifier(name, source)
    feeds = iter([{"image": inputs[0]}])

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    # With 7-bit weights, ONNX Runtime's sums do not saturate on processors that lack VNNI.
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, file, Samples(), per_channel=True, reduce_range=True, activation_type=unsigned)
    source.unlink()
    return inputs


@dataclass(frozen=True)
class Recipe:
    title: str
    make: Callable[[Path], Tensors]
    """Writes the model's file, and returns inputs for it."""
    relative_l2: float | None = None
    """The tolerance of a quantized model, in which one rounding that falls the other way spreads."""


MODELS = {
    "resnet18": Recipe("ResNet-18", partial(classifier, "resnet18.a1_in1k")),
    "resnet50": Recipe("ResNet-50", partial(classifier, "resnet50.a1_in1k")),
    "mobilenetv3": Recipe("MobileNetV3", partial(classifier, "mobilenetv3_large_100.ra_in1k")),
    "efficientnet_b0": Recipe("EfficientNet-B0", partial(classifier, "efficientnet_b0.ra_in1k")),
    "minilm": Recipe("MiniLM, 128 tokens", partial(minilm, "onnx/model.onnx")),
    "dinov2_small": Recipe("DINOv2-small", partial(encoder, "facebook/dinov2-small", IMAGE)),
    "whisper_tiny_encoder": Recipe("Whisper-tiny encoder", partial(encoder, "openai/whisper-tiny", (1, 80, 3000))),
    "smollm2_decode": Recipe("SmolLM2-135M, one token", partial(language_model, 1, 256)),
    "smollm2_prefill": Recipe("SmolLM2-135M, 64 tokens", partial(language_model, 64, 2)),
    "resnet50_qdq": Recipe("ResNet-50, int8", partial(quantized_classifier, "resnet50.a1_in1k"), 0.05),
    "minilm_int8": Recipe("MiniLM, int8", partial(minilm, "onnx/model_quantized.onnx"), 0.25),
}


def record(folder: Path, inputs: Tensors, relative_l2: float | None) -> None:
    """Stores the inputs, and what ONNX Runtime makes of them when it rewrites nothing."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    outputs = session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)})
    (folder / "test_data_set_0").mkdir()
    for stem, tensors in (("input", inputs), ("output", outputs)):
        for position, tensor in enumerate(tensors):
            onnx.save_tensor(numpy_helper.from_array(tensor), folder / f"test_data_set_0/{stem}_{position}.pb")
    tolerance = {"relative_l2": relative_l2} if relative_l2 else {"rtol": 1e-3, "atol": 1e-6, "atol_of_largest": 5e-4}
    (folder / "data.json").write_text(json.dumps(tolerance) + "\n")


def fetch(name: str, folder: Path = DEFAULT_FOLDER) -> Case:
    """One of MODELS, which is made only if the folder lacks it."""
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = Path(scratch, name)
            made.mkdir()
            record(made, MODELS[name].make(made / "model.onnx"), MODELS[name].relative_l2)
            made.rename(folder / name)
    return Case(folder / name)


def find_cases(folders: Iterable[Path]) -> list[Case]:
    """Those at or below each folder, with the benchmark's own first and in their order."""
    cases = [Case(file.parent) for folder in folders for file in sorted(folder.rglob("data.json"))]
    order = {name: position for position, name in enumerate(MODELS)}
    return sorted(cases, key=lambda case: order.get(case.folder.name, len(order)))


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)} [default: all]")
    parser.add_argument(
        "--cases", action="append", type=Path, metavar="DIR", help="take the cases under DIR, and fetch nothing"
    )


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    found = find_cases(options.cases or [])
    known = [case.folder.name for case in found] if options.cases else list(MODELS)
    if not known or set(options.names) - set(known):
        raise SystemExit(f"error: the models at hand are: {', '.join(known) or 'none'}")
    if options.cases:
        return [case for case in found if not options.names or case.folder.name in options.names]
    return [fetch(name) for name in options.names or known]


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(arguments)
    for chosen in chosen_cases(arguments.parse_args()):
        print(chosen.folder)
