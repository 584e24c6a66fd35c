"""The process's plugin registry, which C++ shares: see docs/registry.md. Every function is thread-safe."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrule import _core, _installed
from ferrule._errors import NotFoundError

if TYPE_CHECKING:
    from ferrule._arguments import Field as FieldValue
    from ferrule._arguments import Path


class Field(NamedTuple):
    name: str
    type: str  # "int", "float", "string", "ints" or "floats".
    default: FieldValue | None  # None where the field is required.


class Creator(NamedTuple):
    namespace: str
    name: str
    version: str
    kind: str  # "operator" or "delegate".
    library: str  # Empty for an operator that was written in Python.
    fields: tuple[Field, ...]


def _creator(described: tuple[Any, ...]) -> Creator:
    return Creator._make((*described[:-1], tuple(map(Field._make, described[-1]))))


def creators(kind: str | None = None) -> list[Creator]:
    """A sorted snapshot, of one kind or of all."""
    _installed.load()
    return [creator for creator in map(_creator, _core.creators()) if kind in (None, creator.kind)]


def get_creator(name: str, version: str | int = "1", namespace: str = "") -> Creator | None:
    _installed.load()
    found = _core.get_creator(name, str(version), namespace)
    return None if found is None else _creator(found)


class Library:
    """A library whose creators are registered until `unload`, or the end of a `with` block."""

    def __init__(self, path: Path) -> None:
        _installed.load()
        self.path = os.fspath(path)
        self._handles = [_core.load_library(self.path)]

    def unload(self) -> None:
        """Lookups fail at once. The engines and operators that use it keep working."""
        try:
            _core.deregister_library(self._handles.pop())
        except IndexError:
            raise NotFoundError(f"{self.path} has been unloaded already") from None

    def __enter__(self) -> Library:
        return self

    def __exit__(self, *_: object) -> None:
        if self._handles:
            self.unload()


def load_library(path: Path) -> Library:
    """Registers all of a library's creators or none, for every later build, load and call."""
    return Library(path)
