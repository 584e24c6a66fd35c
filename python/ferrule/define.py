"""Operators in Python: see docs/python-operators.md."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import traceback
import types
import typing
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import ferrule
from ferrule import _builder
from ferrule._arguments import fields_of
from ferrule._errors import Error, InvalidArgumentError, PluginError
from ferrule._kernels import Kernels, Tactic, Triton, current_tactic
from ferrule._symbols import (
    TYPE_CODES,
    TYPE_NAMES,
    ArgKind,
    Dim,
    Op,
    Tensor,
    Trace,
    Value,
    apply,
    current_trace,
    id_of,
    trace,
)

if TYPE_CHECKING:
    from ferrule._arguments import Field, Path

__all__ = [
    "REPORT", "Bool", "Dim", "Float16", "Float32", "FloatInput", "Floats", "Int32", "Int64", "IntInput", "Kernels",
    "Rank", "Tensor", "Triton", "UInt8", "ceil_div", "data_dependent_size", "empty", "empty_like", "fault", "in_place",
    "int32", "int64", "maximum", "minimum", "operator", "require", "select", "tactic", "workspace",
]  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Rank:
    """In `Annotated[Float32, Rank(2)]`, the number of axes that an input must have."""

    axes: int


Float32 = Annotated[Tensor, "float32"]
Float16 = Annotated[Tensor, "float16"]
Floats = Annotated[Tensor, "float32", "float16", "bfloat16"]
Int32 = Annotated[Tensor, "int32"]
Int64 = Annotated[Tensor, "int64"]
UInt8 = Annotated[Tensor, "uint8"]
Bool = Annotated[Tensor, "bool"]
# Inputs of one number, which stay on the host.
IntInput = Annotated[Dim, "int64"]
FloatInput = Annotated[Value, "float32"]

REPORT = Value(ArgKind.REPORT)
"""The kernel's argument for reportSize and reportFault."""

# In the order of abi.h's FERRULE_FIELD_.
_FIELD_TYPES = [int, float, str, list[int], list[float]]
_OPTIONAL, _SCALAR = 1, 2


def ceil_div(a: Dim | int, b: Dim | int) -> Any:
    return apply(Op.CEIL_DIVIDE, a, b)


def minimum(a: Dim | int, b: Dim | int) -> Any:
    return apply(Op.MIN, a, b)


def maximum(a: Dim | int, b: Dim | int) -> Any:
    return apply(Op.MAX, a, b)


def select(condition: Dim | int, yes: Dim | int, no: Dim | int) -> Any:
    return apply(Op.SELECT, condition, yes, no)


def require(condition: Dim | int, message: str) -> None:
    """Refuses each shape at which `condition` is 0."""
    trace().definition.require(id_of(condition), message)


def data_dependent_size(bound: Dim | int) -> Dim:
    """A whole dimension of an output, which a kernel reports with reportSize."""
    return Dim(trace().definition.size(id_of(bound)))


def fault(message: str) -> int:
    """The code for a kernel's reportFault. `{}` in the message stands for its detail."""
    return trace().definition.fault(message)


def int32(value: Dim | int) -> Value:
    """For a kernel's `int` parameter. By itself, a Dim is an Int64."""
    return Value(ArgKind.INT32, id_of(value))


def int64(value: Dim | int) -> Value:
    """For a kernel's Int64 parameter. By itself, a Python integer is an `int`."""
    return Value(ArgKind.INT64, id_of(value))


def _type_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
    if name not in TYPE_CODES:
        raise InvalidArgumentError(f"there is no element type {dtype!r}")
    return str(name)


def empty(shape: Dim | int | Sequence[Dim | int], dtype: object = "float32") -> Tensor:
    """An output, which the function must return."""
    return Tensor(ArgKind.OUTPUT, -1, _type_name(dtype), tuple(shape) if isinstance(shape, Sequence) else (shape,))


def empty_like(tensor: Tensor) -> Tensor:
    return empty(tensor.shape, tensor.dtype)


def in_place(tensor: Tensor) -> Tensor:
    """An output that starts as an input, in the same memory where nothing else needs that."""
    if tensor.kind != ArgKind.INPUT:
        raise InvalidArgumentError("in_place takes an input")
    return dataclasses.replace(empty_like(tensor), alias=tensor.index)


def tactic(name: str) -> None:
    """Starts another way to compute the outputs, of the launches that follow."""
    trace().tactics.append(Tactic(name))


def workspace(size: Dim | int) -> Value:
    """The current tactic's one scratch buffer, of `size` bytes."""
    if current_tactic().workspace is not None:
        raise InvalidArgumentError("a tactic has one workspace; let its kernels divide it")
    current_tactic().workspace = id_of(size)
    return Value(ArgKind.WORKSPACE)


