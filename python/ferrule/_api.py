"""The package's functions."""

from __future__ import annotations

from ferrule import _core
from ferrule._arguments import fields_of, paths_of, ranges_of, runtime_options, source_of
from ferrule._pickling import remember_settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ferrule._arguments import Model, Path, Plugins, Shapes
    from ferrule.target import TargetLike


def build(
    model: Model,
    target: TargetLike | Sequence[TargetLike] = "host",
    plugins: Plugins = None,
    *,
    shapes: Shapes | None = None,
    fallback: bool = True,
    optimize: bool = True,
    embed_plugins: bool = False,
    threads: int | None = None,
    onnxruntime: Path | None = None,
    progress: bool = True,
) -> _core.Engine:
    """Builds an engine from an ONNX model: a path, bytes or a ModelProto.

    `target` is "host", a tag, a kind, a device's URI, a config, or a list of those; the engine that is returned runs on
    the first that is present. `shapes` gives dynamic inputs one shape, or their (least, typical, most). Without
    `fallback`, a node that no operator takes on a target is an error. Without `optimize`, the model is built as it is
    written, for finding a fault. `embed_plugins` puts the plugin libraries that the engine uses into its
    file. With `progress`, a build that takes over two seconds says on standard error what it
    is doing.
    """
    from ferrule import _builder
    from ferrule.target import Target

    given: Any = target if isinstance(target, list | tuple) else [target]
    targets = [Target(each)._native for each in given]
    plugins = paths_of(plugins)
    runtime = runtime_options(plugins, threads, onnxruntime)
    source = source_of(model, "a model")
    built = _builder.build(
        source, runtime, targets, ranges_of(shapes), bool(fallback), bool(embed_plugins), bool(progress), bool(optimize)
    )
    return remember_settings(built, plugins, threads, onnxruntime)


def export(
    engine: _core.Engine | Path | bytes,
    folder: Path,
    *,
    name: str = "",
    target: str = "",
    plugins: Plugins = None,
    allow_code: bool = False,
) -> dict[str, Any]:
    """Turns an engine into freestanding sources, and gives what `ferrule export --json` reports.

    The kernels are those of the registered operators and of `plugins`; with `allow_code`, those in the file. For an
    Engine, both are by default as it was built or loaded.
    """
    import json

    from ferrule import _builder

    paths = paths_of(plugins)
    if isinstance(engine, _core.Engine):
        settings = vars(engine)["_settings"]
        paths, allow_code = paths or settings["plugins"], allow_code or settings["allow_code"]
    source = bytes(engine) if isinstance(engine, _core.Engine) else source_of(engine, "an engine")
    runtime = runtime_options(paths, None)
    report: dict[str, Any] = json.loads(_builder.export_sources(source, folder, name, target, runtime, allow_code))
    return report


def load(
    engine: Path | bytes,
    plugins: Plugins = None,
    device: str | None = None,
    threads: int | None = None,
    allow_code: bool = False,
    *,
    onnxruntime: Path | None = None,
) -> _core.Engine:
    """Loads an engine for `device`, by default for the first of its targets that this machine has.

    The file is data: its own libraries, kernels and formulas are used only with `allow_code`.
    """
    plugins = paths_of(plugins)
    runtime = runtime_options(plugins, threads, onnxruntime)
    loaded = _core.load(source_of(engine, "an engine"), runtime, device or "", allow_code)
    return remember_settings(loaded, plugins, threads, onnxruntime, device, allow_code)


def op(
    name: str,
    /,
    *,
    plugins: Plugins = None,
    plugin_version: str | int | None = None,
    tactic: str | None = None,
    threads: int | None = None,
    **fields: object,
) -> _core.Operator:
    """Gives the operator "Name" or "domain::Name" as a function of arrays. The other keywords are its fields."""
    version = "" if plugin_version is None else str(plugin_version)
    return _core.op(name, fields_of(fields), runtime_options(plugins, threads), version, tactic or "")


def devices() -> dict[str, str]:
    """The name of each device that operators run on, by its URI. This opens their drivers."""
    return {
        each.uri: each.name for scheme in ("cpu", "opencl", "cuda") for each in _core.get_transports_for_scheme(scheme)
    }


def transports(scheme: str | None = None, *, measure: bool = False) -> dict[str, Any]:
    """What `ferrule transports --json` reports: each physical device with its URIs, plugins and interop paths."""
    import json

    from ferrule import transport

    report: dict[str, Any] = json.loads(transport.survey("json", scheme, measure=measure))
    return report
