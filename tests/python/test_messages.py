"""Inputs and outputs that are no tensors of numbers."""

import tracemalloc

import numpy as np
import onnx
import pytest
from support import build, floats, model

import ferrule


def ml_model(graph):
    proto = model(graph, 21)
    proto.opset_import.add(domain="ai.onnx.ml", version=2)
    return proto


def test_strings_pass_beside_an_operator(device):
    graph = (
        "(string[N] s, float[N] x) => (string[N] twice, float[N] y) { twice = StringConcat(s, s)  y = c.AddBias(x) }"
    )
    engine = build(model(graph, 21), target=device)
    assert engine.inputs["s"] == ("tensor(string)", None)
    result = engine.run({"s": ["é", "", "a\0b"], "x": [1, 2, 3]})
    assert (result["twice"].tolist(), result["y"].tolist()) == (["éé", "", "a\0ba\0b"], [2, 3, 4])


@pytest.mark.parametrize("items", [[], [[1, 2], [3]]])
def test_a_sequence_is_a_list(items):
    engine = build("(seq(float[N]) s, float[M] x) => (seq(float[K]) y) { t = c.AddBias(x)  y = SequenceInsert(s, t) }")
    assert [each.tolist() for each in engine.run({"s": items, "x": [8]})["y"]] == [*items, [9]]


def test_an_optional_may_be_none():
    engine = build(
        "(optional(float[N]) x) => (optional(float[N]) y, bool has) { y = Identity(x)  has = OptionalHasElement(x) }"
    )
    assert engine.run({"x": None}) == {"y": None, "has": False}
    assert engine.run({"x": floats(3)}) == {"y": [3], "has": True}


def test_a_classifiers_maps_are_dicts():
    graph = """(map(string, float) features) => (seq(map(int64, float)) by_number, seq(map(string, float)) by_name) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(features)
        by_number = ai.onnx.ml.ZipMap<classlabels_int64s = [7, -1]>(row)
        by_name = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "sí"]>(row) }"""
    assert ferrule.build(ml_model(graph)).run({"features": {"b": 0.5}}) == {
        "by_number": [{7: 0, -1: 0.5}],
        "by_name": [{"no": 0, "sí": 0.5}],
    }


@pytest.mark.parametrize("kind", ["INT4", "FLOAT8E4M3FN"])
def test_narrow_numbers_keep_their_type(kind):
    code = onnx.TensorProto.DataType.Value(kind)
    graph = f"""({kind.lower()}[3] x) => ({kind.lower()}[3] y) <float k = {{1}}> {{
        f = DequantizeLinear(x, k)  n = Neg(f)  y = Cast<to = {code}>(n) }}"""
    result = ferrule.build(model(graph, 21)).run({"x": [1, -2, 7]})["y"]
    assert (result.dtype, result.astype(int).tolist()) == (onnx.helper.tensor_dtype_to_np_dtype(code), [-1, 2, -7])


def test_a_constant_may_be_a_string():
    assert build('() => (string[1] y) { y = Constant<value = string[1] {"a"}>() }').run({})["y"].tolist() == ["a"]


@pytest.mark.parametrize(
    ("value", "message"),
    [(None, r"must be seq\(tensor\(float\)\): it is None"), (3, "must be seq"), ([np.ones(1)], "double")],
)
def test_a_wrong_value_is_named(value, message):
    with pytest.raises(ferrule.Error, match=message):
        build("(seq(float[N]) s) => (int64 y) { y = SequenceLength(s) }").run({"s": value})


TEXTS = ["", "\0", "ends\0\0", "é" * 20_000, *"abc" * 300]


@pytest.mark.parametrize(
    ("kind", "wrap", "unwrap"),
    [
        ("string[N]", list, lambda y: y),
        ("string[N]", lambda texts: np.array(texts, np.dtypes.StringDType()), lambda y: y),
        ("optional(string[N])", lambda texts: [each.encode() for each in texts], lambda y: y),
        ("seq(string[N])", lambda texts: [["x"], texts], lambda y: y[1]),
    ],
)
def test_strings_keep_every_character_and_cost_their_own_length(kind, wrap, unwrap):
    engine = build(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    engine.run({"x": wrap(["imports ONNX"])})
    given = wrap(TEXTS)
    tracemalloc.start()
    try:
        result = unwrap(engine.run({"x": given})["y"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.dtype, result.tolist()) == (object, TEXTS)
    assert peak < 2_000_000  # Padded to the longest, they would take 72 MB.


@pytest.mark.parametrize("text", ["a\0", np.str_("b"), np.array("c\0", object)])
def test_a_string_scalar_has_no_axes(text):
    result = build("(string x) => (string y) { y = Identity(x) }").run({"x": text})["y"]
    assert (result.shape, result.item()) == ((), str(text))


def test_a_maps_strings_keep_every_character():
    graph = "(map(int64, string) x) => (string[1, 2] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 2]>(x) }"
    assert ferrule.build(ml_model(graph)).run({"x": {2: "a\0", 4: "long"}})["y"].tolist() == [["long", "a\0"]]
