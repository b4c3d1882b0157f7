"""Synthesises spoken words, trains a keyword spotter on them, and saves it as an int8 TFLite model."""

import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from tflite_graph import RELU, VALID, options, run
from tflite_quantized_graph import Format, Quantized, Tensor
from torch import nn

KEYWORDS = ("yes", "no", "stop", "go")
OTHER_WORDS = ("up", "down", "left", "right", "on", "off", "one", "two", "three", "six", "seven", "house", "cat", "bed")
CLASSES = (*KEYWORDS, "other")
ACCENTS = ("en-gb", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029")
TRAINING_VOICES, TEST_VOICES = ("m1", "m2", "m3", "m4", "m5", "f1", "f2", "f3"), ("m6", "m7", "f4", "f5")
# One second at 8 kHz is cut into frames, whose samples are the first layer's channels.
SAMPLES, FRAME = 8000, 32
CHANNELS, TAPS, POOLS = (FRAME, 32, 32, 32), (3, 5, 5), (4, 3, 15)
SAMPLE_FORMAT, PROBABILITY_FORMAT = Format("int8", 1 / 128), Format("int8", 1 / 256, -128)

Clips = list[tuple[np.ndarray, int]]


def speak(word: str, voice: str, random: np.random.Generator) -> np.ndarray:
    manner = [
        "-v",
        f"{random.choice(ACCENTS)}+{voice}",
        f"-s{random.integers(130, 220)}",
        f"-p{random.integers(25, 80)}",
    ]
    wave = subprocess.check_output(["espeak-ng", *manner, "--stdout", word])
    samples = subprocess.check_output(["sox", "-V1", "-D", "-twav", "-", "-r8000", "-tf32", "-"], input=wave)
    return np.trim_zeros(np.frombuffer(samples, np.float32))[:SAMPLES]


def synthesise(count: int, voices: tuple[str, ...], random: np.random.Generator) -> Clips:
    labels = [position % len(CLASSES) for position in range(count)]
    words = [KEYWORDS[label] if label < len(KEYWORDS) else random.choice(OTHER_WORDS) for label in labels]
    return [(speak(word, random.choice(voices), random), label) for word, label in zip(words, labels, strict=True)]


def record(clips: Clips, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each word at a random time and loudness, over noise, as 8-bit samples. Some of the other words are left out."""
    sound = random.standard_normal((len(clips), SAMPLES), np.float32) * random.uniform(0, 0.02, (len(clips), 1))
    for row, (clip, label) in zip(sound, clips, strict=True):
        start = max(0, random.integers(-500, SAMPLES - len(clip) + 1))
        if label < len(KEYWORDS) or random.random() < 0.85:
            row[start : start + len(clip)] += clip * random.uniform(0.3, 1.3)
    return np.clip(np.round(sound * 128), -128, 127).astype(np.int8), np.array([label for _, label in clips])


def frames(sound: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(sound).reshape(len(sound), -1, FRAME).transpose(1, 2) * SAMPLE_FORMAT.scale


def filter_bank() -> torch.Tensor:
    """The first layer starts as band-pass filters, which it would be slow to find by itself."""
    length = FRAME * TAPS[0]
    cycles = torch.logspace(np.log10(200), np.log10(3800), CHANNELS[1])[:, None] / SAMPLES
    filters = torch.hann_window(length) * torch.cos(2 * np.pi * cycles * torch.arange(length))
    return filters.reshape(-1, TAPS[0], FRAME).transpose(1, 2)


def train(clips: Clips, random: np.random.Generator) -> nn.Sequential:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = nn.Sequential()
    for (inputs, outputs), taps, pool in zip(pairwise(CHANNELS), TAPS, POOLS, strict=True):
        network.extend([nn.Conv1d(inputs, outputs, taps), nn.ReLU(), nn.MaxPool1d(pool)])
    network.extend([nn.Flatten(), nn.Linear(CHANNELS[-1], len(CLASSES))])
    network[0].weight.data.copy_(filter_bank())
    steps, optimizer = 1500, torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, total_steps=steps)
    for _ in range(steps):
        sound, labels = record([clips[at] for at in random.integers(len(clips), size=32)], random)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(frames(sound)), torch.from_numpy(labels), label_smoothing=0.02).backward()
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False)


def covering(values: torch.Tensor) -> Format:
    least, scale = min(float(values.min()), 0), float(values.max() - values.min().clamp(max=0)) / 255
    return Format("int8", scale, round(-least / scale) - 128)


def weights_and_bias(model: Quantized, weights: np.ndarray, bias: np.ndarray, x: Tensor) -> list[int]:
    """A convolution gets a scale for each channel, and a dense layer one in all."""
    scales = abs(weights).max((1, 2, 3)) / 127 if weights.ndim == 4 else abs(weights).max()[None] / 127
    tensors = [
        np.round(weights.T / scales).T.astype(np.int8),
        np.round(bias / scales / x.format.scale).astype(np.int32),
    ]
    indices = [model.g.constant(tensor) for tensor in tensors]
    model.scales(indices[0], scales)
    model.scales(indices[1], scales * x.format.scale)
    return indices


def to_tflite(network: nn.Sequential, calibration: np.ndarray) -> bytes:
    model, values = Quantized("int8"), frames(calibration)
    sound, shape = model.input([1, SAMPLES], SAMPLE_FORMAT), [1, 1, SAMPLES // FRAME, FRAME]
    x = model.op("RESHAPE", [sound, model.g.ints(shape)], None, shape, SAMPLE_FORMAT)
    for position, pool in enumerate(POOLS):
        layer = network[3 * position]
        values = layer(values).relu()
        constants = weights_and_bias(model, layer.weight.numpy().transpose(0, 2, 1)[:, None], layer.bias.numpy(), x)
        settings = options("Conv2D", padding=VALID, strideW=1, strideH=1, fusedActivationFunction=RELU)
        x = model.op("CONV_2D", [x, *constants], settings, [1, 1, *values.shape[:0:-1]], covering(values))
        values = nn.functional.max_pool1d(values, pool)
        settings = options("Pool2D", padding=VALID, strideW=pool, strideH=1, filterWidth=pool, filterHeight=1)
        x = model.op("MAX_POOL_2D", [x], settings, [1, 1, *values.shape[:0:-1]], x.format)
    dense, shape = network[-1], [1, len(CLASSES)]
    constants = weights_and_bias(model, dense.weight.numpy(), dense.bias.numpy(), x)
    x = model.op("FULLY_CONNECTED", [x, *constants], options("FullyConnected"), shape, covering(dense(values[..., 0])))
    x = model.op("SOFTMAX", [x], options("Softmax", beta=1.0), shape, PROBABILITY_FORMAT)
    model.g.table.tensors[sound.index].name, model.g.table.tensors[x.index].name = "sound", "probabilities"
    model.g.output(x.index)
    return model.model.serialize()


def main() -> None:
    random = np.random.default_rng(0)
    clips = synthesise(600, TRAINING_VOICES, random)
    model = to_tflite(train(clips, random), record(clips, random)[0])
    Path(__file__).with_name("model.tflite").write_bytes(model)
    sound, labels = record(synthesise(200, TEST_VOICES, random), random)
    guesses = [scores.argmax() for [scores] in run(model, [[row[None]] for row in sound])]
    print(f"accuracy on {len(labels)} words in other voices: {np.mean(guesses == labels):.1%}")


if __name__ == "__main__":
    main()
