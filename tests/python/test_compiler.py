"""The builder's passes. The right values are those of ONNX Runtime without its optimizations."""

import os
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from support import build, floats, model, run, steps_in

import ferrule

SEVEN_TENTHS = "float[4] scales = {1, 1, 0.7, 0.7}"  # ONNX's rule gives 69 pixels of 100, and there are 70.
HALVING = "MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"  # 4 of 5; there are 3.


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def agreeing(graph, inputs, opset=20, **options):
    """An engine, whose results and whose word on their sizes are right."""
    proto = model(graph, opset) if isinstance(graph, str) else graph
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain.log_severity_level = 4
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), plain).run(None, inputs)
    engine = ferrule.build(proto, **options)
    for (name, actual), wanted in zip(engine.run(inputs).items(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)
        assert all(
            size in (None, real) for size, real in zip(engine.outputs[name].shape or (), wanted.shape, strict=False)
        )
    return engine


@pytest.fixture
def listing(monkeypatch, capfd):
    """Builds a graph, and gives its nodes as they stand after a pass."""
    monkeypatch.setenv("FERRULE_PRINT_GRAPHS", "1")

    def after(step, graph, **options):
        capfd.readouterr()
        build(model(graph, 20), **options)
        text = re.search(rf"^after {step}:\n((?:  .*\n)*)", capfd.readouterr().err, re.MULTILINE)[1]
        return [line.strip() for line in text.splitlines()[1:-1]]

    return after


@pytest.mark.parametrize("before", ["Relu(x)", 'Einsum<equation = "abcd->abcd">(x)'])
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("node", "side"), [('Resize(t, "", scales)', 100), (f"{HALVING}(t)", 5)])
def test_a_size_that_onnx_misjudges_is_in_no_result(device, before, fixed, node, side):
    graph = f"""(float[1, 2, H, W] x) => (float[?, ?, ?, ?] r, int64[4] y, int64 n) <{SEVEN_TENTHS}>
        {{ t = {before}  r = {node}  y = Shape(r)  s = Neg(r)  n = Size(s) }}"""
    agreeing(graph, {"x": noise(1, 2, side, side)}, target=device, shapes={"x": (1, 2, side, side)} if fixed else None)


def test_the_delegate_is_told_no_size_that_its_rules_would_contradict():
    graph = """(float[1, 1, 4, 1] x, float[1, 1, 3, 3] w) => (float[?, ?, ?, ?] y) {
        t = AveragePool<ceil_mode = 1, kernel_shape = [3, 3], pads = [0, 1, 2, 1], strides = [2, 2]>(x)
        u = Conv<pads = [1, 1, 1, 1]>(t, w)  gate = Sigmoid(u)  gated = Mul(gate, u)
        v = Conv<pads = [1, 1, 1, 1]>(gated, w)  sum = Add(v, t)  y = Cos(sum)
    }"""
    agreeing(graph, {"x": noise(1, 1, 4, 1), "w": noise(1, 1, 3, 3)})


def test_fixed_shapes_do_not_make_an_old_if_invalid():
    graph = """(float[N, 4] x, bool c) => (float[?, ?] y) {
        y = If(c) <then_branch = d() => (float[] r) { r = Concat<axis = 0>(x, x) },
                   else_branch = e() => (float[] s) { s = Neg(x) }>
    }"""
    agreeing(graph, {"x": noise(3, 4), "c": np.array(True)}, opset=9, shapes={"x": (3, 4)})


def test_outputs_are_described_by_facts_alone():
    graph = f"""(float[N, 1, 100, 100] x) => (float[1, 1, 69, 69] y, float[3] z) <{SEVEN_TENTHS}>
        {{ y = Resize(x, "", scales)  z = Einsum<equation = "abcd->a">(x) }}"""
    outputs = agreeing(graph, {"x": noise(3, 1, 100, 100)}).outputs
    assert (outputs["y"].shape, outputs["z"].shape) == ((None, 1, 70, 70), (None,))


@pytest.mark.parametrize("stale", ["float[1, 2, 5, 5] n", "float[7] n", "seq(float[1, 2, 5, 5]) s"])
def test_a_stale_value_info_changes_nothing(device, stale):
    graph = f"""(float[N, 2, 5, 5] x, float[N, 3, 3, 2] g) => (float[N, 2, 3, 3] y, int64[R] dims)
        <int64 zero = {{0}}, {stale}>
        {{ s = SequenceConstruct(x)  n = SequenceAt(s, zero)  y = GridSample(n, g)  dims = Shape(n) }}"""
    engine = build(model(graph, 20), target=device)
    assert engine.run({"x": noise(2, 2, 5, 5), "g": noise(2, 3, 3, 2)})["dims"].tolist() == [2, 2, 5, 5]


