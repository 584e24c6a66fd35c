import numpy as np
import pytest
from sampling import FLOAT_TYPES, WILD, assert_agrees, bilinear, call
from support import ROOT, by_onnxruntime, check_node_tests, model, run

import ferrule


def deform_conv(device, *inputs, **fields):
    return call(device, ferrule.op("DeformConv", **fields), *inputs)


def expected(x, w, offset, bias, mask, strides=(1, 1), pads=(0,) * 4, dilations=(1, 1), group=1, offset_group=1):
    size, kernel = offset.shape[2:], w.shape[2:]
    shifts = offset.astype(np.float64).reshape(len(x), offset_group, *kernel, 2, *size)
    taps_and_pixels = np.ix_(*map(np.arange, kernel + size))
    y_at, x_at = (
        taps_and_pixels[i] * dilations[i] + taps_and_pixels[2 + i] * strides[i] - pads[i] + shifts[:, :, :, :, i]
        for i in (0, 1)
    )
    scales = np.ones_like(y_at) if mask is None else mask.astype(np.float64).reshape(y_at.shape)
    y = np.zeros((len(x), len(w), *size))
    for n, image in enumerate(x.transpose(0, 2, 3, 1)):
        parts = enumerate(np.split(image, offset_group, -1))
        samples = np.concatenate(
            [bilinear(part, y_at[n, g], x_at[n, g]) * scales[n, g, ..., None] for g, part in parts], -1
        )
        pairs = zip(np.split(w.astype(np.float64), group), np.split(samples, group, -1), strict=True)
        y[n] = np.concatenate([np.tensordot(filters, part, ([2, 3, 1], [0, 1, 4])) for filters, part in pairs])
    return y if bias is None else y + bias.astype(np.float64)[:, None, None]


