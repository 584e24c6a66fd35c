import numpy as np
import pytest
from sampling import FLOAT_TYPES, WILD, assert_agrees, bilinear, call
from support import ROOT, floats, model, run

import ferrule


def attend(device, *inputs, **options):
    return call(device, ferrule.op("TRT::MultiscaleDeformableAttnPlugin_TRT", **options), *inputs)


def expected(value, sizes, starts, locations, weights):
    y = np.zeros(weights.shape[:3] + value.shape[3:])
    for n, head, level in np.ndindex(len(value), value.shape[2], len(sizes)):
        height, width = sizes[level]
        image = value[n, starts[level] :, head][: height * width].reshape(height, width, value.shape[3])
        at = locations[n, :, head, level].astype(np.float64) * [width, height] - 0.5
        samples = bilinear(image, at[..., 1], at[..., 0])
        y[n, :, head] += (samples * weights[n, :, head, level, :, None].astype(np.float64)).sum(1)
    return y


def random_case(random, depth, queries=7, levels=None, points=None, dtype=None):
    batch, heads = random.integers(1, [3, 4])
    sizes = random.integers(1, 12, (levels or random.integers(1, 5), 2))
    ends = sizes.prod(1).cumsum() + random.integers(3)
    shape = batch, queries, heads, len(sizes), points or random.integers(1, 6)
    types = [dtype or random.choice([np.float32, *FLOAT_TYPES]) for _ in range(3)]
    return (
        random.normal(size=(batch, ends[-1], heads, depth)).astype(types[0]),
        sizes.astype(np.int64 if dtype else random.choice([np.int32, np.int64])),
        (ends - sizes.prod(1)).astype(np.int64 if dtype else random.choice([np.int32, np.int64])),
        random.uniform(-0.2, 1.2, (*shape, 2)).astype(types[1]),
        random.normal(size=shape).astype(types[2]),
    )


def check_random_cases(device, cases, **options):
    random = np.random.default_rng(1)
    for case in cases:
        inputs = random_case(random, *case)
        assert_agrees(attend(device, *inputs, **options), expected(*inputs), inputs[0].dtype, case)


# Channels of a head, queries, levels and points.
CASES = [
    *((depth, depth % 7 + 1) for depth in [*range(1, 20), 24, 31, 32, 32, 32, 33, 48, 64, 71]),
    *((4, queries, 4, 4) for queries in [15, 16, 17, 127, 128, 129, 700]),
    *[(8, 300, 1, 1), (5, 9, 3, 100), (32, 3, 70, 4)],
]


def test_agrees_with_float64(device):
    check_random_cases(device, CASES)


@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_on_each_instruction_set(each_instruction_set, threads):
    for _ in each_instruction_set():
        check_random_cases("cpu://", CASES, threads=threads)


@pytest.mark.long
def test_agrees_on_many_and_large_cases(device):
    check_random_cases(device, [*CASES * 10, (32, 20011, 4, 4)])


@pytest.mark.long
def test_agrees_with_pytorchs_grid_sample():
    script = """
import ferrule, torch
torch.manual_seed(0)
sizes = torch.tensor([[19, 27], [10, 14], [5, 7]])
areas = sizes.prod(1)
value = torch.randn(2, areas.sum(), 8, 32)
op = ferrule.op("mmdeploy::MMCVMultiScaleDeformableAttention")
for queries in 30, 688:
    locations, weights = torch.rand(2, queries, 8, 3, 4, 2) * 1.2 - 0.1, torch.rand(2, queries, 8, 3, 4)
    wanted = torch.zeros(2, queries, 8, 32)
    for level, pixels in enumerate(value.split(areas.tolist(), 1)):
        for head in range(8):
            image = pixels[:, :, head].mT.unflatten(2, sizes[level].tolist())
            samples = torch.nn.functional.grid_sample(image, locations[:, :, head, level] * 2 - 1, align_corners=False)
            wanted[:, :, head] += torch.einsum("ndqp,nqp->nqd", samples, weights[:, :, head, level])
    actual = op(value, sizes, areas.cumsum(0) - areas, locations, weights)
    torch.testing.assert_close(actual, wanted.flatten(2), atol=5e-5, rtol=0)
"""
    run(ROOT / ".dev/torch/bin/python", "-c", script)


def check_small_cases(device):
    check_random_cases(device, [(4, 2, 2, 2, dtype) for dtype in FLOAT_TYPES] + [(5, 3, 2, 1)])
    test_a_location_that_is_not_finite_or_is_huge_samples_zero(device)
    test_a_level_that_does_not_fit_is_named(device, (2, 3), 1)


def test_the_kernels_are_clean(check_kernels):
    check_kernels(check_small_cases)


