"""The dense operators, against ONNX's node tests and against ONNX Runtime."""

import itertools
import json
import os
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from dense_cases import MAKERS, Dice, Node
from onnx import helper
from support import build, by_onnxruntime, floats, model, node_tests, run

import ferrule

DOMAIN = "ferrule.portable"
CREATORS = [creator for creator in ferrule.registry.creators() if creator.namespace == DOMAIN]
BUILDERS_OWN = {"FusedConv", "FusedGemm", "FusedAttention", "ConvChain", "ElementwiseChain"}
NAMES = {creator.name for creator in CREATORS} - BUILDERS_OWN
TYPES = {np.dtype(name) for name in ("f4", "i4", "i8", "?")}
# ONNX Runtime gives other results than these node tests expect.
AS_ONNXRUNTIME = {
    "test_averagepool_1d_dilations_same_lower",
    "test_averagepool_1d_dilations_same_upper",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}
CASES = int(os.environ.get("FERRULE_DENSE_CASES", "300"))


def dense(name, opset=99, **fields):
    versions = [int(creator.version) for creator in CREATORS if creator.name == name]
    return ferrule.op(f"{DOMAIN}::{name}", plugin_version=max(each for each in versions if each <= opset), **fields)


def operator_of(node):
    told = {"tuple_length": node.inputs[1].shape[-1]} if node.op == "GatherND" else {}
    return dense(node.op, node.opset, **node.attributes, **told)


def engine_of(proto, device):
    return ferrule.build(proto, device, fallback=False)


def on_device(device, op, arrays):
    inputs = [
        each if each is None or device == "cpu://" else ferrule.Tensor(np.asarray(each)).to(device) for each in arrays
    ]
    results = op(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    return [each if isinstance(each, np.ndarray) else each.numpy() for each in results]


def model_of(node, constants=()):
    """A model of one node whose sizes are open, and its inputs. Those at the positions `constants` are in the model."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(node.inputs)]
    arrays = {name: array for name, array in zip(names, node.inputs, strict=True) if name}
    weights = [onnx.numpy_helper.from_array(arrays.pop(names[i]), names[i]) for i in constants if names[i]]
    inputs = []
    for name, array in arrays.items():
        shape = array.shape if array.ndim == 1 else [None] * array.ndim
        shape = array.shape if (node.op, name) == ("GatherND", "x1") else shape
        inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
    outputs = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(node.outputs)]
    only = helper.make_node(node.op, names, [output.name for output in outputs], **node.attributes)
    graph = helper.make_graph([only], "test", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", node.opset)]), arrays


def reference(proto, inputs):
    """ONNX Runtime's results without its optimizations, or None where it refuses."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    state = onnxruntime.capi.onnxruntime_pybind11_state
    try:
        return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)
    except (state.Fail, state.InvalidArgument, state.RuntimeException, state.NotImplemented):
        return None


def random_cases(maker):
    dice, accepted = Dice(maker.__name__), 0
    for _ in range(CASES):
        node = maker(dice)
        expected = reference(*model_of(node))
        if expected is not None:
            accepted += 1
            yield dice, node, expected
    assert accepted > CASES / 2


def assert_agree(actual, expected, node):
    described = f"{node.op}-{node.opset} {node.attributes} of "
    described += str(
        [each.tolist() if np.ndim(each) < 2 and each is not None else np.shape(each) for each in node.inputs]
    )
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=3e-5, err_msg=described, strict=True)


def scrambled(dice, array):
    """The same elements, with the axes in another order in memory and perhaps with gaps."""
    if array is None or array.ndim < 2:
        return array
    order, step = dice.sample(range(array.ndim), array.ndim), dice.randint(1, 2)
    shape = [array.shape[axis] for axis in order]
    view = np.zeros([*shape[:-1], shape[-1] * step], array.dtype)[..., ::step].transpose(np.argsort(order))
    view[...] = array
    return view


