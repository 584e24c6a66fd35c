import collections

import numpy as np
import onnxruntime
import pytest
from support import exported, steps_in

import ferrule

pytestmark = pytest.mark.long

ATTENTION = "WeightedGridSample"
OURS = {
    "ResNet-18": {},
    "ResNet-50": {},
    "MiniLM": {},
    "DETR": {},
    "Mask R-CNN": {"RoiAlign": 8, "NonMaxSuppression": 2},
    "RT-DETR": {ATTENTION: 3},
    "RT-DETR, traced": {ATTENTION: 3},
    "RT-DETRv2, traced": {ATTENTION: 3},
    "Deformable DETR": {ATTENTION: 12},
}


def assert_agrees(engine, path, cases):
    session = onnxruntime.InferenceSession(path)
    for inputs in cases:
        for actual, expected in zip(engine.run(inputs).values(), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, strict=True)


@pytest.mark.parametrize("name", OURS)
def test_a_real_export_agrees_with_onnx_runtime(name):
    path, cases = exported(name)
    engine = ferrule.load(bytes(ferrule.build(path)))
    (step,) = steps_in(engine)
    assert collections.Counter(node["op"].split("::")[-1] for node in step["nodes"]) == OURS[name]
    assert_agrees(engine, path, cases)


@pytest.mark.parametrize("name", ["Mask R-CNN", "RT-DETR, traced"])
def test_its_operators_run_on_opencl(name):
    path, cases = exported(name)
    assert_agrees(ferrule.build(path, target="opencl://0-0"), path, cases)


def test_a_traced_detector_takes_another_batch():
    path, (case,) = exported("RT-DETR, traced")
    assert_agrees(ferrule.build(path), path, [{"x": np.concatenate([case["x"], case["x"][..., ::-1]])}])


def test_mask_rcnn_has_its_detections_and_takes_another_size():
    path, (case,) = exported("Mask R-CNN")
    engine = ferrule.build(path)
    assert len(engine.run(case)["labels"]) >= 20
    assert_agrees(engine, path, [{"x": case["x"][:, :300, :400].copy()}])
