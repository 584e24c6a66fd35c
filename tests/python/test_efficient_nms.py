import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import build, call_on, floats, model

import ferrule


def detect(device, *inputs, **fields):
    return call_on(device, ferrule.op("TRT::EfficientNMS_TRT", **fields), *inputs)


def in_order(boxes):
    return np.concatenate([np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])], -1)


def decode(boxes, anchors, box_coding):
    if anchors is not None and box_coding == 0:
        return in_order(boxes) + in_order(anchors)
    if box_coding == 0:
        return boxes
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        centres, sizes = centres * anchors[..., 2:] + anchors[..., :2], anchors[..., 2:] * np.exp(sizes)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def reference(boxes, scores, anchors=None, **fields):
    """The steps of TensorRT's documentation, in float64."""
    batch, count, classes = scores.shape
    most = fields["max_output_boxes"]
    boxes = boxes.astype(float).reshape(batch, count, -1, 4)
    boxes = decode(boxes, None if anchors is None else anchors.astype(float)[:, :, None], fields["box_coding"])
    boxes = np.broadcast_to(boxes, (batch, count, classes, 4)).reshape(batch, -1, 4)
    scores = scores.astype(float).reshape(batch, -1)
    if fields["score_activation"]:
        scores = 1 / (1 + np.exp(-scores))
    labels = np.arange(count * classes) % classes
    results = [np.zeros((batch, *shape)) for shape in ((1,), (most, 4), (most,), (most,))]
    for image in range(batch):
        left = np.argsort(-scores[image], kind="stable")
        left = left[(scores[image, left] >= fields["score_threshold"]) & (labels[left] != fields["background_class"])]
        corners, kept = in_order(boxes[image]), []
        areas = (corners[:, 2:] - corners[:, :2]).prod(1)
        while len(left) and len(kept) < most:
            best, left = left[0], left[1:]
            kept.append(best)
            sides = np.minimum(corners[left, 2:], corners[best, 2:]) - np.maximum(corners[left, :2], corners[best, :2])
            overlap = sides.clip(0).prod(1)
            is_close = (overlap > 0) & (overlap >= fields["iou_threshold"] * (areas[left] + areas[best] - overlap))
            left = left[~(is_close & ((labels[left] == labels[best]) | bool(fields["class_agnostic"])))]
        results[0][image] = len(kept)
        for result, values in zip(results[1:], (boxes[image], scores[image], labels), strict=True):
            result[image, : len(kept)] = values[kept]
    return results


def check_random_cases(device, counts, **options):
    random = np.random.default_rng(10)
    layouts = itertools.cycle(
        itertools.product(["shared", "one", "per class"], [0, 1], ["none", "shared", "per image"])
    )
    for count, (layout, box_coding, anchoring) in zip(counts, layouts, strict=False):
        batch, classes = random.integers(1, 4), int(random.integers(1, 6))
        dtype = random.choice([np.float32, np.float32, np.float16, ml_dtypes.bfloat16])
        shape = (batch, count, *{"shared": [], "one": [1], "per class": [classes]}[layout], 4)
        inputs = [random.integers(-4, 40, shape), random.normal(0, 1, (batch, count, classes)).round(2)]
        if anchoring != "none":
            inputs[0] = random.normal(0, 0.3, shape) if box_coding else random.integers(-3, 4, shape)
            inputs.append(random.integers(1, 40, (batch if anchoring == "per image" else 1, count, 4)))
        inputs = [each.astype(dtype) for each in inputs]
        fields = {
            "score_threshold": float(random.choice([0, 0.25, 0.75])),
            "iou_threshold": float(random.choice([0.125, 0.5, 0.75])),
            "max_output_boxes": int(random.choice([1, 30, 300, 700])),
            "background_class": int(random.integers(-1, 2)),
            "score_activation": int(random.integers(2)),
            "class_agnostic": int(random.integers(2)),
            "box_coding": box_coding,
        }
        actual = detect(device, *inputs, **fields, **options)
        assert [each.dtype for each in actual] == [np.int32, dtype, dtype, np.int32]
        for ours, wanted in zip(actual, reference(*inputs, **fields), strict=True):
            tolerance = 0 if ours.dtype == np.int32 else float(ml_dtypes.finfo(dtype).eps) + 1e-6
            np.testing.assert_allclose(ours.astype(float), wanted, tolerance, 2e-5, err_msg=f"{shape}, {fields}")


COUNTS = [*range(1, 40, 2), 64, 65, 255, 256, 257, 511, 513, *range(600, 1500, 100)]


def test_agrees_with_a_float64_reference(device):
    check_random_cases(device, COUNTS)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_random_cases("cpu://", [*COUNTS[::3], 3001], threads=threads)


def test_the_portable_kernels_agree_on_the_cpu():
    check_random_cases("cpu://", COUNTS[::2], tactic="portable")


