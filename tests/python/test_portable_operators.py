"""The plain operators that stand in for the delegate on a freestanding target."""

import json
import random

import numpy as np
import onnx
import pytest
from support import build, by_onnxruntime, model, node_tests, run

import ferrule

NAMES = {creator.name for creator in ferrule.registry.creators() if creator.namespace == "ferrule.portable"}
LIMITS = "must be float32|not a tensor|two dimensions|does not train|has 1 outputs|must have 2 axes|name its axes"


def freestanding(device):
    return {"tag": device, "freestanding": True}


def test_onnxs_node_tests_pass_or_meet_a_stated_limit(device):
    passed = []
    for case in node_tests():
        if len(case.model.graph.node) != 1 or case.model.graph.node[0].op_type not in NAMES:
            continue
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        ((arrays, outputs),) = case.data_sets
        inputs = {each.name: array for each, array in zip(proto.graph.input, arrays, strict=True)}
        for name in {"shape", "axes"} & set(inputs):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
        try:
            engine = ferrule.build(proto, freestanding(device))
        except ferrule.Error:
            with pytest.raises(ferrule.Error, match=LIMITS):
                ferrule.build(proto, freestanding(device))
            continue
        (actual,) = engine.run(inputs).values()
        np.testing.assert_allclose(actual, outputs[0], case.rtol, 1e-6, err_msg=case.name, strict=True)
        passed.append(proto.graph.node[0].op_type)
    assert set(passed) == NAMES >= {"Conv", "Gemm", "Add", "Mul", "Relu", "Clip", "MaxPool", "Reshape", "Softmax"}
    assert len(passed) >= 140


def random_window(rng, axes):
    some = lambda low, high, count=axes: [rng.randint(low, high) for _ in range(count)]  # noqa: E731
    taps = some(1, 4)
    pads = [rng.randrange(size) for size in taps * 2]
    return {"kernel_shape": taps, "strides": some(1, 3), "dilations": some(1, 2), "pads": pads}, some(7, 12)


@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
def test_windows_agree_with_onnxruntime(op, device):
    rng, values = random.Random(op), np.random.default_rng(0)
    for _ in range(25):
        attributes, sides = random_window(rng, rng.randint(1, 2))
        group, channels, filters = rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 9)
        shapes = {"x": (2, group * channels, *sides)}
        if op == "Conv":
            attributes["group"] = group
            shapes |= {"w": (group * filters, channels, *attributes["kernel_shape"]), "b": (group * filters,)}
        else:
            attributes["ceil_mode"] = rng.randint(0, 1)
        inputs = {name: values.normal(size=shape).astype("f4") for name, shape in shapes.items()}
        declared = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
        written = ", ".join(f"{name} = {value}" for name, value in attributes.items())
        proto = model(f"({declared}) => (float[] y) {{ y = {op}<{written}>({', '.join(shapes)}) }}", opset=22)
        actual = build(proto, target=freestanding(device)).run(inputs)["y"]
        np.testing.assert_allclose(actual, by_onnxruntime(proto, inputs)[0], atol=1e-5, err_msg=written, strict=True)


def test_old_opsets_keep_their_meaning():
    proto = model("(float[2, 3, 4] x) => (float[] y) { t = Clip<min = -0.5, max = 1.0>(x)  y = Softmax(t) }", opset=9)
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f4")
    np.testing.assert_allclose(build(proto, target="c").run({"x": x})["y"], by_onnxruntime(proto, {"x": x})[0], 1e-5)


def test_they_are_used_only_where_no_delegate_serves(tmp_path):
    engine = build(
        "(float[N] x) => (float[N] y) { y = Relu(x) }", target=["c", "host", "raspberry-pi/4b", "arm/cortex-m4"]
    )
    engine.save(tmp_path / "e.fer")
    targets = json.loads(run("ferrule", "inspect", "--json", tmp_path / "e.fer").stdout)["targets"]
    assert [target["steps"][0]["kind"] for target in targets] == ["operator", "delegate", "delegate", "operator"]
    with pytest.raises(ferrule.NotFoundError, match=r'for arm/cortex-m4: node "y" \(Erf\).*\n.*has no delegate'):
        build("(float[N] x) => (float[N] y) { y = Erf(x) }", target="arm/cortex-m4")
    with pytest.raises(ferrule.NotFoundError, match=r"(?s)\(Sin\).*\(Cos\)"):
        build("(float[N] x) => (float[N] y) { t = Sin(x)  y = Cos(t) }", target="c")
    with pytest.raises(ferrule.NotFoundError, match="its input shape must be a constant"):
        build("(float[4] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }", target="c")
