"""libFuzzer under ASan and UBSan, from seeds that are made here. A failure names the file that causes it."""

import io
import json
import re
import struct

import numpy as np
import onnx
import pytest
from PIL import Image
from support import ROOT, build, model, run

import ferrule

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def engines():
    for graph in (
        """(float[N] x) => (float[K] y, float[K] z) <int64[1] at = {0}> {
            a = zoo.Increment(x)  b = zoo.Take(a, at)  y = zoo.Positives(b)  z = zoo.Increment(y) }""",
        """(float[A, B] x) => (float[A, 2] y, int64[3] i, double[8] e) <int64 three = {3}> {
            y = zoo.RowStats(x)  i = zoo.Iota(three)  e = zoo.Echo<reals = [1.0, 2.0]>() }""",
        """(float[1, N, 4] boxes, float[1, 2, N] scores) => (int64[K, 3] kept) <int64 most = {5}, float iou = {0.5}> {
            kept = NonMaxSuppression(boxes, scores, most, iou) }""",
        """(uint8[1, H, W, 3] image, float[1, 2, 2, 2] grid, float[R, 4] rois, int64[R] of)
            => (float[1, 3, 2, 2] sampled, float[R, 3, 2, 2] pooled) {
            planes = ferrule.Letterbox<height = 4, width = 4>(image)  sampled = GridSample(planes, grid)
            pooled = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(planes, rois, of) }""",
        """(float[2, 1, 3, 2] w, float[1, 4, 6] rows, float[2, 3, 2, 2] grid) => (float[2, 3, 3] y)
            <int64[4] shape = {2, 3, 2, 2}> {
            y = ferrule.WeightedGridSample<channels_last = 1>(w, rows, shape, grid) }""",
        "(float[N] x) => (seq(float[N]) y, string[N] z) { y = SequenceConstruct(x)  z = Cast<to = 8>(x) }",
        "(float[N] x) => (float[N] y, float[K] z) { t = zoo.Increment(x)  y = Neg(t)  z = zoo.Positives(y) }",
    ):
        yield bytes(build(graph))
    deform = "(float[1, 2, 3, 3] x, float[1, 8, 2, 2] at) => (float[1, 2, 2, 2] y) { y = DeformConv(x, w, at, b) }"
    yield bytes(build(model(deform, opset=19, w=weights(2, 2, 2, 2), b=weights(2))))
    plain = """(float[1, 1, 4, 4] x) => (float[1, 2] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        t = Transpose<perm = [0, 1, 3, 2]>(p)  f = Flatten(t)  g = Gemm(f, m, b)  s = Add(g, b)  y = Softmax(s) }"""
    yield bytes(build(model(plain, w=weights(1, 1, 3, 3), m=weights(4, 2), b=weights(2)), target="c"))
    yield bytes(build("(float[N] x) => (float[N] y) { y = zoo.Picky(x) }", target=["opencl", "host"]))


def expressions():
    yield RANDOM.bytes(200)
    stored = [(0, 0, 0, 0, 3), (1, 0, 1, 0, 7), (5, 1, 0, 0, 0), (10, 2, 0, 0, 0), (16, 3, 1, 0, 0)]
    yield b"".join(struct.pack("<4iq", *formula) for formula in stored)


def target_configs():
    yield from (b"host", b"cpu://", b"nvidia/h100", b"llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+v8.2a -num-cores 4")
    yield b'{"tag": "arm/cortex-m4", "ram_bytes": 1e3, "fast-math": true} // mine'
    yield b'{"kind": "cuda", "arch": "sm_90a", "host": {"kind": "llvm", "mattr": ["+avx2"], "host": "c"}}'
    yield b"\n" + json.dumps({"a/a-b": {"tag": "c"}, "d": {"kind": "opencl", "host": "a/b"}}).encode()


def tensor_files():
    def saved(save):
        save(file := io.BytesIO())
        return file.getvalue()

    for array in np.float32(1), weights(2, 3).T.astype(">f8"), np.zeros((2, 0, 3), bool), np.arange(5, dtype="u2"):
        yield saved(lambda file, array=array: np.save(file, array))
        yield onnx.numpy_helper.from_array(array.astype(array.dtype.name)).SerializeToString()
    yield onnx.helper.make_tensor("t", onnx.TensorProto.INT8, [2], [-1, 2]).SerializeToString()
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.fromarray(RANDOM.integers(0, 256, (5, 9, 3), np.uint8))
    for kind, mode in ("PNG", "RGBA"), ("PNG", "P"), ("JPEG", "L"), ("JPEG", "RGB"), ("JPEG", "CMYK"):
        options = {"format": kind, "exif": exif, "progressive": mode == "RGB"}
        yield saved(lambda file, mode=mode, options=options: photo.convert(mode).save(file, **options))


def uris():
    return (uri.encode() for uri in [*ferrule.devices(), "cuda://*", "a+b.c://0-1"])


SEEDS = {
    "engine": engines,
    "expressions": expressions,
    "target_config": target_configs,
    "tensor_file": tensor_files,
    "uri": uris,
}
SHORT_RUNS = {"engine": 3000, "expressions": 3000, "target_config": 300, "tensor_file": 5000, "uri": 500}


def fuzz(target, folder, limit):
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(SEEDS[target]()):
        (corpus / str(number)).write_bytes(seed)
    # An altered size may ask for anything. Here more than 32 MiB is not granted, which keeps each run short.
    options = {"ASAN_OPTIONS": "max_allocation_size_mb=32", "OCL_ICD_VENDORS": str(corpus), "VK_DRIVER_FILES": "none"}
    flags = (
        "-seed=1",
        "-len_control=100",
        "-mutate_depth=3",
        "-timeout=120",
        "-print_final_stats=1",
        f"-artifact_prefix={folder}/",
        limit,
    )
    # A direct child starts with this process's peak memory, which libFuzzer would take for its own.
    fuzzer = "timeout", "900", ROOT / "build/asan/bin/ferrule_fuzzer"
    report = run(*fuzzer, f"--target={target}", corpus, *flags, env=options, errors="replace")
    assert int(re.search(r"new_units_added: +(\d+)", report.stderr)[1]) > 0, "the fuzzer sees no coverage"


@pytest.mark.parametrize("target", SEEDS)
def test_a_short_run_finds_nothing(target, tmp_path):
    fuzz(target, tmp_path, f"-runs={SHORT_RUNS[target]}")


@pytest.mark.long
@pytest.mark.parametrize("target", SEEDS)
def test_a_long_run_finds_nothing(target, tmp_path):
    fuzz(target, tmp_path, f"-max_total_time={300 if target == 'engine' else 30}")
