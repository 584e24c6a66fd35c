"""An engine's inputs and outputs that are no tensors of numbers, to and from the ONNX messages that carry them."""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ferrule._errors import InvalidArgumentError


def _typed(value: Any, kind: str) -> Any:
    """`kind` is ONNX's notation, as in "seq(tensor(float))". Python's own numbers and lists take its element type."""
    outer, _, inner = kind.removesuffix(")").partition("(")
    if outer == "optional":
        return None if value is None else _typed(value, inner)
    if value is None:
        raise TypeError("it is None")
    if outer == "seq":
        return [_typed(item, inner) for item in value]
    if outer == "map":
        return {key: _typed(item, inner.partition(",")[2]) for key, item in value.items()}
    if hasattr(value, "dtype"):
        return np.asarray(value)
    return np.array(value, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(inner.upper())))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else key: item.item() for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def encode(value: object, kind: str, name: str) -> Any:
    try:
        return np.frombuffer(numpy_helper.from_optional(_typed(value, kind)).SerializeToString(), np.uint8)
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f'input "{name}" must be {kind}: {error}') from None


def decode(message: bytes) -> Any:
    return _plain(numpy_helper.to_optional(onnx.OptionalProto.FromString(message)))
