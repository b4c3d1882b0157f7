"""Compiles a language model, decodes with decode.c, and compares the tokens with ONNX Runtime's."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

HERE = Path(__file__).resolve().parent
TOSAC = HERE.parents[1] / "target/release/tosac"


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def decode_with_tosac(model: Path, prompt: list[int], count: int, threads: int) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, build = Path(scratch, "llm"), Path(scratch, "build")
        output_of(TOSAC, "compile", model, "-o", folder, "--name", "llm", "--state", "present.*=past_key_values.*")
        output_of("cmake", "-S", HERE, "-B", build, f"-DMODEL_FOLDER={folder}")
        output_of("cmake", "--build", build, "--parallel", threads)
        tokens = output_of(build / "decode", folder / "weights.bin", threads, count, *prompt)
    return [int(token) for token in tokens.split()]


def decode_with_onnxruntime(model: Path, prompt: list[int], count: int) -> list[int]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    slots = [slot for slot in session.get_inputs() if slot.name.startswith("past_key_values.")]
    wanted = ["logits", *(slot.name.replace("past_key_values.", "present.") for slot in slots)]
    cache = [np.zeros((1, slot.shape[1], 0, slot.shape[3]), np.float32) for slot in slots]
    tokens, seen = list(prompt), 0
    for _ in range(count):
        inputs = {
            "input_ids": np.array([tokens[seen:]], np.int64),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens), dtype=np.int64)[None],
        }
        logits, *cache = session.run(wanted, inputs | {slot.name: part for slot, part in zip(slots, cache)})
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--prompt", type=int, nargs="+", default=[504, 3575, 282, 4649, 314], help="token numbers")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    ours = decode_with_tosac(args.model, args.prompt, args.count, args.threads)
    theirs = decode_with_onnxruntime(args.model, args.prompt, args.count)
    print(f"tosac:        {ours}\nONNX Runtime: {theirs}")
    print("The tokens are equal." if ours == theirs else "The tokens differ.")
    return int(ours != theirs)


if __name__ == "__main__":
    sys.exit(main())
