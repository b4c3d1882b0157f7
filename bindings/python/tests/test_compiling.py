import os
import pickle
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tosac
from numpy.testing import assert_allclose, assert_array_equal
from support import CASES, DIFFERENCE, NOISE, ROOT, SHAPES, TOTAL, TRIANGLE, floats, model, proto, python

SUM_ALONG = CASES / "cli/sum_along/model.onnx"


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setenv("PATH", "")


def test_the_readme_example_runs():
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert "triangle" in python(f"import os; os.chdir({str(ROOT)!r})\n{example}")


def test_the_command_is_installed(tmp_path):
    command = [os.path.join(os.path.dirname(sys.executable), "tosac"), "run", SHAPES]
    done = subprocess.run(
        [*command, "-i", ROOT / "models/shapes/triangle.npy"], capture_output=True, check=False, text=True
    )
    assert done.returncode == 0 and "probabilities" in done.stdout
    assert [
        subprocess.run(own, capture_output=True, check=False).returncode for own in (command, [*command, "--no"])
    ] == [1, 2]


def test_a_second_start_compiles_nothing(empty_cache, tmp_path, monkeypatch):
    expected = tosac.load(SHAPES)(TRIANGLE)
    forbid_compiling(monkeypatch)
    for same in (SHAPES, shutil.copy(SHAPES, tmp_path), SHAPES.read_bytes()):
        assert_array_equal(tosac.load(same, threads=1, seed=3)(TRIANGLE), expected)
    assert len(list(empty_cache.iterdir())) == 1


