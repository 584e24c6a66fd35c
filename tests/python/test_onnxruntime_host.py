"""Ferrule's operators inside PyPI's ONNX Runtime."""

import concurrent.futures
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from support import BUILD, PLAIN, PLAIN_V2, ZOO, by_onnxruntime, floats, model, run

import ferrule

HOSTED = BUILD / "lib/tests/libhosted.so"
RANDOM = np.random.default_rng(0)
VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
needs_newest = pytest.mark.skipif(VERSION < (1, 32), reason="it needs ONNX Runtime 1.32")


def parse(graph, opset=17, **constants):
    proto = model(graph, opset, **constants)
    proto.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in ("test.hosted", "ferrule.portable"))
    return proto


def open_with(options, proto):
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        (parse(proto) if isinstance(proto, str) else proto).SerializeToString(), options
    )


def session(proto, plugins=(PLAIN, ZOO, HOSTED), **settings):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ferrule.onnxruntime.library(plugins, **settings))
    return open_with(options, proto)


def uniform(*shape, low=0, high=1, dtype=np.float32):
    return RANDOM.uniform(low, high, shape).astype(dtype)


def test_a_plugin_runs_between_the_runtimes_own_nodes():
    hosted = session("(float[N] x) => (float[N] y) { a = Neg(x) b = c.AddBias<bias=2.5>(a) y = Abs(b) }")
    assert hosted.run(None, {"x": floats(1, 2, 5)})[0].tolist() == [1.5, 0.5, 2.5]
    assert hosted.run(None, {"x": floats()})[0].shape == (0,)


def test_the_standard_operators_need_no_plugin():
    graph = "(uint8[1,2,4,3] x) => (float[1,3,4,4] y) { y = ferrule.Letterbox<height=4, width=4, scale=1.0>(x) }"
    (y,) = session(graph, plugins=None).run(None, {"x": np.full((1, 2, 4, 3), 9, np.uint8)})
    assert y[0, 0, :, 0].tolist() == [114, 9, 9, 114]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("", [7, 0.5, 97, 98, 1, 2]),
        ('<integer=-3, real=0.25, text="c", integers=[4], reals=[1.5, 2.5]>', [-3, 0.25, 99, 4, 1.5, 2.5]),
        ('<real=2, text="", integers=9, reals=[3, 4]>', [7, 2, 9, 3, 4]),
        ("<integers: ints=[], reals=float[2]{5, 6}>", [7, 0.5, 97, 98, 5, 6]),
    ],
)
def test_attributes_become_fields(attributes, expected):
    assert session(f"() => (double[N] y) {{ y = zoo.Echo{attributes}() }}").run(None, {})[0].tolist() == expected


@pytest.mark.parametrize("first", ["float", "float16"])
@pytest.mark.parametrize("last", ["int32", "int64"])
def test_output_types_follow_the_inputs_past_a_skipped_one(first, last):
    graph = f"""({first}[2] a, {last}[1,1,1,3] b) => ({last}[1,1,1,3] c, {first}[2] d) {{
        p, q = test.hosted.Swap(a, "", b) c = Neg(p) d = Identity(q) }}"""
    a, b = np.array([1, 2], first.replace("float", "float32", first == "float")), np.array([[[[3, 4, 5]]]], last)
    c, d = session(graph).run(None, {"a": a, "b": b})
    np.testing.assert_array_equal(c, -b, strict=True)
    np.testing.assert_array_equal(d, a, strict=True)


@needs_newest
def test_a_node_may_skip_outputs_and_list_any_number_of_inputs():
    graph = """(float[1] a, float[1] b, int32[1,1,1,1] i) => (float[3] y) {
        "", q = test.hosted.Swap(b, a, i) y = test.hosted.Firsts(a, q, a) }"""
    inputs = {"a": floats(1), "b": floats(2), "i": np.zeros((1, 1, 1, 1), np.int32)}
    assert session(graph).run(None, inputs)[0].tolist() == [1, 2, 1]


def test_sizes_may_depend_on_data_and_on_scalars():
    hosted = session(
        """(float[N] x, int64 n) => (float[A] y, float[B] z, int64[C] i) {
        p = zoo.Positives(x) y = Neg(p) m = Neg(x) q = zoo.Positives(m) z = Neg(q) i = zoo.Iota(n) }"""
    )
    for x, n in (floats(1, -2, 3), 2), (floats(-1, -2, -3), 0):
        y, z, i = hosted.run(None, {"x": x, "n": np.array(n)})
        assert (y.tolist(), z.tolist(), i.tolist()) == ([*-x[x > 0]], [*x[x < 0]], [*range(n)])


