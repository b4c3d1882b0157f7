import copy
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tosac
from numpy.testing import assert_allclose, assert_array_equal
from support import BATCHES, CASES, DIFFERENCE, NOISE, ROOT, SHAPES, TOTAL, TRIANGLE, floats, model, python


def test_a_model_is_called_by_position_or_by_name_at_any_size():
    net = tosac.load(DIFFERENCE)
    for rows in (0, 1, 1000):
        a, b = floats(2, rows, 2)
        for difference, total in (net(a, b), net(a, b=b), net(b=b, a=a), net.run({"b": b, "a": a}).values()):
            assert_array_equal(difference, a - b, strict=True)
            assert_array_equal(total, a + b, strict=True)
    assert (net.inputs[0].name, net.inputs[0].dtype, net.inputs[0].shape) == ("a", np.float32, ("n", 2))
    assert list(net.run({"a": a, "b": b})) == [port.name for port in net.outputs] == ["d", "s"]


def test_both_formats_load_from_paths_and_bytes():
    tflite = ROOT / "models/shapes/model.tflite"
    expected = tosac.load(SHAPES)(TRIANGLE)
    assert expected.argmax() == 2
    assert_array_equal(tosac.load(bytearray(SHAPES.read_bytes()))(TRIANGLE), expected)
    for source in (str(tflite), tflite.read_bytes()):
        net = tosac.load(source)
        assert_allclose(net(TRIANGLE.reshape(net.inputs[0].shape)), expected, atol=1e-5)


def test_the_axes_that_a_tflite_file_leaves_open_take_any_size():
    net = tosac.load(CASES / "tflite/open_shapes/model.tflite")
    assert [net(floats(batch, 5, 6, 2))[2].shape for batch in (1, 4)] == [(1, 3), (4, 3)]


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_layout_of_an_input_gives_the_same_result():
    net, a = tosac.load(DIFFERENCE), floats(6, 2)
    misaligned = np.frombuffer(b"x" + a.tobytes(), np.float32, offset=1).reshape(a.shape)
    strided = np.repeat(a, 2, axis=0)[::2]
    layouts = [np.asfortranarray(a), a[::-1].copy()[::-1], strided, misaligned, a.astype(">f4"), a.tolist()]
    for own in [*layouts, Foreign(a), Foreign(strided)]:
        assert_array_equal(net(own, np.broadcast_to(np.float32(1), a.shape))[0], a - 1)


def test_results_are_the_callers_own():
    net, a = tosac.load(DIFFERENCE), floats(300, 2)
    first = net(a, a)[1]
    net(-a, -a)
    del net
    first += 1
    assert_array_equal(first, 2 * a + 1)


def test_outputs_may_have_sizes_from_data_or_no_axes():
    graph = (
        "g (float[n] x) => (int64[1, k] at, float sum, float[n] x) { at = NonZero(x) sum = ReduceSum<keepdims=0>(x) }"
    )
    at, total, same = tosac.load(model(graph))([0, 2, 0, 3])
    assert (at.tolist(), total.shape, total, same.tolist()) == ([[1, 3]], (), 5, [0, 2, 0, 3])


def test_narrow_types_are_those_of_ml_dtypes():
    graph = "g (int4[3] a, bfloat16[3] b) => (float[3] x, int4[3] y) { x = Cast<to=1>(a) y = Cast<to=22>(b) }"
    x, y = tosac.load(model(graph))(np.array([-8, -1, 7], ml_dtypes.int4), np.array([-3, 0, 5], ml_dtypes.bfloat16))
    assert (x.tolist(), y.dtype, y.tolist()) == ([-8, -1, 7], ml_dtypes.int4, [-3, 0, 5])


@pytest.mark.parametrize(
    ("by_position", "by_name", "message"),
    [
        ([floats(1, 2)], {}, 'input "b" is missing'),
        ([floats(1, 2)] * 3, {}, "got 3 in all"),
        ([floats(1, 2)], {"a": floats(1, 2)}, "by position and by name"),
        ([floats(1, 2)], {"c": floats(1, 2)}, 'no input "c"'),
        ([floats(1, 2), np.zeros((1, 2))], {}, 'input "b" must be float32, but is float64'),
        ([floats(1, 2), floats(1, 3)], {}, r"must be f32\[.*, 2\], but is f32\[1, 3\]"),
        ([floats(1, 2), None], {}, "but is NoneType"),
        ([floats(1, 2), [[1], [2, 3]]], {}, "cannot be read as an array"),
        ([floats(2, 2), floats(3, 2)], {}, "Sub"),
    ],
)
def test_a_bad_call_names_its_cause(by_position, by_name, message):
    with pytest.raises(tosac.InputError, match=message):
        tosac.load(DIFFERENCE)(*by_position, **by_name)


