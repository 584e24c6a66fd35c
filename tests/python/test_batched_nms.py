import ml_dtypes
import numpy as np
import pytest
from support import by_onnxruntime, floats, model

import ferrule

ONE_CATEGORY = """(float[1, N, 4] boxes, float[1, 1, N] scores, float iou) => (int64[K, 3] y) <int64 most = {1000000}>
    { y = NonMaxSuppression(boxes, scores, most, iou) }"""


def batched_nms(device, *inputs, iou):
    placed = (ferrule.Tensor(each).to(device, copy=True) for each in inputs)
    return ferrule.op("BatchedNms")(*placed, iou).numpy().tolist()


def expected(boxes, scores, categories, iou):
    kept = []
    for category in np.unique(categories):
        (own,) = np.nonzero(categories == category)
        feeds = {"boxes": floats(boxes[own]), "scores": floats([scores[own]]), "iou": np.array(iou, np.float32)}
        kept += own[by_onnxruntime(model(ONE_CATEGORY), feeds)[0][:, 2]].tolist()
    return sorted(kept, key=lambda box: (-float(scores[box]), box))


def check_scene(device, count, kinds, iou=0.4, dtype=np.float32):
    random = np.random.default_rng(count)
    corners = random.uniform(-100, 100, (count, 2))
    boxes = np.concatenate([corners, corners + random.uniform(-40, 40, (count, 2))], 1).astype(dtype)
    scores = random.normal(size=count).round(2).astype(dtype)
    # They differ only in their high bits, and a few of them have most of the boxes.
    categories = ((random.random(count) ** 4 * kinds).astype(np.int64) - kinds // 2) << 40
    assert batched_nms(device, boxes, scores, categories, iou=iou) == expected(boxes, scores, categories, iou)


@pytest.mark.parametrize(("count", "kinds"), [(0, 1), (1, 1), (60, 5), (257, 40), (3000, 1), (5000, 3), (4000, 150)])
@pytest.mark.parametrize("iou", [0.0, 0.4])
def test_each_category_keeps_what_onnxruntime_does(device, count, kinds, iou):
    check_scene(device, count, kinds, iou)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_widened(device, dtype):
    check_scene(device, 700, 4, dtype=dtype)


def test_every_instruction_set_agrees(each_instruction_set):
    for _ in each_instruction_set():
        check_scene("cpu://", 2500, 6)


def test_any_int64_is_a_category_and_nan_scores_are_dropped(device):
    categories = np.int64([-(2**63), 2**63 - 1, 2**63 - 2, 0, -1, 2**32, 2**63 - 1, 0, 7])
    boxes, scores = np.tile(floats(0, 0, 1, 1), (9, 1)), floats(-np.inf, 1, 1, 2, 3, 4, 5, 2, np.nan)
    assert batched_nms(device, boxes, scores, categories, iou=0.5) == [6, 5, 4, 3, 2, 0]


def test_a_category_for_each_of_many_boxes_keeps_them_all(device):
    count = 1_000_000 if device == "cpu://" else 20_000  # Comparing all pairs would not end.
    boxes, scores = np.tile(floats(0, 0, 1, 1), (count, 1)), np.arange(count, dtype=np.float32)
    assert batched_nms(device, boxes, scores, np.arange(count) * 3, iou=0.5) == list(range(count))[::-1]


def check_a_small_scene(device):
    check_scene(device, 300, 5)


def test_the_kernels_have_no_race_and_stay_in_bounds(check_kernels):
    check_kernels(check_a_small_scene)


@pytest.mark.parametrize(("count", "iou", "message"), [(3, 0.5, r"categories is \[3\]"), (2, -1.0, "from 0 to 1")])
def test_bad_inputs_are_named(device, count, iou, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        batched_nms(device, np.ones((2, 4), np.float32), floats(1, 2), np.arange(count), iou=iou)
