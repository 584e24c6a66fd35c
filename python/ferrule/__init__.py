"""Write an inference operator once; run it on any device, in any runtime."""

from __future__ import annotations

from ferrule import _core
from ferrule._api import build, devices, load, op
from ferrule._core import Context, Engine, Operator, Tensor
from ferrule._errors import (
    CodeNotAllowedError,
    CompilationError,
    DeviceError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidEngineError,
    InvalidModelError,
    NotFoundError,
    PluginError,
)

# Importing `typing` would double the time that importing this package takes.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ferrule import onnx as onnx

__version__ = _core.version
__all__ = [
    "CodeNotAllowedError",
    "CompilationError",
    "Context",
    "DeviceError",
    "Engine",
    "Error",
    "FileError",
    "InvalidArgumentError",
    "InvalidEngineError",
    "InvalidModelError",
    "NotFoundError",
    "Operator",
    "PluginError",
    "Tensor",
    "build",
    "devices",
    "load",
    "op",
]


def __getattr__(name: str) -> object:
    if name == "onnx":
        return __import__("ferrule.onnx", fromlist=["_"])
    raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
