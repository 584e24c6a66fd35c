import pytest
import torch
from torchvision import ops

import ferrule
from ferrule import define as d

KERNELS = d.Kernels("""KERNEL add(const GLOBAL void* a, const GLOBAL void* b, GLOBAL void* y, int type) {
  storeFloat(y, blockIndex(0), type, loadFloat(a, blockIndex(0), type) + loadFloat(b, blockIndex(0), type));
}""")


def add(a, b):
    y = d.empty_like(a)
    KERNELS.add[a.size, 1](a, b, y, a.type_code)
    return y


@d.operator("autocast_test::Add")
def add_floats(a: d.Float32, b: d.Float32) -> d.Float32:
    return add(a, b)


@d.operator("autocast_test::AddHalves")
def add_halves(a: d.Float16, b: d.Float16) -> d.Float16:
    return add(a, b)


ferrule.torch.register()
added = torch.ops.autocast_test


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("compiled", [False, True])
def test_floats_are_widened_and_the_result_has_the_first_ones_type(device, narrow, compiled):
    def function(a, b):
        with torch.autocast(device, narrow):
            return added.Add(a, b), added.Add(b, a), torch.ops.c.AddBias(a, bias=0.5)

    a, b = torch.rand(5, device=device).to(narrow), torch.rand(5, device=device)
    results = (torch.compile(function, fullgraph=True, backend="aot_eager") if compiled else function)(a, b)
    torch.testing.assert_close(results, ((a + b).to(narrow), a + b, a + 0.5), rtol=0, atol=0)


def test_an_operator_for_halves_alone_gets_halves(device):
    half, single = torch.ones(2, device=device).half(), torch.ones(2, device=device)
    with torch.autocast(device, torch.float16):
        torch.testing.assert_close(added.AddHalves(half, half), half * 2)
        torch.testing.assert_close(added.AddHalves(single, half), single * 2)


def test_other_types_and_calls_outside_autocast_are_not_cast():
    with torch.autocast("cpu"), pytest.raises(RuntimeError, match="must be float32, but is float64"):
        added.Add(torch.ones(1).double(), torch.ones(1).bfloat16())
    with pytest.raises(RuntimeError, match="must be float32, but is bfloat16"):
        added.Add(torch.ones(1), torch.ones(1).bfloat16())


def test_gradients_pass_through_the_casts():
    ferrule.torch.set_backward(added.Add, lambda a, b, dy: (dy, dy))
    a, b = torch.ones(2, dtype=torch.bfloat16, requires_grad=True), torch.ones(2, requires_grad=True)
    with torch.autocast("cpu"):
        y = added.Add(a, b)
    (y * 3).sum().backward()
    torch.testing.assert_close((a.grad, b.grad), (a.detach() * 3, b.detach() * 3))


@pytest.mark.parametrize("narrow_one", [0, 1])
def test_the_functions_agree_with_torchvisions(device, narrow_one):
    torch.manual_seed(0)

    def mixed(*tensors):
        return [each.to(device, torch.bfloat16 if i == narrow_one else None) for i, each in enumerate(tensors)]

    x, corners = torch.randn(1, 2, 9, 9), torch.rand(20, 2) * 4
    boxes = torch.cat([corners, corners + 4], 1)
    x_and_rois = mixed(x, torch.nn.functional.pad(boxes, (1, 0)))
    boxes_and_scores = mixed(boxes, torch.randperm(20).float())
    convolution = mixed(x, torch.randn(1, 18, 7, 7), torch.randn(3, 2, 3, 3))
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(ferrule.torch.roi_align(*x_and_rois, 3), ops.roi_align(*x_and_rois, 3))
        torch.testing.assert_close(ferrule.torch.nms(*boxes_and_scores, 0.5), ops.nms(*boxes_and_scores, 0.5))
        convolved = ferrule.torch.deform_conv2d(*convolution)
    # torchvision casts for this one on CUDA alone.
    wanted = ops.deform_conv2d(*(each.float() for each in convolution))
    torch.testing.assert_close(convolved, wanted.to(convolution[0].dtype))
