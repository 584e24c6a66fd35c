import shutil

import numpy as np
import pytest
from support import BUILD, ROOT, by_onnxruntime, model, steps_in

import ferrule
from ferrule import define as d

PATTERNED = BUILD / "lib/tests/libpatterned.so"


@pytest.fixture
def declaring(tmp_path, monkeypatch):
    """A library reads its patterns once, so this gives a new copy of it."""

    def library(patterns):
        monkeypatch.setenv("TEST_PATTERNS", patterns)
        return shutil.copy(PATTERNED, tmp_path)

    return library


def replaced(body, plugin=PATTERNED, kind="float", size=2, opset=17, **options):
    """How many nodes the operator has in the engine, whose result must be ONNX Runtime's."""
    constants = f"{kind} two = {{2}}, {kind}[1] five = {{5}}, {kind}[2] both = {{2, 5}}, {kind}[1, 1] deep = {{2}}"
    proto = model(f"({kind}[{size}] x) => ({kind}[] y) <{constants}, bool yes = {{1}}> {{ {body} }}", opset)
    inputs = {"x": np.arange(size, dtype={"float": "float32"}.get(kind, kind)) + 3}
    engine = ferrule.build(proto, plugins=plugin, **options)
    np.testing.assert_array_equal(engine.run(inputs)["y"], by_onnxruntime(proto, inputs)[0], strict=True)
    return sum(not node["op"].startswith("ferrule.portable") for step in steps_in(engine) for node in step["nodes"])


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("t = Mul(x, two)  y = Add(t, five)", 1),
        ("t = Mul(five, x)  y = Add(two, t)", 1),
        ("k = Identity(two)  t = Mul(x, k)  u = Add(t, five)  v = Mul(u, five)  w = Add(v, two)  y = Neg(w)", 2),
        (
            """y = If(yes) <then_branch = a () => (float[2] u) {
                                k = Constant<value_float = 7.0>() t = Mul(x, k) u = Add(t, five) },
                            else_branch = b () => (float[2] v) { v = Neg(x) }>""",
            1,
        ),
        ("t = Mul(x, both)  y = Add(t, five)", 0),
        ("t = Mul(x, deep)  y = Add(t, five)", 0),
        ("t = Mul(x, x)  y = Add(t, five)", 0),
        ("t = Mul(x, two)  y = Sub(t, five)", 0),
        ("t = Mul(x, two)  u = Add(t, five)  y = Div(u, t)", 0),
    ],
)
def test_a_pattern_is_replaced_wherever_it_stands_alone(body, count):
    assert replaced(body) == count


@pytest.mark.parametrize("options", [{"kind": "double"}, {"size": 100}, {"target": "opencl://0-0"}], ids=str)
def test_a_pattern_stays_unless_the_operator_takes_it_on_the_targets_device(options):
    assert replaced("t = Mul(x, two)  y = Add(t, five)", **options) == 0


TWICE = """Twice <scale: float = 2.0> (x) => (y) {
    row = Unsqueeze <axes = [0], axes = [-2]> (x)  rows = Concat <axis = 0> (row, row)
    y = ReduceSum <axes = [0], keepdims = 0> (rows) }"""


@pytest.mark.parametrize(
    ("opset", "body", "count"),
    [
        (
            11,
            "r = Unsqueeze<axes = [-2]>(x)  s = Concat<axis = 0>(r, r)  y = ReduceSum<axes = [0], keepdims = 0>(s)",
            1,
        ),
        (
            13,
            "r = Unsqueeze(x, k)  s = Concat<axis = 0>(r, r)  y = ReduceSum<keepdims = 0>(s, k)",
            1,
        ),
        (13, "r = Unsqueeze(x, k)  s = Concat<axis = 0>(r, r)  y = ReduceSum(s, k)", 0),
        (13, "r = Unsqueeze(x, k)  s = Concat<axis = 0>(r, r)  y = ReduceSum<keepdims = 0>(s)", 0),
        (13, "r = Unsqueeze(x, k)  s = Concat<axis = 1>(r, r)  y = ReduceSum<keepdims = 0>(s, k)", 0),
        (13, "r = Unsqueeze(x, k)  q = Neg(r)  s = Concat<axis = 0>(r, q)  y = ReduceSum<keepdims = 0>(s, k)", 0),
    ],
)
def test_attributes_match_by_their_meaning_in_any_opset(declaring, opset, body, count):
    assert replaced(f"k = Constant<value = int64[1] {{0}}>()  {body}", declaring(TWICE), opset=opset) == count


def test_a_pattern_may_ask_for_an_opset_and_bind_an_attribute(declaring):
    plugin = declaring(
        """<opset_import: ["": 16]> Leak <scale> (x) => (y) {
            n = Neg(x)  l = LeakyRelu<alpha: float = @scale>(n)  y = Neg(l) }"""
    )
    body = "n = Neg(x)  l = LeakyRelu<alpha = 0.5>(n)  y = Neg(l)"
    assert [replaced(body, plugin, opset=opset) for opset in (15, 16)] == [0, 1]


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("P (x) => (y) { y = Neg(x ", "ParseError"),
        ("P (x) => (y) { y = Neg(z) }", 'it reads "z", which is neither an input nor made before'),
        ("P (x, z) => (y) { y = Neg(x) }", 'nothing reads "z"'),
        ("P (x) => (y, z) { y = Neg(x)  z = Neg(y) }", "it must have one output"),
    ],
)
def test_a_bad_pattern_names_its_operator(declaring, patterns, message):
    with pytest.raises(ferrule.PluginError, match=f"a pattern of test::Affine: .*{message}"):
        replaced("y = Neg(x)", declaring(patterns))


def test_an_operator_in_python_has_patterns_too():
    kernels = d.Kernels.from_file(ROOT / "tests/plugins/zoo.kernel")

    @d.operator("local::Next", patterns="P (x) => (y) { one = Constant <value_int = 1> () n = Neg(one) y = Sub(x, n) }")
    def following(x: d.Float32) -> d.Float32:
        y = d.in_place(x)
        kernels.increment[1, x.size](y, x.size)
        return y

    assert replaced("k = Constant<value_float = 1.0>()  n = Neg(k)  y = Sub(x, n)", None) == 1
