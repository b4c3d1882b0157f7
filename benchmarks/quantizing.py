"""Quantizes float models with tosac and with ONNX Runtime on the same data, and compares them on fresh inputs.

Pictures are crops of the photographs in scikit-image, and texts are this project's docs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.version_converter
import onnxruntime
from engines import relative_error
from measure import TOSAC, median_ms
from onnxruntime import quantization
from peers import median_call_ms
from PIL import Image

from models import MINILM, Case, Tensors, add_model_arguments, chosen_cases

FITTED, FRESH, TOKENS = 64, 32, 128
PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "ihc.png"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

Feed = dict[str, np.ndarray]


def pictures(count: int) -> list[Tensors]:
    package, rng = find_spec("skimage"), np.random.default_rng(0)
    assert package and package.origin
    photographs = [Image.open(Path(package.origin).with_name("data") / name).convert("RGB") for name in PHOTOGRAPHS]

    def crop() -> Tensors:
        whole = photographs[rng.integers(len(photographs))]
        side = min(whole.size) * rng.uniform(0.4, 1)
        left, top = (rng.uniform(0, extent - side) for extent in whole.size)
        pixels = np.asarray(whole.resize((224, 224), box=(left, top, left + side, top + side))) / 255
        return [np.ascontiguousarray(((pixels - MEAN) / STD).transpose(2, 0, 1)[None], np.float32)]

    return [crop() for _ in range(count)]


def documentation() -> str:
    return "\n".join(page.read_text() for page in sorted(Path(__file__).parent.parent.glob("docs/**/*.md")))


def texts(count: int) -> list[Tensors]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    words, rng = documentation().split(), np.random.default_rng(0)
    passages = [" ".join(words[start : start + TOKENS]) for start in rng.integers(len(words) - TOKENS, size=count)]
    rows = [np.array([tokenizer.encode(passage).ids[:TOKENS]]) for passage in passages]
    return [[ids, np.ones_like(ids), np.zeros_like(ids)] for ids in rows]


def session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options)


def describe(way: str, got: list[Tensors], exact: list[Tensors], ms: float, seconds: float) -> None:
    errors = [relative_error(*pair) for pair in zip(got, exact, strict=True)]
    print(f"| | {way} | {np.mean(errors):.2g} | {max(errors):.2g} | {ms:.3g} | {seconds:.0f} |", flush=True)


def with_onnxruntime(source: Path, fitted: list[Feed], file: Path, is_static: bool) -> None:
    # Scales for each channel came with opset 13.
    feeds, model = iter(fitted), onnx.load(source)
    if any(not own.domain and own.version < 13 for own in model.opset_import):
        model = onnx.version_converter.convert_version(model, 13)

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(feeds, None)

    if is_static:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(model, file, Samples(), per_channel=True, activation_type=unsigned)
    else:
        quantization.quantize_dynamic(model, file, per_channel=True)


def compare(case: Case, flags: list[str], scratch: Path) -> None:
    reference, is_text = session(case.model), case.inputs()[0].dtype.kind == "i"
    names = [port.name for port in reference.get_inputs()]
    feeds = [dict(zip(names, inputs, strict=True)) for inputs in (texts if is_text else pictures)(FITTED + FRESH)]
    fitted, fresh = feeds[:FITTED], feeds[FITTED:]
    exact = [reference.run(None, feed) for feed in fresh]
    for file, part, join in (("fitted", fitted, np.concatenate), ("fresh", fresh, np.stack)):
        np.savez(scratch / file, allow_pickle=False, **{name: join([feed[name] for feed in part]) for name in names})
    print(f"| {case.title} | | | | | |")
    for way in ("static", "dynamic")[: 1 + is_text]:
        start = time.monotonic()
        with_onnxruntime(case.model, fitted, scratch / "peer.onnx", way == "static")
        seconds, peer = time.monotonic() - start, session(scratch / "peer.onnx")
        ms = median_call_ms(partial(peer.run, None, fresh[0]), 1)
        describe(f"ONNX Runtime, {way} int8", [peer.run(None, feed) for feed in fresh], exact, ms, seconds)
    for way in ("--precision=f16", "--precision=int8", "--max-error=0.02"):
        data, folder = [] if way.endswith("f16") else [f"--calibrate={scratch}/fitted.npz"], scratch / "folder"
        start = time.monotonic()
        subprocess.run([TOSAC, "compile", case.model, "-o", folder, way, *data, *flags], check=True, stdout=sys.stderr)
        seconds, results = time.monotonic() - start, scratch / "results"
        run = [TOSAC, "run", folder, "--steps", f"--input={scratch}/fresh.npz", f"--output={results}"]
        subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
        got = [[output] for output in np.load(results / "output_0.npy")]
        describe(f"`{way}`", got, exact, median_ms(folder, case.input_files, 1, 1, []), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--cpu", default="native")
    options = parser.parse_args()
    options.names = options.names or ["resnet50", "mobilenetv3", "minilm"]
    print("| Model | Quantized by | Mean error | Greatest | ms | Quantizing, s |\n|---|---|---:|---:|---:|---:|")
    for case in chosen_cases(options):
        with tempfile.TemporaryDirectory() as scratch:
            compare(case, [f"--cpu={options.cpu}"], Path(scratch))


if __name__ == "__main__":
    main()
