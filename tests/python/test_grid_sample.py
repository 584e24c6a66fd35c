import itertools

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, at_end_of_page, build, by_onnxruntime, call_on, check_node_tests, floats, model, run

import ferrule

MODES = "linear", "nearest", "cubic"
PADDINGS = "zeros", "border", "reflection"
SETTINGS = [
    {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    for mode, padding, aligned in itertools.product(MODES, PADDINGS, (0, 1))
]


def sample(device, x, grid, **fields):
    return call_on(device, ferrule.op("GridSample", **fields), x, grid)


def taps(values, size, mode, padding_mode, align_corners):
    """Pairs of pixels and their weights. A pixel outside an image with zeros round it is `size`."""
    at = (values + 1) * (size - 1) / 2 if align_corners else ((values + 1) * size - 1) / 2
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        pixel = (np.rint(at) if mode == "nearest" else np.floor(at) + offset).astype(int)
        far = np.abs(at - pixel)
        cubic = np.where(far < 1, np.polyval([1.25, -2.25, 0, 1], far), np.polyval([-0.75, 3.75, -6, 3], far))
        reach = int(np.abs(pixel).max(initial=0)) + 1
        how = {
            "zeros": {"constant_values": size},
            "border": {"mode": "edge"},
            "reflection": {"mode": "reflect" if align_corners else "symmetric"},
        }
        padded = np.pad(np.arange(size), reach, **how[padding_mode])
        yield padded[pixel + reach], {"nearest": np.ones_like(far), "linear": 1 - far, "cubic": cubic}[mode]


def reference(x, grid, **fields):
    axes = grid.shape[-1]
    padded = np.moveaxis(np.pad(x.astype(float), [(0, 0)] * 2 + [(0, 1)] * axes), 1, -1)
    batch = np.arange(len(x)).reshape(-1, *[1] * axes)
    each = [taps(grid[..., axes - 1 - axis].astype(float), x.shape[2 + axis], **fields) for axis in range(axes)]
    total = 0
    for corner in itertools.product(*each):
        pixels, weights = zip(*corner, strict=True)
        total = total + padded[batch, *pixels] * np.prod(weights, 0)[..., None]
    return np.moveaxis(total, -1, 1)


def random_inputs(random, shape, points, dtype=np.float32, grid_type=np.float32):
    """Coordinates are multiples of 1/256, so that no rounding decides which pixel is the nearest."""
    reach = random.choice([200, 300, 1000])
    grid = random.integers(-reach, reach, (shape[0], *points, len(points))) / 256
    return random.uniform(-1, 1, shape).astype(dtype), grid.astype(grid_type)


def check(device, x, grid, fields, **options):
    actual = sample(device, x, grid, **fields, **options)
    assert actual.dtype == x.dtype
    tolerance = 2e-5 + 2 * float(ml_dtypes.finfo(x.dtype).eps)
    np.testing.assert_allclose(
        actual.astype(float), reference(x, grid, **fields), 0, tolerance, err_msg=f"{x.shape}, {grid.shape}, {fields}"
    )


def check_small_cases(device, rounds, **options):
    """Sides from 1, which is less than a window, and every length of a vector's tail."""
    random = np.random.default_rng(6)
    for _, axes, fields in itertools.product(range(rounds), (2, 3), SETTINGS):
        shape = (random.integers(1, 4), random.integers(1, 7), *random.integers(1, 10, axes))
        types = random.choice([np.float32, np.float32, np.float16, ml_dtypes.bfloat16], 2)
        check(device, *random_inputs(random, shape, random.integers(1, 6, axes), *types), fields, **options)


def test_agrees_with_a_float64_reference(device):
    check_small_cases(device, 4)


# Several images to a tile, several tiles to an image, several runs of channels, and several channels to a GPU's thread.
LARGE = [
    ((70, 1, 6, 9), (3, 9)),
    ((2, 3, 20, 31), (19, 27)),
    ((1, 37, 9, 8), (3, 683)),
    ((1, 5, 5, 6, 7), (3, 27, 27)),
    ((1, 259, 4, 5), (45, 47)),
]


def check_large_cases(device, shapes, **options):
    random = np.random.default_rng(7)
    for (shape, points), mode in itertools.product(shapes, MODES):
        fields = {"mode": mode, "padding_mode": str(random.choice(PADDINGS)), "align_corners": int(random.integers(2))}
        check(
            device,
            *random_inputs(random, shape, points, *random.choice([np.float32, np.float16], 2)),
            fields,
            **options,
        )


def test_agrees_across_tiles_and_blocks(device):
    check_large_cases(device, LARGE)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_small_cases("cpu://", 3, threads=threads)
        check_large_cases("cpu://", LARGE[:4], threads=threads)
        test_a_pixel_that_is_not_finite_reaches_only_the_points_that_read_it("cpu://")
        test_wild_coordinates_read_nothing_outside("cpu://")


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_a_frame_with_a_rough_flow_agrees(each_instruction_set, padding_mode):
    x, grid = random_inputs(np.random.default_rng(0), (2, 3, 64, 128), (67, 701))
    fields = {"mode": "linear", "padding_mode": padding_mode, "align_corners": 0}
    for _ in each_instruction_set():
        check("cpu://", x, grid, fields, threads=3)
    x[1, 2, 0, 0] = np.inf
    finite = np.isfinite(sample("cpu://", x, grid, **fields))
    assert np.array_equal(finite, np.isfinite(sample("cpu://", x, grid, **fields, tactic="portable")))


def test_the_portable_kernels_agree_on_the_cpu():
    check_small_cases("cpu://", 1, tactic="portable")


def test_passes_the_node_tests_of_onnx(device):
    check_node_tests("GridSample", device, at_least=18, atol=1e-5)


@pytest.mark.parametrize(("opset", "mode"), [(16, "bilinear"), (16, "bicubic"), (20, "cubic"), (22, "nearest")])
def test_each_opset_agrees_with_onnxruntime_at_dynamic_shapes(opset, mode):
    graph = f"""(float[N, C, H, W] x, float[N, A, B, 2] g) => (float[N, C, A, B] y)
        {{ y = GridSample<mode = "{mode}">(x, g) }}"""
    engine = build(model(graph, opset), fallback=False)
    random = np.random.default_rng(8)
    for shape, points in ((1, 2, 5, 6), (3, 4)), ((2, 9, 31, 17), (25, 33)):
        inputs = dict(zip("xg", random_inputs(random, shape, points), strict=True))
        np.testing.assert_allclose(engine.run(inputs)["y"], by_onnxruntime(model(graph, opset), inputs)[0], atol=1e-5)


@pytest.mark.long
def test_agrees_with_pytorch():
    script = f"""
import ferrule, torch
torch.manual_seed(0)
for fields in {SETTINGS}:
    for axes in (2,) if fields["mode"] == "cubic" else (2, 3):
        x, grid = torch.rand(2, 5, *[11, 14, 9][:axes]), torch.randn(2, *[13, 17, 6][:axes], axes)
        mode = "nearest" if fields["mode"] == "nearest" else "bi" + fields["mode"]
        wanted = torch.nn.functional.grid_sample(x, grid, mode, fields["padding_mode"], bool(fields["align_corners"]))
        torch.testing.assert_close(ferrule.op("GridSample", **fields)(x, grid), wanted, atol=2e-5, rtol=0)
"""
    run(ROOT / ".dev/torch/bin/python", "-c", script)


@pytest.mark.parametrize("domain", ["mmdeploy", "mmcv"])
def test_grid_sampler_numbers_the_modes_as_pytorch_does(device, domain):
    x, grid = random_inputs(np.random.default_rng(9), (1, 2, 5, 6), (4, 7))
    for (i, mode), (j, padding) in itertools.product(enumerate(MODES), enumerate(PADDINGS)):
        op = ferrule.op(f"{domain}::grid_sampler", interpolation_mode=i, padding_mode=j, align_corners=1)
        wanted = reference(x, grid, mode=mode, padding_mode=padding, align_corners=1)
        np.testing.assert_allclose(call_on(device, op, x, grid), wanted, atol=2e-5)


def test_an_export_for_mmdeploy_runs_where_the_ranks_cannot_be_inferred():
    proto = model("""(float[N] flat, int64[R] shape, float[1, 1, 2, 2] grid) => (float[] y) {
        x = Reshape(flat, shape)
        y = mmdeploy.grid_sampler<interpolation_mode = 0, padding_mode = 0, align_corners = 1>(x, grid) }""")
    proto.opset_import.add(domain="mmdeploy", version=1)
    engine = build(proto)
    inputs = {"flat": [1, 2, 3, 4], "shape": [1, 1, 2, 2], "grid": [[[[0, 0], [1, -1]]]]}
    assert engine.run(inputs)["y"].tolist() == [[[[2.5, 2]]]]
    with pytest.raises(ferrule.Error, match="must both have 4 axes"):
        engine.run({**inputs, "shape": [4]})


@pytest.mark.parametrize("mode", MODES)
def test_a_far_coordinate_gives_zero_with_zero_padding(device, mode):
    grid = floats([[[3e38, 0], [0, -3e38], [-3e38, 3e38], [np.nan, 0], [0, np.inf]]])
    assert sample(device, np.ones((1, 1, 5, 5), np.float32), grid, mode=mode).tolist() == [[[[0] * 5]]]


def test_wild_coordinates_read_nothing_outside(device):
    wild = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e9, -4e9, 1, -1]
    for shape, fields in itertools.product([(1, 1, 5, 6), (1, 1, 1, 4), (1, 1, 2, 1, 5)], SETTINGS):
        axes = len(shape) - 2
        grid = floats(*itertools.product(wild[:: axes - 1], repeat=axes)).reshape(*[1] * axes, -1, axes)
        y = sample(device, at_end_of_page(np.ones(shape, np.float32)), at_end_of_page(grid), **fields)
        np.testing.assert_allclose(
            y, 0.5 if fields["padding_mode"] == "zeros" else 1, atol=1e-5 + (fields["padding_mode"] == "zeros")
        )


