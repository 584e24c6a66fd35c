import numpy as np
import pytest
from sampling import FLOAT_TYPES, WILD, assert_agrees, call
from support import ROOT, by_onnxruntime, check_node_tests, floats, model, run

import ferrule

MODES = ["avg", "max", "mmcv max"]


def roi_align(device, x, rois, images, size=(2, 2), ratio=0, scale=1.0, aligned=True, mode="avg", **options):
    options |= {"output_height": size[0], "output_width": size[1], "sampling_ratio": ratio, "spatial_scale": scale}
    if mode == "mmcv max":
        op = ferrule.op("mmcv::MMCVRoiAlign", mode="max", aligned=int(aligned), **options)
        return call(device, op, x, np.concatenate([np.array(images, rois.dtype)[:, None], rois], 1))
    shift = "half_pixel" if aligned else "output_half_pixel"
    op = ferrule.op("RoiAlign", mode=mode, coordinate_transformation_mode=shift, **options)
    return call(device, op, x, rois, np.asarray(images))


def samples_along(start, end, bins, size, ratio, aligned):
    """The two pixels of each sample and their weights, as [bin, sample, 2]."""
    extent = end - start if aligned else max(end - start, 1)
    grid = ratio or max(int(np.ceil(extent / bins)), 0)
    at = start + (np.arange(bins)[:, None] + (np.arange(grid) + 0.5) / max(grid, 1)) * extent / bins
    inside = np.clip(at, 0, size - 1)
    pixels = np.minimum(inside.astype(int)[..., None] + [0, 1], size - 1)
    return pixels, np.stack([1 - inside % 1, inside % 1], -1) * ((at >= -1) & (at <= size))[..., None]


def expected(x, rois, images, size=(2, 2), ratio=0, scale=1.0, aligned=True, mode="avg"):
    y = np.zeros((len(rois), x.shape[1], *size))
    for result, box, image in zip(y, rois.astype(np.float64) * scale - aligned / 2, images, strict=True):
        rows, down = samples_along(box[1], box[3], size[0], x.shape[2], ratio, aligned)
        columns, across = samples_along(box[0], box[2], size[1], x.shape[3], ratio, aligned)
        if rows.size and columns.size:
            corners = x[image][:, rows][..., columns].astype(np.float64) * np.multiply.outer(down, across)
            samples = corners.max((3, 6)) if mode == "max" else corners.sum((3, 6))
            result[:] = samples.mean((2, 4)) if mode == "avg" else samples.max((2, 4))
    return y


def random_case(random, channels, count=9, most=40):
    """Boxes inside the image, across its edges, beyond it, and inverted. No sample lies just on the jump at an edge."""
    x = random.normal(size=(random.integers(1, 4), channels, *random.integers(1, most, 2)))
    scale = float(random.choice([1, 0.25, 0.5]))
    sides = np.array(x.shape[:1:-1]) / scale
    corners = random.uniform(-0.3, 1.1, (count, 2)) * sides
    rois = np.concatenate([corners, corners + random.uniform(-0.1, 0.9, (count, 2)) * sides], 1).astype(np.float32)
    images = random.integers(0, len(x), count).astype(random.choice([np.int32, np.int64]))
    fields = {
        "size": random.integers(1, 9, 2).tolist(),
        "ratio": int(random.choice([0, 0, 1, 2, 3, 5])),
        "scale": scale,
        "aligned": bool(random.integers(2)),
        "mode": str(random.choice(["avg", *MODES])),
    }
    return (x.astype(random.choice([np.float32, *FLOAT_TYPES])), rois, images), fields


def check_random_cases(device, all_channels, count=9, most=40, **options):
    random = np.random.default_rng(1)
    for channels in all_channels:
        inputs, fields = random_case(random, channels, count, most)
        actual = roi_align(device, *inputs, **fields, **options)
        assert_agrees(actual, expected(*inputs, **fields), inputs[0].dtype, (inputs[0].shape, fields))


CHANNELS = [*range(1, 21), 31, 32, 33, 50]


def test_agrees_with_float64(device):
    check_random_cases(device, CHANNELS)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_random_cases("cpu://", CHANNELS, threads=threads)
        check_random_cases("cpu://", [2, 5], count=70, threads=threads)


@pytest.mark.long
def test_agrees_on_many_and_large_cases(device):
    check_random_cases(device, CHANNELS * 10, count=20, most=90)


