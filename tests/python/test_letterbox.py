import cv2
import ml_dtypes
import numpy as np
import pytest
from support import at_end_of_page, call_on

import ferrule

RAW = {"scale": 1}


def geometry(shape, height, width):
    ratio = min(height / shape[0], width / shape[1])
    rows, columns = max(round(shape[0] * ratio), 1), max(round(shape[1] * ratio), 1)
    return ratio, rows, columns, (height - rows) // 2, (width - columns) // 2


def bilinear(image, rows, columns):
    for axis, size in enumerate((rows, columns)):
        length = image.shape[axis]
        at = np.clip((np.arange(size) + 0.5) * length / size - 0.5, 0, length - 1)
        first = at.astype(int)
        weight = (at - first).reshape((-1,) + (1,) * (2 - axis))
        image = image.take(first, axis) * (1 - weight) + image.take(np.minimum(first + 1, length - 1), axis) * weight
    return image


def reference(image, height, width, resize=bilinear, pad=114):
    _, rows, columns, top, left = geometry(image.shape, height, width)
    canvas = np.full((height, width, 3), float(pad))
    canvas[top : top + rows, left : left + columns] = resize(image, rows, columns)
    return canvas.transpose(2, 0, 1)


def random_cases(count):
    random = np.random.default_rng(1)
    sizes = [
        ((1, 1), (3, 5)),
        ((2, 300), (17, 16)),
        ((300, 1), (9, 33)),
        ((48, 64), (64, 64)),
        ((216, 384), (128, 192)),
    ]
    sizes += [(random.integers(1, 150, 2), random.integers(1, 150, 2)) for _ in range(count)]
    for source, (height, width) in sizes:
        yield random.integers(0, 256, (2, *source, 3), np.uint8), int(height), int(width)


def check_against_float64(device, count, **options):
    for images, height, width in random_cases(count):
        planes, placement = call_on(
            device, ferrule.op("Letterbox", height=height, width=width, **RAW, **options), images
        )
        ratio, _, _, top, left = geometry(images.shape[1:], height, width)
        np.testing.assert_allclose(planes, [reference(image, height, width) for image in images], atol=0.02)
        np.testing.assert_allclose(placement, [[ratio, left, top]] * 2, rtol=1e-6)


def test_agrees_with_a_float64_reference(device):
    check_against_float64(device, 40)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_against_float64("cpu://", 40, threads=threads)
        test_nv12_agrees_with_the_standards("cpu://", "bt709", "limited")
        test_a_narrow_output_is_the_float32_one_rounded("cpu://", ml_dtypes.bfloat16)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_output_is_the_float32_one_rounded(device, dtype):
    for images, height, width in random_cases(6):
        fields = {"height": height, "width": width, "mean": (120, 110, 100), "scale": 1 / 58, "swap_rb": 1}
        wide, narrow = (
            call_on(device, ferrule.op("Letterbox", output_type=name, **fields), images)[0]
            for name in ("float32", np.dtype(dtype).name)
        )
        np.testing.assert_array_equal(narrow, wide.astype(dtype), strict=True)


def test_a_very_long_row_is_sampled_where_it_should_be(device):
    """Its pixels rise by 1 from 0 to 199, over and over, so a sample's value tells its place."""
    length, width = 1_000_003, 3001
    image = np.broadcast_to((np.arange(length) % 200).astype(np.uint8)[:, None], (1, 1, length, 3)).copy()
    planes, _ = call_on(device, ferrule.op("Letterbox", height=1, width=width, **RAW), image)
    np.testing.assert_allclose(planes[0], reference(image[0], 1, width), atol=0.02)


def test_the_portable_kernels_agree_on_the_cpu():
    check_against_float64("cpu://", 10, tactic="portable")


def small_cases(device):
    for shape, layout in ((2, 1, 1, 3), "packed"), ((1, 9, 70, 3), "packed"), ((2, 3, 2), "nv12"), ((1, 9, 70), "nv12"):
        op = ferrule.op("Letterbox", height=5, width=67, format=layout, output_type="float16", **RAW)
        assert call_on(device, op, np.full(shape, 128, np.uint8))[0].min() >= 114


def test_the_kernel_has_no_race_and_stays_in_bounds(check_kernels):
    check_kernels(small_cases)


def test_is_within_a_grey_level_of_opencv(device):
    for images, height, width in random_cases(20):
        planes, _ = call_on(device, ferrule.op("Letterbox", height=height, width=width, **RAW), images)
        expected = reference(images[0], height, width, lambda image, rows, columns: cv2.resize(image, (columns, rows)))
        np.testing.assert_allclose(planes[0], expected, atol=1)


@pytest.mark.parametrize(("source_rows", "rows"), [(5, 2), (7, 4), (1, 1)])
def test_a_size_halfway_between_two_rounds_to_even(source_rows, rows):
    planes, _ = ferrule.op("Letterbox", height=8, width=8, pad_value=0)(np.full((1, source_rows, 16, 3), 255, np.uint8))
    assert np.count_nonzero(planes[0, 0, :, 0]) == rows


