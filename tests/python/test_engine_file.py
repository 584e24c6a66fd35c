import os
import resource
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import PLAIN, PLAIN_V2, ZOO, build, floats, model, run, with_right_checksum

import ferrule

ADD_BIAS = "(float[N] x) => (float[N] y) { y = c.AddBias(x) }"


def test_a_missing_plugin_says_what_was_wanted_and_what_is_there(tmp_path):
    build(ADD_BIAS).save(tmp_path / "e.fer")
    with pytest.raises(ferrule.NotFoundError) as caught:
        ferrule.load(tmp_path / "e.fer", plugins=[PLAIN_V2])
    assert str(caught.value).splitlines() == [
        f'cannot load {tmp_path}/e.fer: node "y" needs c::AddBias version 1, which is not registered',
        "  it was built with libplain.so",
        "  registered now: c::AddBias version 2 (libplain_v2.so)",
        "  pass the library with --plugin (plugins=[...])",
    ]


def test_loading_never_looks_for_the_library_that_the_file_names(monkeypatch):
    engine = bytes(build(ADD_BIAS))
    monkeypatch.chdir(PLAIN.parent)
    with pytest.raises(ferrule.NotFoundError):
        ferrule.load(engine, allow_code=True)
    assert os.fsencode(PLAIN.parent) not in engine


@pytest.mark.parametrize("place", ["relative", "absolute", "memory"])
def test_loading_never_reads_weights_from_where_the_file_says(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    weights = np.ones(20000, np.float32)
    weights.tofile(tmp_path / "engine")
    location = {"relative": "engine", "absolute": str(tmp_path / "engine"), "memory": "*/_ORT_MEM_ADDR_/*"}[place]
    # An initializer that is small enough to stay in the ONNX is swapped for one of the same length that names a place.
    proto = model("(float[100] x) => (float[100] y) { y = Mean(x, w) }", w=weights[:100])
    engine = bytes(ferrule.build(proto))
    inline = proto.graph.initializer[0]
    original = inline.SerializeToString()
    inline.ClearField("raw_data")
    inline.data_location = inline.EXTERNAL
    inline.external_data.add(key="location", value=location)
    inline.external_data.add(key="offset", value=str(weights.ctypes.data if place == "memory" else 0))
    inline.external_data.add(key="length", value="400")
    while inline.ByteSize() < len(original):
        inline.doc_string += " "
    assert original in engine
    assert inline.ByteSize() == len(original)
    with pytest.raises(ferrule.Error, match="an address in memory" if place == "memory" else "delegate onnxruntime"):
        ferrule.load(with_right_checksum(engine.replace(original, inline.SerializeToString())))


def test_what_is_no_engine_or_is_damaged_is_refused(tmp_path):
    good = bytes(build(ADD_BIAS))
    for contents, message in [
        (b"", "no Ferrule engine"),
        (model(ADD_BIAS).SerializeToString(), "no Ferrule engine; an ONNX model must be built"),
        (good[:20], "cut short"),
        (good[:-1], f"has {len(good) - 1} bytes, and should have {len(good)}"),
        (good[:8] + b"\x07" + good[9:], "format version 7, and this Ferrule reads versions 1 to 2"),
        (good[:200] + bytes([good[200] ^ 1]) + good[201:], "checksum"),
    ]:
        (tmp_path / "e.fer").write_bytes(contents)
        with pytest.raises(ferrule.InvalidEngineError, match=message):
            ferrule.load(tmp_path / "e.fer", plugins=PLAIN)
    with pytest.raises(ferrule.FileError, match="not a regular file"):
        ferrule.load(tmp_path)
    with pytest.raises(ferrule.InvalidModelError, match="a Ferrule engine already"):
        ferrule.build(good)


def test_an_altered_engine_with_a_right_checksum_is_refused_or_runs():
    graph = """(float[N] x) => (float[K] y) <int64[1] at = {1}> {
        a = zoo.Increment(x)  b = zoo.Take(a, at)  y = zoo.Positives(b) }"""
    good = bytes(build(graph))
    assert with_right_checksum(good) == good
    outcomes = set()
    for at in range(64, len(good)):
        altered = bytearray(good)
        altered[at] ^= (1, 0x80, 0xFF, 4)[at % 7 % 4]
        try:
            outcomes.add(len(ferrule.load(with_right_checksum(altered), plugins=ZOO).run({"x": floats(1, 2)})))
        except ferrule.Error as error:
            outcomes.add(type(error))
    assert {1, ferrule.InvalidEngineError} <= outcomes


def test_names_that_are_not_utf8_pass_as_file_names_do():
    proto = model("(float[N] in_) => (float[N] out_) { out_ = c.AddBias(in_) }").SerializeToString()
    engine = build(proto.replace(b"in_", b"in\xe9").replace(b"out_", b"out\xff"))
    assert list(engine.inputs) == ["in\udce9"]
    assert engine.run({"in\udce9": [1]})["out\udcff"].tolist() == [2]
    with pytest.raises(ferrule.InvalidArgumentError, match="no input"):
        engine.run({"\ud800": [1]})


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    (tmp_path / "e.fer").write_text("earlier")
    engine = build(ADD_BIAS, embed_plugins=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ferrule.FileError, match="File too large"):
            engine.save(tmp_path / "e.fer")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("e.fer", "earlier")]


def test_saving_keeps_a_link_and_the_files_mode(tmp_path):
    (tmp_path / "real.fer").touch(mode=0o600)
    (tmp_path / "link.fer").symlink_to("real.fer")
    engine = build(ADD_BIAS)
    engine.save(tmp_path / "link.fer")
    assert (tmp_path / "real.fer").read_bytes() == bytes(engine)
    assert (tmp_path / "real.fer").stat().st_mode & 0o777 == 0o600


def test_a_cpu_engine_of_operators_opens_no_runtime_driver_or_framework(tmp_path):
    build(ADD_BIAS, embed_plugins=True).save(tmp_path / "e.fer")
    script = """import sys, ferrule
print([name for name in ("numpy", "onnx", "torch", "typing") if name in sys.modules])
print(ferrule.load(sys.argv[1], allow_code=True).run({"x": [1]})["y"])
mapped = open("/proc/self/maps").read()
print([name for name in ("libonnxruntime", "libprotobuf", "libOpenCL", "libcuda", "libvulkan") if name in mapped])
"""
    assert run(sys.executable, "-c", script, tmp_path / "e.fer").stdout.split() == ["[]", "[2.]", "[]"]


def test_another_onnxruntime_can_be_named():
    other = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*"))
    engine = bytes(build("(float[N] x) => (float[N] y) { t = c.AddBias(x)  y = Neg(t) }"))
    assert ferrule.load(engine, plugins=PLAIN, onnxruntime=other).run({"x": [1]})["y"] == -2
    assert str(other) in Path("/proc/self/maps").read_text()
