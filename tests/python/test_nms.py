import warnings

import ml_dtypes
import numpy as np
import pytest
from support import by_onnxruntime, call_on, check_node_tests, floats, model

import ferrule


def nms(device, boxes, scores, *limits, **fields):
    return call_on(device, ferrule.op("NonMaxSuppression", **fields), boxes, scores, *limits)


def kept(device, boxes, scores, *limits):
    return nms(device, floats(boxes), floats([scores]), *limits)[:, 2].tolist()


def expected(boxes, scores, most, iou, least, centered):
    proto = model(f"""(float[B, N, 4] boxes, float[B, C, N] scores) => (int64[K, 3] y)
        <int64 most = {{{most}}}, float iou = {{{iou}}}, float least = {{{least}}}>
        {{ y = NonMaxSuppression<center_point_box = {centered}>(boxes, scores, most, iou, least) }}""")
    return by_onnxruntime(proto, {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)})[0]


def check_random_cases(device, counts, **options):
    random = np.random.default_rng(4)
    for count in counts:
        shape = int(random.integers(1, 3)), count, 2
        centered = int(random.integers(2))
        places = random.uniform(-1, 1, shape) * random.choice([20, 400]) + random.choice([0, 1e5])
        sizes = random.lognormal(3, random.choice([0.1, 1]), shape)
        boxes = np.concatenate([places, sizes if centered else places + sizes * random.choice([-1, 1], shape)], -1)
        scores = random.normal(size=(shape[0], int(random.integers(1, 4)), count)).round(random.choice([0, 2, 6]))
        types = random.choice([np.float32, np.float32, np.float16, ml_dtypes.bfloat16], 2)
        with warnings.catch_warnings(action="ignore"):
            boxes = boxes.round(random.choice([0, 4])).astype(types[0] if places.max() < 6e4 else np.float32)
        scores = scores.astype(types[1])
        limits = (
            int(random.choice([1, 20, 200, 10**9])),
            float(random.choice([0, 0.1, 0.5, 0.8, 1])),
            float(random.choice([-9, 0, 2])),
        )
        actual = nms(device, boxes, scores, *limits, center_point_box=centered, **options)
        np.testing.assert_array_equal(actual, expected(boxes, scores, *limits, centered), f"{count} boxes, {limits}")


COUNTS = [*range(1, 70, 3), 127, 128, 129, 255, 256, 257, 511, 513, *range(600, 3000, 97)]


def test_agrees_with_onnxruntime(device):
    check_random_cases(device, COUNTS)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_random_cases("cpu://", [*COUNTS, 9001], threads=threads)


def test_the_portable_kernels_agree_on_the_cpu():
    check_random_cases("cpu://", [1, 37, 300, 2500], tactic="portable")


@pytest.mark.long
def test_agrees_on_many_and_large_cases(device):
    check_random_cases(device, [*range(100, 5000, 7 if device == "cpu://" else 101), 30011, 65537])


def crowd(count, side, seed=0):
    """Boxes of very different sizes, a few of them empty or far out."""
    random = np.random.default_rng(seed)
    corners, sizes = random.uniform(0, side, (1, count, 2)), random.lognormal(2, 1, (1, count, 2))
    corners[:, ::97] *= 1e4
    sizes[:, ::101] = 0
    return np.concatenate([corners, corners + sizes], -1).astype(np.float32), random.random((1, 1, count), np.float32)


@pytest.mark.parametrize(("most", "iou"), [(10**9, 0), (10**9, 0.4), (1500, 0.1), (5000, 0.7)])
def test_thousands_of_kept_boxes_agree(each_instruction_set, most, iou):
    boxes, scores = crowd(9000, 700)
    wanted = expected(boxes, scores, most, iou, -1, 0)
    assert len(wanted) > 1100
    for _ in each_instruction_set():
        np.testing.assert_array_equal(nms("cpu://", boxes, scores, most, iou), wanted)


