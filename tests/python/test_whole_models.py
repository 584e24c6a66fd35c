import collections

import numpy as np
import onnxruntime
import pytest
from support import exported, steps_in

import ferrule

pytestmark = pytest.mark.long

SAMPLING = "WeightedGridSample"
# How many nodes of some operators each engine has, and whether it needs the delegate.
MODELS = {
    "MiniLM": ({"FusedAttention": 6, "LayerNormalization": 13, "FusedGemm": 36}, False),
    "ViT-B16": ({"FusedAttention": 12, "FusedGemm": 72}, False),
    "Whisper-tiny's encoder": ({"Attention": 4}, False),
    "DistilGPT2": ({"FusedAttention": 6}, False),
    "DINOv2-S": ({"FusedAttention": 12}, False),
    "DETR": ({"FusedAttention": 17}, False),
    "Mask R-CNN": ({"RoiAlign": 8, "NonMaxSuppression": 2}, True),
    "RT-DETR": ({SAMPLING: 3, "FusedAttention": 4}, False),
    "RT-DETR, traced": ({SAMPLING: 3, "FusedAttention": 4}, True),
    "RT-DETRv2, traced": ({SAMPLING: 3, "FusedAttention": 4}, True),
    "Deformable DETR": ({SAMPLING: 12}, False),
}


def assert_agrees(engine, path, cases):
    """To within 2e-4 of each output's largest element."""
    session = onnxruntime.InferenceSession(path)
    for inputs in cases:
        for actual, expected in zip(engine.run(inputs).values(), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_real_export_agrees_with_onnx_runtime(name):
    path, cases = exported(name)
    engine = ferrule.load(bytes(ferrule.build(path)))
    steps, (wanted, is_delegated) = steps_in(engine), MODELS[name]
    counts = collections.Counter(node["op"].split("::")[-1] for step in steps for node in step["nodes"])
    assert {op: counts[op] for op in wanted} == wanted
    assert any(step["kind"] == "delegate" for step in steps) == is_delegated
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
