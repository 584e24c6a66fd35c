"""Write an inference operator once; run it on any device, in any runtime."""

from __future__ import annotations

from ferrule import _core
from ferrule._api import build, devices, export, load, op, transports
from ferrule._core import Context, Engine, Operator, Stream, Tensor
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
    from ferrule import define as define
    from ferrule import onnx as onnx
    from ferrule import onnxruntime as onnxruntime
    from ferrule import registry as registry
    from ferrule import target as target
    from ferrule import torch as torch
    from ferrule import transport as transport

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
    "Stream",
    "Tensor",
    "build",
    "devices",
    "export",
    "load",
    "op",
    "transports",
]


def __getattr__(name: str) -> object:
    if name in ("define", "onnx", "onnxruntime", "registry", "target", "torch", "transport"):
        return __import__(f"ferrule.{name}", fromlist=["_"])
    raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
