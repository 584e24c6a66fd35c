"""Brings the many forms that callers pass into the one that the extension modules take."""

from __future__ import annotations

import os

from ferrule import _core, _installed
from ferrule._errors import InvalidArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any, Protocol, TypeAlias

    class Message(Protocol):
        def SerializeToString(self) -> bytes: ...  # noqa: N802

    Path: TypeAlias = str | os.PathLike[str]
    Model: TypeAlias = Path | bytes | Message
    Plugins: TypeAlias = Path | Iterable[Path] | None
    Field: TypeAlias = int | float | str | list[int] | list[float]
    Shapes: TypeAlias = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]


def source_of(given: object, what: str) -> str | bytes:
    """A path as a string, or a file's contents as bytes."""
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if hasattr(given, "SerializeToString"):
        return bytes(given.SerializeToString())
    raise InvalidArgumentError(f"{what} must be a path or bytes, not {type(given).__name__}")


def paths_of(plugins: Plugins) -> list[str]:
    return [os.fspath(path) for path in ([plugins] if isinstance(plugins, str | os.PathLike) else plugins or ())]


def distinct_paths_of(plugins: Plugins) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(os.path.realpath, paths_of(plugins))))


def runtime_options(plugins: Plugins, threads: int | None, onnxruntime: Path | None = None) -> _core.RuntimeOptions:
    if threads is not None and not 1 <= threads <= 1024:
        raise InvalidArgumentError(f"threads must be from 1 to 1024, not {threads}")
    _installed.load()
    return _core.RuntimeOptions(paths_of(plugins), threads or 0, os.fspath(onnxruntime or ""))


def fields_of(given: Mapping[str, Any]) -> dict[str, Field]:
    """Leaves out those that are None, so that they keep their defaults."""
    return {name: _field(name, value) for name, value in given.items() if value is not None}


def _field(name: str, value: Any) -> Field:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return value
    is_list = isinstance(value, list | tuple)
    items = [item.item() if hasattr(item, "item") else item for item in (value if is_list else [value])]
    numbers: list[int] | list[float]
    if all(isinstance(item, int) and -(2**63) <= item < 2**63 for item in items):
        numbers = [int(item) for item in items]
    elif all(isinstance(item, int | float) for item in items):
        numbers = [float(item) for item in items]
    else:
        raise InvalidArgumentError(f"field {name!r} must be a number, a string or a list of numbers, not {value!r}")
    return numbers if is_list else numbers[0]


def ranges_of(shapes: Shapes | None) -> dict[str, list[list[int]]]:
    ranges = {}
    for name, given in (shapes or {}).items():
        try:
            three: Any = given if any(hasattr(item, "__len__") for item in given) else [given] * 3
            least, typical, most = ([dim.__index__() for dim in shape] for shape in three)
        except (AttributeError, TypeError, ValueError):
            raise InvalidArgumentError(f"{name!r} needs a shape or (least, typical, most), not {given!r}") from None
        ranges[name] = [least, typical, most]
    return ranges
