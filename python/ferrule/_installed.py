"""The plugin libraries that installed packages offer, through entry points in the group `ferrule.plugins`."""

from __future__ import annotations

import _thread
import os

from ferrule import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_lock = _thread.RLock()
_is_loaded = False


def for_each_library(use: Callable[[str], object]) -> None:
    """An entry point names a path, a list of them, or a function that gives either. A broken one is a warning."""
    import importlib.metadata
    import warnings

    for entry in importlib.metadata.entry_points(group="ferrule.plugins"):
        try:
            offered = entry.load()
            offered = offered() if callable(offered) else offered
            for path in [offered] if isinstance(offered, str | os.PathLike) else offered:
                use(os.fspath(path))
        except Exception as error:
            warnings.warn(f"the plugin {entry.name} = {entry.value} is left out: {error}", stacklevel=1)


def load() -> None:
    """Only the first call does anything. A package's own code may call Ferrule meanwhile."""
    global _is_loaded
    with _lock:
        if not _is_loaded:
            _is_loaded = True
            for_each_library(_core.load_library)
