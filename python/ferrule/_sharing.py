"""Teaches `multiprocessing` to send a tensor in shared memory as its descriptor. Any other pickle holds the values."""

import os
from multiprocessing import reduction, resource_sharer
from typing import Any

from ferrule import _core
from ferrule._errors import FileError


def _rebuild(descriptor: resource_sharer.DupFd, layout: bytes) -> _core.Tensor:
    try:
        return _core.import_shared(descriptor.detach(), layout)
    except (EOFError, ConnectionError, FileNotFoundError) as error:
        raise FileError("cannot receive a tensor: the other process has gone") from error


def _reduce(tensor: _core.Tensor) -> Any:
    if tensor.device != "shm://":
        return tensor.__reduce__()
    descriptor, layout = _core.export_shared(tensor)
    try:
        return _rebuild, (resource_sharer.DupFd(descriptor), layout)
    finally:
        os.close(descriptor)


reduction.ForkingPickler.register(_core.Tensor, _reduce)
