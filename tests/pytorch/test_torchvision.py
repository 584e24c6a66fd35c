import inspect

import onnxruntime
import pytest
import torch
from torchvision import ops

import ferrule

needs_tracer = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scene(count, reach=200, device="cpu"):
    corners = torch.rand(count, 2) * reach - reach / 4
    boxes = torch.cat([corners, corners + 5 + torch.rand(count, 2) * reach / 4], 1)
    return boxes.to(device), (torch.randperm(count) - count / 2).to(device)


def regions(count):
    return torch.cat([torch.randint(2, (count, 1)), scene(count, 40)[0]], 1)


def convolution(batch=2, height=9):
    """Two groups and three groups of offsets, for strides (2, 1), padding (1, 0) and dilation (1, 2)."""
    grid = (height - 1) // 2 + 1, 8
    shapes = (batch, 6, height, 10), (batch, 36, *grid), (4, 3, 3, 2), (4,), (batch, 18, *grid)
    return tuple(torch.randn(shape) for shape in shapes)


def convolve(function, x, offset, weight, bias=None, mask=None):
    return function(x, offset, weight, bias, stride=(2, 1), padding=(1, 0), dilation=(1, 2), mask=mask)


@pytest.mark.parametrize("name", ["nms", "batched_nms", "roi_align", "deform_conv2d"])
def test_the_signatures_are_torchvisions(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ferrule.torch, ops))
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]


@pytest.mark.parametrize("count", [0, 1, 50, 3000])
@pytest.mark.parametrize("threshold", [0, 0.3, 0.7, 1.5])
def test_nms_agrees(device, count, threshold):
    boxes, scores = scene(count, device=device)
    scores[:1] = -torch.inf
    torch.testing.assert_close(ferrule.torch.nms(boxes, scores, threshold), ops.nms(boxes, scores, threshold))


@pytest.mark.parametrize(("count", "categories"), [(0, 1), (40, 3), (5000, 90), (3000, 10**9)])
@pytest.mark.parametrize("threshold", [0.4, 1])
def test_batched_nms_agrees(device, count, categories, threshold):
    boxes, scores = scene(count, device=device)
    idxs = (torch.rand(count, device=device) ** 6 * categories).long()
    expected = ops.boxes._batched_nms_vanilla(boxes, scores, idxs, threshold)
    torch.testing.assert_close(ferrule.torch.batched_nms(boxes, scores, idxs, threshold), expected)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(("size", "scale", "ratio"), [(7, 1.0, -1), ((3, 5), 0.25, 2), ([1, 2], 0.01, 0)])
def test_roi_align_agrees(device, aligned, size, scale, ratio):
    x = torch.randn(2, 5, 20, 30, device=device)
    listed = [scene(count, 40, device)[0] for count in (3, 4)]
    for boxes in regions(20).to(device), regions(0).to(device), listed:
        arguments = x, boxes, size, scale, ratio, aligned
        torch.testing.assert_close(ferrule.torch.roi_align(*arguments), ops.roi_align(*arguments), atol=1e-4, rtol=0)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("has_mask", [False, True])
def test_deform_conv2d_agrees(device, has_bias, has_mask):
    *inputs, bias, mask = (each.to(device) for each in convolution())
    inputs += bias if has_bias else None, mask if has_mask else None
    ours, theirs = (convolve(module.deform_conv2d, *inputs) for module in (ferrule.torch, ops))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_wrong_shapes_are_named():
    with pytest.raises(ferrule.InvalidArgumentError, match=r"they are \[3, 4\], \[2\]"):
        ferrule.torch.nms(torch.rand(3, 4), torch.rand(2), 0.5)
    with pytest.raises(ferrule.InvalidArgumentError, match=r"is \[3, 4\]"):
        ferrule.torch.roi_align(torch.rand(1, 1, 4, 4), torch.rand(3, 4), 2)


def head(module, x, offset, weight, bias, mask, rois, scores):
    features = convolve(module.deform_conv2d, x, offset, weight, bias, mask)
    kept = module.batched_nms(rois[:, 1:], scores, rois[:, 0].long(), 0.2)
    return module.roi_align(features, rois[kept], 3, 0.2, aligned=True), module.nms(rois[:, 1:], scores, 0.2)


def test_they_compile_and_export(as_module, check_export):
    inputs, others = ((*convolution(2, height), regions(n), torch.rand(n)) for height, n in ((9, 30), (13, 45)))
    function = lambda *tensors: head(ferrule.torch, *tensors)  # noqa: E731
    compiled = torch.compile(as_module(function), fullgraph=True)
    for each in inputs, others:
        torch.testing.assert_close(compiled(each), head(ops, *each), atol=1e-4, rtol=0)
    assert {"DeformConv", "NonMaxSuppression", "RoiAlign"} < set(check_export(function, inputs, others))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace.*deprecated")
@needs_tracer
def test_a_trace_serves_other_inputs():
    def function(*tensors):
        x, rois = tensors[0], tensors[5]
        listed = [rois[rois[:, 0] == image, 1:] for image in (0, 1)]
        return *head(module, *tensors), module.roi_align(x, listed, 2)

    inputs, others = ((*convolution(b, height), regions(n), torch.rand(n)) for b, height, n in ((2, 9, 5), (3, 13, 45)))
    module = ferrule.torch
    traced = torch.jit.trace(function, inputs)
    module = ops
    torch.testing.assert_close(traced(*others), function(*others), atol=1e-4, rtol=0)


def categorized(count, names):
    boxes, scores = scene(count, 30)
    return boxes, scores, names[(torch.rand(count) ** 3 * len(names)).long()]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace.*deprecated")
@pytest.mark.parametrize("form", ["eager", pytest.param("traced", marks=needs_tracer), "compiled", "exported", "onnx"])
@pytest.mark.parametrize(
    "names",
    [
        torch.tensor([2**63 - 1, 2**63 - 2, -(2**63), 0, 2**32, *range(10**9, 10**9 + 300)]),
        torch.tensor([3, 1, 200], dtype=torch.uint8),
        torch.tensor([0.25, 0.5, -7]),
    ],
    ids=["int64", "uint8", "float"],
)
def test_batched_nms_is_exact_in_every_form(as_module, form, names):
    module = as_module(lambda *tensors: ferrule.torch.batched_nms(*tensors, 0.3))
    example, shapes = (categorized(9, names),), [({0: torch.export.Dim.AUTO},) * 3]
    if form == "onnx":
        # The session is not given Ferrule's library.
        proto = torch.onnx.export(module, example, dynamic_shapes=shapes).model_proto
        session, ports = onnxruntime.InferenceSession(proto.SerializeToString()), proto.graph.input

        def call(inputs):
            return torch.tensor(session.run(None, {a.name: b.numpy() for a, b in zip(ports, inputs, strict=True)})[0])
    else:
        call = {
            "eager": lambda: module,
            "traced": lambda: torch.jit.trace(module, example),
            "compiled": lambda: torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager"),
            "exported": lambda: torch.export.export(module, example, dynamic_shapes=shapes).module(),
        }[form]()
    for count in 2000, 40, 1, 0:
        inputs = categorized(count, names)
        torch.testing.assert_close(call(inputs), ops.boxes._batched_nms_vanilla(*inputs, 0.3))


def test_two_batched_nms_fit_in_one_onnx_file(check_export):
    def function(boxes, scores, idxs):
        return [ferrule.torch.batched_nms(boxes, scores, idxs, threshold) for threshold in (0.1, 0.6)]

    assert check_export(function, categorized(50, torch.arange(4))).count("Loop") == 2
