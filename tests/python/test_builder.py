import re
import shutil

import numpy as np
import onnx
import pytest
from support import PLAIN, PLAIN_V2, ZOO, build, floats, model, steps_in

import ferrule

ADD_BIAS = "(float[N] x) => (float[N] y) { y = c.AddBias(x) }"


def y_of(engine, *x):
    return engine.run({"x": floats(*x)})["y"].tolist()


def test_a_model_may_be_a_path_bytes_or_a_message(tmp_path):
    proto = model(ADD_BIAS)
    onnx.save(proto, tmp_path / "modèle 1.onnx")
    sources = proto, proto.SerializeToString(), tmp_path / "modèle 1.onnx", str(tmp_path / "modèle 1.onnx")
    assert len({bytes(ferrule.build(source, plugins=PLAIN)) for source in sources}) == 1


def test_on_the_cpu_a_mixed_model_is_one_session():
    (step,) = steps_in(
        build("(float[N] x) => (float[N] y) { a = c.AddBias(x) b = Shrink(a) c = c.AddBias(b) y = Elu(c) }")
    )
    assert (step["kind"], len(step["nodes"]), step["delegated_ops"]) == ("delegate", 2, {"Elu": 1, "Shrink": 1})


def test_a_device_engine_is_cut_only_where_it_must_be_and_says_so(device, capfd):
    engine = build(
        """(float[N] x) => (float[N] y) {
            a = c.AddBias(x)  late = Abs(x)  b = Neg(a)  other = c.AddBias(a)  y = Sum(b, late, other) }""",
        target=device,
    )
    assert y_of(engine, -3) == [4]
    kinds = [step["kind"] for step in steps_in(engine) if step["kind"] not in ("copy", "share")]
    assert kinds == (["delegate"] if device == "cpu://" else ["operator", "operator", "delegate"])
    assert ("stay on the CPU: 1 Abs, 1 Neg, 1 Sum" in capfd.readouterr().err) == (device != "cpu://")


def test_a_sequence_that_would_cross_devices_keeps_the_model_on_the_cpu(device):
    graph = """(float[N] x) => (float[M] y) {
        one = SequenceConstruct(x)  a = Neg(x)  b = c.AddBias(a)  two = SequenceInsert(one, b)
        y = ConcatFromSequence<axis = 0>(two) }"""
    assert y_of(build(graph, target=device), 5) == [5, -4]


def test_operators_run_inside_if_and_loop(device):
    engine = build(
        """(float[1] x, int64 n, bool flag) => (float[1] y) <float[2] weights = {1, 2}, bool go = {1}> {
        start = c.AddBias(x)
        y = Loop(n, go, start) <body = body (int64 i, bool more, float[1] last) => (bool again, float[1] next) {
            again = Identity(more)
            next = If(flag) <then_branch = yes () => (float[1] a) { a = zoo.AddSum(last, weights) },
                             else_branch = no () => (float[1] b) { b = zoo.AddSum(last, start) }>
        }> }""",
        target=device,
    )
    assert engine.run({"x": [9], "n": 4, "flag": True})["y"] == 22
    assert engine.run({"x": [9], "n": 4, "flag": False})["y"] == 50


def test_local_functions_are_inlined_unless_a_plugin_implements_them():
    functions = """<domain: "local", opset_import: ["c": 1]> Twice (a) => (c) { b = c.AddBias(a)  c = c.AddBias(b) }
        <domain: "c", opset_import: ["": 17]> AddBias (a) => (b) { b = Neg(a) }"""
    proto = model("(float[N] x) => (float[N] y) { t = c.AddBias(x)  y = local.Twice(t) }", functions=functions)
    assert y_of(build(proto, fallback=False), 5) == [8]
    assert y_of(build(proto, plugins=[]), 5) == [-5]


def test_a_functions_attributes_keep_their_defaults_through_nested_calls():
    functions = """<domain: "local", opset_import: ["c": 1]>
        Inner <z: float = 5.0> (a) => (b) { b = c.AddBias<bias: float = @z>(a) }
        <domain: "local", opset_import: ["local": 1]>
        Outer <w> (a) => (b) { b = local.Inner<z: float = @w>(a) }"""
    graph = "(float[N] x) => (float[N] y) { s = local.Inner(x)  t = local.Outer(s)  y = local.Outer<w = 100.0>(t) }"
    assert y_of(build(model(graph, functions=functions)), 0) == [110]


