"""Models that cover how a file is laid out: signatures, metadata, and weights that are shared or lie outside."""

import io
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from cases import write_case
from tflite_graph import Graph, Model, options, run

ALIGNMENT = 16


def record_signatures(folder: Path) -> None:
    """The case is the second signature's, whose aliases are listed in another order than its ports."""
    model = Model()
    encode, decode, unsupported = model.main, Graph(model), Graph(model)
    encode.show("NEG", [encode.random_input(2)])
    token, cache = decode.random_input(3), decode.random_input(2, 3)
    decode.show("SUB", [token, cache], options("Sub"))
    decode.show("MUL", [token, decode.weights(3)], options("Mul"))
    unsupported.show("HASHTABLE_SIZE", [unsupported.parameter("int32", [1])])

    def aliases(names: list[str], tensors: list[int]) -> list[object]:
        return [schema.TensorMapT(name, tensor) for name, tensor in sorted(zip(names, tensors, strict=True))]

    model.table.signatureDefs = [
        schema.SignatureDefT(aliases(inputs, g.table.inputs), aliases(outputs, g.table.outputs), name, g.number)
        for name, g, inputs, outputs in (
            ("decode", decode, ["token", "cache"], ["next", "logits"]),
            ("encode", encode, ["text"], ["code"]),
            ("sample", unsupported, ["shape"], ["noise"]),
        )
    ]
    file = model.serialize()
    runner = Interpreter(model_content=file).get_signature_runner("decode")
    results = runner(token=decode.samples[0], cache=decode.samples[1])
    write_case(folder, file, ".tflite", [(decode.samples, [results["next"], results["logits"]])])


def dense_layer() -> Model:
    model = Model()
    g = model.main
    g.show("FULLY_CONNECTED", [g.random_input(2, 4), g.weights(3, 4), g.weights(3)], options("FullyConnected"))
    return model


def take_weights(model: Model) -> tuple[bytes, list[tuple[int, int]]]:
    """Empties the buffers. Gives their bytes joined, and the offset and length of each."""
    joined, places = b"", []
    for buffer in model.table.buffers[1:]:
        data, buffer.data = buffer.data.tobytes(), None
        places.append((len(joined), len(data)))
        joined += data + bytes(-len(data) % ALIGNMENT)
    return joined, places


def record_appended_weights(folder: Path) -> None:
    """As in a model over 2 GB."""
    model, start = dense_layer(), 64 * ALIGNMENT
    weights, places = take_weights(model)
    for buffer, (offset, size) in zip(model.table.buffers[1:], places, strict=True):
        buffer.offset, buffer.size = start + offset, size
    file, inputs = model.serialize().ljust(start, b"\0") + weights, model.main.samples
    write_case(folder, file, ".tflite", [(inputs, run(file, [inputs])[0])])


def record_external_weights(folder: Path) -> None:
    """The results are those of the same model in one file."""
    model = dense_layer()
    inputs, outputs = model.main.samples, run(model.serialize(), [model.main.samples])[0]
    weights, places = take_weights(model)
    model.table.externalBufferGroups = [schema.ExternalBufferGroupT(), schema.ExternalBufferGroupT("weights.bin")]
    model.table.externalBuffers = [
        schema.ExternalBufferT(number, 1, offset, length, "unpacked")
        for number, (offset, length) in enumerate(places, 1)
    ]
    for tensor in model.main.table.tensors:
        tensor.externalBuffer, tensor.buffer = tensor.buffer, 0
    write_case(folder, model.serialize(), ".tflite", [(inputs, outputs)])
    (folder / "weights.bin").write_bytes(weights)


def tied_weights(g: Graph) -> None:
    """Three tensors have one buffer of 4 KiB, two of them in another shape than the first."""
    first = g.weights(1024)
    g.show("ADD", [g.random_input(1024), first], options("Add"))
    for _ in range(2):
        tied = g.tensor("tied", "float32", [32, 32])
        g.table.tensors[tied].buffer = g.table.tensors[first].buffer
        g.show("MUL", [g.random_input(32, 32), tied], options("Mul"))


def namesakes(g: Graph) -> None:
    """The input and the output have one name, and different scales."""
    x = g.input(np.zeros(2, np.int8), "x")
    y = g.op("QUANTIZE", [x], dtype="int8")
    for index, scale in ((x, 0.5), (y, 0.25)):
        g.table.tensors[index].name = "x"
        g.table.tensors[index].quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
    g.output(y)


def metadata(mean: float, deviation: float, labels: str) -> bytes:
    """For one input and one output. Fields are given by their numbers in the metadata's schema."""
    b = flatbuffers.Builder()

    def table(offsets: dict[int, int], small_numbers: dict[int, int] | None = None) -> int:
        b.StartObject(8)
        for field, offset in offsets.items():
            b.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, number in (small_numbers or {}).items():
            b.PrependInt8Slot(field, number, 0)
        return int(b.EndObject())

    def alone(offset: int) -> int:
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(offset)
        return int(b.EndVector())

    numbers = [b.CreateNumpyVector(np.array([number], np.float32)) for number in (mean, deviation)]
    normalization = table({1: table(dict(enumerate(numbers)))}, {0: 1})
    axis_labels = table({0: b.CreateString(labels)}, {2: 2})
    ports = {2: alone(table({4: alone(normalization)})), 3: alone(table({6: alone(axis_labels)}))}
    b.Finish(table({3: alone(table(ports))}), b"M001")
    return bytes(b.Output())


def with_metadata() -> bytes:
    """Gives the mean normalised colour of a picture, with a label for each channel."""
    model = Model()
    g = model.main
    g.show("MEAN", [g.random_input(1, 2, 2, 3), g.ints([1, 2])], options("Reducer"))
    model.table.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.table.buffers))]
    model.table.buffers.append(schema.BufferT(np.frombuffer(metadata(100, 50, "labels.txt"), np.uint8)))
    file = io.BytesIO(model.serialize())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "red\ngreen\nblue\n")
    return file.getvalue()