def test_a_million_separate_boxes_are_kept_and_their_twins_are_not():
    corners = np.indices((1000, 1000), np.float32).reshape(2, -1).T * 10
    boxes = np.concatenate([corners, corners + 8], -1)
    order = np.random.default_rng(0).permutation(len(boxes) + 5000)
    scores = np.argsort(order).astype(np.float32)
    twins = np.stack([np.arange(5000), len(boxes) + np.arange(5000)])
    losers = twins[scores[twins].argmin(0), np.arange(5000)]
    selected = nms("cpu://", np.concatenate([boxes, boxes[:5000] + 1])[None], scores[None, None], 10**9, 0.5)
    np.testing.assert_array_equal(selected[:, 2], order[::-1][~np.isin(order[::-1], losers)])


def test_without_a_quota_memory_follows_the_rows_that_are_kept():
    graph = """(float[B, N, 4] boxes, float[B, C, N] scores, float least) => (int64[K, 3] y)
        <int64 most = {9223372036854775807}, float iou = {0.5}>
        { y = NonMaxSuppression(boxes, scores, most, iou, least) }"""
    context = ferrule.build(model(graph), threads=2).context()
    corners = np.arange(1000, dtype=np.float32)[None, :, None].repeat(2, 0).repeat(2, 2)
    inputs = {"boxes": np.concatenate([corners, corners + 1], -1), "scores": np.zeros((2, 2000, 1000), np.float32)}
    inputs["scores"][:, 7, 3] = 2
    inputs["scores"][:, 100:200] = 1
    assert context.run(inputs | {"least": np.float32(1)})["y"].tolist() == [[0, 7, 3], [1, 7, 3]]
    assert context.memory_bytes < inputs["scores"].nbytes / 4
    # These are more rows than it had room for.
    np.testing.assert_array_equal(context.run(inputs | {"least": np.float32(0)})["y"], np.argwhere(inputs["scores"]))


def test_passes_the_node_tests_of_onnx(device):
    check_node_tests("NonMaxSuppression", device, at_least=9)


@pytest.fixture
def band_counts():
    """A device sorts up to 1024 candidates at once, and a block filters 2048 scores."""
    return [1024, 1025, 2048, 2049, 5000]


def test_candidates_come_in_order_across_bands(device, band_counts):
    """The boxes are all alike but for a few, so the kept ones show how far, and in what order, the rest were taken."""
    random = np.random.default_rng(11)
    for count in band_counts:
        boxes = (
            np.tile(floats(0, 0, 1, 1), (1, count, 1))
            + 2 * (random.random((1, count, 1)) < 0.01) * np.arange(count)[:, None]
        )
        scores = np.stack([np.ones(count), random.normal(size=count), 1 + random.integers(0, 3, count) * 2.0**-23])[
            None
        ]
        inputs = boxes.astype(np.float32), scores.astype(np.float32), count, 0.5, -9.0
        np.testing.assert_array_equal(nms(device, *inputs), expected(*inputs, 0))


def small_cases(device):
    check_random_cases(device, [1, 37, 300])
    test_candidates_come_in_order_across_bands(device, [1300])
    test_a_box_that_is_not_finite_overlaps_nothing_and_a_nan_score_is_dropped(device)


def test_the_kernels_have_no_race_and_stay_in_bounds(check_kernels):
    check_kernels(small_cases)


def test_the_lower_index_wins_a_tie(device):
    assert kept(device, [[0, 0, 1, 1]] * 3, [1, 1, 1], 3, 0.5) == [0]
    assert kept(device, [[0, 0, 1, 1]] * 2, [-0.0, 0.0], 3, 0.5) == [0]


def test_equality_with_a_threshold_keeps_the_box_and_drops_the_score(device):
    assert kept(device, [[0, 0, 2, 2], [0, 0, 2, 1]], [0.9, 0.8], 2, 0.5) == [0, 1]
    assert kept(device, [[0, 0, 2, 2], [5, 5, 6, 6]], [0.5, 0.75], 2, 0.5, 0.5) == [1]


