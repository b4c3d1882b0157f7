import subprocess
import sys
import threading

import numpy as np
import onnx
import onnx.backend.test
import onnxruntime
import pytest
import tosac
from numpy.testing import assert_allclose, assert_array_equal
from support import CASES, DIFFERENCE, NOISE, ROOT, SHAPES, floats, model, recorded
from tosac import backend, ort

FEED = {"a": floats(3, 2), "b": floats(3, 2) + 1}


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(got, list):
        for own, other in zip(got, expected, strict=True):
            assert_same(own, other)
    elif isinstance(got, dict):
        assert got == pytest.approx(expected, abs=1e-5)
    elif got.dtype.kind == "f":
        assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)
    else:
        assert_array_equal(got, expected, strict=True)


def interface(session):
    return [(own.name, own.type, own.shape) for own in session.get_inputs() + session.get_outputs()]


def classifier(labels):
    key = "string" if "strings" in labels else "int64"
    return model(f"""g (float[n, 2] x) => ({key}[n] label, seq(map({key}, float)) scores) {{
        label, p = ai.onnx.ml.LinearClassifier<coefficients=[1., 0., 0., 1., -1., -1.], intercepts=[0., 0., 0.],
            post_transform="SOFTMAX", {labels.replace("int64s", "ints")}>(x)
        scores = ai.onnx.ml.ZipMap<{labels}>(p) }}""")


@pytest.mark.parametrize("labels", ['classlabels_strings=["a", "é", "7"]', "classlabels_int64s=[7, -1, 3]"])
def test_a_classifier_gives_labels_and_dictionaries(labels):
    own = onnx.load_from_string(classifier(labels))
    own.graph.output[1].type.sequence_type.elem_type.map_type.value_type.tensor_type.ClearField("shape")
    ours, theirs = (engine.InferenceSession(own.SerializeToString()) for engine in (ort, onnxruntime))
    assert interface(ours) == interface(theirs)
    for names in (None, [], ["scores"], ["scores", "label"]):
        assert_same(ours.run(names, {"x": floats(9, 2)}), theirs.run(names, {"x": floats(9, 2)}))


def test_a_session_describes_its_model_as_onnx_runtime_does():
    own = onnx.load(SHAPES)
    own.doc_string, own.model_version, own.domain = "Shapes", 3, "org.example"
    onnx.helper.set_model_props(own, {"names": "{0: 'circle'}"})
    for content in (own.SerializeToString(), DIFFERENCE):
        ours, theirs = (engine.InferenceSession(content) for engine in (ort, onnxruntime))
        assert interface(ours) == interface(theirs)
        for field, value in vars(ours.get_modelmeta()).items():
            assert value == getattr(theirs.get_modelmeta(), field), field


@pytest.mark.parametrize(
    ("graph", "feeds"),
    [
        (
            "g (float[n, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }",
            [{"x": floats(rows, 3), "axes": np.array([axis])} for rows, axis in [(2, 0), (2, 1), (5, 0)]],
        ),
        ("g (float[] x) => (float[] y) { y = Abs(x) }", [{"x": floats(2)}, {"x": floats(2, 3)}]),
        ("g (float[n, 3] x) => (float[] y) { y = Squeeze(x) }", [{"x": floats(2, 3)}, {"x": floats(1, 3)}]),
        (
            """g (float[n, m] x, float[n] z) => (float[] y) <int64[1] r = {-1}> { s = Shape(z) t = Concat<axis=0>(s, r) 
                y = Reshape(x, t) }""",
            [{"x": floats(2, 4), "z": floats(2)}, {"x": floats(2, 4), "z": floats(4)}],
        ),
        (
            "g (float[2] x, optional(float[2]) o) => (bool y) { y = OptionalHasElement(o) }",
            [{"x": floats(2)}, {"x": floats(2), "o": None}, {"x": floats(2), "o": floats(2)}],
        ),
    ],
    ids=["axis from an input", "no rank", "squeeze", "a guess that fails", "optional"],
)
def test_a_session_takes_the_calls_that_one_folder_cannot(graph, feeds):
    ours, theirs = (engine.InferenceSession(model(graph)) for engine in (ort, onnxruntime))
    for feed in feeds * 2:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_errors_have_onnx_runtimes_types():
    session = ort.InferenceSession(DIFFERENCE)
    for names, feed in [(["z"], FEED), (None, {}), (None, FEED | {"a": floats(3, 3)}), (None, FEED | {"z": 1})]:
        with pytest.raises(ort.InvalidArgument):
            session.run(names, feed)
    unknown = model("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }")
    tflite = ROOT / "models/shapes/model.tflite"
    for source, kind in [("absent", ort.NoSuchFile), (b"junk", ort.InvalidProtobuf), (tflite, ort.InvalidProtobuf)]:
        with pytest.raises(kind):
            ort.InferenceSession(source)
    with pytest.raises(ort.NotImplemented, match="Frobnicate"):
        ort.InferenceSession(unknown)


