"""Layouts, views and prepared weights, as a stranger's operator gets them."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import BUILD, PLAIN, build, floats, model, steps_in

import ferrule
import ferrule.onnxruntime

PLUGINS = [BUILD / "lib/tests/libregional.so", PLAIN]
IMAGES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
NUMBERS = floats(0, 1, 2).reshape(3, 1)


def on_images(body, **options):
    graph = f"(float[N, 3, P] x) => (float[N, C, P] y) <int64[2] halves = {{1, 2}}> {{ {body} }}"
    engine = build(graph, plugins=PLUGINS, **options)
    return engine.run({"x": IMAGES})["y"], [node["op"] for step in steps_in(engine) for node in step["nodes"]]


def conversions(ops):
    return sum(op.endswith("::Identity") for op in ops)


def test_layouts_are_converted_only_at_a_regions_borders():
    y, ops = on_images(
        "a = local.NumberChannels(x)  b = local.NumberChannels<follows = 1>(a)  y = local.NumberChannels(b)"
    )
    np.testing.assert_array_equal(y, IMAGES + 3 * NUMBERS + 300)
    assert conversions(ops) == 2


@pytest.mark.parametrize(("body", "options"), [("<follows = 1>", {}), ("", {"optimize": False})])
def test_nothing_is_converted_where_no_operator_gains(body, options):
    y, ops = on_images(f"y = local.NumberChannels{body}(x)", **options)
    np.testing.assert_array_equal(y, IMAGES + NUMBERS)
    assert conversions(ops) == 0


@pytest.mark.parametrize("between", ["c.AddBias(a)", "Shrink<lambd = 0.0, bias = -1.0>(a)"])
def test_an_operator_that_says_nothing_and_the_delegate_get_planar_tensors(between):
    y, ops = on_images(f"a = local.NumberChannels(x)  b = {between}  y = local.NumberChannels(b)")
    np.testing.assert_array_equal(y, IMAGES + 2 * NUMBERS + 201)
    assert conversions(ops) == 4


def test_channels_are_split_and_joined_in_place():
    body = """a = local.NumberChannels(x)  first, rest = Split<axis = 1>(a, halves)
        b = local.NumberChannels(rest)  c = local.NumberChannels(first)  y = Concat<axis = 1>(b, c, first)"""
    y, _ = on_images(body, fallback=False)
    first, rest = np.split(IMAGES + NUMBERS + 100, [1], axis=1)
    np.testing.assert_array_equal(y, np.concatenate([rest + NUMBERS[:2] + 100, first + 100, first], axis=1))


def test_an_input_that_is_read_later_is_not_overwritten():
    y, _ = on_images("a = local.NumberChannels(x)  b = local.NumberChannels(a)  y = Sub(b, a)", fallback=False)
    np.testing.assert_array_equal(y, np.broadcast_to(NUMBERS + 100, IMAGES.shape))


def test_a_view_takes_no_memory_and_follows_its_list():
    graph = "(float[N] x, int64[2] range) => (float[M] y) { part = local.Window(x, range)  y = c.AddBias(part) }"
    context = build(graph, plugins=PLUGINS).context()
    x = np.arange(100_000, dtype=np.float32)
    for start, end in (5, 90_000), (0, 3), (7, 7), (5, 90_000):
        np.testing.assert_array_equal(context.run({"x": x, "range": [start, end]})["y"], x[start:end] + 1)
    assert context.memory_bytes == 0
    with pytest.raises(ferrule.InvalidArgumentError, match="the range must be within x"):
        context.run({"x": x, "range": [0, 100_001]})


def test_a_view_that_is_an_output_is_a_copy():
    x = floats(1, 2, 3)
    y = ferrule.op("local::Window", plugins=PLUGINS)(x, [1, 3])
    y[0] = 7
    assert (y.tolist(), x.tolist()) == ([7, 3], [1, 2, 3])


def test_a_concat_of_operators_moves_nothing():
    body = "a = c.AddBias(x)  b = c.AddBias(a)  both = Concat<axis = 0>(a, b)  y = c.AddBias(both)"
    context = build(f"(float[1000] x) => (float[2000] y) {{ {body} }}", fallback=False).context()
    assert context.run({"x": np.zeros(1000, np.float32)})["y"].tolist() == [2] * 1000 + [3] * 1000
    assert context.memory_bytes == 8000


def test_a_reshaped_result_is_computed_in_the_callers_buffer():
    context = build("(float[10, 100] x) => (float[1, 1000] y) { t = c.AddBias(x)  y = Flatten<axis = 0>(t) }").context()
    assert context.run({"x": np.zeros((10, 100), np.float32)})["y"].tolist() == [[1] * 1000]
    assert context.memory_bytes == 0


def weighing(count, body="y = local.Weigh(x, w)"):
    weights = np.arange(count, dtype=np.float32)
    return model(f"(float[{count}] x) => (float[{count}] y) {{ {body} }}", w=weights), weights


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_a_rearranged_weight_is_held_once_and_can_still_be_saved(tmp_path):
    proto, weights = weighing(16 << 20)
    build(proto, plugins=PLUGINS).save(tmp_path / "first.fer")
    before = resident_bytes()
    engine = ferrule.load(tmp_path / "first.fer", plugins=PLUGINS)
    assert resident_bytes() - before < 1.3 * weights.nbytes
    engine.save(tmp_path / "again.fer")
    assert resident_bytes() - before < 1.3 * weights.nbytes
    assert (tmp_path / "again.fer").read_bytes() == (tmp_path / "first.fer").read_bytes()
    for each in engine, pickle.loads(pickle.dumps(engine)):
        np.testing.assert_array_equal(each.run({"x": np.ones_like(weights)})["y"], weights)


@pytest.mark.parametrize("reader", ["Add(t, w)", "local.Weigh(t, w)"])
def test_a_weight_stays_for_its_other_readers(reader):
    proto, weights = weighing(1 << 16, f"t = local.Weigh(x, w)  y = {reader}")
    engine = ferrule.load(bytes(build(proto, plugins=PLUGINS)), plugins=PLUGINS)
    expected = weights + weights if reader.startswith("Add") else weights * weights
    np.testing.assert_array_equal(engine.run({"x": np.ones_like(weights)})["y"], expected)


def test_a_weight_that_is_not_restored_is_never_saved(tmp_path):
    engine = build(weighing(1 << 16, "y = local.Weigh<forgets = 1>(x, w)")[0], plugins=PLUGINS)
    with pytest.raises(ferrule.PluginError, match="did not restore a constant"):
        engine.save(tmp_path / "e.fer")
    assert not (tmp_path / "e.fer").exists()


def test_a_host_runs_an_operator_by_its_declared_schema():
    proto, weights = weighing(4)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ferrule.onnxruntime.library(PLUGINS[0]))
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    np.testing.assert_array_equal(session.run(None, {"x": floats(2, 2, 2, 2)})[0], 2 * weights)