def test_a_score_just_above_zero_passes_a_threshold_of_zero(device):
    assert kept(device, [[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]], [0, 1e-45, -0.0], 3, 0.5, 0.0) == [1]


def test_the_areas_of_float16_boxes_do_not_overflow(device):
    boxes = np.array([[[0, 0, 600, 600], [8, 8, 600, 600], [700, 700, 1400, 1400]]], np.float16)
    assert nms(device, boxes, np.array([[[3, 2, 1]]], np.float16), 3, 0.5)[:, 2].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("shape", "limits"),
    [
        ((1, 1, 0), (5, 0.5)),
        ((0, 1, 3), (5,)),
        ((1, 0, 3), (5,)),
        ((1, 1, 3), (5, 0.5, 2)),
        ((1, 1, 3), ()),
        ((1, 1, 3), (-1,)),
    ],
)
def test_nothing_to_keep_is_no_error(device, shape, limits):
    selected = nms(device, np.ones((shape[0], shape[2], 4), np.float32), np.ones(shape, np.float32), *limits)
    assert (selected.shape, selected.dtype) == ((0, 3), np.int64)


def test_every_image_of_a_batch_gets_its_detections(device):
    boxes = np.tile(floats([0, 0, 1, 1], [0, 0, 1, 1]), (4, 1, 1))
    scores = floats([[1, 0]], [[0, 1]], [[1, 0]], [[0, 1]])
    assert nms(device, boxes, scores, 2, 0.5).tolist() == [[0, 0, 0], [1, 0, 1], [2, 0, 0], [3, 0, 1]]


def test_a_box_that_is_not_finite_overlaps_nothing_and_a_nan_score_is_dropped(device):
    boxes = [
        [0, 0, np.inf, 1],
        [0, 0, 1, 1],
        [np.nan, 0, 1, 1],
        [0, 0, 1, np.nan],
        [0, 0, 1, 1],
        [-3e38, -3e38, 3e38, 3e38],
    ]
    assert kept(device, boxes, [np.inf, 4, 3, 2, 1, -np.inf], 9, 0.1) == [0, 1, 2, 3, 5]
    assert kept(device, boxes[:2], [np.nan, 1], 9, None, None) == [1]
    assert kept(device, boxes[:2], [1, 1], 9, 0.5, float("nan")) == []


def test_wild_boxes_among_many_give_the_same_on_every_device(device):
    random = np.random.default_rng(5)
    boxes = random.uniform(0, 300, (1, 2000, 4)).astype(np.float32)
    wild = random.random(boxes.shape) < 0.03
    boxes[wild] = random.choice([np.nan, np.inf, -np.inf, 3e38, -1e20, 1e-30], wild.sum())
    scores = random.random((1, 1, 2000), np.float32)
    tame = np.where(np.isfinite(boxes).all(-1, keepdims=True), boxes, 0)
    np.testing.assert_array_equal(nms(device, boxes, scores, 2000, 0.6), expected(tame, scores, 2000, 0.6, -1, 0))


@pytest.mark.parametrize(
    ("scores", "limits", "message"),
    [
        ((1, 1, 2), (1, 1.5), "iou_threshold must be from 0 to 1"),
        ((1, 1, 2), (1, float("nan")), "iou_threshold must be from 0 to 1"),
        ((1, 2, 1), (1,), r"boxes is \[1, 2, 4\], scores is \[1, 2, 1\]"),
        ((1, 1, 2), (1.5,), r"input 2 \(max_output_boxes_per_class\) must be an integer"),
        ((1, 1, 2), ([1, 2],), "must be one number"),
        ((1, 1, 2), (1, 0, 0, 0), "takes 5 inputs, but is given 6"),
    ],
)
def test_bad_inputs_are_named(device, scores, limits, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        nms(device, np.ones((1, 2, 4), np.float32), np.ones(scores, np.float32), *limits)
