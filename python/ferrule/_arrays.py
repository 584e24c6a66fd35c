"""The slow paths of turning arrays into tensors and back. The extension module calls these, and names the
argument in a ValueError."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ferrule import _core

_DLPACK_CUDA = 2
_CUDA_DEFAULT_STREAM = 1


class TensorSpec(NamedTuple):
    """An engine's input or output. None stands for a dynamic dimension, or for a shape of any rank."""

    dtype: str
    shape: tuple[int | None, ...] | None


def to_capsule(array: Any, stream: int) -> object:
    """Asks an array for its DLPack capsule, ready to be read on `stream`."""
    if getattr(array, "requires_grad", False):
        array = array.detach()
    try:
        options = {"stream": stream or _CUDA_DEFAULT_STREAM} if array.__dlpack_device__()[0] == _DLPACK_CUDA else {}
        try:
            return array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # The protocol's own way to find that a producer is older than version 1.
            return array.__dlpack__(**options)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ValueError(f"a {type(array).__name__} cannot be shared: {error}") from error


def to_plain_array(value: Any, plain_type: str, writable: bool) -> tuple[object, bool]:
    """Gives an array that the buffer protocol can describe, and whether its uint16 elements are bfloat16."""
    import numpy as np

    if isinstance(value, np.ndarray | np.generic) and value.dtype.name == "bfloat16":
        return np.asarray(value).view(np.uint16), True
    if writable:
        return None, False
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise TypeError(f"its elements are {array.dtype}")
        if not isinstance(value, int | float | list | tuple):
            return np.array(array, array.dtype.newbyteorder("="), order="C"), False
        wanted = (
            plain_type
            if plain_type not in ("none", "bfloat16")
            else "float32"
            if array.dtype.kind == "f"
            else array.dtype
        )
        if array.size and array.dtype.kind == "f" and np.dtype(wanted).kind != "f":
            raise TypeError(f"it holds floats, and {wanted} is wanted")
        converted = np.array(value, wanted)
        if converted.dtype.kind != "f" and not np.array_equal(converted, array):
            raise TypeError(f"it holds numbers that {wanted} cannot")
        return converted, False
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"a {type(value).__name__} is no tensor here: {error}") from None


def as_bfloat16(bits: Any) -> object:
    import ml_dtypes

    return bits.view(ml_dtypes.bfloat16)


@functools.cache
def converter_for(kind: type) -> Callable[[_core.Tensor], object] | None:
    """What turns a tensor into an array of the library that `kind` is from, if that is known."""
    for base in kind.__mro__:
        library = sys.modules.get(base.__module__.partition(".")[0])
        if library is not None and library.__name__ != "numpy" and hasattr(library, "from_dlpack"):
            converter: Callable[[_core.Tensor], object] = library.from_dlpack
            return converter
    return None