def test_an_output_that_aliases_an_input_leaves_it_unchanged():
    x = floats(1, 2)
    (y,) = session("(float[2] x) => (float[2] y) { y = zoo.Increment<times=3>(x) }").run(None, {"x": x})
    assert (x.tolist(), y.tolist()) == ([1, 2], [4, 5])


def test_initializers_are_prepared():
    graph = "(float[1] x) => (float[1] y, bool p) { y, p = zoo.AddSum(x, w) }"
    y, was_prepared = session(parse(graph, w=floats(1, 2))).run(None, {"x": floats(4)})
    assert (y.tolist(), was_prepared) == ([7], True)


def shapes_inferred(dims):
    proto = parse(f"(float{dims} x) => (uint8 a, uint8 b, int64 w) {{ a, b, w = test.hosted.Formulas<step=4>(x) }}")
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")
    return [output.shape for output in session(proto).get_outputs()]


@needs_newest
def test_shapes_are_inferred():
    assert shapes_inferred("[7,9]") == [[7, 4, 5], [7, 8], []]
    a, b, _ = shapes_inferred("[rows,9]")
    assert a[0] == "rows"
    assert len({*a, *b}) == 5


def test_an_input_of_unknown_rank_is_not_taken_for_a_scalar():
    graph = "(float[6] x, int64[K] s) => (int64[K] y) { r = Reshape(x, s) b = c.AddBias(r) y = Shape(b) }"
    assert session(graph).run(None, {"x": uniform(6), "s": np.array([2, 3])})[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('y = c.AddBias<bias="one">(x)', 'c::AddBias: field "bias" must be of type float'),
        ("y = zoo.Faulty(x)", 'zoo::Faulty: field "mistake" is required'),
        ('y = c.AddBias<plugin_version="5">(x)', "c::AddBias version 5, which is not registered"),
        ('y = zoo.Faulty<mistake="task">(x)', "zoo::Faulty: failed in task"),
        ("i = Constant<value_ints=[5]>() y = zoo.Take(x, i)", "index 5 is out of range"),
        ("d = Cast<to=11>(x) y = c.AddBias(d)", r"input 0 \(x\) must be float32, but is float64"),
        ("y = ferrule.portable.Square(x)", "not a registered function/op"),
    ],
)
def test_failures_name_their_cause(node, message):
    with pytest.raises(Exception, match=message):
        session(f"(float[1] x) => (float[N] y) {{ {node} }}").run(None, {"x": floats(1)})


def test_a_node_chooses_among_versions_and_none_is_guessed():
    graph = "(float[1] x) => (float[1] y) {{ y = c.AddBias{}(x) }}".format
    for version, expected in ('"1"', 1), (2, 201):
        hosted = session(graph(f"<plugin_version={version}>"), [PLAIN, PLAIN_V2])
        assert hosted.run(None, {"x": floats(0)})[0] == expected
    with pytest.raises(Exception, match="give the node the attribute plugin_version"):
        session(graph(""), [PLAIN, PLAIN_V2])


def test_each_path_keeps_its_own_plugins_in_any_process():
    paths = [ferrule.onnxruntime.library(plugins) for plugins in (PLAIN, [BUILD / "lib/tests/libplain_rebuilt.so"])]
    script = """
import sys, numpy, onnxruntime
for path in sys.argv[2:]:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(path)
    session = onnxruntime.InferenceSession(bytes.fromhex(sys.argv[1]), options)
    del options
    print(session.run(None, {"x": numpy.zeros(1, "f")})[0][0])
"""
    proto = parse("(float[1] x) => (float[1] y) { y = c.AddBias(x) }").SerializeToString().hex()
    assert run(sys.executable, "-c", script, proto, *paths).stdout.split() == ["1.0", "101.0"]


def test_other_languages_name_plugins_in_the_sessions_settings():
    def options_with(**settings):
        options = onnxruntime.SessionOptions()
        for key, value in settings.items():
            options.add_session_config_entry(f"ferrule.{key}", value)
        options.register_custom_ops_library(str(BUILD / "lib/libferrule_custom_ops.so"))
        return options

    graph = "(float[1] x) => (float[1] y) { a = c.AddBias(x) y = zoo.Increment(a) }"
    assert open_with(options_with(plugins=f"{PLAIN}:{ZOO}"), graph).run(None, {"x": floats(1)})[0] == 3
    with pytest.raises(Exception, match=r"absent\.so"):
        options_with(plugins="absent.so")
    with pytest.raises(Exception, match="must be 0 or 1, not yes"):
        options_with(replace_standard="yes")
    with pytest.raises(ferrule.Error, match=r"absent\.so"):
        ferrule.onnxruntime.library(["absent.so"])