def dense_node_tests():
    """The cases of one dense node that does not train, on arrays of NumPy's own types: (case, inputs, outputs)."""
    for case in node_tests():
        nodes = case.model.graph.node
        if len(nodes) != 1 or nodes[0].op_type not in NAMES or nodes[0].domain or "training" in case.name:
            continue
        inputs, outputs = (
            [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
            for side in case.data_sets[0]
        )
        if all(isinstance(x, np.ndarray | np.generic) and x.dtype.char in "?bBhHiIlLefd" for x in inputs + outputs):
            yield case, list(map(np.asarray, inputs)), outputs


def test_onnxs_node_tests_pass(device):
    passed = []
    for case, arrays, expected in dense_node_tests():
        inputs = {each.name: array for each, array in zip(case.model.graph.input, arrays, strict=True)}
        if case.name in AS_ONNXRUNTIME:
            expected = reference(case.model, inputs)
        try:
            results = engine_of(case.model, device).run(inputs).values()
        except ferrule.Error as error:
            has_other_types = any(each.dtype not in TYPES for each in (*arrays, *expected))
            if has_other_types and re.search("must be float|float64|has no tactic", str(error)):
                continue
            if re.search("does not give its scores|does not combine updates", str(error)):
                continue
            error.add_note(case.name)
            raise
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, case.rtol, 1e-5, err_msg=case.name, strict=True)
        passed.append(case.model.graph.node[0].op_type)
    assert set(passed) == NAMES
    assert len(passed) >= 730


@pytest.mark.parametrize("maker", MAKERS)
def test_random_nodes_agree_with_onnxruntime(maker, device):
    for dice, node, expected in random_cases(maker):
        proto, inputs = model_of(node, range(1, len(node.inputs)) if dice.randint(0, 1) else ())
        assert_agree(engine_of(proto, device).run(inputs).values(), expected, node)


@pytest.mark.parametrize("maker", MAKERS)
def test_any_strides_give_the_same_results(maker):
    for dice, node, expected in random_cases(maker):
        if node.outputs == 1:
            inputs = [scrambled(dice, array) for array in node.inputs]
            assert_agree([operator_of(node)(*inputs)], expected, node)


@pytest.mark.parametrize("k", [1, 7, 32, 33, 400, 900])
@pytest.mark.parametrize("largest", [0, 1])
def test_the_top_of_long_rows_has_nan_above_all_and_equals_in_their_order(k, largest, device):
    x = np.random.default_rng(k).integers(-99, 99, (5, 900)).astype(np.float32)
    x[1, ::50], x[2], x[3, 5:] = np.nan, np.sort(x[2]), np.nan
    _, indices = on_device(device, dense("TopK", largest=largest), [x, np.array([k])])
    order = np.argsort(np.nan_to_num(x, nan=100) * (-1 if largest else 1), kind="stable")
    np.testing.assert_array_equal(indices, order[:, :k])


def test_views_of_views_hold_the_right_elements(device):
    dice = Dice("views")
    for _ in range(CASES):
        x, order = dice.tensor(dice.some(4, 1, 4)), dice.sample(range(4), 4)
        starts, steps = dice.choices([0, 0, 0, -1], k=4), dice.choices([1, 1, 1, 2, -1], k=4)
        ends = [9 if step > 0 else -9 for step in steps]
        part = (-x).transpose(order)[tuple(map(slice, starts, ends, steps))]
        shape = dice.factors(part.size, 3)
        axis = dice.axis(3)
        graph = f"""(float[A, B, C, D] x) => (float[] y) {{
            negated = Neg(x)  turned = Transpose<perm = {order}>(negated)
            part = Slice(turned, starts, ends, axes, steps)  folded = Reshape(part, shape)
            active = Relu(folded)  joined = Concat<axis = {axis}>(active, folded)
            y = Add(joined, joined) }}"""
        lists = {"starts": starts, "ends": ends, "axes": range(4), "steps": steps, "shape": shape}
        engine = engine_of(model(graph, **{name: np.array(each) for name, each in lists.items()}), device)
        expected = 2 * np.concatenate([np.maximum(part.reshape(shape), 0), part.reshape(shape)], axis)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], expected, f"{x.shape} {order} {lists}", strict=True)


