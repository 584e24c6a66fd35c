"""The slow path of a call on torch tensors. The extension module names the argument in a ValueError."""

import torch


def _require_memory(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ValueError("it is a sparse, nested or opaque torch tensor; make it dense and strided first")
    if tensor.numel() == 0:
        return
    try:
        storage = tensor.untyped_storage()
        has_data = storage.device.type != "meta" and storage.data_ptr() != 0
    except RuntimeError:
        has_data = False
    if not has_data:
        raise ValueError(
            "it is a torch tensor without memory: a fake, meta or zero tensor, one whose storage was freed, or a "
            "wrapper such as those of torch.func; under a tracer, call the operator through ferrule.torch"
        )
    last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (last + 1) * tensor.element_size()
    if needed > storage.nbytes():
        raise ValueError(f"it is a torch tensor that needs {needed} bytes, but its storage has {storage.nbytes()}")


def shareable(tensor: torch.Tensor, writable: bool) -> torch.Tensor:
    """A tensor whose memory holds these values as DLPack describes them. It is the same memory, if `writable`."""
    if writable and tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("it requires grad, and autograd cannot record this write; detach it, or use torch.no_grad()")
    if type(tensor).__dlpack__ is not torch.Tensor.__dlpack__:
        return tensor  # A wrapper that gives its own memory.
    _require_memory(tensor)
    if not (tensor.requires_grad or tensor.is_neg() or tensor.is_conj()):
        return tensor
    if writable and (tensor.is_neg() or tensor.is_conj()):
        raise ValueError("it is a negated or conjugated view, whose memory does not hold its values")
    plain = tensor.detach().resolve_conj().resolve_neg()
    _require_memory(plain)  # A tracer that is active has made this one.
    return plain


def bump_version(tensor: torch.Tensor) -> None:
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
