"""Downloads timm's ResNet-18 from Hugging Face, and writes resnet18.onnx and labels.txt in the current folder.

PyTorch's exporter gives the same network. This needs only onnx, safetensors and huggingface_hub.
"""

import json
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
nodes: list[onnx.NodeProto] = []


def node(kind: str, *inputs: str, **attributes: object) -> str:
    name = f"{kind}_{len(nodes)}"
    nodes.append(helper.make_node(kind, inputs, [name], name))
    nodes[-1].attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
    return name


def layer(x: str, convolution: str, norm: str, stride: int) -> str:
    pad = weights[f"{convolution}.weight"].shape[-1] // 2
    x = node("Conv", x, f"{convolution}.weight", strides=[stride] * 2, pads=[pad] * 4)
    return node(
        "BatchNormalization", x, *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
    )


def block(x: str, name: str) -> str:
    stride = 2 if f"{name}.downsample.0.weight" in weights else 1
    y = node("Relu", layer(x, f"{name}.conv1", f"{name}.bn1", stride))
    y = layer(y, f"{name}.conv2", f"{name}.bn2", 1)
    shortcut = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride == 2 else x
    return node("Relu", node("Add", y, shortcut))


def main() -> None:
    x = node("Relu", layer("image", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        x = block(block(x, f"layer{stage}.0"), f"layer{stage}.1")
    node("Softmax", node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1))
    nodes[-1].output[0] = "probabilities"
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, 1000])
    constants = [numpy_helper.from_array(value, name) for name, value in sorted(weights.items()) if value.ndim]
    graph = helper.make_graph(nodes, "resnet18", [image], [result], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "resnet18.onnx")
    # timm's repository does not name ImageNet's classes.
    classes = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
    Path("labels.txt").write_text("".join(f"{classes[str(label)]}\n" for label in range(len(classes))))


if __name__ == "__main__":
    main()