def run_a_few_of_each(device):
    for maker in MAKERS:
        for _, node, expected in itertools.islice(random_cases(maker), 12):
            if node.outputs == 1 and expected[0].size < 1000:
                assert_agree(on_device(device, operator_of(node), node.inputs), expected, node)


def test_the_kernels_stay_in_bounds_and_have_no_race(check_kernels):
    check_kernels(run_a_few_of_each)


@pytest.mark.parametrize(
    "node",
    [
        Node("Clip", [floats(-2, 0, 2)], {"min": -0.5, "max": 1.0}, 9),
        Node("Pad", [floats(1, 2)], {"pads": [1, 2], "value": 3.0}, 9),
        Node("Slice", [floats(1, 2, 3)], {"starts": [1], "ends": [9]}, 9),
        Node("Split", [floats(1, 2, 3)], {"split": [1, 2]}, 9, outputs=2),
        Node("Unsqueeze", [floats(1, 2)], {"axes": [0, 2]}, 9),
        Node("TopK", [floats(1, 3, 2)], {"k": 2}, 9, outputs=2),
        Node("Upsample", [floats(1, 2)], {"scales": [2.5]}, 7),
        Node("Dropout", [floats(1, 2)], {"ratio": 0.2}, 10, outputs=2),
    ],
    ids=lambda node: node.op,
)
def test_old_opsets_keep_their_meaning(node):
    proto, inputs = model_of(node)
    assert_agree(engine_of(proto, "cpu://").run(inputs).values(), by_onnxruntime(proto, inputs), node)


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (1, 2, 0.1), (0.7, -1.4, -0.7), (3, 1, 1), (0, 1, 1 / 3)])
def test_a_range_of_floats_has_the_length_that_onnxruntime_gives(bounds):
    node = Node("Range", [np.array(each, "f4") for each in bounds])
    assert_agree([dense("Range", value_type=1)(*node.inputs)], by_onnxruntime(*model_of(node)), node)


def test_long_sums_keep_their_precision():
    x = np.full((1, 1, 3_000_000), 0.1, "f4")
    np.testing.assert_allclose(dense("GlobalAveragePool")(x), 0.1, 1e-3)
    np.testing.assert_allclose(dense("ReduceSum")(x), 300_000, 1e-3)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Gather", [floats(1, 2), np.array([0, 2])]), "index 2 is out of range"),
        (Node("Div", [np.array([1, 2]), np.array([1, 0])]), "divided by zero"),
        (Node("Add", [floats(1, 2), floats(1, 2, 3)]), "do not broadcast"),
        (Node("Reshape", [floats(1, 2, 3), np.array([2, -1])]), "another number of elements"),
        (Node("TopK", [floats(1, 2), np.array([3])]), "its k must be from 0"),
        (Node("Conv", [np.ones((1, 1, 2), "f4"), np.ones((1, 1, 3), "f4")]), "does not fit the padded image"),
        (Node("Resize", [floats(1, 2), None, floats(np.nan)]), "scales must be above 0"),
        (Node("Relu", [np.ones((1,) * 9, "f4")]), "at most 8 axes"),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_a_bad_input_is_refused_with_its_cause(node, message):
    with pytest.raises(ferrule.Error, match=message):
        dense(node.op)(*node.inputs)


def test_they_serve_a_target_that_has_no_delegate(tmp_path):
    build("(float[N] x) => (float[N] y) { y = Relu(x) }", target=["c", "arm/cortex-m4"]).save(tmp_path / "e.fer")
    targets = json.loads(run("ferrule", "inspect", "--json", tmp_path / "e.fer").stdout)["targets"]
    assert [target["steps"][0]["kind"] for target in targets] == ["operator", "operator"]
    with pytest.raises(ferrule.NotFoundError, match=r'for arm/cortex-m4: node "y" \(Mish\).*\n.*has no delegate'):
        build(model("(float[N] x) => (float[N] y) { y = Mish(x) }", opset=18), target="arm/cortex-m4")
