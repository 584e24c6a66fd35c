"""Ferrule's operators inside PyTorch. Importing this registers the standard ones."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import torch

from ferrule import _hosts, _torch_autocast, _torch_autograd, _torch_onnx, _torch_shapes
from ferrule._arguments import distinct_paths_of, runtime_options
from ferrule._errors import InvalidArgumentError, PluginError
from ferrule._torch_operator import TorchOperator
from ferrule._torch_vision import batched_nms, deform_conv2d, nms, roi_align

if TYPE_CHECKING:
    from ferrule._arguments import Plugins

__all__ = ["batched_nms", "deform_conv2d", "nms", "register", "roi_align", "set_backward"]

_operators: dict[str, TorchOperator] = {}
_lock = threading.Lock()


def register(plugins: Plugins = None) -> None:
    """Gives each operator of `plugins`, and each that is registered with Ferrule, as torch.ops.DOMAIN.Name.

    The standard ones are in torch.ops.ferrule. A call takes the inputs, then the fields as keywords. PyTorch keeps an
    operator for the rest of the process, so another library's operator of the same name is refused.
    """
    found = [TorchOperator(schema) for schema in _hosts.schemas(runtime_options(distinct_paths_of(plugins), None))]
    with _lock:
        added: dict[str, TorchOperator] = {}
        for op in found:
            known = _operators.get(op.full_name) or added.setdefault(op.full_name, op)
            if known.schema.identity != op.schema.identity or (known is op and op.is_defined()):
                owner = known.schema.library if known is not op else ""
                raise PluginError(
                    f"{op.path} is taken{owner and ' by '}{owner}, and PyTorch cannot forget an operator; "
                    "give this one another name, or start a new process"
                )
        for op in added.values():
            op.define()
            _operators[op.full_name] = op
            _torch_shapes.register(op)
            _torch_autograd.register(op)
            _torch_autocast.register(op)
            _torch_onnx.register(op)
        for op in _operators.values():
            backward = _operators.get(op.full_name + "Backward")
            if backward is not None and op.backward is None:
                _torch_autograd.set_backward(op, _torch_autograd.backward_from(backward))


def set_backward(op: Any, backward: _torch_autograd.Backward) -> None:
    """Gives torch.ops.DOMAIN.Name its gradient.

    `backward(*inputs, *output_gradients, **fields)` returns the gradients of the first inputs, in order. An operator
    that a plugin calls NameBackward is taken for this function by itself.
    """
    with _lock:
        for known in _operators.values():
            if op is known.packet or op in known.overloads:
                return _torch_autograd.set_backward(known, backward)
    raise InvalidArgumentError(f"{op} is not an operator that ferrule.torch.register has given")


if torch.__version__ < "2.10":
    raise ImportError(f"ferrule.torch needs PyTorch 2.10 or later, not {torch.__version__}")
register()
