import itertools

import numpy as np
import pytest
from support import by_onnxruntime, call_on, model, steps_in

import ferrule

SIZES = [(9, 7), (5, 4), (2, 3)]


def attention(levels, *, as_rows, stacked, kind="float", opset=17, extra="", outputs=""):
    """Deformable attention as PyTorch's exporters write it."""
    inputs, body = [f"{kind}[?, ?, ?, ?] w"], ""
    for i in range(levels):
        if as_rows:
            inputs += [f"{kind}[?, ?, ?] v{i}", f"int64[4] shape{i}"]
            body += f" t{i} = Transpose<perm = [0, 2, 1]>(v{i})  p{i} = Reshape(t{i}, shape{i})"
        else:
            inputs.append(f"{kind}[?, ?, ?, ?] p{i}")
        inputs.append(f"{kind}[?, ?, ?, 2] g{i}")
        body += f" s{i} = GridSample(p{i}, g{i})" + (f" u{i} = Unsqueeze(s{i}, three)" if stacked else "")
    if stacked:
        body += f""" stack = Concat<axis = -2>({", ".join(f"u{i}" for i in range(levels))})  dims = Shape(stack)
            front = Slice(dims, zero, three)  flat = Concat<axis = 0>(front, last)  all = Reshape(stack, flat)"""
    else:
        body += f" all = Concat<axis = 3>({', '.join(f's{i}' for i in range(levels))})"
    graph = f"""({", ".join(inputs)}) => ({kind}[?, ?, ?] y{outputs})
        <int64[1] zero = {{0}}, int64[1] three = {{3}}, int64[1] last = {{-1}}>
        {{ {body}  product = Mul(w, all)  y = ReduceSum<keepdims = 0>(product, last) {extra} }}"""
    return model(graph, opset)


def inputs_for(sizes, as_rows, *, images=2, heads=3, depth=5, queries=11, points=(4, 4, 4), weights=None, seed=0):
    random = np.random.default_rng(seed)
    batch, points = images * heads, points[: len(sizes)]
    inputs = {"w": random.normal(size=weights or (batch, 1, queries, sum(points)))}
    for i, ((height, width), count) in enumerate(zip(sizes, points, strict=True)):
        if as_rows:
            inputs[f"v{i}"] = random.normal(size=(images, height * width, heads * depth))
            inputs[f"shape{i}"] = np.array([batch, depth, height, width if i else -1])
        else:
            inputs[f"p{i}"] = random.normal(size=(batch, depth, height, width))
        inputs[f"g{i}"] = random.uniform(-1.3, 1.3, (batch, queries, count, 2))
    return {name: each.astype(np.float32) if each.dtype.kind == "f" else each for name, each in inputs.items()}


def assert_agrees(engine, proto, inputs):
    np.testing.assert_allclose(engine.run(inputs)["y"], by_onnxruntime(proto, inputs)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("levels", "as_rows", "stacked"), list(itertools.product([1, 3], [0, 1], [0, 1])))
def test_each_spelling_becomes_one_node(device, levels, as_rows, stacked):
    proto = attention(levels, as_rows=as_rows, stacked=stacked)
    engine = ferrule.build(proto, target=device, fallback=False)
    assert_agrees(engine, proto, inputs_for(SIZES[:levels], as_rows, points=(4, 4, 4) if stacked else (3, 6, 1)))


@pytest.mark.parametrize("as_rows", [False, True])
def test_the_cpu_agrees_at_every_size(each_instruction_set, as_rows):
    proto = attention(2, as_rows=as_rows, stacked=False)
    engine = ferrule.build(proto, fallback=False)
    cases = [{"depth": depth, "queries": 70} for depth in (1, 4, 16, 32, 45)]
    cases += [{"images": 1, "heads": 1, "queries": 301}, {"points": (300, 2)}, {"queries": 1, "points": (1, 1)}]
    for _, case in itertools.product(each_instruction_set(), cases):
        assert_agrees(engine, proto, inputs_for(SIZES[:2], as_rows, **case))


@pytest.mark.parametrize("weights", [(6, 5, 11, 8), (1, 1, 11, 8), (6, 1, 1, 8), (1, 5, 1, 1)])
def test_weights_broadcast_as_they_do_in_mul(device, weights):
    proto = attention(2, as_rows=True, stacked=True)
    engine = ferrule.build(proto, target=device, fallback=False)
    assert_agrees(engine, proto, inputs_for(SIZES[:2], True, weights=weights))


@pytest.mark.parametrize("as_rows", [False, True])
def test_half_precision_is_summed_in_full(device, as_rows):
    halves = {k: v.astype(np.float16) if v.dtype.kind == "f" else v for k, v in inputs_for(SIZES, as_rows).items()}
    widened = {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in halves.items()}
    (expected,) = by_onnxruntime(attention(3, as_rows=as_rows, stacked=True), widened)
    actual = call_on(device, ferrule.op("WeightedGridSample", channels_last=as_rows), *halves.values())
    np.testing.assert_allclose(actual, expected.astype(np.float16), rtol=1e-3, atol=1e-4, strict=True)


def test_no_queries_give_no_results(device):
    op = ferrule.op("WeightedGridSample")
    assert call_on(device, op, *inputs_for(SIZES, False, queries=0).values()).shape == (6, 5, 0)


def test_a_shape_that_is_not_the_levels_is_an_error(device):
    inputs = inputs_for(SIZES, True) | {"shape1": np.array([6, 5, 5, 5])}
    with pytest.raises(ferrule.InvalidArgumentError, match="the shape of level 1"):
        call_on(device, ferrule.op("WeightedGridSample", channels_last=1), *inputs.values())


@pytest.mark.parametrize(
    "options",
    [{"kind": "double"}, {"extra": "z = Neg(s1)", "outputs": ", float[?, ?, ?, ?] z"}],
    ids=["type", "reader"],
)
def test_what_the_operator_cannot_replace_stays(options):
    proto = attention(2, as_rows=False, stacked=True, opset=20, **options)
    inputs = {k: v.astype(options.get("kind", "float32")) for k, v in inputs_for(SIZES[:2], False).items()}
    engine = ferrule.build(proto)
    assert "WeightedGridSample" not in str(steps_in(engine))
    assert_agrees(engine, proto, inputs)


def both_layouts(device):
    for as_rows in False, True:
        op = ferrule.op("WeightedGridSample", channels_last=as_rows)
        inputs = inputs_for(SIZES[1:], as_rows, depth=9, queries=3).values()
        np.testing.assert_allclose(call_on(device, op, *inputs), op(*inputs), atol=1e-4)


def test_the_kernel_stays_in_bounds(check_kernels):
    check_kernels(both_layouts)
