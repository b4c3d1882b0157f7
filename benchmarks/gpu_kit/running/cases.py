"""Verifies the project's recorded cases on the GPU."""

from __future__ import annotations

from context import Context
from findings import Verdict
from machine import Deadline, Failure

SMALL = ["onnx/classifier", "tflite_quantized/long_softmax", "tosa/variables"]
FLAGS = {"onnx/merged_decoder": ["--state=present.*=past.*"], "tflite/signatures": ["--signature=decode"]}
# Features that are not emulated, and that `baseline` lacks.
NEEDS = {
    "onnx/float64_trees": "Float64",
    "onnx/wide_intermediates": "Float64",
    "onnx/special_values": "SpecialFloat32",
    "tflite/extreme_floats": "SpecialFloat32",
    "tosa/nan_modes": "SpecialFloat32",
}


def verify_cases(context: Context, deadline: Deadline) -> None:
    folder, found = context.machine.scratch / "cases", context.found
    names = sorted(str(file.parent.relative_to(folder)) for file in folder.glob("*/*/data.json"))
    for gpu, features in (("native", found.device["features"]), ("baseline", [])):
        for name in filter(context.wants, SMALL if found.is_small else names):
            if name in NEEDS and NEEDS[name] not in features:
                found.left_out.append(f"{name} with {gpu}, for lack of {NEEDS[name]}")
            else:
                found.verdicts.append(Verdict(name, gpu))

    def verify(verdict: Verdict) -> None:
        flags = ["--target=vulkan", f"--gpu={verdict.gpu}", *FLAGS.get(verdict.case, [])]
        try:
            context.tosac("verify", folder / verdict.case, *flags, deadline=deadline)
            verdict.failure = None
        except Failure as failure:
            verdict.failure = str(failure)

    context.in_parallel(verify, found.verdicts)
