"""What the builder makes of transformers on the CPU. The right values are ONNX Runtime's, unoptimized."""

import numpy as np
import pytest
from fusions import assert_agrees, network, noise, operators_of, steps_in_engine
from random_graphs import run_onnxruntime
from support import model, steps_in

import ferrule

ROWS = "float[?, ?, ?] y"
NUMBERS = {"zero": 0.0, "one": 1.0, "two": 2.0, "small": 1e-5, "least": -np.inf, "far": -1e4, "last": [-1]}
VARIANCE = "s = Pow(d, two)  v = ReduceMean(s, last)  e = Add(v, small)"
NORMALIZATIONS = {
    "PyTorch's": ("Layer", f"m = ReduceMean(x, last)  d = Sub(x, m)  {VARIANCE}  r = Sqrt(e)  n = Div(d, r)"),
    "T5's": ("RMS", f"d = Cast<to = 1>(x)  {VARIANCE}  r = Sqrt(e)  i = Div(one, r)  n = Mul(d, i)"),
    "Llama's": ("RMS", f"d = Identity(x)  {VARIANCE}  r = Sqrt(e)  i = Reciprocal(r)  n = Mul(i, d)"),
}


@pytest.mark.parametrize("ending", ["y = Identity(n)", "y = Mul(g, n)", "k = Mul(n, g)  y = Add(k, b)"])
@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_the_pieces_of_a_normalization_become_one_node(name, ending):
    kind, nodes = NORMALIZATIONS[name]
    proto = network(f"{nodes}  {ending}", ("N", "S", 37), ROWS, g=(37,), b=(37,), **NUMBERS)
    assert operators_of(proto, noise(2, 5, 37) + 30) == [f"{kind}Normalization"]


def test_a_normalization_of_an_images_channels_copies_nothing():
    nodes = f"""t = Conv(x, w)  m = ReduceMean(t, last)  d = Sub(t, m)  {VARIANCE}  r = Sqrt(e)  n = Div(d, r)
        k = Mul(g, n)  y = Conv(k, w)"""
    proto = network(nodes, (2, 20, 5, 7), w=(20, 20, 1, 1), g=(20, 1, 1), **NUMBERS | {"last": [1]})
    assert [name for name in operators_of(proto) if name != "Transpose"] == ["Conv", "LayerNormalization", "Conv"]


HEADS = """h = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(h)  k = Transpose<perm = [0, 2, 3, 1]>(h)
    v = Transpose<perm = [0, 2, 1, 3]>(h)"""
JOINED = "t = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(t, rows)"
SCORES = {
    "Optimum's": "p = MatMul(q, k)  d = Div(p, two)  s = Add(d, added)",
    "the exporters'": "a = Mul(q, two)  b = Mul(k, two)  p = MatMul(a, b)  s = Add(p, added)",
    "DistilBERT's": "p = MatMul(q, k)  s = Where(truths, far, p)",
    "GPT-2's": "p = MatMul(q, k)  d = Mul(p, two)  s = Where(truths, d, least)",
    "unmasked": "s = MatMul(q, k)",
}
WEIGHINGS = {
    "plain": "w = Softmax(s)  o = MatMul(w, v)",
    "guarded": "w = Softmax(s)  n = IsNaN(w)  z = Where(n, zero, w)  o = MatMul(z, v)",
}


def attention(nodes, opset=20):
    inputs = "float[N, S, 24] x, float[A, B, C, D] added, bool[E, F, G, H] truths"
    constants = {name: np.array(value, "f4" if name != "last" else "i8") for name, value in NUMBERS.items()}
    shapes = {"heads": np.array([0, 0, 3, 8]), "rows": np.array([0, 0, 24])}
    return model(f"({inputs}) => ({ROWS}) {{ {HEADS}  {nodes}  {JOINED} }}", opset, **constants, **shapes)


def feed_of(length, mask_shape):
    """In the first of the batch, a query or all of them may see no key."""
    truths = noise(*mask_shape) > -0.5
    truths[0, 0, 0] = False
    return {"x": noise(2, length, 24) / 2, "added": np.where(truths, noise(*mask_shape), -np.inf), "truths": truths}


