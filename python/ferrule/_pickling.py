"""An engine's pickle is its file, and the arguments with which it was loaded."""

from __future__ import annotations

import os

import ferrule
from ferrule import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ferrule._arguments import Path


def remember_settings(
    engine: _core.Engine,
    plugins: list[str],
    threads: int | None,
    onnxruntime: Path | None,
    device: str | None = None,
    allow_code: bool = False,
) -> _core.Engine:
    """The paths become absolute, since the pickle may be opened in another folder."""
    vars(engine)["_settings"] = {
        "plugins": [_absolute(path) for path in plugins],
        "device": device,
        "threads": threads,
        "allow_code": allow_code,
        "onnxruntime": _absolute(onnxruntime) if onnxruntime else None,
    }
    return engine


def _absolute(path: Path) -> str:
    # os.path.abspath would drop "link/..", and so name another file.
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _restore(file: bytes, settings: dict[str, Any]) -> _core.Engine:
    return ferrule.load(file, **settings)


def _reduce(engine: _core.Engine) -> tuple[Any, ...]:
    return _restore, (bytes(engine), vars(engine)["_settings"])


_core.Engine.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