@pytest.mark.long
def test_agrees_with_torchvision():
    script = """
import ferrule, itertools, torch, torchvision
torch.manual_seed(0)
x, corners = torch.randn(2, 70, 50, 76), torch.rand(300, 2) * 320 - 20
rois = torch.cat([torch.randint(2, (300, 1)), corners, corners + torch.rand(300, 2) * 200], 1)
for aligned, ratio in itertools.product((0, 1), (-1, 2, 3)):
    op = ferrule.op(
        "mmcv::MMCVRoiAlign", output_height=7, output_width=5, spatial_scale=0.25, sampling_ratio=ratio, aligned=aligned
    )
    wanted = torchvision.ops.roi_align(x, rois, (7, 5), 0.25, ratio, bool(aligned))
    torch.testing.assert_close(op(x, rois), wanted, atol=2e-5, rtol=0)
"""
    run(ROOT / ".dev/torch/bin/python", "-c", script)


def test_passes_the_node_tests_of_onnx(device):
    check_node_tests("RoiAlign", device, 3)


def check_small_cases(device):
    check_random_cases(device, [1, 9, 3, 2, 4, 1], count=3, most=7)
    test_a_box_that_is_not_finite_or_is_beyond_float32s_pixels_gives_zeros(device, "max")
    test_a_batch_index_out_of_range_names_the_box(device, 2)


def test_the_kernels_are_clean(check_kernels):
    check_kernels(check_small_cases)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 15, 16, 21])
def test_agrees_with_onnxruntime_at_any_shape(opset, mode):
    proto = model(
        f"""(float[N, C, H, W] x, float[R, 4] rois, int64[R] images) => (float[R, C, 3, 4] y)
        {{ y = RoiAlign<output_height = 3, output_width = 4, mode = "{mode}">(x, rois, images) }}""",
        opset,
    )
    engine = ferrule.build(proto, fallback=False)
    random = np.random.default_rng(2)
    for shape, count in ((1, 3, 20, 30), 5), ((2, 20, 33, 9), 11), ((1, 3, 20, 30), 0):
        rois = np.sort(random.uniform(0, 35, (count, 2, 2)), 1).reshape(-1, 4).astype(np.float32)
        inputs = {"x": random.random(shape, np.float32), "rois": rois, "images": random.integers(0, shape[0], count)}
        assert_agrees(engine.run(inputs)["y"], by_onnxruntime(proto, inputs)[0])


@pytest.mark.parametrize("domain", ["TRT::", "trt::", "trt.plugins::", ""])
@pytest.mark.parametrize(("mode", "shift", "version"), [(1, 1, "1"), (0, 1, "2"), (1, 0, "2")])
def test_tensorrt_spells_its_modes_as_integers(domain, mode, shift, version):
    (x, rois, images), _ = random_case(np.random.default_rng(3), 5)
    op = ferrule.op(f"{domain}ROIAlign_TRT", plugin_version=version, mode=mode, coordinate_transformation_mode=shift)
    wanted = expected(x, rois, images, (1, 1), aligned=shift == 1, mode="avg" if mode else "max")
    assert_agrees(op(x, rois, images), wanted, x.dtype)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_mmcvs_boxes_start_with_their_image(device, dtype):
    x = np.random.default_rng(4).normal(size=(3, 2, 9, 9)).astype(dtype)
    rois = np.array([[2, 1, 2, 6.5, 7], [0, 0, 0, 3, 8.25]], dtype)
    op = ferrule.op("mmcv::MMCVRoiAlign", output_height=2, output_width=2)
    assert_agrees(call(device, op, x, rois), expected(x, rois[:, 1:], [2, 0]), dtype)


@pytest.mark.parametrize(("mode", "wanted"), [("avg", 1), ("max", 0.25), ("mmcv max", 1)])
def test_max_is_the_largest_weighted_corner_except_in_mmcv(device, mode, wanted):
    y = roi_align(device, np.ones((1, 1, 4, 4), np.float32), floats([0, 0, 2, 2]), [0], aligned=False, mode=mode)
    assert y.ravel().tolist() == [wanted] * 4


@pytest.mark.parametrize("image", [2, -1, 2**32, -(2**63)])
def test_a_batch_index_out_of_range_names_the_box(device, image):
    x, rois = np.ones((2, 1, 4, 4), np.float32), np.ones((3, 4), np.float32)
    for mode in "avg", "mmcv max":
        with pytest.raises(ferrule.InvalidArgumentError, match="the batch index of box 1 is out of range"):
            roi_align(device, x, rois, [0, image, 1], mode=mode)