def test_a_constant_may_have_a_value_info_without_a_shape():
    proto = model("(float[1, 1, 1, 2] g) => (float[1, 1, 1, 1] y) { y = GridSample(x, g) }", 20, x=noise(1, 1, 2, 2))
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("x", 1, None))
    agreeing(proto, {"g": noise(1, 1, 1, 2)})


FLATTEN = """(float[N, 2, 3] x) => (float[N, 6] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}> {
    dims = Shape(x)  n = Gather(dims, zero)  c = Gather(dims, one)  rest = Mul(c, three)
    flat = Concat<axis = 0>(n, rest)  r = Reshape(x, flat)  y = Relu(r) }"""


def test_fixed_shapes_fold_to_constants(listing):
    assert listing("infer", FLATTEN, shapes={"x": (4, 2, 3)}) == [
        "r: float32[4,6] = Reshape(x, $flat)",
        "y: float32[4,6] = Relu(r)",
    ]


def test_of_dynamic_shapes_the_fixed_sizes_fold_and_the_rest_run_early(listing, device):
    nodes = [re.sub(r"size\d+", "N", line) for line in listing("infer", FLATTEN)]
    assert nodes[1:4] == [
        "n: int64[1] {N} = Gather(dims, $zero) early",
        "flat: int64[2] {N,6} = Concat(n, $rest) early",
        "r: float32[N,6] = Reshape(x, flat)",
    ]
    context = build(model(FLATTEN), target=device, fallback=False).context()
    for count in 3, 1, 0, 3:
        x = noise(count, 2, 3)
        np.testing.assert_array_equal(context.run({"x": x})["y"], np.maximum(x, 0).reshape(count, 6), strict=True)


def test_a_model_is_built_as_written_on_request(listing, tmp_path):
    graph = """(float[2] x) => (float[2] y) <float[2] k = {1, 2}>
        { n = Neg(k)  a = Identity(x)  b = Add(a, n)  c = Add(a, n)  y = Mul(b, c) }"""
    assert listing("infer", graph) == ["b: float32[2] = Add(x, $n)", "y: float32[2] = Mul(b, b)"]
    assert len(listing("infer", graph, optimize=False)) == 5
    onnx.save(model(graph), tmp_path / "m.onnx")
    run("ferrule", "build", tmp_path / "m.onnx", "-o", tmp_path / "m.fer", "--no-optimize")
    engine = ferrule.load(tmp_path / "m.fer")
    assert steps_in(engine)[0]["delegated_ops"] == {"Add": 2, "Identity": 1, "Mul": 1, "Neg": 1}
    assert engine.run({"x": floats(4, 4)})["y"].tolist() == [9, 4]


def test_a_constant_that_would_swell_the_file_is_computed_in_each_run():
    graph = """(float[1] x) => (float[1000, 1000] y) <int64[2] dims = {1000, 1000}>
        { z = ConstantOfShape(dims)  y = Add(z, x) }"""
    assert len(bytes(agreeing(graph, {"x": floats(3)}, fallback=False))) < 500_000


def test_a_constant_node_that_fails_in_a_branch_not_taken_is_no_error():
    graph = """(bool flag) => (float[1] y) <float[1] k = {5}, int64[1] far = {9}> {
        y = If(flag) <then_branch = a () => (float[1] u) { u = Gather(k, far) },
                      else_branch = b () => (float[1] v) { v = Neg(k) }> }"""
    assert build(graph).run({"flag": False})["y"] == -5


@pytest.mark.parametrize("length", [2, 3])
def test_an_if_on_a_constant_becomes_its_branch(length):
    """The delegate would refuse a Range whose limit it had folded into a list of one number."""
    graph = f"""(float[{length}] x) => (float[?] y, int64[?] z)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}> {{
        size = Size(x)  is_pair = Equal(size, two)
        y, limit = If(is_pair) <
            then_branch = a () => (float[?] u, int64[1] n) {{ u = Neg(x)  n = Constant<value_ints = [4]>() }},
            else_branch = b () => (float[?] u, int64[1] n) {{ u = Identity(x)  n = Constant<value_ints = [5]>() }}>
        z = Range(zero, limit, one) }}"""
    x = noise(length)
    result = build(graph, fallback=False).run({"x": x})
    assert result["y"].tolist() == (-x if length == 2 else x).tolist()
    assert result["z"].tolist() == list(range(length + 2))