def test_a_pixel_that_is_not_finite_reaches_only_the_points_that_read_it(device):
    x = np.ones((1, 1, 8, 8), np.float32)
    x[0, 0, 0, 0], x[0, 0, 7, 6] = np.inf, np.nan
    grid = floats([[[-3, -3], [1, 1], [0, 0], [0.75, 0.8]]])
    for mode in MODES:
        y = sample(device, x, grid, mode=mode)[0, 0, 0]
        assert y[0] == 0
        assert np.isnan(y).tolist() == [False, mode == "cubic", False, True]


def small_cases(device):
    check_small_cases(device, 1)
    grid = floats([[[np.nan, 3e38], [-np.inf, 1], [-3e38, np.inf]]])
    for fields in SETTINGS:
        assert np.isfinite(sample(device, np.ones((1, 1, 2, 3), np.float32), grid, **fields)).all()


def test_the_kernels_have_no_race_and_stay_in_bounds(check_kernels):
    check_kernels(small_cases)


@pytest.mark.parametrize(("shape", "points"), [((0, 2, 3, 3), (2, 2)), ((1, 0, 3, 3), (2, 2)), ((1, 2, 3, 3), (0, 2))])
def test_an_empty_result_is_no_error(device, shape, points):
    y = sample(device, np.ones(shape, np.float32), np.ones((shape[0], *points, 2), np.float32))
    assert y.shape == (*shape[:2], *points)