def test_mean_and_scale_follow_the_swapped_planes_and_cover_the_padding(device):
    op = ferrule.op(
        "Letterbox", height=2, width=1, swap_rb=True, mean=(1, 2, 3), scale=np.array([1, 10, 100]), pad_value=5
    )
    planes, _ = call_on(device, op, np.array([[[[10, 20, 30]]]], np.uint8))
    assert planes[0, :, :, 0].tolist() == [[29, 4], [180, 30], [700, 200]]


def test_defaults_give_fractions_on_grey():
    planes, _ = ferrule.op("ferrule::Letterbox", height=2, width=1)(np.full((1, 1, 1, 3), 255, np.uint8))
    np.testing.assert_allclose(planes[0, 0, :, 0], [1, 114 / 255], rtol=1e-6)


# Red from V, green from U and V, and blue from U, as published for full-range signals.
MATRICES = {"bt601": (1.402, -0.344136, -0.714136, 1.772), "bt709": (1.5748, -0.187324, -0.468124, 1.8556)}


@pytest.mark.parametrize("color_range", ["limited", "full"])
@pytest.mark.parametrize("matrix", MATRICES)
def test_nv12_agrees_with_the_standards(device, matrix, color_range):
    random = np.random.default_rng(2)
    for rows, columns, height, width in (2, 2, 5, 7), (36, 50, 23, 41), (20, 90, 64, 200):
        frame = random.integers(0, 256, (1, rows * 3 // 2, columns + 14), np.uint8)[:, :, :columns]
        y = frame[0, :rows].astype(float)
        u, v = (frame[0, rows:, i::2].repeat(2, 0).repeat(2, 1) - 128.0 for i in (0, 1))
        if color_range == "limited":
            y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
        rv, gu, gv, bu = MATRICES[matrix]
        rgb = np.clip(np.stack([y + rv * v, y + gu * u + gv * v, y + bu * u], -1), 0, 255)
        op = ferrule.op(
            "Letterbox", height=height, width=width, format="nv12", color_matrix=matrix, color_range=color_range, **RAW
        )
        np.testing.assert_allclose(call_on(device, op, frame)[0][0], reference(rgb, height, width), atol=0.02)


def test_crops_flips_and_other_channel_orders_are_read_as_they_look():
    op = ferrule.op("Letterbox", height=20, width=24)
    whole = np.random.default_rng(3).integers(0, 256, (2, 40, 50, 4), np.uint8)
    packed = whole[..., :3].copy()
    for view in (
        packed[:, 3:30, 5:41],
        packed[:, ::2],
        packed[:, ::-1],
        packed[..., ::-1],
        whole[..., :3],
        packed.swapaxes(1, 2),
    ):
        np.testing.assert_array_equal(op(view)[0], op(view.copy())[0])


@pytest.mark.parametrize("side", [17, 39, 90])
@pytest.mark.parametrize("shape", [(1, 7, 3, 3), (1, 9, 40, 3), (1, 40, 40, 3), (1, 2, 1, 3), (1, 6, 34)])
def test_reads_nothing_past_the_image(shape, side):
    image = at_end_of_page(np.zeros(shape, np.uint8))
    planes, _ = ferrule.op("Letterbox", height=side, width=side, format="packed" if len(shape) == 4 else "nv12")(image)
    assert np.isfinite(planes).all()


def test_an_empty_batch_is_no_error(device):
    planes, placement = call_on(device, ferrule.op("Letterbox", height=4, width=5), np.zeros((0, 8, 8, 3), np.uint8))
    assert (planes.shape, placement.shape) == ((0, 3, 4, 5), (0, 3))


@pytest.mark.parametrize(
    ("fields", "shape", "message"),
    [
        ({"height": None}, (1, 2, 2, 3), 'field "height" is required'),
        ({"height": 0}, (1, 2, 2, 3), "from 1 to 32768"),
        ({"height": 1.5}, (1, 2, 2, 3), "must be of type int, but is the float 1.5"),
        ({"heigth": 1}, (1, 2, 2, 3), 'no field "heigth"; its fields are height, width'),
        ({"mean": [1, 2]}, (1, 2, 2, 3), "one value or three"),
        ({"format": "yuv"}, (1, 2, 2, 3), '"packed" or "nv12"'),
        ({"output_type": "int8"}, (1, 2, 2, 3), 'output_type must be "float32"'),
        ({}, (2, 2, 3), r"input 0 \(image\) must have 4 axes, but has 3"),
        ({}, (1, 2, 2, 4), r"an image is \[N, H, W, 3\]; image is \[1, 2, 2, 4\]"),
        ({}, (1, 0, 2, 3), "sides must be from 1"),
        ({"format": "nv12"}, (1, 4, 2), "H and W even"),
    ],
)
def test_bad_fields_and_images_are_named(fields, shape, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        ferrule.op("Letterbox", **{"height": 4, "width": 4, **fields})(np.zeros(shape, np.uint8))
