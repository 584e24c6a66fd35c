"""Gradients: the author's backward, or else an error when one is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from ferrule import _hosts

if TYPE_CHECKING:
    from ferrule._torch_operator import TorchOperator

Backward: TypeAlias = Callable[..., Any]


def _refuse(like: Any, gradient: Any, path: str) -> Any:
    raise RuntimeError(
        f"the derivative of {path} is not implemented: give it a backward with ferrule.torch.set_backward, "
        "or detach its inputs"
    )


# torch.compile traces the backward pass whether or not it will run. As an operator, the refusal waits until it does.
_library = torch.library.Library("ferrule", "FRAGMENT")
_library.define("_no_backward(Tensor like, Tensor gradient, str path) -> Tensor")
_library.impl("_no_backward", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("ferrule::_no_backward", lambda like, *_: torch.empty_like(like), lib=_library)


def _below_autograd(overload: Any, inputs: Any, keywords: dict[str, Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload(*inputs, **keywords)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[TorchOperator, Any, dict[str, Any]], *inputs: Any) -> Any:
        ctx.op, overload, ctx.keywords = call
        ctx.numbers = [None if isinstance(each, torch.Tensor) else each for each in inputs]
        ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in inputs))
        return _below_autograd(overload, inputs, ctx.keywords)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        op = ctx.op
        inputs = [b if a is None else a for a, b in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
        found: Any = ()
        if op.backward is not None:
            defaults = {keyword: field[3] for keyword, field in op.keywords.items()}
            given = {keyword: value for keyword, value in ctx.keywords.items() if value is not None}
            found = op.backward(*inputs, *gradients, **(defaults | given))
        found = list(found) if isinstance(found, list | tuple) else [found]
        if len(found) > len(inputs):
            raise RuntimeError(f"the backward of {op.path} gave {len(found)} gradients for {len(inputs)} inputs")

        def gradient(index: int) -> Any:
            if index < len(found):
                return found[index]
            flowing = next(each for each in gradients if each is not None and each.is_floating_point())
            return torch.ops.ferrule._no_backward(inputs[index], flowing, f"{op.path} by input {index}")

        return None, *(gradient(i) if needed else None for i, needed in enumerate(ctx.needs_input_grad[1:]))


def _kernel(op: TorchOperator, overload: Any, /, *inputs: Any, **keywords: Any) -> Any:
    # Forward-mode differentiation must not pass unnoticed either; the Function refuses it.
    if torch.autograd.forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)
    ):
        return _Recorded.apply((op, overload, keywords), *op.all_inputs(inputs))
    return _below_autograd(overload, inputs, keywords)


def _use_python_kernel(op: TorchOperator) -> None:
    for name, overload in zip(op.names, op.overloads, strict=True):
        for key in "AutogradCPU", "AutogradCUDA":
            op.library.impl(name, functools.partial(_kernel, op, overload), key)
    op.has_python_kernel = True


def register(op: TorchOperator) -> None:
    """A kernel in Python would be most of a call's cost, so without a backward only tracing goes through one."""
    for overload in op.overloads:
        overload.py_impl(torch._C.DispatchKey.Autograd)(functools.partial(_kernel, op, overload))
    if not all(_hosts.refuse_gradients(op.namespace, name) for name in op.names):
        _use_python_kernel(op)


def set_backward(op: TorchOperator, backward: Backward) -> None:
    op.backward = backward
    if not op.has_python_kernel:
        _use_python_kernel(op)


def backward_from(op: TorchOperator) -> Backward:
    """Calls an operator with those of the fields that it has."""
    return lambda *inputs, **fields: op.packet(*inputs, **{k: v for k, v in fields.items() if k in op.keywords})