def assert_attends(engine, proto, feed):
    ((expected,),) = run_onnxruntime(proto, [feed])
    np.testing.assert_allclose(engine.run(feed)["y"], expected, rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize("weighing", WEIGHINGS)
@pytest.mark.parametrize("scores", SCORES)
def test_attention_becomes_one_node(scores, weighing, device):
    proto = attention(f"{SCORES[scores]}  {WEIGHINGS[weighing]}")
    engine = ferrule.build(proto, device, fallback=False)
    assert {name for name, _ in steps_in_engine(engine)} - {"share", "copy"} == {
        "Reshape",
        "Transpose",
        "FusedAttention",
    }
    for length, mask_shape in (1, (1, 1, 1, 1)), (21, (2, 1, 1, 21)), (130, (2, 1, 130, 130)), (9, (1, 3, 9, 1)):
        assert_attends(engine, proto, feed_of(length, mask_shape))


@pytest.mark.parametrize("weighing", WEIGHINGS)
@pytest.mark.parametrize("poison", ["x", "added"])
def test_a_nan_spoils_what_it_spoils_in_the_separate_nodes(poison, weighing, device):
    proto = attention(SCORES["Optimum's"] + " " + WEIGHINGS[weighing])
    feed = feed_of(20, (2, 1, 20, 20))
    feed[poison].flat[-30] = np.nan
    assert_attends(ferrule.build(proto, device, fallback=False), proto, feed)


@pytest.mark.parametrize(
    ("nodes", "opset"), [(f"{SCORES['unmasked']}  {WEIGHINGS['plain']}", 20), ("o = Attention(q, v, v)", 23)]
)
def test_attention_stores_no_scores_and_its_transposes_move_nothing(nodes, opset):
    context = ferrule.build(attention(nodes, opset), threads=2).context()
    feed = feed_of(4000, (1, 1, 1, 1))
    context.run(feed)
    assert context.memory_bytes < 1.5 * feed["x"].nbytes  # The result, before its last Reshape.


def test_a_feed_forward_layer_is_two_nodes_whatever_its_residual_broadcasts_to():
    graph = f"""(float[N, S, 20] x, float[M, T, 20] r) => ({ROWS}) {{
        a = MatMul(x, w)  h = Add(b, a)  g = Gelu(h)  c = MatMul(g, v)  d = Mul(c, scale)  y = Add(r, d) }}"""
    proto = model(graph, 20, w=noise(20, 70) / 5, b=noise(70), v=noise(70, 20) / 8, scale=noise(20))
    engine = ferrule.build(proto)
    assert steps_in_engine(engine) == [("FusedGemm", "packed")] * 2
    for rows, added in ((2, 9), (2, 9)), ((3, 9), (1, 9)), ((1, 1), (2, 5)), ((4, 7), (4, 1)), ((0, 3), (1, 3)):
        assert_attends(engine, proto, {"x": noise(*rows, 20), "r": noise(*added, 20)})


def test_a_deep_layer_with_many_rows_agrees():
    proto = network("t = MatMul(x, w)  y = Relu(t)", (1, 300, 1100), ROWS, w=(1100, 330))
    assert operators_of(proto) == ["FusedGemm"]


def test_an_activation_is_found_behind_a_reshape():
    nodes = "t = Gemm<transB = 1>(x, w, b)  r = Reshape(t, sizes)  y = Gelu(r)"
    assert operators_of(network(nodes, (6, 20), ROWS, w=(30, 20), b=(30,), sizes=[2, 3, 30])) == [
        "FusedGemm",
        "Reshape",
    ]


def test_the_best_rows_are_taken_before_the_head():
    nodes = """a = MatMul(x, w)  h = Relu(a)  d = MatMul(h, v)  boxes = Add(d, anchors)
        scores = ReduceMax<keepdims = 0>(x, last)  best, places = TopK(scores, count)  column = Unsqueeze(places, last)
        spread = Tile(column, times)  y = GatherElements<axis = 1>(boxes, spread)"""
    constants = {"w": (20, 20), "v": (20, 4), "anchors": (1, 50, 4), "last": [-1], "count": [6], "times": [1, 1, 4]}
    operators = operators_of(network(nodes, ("N", 50, 20), ROWS, **constants), noise(2, 50, 20))
    assert operators.index("GatherElements") < operators.index("FusedGemm")


def test_the_nodes_that_a_pass_makes_may_lie_on_both_sides_of_a_delegated_one():
    nodes = """t = MatMul(x, w)  best, places = TopK<axis = 1>(t, count)  spread = Tile(places, times)
        s = Shrink(x)  a = MatMul(s, w)  h = Relu(a)  y = GatherElements<axis = 1>(h, spread)"""
    assert operators_of(network(nodes, (2, 50, 20), ROWS, w=(20, 1), count=[6], times=[1, 1, 1])) == ["delegate"]


def test_a_number_with_more_axes_than_the_scores_widens_the_result():
    graph = """(float[2, 5, 5] x) => (float[] y) <float[1, 1, 1, 1] far = {-3}, bool[1] truth = {0}> {
        p = MatMul(x, x)  s = Where(truth, far, p)  w = Softmax(s)  y = MatMul(w, x) }"""
    assert_attends(ferrule.build(model(graph)), model(graph), {"x": noise(2, 5, 5)})


def test_a_few_small_nodes_without_a_tuned_tactic_bring_in_no_delegate():
    nodes = "t = MatMul(x, w)  m = ReduceMean(t, axes)  e = Elu(m)  y = Add(t, e)"
    proto = network(nodes, (1, 300, 200), ROWS, w=(200, 200), axes=[1, 2])
    assert operators_of(proto) == ["MatMul", "ReduceMean", "Elu", "Add"]


def test_the_layers_round_a_foreign_node_stay_fused():
    proto = network(
        "t = MatMul(x, w)  a = Relu(t)  s = Shrink(a)  u = MatMul(s, w)  y = Add(u, a)", (2, 9, 20), ROWS, w=(20, 20)
    )
    engine = ferrule.build(proto)
    assert_agrees(engine, proto, noise(2, 9, 20))
    assert steps_in(engine)[0]["delegated_ops"] == {"Shrink": 1}


def test_a_transformer_with_quantized_weights_stays_with_the_delegate():
    graph = f"""(float[2, 9, 20] x) => ({ROWS}) {{ w = DequantizeLinear(whole, step)  t = MatMul(x, w)  a = Add(t, b)
        y = MatMul(a, head) }}"""
    constants = {
        "whole": (noise(20, 20) * 30).astype("i1"),
        "step": np.float32(0.01),
        "b": noise(20),
        "head": noise(20, 3),
    }
    (step,) = steps_in(ferrule.build(model(graph, 20, **constants)))
    assert step["nodes"] == []


def test_a_table_of_positions_is_worked_out_in_the_build():
    """It grows from a few numbers, partly in float64."""
    nodes = """ones = Expand(one, sizes)  places = CumSum(ones, axis)  wide = Cast<to = 11>(places)  waves = Sin(wide)
        table = Cast<to = 1>(waves)  y = Add(x, table)"""
    assert operators_of(network(nodes, (1, 900, 64), ROWS, one=1.0, sizes=[900, 64], axis=0)) == ["Add"]


def test_arithmetic_on_pairs_of_coordinates_agrees():
    """Its last axes are short, and each operand broadcasts along others."""
    nodes = "d = Div(x, sizes)  a = Add(d, centres)  y = Mul(a, far)"
    constants = {"sizes": noise(4, 1, 2) + 9, "centres": (50, 1, 4, 1, 2), "far": (50, 8, 4, 1, 1)}
    assert operators_of(network(nodes, (50, 8, 4, 4, 2), "float[] y", **constants)) == ["ElementwiseChain"]