@pytest.mark.parametrize(
    ("name", "fields", "x", "grid", "message"),
    [
        ("GridSample", {"mode": "area"}, (1, 1, 2, 2), (1, 1, 1, 2), 'mode must be "linear"'),
        ("GridSample", {"padding_mode": "wrap"}, (1, 1, 2, 2), (1, 1, 1, 2), 'padding_mode must be "zeros"'),
        ("mmcv::grid_sampler", {"interpolation_mode": 3}, (1, 1, 2, 2), (1, 1, 1, 2), "interpolation_mode must be 0"),
        ("mmcv::grid_sampler", {"padding_mode": -1}, (1, 1, 2, 2), (1, 1, 1, 2), "padding_mode must be 0"),
        ("GridSample", {}, (1, 1, 2), (1, 1, 1), "both have 4 axes, or both 5"),
        ("GridSample", {}, (2,), (1, 1, 1, 2), "both have 4 axes, or both 5"),
        ("GridSample", {}, (1, 1, 2, 2), (2, 1, 1, 2), "must have the batch of x"),
        ("GridSample", {}, (1, 1, 2, 2), (1, 1, 1, 3), "a coordinate for each"),
        ("GridSample", {}, (1, 1, 0, 2), (1, 1, 1, 2), "sides of x must be from 1"),
    ],
)
def test_bad_fields_and_shapes_are_named(name, fields, x, grid, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        ferrule.op(name, **fields)(np.ones(x, np.float32), np.ones(grid, np.float32))
