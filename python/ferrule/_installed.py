"""The plugin libraries that installed packages offer, through entry points in the group `ferrule.plugins`."""

from __future__ import annotations

import _thread
import os
import sys

from ferrule import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_GROUP = "ferrule.plugins"
_lock = _thread.RLock()
_is_loaded = False


def _folder_may_offer(folder: str) -> bool:
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return os.path.isfile(folder)  # An archive.
    for name in names:
        if name.lower().endswith(("dist-info", "egg-info")):
            try:
                with open(f"{folder or '.'}/{name}/entry_points.txt", "rb", buffering=0) as file:
                    if _GROUP.encode() in file.read():
                        return True
            except OSError:
                continue
    return False


def _any_may_offer() -> bool:
    """Spares most processes `importlib.metadata`, which takes many times as long to import as Ferrule."""
    finders = sum(hasattr(finder, "find_distributions") for finder in sys.meta_path)
    return finders > 1 or any(map(_folder_may_offer, sys.path))


def for_each_library(use: Callable[[str], object]) -> None:
    """An entry point names a path, a list of them, or a function that gives either. A broken one is a warning."""
    if not _any_may_offer():
        return
    import importlib.metadata
    import warnings

    for entry in importlib.metadata.entry_points(group=_GROUP):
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