@pytest.mark.parametrize("image", WILD)
def test_mmcvs_batch_index_may_be_any_float(device, image):
    with pytest.raises(ferrule.InvalidArgumentError, match="the batch index of box 0 is out of range"):
        roi_align(device, np.ones((2, 1, 4, 4), np.float32), floats([0, 0, 1, 1]), [image], mode="mmcv max")


@pytest.mark.parametrize("mode", MODES)
def test_a_box_that_is_not_finite_or_is_beyond_float32s_pixels_gives_zeros(device, mode):
    rois = np.where(np.eye(4, dtype=bool), floats(*WILD)[:, None, None], floats(0, 0, 3, 3)).reshape(-1, 4)
    for ratio in 0, 2:
        y = roi_align(device, np.ones((1, 1, 4, 4), np.float32), rois, [0] * len(rois), ratio=ratio, mode=mode)
        np.testing.assert_array_equal(y, np.zeros((len(rois), 1, 2, 2)))


@pytest.mark.parametrize("mode", MODES)
def test_a_huge_box_takes_only_the_samples_in_the_image(device, mode):
    x = np.random.default_rng(5).normal(size=(1, 2, 5, 4)).astype(np.float32)
    rois = floats([-100, -60, 156, 196], [1, 2, 513, 130], [-250, -120, 6, 8])
    actual, wanted = roi_align(device, x, rois, [0] * 3, mode=mode), expected(x, rois, [0] * 3, mode=mode)
    np.testing.assert_allclose(actual, wanted, 1e-4, 1e-9)
    # These have 2^48 samples each.
    y = roi_align(
        device, np.ones_like(x), floats(*[[-(2**23), -(2**23), 2**23, 2**23]] * 9), [0] * 9, (1, 1), mode=mode
    )
    assert 0 < y.min() <= y.max() <= (1e-12 if mode == "avg" else 1)


def test_pixels_that_are_not_finite_reach_only_the_bins_that_read_them(device):
    x = np.ones((1, 1, 8, 8), np.float32)
    x[0, 0, 1, 1], x[0, 0, 6, 6] = np.inf, np.nan
    y = roi_align(device, x, floats([0.25, 0.25, 8.25, 8.25]), [0], ratio=3)
    np.testing.assert_allclose(y[0, 0], [[np.inf, 1], [1, np.nan]], 1e-6)


def test_boxes_beyond_one_round_of_plans_and_far_apart_samples():
    """On so long an image a plan takes a megabyte, so 16 make a round."""
    random = np.random.default_rng(6)
    x = random.normal(size=(2, 2, 2, 120_000)).astype(np.float32)
    left = random.integers(0, 119_000, 40)
    rois = np.stack([left, left * 0, left + 512, left * 0 + 2], 1).astype(np.float32)
    images = random.integers(0, 2, 40)
    for ratio in 0, 2:
        assert_agrees(roi_align("cpu://", x, rois, images, ratio=ratio), expected(x, rois, images, ratio=ratio))


@pytest.mark.parametrize(("channels", "count"), [(3, 0), (0, 2)])
def test_nothing_to_pool_is_no_error(device, channels, count):
    x, rois = np.ones((1, channels, 4, 4), np.float32), np.ones((count, 4), np.float32)
    assert roi_align(device, x, rois, np.zeros(count, np.int64)).shape == (count, channels, 2, 2)


@pytest.mark.parametrize(
    ("shape", "rois", "options", "message"),
    [
        ((1, 1, 4, 4), (1, 5), {}, r"rois must be \[R, 4\]"),
        ((1, 1, 4, 4), (2, 4), {}, r"and batch_indices \[R\]"),
        ((1, 1, 4, 4), (1, 3), {"mode": "mmcv max"}, r"rois must be \[R, 5\]"),
        ((1, 1, 0, 4), (1, 4), {}, "height and width must be from 1"),
        ((1, 1, 4, 4), (1, 4), {"size": (0, 1)}, "output_height and output_width must be"),
        ((1, 1, 4, 4), (1, 4), {"ratio": 2**40}, "sampling_ratio must be at most"),
        ((1, 1, 4, 4), (1, 4), {"scale": np.inf}, "spatial_scale must be finite"),
        ((1, 1, 4, 4), (1, 4), {"mode": "sum"}, 'mode must be "avg" or "max"'),
    ],
)
def test_bad_inputs_are_named(shape, rois, options, message):
    with pytest.raises(ferrule.Error, match=message):
        roi_align("cpu://", np.ones(shape, np.float32), np.ones(rois, np.float32), [0], **options)
