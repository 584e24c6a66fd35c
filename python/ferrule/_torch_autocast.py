"""Under torch.autocast, gives an operator floats of a type that it takes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._pytree import tree_map

from ferrule._errors import Error
from ferrule._torch_shapes import kind_of

if TYPE_CHECKING:
    from ferrule._torch_operator import TorchOperator

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_KEY_SET = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)
# Autocast leaves float64 alone.
_CASTABLE = torch.float32, torch.float16, torch.bfloat16


@functools.lru_cache(1024)
def _accepts(op: TorchOperator, fields: tuple[tuple[str, Any], ...], kinds: tuple[tuple[int, int] | None, ...]) -> bool:
    try:
        op.schema.declare(dict(fields), list(kinds))
    except Error:
        return False
    return True


def _takes(op: TorchOperator, inputs: Sequence[Any], keywords: dict[str, Any]) -> bool:
    fields = ((name, tuple(each) if isinstance(each, list) else each) for name, each in op.fields(keywords).items())
    return _accepts(op, tuple(fields), tuple(kind_of(op, each) for each in op.all_inputs(inputs)))


def _is_castable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _CASTABLE


def _kernel(op: TorchOperator, overload: Any, device: str, /, *inputs: Any, **keywords: Any) -> Any:
    """As torchvision's operators do, it computes in float32 and gives results of its first float input's type."""
    with torch._C._ExcludeDispatchKeyGuard(_KEY_SET):
        floats = [each for each in inputs if _is_castable(each)]
        if not floats or _takes(op, inputs, keywords):
            return overload(*inputs, **keywords)
        for dtype in torch.float32, torch.get_autocast_dtype(device):
            cast = [each.to(dtype) if _is_castable(each) else each for each in inputs]
            if _takes(op, cast, keywords):
                results = overload(*cast, **keywords)
                return tree_map(lambda each: each.to(floats[0].dtype) if _is_castable(each) else each, results)
        return overload(*inputs, **keywords)  # It says what is wrong with them.


def register(op: TorchOperator) -> None:
    for name, overload in zip(op.names, op.overloads, strict=True):
        for device, key in _KEYS.items():
            op.library.impl(name, functools.partial(_kernel, op, overload, device), key)
