"""Writes the engines that every later release must open, which tests/python/test_frozen.py runs.

    CXX=/usr/bin/g++ ./dev exec python tests/engines/write.py tests/engines/VERSION

Run it on x86-64, once for each version of the format, with a compiler that puts no folder's name into what it links.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from support import ROOT, ZOO, build, model

PLUGIN_NODES = """(float[N] x) => (float[N] y, double[8] fields) <float[2] w = {10, 20}> {
    t = zoo.Increment<times = 2>(x)  y, prepared = zoo.AddSum(t, w)
    fields = zoo.Echo<integer = -3, real = 0.25, text = "a", integers = [4, 5, 6], reals = [1.5, 2.5]>() }"""
DELEGATED = """(float[N] x) => (float[N] y, float total) {
    t = Neg(x)  u = zoo.Increment(t)  y = Abs(u)  scaled = Mul(w, y)  total = ReduceSum<keepdims = 0>(scaled) }"""
DATA_DEPENDENT = """(float[1, N, 4] boxes, float[1, 1, N] scores) => (int64[K, 3] kept)
    <int64 most = {10}, float iou = {0.5}> { kept = NonMaxSuppression(boxes, scores, most, iou) }"""
STANDARD = """(uint8[1, 2, 2, 3] image)
    => (float[1, 3, 1, 1] sampled, float[1, 3, 1, 1] pooled, float[1, 1, 1, 1] convolved)
    <float[1, 1, 1, 2] centre = {0, 0}, float[1, 4] whole = {0, 0, 2, 2}, int64[1] first = {0}> {
    planes = ferrule.Letterbox<height = 2, width = 2>(image)
    sampled = GridSample(planes, centre)
    pooled = RoiAlign<sampling_ratio = 2>(planes, whole, first)
    convolved = DeformConv(planes, ones, still) }"""
ROW_STATS = "(float[N, 3] x) => (float[N, 2] y) { y = zoo.RowStats(x) }"
ADD_BIAS = "(float[N] x) => (float[N] y) { y = c.AddBias<bias = 5.0>(x) }"
FREESTANDING = "(float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, -4}> { t = MatMul(x, w)  y = Relu(t) }"


def write(folder: Path, scratch: Path) -> None:
    for name in "plain.c", "plain.kernel":
        shutil.copy(ROOT / "tests/plugins" / name, scratch)
    subprocess.run(["ferrule", "compile", scratch, "-o", scratch / "libplain.so", "--flag=-s"], check=True)
    ones, still = np.ones((1, 3, 2, 2), np.float32), np.zeros((1, 8, 1, 1), np.float32)
    engines = {
        "plugin_nodes": build(PLUGIN_NODES, shapes={"x": ((1,), (2,), (4,))}),
        "delegated": build(model(DELEGATED, w=np.ones((16384, 1), np.float32))),
        "data_dependent": build(DATA_DEPENDENT, target="cpu"),
        "standard_operators": build(model(STANDARD, opset=19, ones=ones, still=still), target="cpu", fallback=False),
        "several_targets": build(ADD_BIAS, target=["nvidia/h100", "opencl", "cpu"]),
        "embedded_kernels": build(ROW_STATS, target=["x86-64/v2", "opencl"], plugins=ZOO),
        "embedded_library": build(ADD_BIAS, plugins=scratch / "libplain.so", embed_plugins=True),
        "freestanding": build(FREESTANDING, target="c"),
    }
    folder.mkdir()
    for name, engine in engines.items():
        engine.save(folder / f"{name}.fer")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(sys.argv[1]), Path(temporary))