def test_constant_nodes_unsorted_nodes_and_dead_ones_need_no_delegate():
    graph = """(float[N] x) => (float[N] y, bool prepared) {
        y, prepared = zoo.AddSum(t, k)  dead = local.Unknown(x)
        t = c.AddBias(x)  k = Constant<value_floats = [2.0, 3.0]>() }"""
    outputs = build(graph, fallback=False).run({"x": [0]})
    assert (outputs["y"], outputs["prepared"]) == (6, True)


@pytest.mark.parametrize("tail", ["y = c.AddBias(t)", "y = Neg(t)"])
def test_constant_inputs_are_prepared_at_load(tail):
    graph = f"(float[N] x, float[2] w) => (float[N] y, bool prepared) {{ t, prepared = zoo.AddSum(x, w)  {tail} }}"
    assert not build(graph).run({"x": [0], "w": [1, 2]})["prepared"]
    engine = build(model(graph, w=floats(1, 2)))
    assert list(engine.inputs) == ["x"], "an initializer is a constant, even where it is listed as an input"
    assert ferrule.load(bytes(engine), plugins=[PLAIN, ZOO]).run({"x": [0]})["prepared"]


def test_fields_of_every_type_survive_saving():
    attributes = 'integer = -9007199254740992, real = 2, text = "\\"%", integers = 4, reals = float[2] {0.25, 8}'
    proto = model(f"() => (double[N] y, double[M] defaults) {{ y = zoo.Echo<{attributes}>() defaults = zoo.Echo() }}")
    outputs = ferrule.load(bytes(build(proto)), plugins=ZOO).run({})
    assert outputs["y"].tolist() == [-(2**53), 2, ord('"'), ord("%"), 4, 0.25, 8]
    assert outputs["defaults"].tolist() == [7, 0.5, 97, 98, 1, 2]


def test_the_opset_or_an_attribute_picks_the_version():
    proto = model(ADD_BIAS)
    assert y_of(build(proto, plugins=[PLAIN, PLAIN_V2]), 0) == [1]
    proto.opset_import[1].version = 5
    assert y_of(build(proto, plugins=[PLAIN, PLAIN_V2]), 0) == [201]
    named = '(float[N] x) => (float[N] y) { y = AddBias<plugin_version = "2", plugin_namespace = "c">(x) }'
    assert y_of(build(named, plugins=[PLAIN, PLAIN_V2]), 0) == [201]


def test_an_operator_follows_a_node_whose_type_and_rank_onnx_cannot_infer(device):
    graph = "(float[A, B] x) => (float[A, B] y) { g = com.microsoft.Gelu(x)  t = c.AddBias(g)  y = Neg(t) }"
    assert y_of(build(graph, target=device), [0, 100]) == [[-1, -101]]


def test_an_input_of_no_declared_rank_takes_any(device):
    proto = model(ADD_BIAS)
    for info in proto.graph.input[0], proto.graph.output[0]:
        info.type.tensor_type.ClearField("shape")
    engine = ferrule.load(bytes(build(proto, target=device)), plugins=PLAIN, allow_code=True)
    for shape in (2, 3), (), (4,), (2, 3):
        np.testing.assert_array_equal(engine.run({"x": np.zeros(shape, np.float32)})["y"], np.ones(shape), strict=False)
    assert engine.inputs["x"].shape is None


def test_stale_shapes_in_a_model_are_forgiven():
    proto = model("(float[3] x) => (float[3] y) { t = Neg(x)  y = c.AddBias(t) }")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [7]))
    assert y_of(build(proto), 1, 2, 3) == [0, -1, -2]


def test_a_batch_that_was_made_dynamic_after_the_export_runs(device):
    proto = model("(float[N] x) => (float[1] y) { t = c.AddBias(x)  y = Neg(t) }")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [1]))
    engine = build(proto, target=device)
    assert (y_of(engine, 1, 2, 3), engine.outputs["y"].shape) == ([-2, -3, -4], (None,))


def test_an_opset_that_is_too_new_is_named_with_the_remedy():
    with pytest.raises(ferrule.InvalidModelError, match=r"opset is too new.* opset 28.\n  export the model"):
        build(model("(float[N] x) => (float[N] y) { y = Neg(x) }", opset=99))


def test_an_operators_error_is_the_same_inside_the_delegate():
    engine = build("(float[N] x, int64[1] at) => (float[1] y) { t = zoo.Take(x, at)  y = Neg(t) }")
    with pytest.raises(ferrule.InvalidArgumentError, match=r'^node "t" \(zoo::Take\): index 4 is out of range$'):
        engine.run({"x": [1], "at": [4]})


