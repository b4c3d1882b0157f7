"""Times SmolLM2 at `--precision int4` beside llama.cpp's Q4_0 on one thread, and measures their perplexities.

It needs the package `tosac`. The text is this project's docs.
"""

import argparse
import ctypes
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401 (lets NumPy read bfloat16)
import numpy as np
import onnx
import tosac
from huggingface_hub import hf_hub_download
from measure import TOSAC
from quantizing import documentation
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from models import fetch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, CONTEXT, TIMED_TOKENS, WINDOW, WINDOWS, ROUNDS = 64, 256, 32, 512, 16, 5


@dataclass(frozen=True)
class Decoder:
    reset: Callable[[], None]
    feed: Callable[[np.ndarray], np.ndarray]
    """Takes the next tokens, and gives logits."""


def write_gguf(file: Path) -> None:
    config = json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(floats := file.with_suffix(".f32"), "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(hf_hub_download(NAME, "model.safetensors")).items():
        # llama.cpp rotates neighbouring features, where the model rotates the halves of a head.
        if count := heads.get(name.split(".")[-2]):
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    if llama_cpp.llama_model_quantize(bytes(floats), bytes(file), ctypes.byref(settings)):
        sys.exit("error: llama.cpp could not quantize the model")


def with_llama(file: Path, is_last_only: bool) -> Decoder:
    model = llama_cpp.Llama(
        str(file), n_ctx=WINDOW, n_threads=1, n_threads_batch=1, logits_all=not is_last_only, verbose=False
    )

    def feed(tokens: np.ndarray) -> np.ndarray:
        model.eval(tokens.tolist())
        return model.scores[: len(tokens)]

    return Decoder(model.reset, feed)


def with_tosac(file: Path, flags: list[str], folder: Path) -> Decoder:
    ports = onnx.load(file, load_external_data=False).graph.input
    batches = {port.type.tensor_type.shape.dim[0].dim_param for port in ports} - {""}
    flags = [*flags, "--state=present.*=past_key_values.*", *(f"--dim={name}=1" for name in batches)]
    subprocess.run([TOSAC, "compile", file, "-o", folder, *flags], check=True, stdout=sys.stderr)
    model, seen = tosac.load(folder, threads=1), 0

    def reset() -> None:
        nonlocal seen
        seen = 0
        model.reset()

    def feed(tokens: np.ndarray) -> np.ndarray:
        nonlocal seen
        seen += len(tokens)
        inputs = [tokens, np.ones(seen, np.int64), np.arange(seen - len(tokens), seen)]
        return model(*(own[None] for own in inputs[: len(model.inputs)]))[0]

    return Decoder(reset, feed)


def milliseconds(decoder: Decoder, tokens: np.ndarray) -> tuple[float, float]:
    """For a prompt, and for each token after the context."""
    decoder.reset()
    start = time.perf_counter()
    decoder.feed(tokens[:PROMPT])
    prompt = time.perf_counter() - start
    decoder.feed(tokens[PROMPT:CONTEXT])
    start = time.perf_counter()
    for token in tokens[CONTEXT : CONTEXT + TIMED_TOKENS, None]:
        decoder.feed(token)
    return 1e3 * prompt, 1e3 * (time.perf_counter() - start) / TIMED_TOKENS


def perplexity(decoder: Decoder, windows: np.ndarray) -> float:
    losses = []
    for tokens in windows:
        decoder.reset()
        logits = decoder.feed(tokens)[:-1].astype(np.float64)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(WINDOW - 1), tokens[1:]])
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="the float32 file, if it is at hand")
    parser.add_argument("--beside", type=Path, metavar="FILE", help="another ONNX file of the model")
    options = parser.parse_args()
    floats = options.model or fetch("smollm2_decode").model
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    windows = np.array(tokenizer.encode(documentation()).ids[: WINDOW * WINDOWS], np.int64).reshape(WINDOWS, WINDOW)
    ways = {"float32": (floats, []), "`--precision int4`": (floats, ["--precision=int4"])}
    ways |= {"the other file": (options.beside, [])} if options.beside else {}
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(file := Path(scratch, "model.gguf"))
        timed = {"llama.cpp, Q4_0": with_llama(file, True)}
        perplexities = [perplexity(with_llama(file, False), windows)]
        for number, (way, (model, flags)) in enumerate(ways.items()):
            timed[f"tosac, {way}"] = with_tosac(model, [*flags, "--last=logits"], Path(scratch, f"last{number}"))
            perplexities.append(perplexity(with_tosac(model, flags, Path(scratch, f"all{number}")), windows))
        times = np.min([[milliseconds(own, windows[0]) for own in timed.values()] for _ in range(ROUNDS)], axis=0)
    print(f"| Engine | {PROMPT} tokens, ms | One after {CONTEXT}, ms | Perplexity |\n|---|---:|---:|---:|")
    for way, (prompt, token), measured in zip(timed, times, perplexities, strict=True):
        print(f"| {way} | {prompt:.3g} | {token:.3g} | {measured:.1f} |")


if __name__ == "__main__":
    main()
