"""The kernels that an operator in Python launches, and the tactics that its launches make up."""

from __future__ import annotations

import dataclasses
import inspect
import json
import os
import pathlib
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ferrule import _builder
from ferrule._errors import CompilationError, FileError, InvalidArgumentError
from ferrule._symbols import ArgKind, Dim, Tensor, Value, id_of, trace

if TYPE_CHECKING:
    from ferrule._arguments import Path

Extent: TypeAlias = Dim | int | Sequence[Dim | int]


@dataclasses.dataclass
class Tactic:
    name: str = ""
    workspace: int | None = None
    kernels: Kernels | None = None
    launches: list[tuple[str, list[int], list[Value | float]]] = dataclasses.field(default_factory=list)

    def declare(self) -> None:
        """Called once the function has returned, when the outputs have their indices."""
        definition, kernels = trace().definition, self.kernels
        if kernels is None:
            raise InvalidArgumentError("one of its tactics launches no kernel")
        workspace = id_of(0) if self.workspace is None else self.workspace
        definition.tactic(self.name or kernels.scheme or "portable", kernels.scheme, kernels.module, workspace)
        for name, geometry, args in self.launches:
            if any(isinstance(arg, Value) and arg.index < 0 for arg in args):
                raise InvalidArgumentError(f"kernel {name} is given a tensor that is not returned; use workspace")
            plain = [(a.kind, a.index, 0.0) if isinstance(a, Value) else (ArgKind.FLOAT32, 0, a) for a in args]
            definition.launch(name, geometry, plain)


def current_tactic() -> Tactic:
    if not trace().tactics:
        trace().tactics.append(Tactic())
    tactic: Tactic = trace().tactics[-1]
    return tactic


def _argument(given: object) -> Value | float:
    if isinstance(given, Value | float):
        return given
    if isinstance(given, Dim | int):
        return Value(ArgKind.INT64 if isinstance(given, Dim) else ArgKind.INT32, id_of(given))
    raise InvalidArgumentError(f"a kernel takes tensors, dimensions, integers and floats, not {given!r}")


def _three(extent: Extent) -> list[int]:
    if callable(extent):
        raise InvalidArgumentError("a grid is a dimension or a tuple of them, not a function")
    axes = list(extent) if isinstance(extent, Sequence) else [extent]
    if not 1 <= len(axes) <= 3:
        raise InvalidArgumentError(f"a grid or a block has one to three axes, not {len(axes)}")
    return [id_of(each) for each in [*axes, 1, 1][:3]]


@dataclasses.dataclass
class Kernel:
    """`kernel[grid, block](*args)` or `kernel[grid, block, shared_bytes](*args)` launches it."""

    kernels: Kernels
    name: str

    def __getitem__(self, geometry: tuple[Extent, Extent] | tuple[Extent, Extent, Dim | int]) -> Callable[..., None]:
        if not isinstance(geometry, tuple) or len(geometry) not in (2, 3):
            raise InvalidArgumentError(f"launch {self.name} with [grid, block] or [grid, block, shared_bytes]")
        formulas = [*_three(geometry[0]), *_three(geometry[1]), id_of(geometry[2] if len(geometry) == 3 else 0)]

        def launch(*args: object) -> None:
            tactic = current_tactic()
            if tactic.kernels not in (None, self.kernels):
                raise InvalidArgumentError("a tactic launches the kernels of one module; `tactic(name)` starts another")
            tactic.kernels = self.kernels
            tactic.launches.append((self.name, formulas, [_argument(each) for each in args]))

        return launch


