"""Descriptions of the machines that engines are built for: see docs/targets.md."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ferrule import _builder
from ferrule._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ferrule._arguments import Path

Config: TypeAlias = Mapping[str, Any]
TargetLike: TypeAlias = "str | Config | Target"


def _plain(value: Any) -> Any:
    if isinstance(value, Target):
        return value.config
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it cannot hold {value!r}")


def _json_of(config: object) -> str:
    if not isinstance(config, Mapping):
        raise InvalidArgumentError(f'a target is "host", a tag, a kind, a device\'s URI or a config, not {config!r}')
    try:
        return json.dumps(config, default=_plain, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"a target's config is invalid: {error}") from None


class Target:
    """A checked config, from "host", a tag, a kind, a device's URI or a config. Immutable."""

    _native: _builder.Target

    def __init__(self, target: TargetLike | _builder.Target = "host") -> None:
        if isinstance(target, Target | _builder.Target):
            self._native = target._native if isinstance(target, Target) else target
        else:
            self._native = _builder.Target(str(target) if isinstance(target, str) else _json_of(target))

    @property
    def name(self) -> str:
        """Its tag or URI; without either, its kind and architecture."""
        return self._native.name

    @property
    def kind(self) -> str:
        return str(self.config["kind"])

    @property
    def config(self) -> dict[str, Any]:
        """A copy that is complete in itself: a tag's keys are filled in, and TVM's kinds translated."""
        return dict(json.loads(self._native.json))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._native.json == other._native.json

    def __hash__(self) -> int:
        return hash(self._native.json)

    def __repr__(self) -> str:
        return f"Target({self.config})"

    def __reduce__(self) -> tuple[type[Target], tuple[Config]]:
        return Target, (self.config,)


class TargetTagRegistry:
    """The process's configs by name, which C++ shares. Thread-safe."""

    @classmethod
    def global_(cls) -> TargetTagRegistry:
        return cls()

    def get(self, name: str) -> Target | None:
        found = _builder.get_tag(name)
        return None if found is None else Target(found)

    def get_config(self, name: str) -> dict[str, Any] | None:
        """The config as it was added."""
        found = _builder.get_tag_config(name)
        return None if found is None else dict(json.loads(found))

    def list_tags(self) -> dict[str, Target]:
        return {name: Target(target) for name, target in _builder.list_tags().items()}

    def add_tag(self, name: str, config: Config, override: bool = False) -> Target:
        """Raises, and changes nothing, for an invalid config, and without `override` for a name that is taken."""
        return Target(_builder.add_tag(name, _json_of(config), bool(override)))

    def add_tags_from_file(self, path: Path, override: bool = False) -> None:
        """Adds all the tags of a JSON file, an object of configs by name, or none."""
        _builder.add_tags_from_file(path, bool(override))
