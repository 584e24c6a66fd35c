"""The delegate on ONNX Runtime's CUDA provider: the library in FERRULE_TEST_ONNXRUNTIME_GPU, or else a stand-in."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, PLAIN, ZOO, build, floats, steps_in

import ferrule

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

MIXED = """(float[N] x) => (float[N] y, float[M] some) {
    a = c.AddBias(x)  b = Neg(a)  some = zoo.Positives(b)  on_cpu = zoo.Racer(b)  y = Add(b, on_cpu) }"""


@pytest.fixture
def runtime():
    if "fake_cuda" in Path("/proc/self/maps").read_text():
        return BUILD / "lib/tests/libfake_gpu_runtime.so"
    return os.environ.get("FERRULE_TEST_ONNXRUNTIME_GPU") or pytest.skip("FERRULE_TEST_ONNXRUNTIME_GPU is not set")


def test_the_whole_model_is_one_session_on_the_gpu(device, runtime, capfd):
    engine = build(MIXED, target=device, onnxruntime=runtime)
    assert capfd.readouterr().err.endswith("these nodes stay on the CPU: 1 Racer\n")
    assert [(step["kind"], step["device"]) for step in steps_in(engine)] == [
        ("copy", device),
        ("delegate", device),
        *[("copy", "cpu://")] * 2,
    ]
    for x in floats(-4, 1, -2), floats(), floats(-3):
        result = engine.run({"x": x})
        assert (result["y"].tolist(), result["some"].tolist()) == ((-x - 1).tolist(), (-x - 1)[x < -1].tolist())


def test_tensors_on_the_gpu_are_used_in_place(device, runtime):
    context = build(
        "(float[2] x) => (float[2] y) { a = Neg(x)  y = c.AddBias(a) }", target=device, onnxruntime=runtime
    ).context()
    x, y = (ferrule.Tensor(floats(5, 7)).to(device, copy=True) for _ in "xy")
    context.run({"x": x}, outputs={"y": y})
    assert (y.numpy().tolist(), context.bytes_copied) == ([-4, -6], 0)
    assert context.run({"x": y})["y"].numpy().tolist() == [5, 7]


def test_a_scalar_stays_on_the_host(device, runtime):
    graph = """(float[1, 2, 4] b, float[1, 1, 2] s, int64[1] n) => (int64[K, 3] y) {
        most = Neg(n)  y = NonMaxSuppression(b, s, most) }"""
    inputs = {"b": floats([[0, 0, 1, 1], [2, 2, 3, 3]]), "s": floats([[0.1, 0.9]]), "n": np.array([-1])}
    assert build(graph, target=device, onnxruntime=runtime).run(inputs)["y"].tolist() == [[0, 0, 1]]


def test_a_kernels_fault_is_raised_by_its_run(device, runtime):
    graph = "(float[N] x, int64[M] at) => (float[M] y) { t = zoo.Take(x, at)  y = Neg(t) }"
    engine = build(graph, target=device, onnxruntime=runtime)
    with pytest.raises(ferrule.InvalidArgumentError, match="index 4 is out of range"):
        engine.run({"x": [1], "at": [4]})
    assert engine.run({"x": [1], "at": [0]})["y"] == -1


def test_an_engine_for_an_absent_gpu_needs_the_provider_where_it_is_loaded(device, runtime):
    engine = bytes(build(MIXED, target="cuda", onnxruntime=runtime))
    assert ferrule.load(engine, plugins=[PLAIN, ZOO], onnxruntime=runtime).run({"x": [2]})["y"] == -3
    with pytest.raises(ferrule.InvalidModelError, match="this ONNX Runtime has none\n  install onnxruntime-gpu"):
        ferrule.load(engine, plugins=[PLAIN, ZOO])


def test_without_the_provider_the_build_says_how_to_get_it(device, capfd):
    build(MIXED, target=device)
    assert "stay on the CPU: 1 Add, 1 Neg, 1 Racer\n  ONNX Runtime's CUDA provider" in capfd.readouterr().err
