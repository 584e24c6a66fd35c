import pytest
import torch
from torch.autograd import forward_ad

import ferrule

c, zoo, hosted = torch.ops.c, torch.ops.zoo, torch.ops.test_hosted


@pytest.mark.parametrize("compiled", [False, True])
def test_without_a_backward_only_asking_for_the_gradient_fails(compiled):
    def function(x):
        return c.AddBias(x) * x

    x = torch.ones(2, requires_grad=True)
    y = (torch.compile(function, fullgraph=True, backend="aot_eager") if compiled else function)(x)
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"derivative .*AddBias.* is not implemented"):
        y.sum().backward()


@pytest.mark.parametrize(("op", "dtype"), [(c.AddBias, torch.float32), (hosted.Square, torch.float64)])
def test_forward_mode_is_refused(op, dtype):
    with forward_ad.dual_level(), pytest.raises((NotImplementedError, RuntimeError), match=r"forward|jvp"):
        op(forward_ad.make_dual(torch.ones(1, dtype=dtype), torch.ones(1, dtype=dtype)))


def test_a_plugins_backward_is_found_by_its_name():
    x = torch.rand(4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: hosted.Square(x, factor=3.0), x)
    torch.compile(hosted.Square, fullgraph=True, backend="aot_eager")(x).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())
    with torch.no_grad():
        assert not hosted.Square(x).requires_grad


def test_a_second_derivative_needs_a_backward_of_its_own():
    x = torch.ones(1, dtype=torch.float64, requires_grad=True)
    (first,) = torch.autograd.grad(hosted.Square(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="SquareBackward is not implemented"):
        first.backward()


def test_a_backward_in_python_may_cover_the_first_inputs_alone():
    ferrule.torch.set_backward(zoo.AddSum, lambda x, weights, dy, _: dy)
    x, weights = torch.ones(2, requires_grad=True), torch.ones(3)
    (zoo.AddSum(x, weights)[0] * 5).sum().backward()
    assert x.grad.tolist() == [5, 5]
    with pytest.raises(RuntimeError, match="AddSum by input 1 is not implemented"):
        zoo.AddSum(x, weights.requires_grad_())[0].sum().backward()
    with pytest.raises(ferrule.InvalidArgumentError, match="not an operator"):
        ferrule.torch.set_backward(torch.ops.aten.add, print)