def random_case(random, channels, filters, group=1, offset_group=1, size=None, dtype=None, symmetric=False):
    kernel, strides, dilations = random.integers(1, [[4], [3], [3]], (3, 2))
    pads = np.resize(random.integers(0, 3, 2 if symmetric else 4), 4)
    span = (kernel - 1) * dilations + 1 - pads[:2] - pads[2:]
    sides = np.maximum((np.array(size or random.integers(1, 15, 2)) - 1) * strides + span, 1)
    size, batch = (sides - span) // strides + 1, random.integers(1, 3)
    taps = offset_group * kernel.prod()
    arrays = [
        random.normal(size=(batch, channels, *sides)),
        random.normal(size=(filters, channels // group, *kernel)),
        random.normal(0, 2, (batch, 2 * taps, *size)).round(random.choice([0, 1, 5, 5])),
        random.normal(size=filters) if dtype or random.integers(3) else None,
        random.random((batch, taps, *size)) if dtype or random.integers(3) else None,
    ]
    dtype = dtype or random.choice([np.float32, *FLOAT_TYPES])
    fields = {"strides": strides.tolist(), "pads": pads.tolist(), "dilations": dilations.tolist()}
    inputs = [each if each is None else each.astype(dtype) for each in arrays]
    return inputs, {**fields, "group": group, "offset_group": offset_group}


def check_random_cases(device, cases, **options):
    random = np.random.default_rng(1)
    for case in cases:
        inputs, fields = random_case(random, *case)
        actual = deform_conv(device, *inputs, **fields, **options)
        assert_agrees(actual, expected(*inputs, **fields), inputs[0].dtype, (case, fields))


# Channels, filters, groups, groups of offsets, and the output's size.
CASES = [
    *((channels, 34 - channels) for channels in range(1, 34, 2)),
    *[(32, 16), (64, 129), (50, 48), (100, 7), (30, 4), (8, 8)],
    *[
        (6, 6, 6, 1),
        (51, 51, 51, 3),
        (40, 80, 40, 5),
        (48, 40, 2, 3),
        (66, 51, 3, 2),
        (64, 32, 1, 8),
        (70, 20, 1, 14),
        (64, 64, 8, 1),
    ],
    *(
        (5, 17, 1, 1, size)
        for size in [(1, 1), (1, 63), (8, 8), (5, 13), (95, 1), (8, 12), (1, 97), (1, 257), (33, 35)]
    ),
]


def test_agrees_with_float64(device):
    check_random_cases(device, CASES)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_random_cases("cpu://", CASES, threads=threads)


@pytest.mark.long
def test_agrees_on_many_and_large_cases(device):
    check_random_cases(device, [*CASES * 10, (256, 256, 1, 1, (25, 38)), (512, 512, 32, 2, (13, 13))])


@pytest.mark.long
def test_agrees_with_torchvision():
    script = """
import ferrule, torch, torchvision
torch.manual_seed(0)
for groups, offset_groups in (1, 1), (2, 3), (6, 2):
    x, w, bias = torch.randn(2, 72, 31, 40), torch.randn(42, 72 // groups, 3, 2), torch.randn(42)
    offset, mask = torch.randn(2, 12 * offset_groups, 16, 42) * 3, torch.rand(2, 6 * offset_groups, 16, 42)
    fields = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    op = ferrule.op("ModulatedDeformConv2d", group=groups, deformable_group=offset_groups, **fields)
    wanted = torchvision.ops.deform_conv2d(x, offset, w, bias, mask=mask, **fields)
    torch.testing.assert_close(op(x, offset, mask, w, bias), wanted, atol=2e-4, rtol=0)
"""
    run(ROOT / ".dev/torch/bin/python", "-c", script)


def test_passes_the_node_tests_of_onnx(device):
    check_node_tests("DeformConv", device, 4)


def check_small_cases(device):
    check_random_cases(device, [(4, 6, 2, 4, (2, 3)), (3, 2, 1, 1, (1, 2), np.float16)])
    random = np.random.default_rng(2)
    inputs = [random.normal(size=shape).astype(np.float32) for shape in [(1, 18, 2, 3), (17, 18, 1, 1), (1, 2, 2, 3)]]
    assert_agrees(deform_conv(device, *inputs), expected(*inputs, None, None))
    test_an_offset_that_is_not_finite_or_is_huge_samples_zero(device, 1)


def test_the_kernels_are_clean(check_kernels):
    check_kernels(check_small_cases)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_constant_weights_serve_any_shape(device, dtype):
    random = np.random.default_rng(3)
    w, bias = random.normal(size=(38, 20, 3, 2)).astype(dtype), random.normal(size=38).astype(dtype)
    t = np.dtype(dtype).name.removesuffix("32")
    graph = f"""({t}[N, 40, H, W] x, {t}[N, 12, A, B] offset) => ({t}[N, 38, A, B] y)
        {{ y = DeformConv<group = 2, kernel_shape = [3, 2]>(x, w, offset, bias) }}"""
    engine = ferrule.build(model(graph, 22, w=w, bias=bias), target=device, fallback=False)
    for batch, height, width in (1, 5, 4), (3, 14, 12), (0, 5, 4):
        x = random.normal(size=(batch, 40, height, width)).astype(dtype)
        offset = random.normal(size=(batch, 12, height - 2, width - 1)).astype(dtype)
        assert_agrees(engine.run({"x": x, "offset": offset})["y"], expected(x, w, offset, bias, None, group=2), dtype)


def test_runs_among_delegated_nodes():
    (x, w, offset, bias, mask), fields = random_case(np.random.default_rng(7), 40, 20, dtype=np.float32)
    attributes = ", ".join(f"{name} = {value}" for name, value in fields.items())
    graph = f"""(float[N, C, H, W] x, float[N, K, A, B] offset, float[N, T, A, B] mask) => (float[N, F, A, B] y)
        {{ sizes = Abs(mask)  sums = DeformConv<{attributes}>(x, w, offset, bias, sizes)  y = Neg(sums) }}"""
    y = ferrule.build(model(graph, 22, w=w, bias=bias)).run({"x": x, "offset": offset, "mask": mask})["y"]
    assert_agrees(y, -expected(x, w, offset, bias, mask, **fields))


def test_without_offsets_it_is_onnxruntimes_convolution_over_several_rounds_of_images():
    random = np.random.default_rng(4)
    x, w = (random.normal(size=shape).astype(np.float32) for shape in [(5, 40, 100, 100), (3, 40, 3, 3)])
    fields = {"strides": [9, 7], "pads": [1, 0, 2, 3], "dilations": [1, 2]}
    attributes = ", ".join(f"{name} = {value}" for name, value in fields.items())
    proto = model(f"(float[5, 40, 100, 100] x) => (float[N, C, H, W] y) {{ y = Conv<{attributes}>(x, w) }}", w=w)
    (wanted,) = by_onnxruntime(proto, {"x": x})
    offset = np.zeros((5, 18, *wanted.shape[2:]), np.float32)
    assert_agrees(deform_conv("cpu://", x, w, offset, **fields, threads=2), wanted)


@pytest.mark.parametrize(
    ("name", "groups", "offset_groups"),
    [
        *((f"{domain}ModulatedDeformConv2d", "group", "deformable_group") for domain in ["TRT::", "trt.plugins::", ""]),
        *((f"{domain}::MMCVModulatedDeformConv2d", "groups", "deform_groups") for domain in ["mmdeploy", "mmcv"]),
    ],
)
def test_tensorrt_and_mmcv_order_their_inputs_otherwise(device, name, groups, offset_groups):
    (x, w, offset, bias, mask), fields = random_case(np.random.default_rng(5), 6, 4, 2, 3, None, np.float32, True)
    theirs = {"stride": fields["strides"], "padding": fields["pads"][:2], "dilation": fields["dilations"]}
    op = ferrule.op(name, **theirs, **{groups: 2, offset_groups: 3})
    assert_agrees(call(device, op, x, offset, mask, w, bias), expected(x, w, offset, bias, mask, **fields))
    assert_agrees(call(device, op, x, offset, mask, w), expected(x, w, offset, None, mask, **fields))


def test_mmcv_may_give_one_number_for_both_axes():
    random = np.random.default_rng(6)
    x, offset, mask, w = (
        random.random(s, np.float32) for s in [(1, 2, 5, 5), (1, 2, 4, 4), (1, 1, 4, 4), (3, 2, 1, 1)]
    )
    y = ferrule.op("mmcv::MMCVModulatedDeformConv2d", stride=2, padding=1, dilation=1)(x, offset, mask, w)
    assert_agrees(y, expected(x, w, offset, None, mask, strides=(2, 2), pads=(1,) * 4))


@pytest.mark.parametrize("filters", [1, 17])
def test_an_offset_that_is_not_finite_or_is_huge_samples_zero(device, filters):
    offset = np.zeros((1, 2, 3, len(WILD)), np.float32)
    offset[0, 0, 0] = offset[0, 1, 1] = WILD
    x, w = np.ones((1, 1, 3, len(WILD)), np.float32), np.ones((filters, 1, 1, 1), np.float32)
    assert (deform_conv(device, x, w, offset) == [[0], [0], [1]]).all()


def test_a_nan_pixel_reaches_only_the_outputs_that_read_it(device):
    x = np.ones((1, 2, 1, 4), np.float32)
    x[0, 0, 0, 0] = np.nan
    offset = np.array([[[[0, 0, 0, 0]], [[0.5, 0.5, -9, 0.5]]]], np.float32)
    y = deform_conv(device, x, np.ones((2, 1, 1, 1), np.float32), offset, group=2)
    np.testing.assert_array_equal(y[0, :, 0], [[np.nan, 1, 0, 0.5], [1, 1, 0, 0.5]])


@pytest.mark.parametrize(
    ("changes", "fields", "message"),
    [
        ({1: (4, 3, 3, 3)}, {}, r"the weights must be \[filters, channels / groups"),
        ({1: (3, 1, 3, 3)}, {"group": 2}, "as many filters in each group"),
        ({1: (4, 2, 0, 3)}, {}, "not empty"),
        ({2: (1, 18, 3, 2)}, {}, r"offset must be \[N"),
        ({3: (5,)}, {}, "the bias must have an element for each filter"),
        ({4: (1, 18, 3, 3)}, {}, r"mask must be \[N"),
        ({}, {"offset_group": 3}, "each group of offsets must have as many channels"),
        ({}, {"dilations": [3, 1]}, "the kernel must fit"),
        ({}, {"kernel_shape": [3, 2]}, "kernel_shape must be"),
        ({}, {"strides": [1, 0]}, "strides and dilations must be from 1"),
        ({}, {"strides": [1, 1, 1]}, "in two dimensions"),
        ({}, {"pads": [0, 0, 0, -1]}, "padding must be from 0"),
        ({}, {"group": 0}, "the numbers of groups must be from 1"),
    ],
)
def test_bad_inputs_are_named(changes, fields, message):
    shapes = dict(enumerate([(1, 2, 5, 5), (4, 2, 3, 3), (1, 18, 3, 3), (4,), (1, 9, 3, 3)])) | changes
    with pytest.raises(ferrule.Error, match=message):
        deform_conv("cpu://", *(np.ones(shape, np.float32) for shape in shapes.values()), **fields)
