"""The dense operators, against ONNX's node tests and against ONNX Runtime."""

import json
import os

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
NAMES = {creator.name for creator in CREATORS}
TYPES = {np.dtype(name) for name in ("f4", "i4", "i8", "?")}
CASES = int(os.environ.get("FERRULE_DENSE_CASES", "60"))


def dense(name, opset=99, **fields):
    versions = [int(creator.version) for creator in CREATORS if creator.name == name]
    return ferrule.op(f"{DOMAIN}::{name}", plugin_version=max(each for each in versions if each <= opset), **fields)


def engine_of(proto, device):
    return ferrule.build(proto, {"tag": device, "freestanding": True}, fallback=False)


def model_of(node, constants=()):
    """A model of one node whose sizes are open, and its inputs. Those at the positions `constants` are in the model."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(node.inputs)]
    arrays = {name: array for name, array in zip(names, node.inputs, strict=True) if name}
    weights = [onnx.numpy_helper.from_array(arrays.pop(names[i]), names[i]) for i in constants if names[i]]
    inputs = []
    for name, array in arrays.items():
        shape = array.shape if array.ndim == 1 else [None] * array.ndim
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
            assert_agree([dense(node.op, node.opset, **node.attributes)(*inputs)], expected, node)