@pytest.mark.parametrize(
    ("node", "joins_heads"),
    [
        ("MultiscaleDeformableAttnPlugin_TRT", False),
        ('trt.plugins.MultiscaleDeformableAttnPlugin_TRT<plugin_version = "2", plugin_namespace = "">', False),
        ("nvidia.MultiscaleDeformableAttnPlugin_TRT", False),
        ("mmdeploy.MMCVMultiScaleDeformableAttention<im2col_step = 64>", True),
    ],
)
def test_exported_nodes_run_at_any_shape(device, node, joins_heads):
    proto = model(f"""(float[N, S, M, D] value, int64[L, 2] sizes, int64[L] starts, float[N, Q, M, L, P, 2] locations,
        float[N, Q, M, L, P] weights) => (float[{"N, Q, E" if joins_heads else "N, Q, M, D"}] y)
        {{ y = {node}(value, sizes, starts, locations, weights) }}""")
    if domain := proto.graph.node[0].domain:
        proto.opset_import.add(domain=domain, version=1)
    engine = ferrule.build(proto, target=device, fallback=False)
    random = np.random.default_rng(2)
    for depth, queries in (32, 5), (6, 40):
        inputs = random_case(random, depth, queries, dtype=np.float32)
        wanted = expected(*inputs)
        actual = engine.run(dict(zip(engine.inputs, inputs, strict=True)))["y"]
        assert_agrees(actual, wanted.reshape(*wanted.shape[:2], -1) if joins_heads else wanted)


def test_values_need_not_be_aligned_for_vectors(device):
    value, *others = random_case(np.random.default_rng(3), 8, dtype=np.float32)
    shifted = np.empty(value.size + 4, np.float32)
    shifted = shifted[1 if shifted.ctypes.data % 16 == 0 else 0 :][: value.size].reshape(value.shape)
    shifted[...] = value
    op = ferrule.op("MultiscaleDeformableAttnPlugin_TRT")
    y = op(*(ferrule.Tensor(each).to(device) for each in (shifted, *others)))
    assert_agrees(y.numpy(), expected(value, *others))


def on_one_level(device, pixels, locations):
    """Each location is a query of one point, on a level of one row."""
    value, at = floats(*pixels).reshape(1, -1, 1, 1), floats(*locations).reshape(1, -1, 1, 1, 1, 2)
    return attend(device, value, np.array([[1, len(pixels)]]), np.array([0]), at, np.ones_like(at[..., 0])).ravel()


def test_locations_are_x_then_y_and_run_from_edge_to_edge(device):
    y = on_one_level(device, [2, 4], [[0.25, 0.5], [0.75, 0.5], [0.5, 0.5], [0, 0.5], [0.75, 1], [1.25, 0.5]])
    assert y.tolist() == [2, 4, 3, 1, 2, 0]


def test_a_location_that_is_not_finite_or_is_huge_samples_zero(device):
    y = on_one_level(device, [np.nan, np.inf], [pair for wild in WILD for pair in ([wild, 0.5], [0.5, wild])])
    assert y.tolist() == [0] * 2 * len(WILD)


@pytest.mark.parametrize(
    ("size", "start"),
    [((2, 3), 1), ((7, 1), 0), ((1, 1), -1), ((1, 1), 6), ((-1, -1), 0), ((2**32, 2**32), 0), ((1, 1), 2**63 - 1)],
)
def test_a_level_that_does_not_fit_is_named(device, size, start):
    value, weights = np.ones((1, 6, 1, 4), np.float32), np.ones((1, 3, 1, 2, 1), np.float32)
    locations = np.full((*weights.shape, 2), 0.9, np.float32)
    with pytest.raises(ferrule.InvalidArgumentError, match="level 1 does not fit in value"):
        attend(device, value, np.array([(2, 3), size]), np.array([0, start]), locations, weights)


@pytest.mark.parametrize("empty", "NSQMDLP")
def test_an_empty_axis_is_no_error(device, empty):
    def ones(axes, *more):
        return np.ones([0 if axis == empty else 2 for axis in axes] + list(more), np.float32)

    sizes = np.zeros_like(ones("L", 2), np.int64)
    y = attend(device, ones("NSMD"), sizes, sizes[:, 0].copy(), ones("NQMLP", 2) / 2, ones("NQMLP"))
    np.testing.assert_array_equal(y, ones("NQMD") * 0, strict=True)


@pytest.mark.parametrize(
    ("position", "shape", "message"),
    [
        (1, (1, 3), r"spatial_shapes must be \[L, 2\]"),
        (2, (2,), r"level_start_index \[L\]"),
        (3, (1, 3, 1, 1, 4, 2), r"sampling_locations must be \[N, Q, M, L, P, 2\]"),
        (4, (1, 3, 2, 1, 5), "attention_weights must have the shape of sampling_locations"),
    ],
)
def test_bad_shapes_are_named(position, shape, message):
    shapes = [(1, 6, 2, 4), (1, 2), (1,), (1, 3, 2, 1, 4, 2), (1, 3, 2, 1, 4)]
    shapes[position] = shape
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        attend("cpu://", *(np.ones(each, np.int32 if i in (1, 2) else np.float32) for i, each in enumerate(shapes)))