@dataclasses.dataclass
class _Input:
    name: str
    base: type
    types: int
    rank: int
    optional: bool

    def declare(self, index: int) -> object:
        flags = _OPTIONAL * self.optional | _SCALAR * (self.base is not Tensor)
        code, ids = trace().definition.input(self.name, self.types, self.rank, flags)
        if code == 0:
            return None
        if self.base is Tensor:
            return Tensor(ArgKind.INPUT, index, TYPE_NAMES[code], tuple(map(Dim, ids)))
        return Dim(ids[0]) if self.base is Dim else Value(ArgKind.INPUT, index)


def _input_of(name: str, hint: Any) -> _Input | None:
    choices = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    described = [typing.get_args(each) or (each,) for each in choices if each is not type(None)]
    bases = {each[0] for each in described}
    if len(bases) != 1 or not bases <= {Tensor, Dim, Value}:
        return None
    notes = [note for each in described for note in each[1:]]
    names = [_type_name(note) for note in notes if not isinstance(note, Rank)] or TYPE_CODES
    rank = next((note.axes for note in notes if isinstance(note, Rank)), -1)
    return _Input(name, bases.pop(), sum({1 << TYPE_CODES[each] for each in names}), rank, type(None) in choices)


class Operator:
    """What `@operator` gives. Called as its function is, it runs on arrays."""

    def __init__(self, function: Callable[..., Any], name: str, version: str, patterns: str) -> None:
        functools.update_wrapper(self, function)
        self.name, self.version, self._function = name, version, function
        self._inputs: list[_Input] = []
        self._bound = functools.lru_cache(64)(self._bind)
        hints = typing.get_type_hints(function, include_extras=True)
        fields = []
        self._signature = inspect.signature(function)
        for parameter in self._signature.parameters.values():
            hint = hints.get(parameter.name)
            if found := _input_of(parameter.name, hint):
                self._inputs.append(found)
            elif hint in _FIELD_TYPES or hint is bool:
                is_required = parameter.default is parameter.empty
                initial = fields_of({parameter.name: hint() if is_required else parameter.default})
                code = _FIELD_TYPES.index(int if hint is bool else hint)
                fields.append((parameter.name, initial.get(parameter.name, hint()), code, is_required))
            else:
                raise InvalidArgumentError(
                    f"{name}: annotate {parameter.name} as an input (Float32, Floats, Tensor, IntInput, ...) "
                    "or as a field (int, float, bool, str, list[int], list[float])"
                )
        domain, _, bare = name.rpartition("::")
        self._names = [domain, bare, version]
        _builder.register_operator(self._names, fields, self._define, patterns)

    def check(self, cases: Path | None = None) -> None:
        """Does what `ferrule check` does for a library, and raises PluginError with what it finds."""
        if problems := _builder.check_operator(self._names, os.fspath(cases or "")):
            raise PluginError("\n  ".join([f"{self.name} fails its check", *problems]))

    def _define(self, definition: _builder.Definition, fields: dict[str, Field]) -> str | None:
        """Gives the reason where it refuses the node."""
        token = current_trace.set(Trace(definition))
        try:
            inputs = {each.name: each.declare(index) for index, each in enumerate(self._inputs)}
            returned = self._function(**inputs, **fields)
            for index, output in enumerate(returned if isinstance(returned, tuple | list) else [returned]):
                if not isinstance(output, Tensor) or output.index != -1:
                    raise InvalidArgumentError("it must return its outputs, each once, from empty or in_place")
                output.index = index
                definition.output(f"output{index}", output.type_code, [*map(id_of, output.shape)], output.alias)
            for each in trace().tactics:
                each.declare()
        except Exception as error:
            file = self._function.__code__.co_filename
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            place = f"{file}:{frames[-1].lineno}: " if frames else ""
            return place + (str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
        finally:
            current_trace.reset(token)
        return None

    def _bind(self, *fields: tuple[str, Any]) -> ferrule.Operator:
        return ferrule.op(self.name, plugin_version=self.version, **dict(fields))

    def __call__(self, *args: object, out: object = None, stream: Any = None, **keywords: object) -> Any:
        try:
            given = self._signature.bind_partial(*args, **keywords).arguments
        except TypeError as error:
            raise InvalidArgumentError(f"{self.name}: {error}") from None
        inputs = [given.pop(each.name, None) for each in self._inputs]
        fields = ((name, tuple(each) if isinstance(each, list) else each) for name, each in fields_of(given).items())
        return self._bound(*fields)(*inputs, out=out, stream=stream)


def operator(name: str, version: str | int = 1, patterns: str = "") -> Callable[[Callable[..., Any]], Operator]:
    """Registers the function as the operator "domain::Name", in place of an earlier one of Python's.

    Its parameters are the inputs and the fields, by their annotations. It is called once for each set of input types
    and ranks: it launches kernels, and returns the outputs. `patterns` are the groups of ONNX nodes that it replaces.
    """
    if not isinstance(name, str):
        raise InvalidArgumentError('write @operator("domain::Name") above the function')
    return lambda function: Operator(function, name, str(version), patterns)
