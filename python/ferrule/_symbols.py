"""Symbolic dimensions and tensors, which stand for those of a node while its operator's function runs."""

from __future__ import annotations

import contextvars
import dataclasses
import enum
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ferrule._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ferrule._builder import Definition

# By their codes in abi.h.
TYPE_NAMES = {1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool"}
TYPE_NAMES |= {10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}


class Op(enum.IntEnum):
    """The FERRULE_EXPR_ of abi.h."""

    CONSTANT, DIMENSION, STRIDE, SCALAR, WORKERS, SIZE = range(6)
    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, CEIL_DIVIDE, MODULO, MIN, MAX, EQUAL, LESS, SELECT = range(6, 17)


class ArgKind(enum.IntEnum):
    """The FERRULE_ARG_ of abi.h."""

    INPUT, OUTPUT, WORKSPACE, REPORT, INT32, INT64, FLOAT32 = range(7)


@dataclasses.dataclass
class Trace:
    """One call of an operator's function."""

    definition: Definition
    tactics: list[Any] = dataclasses.field(default_factory=list)


current_trace: contextvars.ContextVar[Trace] = contextvars.ContextVar("trace")


def trace() -> Trace:
    if (found := current_trace.get(None)) is None:
        raise InvalidArgumentError("this can be called only by a function that `@operator` decorates")
    return found


def id_of(value: Dim | int) -> int:
    if isinstance(value, Dim):
        if value.trace is not trace():
            raise InvalidArgumentError("a dimension is used outside the call of the operator that made it")
        return value.id
    if not hasattr(value, "__index__"):
        raise InvalidArgumentError(f"a dimension is an integer, not {value!r}; divide with // or ceil_div")
    return trace().definition.constant(value.__index__())[0]


def apply(op: Op, *operands: Dim | int) -> Any:
    """A Dim; or an int, where the result is the same at every shape."""
    definition = trace().definition
    result, is_constant = definition.apply(op, [id_of(each) for each in operands])
    return definition.value_of(result) if is_constant else Dim(result)


def _binary(op: Op, reflected: bool = False) -> Callable[[Dim, Dim | int], Dim]:
    return lambda own, other: apply(op, other, own) if reflected else apply(op, own, other)


class Dim:
    """An int64 formula of the inputs' shapes, with Python's integer arithmetic. A comparison gives 1 or 0."""

    def __init__(self, id: int) -> None:
        self.id, self.trace = id, trace()

    __add__ = __radd__ = _binary(Op.ADD)
    __mul__ = __rmul__ = __and__ = __rand__ = _binary(Op.MULTIPLY)
    __or__ = __ror__ = _binary(Op.MAX)
    __sub__, __rsub__ = _binary(Op.SUBTRACT), _binary(Op.SUBTRACT, True)
    __floordiv__, __rfloordiv__ = _binary(Op.FLOOR_DIVIDE), _binary(Op.FLOOR_DIVIDE, True)
    __mod__, __rmod__ = _binary(Op.MODULO), _binary(Op.MODULO, True)
    __lt__, __gt__ = _binary(Op.LESS), _binary(Op.LESS, True)

    def __eq__(self, other: Any) -> Any:
        return apply(Op.EQUAL, self, other)

    def __ne__(self, other: Any) -> Any:
        return 1 - (self == other)

    def __le__(self, other: Dim | int) -> Dim:
        return 1 - (self > other)

    def __ge__(self, other: Dim | int) -> Dim:
        return 1 - (self < other)

    def __neg__(self) -> Dim:
        return 0 - self

    def __pow__(self, exponent: int) -> Dim | int:
        if not isinstance(exponent, int) or not 0 <= exponent < 64:
            raise InvalidArgumentError(f"a dimension's exponent must be an integer from 0 to 63, not {exponent!r}")
        return math.prod([self] * exponent)  # type: ignore[call-overload, no-any-return, unused-ignore]

    def __truediv__(self, other: object) -> Dim:
        raise InvalidArgumentError("dimensions are integers: divide with // or ceil_div")

    __rtruediv__ = __truediv__

    def __bool__(self) -> bool:
        raise InvalidArgumentError(
            "a dimension has no value yet, so Python cannot branch on it; use select, minimum, maximum or require"
        )


@dataclasses.dataclass(eq=False)
class Value:
    """What a kernel can be given, other than a plain number."""

    kind: ArgKind
    index: int = 0


@dataclasses.dataclass(eq=False)
class Tensor(Value):
    """An input or an output: dense and row-major, with a symbolic shape."""

    dtype: str = ""
    shape: tuple[Any, ...] = ()
    alias: int = -1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        size = math.prod(self.shape)
        return size if isinstance(size, Dim) else Dim(id_of(size))

    @property
    def type_code(self) -> int:
        """For a kernel's loadFloat and storeFloat."""
        return TYPE_CODES[self.dtype]