def test_numbers_become_integers_only_if_they_stay_the_same():
    net = tosac.load(model("g (uint8[n] x) => (uint8[n] y) { y = Identity(x) }"))
    assert net([1, 255]).tolist() == [1, 255]
    for numbers in ([0.5], [256], [-1], ["1"]):
        with pytest.raises(tosac.InputError, match="must be uint8"):
            net(numbers)


def test_state_carries_over_until_a_reset_and_a_copy_has_its_own():
    net = tosac.load(TOTAL, state={"present": "past"})
    assert [net([1, 2]).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert copy.copy(net)([5, 5]).tolist() == [5, 5]
    assert net([1, 2]).tolist() == [3, 6]
    net.reset()
    with ThreadPoolExecutor(4) as threads:
        assert sorted(own[0] for own in threads.map(net, [[1, 1]] * 200)) == list(range(1, 201))


def test_a_seed_decides_the_random_numbers():
    def draws(net):
        return [net(floats(4)).tolist() for _ in range(2)]

    first, second = draws(seeded := tosac.load(NOISE, seed=7))
    assert first != second and draws(tosac.load(NOISE))[0] != first
    seeded.set_seed(7)
    assert draws(seeded) == [first, second]


def test_calls_from_several_threads_give_their_own_results():
    net = tosac.load(BATCHES)
    inputs = [floats(rows, 3, 16, 16) for rows in range(1, 40)]
    with ThreadPoolExecutor(8) as threads:
        for got, own in zip(list(threads.map(net, inputs * 5)), inputs * 5):
            assert_array_equal(got, net(own))


def test_a_call_releases_the_gil():
    # It ends only when this thread has written to its input.
    graph = """g (bool[1] flag) => (int64 turns) <int64 zero = {0}, int64 one = {1}, bool yes = {1}> {
        turns = Loop("", yes, zero) <body = b (int64 i, bool c, int64 n) => (bool more, int64 next) {
            at = Min(n, zero) more = Gather(flag, at) next = Add(n, one) }> }"""
    script = """
        import sys, threading, time, numpy, tosac
        net, flag = tosac.load(bytes.fromhex(sys.argv[1])), numpy.array([True])
        call = threading.Thread(target=net, args=[flag])
        call.start()
        time.sleep(0.1)
        print(call.is_alive())
        flag[0] = False
        call.join()
    """
    assert python(script, model(graph).hex()) == "True"


def test_a_thread_with_a_tiny_stack_can_compile_and_call(empty_cache):
    chain = " ".join(f"t{at + 1} = {('Abs', 'Neg')[at % 2]}(t{at})" for at in range(3000))
    deep = model(f"g (float[n] t0) => (float[n] t3000) {{ {chain} }}")
    results = []
    usual = threading.stack_size(64 << 10)
    thread = threading.Thread(target=lambda: results.extend([tosac.load(deep)([2]), tosac.load(SHAPES)(TRIANGLE)]))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert results[0] == -2 and results[1].argmax() == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_goes_on_with_the_model():
    net, batch = tosac.load(BATCHES, threads=3), floats(64, 3, 16, 16)
    expected = net(batch)
    time.sleep(0.05)
    if (child := os.fork()) == 0:
        is_right = all(np.array_equal(net(batch), expected) for _ in range(20))
        del net
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_thousand_loads_leave_nothing_behind():
    script = """
        import os, sys, numpy, tosac
        def held():
            pages = int(open("/proc/self/statm").read().split()[1])
            return numpy.array([pages, *(len(os.listdir(f"/proc/self/{own}")) for own in ("fd", "task", "map_files"))])
        for turn in range(1100):
            tosac.load(sys.argv[1], threads=2)(numpy.load(sys.argv[2]))
            before = held() if turn == 100 else None if turn < 100 else before
        print(*held() - before)
    """
    pages, *others = map(int, python(script, SHAPES, ROOT / "models/shapes/triangle.npy").split())
    assert pages < 128 and max(others) <= 0
