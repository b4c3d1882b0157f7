"""Speaks phonemes with speak.c, transcribes the sound with transcribe.c, and compares the tokens with ONNX Runtime's."""

import argparse
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import transformers

HERE = Path(__file__).resolve().parent
TOSAC = HERE.parents[1] / "target/release/tosac"
END, PROMPT = 50257, [50258, 50259, 50359, 50363]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def build(voice: Path, whisper: Path, folder: Path) -> None:
    state = ["--state", "present.*=past_key_values.*", "--dim", "batch_size=1..1"]
    output_of(TOSAC, "compile", voice, "-o", folder / "voice", "--name", "voice")
    output_of(TOSAC, "compile", whisper / "encoder_model.onnx", "-o", folder / "encoder", "--name", "encoder")
    merged = whisper / "decoder_model_merged.onnx"
    output_of(TOSAC, "compile", merged, "-o", folder / "decoder", "--name", "decoder", *state)
    output_of("cmake", "-S", HERE, "-B", folder / "build", f"-DFOLDERS={folder}", "-DCMAKE_BUILD_TYPE=Release")
    output_of("cmake", "--build", folder / "build", "--parallel", 2)


def transcribe_with_onnxruntime(whisper: Path, sound_file: Path) -> list[int]:
    with wave.open(str(sound_file)) as file:
        rate, samples = file.getframerate(), np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    sound = np.interp(np.arange(0, len(samples) - 1, rate / 16000), np.arange(len(samples)), samples)
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features
    encoder, decoder = (
        onnxruntime.InferenceSession(whisper / f"{name}.onnx") for name in ["encoder_model", "decoder_model_merged"]
    )
    slots = [slot for slot in decoder.get_inputs() if slot.name.startswith("past_key_values.")]
    wanted = ["logits", *(slot.name.replace("past_key_values.", "present.") for slot in slots)]
    inputs = {slot.name: np.zeros((1, slot.shape[1], 0, slot.shape[3]), np.float32) for slot in slots}
    inputs["encoder_hidden_states"] = encoder.run(None, {"input_features": features})[0]
    tokens: list[int] = []
    while len(tokens) < 440:
        inputs |= {"input_ids": np.array([tokens[-1:] or PROMPT]), "use_cache_branch": np.array([bool(tokens)])}
        logits, *caches = decoder.run(wanted, inputs)
        inputs |= {slot.name: cache for slot, cache in zip(slots, caches) if cache.size}
        if (token := int(logits[0, -1, : END + 1].argmax())) == END:
            break
        tokens.append(token)
    return tokens


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", type=Path, help="a Piper voice's .onnx file, with its .onnx.json beside it")
    parser.add_argument("whisper", type=Path, help="optimum's export for automatic-speech-recognition-with-past")
    parser.add_argument("--phonemes", default="ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, sound = Path(scratch), Path(scratch, "sound.wav")
        build(args.voice, args.whisper, folder)
        voice, *whisper = (folder / name / "weights.bin" for name in ["voice", "encoder", "decoder"])
        output_of(folder / "build/speak", voice, f"{args.voice}.json", args.phonemes, sound)
        ours = [int(token) for token in output_of(folder / "build/transcribe", *whisper, sound).split()]
        theirs = transcribe_with_onnxruntime(args.whisper, sound)
    print(transformers.AutoTokenizer.from_pretrained(args.whisper).decode(ours))
    print(f"tosac:        {ours}\nONNX Runtime: {theirs}")
    print("The tokens are equal." if ours == theirs else "The tokens differ.")
    return int(ours != theirs)


if __name__ == "__main__":
    sys.exit(main())