class Kernels:
    """A module of kernels, which are its attributes. A portable source is compiled for the CPU at once."""

    def __init__(self, source: str = "", *, ptx: str = "", cubin: bytes = b"", cuda_only: bool = False) -> None:
        if not (source or ptx or cubin):
            raise InvalidArgumentError("kernels need a source, PTX or a cubin")
        caller = sys._getframe(1)
        name = os.path.basename(caller.f_code.co_filename)
        self._make(name, source and _marked(source, caller.f_code.co_filename) + source, ptx, cubin, cuda_only)

    @classmethod
    def from_file(cls, path: Path, *, cuda_only: bool = False) -> Kernels:
        """A `.ptx`, a `.cubin`, or a portable source with the files that it includes."""
        path, kernels = pathlib.Path(path), cls.__new__(cls)
        suffix = path.suffix.lower()
        try:
            source = "" if suffix in (".ptx", ".cubin") else _builder.read_kernel_source(path)
            ptx = path.read_text("utf-8-sig") if suffix == ".ptx" else ""
            cubin = path.read_bytes() if suffix == ".cubin" else b""
        except (OSError, UnicodeError) as error:
            raise FileError(f"cannot read the kernels: {error}") from None
        kernels._make(path.name, source, ptx, cubin, cuda_only)
        return kernels

    def _make(self, name: str, source: str, ptx: str, cubin: bytes, cuda_only: bool) -> None:
        self.scheme = "cuda" if cuda_only or not source else ""
        self.module = _builder.make_module(name, source, ptx, cubin, not self.scheme)

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__"):
            raise AttributeError(name)
        return Kernel(self, name)

    def __getitem__(self, name: str) -> Kernel:
        return Kernel(self, name)


def _marked(source: str, file: str) -> str:
    """A #line for a source that stands in a Python file, so that a compiler's errors point there."""
    import linecache

    text = "".join(linecache.getlines(file))
    if source not in text:
        return ""
    line = text.count("\n", 0, text.index(source)) + 1
    return f"#line {line} {json.dumps(os.path.basename(file))}\n"


class Triton:
    """A `@triton.jit` kernel, which is compiled ahead of time to PTX for `arch` and later GPUs.

    `kernel[grid](*args, **constants)` launches it. The keywords are its `tl.constexpr` parameters.
    """

    def __init__(self, function: Any, *, num_warps: int = 4, num_stages: int = 3, arch: int = 80) -> None:
        self._function, self._arch = function, arch
        self._options = {"num_warps": num_warps, "num_stages": num_stages}
        self._compiled: dict[str, tuple[Kernels, Any, int]] = {}

    def __getitem__(self, grid: Extent) -> Callable[..., None]:
        def launch(*args: object, **keywords: object) -> None:
            bound = inspect.signature(self._function.fn).bind(*args, **keywords)
            bound.apply_defaults()
            fixed = {each.name for each in self._function.params if each.is_constexpr}
            constants = {name: value for name, value in bound.arguments.items() if name in fixed}
            if any(isinstance(value, Dim | Value) for value in constants.values()):
                raise InvalidArgumentError("a tl.constexpr must be the same at every shape")
            passed = {name: _argument(value) for name, value in bound.arguments.items() if name not in fixed}
            types = {name: _triton_type(passed[name]) if name in passed else "constexpr" for name in bound.arguments}
            kernels, metadata, count = self._compile(types, constants)
            # Triton appends pointers to scratch memory, of which this kernel uses none.
            scratch = [Value(ArgKind.WORKSPACE)] * (count - len(passed))
            kernels[metadata.name][grid, metadata.num_warps * 32, metadata.shared](*passed.values(), *scratch)

        return launch

    def _compile(self, types: dict[str, str], constants: dict[str, object]) -> tuple[Kernels, Any, int]:
        import triton
        from triton.backends.compiler import GPUTarget

        key = repr((types, constants))
        if key not in self._compiled:
            source = triton.compiler.ASTSource(self._function, types, constants)
            compiled = triton.compile(source, GPUTarget("cuda", self._arch, 32), self._options)
            if compiled.metadata.global_scratch_size != 0:
                raise CompilationError(f"{compiled.metadata.name} needs Triton's allocator, which Ferrule lacks")
            kernels, ptx = Kernels.__new__(Kernels), compiled.asm["ptx"]
            kernels._make(compiled.metadata.name, "", ptx, b"", True)
            count = len(set(re.findall(rf"\b{compiled.metadata.name}_param_\d+", ptx)))
            self._compiled[key] = kernels, compiled.metadata, count
        return self._compiled[key]


def _triton_type(arg: Value | float) -> str:
    if isinstance(arg, float):
        return "fp32"
    if not isinstance(arg, Tensor):
        return {ArgKind.INT32: "i32", ArgKind.INT64: "i64", ArgKind.INPUT: "fp32", ArgKind.REPORT: "*i64"}.get(
            arg.kind, "*u8"
        )
    element = {"bool": "i1", "bfloat16": "bf16"}.get(arg.dtype, arg.dtype)
    return "*" + element.replace("float", "fp").replace("uint", "u").replace("int", "i")
