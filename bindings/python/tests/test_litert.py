from pathlib import Path

import ai_edge_litert.interpreter as real
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import CASES, ROOT, python
from tosac import litert

SHAPES, KEYWORDS = (str(ROOT / f"models/{name}/model.tflite") for name in ("shapes", "keywords"))


def both(file):
    reference = real.OpResolverType.BUILTIN_REF
    return litert.Interpreter(str(file)), real.Interpreter(str(file), experimental_op_resolver_type=reference)


def sample(details, seed=0):
    scale = 100 if details["dtype"] == np.int8 else 1
    return (np.random.default_rng(seed).random(details["shape"]) * scale).astype(details["dtype"])


def assert_same_calls(ours, theirs, seed=0):
    for interpreter in (ours, theirs):
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], sample(details, seed))
        interpreter.invoke()
    for index in [details["index"] for details in theirs.get_output_details()]:
        assert_allclose(ours.get_tensor(index), theirs.get_tensor(index), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("file", [SHAPES, KEYWORDS])
def test_details_and_results_are_litert_s(file):
    ours, theirs = both(file)
    for interpreter in (ours, theirs):
        interpreter.allocate_tensors()
    assert_same_calls(ours, theirs)
    for details in ("get_input_details", "get_output_details", "get_signature_list"):
        assert repr(getattr(ours, details)()) == repr(getattr(theirs, details)())


@pytest.mark.parametrize("file", [SHAPES, CASES / "tflite/open_shapes/model.tflite"])
def test_inputs_are_resized(file):
    ours, theirs = both(file)
    for batch in (3, 1, 5):
        for interpreter in (ours, theirs):
            for details in interpreter.get_input_details():
                interpreter.resize_tensor_input(details["index"], [batch, *details["shape"][1:]])
            interpreter.allocate_tensors()
        promised = ours.get_output_details()[0]["shape"]
        assert_same_calls(ours, theirs)
        assert_array_equal(promised, theirs.get_output_details()[0]["shape"])


def test_variables_carry_over_until_a_reset():
    ours, theirs = both(CASES / "tflite/rnns/model.tflite")
    for step, action in enumerate(["allocate_tensors", "allocate_tensors", "reset_all_variables"]):
        for interpreter in (ours, theirs):
            getattr(interpreter, action)()
        assert_same_calls(ours, theirs, step)


def test_signatures_run_by_name():
    ours, theirs = both(CASES / "tflite/signatures/model.tflite")
    assert ours.get_signature_list() == theirs.get_signature_list() != {}
    for name in ("encode", "decode"):
        inputs = {alias: sample(own) for alias, own in theirs.get_signature_runner(name).get_input_details().items()}
        got, expected = (interpreter.get_signature_runner(name)(**inputs) for interpreter in (ours, theirs))
        assert list(got) == list(expected)
        for alias in expected:
            assert_allclose(got[alias], expected[alias], rtol=1e-5, strict=True)


def test_a_tensor_is_written_in_place_and_misuse_is_refused():
    interpreter = litert.Interpreter(model_content=Path(SHAPES).read_bytes(), num_threads=2)
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    interpreter.tensor(given["index"])()[0] = np.load(ROOT / "models/shapes/triangle.npy").reshape(given["shape"][1:])
    interpreter.invoke()
    assert interpreter.tensor(result["index"])().argmax() == 2
    inner = next(
        own["index"] for own in interpreter.get_tensor_details() if own["name"] not in (given["name"], result["name"])
    )
    for misuse in [
        lambda: interpreter.set_tensor(given["index"], np.zeros(given["shape"])),
        lambda: interpreter.get_tensor(inner),
        lambda: interpreter.resize_tensor_input(given["index"], [1], strict=True),
        lambda: litert.Interpreter("absent.tflite"),
        lambda: litert.Interpreter(SHAPES, experimental_preserve_all_tensors=True),
        lambda: litert.load_delegate("libedgetpu.so.1"),
    ]:
        with pytest.raises(ValueError):
            misuse()


def test_install_gives_both_packages_names():
    script = """
        import tosac.litert
        tosac.litert.install()
        from ai_edge_litert.interpreter import Interpreter
        import tflite_runtime.interpreter as tflite
        print(Interpreter is tflite.Interpreter is tosac.litert.Interpreter)
    """
    assert python(script) == "True"