def small_cases(device):
    check_random_cases(device, [1, 2, 3, 9, 5, 7, 4, 3, 2, 1, 6, 8, 3, 5, 7, 2, 4, 70])


def test_the_kernels_have_no_race_and_stay_in_bounds(check_kernels):
    check_kernels(small_cases)


def test_equality_with_a_threshold_drops_the_box_and_keeps_the_score(device):
    boxes = floats([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [7, 7, 8, 8]])
    scores = floats([[0.9], [0.8], [0.5], [0.49]])
    count, kept, _, _ = detect(device, boxes, scores, max_output_boxes=3)
    assert (count.tolist(), kept.tolist()) == ([[2]], [[[0, 0, 2, 2], [5, 5, 6, 6], [0, 0, 0, 0]]])
    assert detect(device, boxes, scores * 0, score_threshold=0.0, iou_threshold=1.5)[0].tolist() == [[4]]
    assert detect(device, boxes, scores * 0, score_activation=1)[2][0, :4].tolist() == [0.5, 0.5, 0.5, 0]


def test_the_lower_box_and_then_the_lower_class_wins_a_tie(device):
    boxes, scores = floats([[0, 0, 8, 8], [0, 0, 8, 7], [0, 0, 8, 6]]), np.ones((1, 3, 2), np.float32)
    _, kept, _, classes = detect(device, boxes, scores, max_output_boxes=2)
    assert (kept.tolist(), classes.tolist()) == ([[[0, 0, 8, 8]] * 2], [[0, 1]])
    assert detect(device, boxes, scores[..., None], class_agnostic=1)[0].tolist() == [[1]]


def test_a_box_that_is_not_finite_overlaps_nothing_and_a_nan_score_is_dropped(device):
    boxes = floats([[0, 0, 0, 0], [0, 0, 200, 0], [np.nan, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    scores = floats([[np.nan], [4], [3], [2], [1]])
    count, _, kept, _ = detect(device, boxes, scores, np.ones((1, 5, 4), np.float32), box_coding=1)
    assert (count.tolist(), kept[0, :4].tolist()) == ([[3]], [4, 3, 2, 0])


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0), (2, 3, 2)])
def test_nothing_to_keep_gives_zeros(device, shape):
    results = detect(device, np.ones((*shape[:2], 4), np.float32), np.zeros(shape, np.float32), max_output_boxes=5)
    assert [each.shape[1:] for each in results] == [(1,), (5, 4), (5,), (5,)]
    assert all(len(each) == shape[0] and not each.any() for each in results)


@pytest.mark.parametrize("domain", ["TRT", "trt", "trt.plugins", ""])
def test_an_export_for_tensorrt_runs_unchanged(device, domain):
    proto = model("""(float[B, N, 4] raw, float[B, N, 2] scores)
        => (int32[B, 1] n, float[B, 2, 4] b, float[B, 2] s, int32[B, 2] c) {
        boxes = Abs(raw)
        n, b, s, c = EfficientNMS_TRT<background_class = -1, box_coding = 1, iou_threshold = 0.45, max_output_boxes = 2,
            plugin_version = "1", plugin_namespace = "", score_activation = 0, score_threshold = 0.25>(boxes, scores)
        }""")
    proto.graph.node[1].domain = domain
    if domain == "TRT":
        proto.opset_import.append(onnx.helper.make_opsetid(domain, 1))
    results = build(proto, target=device).run({"raw": [[[-2, 2, 2, 2]]] * 4, "scores": [[[0.125, 0.5]]] * 4})
    assert [each.tolist() for each in results.values()] == [
        [row] * 4 for row in ([1], [[1, 1, 3, 3], [0] * 4], [0.5, 0], [1, 0])
    ]


@pytest.mark.parametrize(
    ("fields", "shapes", "message"),
    [
        ({"iou_threshold": 0.0}, [(1, 2, 4), (1, 2, 1)], "iou_threshold must be above 0"),
        ({"score_threshold": float("nan")}, [(1, 2, 4), (1, 2, 1)], "score_threshold must be a number"),
        ({"max_output_boxes": 0}, [(1, 2, 4), (1, 2, 1)], "max_output_boxes must be from 1"),
        ({"box_coding": 2}, [(1, 2, 4), (1, 2, 1)], "box_coding must be 0"),
        ({}, [(2, 4), (1, 2, 1)], "boxes must be"),
        ({}, [(1, 2, 4), (1, 3, 2)], "boxes must be"),
        ({}, [(1, 2, 2, 4), (1, 2, 3)], "boxes must be"),
        ({}, [(1, 2, 4), (1, 2, 3, 2)], "boxes must be"),
        ({}, [(3, 2, 4), (3, 2, 1), (2, 2, 4)], "anchors must be"),
    ],
)
def test_bad_fields_and_shapes_are_named(fields, shapes, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        detect("cpu://", *(np.ones(shape, np.float32) for shape in shapes), **fields)