def test_one_session_serves_several_threads():
    hosted = session("(float[N] x) => (float[M] y) { a = zoo.Increment(x) y = zoo.Positives(a) }")
    inputs = [uniform(1000 + i, low=-3) for i in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(inputs, pool.map(lambda x: hosted.run(None, {"x": x}), inputs), strict=True):
            np.testing.assert_array_equal(y, (x + 1)[x + 1 > 0])


def standard_node(name, opset, inputs, output_type, **attributes):
    helper = onnx.helper
    described = [
        helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for i, each in enumerate(inputs)
        if each is not None
    ]
    names = ["" if each is None else f"x{i}" for i, each in enumerate(inputs)]
    output = helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(np.dtype(output_type)), None)
    graph = helper.make_graph([helper.make_node(name, names, ["y"], **attributes)], name, described, [output])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return proto, {name: each for name, each in zip(names, inputs, strict=True) if name}


@pytest.mark.parametrize("opset", [10, 11, 21])
@pytest.mark.parametrize("threshold", [None, floats(0.3)])
def test_a_replaced_nms_agrees_with_the_runtimes_own(opset, threshold):
    inputs = [uniform(2, 50, 4), uniform(2, 3, 50), np.array([9]), None, threshold]
    proto, feeds = standard_node("NonMaxSuppression", opset, inputs, np.int64)
    np.testing.assert_array_equal(session(proto, replace_standard=True).run(None, feeds), by_onnxruntime(proto, feeds))


def test_standard_operators_are_replaced_only_on_request():
    inputs = [uniform(1, 5, 4), uniform(1, 1, 5), np.array([9]), floats(2)]
    proto, feeds = standard_node("NonMaxSuppression", 11, inputs, np.int64)
    ours = "iou_threshold must be from 0 to 1"
    with pytest.raises(Exception, match=ours):
        session(proto, None, replace_standard=True).run(None, feeds)
    with pytest.raises(Exception, match="iou_threshold") as raised:
        session(proto, None).run(None, feeds)
    assert ours not in str(raised.value)


def test_onnxruntime_may_be_imported_first():
    script = """
import onnxruntime, sys, ferrule
onnxruntime.SessionOptions().register_custom_ops_library(ferrule.onnxruntime.library(sys.argv[2]))
print(ferrule.build(bytes.fromhex(sys.argv[1]), plugins=sys.argv[2]).run({"x": [1.0]})["y"])
"""
    proto = parse("(float[1] x) => (float[1] y) { y = zoo.Increment(x) }").SerializeToString().hex()
    assert run(sys.executable, "-c", script, proto, ZOO).stdout == "[2.]\n"


def check_replaced(name, opset, inputs, **attributes):
    """Where ONNX Runtime runs the node by itself, it must with the replacement too. Gives whether it does."""
    proto, feeds = standard_node(name, opset, inputs, inputs[0].dtype, **attributes)
    try:
        (expected,) = by_onnxruntime(proto, feeds)
    except Exception as error:
        assert "NOT_IMPLEMENTED" in str(error)  # noqa: PT017
        return False
    (actual,) = session(proto, replace_standard=True).run(None, feeds)
    tolerance = {"float16": 2e-2, "float32": 1e-4, "float64": 0}[expected.dtype.name]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
    return True


FLOATS = [np.float32, np.float16, np.float64]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_replaced_roi_align_keeps_each_opsets_meaning(dtype, mode):
    rois = np.sort(uniform(5, 2, 2, high=8, dtype=dtype), 1).reshape(5, 4)
    inputs = [uniform(2, 3, 8, 9, dtype=dtype), rois, np.array([0, 1, 1, 0, 1])]
    ran = [check_replaced("RoiAlign", opset, inputs, mode=mode, output_width=3) for opset in (10, 15, 16, 21, 22)]
    assert any(ran)


@pytest.mark.parametrize("dtype", FLOATS)
@needs_newest
def test_a_replaced_deform_conv_takes_each_type(dtype):
    x, weight, offset, mask = (
        uniform(*s, dtype=dtype) for s in ((1, 4, 6, 7), (2, 2, 2, 2), (1, 8, 3, 7), (1, 4, 3, 7))
    )
    for opset in 19, 22:
        assert check_replaced(
            "DeformConv", opset, [x, weight, offset, None, mask], group=2, strides=[2, 1], pads=[0, 1, 0, 0]
        )


