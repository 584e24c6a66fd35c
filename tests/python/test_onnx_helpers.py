import numpy as np
import onnx
import pytest
from support import floats, model

import ferrule

PHOTO = np.zeros((2, 40, 100, 3), np.uint8)  # Into 20 by 25: a quarter of its size, 5 rows down.


def detector(boxes, scores, opset=17, kind="float"):
    """Gives the same boxes and scores for each of two images."""
    graph = f"""({kind}[2, 3, 20, 25] planes) => ({kind}[2, ?, 4] boxes, {kind}[2, ?, ?] scores) {{
        mean = ReduceMean<keepdims = 0>(planes)  zero = Sub(mean, mean)
        boxes = Add(b, zero)  scores = Add(s, zero) }}"""
    dtype = np.float32 if kind == "float" else np.float16
    return model(graph, opset, b=np.array([boxes] * 2, dtype), s=np.array([scores] * 2, dtype))


def detect(proto, image=PHOTO, letterbox=None, **options):
    proto = ferrule.onnx.add_nms(ferrule.onnx.add_letterbox(proto, **(letterbox or {})), **options)
    onnx.checker.check_model(proto)
    return ferrule.build(proto).run({"image": image})


@pytest.mark.parametrize(("opset", "kind"), [(9, "float"), (12, "float"), (17, "float"), (17, "float16")])
def test_boxes_come_back_in_the_photographs_pixels_and_within_it(opset, kind):
    found = detect(detector([[1, 6, 3, 8], [1, 6, 3, 8.25], [20, 0, 30, 20]], [[0.75], [0.5], [1]], opset, kind))
    assert list(found) == ["boxes", "scores", "classes", "batch"]
    assert found["boxes"].tolist() == [[80, 0, 100, 40], [4, 4, 12, 12]] * 2
    assert (found["scores"].tolist(), found["batch"].tolist()) == ([1, 0.75] * 2, [0, 0, 1, 1])


def test_centred_normalized_boxes_and_scores_by_class():
    found = detect(
        detector([[0.4, 0.5, 0.08, 0.1]], [[0.1], [0.9]]), centered=True, normalized=True, classes_first=True
    )
    np.testing.assert_allclose(found["boxes"][0], [36, 16, 44, 24], atol=1e-4)
    assert found["classes"].tolist() == [1, 1]


@pytest.mark.parametrize("background", [0, 1, 2])
def test_the_background_is_left_out_and_the_others_keep_their_numbers(background):
    found = detect(detector([[1, 6, 3, 8]], [[0.5, 0.75, 1]]), background_class=background)
    others = [each for each in range(3) if each != background]
    assert found["classes"][:2].tolist() == others
    assert found["scores"][:2].tolist() == [0.5 + each / 4 for each in others]


def test_nv12_frames_bound_the_boxes_by_their_picture():
    found = detect(detector([[0, 0, 99, 99]], [[1]]), np.zeros((2, 60, 100), np.uint8), {"format": "nv12"})
    assert found["boxes"][0].tolist() == [0, 0, 100, 40]


def test_no_detection_gives_empty_outputs():
    found = detect(detector([[1, 6, 3, 8]], [[0.1]]), centered=True, background_class=3)
    assert [each.shape for each in found.values()] == [(0, 4), (0,), (0,), (0,)]


def test_names_of_any_spelling_stay_names():
    proto = model(
        """(float[1, 2, 4] a, float[1, 2, 1] b) => (float[1, 2, 4] c, float[1, 2, 1] d) {
        batch = Neg(a)  c = Neg(batch)  d = Abs(b) }"""
    )
    odd = ['nms/kept") = Evil(', "nms/wanted"]
    for output, node, name in zip(proto.graph.output, proto.graph.node[1:], odd, strict=True):
        output.name = node.output[0] = name
    engine = ferrule.build(ferrule.onnx.add_nms(proto, boxes=odd[0], scores=odd[1]))
    assert engine.run({"a": floats([[1, 2, 3, 4]] * 2), "b": floats([[1], [2]])})["boxes"].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_threshold": 45}, "from 0 to 1"),
        ({"max_per_class": -1}, "1 or more"),
        ({"background_class": 2}, "no class 2"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    proto = model("(float[1, 9, 4] a, float[1, 9, 2] b) => (float[1, 9, 4] boxes, float[1, 9, 2] scores) {}")
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        ferrule.onnx.add_nms(proto, **options)


def test_letterbox_cannot_come_second():
    with pytest.raises(ferrule.InvalidArgumentError, match="before NMS"):
        ferrule.onnx.add_letterbox(ferrule.onnx.add_nms(detector([[0] * 4], [[0]])))


def test_what_the_helpers_cannot_know_is_asked_for():
    dynamic = model("(float[N, 3, H, W] image) => (float[N, 3, H, W] y) { y = Neg(image) }")
    with pytest.raises(ferrule.InvalidArgumentError, match="height is dynamic"):
        ferrule.onnx.add_letterbox(dynamic)
    with pytest.raises(ferrule.InvalidArgumentError, match='no output "boxes"; it has "y"'):
        ferrule.onnx.add_nms(dynamic)
    with pytest.raises(ferrule.InvalidArgumentError, match="height is 20, not 21"):
        ferrule.onnx.add_letterbox(detector([[0] * 4], [[0]]), height=21)
    engine = ferrule.build(ferrule.onnx.add_letterbox(dynamic, height=4, width=6))
    assert engine.run({"image": PHOTO})["y"].shape == (2, 3, 4, 6)
