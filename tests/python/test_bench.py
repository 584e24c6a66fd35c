import itertools
import json

import numpy as np
import onnx
import pytest
from support import PLAIN, ZOO, floats, model, run


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[N] x) => (float[N] y) { t = c.AddBias(x)  y = Shrink(t) }"), "m.onnx")


def bench(*arguments, status=0):
    return run("ferrule", "bench", *arguments, "--plugin", PLAIN, "--plugin", ZOO, status=status)


def report(*arguments):
    return json.loads(bench(*arguments, "--runs", 7, "--json").stdout)


def test_it_reports_percentiles_and_the_operators_inside_a_part():
    timed = report("m.onnx", "--shape", "x=300", "--trace", "trace.json")
    assert (timed["device"], timed["runs"]) == ("cpu://", 7)
    assert timed["inputs"] == [{"name": "x", "type": "float32", "shape": [300]}]
    latency = timed["latency_ms"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] == latency["max"]
    assert timed["runs_per_second"] == pytest.approx(1000 / latency["mean"])
    part, node = timed["steps"]
    assert (part["kind"], node["kind"], node["inside"]) == ("delegate", "operator", part["name"])
    assert (node["name"], node["tactic"], node["calls"]) == ('node "t" (c::AddBias)', "loop", 1)

    with open("trace.json") as file:
        events = [event for event in json.load(file)["traceEvents"] if event["ph"] == "X"]
    assert [event["cat"] for event in events] == ["run", "delegate", "operator"] * timed["profiled_runs"]
    for outer, inner in itertools.pairwise(events[:3]):
        assert outer["ts"] <= inner["ts"] < inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


def test_an_operator_in_a_loop_is_counted():
    graph = """(float[2] x) => (float[2] y) <int64 count = {5}, bool go = {1}> {
        y = Loop(count, go, x) <body = body (int64 i, bool on, float[2] a) => (bool again, float[2] b) {
            again = Identity(on)  b = c.AddBias(a) }> }"""
    onnx.save(model(graph), "loop.onnx")
    assert [step["calls"] for step in report("loop.onnx")["steps"]] == [1, 5]


def test_it_shows_each_transfer():
    transport = "--transport", PLAIN.with_name("libexample_device.so")
    onnx.save(model("(float[N] x) => (float[N] y) { t = zoo.Increment(x)  y = Neg(t) }"), "m.onnx")
    steps = report("m.onnx", "--shape", "x=10", "--device", "example://0", *transport)["steps"]
    assert [(step["kind"], step["device"], step.get("bytes")) for step in steps] == [
        ("transfer", "example://0", 40),
        ("operator", "example://0", None),
        ("transfer", "cpu://", 40),
        ("delegate", "cpu://", None),
    ]


def test_inputs_are_files_or_made_at_the_given_or_typical_shape():
    run("ferrule", "build", "m.onnx", "-o", "m.fer", "--plugin", PLAIN, "--shape", "x=1,6,9")
    assert "x: float32 [?], from [1] to [9], typically [6]" in run("ferrule", "inspect", "m.fer").stdout
    np.save("x.npy", floats(1, 2))
    for arguments, count in ((), 6), (("--shape", "x=8"), 8), (("--input", "x=x.npy"), 2):
        assert report("m.fer", *arguments)["inputs"][0]["shape"] == [count]
    done = bench("m.onnx", "--seconds", 0)
    assert "is timed at [1]" in done.stderr
    for text in "5 runs on cpu://", "p99", 'node "t" (c::AddBias), tactic loop, on cpu://':
        assert text in done.stdout
    for arguments, status, message in [
        (("--shape", "x=10"), 1, "built for [1] to [9]"),
        (("--shape", "z=1"), 1, 'no input "z"'),
        (("--shape", "x=2", "--input", "x=x.npy"), 1, "both a file and a shape"),
        (("--trace", "m.fer"), 1, "would overwrite"),
        (("--runs", 0), 2, "--runs"),
        (("--seconds", "nan"), 2, "--seconds"),
    ]:
        assert message in bench("m.fer", *arguments, status=status).stderr