def test_the_fastest_tactic_is_chosen_at_the_typical_shape():
    graph = "(float[N] x) => (float[N] y) { y = zoo.Racer(x) }"
    assert y_of(build(graph), 0) == [0], "with no shape to time it at, the default"
    engine = build(graph, shapes={"x": ([1], [4], [8])})
    assert y_of(ferrule.load(bytes(engine), plugins=ZOO), 0) == [1]
    assert ferrule.op("zoo::Racer", plugins=ZOO, tactic="fast")(floats(0)) == 1


def test_the_fastest_tactic_is_remembered_for_the_same_node_and_library(tmp_path, monkeypatch):
    def choice(size, plugin=ZOO):
        graph = f"(float[{size}] x) => (float[{size}] y) {{ t = zoo.Racer(x)  y = zoo.Racer(t) }}"
        return y_of(build(graph, plugins=plugin), *range(size))[0]

    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))
    assert choice(2) == 1
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_text(entry.read_text().removesuffix("fast") + "slow")
    assert (choice(2), choice(3), choice(2, shutil.copy(ZOO, tmp_path))) == (0, 1, 1)
    entry.write_text("damaged")
    assert choice(2) == 1
    monkeypatch.setenv("FERRULE_CACHE", "/dev/null/cache")
    assert choice(2) == 1


def test_a_long_build_says_what_it_is_doing(capfd):
    nodes = "".join(f" t{i + 1} = Pad(r{i}, one)  r{i + 1} = zoo.Racer(t{i + 1})" for i in range(30))
    build(f"(float[1] r0) => (float[N] r30) <int64[2] one = {{0, 1}}> {{ {nodes} }}")
    assert re.search(r"after \d+ s: choosing tactics for \S+, \d+ of 60\n", capfd.readouterr().err)


def test_nodes_that_the_delegate_would_fold_or_merge_cost_nothing():
    graph = """(float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y)
        <float[1, 1, 1, 2] g = {0, 0}, float[1, 1, 1, 2] h = {0, 0}, float[1, 1, 1, 1] k = {3}> {
        a = Neg(x)  b = Neg(x)  first = GridSample(a, g)  again = GridSample(b, h)
        other = GridSample<mode = "nearest">(b, h)
        shape = Shape(x)  ones = Expand(k, shape)  fixed = GridSample(ones, g)  y = Sum(first, again, other, fixed) }"""
    engine = build(graph)
    assert [node["name"] for node in steps_in(engine)[0]["nodes"]] == ["first", "other"]
    assert y_of(engine, [[[1, 2], [3, 6]]]) == [[[[-3 - 3 - 1 + 3]]]]


def test_shapes_bound_the_inputs():
    engine = build(ADD_BIAS, shapes={"x": ((2,), (3,), (4,))})
    assert engine.inputs == {"x": ("float32", (None,))}
    with pytest.raises(
        ferrule.InvalidArgumentError, match=r"has the shape \[5\], but the engine was built for \[2\] to \[4\]"
    ):
        y_of(engine, 1, 2, 3, 4, 5)
    assert build(ADD_BIAS, shapes={"x": (6,)}).outputs["y"].shape == (6,)


def test_a_result_that_the_delegate_folded_into_a_constant_is_the_callers():
    engine = build(
        "(float[N] x) => (float[2] y, float[N] same) <float[2] k = {1, 2}> { y = Neg(k)  same = Identity(x) }"
    )
    x = floats(5)
    for result in engine.run({"x": x}).values():
        result[:] = 0
    assert (y_of(engine, 0), x) == ([-1, -2], 5)