def test_changed_weights_are_compiled_again_wherever_they_lie(tmp_path):
    for factor in (2, 3):
        own = proto("g (float[4] x) => (float[4] y) { y = Mul(x, w) }")
        own.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, factor, np.float32), "w"))
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(own, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
        assert tosac.load(tmp_path / "model.onnx")([1, 1, 1, 1])[0] == factor
    with pytest.raises(tosac.Error, match="data, which is missing"):
        tosac.load((tmp_path / "model.onnx").read_bytes())


@pytest.mark.parametrize("file", ["weights.bin", "manifest.json", "lib/*/*"])
def test_a_damaged_entry_is_made_again(empty_cache, file):
    expected = tosac.load(SHAPES)(TRIANGLE)
    (damaged,) = empty_cache.glob(f"*/{file}")
    damaged.write_bytes(damaged.read_bytes()[:100])
    assert_array_equal(tosac.load(SHAPES)(TRIANGLE), expected)


def test_first_starts_may_race(empty_cache):
    with ThreadPoolExecutor(4) as threads:
        assert {net([[3, 2]], [[1, 1]])[0][0, 0] for net in threads.map(tosac.load, [DIFFERENCE] * 4)} == {2}
    assert len(list(empty_cache.iterdir())) == 1


def test_options_are_keywords(tmp_path):
    assert tosac.load(DIFFERENCE, shape={"a": (3, 2)}, cpu=["portable", "native"]).inputs[1].shape == (3, 2)
    with pytest.raises(tosac.InputError, match="compiled for 1 to 4"):
        tosac.load(DIFFERENCE, dim={"n": (1, 4)})(floats(5, 2), floats(5, 2))
    x = np.float32([[1, 2], [3, 4]])
    for axis in (0, 1):
        np.save(tmp_path / "axes.npy", [axis])
        for value in (axis, [axis], np.array([axis]), tmp_path / "axes.npy"):
            assert_array_equal(tosac.load(SUM_ALONG, bind={"axes": value})(x).ravel(), x.sum(axis))


def test_vulkan_is_a_target():
    net = tosac.load(SHAPES, target="vulkan")
    for own in (net, pickle.loads(pickle.dumps(net))):
        assert_allclose(own(TRIANGLE), tosac.load(SHAPES)(TRIANGLE), atol=1e-5)


@pytest.mark.parametrize(
    ("source", "options", "kind", "message"),
    [
        ("absent.onnx", {}, FileNotFoundError, "absent.onnx"),
        (b"<!DOCTYPE html>", {}, tosac.ModelFileError, "^the model is an HTML page"),
        (DIFFERENCE[:-9], {}, tosac.ModelFileError, "truncated"),
        (ROOT / "docs", {}, tosac.ModelFileError, "docs is"),
        (model("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }"), {}, tosac.UnsupportedError, "Frobnicate"),
        (SUM_ALONG, {}, tosac.UnsupportedError, '"axes" decides'),
        (DIFFERENCE, {"cpu": "z80"}, tosac.OptionError, "unknown processor"),
        (DIFFERENCE, {"dim": "n=1"}, tosac.OptionError, "dictionary"),
        (DIFFERENCE, {"threads": 0}, tosac.OptionError, "1 or more"),
        (DIFFERENCE, {"colour": 1}, TypeError, "no option 'colour'"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_each_refusal_has_a_type_and_a_cause(source, options, kind, message):
    with pytest.raises(kind, match=message):
        tosac.load(source, **options)


def test_a_refusal_lists_its_nodes_and_can_be_pickled():
    with pytest.raises(tosac.UnsupportedError) as refusal:
        tosac.load(model("g (float[2] a, float[3] b) => (float[3] y) { [sum] y = Add(a, b) }"))
    assert pickle.loads(pickle.dumps(refusal.value)).nodes == ('Add node "sum"',)


def test_a_folder_that_is_compiled_again_is_loaded_anew(tmp_path):
    def with_operator(operator):
        graph = f"g (float[1] x) => (float[1] y) {{ y = {operator}(x) }}"
        return tosac.load(tosac.compile(model(graph), tmp_path / "net", library=True, report=True))

    assert [net([2])[0] for net in [with_operator("Neg"), with_operator("Abs")]] == [-2, 2]
    assert (tmp_path / "net/report.html").exists()
    with pytest.raises(tosac.OptionError, match="compiled already"):
        tosac.load(tmp_path / "net", cpu="portable")


def test_a_terminal_shows_progress(empty_cache):
    terminal, own_end = pty.openpty()
    command = [sys.executable, "-c", f"import tosac; tosac.load({str(SHAPES)!r})"]
    subprocess.run(command, stderr=own_end, env=os.environ | {"TERM": "xterm"}, check=True)
    assert re.search(r"[█░] building for .*: \d+/\d+", os.read(terminal, 1 << 16).decode(errors="replace"))


@pytest.mark.parametrize("is_folder", [False, True])
def test_ctrl_c_stops_a_compilation_and_leaves_nothing(empty_cache, tmp_path, is_folder):
    source = tosac.compile(SHAPES, tmp_path / "net") if is_folder else SHAPES
    started = tmp_path / "started"
    (endless := tmp_path / "cc").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exit\necho $$ >{started}\nexec sleep 600\n'
    )
    endless.chmod(0o755)
    script = f"import signal, tosac; signal.signal(2, signal.default_int_handler); tosac.load({str(source)!r})"
    process = subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"CC": endless}, stderr=subprocess.PIPE)
    while process.poll() is None and not (started.exists() and (compiler := started.read_text().strip())):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")
    state = subprocess.run(["ps", "-o", "stat=", compiler], capture_output=True, check=False, text=True).stdout
    assert state[:1] in ("", "Z") and not list(empty_cache.parent.glob("*/*"))


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_pickled_model_needs_no_compiler_and_no_file(tmp_path, is_folder):
    source = tosac.compile(SHAPES, tmp_path / "net") if is_folder else shutil.copy(SHAPES, tmp_path)
    (tmp_path / "pickle").write_bytes(pickle.dumps((tosac.load(source, threads=1), TRIANGLE)))
    (shutil.rmtree if is_folder else os.remove)(source)
    script = """
        import pickle, sys
        net, x = pickle.loads(pickle.dumps(pickle.load(open(sys.argv[1], "rb"))))
        print(net(x).argmax(), len(net._manifest["build"]["variants"]) > 1)
    """
    printed = python(script, tmp_path / "pickle", CC="/no/compiler", TOSAC_CACHE_DIR=tmp_path / "elsewhere")
    assert printed == f"2 {not is_folder}"


def test_a_pickled_model_keeps_its_options_and_starts_afresh():
    (total := tosac.load(TOTAL, state={"present": "past"}))([1, 1])
    assert pickle.loads(pickle.dumps(total))([1, 2]).tolist() == [1, 2]
    noise = tosac.load(NOISE, seed=5)
    assert_array_equal(pickle.loads(pickle.dumps(noise))(floats(4)), noise(floats(4)))


def test_a_model_whose_file_has_changed_is_not_pickled_as_the_new_one(empty_cache, tmp_path):
    (file := tmp_path / "model.onnx").write_bytes(DIFFERENCE)
    net = tosac.load(file)
    file.write_bytes(NOISE)
    with pytest.raises(tosac.ResourceError, match="has changed"):
        pickle.dumps(net)


def test_other_calibration_data_is_compiled_again(empty_cache):
    exact = tosac.load(SHAPES)(TRIANGLE)
    for gain in (1, 3, 1):
        scores = tosac.load(SHAPES, precision="int8", calibrate=np.concatenate([TRIANGLE, TRIANGLE * gain]))(TRIANGLE)
        assert_allclose(scores, exact, atol=0.05)
    assert len(list(empty_cache.iterdir())) == 3


def test_only_the_last_position_is_given():
    x = floats(3, 2)
    assert_array_equal(tosac.load(DIFFERENCE, last="s")(x, x)[1], x[-1:] * 2)