def test_an_option_that_would_change_results_is_honoured_or_refused():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.add_free_dimension_override_by_name("n", 3)
    options.add_free_dimension_override_by_name("absent", 3)
    session = ort.InferenceSession(DIFFERENCE, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    weighted = ort.InferenceSession(model("g (float[1] x, float[1] w = {2}) => (float[1] y) { y = Mul(x, w) }"))
    for refused in [
        lambda: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: options.add_initializer("w", None),
        lambda: options.register_custom_ops_library("ops.so"),
        lambda: weighted.run(None, {"x": [1], "w": [3]}),
    ]:
        with pytest.raises(ort.NotImplemented):
            refused()
    with pytest.raises(ort.Fail, match="terminated"):
        session.run(None, FEED, ort.RunOptions(terminate=True))
    with pytest.raises(AttributeError):
        options.threads = 1
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(DIFFERENCE, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


def test_sessions_draw_their_own_numbers_unless_they_are_seeded(monkeypatch):
    def draw():
        return ort.InferenceSession(NOISE).run(None, {"x": floats(4)})[0].tolist()

    monkeypatch.setattr(ort._session, "shared_seed", None)
    assert draw() != draw()
    ort.set_seed(1)
    assert draw() == draw()


@pytest.mark.parametrize("engine", [ort, onnxruntime])
def test_values_bindings_and_callbacks(engine):
    options = engine.SessionOptions()
    options.intra_op_num_threads = 2
    session, expected = engine.InferenceSession(DIFFERENCE, options), FEED["a"] - FEED["b"]
    values = {name: engine.OrtValue.ortvalue_from_numpy(own) for name, own in FEED.items()}
    (result,) = session.run_with_ort_values(["d"], values)
    assert (result.shape(), result.data_type(), result.element_type()) == ([3, 2], "tensor(float)", 1)
    assert_array_equal(result.numpy(), expected)

    binding, target = session.io_binding(), np.zeros_like(expected)
    binding.bind_cpu_input("a", FEED["a"])
    binding.bind_input("b", "cpu", 0, np.float32, [3, 2], FEED["b"].ctypes.data)
    binding.bind_output("s")
    binding.bind_output("d", "cpu", 0, np.float32, [3, 2], target.ctypes.data)
    session.run_with_iobinding(binding)
    assert_same([*binding.copy_outputs_to_cpu(), target], [FEED["a"] + FEED["b"], expected, expected])

    done, results = threading.Event(), []
    session.run_async(["d"], FEED, lambda own, data, _: (data.extend(own), done.set()), results)
    assert done.wait(60)
    assert_same(results, [expected])


def test_a_script_runs_unchanged(tmp_path):
    (tmp_path / "helper.py").write_text("from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument")
    (tmp_path / "script.py").write_text(
        "import importlib.metadata, importlib.util, sys, helper, onnxruntime\n"
        "assert importlib.util.find_spec('onnxruntime') and importlib.metadata.version('onnxruntime')\n"
        "print(__name__, onnxruntime.__name__, onnxruntime.InferenceSession(sys.argv[1]).get_outputs()[0].name)"
    )
    printed = subprocess.check_output([sys.executable, "-m", "tosac.ort", tmp_path / "script.py", SHAPES], text=True)
    assert printed == "__main__ tosac.ort probabilities\n"


@pytest.mark.parametrize("name", ["control_flow", "selection", "qdq", "float16"])
def test_the_backend_runs_recorded_cases(name):
    case = CASES / "onnx" / name
    got = backend.prepare(onnx.load(case / "model.onnx")).run(recorded(case, "input"))
    onnx.backend.test.BackendTest.assert_similar_outputs(recorded(case, "output"), got, rtol=2e-3, atol=1e-4)


def test_the_backend_runs_a_node():
    node = onnx.helper.make_node("Split", ["x", "sizes"], ["a", "b"])
    results = backend.run_node(node, [np.arange(5), np.array([2, 3])])
    assert [results[0].tolist(), results["b"].tolist()] == [[0, 1], [2, 3, 4]]
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with pytest.raises(tosac.InputError):
        backend.run_model(onnx.load_from_string(DIFFERENCE), [floats(1, 2)])