def test_random_numbers_are_neither_folded_nor_merged():
    graph = "() => (float[9] y) { a = RandomNormal<shape = [9]>()  b = RandomNormal<shape = [9]>()  y = Sub(a, b) }"
    assert np.any(build(graph).run({})["y"] != 0)


def test_bodies_may_give_their_values_the_same_names():
    graph = """(float[2] x, bool flag) => (float[2] y) { y = If(flag) <
        then_branch = a () => (float[2] r) { t = Neg(x)  r = Abs(t) },
        else_branch = b () => (float[2] r) { t = Relu(x)  r = Neg(t) }> }"""
    for flag in True, False:
        agreeing(graph, {"x": floats(-1, 2), "flag": np.array(flag)})


def test_an_optional_output_that_nothing_reads_is_dropped(listing):
    graph = (
        "(float[1, 1, 4, 4] x) => (float[1, 1, 2, 2] y) { y, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) }"
    )
    assert listing("import", graph) == ["y: ? = MaxPool(x)"]
    agreeing(graph, {"x": noise(1, 1, 4, 4)}, target="c")


def test_a_squeeze_without_axes_needs_no_delegate_where_the_sizes_are_facts():
    graph = "(float[1, 3, 1] x) => (float[3] y) { t = Squeeze(x)  y = Squeeze(t) }"
    agreeing(graph, {"x": noise(1, 3, 1)}, fallback=False)


STACKED = """(float[B, D, 5, 5] a, float[B, Q, 4, 2] g, float[?, ?, ?, ?] w, int64[4] flat) => (float[?, ?, ?] y)
    <int64[1] three = {3}, int64[1] last = {-1}> {
    s = GridSample(a, g)  u = Unsqueeze(s, three)  both = Concat<axis = 3>(u, u)  all = Reshape(both, flat)
    p = Mul(all, w)  y = ReduceSum<keepdims = 0>(p, last) }"""


@pytest.mark.parametrize(
    ("flat", "weights"),
    [
        ((1, 2, 3, 8), (1, 2, 3, 8)),
        ((0, 0, 0, -1), (1, 1, 3, 8)),
        ((1, 2, 6, 4), (1, 2, 1, 1)),
        ((2, 1, 3, 8), (1, 2, 1, 8)),
        ((1, 1, 1, 48), (1, 2, 3, 1)),
        ((1, 2, 3, 8), (5, 2, 3, 8)),
    ],
)
def test_a_replaced_pattern_keeps_its_meaning_at_every_shape(device, flat, weights):
    inputs = {"a": noise(1, 2, 5, 5), "g": noise(1, 3, 4, 2), "w": noise(*weights), "flat": np.array(flat)}
    engine = agreeing(STACKED, inputs, target=device)
    assert "ferrule::WeightedGridSample" in [node["op"] for step in steps_in(engine) for node in step["nodes"]]


def test_a_pattern_keeps_its_nodes_only_where_the_facts_leave_a_doubt(listing):
    def graph(dims):
        return f"""(float[1, 2, 5, 5] v, float[1, 3, 2, 2] g, float{dims} w) => (float[?, ?, ?] y)
            <int64[1] last = {{-1}}> {{ s = GridSample(v, g)  c = Concat<axis = -1>(s, s)
            p = Mul(c, w)  y = ReduceSum<keepdims = 0>(p, last) }}"""

    def types(dims):
        return [re.search(r"(\w+)\(", line)[1] for line in listing("patterns", graph(dims))]

    nodes = ["GridSample", "Concat", "Mul", "ReduceSum"]
    assert types("[1, 1, 3, 4]") == ["WeightedGridSample"]
    assert types("[N, 1, 3, 4]") == ["WeightedGridSample", *nodes]
    assert types("[6, 1, 3, 4]") == types("[4]") == nodes


def test_an_engine_has_one_set_of_threads_however_often_it_changes_sides(device):
    body = " ".join(f"n{i} = Mish(x{i})  x{i + 1} = GridSample(n{i}, g)" for i in range(10))
    graph = f"(float[1, 1, 4, 4] x0, float[1, 4, 4, 2] g) => (float[1, 1, 4, 4] x10) {{ {body} }}"
    inputs = {"x0": noise(1, 1, 4, 4), "g": noise(1, 4, 4, 2)}
    agreeing(graph, inputs, target=device)
    before = len(os.listdir("/proc/self/task"))
    engine = build(model(graph, 20), target=device, threads=8)
    engine.run(inputs)
    assert len(os.listdir("/proc/self/task")) - before <= 16
    assert [step["kind"] for step in steps_in(engine)].count("delegate") == 1
