"""An engine's inputs and outputs that are no tensors of numbers, to and from the ONNX messages that carry them."""

import sys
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
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        from ferrule._torch_tensors import shareable

        value = shareable(value, writable=False)
    if hasattr(value, "dtype") and not isinstance(value, str | bytes):
        array = np.asarray(value)
        return array.astype(object) if array.dtype.kind in "SUT" else array
    return np.array(value, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(inner.upper())))


def _array(proto: onnx.TensorProto) -> Any:
    if proto.data_type != onnx.TensorProto.STRING:
        return numpy_helper.to_array(proto)
    # ONNX's own conversion pads each string to the longest, and then takes a final NUL for padding.
    return np.array([text.decode() for text in proto.string_data], object).reshape(proto.dims)


def _dict(proto: onnx.MapProto) -> dict[Any, Any]:
    keys = [*proto.keys, *(key.decode() for key in proto.string_keys)]
    return {key: _array(value).item() for key, value in zip(keys, proto.values.tensor_values, strict=True)}


def _list(proto: onnx.SequenceProto) -> list[Any]:
    return [*map(_array, proto.tensor_values), *map(_dict, proto.map_values)]


def encode(value: object, kind: str, name: str) -> Any:
    try:
        return np.frombuffer(numpy_helper.from_optional(_typed(value, kind)).SerializeToString(), np.uint8)
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f'input "{name}" must be {kind}: {error}') from None


def decode(message: bytes) -> Any:
    proto = onnx.OptionalProto.FromString(message)
    if proto.HasField("tensor_value"):
        return _array(proto.tensor_value)
    if proto.HasField("sequence_value"):
        return _list(proto.sequence_value)
    return _dict(proto.map_value) if proto.HasField("map_value") else None
