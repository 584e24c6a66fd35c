"""Symbolic dimensions and tensors, which stand for those of a node while its operator's function runs."""

from __future__ import annotations

import contextvars
import dataclasses
import enum
import math
import re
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
    FLOAT_ADD, FLOAT_MULTIPLY, FLOAT_DIVIDE, TO_FLOAT, TRUNCATE, ELEMENT, OUTPUT_STRIDE, IN_PLACE, ROOM = range(17, 26)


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
    return definition.value_of(result) if is_constant else Dim(result, _gives_bit(op, *operands))


def _is_bit(value: Dim | int) -> bool:
    return value.is_bit if isinstance(value, Dim) else value in (0, 1)


def _gives_bit(op: Op, *operands: Dim | int) -> bool:
    """Whether the result is sure to be 0 or 1."""
    a, b = operands[-2:]
    if op in (Op.MULTIPLY, Op.MIN, Op.MAX, Op.SELECT):
        return _is_bit(a) and _is_bit(b)
    if op == Op.SUBTRACT:
        return not isinstance(a, Dim) and a == 1 and _is_bit(b)
    if op == Op.MODULO:
        return not isinstance(b, Dim) and b == 2
    return op in (Op.EQUAL, Op.LESS)


def _binary(op: Op, reflected: bool = False) -> Callable[[Dim, Dim | int], Dim]:
    return lambda own, other: apply(op, other, own) if reflected else apply(op, own, other)


def _constant(value: Any, role: str, most: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= value.__index__() <= most:
        given = "a dimension" if isinstance(value, Dim) else repr(value)
        raise InvalidArgumentError(f"a dimension's {role} must be an integer from 0 to {most}, not {given}")
    return int(value.__index__())


def _masked(value: Dim, mask: int) -> Dim | int:
    """`value & mask` as arithmetic, since formulas have no operations on bits."""
    if mask < 0:
        return value - _masked(value, ~mask)
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return sum((value >> run.start()) % 2 ** len(run[0]) << run.start() for run in runs)


class Dim:
    """An int64 formula of the inputs' shapes. An operator gives what it does for Python's integers, or raises.

    A comparison gives 1 or 0, and `is_bit` says that a formula can have no other value.
    """

    def __init__(self, id: int, is_bit: bool = False) -> None:
        self.id, self.is_bit, self.trace = id, is_bit, trace()

    __add__ = __radd__ = _binary(Op.ADD)
    __mul__ = __rmul__ = _binary(Op.MULTIPLY)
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

    def __pos__(self) -> Dim:
        return self

    def __abs__(self) -> Any:
        return apply(Op.MAX, self, -self)

    def __divmod__(self, other: Dim | int) -> tuple[Dim, Dim]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[Dim, Dim]:
        return other // self, other % self

    def __pow__(self, exponent: int) -> Any:
        factors: list[Any] = [self] * _constant(exponent, "exponent", 63)
        return math.prod(factors)

    def __lshift__(self, count: int) -> Dim:
        return self * (1 << _constant(count, "shift", 62))

    def __rshift__(self, count: int) -> Dim:
        return self // (1 << _constant(count, "shift", 62))

    def __and__(self, other: Dim | int) -> Any:
        id_of(other)  # Refuses what is no integer.
        for bit, rest in (self, other), (other, self):
            if _is_bit(bit):
                return apply(Op.MULTIPLY, bit, rest if _is_bit(rest) else rest % 2)
        if isinstance(other, Dim):
            raise InvalidArgumentError("&, | and ^ need a Python integer or a comparison on one side")
        return _masked(self, other.__index__())

    def __or__(self, other: Dim | int) -> Any:
        return apply(Op.MAX, self, other) if self.is_bit and _is_bit(other) else self - (self & other) + other

    def __xor__(self, other: Dim | int) -> Any:
        return self != other if self.is_bit and _is_bit(other) else (self | other) - (self & other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Dim:
        if self.is_bit:
            raise InvalidArgumentError("~ of 0 or 1 is never 0; the opposite of a comparison is `1 - comparison`")
        return -1 - self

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
