"""Ferrule's operators inside ONNX Runtime."""

from __future__ import annotations

import atexit
import functools
import os
import pathlib
import shutil
import tempfile
from typing import TYPE_CHECKING

from ferrule import _hosts
from ferrule._arguments import distinct_paths_of, runtime_options

if TYPE_CHECKING:
    from ferrule._arguments import Plugins

__all__ = ["library"]

_FOLDER = (pathlib.Path(__file__).parent / "bin").resolve().parent / "lib"
_LIBRARY = _FOLDER / "libferrule_custom_ops.so"


def library(plugins: Plugins = None, *, replace_standard: bool = False) -> str:
    """The path to give `SessionOptions.register_custom_ops_library`, for the standard operators and those of `plugins`.

    With `replace_standard`, they also take the place of ONNX Runtime's own kernels for ONNX's operators on the CPU.
    With either argument, the path is that of a temporary file, which lasts until this process exits.
    """
    paths = distinct_paths_of(plugins)
    if paths:
        _hosts.schemas(runtime_options(paths, None))  # Raises Ferrule's own error for a library that is no plugin.
    return _preset(paths, bool(replace_standard)) if paths or replace_standard else str(_LIBRARY)


@functools.cache
def _preset(plugins: tuple[str, ...], replace_standard: bool) -> str:
    folder, owner = tempfile.mkdtemp(prefix="ferrule-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
    path = os.path.join(folder, _LIBRARY.name)
    shutil.copy(_FOLDER / "ferrule/libferrule_custom_ops_preset.so", path)
    settings = (str(_LIBRARY), str(int(replace_standard)), *plugins)
    pathlib.Path(path + ".settings").write_bytes(b"".join(os.fsencode(each) + b"\0" for each in settings))
    return path