def test_a_standard_node_that_the_operator_refuses_goes_to_the_delegate():
    graph = """(float[1, N, 4] b, float[1, 1, N] s) => (int64[K, 3] y) <int64 most = {1}> {
        g = com.microsoft.Gelu(s)  y = NonMaxSuppression(b, g, most) }"""
    assert build(graph).run({"b": np.ones((1, 2, 4), np.float32), "s": floats([[1, 2]])})["y"].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("graph", "options", "error", "message"),
    [
        (
            ADD_BIAS,
            {"plugins": []},
            ferrule.NotFoundError,
            'node "y" needs c::AddBias, which is not registered\n.*--plugin',
        ),
        ("y = zoo.addbias(x)", {}, ferrule.NotFoundError, r"registered now: c::AddBias version 1 \(libplain.so\)"),
        ("y = Shrink(x)", {"fallback": False}, ferrule.NotFoundError, "has no operator.*\n.*fallback is off"),
        ("y = com.microsoft.QuickGelu(x)", {"fallback": False}, ferrule.NotFoundError, "registered\n  fallback is off"),
        (
            "t = com.microsoft.QuickGelu(x) y = GridSample(t, t)",
            {"fallback": False},
            ferrule.NotFoundError,
            'model: node "t" needs com.microsoft::QuickGelu.*\n  fallback is off',
        ),
        ("() => (float y) { y = RandomNormal<shape = [1]>() }", {"shapes": {"x": (1,)}}, ferrule.Error, "are none$"),
        ("y = c.AddBias<bais = 1.0>(x)", {}, ferrule.InvalidModelError, 'no field "bais"; its fields are bias'),
        ("t = Cast<to = 6>(x) y = c.AddBias(t)", {}, ferrule.InvalidModelError, r"\(x\) must be float32, but is int32"),
        ("h = Cast<to = 10>(x) g = com.microsoft.Gelu(h) y = c.AddBias(g)", {}, ferrule.Error, "taken for float32"),
        ("y = c.AddBias(x, x)", {}, ferrule.InvalidModelError, "takes 1 inputs, but is given 2"),
        ("y, z = c.AddBias(x)", {}, ferrule.InvalidModelError, "has 1 outputs, but the node lists 2"),
        ("y = zoo.Take(x)", {}, ferrule.InvalidModelError, r"input 1 \(indices\) is missing"),
        ("y = Neg(ghost)", {}, ferrule.InvalidModelError, 'reads tensor "ghost", which nothing defines'),
        ("t = Neg(y) y = Neg(t)", {}, ferrule.InvalidModelError, "cycle"),
        ("y = Neg(x) y = Abs(x)", {}, ferrule.InvalidModelError, '"y" is defined twice'),
        ("y = Add(x)", {}, ferrule.InvalidModelError, "delegate onnxruntime: .*Add"),
        (
            "(float[N] x) => (int32[N] y) { y = c.AddBias(x) }",
            {},
            ferrule.InvalidModelError,
            "as int32, but it is float32",
        ),
        ("(float[1, 2] x) => (float[1, 2] y) { y = zoo.PtxOnly(x) }", {}, ferrule.Error, "has no tactic for cpu://"),
        (ADD_BIAS, {"target": "cuda://77"}, ferrule.DeviceError, 'no device "cuda://77".* has cpu://'),
        (ADD_BIAS, {"shapes": {"z": (1,)}}, ferrule.InvalidArgumentError, 'no input; the inputs are "x"'),
        (ADD_BIAS, {"shapes": {"x": (1, 2)}}, ferrule.InvalidArgumentError, r"is \[\?\], so it cannot be \[1, 2\]"),
        (ADD_BIAS, {"shapes": {"x": ([3], [2], [1])}}, ferrule.InvalidArgumentError, "in that order"),
        (ADD_BIAS, {"plugins": [__file__]}, ferrule.PluginError, "not a shared library"),
        ("y = Shrink(x)", {"onnxruntime": PLAIN}, ferrule.Error, "is not ONNX Runtime"),
    ],
)
def test_a_bad_build_names_its_cause(graph, options, error, message):
    with pytest.raises(error, match=message):
        build(graph if graph.startswith("(") else f"(float[N] x) => (float[N] y) {{ {graph} }}", **options)


@pytest.mark.parametrize("contents", [b"", b"hello, world", b"\x89PNG\r\n", model(ADD_BIAS).SerializeToString()[:40]])
def test_what_is_no_model_is_refused(contents):
    with pytest.raises(ferrule.InvalidModelError, match="no ONNX model"):
        ferrule.build(contents)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        *((place, f"failed in {place}") for place in ("setUp", "prepare", "define", "run", "task")),
        ("division", r"8 / \(x.shape\[0\] - 3\) divides by zero"),
        ("overflow", r"x.shape\[0\] \* 9223372036854775807 overflows"),
        ("negative", r"1 - x.shape\[0\] is -2, and the least is 0"),
        ("null", "null or foreign expression"),
        ("size", "must be a whole dimension"),
        ("block", "impossible launch parameter"),
    ],
)
@pytest.mark.parametrize("tail", ["y = c.AddBias(t)", "y = Neg(t)"])
def test_a_plugins_failure_names_its_node(mistake, message, tail):
    graph = f'(float[N] x) => (float[M] y) {{ t = zoo.Faulty<mistake = "{mistake}">(x)  {tail} }}'
    with pytest.raises(ferrule.Error, match=rf'node "t" \(zoo::Faulty\).*{message}'):
        y_of(build(graph), 1, 2, 3)


def test_a_size_past_its_bound_is_an_error():
    with pytest.raises(ferrule.PluginError, match="reported the size 3 for output y, whose bound is 2"):
        ferrule.op("zoo::Positives", plugins=ZOO, lie=1)(floats(1, 1))
