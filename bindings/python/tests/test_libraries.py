import ctypes
import json
import subprocess
import sys

import numpy as np
import pytest
import tosac
from numpy.testing import assert_allclose
from support import ROOT, SHAPES, TRIANGLE, floats, model, python

CLASSIFY = "import sys, numpy, tosac; print(tosac.load(sys.argv[1])(numpy.load(sys.argv[2])).argmax())"
SAMPLE = ROOT / "models/shapes/triangle.npy"


def libraries(folder):
    return json.loads((folder / "manifest.json").read_text())["build"]["libraries"]


def test_zig_builds_where_the_system_has_no_compiler(empty_cache):
    assert python(CLASSIFY, SHAPES, SAMPLE, PATH="", CC="") == "2"


def test_without_any_compiler_the_message_names_the_extra(empty_cache):
    script = """
        import sys
        sys.modules["ziglang"] = None
        import tosac
        try:
            tosac.load(sys.argv[1])
        except tosac.ResourceError as refusal:
            print(refusal)
    """
    assert "pip install 'tosac[toolchain]'" in python(script, SHAPES, PATH="", CC="")


def test_a_folder_with_a_library_needs_no_compiler_and_no_cache(tmp_path):
    folder = tosac.compile(SHAPES, tmp_path / "net", library=True)
    assert python(CLASSIFY, folder, SAMPLE, CC="/no/compiler", TOSAC_CACHE_DIR="/dev/null/cache") == "2"


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    triples = [f"{own}-{system}" for own in ("x86_64", "aarch64") for system in ("linux", "windows", "macos")]
    return tosac.compile(SHAPES, tmp_path_factory.mktemp("everywhere") / "net", library=triples, name="net")


def test_one_folder_has_libraries_for_six_systems(everywhere):
    found = {triple: (everywhere / file).read_bytes() for triple, file in libraries(everywhere).items()}
    marks = {"linux": b"\x7fELF", "windows": b"MZ", "macos": b"\xcf\xfa\xed\xfe"}
    assert len(set(found.values())) == 6
    for triple, content in found.items():
        assert content.startswith(marks[triple.split("-")[1]]) and b"tosac_net_open" in content, triple
    assert python(CLASSIFY, everywhere, SAMPLE, CC="/no/compiler") == "2"


@pytest.mark.parametrize(
    ("architecture", "processor"), [("aarch64", "cortex-a53"), ("aarch64", "cortex-a76"), ("x86_64", "core2duo")]
)
def test_a_cross_built_library_runs_under_qemu(everywhere, tmp_path, architecture, processor):
    triple = f"{architecture}-linux-gnu"
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", triple, "-I", everywhere / "shared"]
    subprocess.run([*zig, ROOT / "examples/library/classify.c", "-o", tmp_path / "classify"], check=True)
    TRIANGLE.tofile(tmp_path / "input.bin")
    root = f"/usr/{triple}" if architecture == "aarch64" else "/"
    qemu = [f"qemu-{architecture}", "-cpu", processor, "-L", root, tmp_path / "classify"]
    files = [everywhere / libraries(everywhere)[triple], everywhere / "weights.bin", tmp_path / "input.bin"]
    scores = subprocess.check_output([*qemu, *files], text=True).split()[1:]
    assert_allclose(list(map(float, scores)), tosac.load(SHAPES)(TRIANGLE)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"library": "riscv64-linux"}, "choose x86_64 or aarch64"),
        ({"library": "aarch64-linux", "cpu": "x86-64-v3"}, "no processor that aarch64-linux-gnu runs on"),
        ({"library": True, "cpu": "cortex-m4"}, "microcontroller"),
        ({"library": True, "target": "vulkan", "gpu": "baseline"}, "only a folder of C"),
    ],
)
def test_a_library_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(tosac.Error, match=message):
        tosac.compile(SHAPES, tmp_path / "net", **options)
    assert not list(tmp_path.iterdir())


def test_the_interface_is_called_without_a_header(tmp_path):
    graph = "g (float[n, 2] x) => (int64[2, k] at) <float[2] w = {1, 0}> { y = Mul(x, w) at = NonZero(y) }"
    folder = tosac.compile(model(graph), tmp_path / "net", library=True)
    library, net, other = (
        ctypes.CDLL(folder / next(iter(libraries(folder).values()))),
        ctypes.c_void_p(),
        ctypes.c_void_p(),
    )
    text, longs = ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64)

    def call(function, result, *arguments):
        getattr(library, f"tosac_net_{function}").restype = result
        return getattr(library, f"tosac_net_{function}")(*arguments)

    def set_input(handle, x, shape):
        extents = (ctypes.c_int64 * len(shape))(*shape)
        return call("set_input", text, handle, 0, x.tobytes(), ctypes.c_int64(x.nbytes), extents, len(shape))

    assert b"weights are not those" in call("open", text, bytes(folder / "manifest.json"), 1, ctypes.byref(net))
    assert call("open", text, bytes(folder / "weights.bin"), 2, ctypes.byref(net)) is None
    assert call("share", text, net, 1, ctypes.byref(other)) is None
    assert [call(own, text, net, 0) for own in ("input_name", "input_type", "output_type")] == [b"x", b"f32", b"i64"]
    assert call("input_shape", longs, net, 0)[:2] == [-1, 2] and call("input_name", text, net, 1) is None
    assert b"not been set" in call("run", text, net) and b"length" in set_input(net, floats(3, 2), [4, 2])
    assert set_input(net, floats(2, 3), [2, 3]) is None and b'axis 1 of input "x"' in call("run", text, net)
    for handle, rows in [(net, 3), (other, 5), (net, 100_000), (net, 0)]:
        assert (
            set_input(handle, np.ones((rows, 2), np.float32), [rows, 2]) is None and call("run", text, handle) is None
        )
        assert call("output_shape", longs, handle, 0)[:2] == [2, rows]
        assert call("output_bytes", ctypes.c_int64, handle, 0) == 16 * rows
        assert call("output_data", longs, handle, 0)[: 2 * rows] == [*range(rows), *[0] * rows]
    call("close", None, other)
    call("close", None, net)
