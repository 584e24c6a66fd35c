"""Real convolutional networks run on Ferrule's operators alone."""

import numpy as np
import onnxruntime
import pytest
from support import exported, shared

import ferrule

pytestmark = pytest.mark.long


def assert_agrees(engine, path, cases):
    """One context runs every case, to within 2e-4 of each output's largest element."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session, context = onnxruntime.InferenceSession(path, options), engine.context()
    for inputs in cases:
        for actual, expected in zip(context.run(inputs).values(), session.run(None, inputs), strict=True):
            assert np.ptp(expected) > 0.5, "the case shows nothing"
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 * np.abs(expected).max(), strict=True)


def test_ultraface_agrees_with_onnx_runtime():
    import cv2

    path, photo = shared("models/ultraface-rfb-320.onnx"), cv2.imread(str(shared("photos/astronaut.jpg")))
    planes = cv2.resize(photo, (320, 240)).transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
    assert_agrees(ferrule.build(path, fallback=False), path, [{"input": (planes - 127) / 128}])


@pytest.mark.parametrize("is_fixed", [False, True], ids=["dynamic", "fixed"])
@pytest.mark.parametrize("name", ["YOLOv8n", "ResNet-18", "ResNet-50", "MobileNetV3", "U-Net", "PP-OCRv4 detector"])
def test_a_network_agrees_with_onnx_runtime(name, is_fixed):
    path, cases = exported(name)
    shapes = {"x": cases[0]["x"].shape} if is_fixed else None
    engine = ferrule.load(bytes(ferrule.build(path, shapes=shapes, fallback=False)))
    assert_agrees(engine, path, cases[:1] if is_fixed else cases)


def test_yolos_scores_agree_as_closely_as_its_boxes():
    """They share an output, in which the boxes are hundreds of times larger."""
    path, (case, *_) = exported("YOLOv8n")
    (expected,) = onnxruntime.InferenceSession(path).run(None, case)
    actual = ferrule.build(path, fallback=False).run(case)["y"]
    np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], rtol=0, atol=2e-4)


def test_a_text_detector_takes_another_size_at_each_run():
    path, cases = exported("PP-OCRv4 detector")
    page = max((case["x"] for case in cases), key=lambda x: x.shape[3])
    sizes = [(96, 320), (480, 736), (64, 96), (352, 160), (96, 320), (224, 608)]
    crops = [page[..., :height, :width].copy() for height, width in sizes]
    crops.append(np.concatenate([page[..., :128, :256], page[..., 128:256, :256]]))
    assert_agrees(ferrule.build(path, fallback=False), path, [{"x": x} for x in crops])