@pytest.mark.parametrize("domain", ["", "TRT", "trt.plugins"])
@pytest.mark.parametrize("version", [{}, {"plugin_version": "2", "plugin_namespace": ""}])
def test_a_model_exported_for_tensorrt_runs(domain, version):
    inputs = [uniform(1, 2, 8, 9), floats(1, 2, 5, 7)[None], np.zeros(1, np.int64)]
    proto, feeds = standard_node("ROIAlign_TRT", 16, inputs, np.float32, output_height=2, mode=1, **version)
    proto.graph.node[0].domain = domain
    proto.opset_import.extend([onnx.helper.make_opsetid(domain, 1)] * bool(domain))
    expected = by_onnxruntime(*standard_node("RoiAlign", 16, inputs, np.float32, output_height=2))
    np.testing.assert_allclose(session(proto, None).run(None, feeds), expected, atol=1e-5)


def test_a_model_that_imports_no_standard_operators_still_loads():
    proto = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["ai.onnx.ml": 1]> test (float[1,2] x) => (float[1,2] y) {
        y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) }"""
    )
    assert session(proto, replace_standard=True).run(None, {"x": floats(2, 3)[None]})[0].tolist() == [[2, 4]]


def test_operators_run_inside_branches():
    graph = """(bool c, float[1] x) => (float[1] y) { y = If<
        then_branch = a () => (float[1] t) { t = c.AddBias(x) },
        else_branch = b () => (float[1] e) { e = zoo.Increment<times=5>(x) }>(c) }"""
    hosted = session(graph)
    assert [hosted.run(None, {"c": np.array(c), "x": floats(1)})[0] for c in (True, False)] == [2, 6]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_replaced_grid_sample_takes_each_opsets_names_and_ranks(dtype):
    def inputs(*plane):
        return [uniform(2, 3, *plane, dtype=dtype), uniform(2, *plane, len(plane), low=-1.2, high=1.2, dtype=dtype)]

    old = [(opset, {"mode": mode}) for opset in (16, 19) for mode in ("bilinear", "bicubic")]
    new = [(opset, {"mode": mode, "padding_mode": "border"}) for opset in (20, 22) for mode in ("linear", "cubic")]
    ran = [check_replaced("GridSample", opset, inputs(5, 6), **fields) for opset, fields in [(16, {}), *old, *new]]
    assert any(ran)
    assert check_replaced("GridSample", 20, inputs(3, 4, 5), align_corners=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_outputs_of_several_types_are_an_engines(dtype):
    boxes, scores = (
        np.sort(uniform(2, 30, 3, 2, 2, dtype=dtype), 3).reshape(2, 30, 3, 4),
        uniform(2, 30, 3, dtype=dtype),
    )
    real = "float" if dtype is np.float32 else "float16"
    proto = parse(
        f"""({real}[2,30,3,4] b, {real}[2,30,3] s) => (int32[2,1] n, {real}[2,9,4] k, {real}[2,9] v, int32[2,9] c) {{
        n, k, v, c = EfficientNMS_TRT<score_threshold=0.2, iou_threshold=0.5, max_output_boxes=9>(b, s) }}"""
    )
    inputs = {"b": boxes, "s": scores}
    for hosted, own in zip(session(proto).run(None, inputs), ferrule.build(proto).run(inputs).values(), strict=True):
        np.testing.assert_array_equal(hosted, own, strict=True)


def test_every_standard_operator_can_be_hosted():
    script = """
import ferrule, onnxruntime
onnxruntime.SessionOptions().register_custom_ops_library(ferrule.onnxruntime.library(replace_standard=True))
"""
    assert "cannot be found out" not in run(sys.executable, "-c", script).stderr


def test_a_field_may_choose_an_outputs_type():
    graph = """(uint8[1,H,W,3] x) => (float16[1,3,4,4] y) {
        p = ferrule.Letterbox<height=4, width=4, scale=0.5, output_type="float16">(x) y = Identity(p) }"""
    (y,) = session(graph).run(None, {"x": np.full((1, 2, 4, 3), 9, np.uint8)})
    np.testing.assert_array_equal(y[0, 0, :, 0], np.float16([57, 4.5, 4.5, 57]), strict=True)
