"""Fake tensors for an operator's outputs, from its formulas."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ferrule._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ferrule._hosts import Formula
    from ferrule._torch_operator import TorchOperator

# By their codes in abi.h.
_DTYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    4: torch.uint16,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
    12: torch.uint32,
    13: torch.uint64,
    16: torch.bfloat16,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class _Op(enum.IntEnum):
    """The FERRULE_EXPR_ of abi.h."""

    CONSTANT, DIMENSION, STRIDE, SCALAR, WORKERS, SIZE = range(6)
    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, CEIL_DIVIDE, MODULO, MIN, MAX, EQUAL, LESS, SELECT = range(6, 17)


def _less(a: Any, b: Any) -> Any:
    """As arithmetic, since a comparison would specialize the graph to one outcome."""
    return torch.sym_max(torch.sym_min(b - a, 1), 0)


def _differs(a: Any, b: Any) -> Any:
    return _less(a, b) + _less(b, a)


_BINARY: dict[int, Callable[[Any, Any], Any]] = {
    _Op.ADD: operator.add,
    _Op.SUBTRACT: operator.sub,
    _Op.MULTIPLY: operator.mul,
    _Op.FLOOR_DIVIDE: operator.floordiv,
    _Op.CEIL_DIVIDE: lambda a, b: (a + b - 1) // b if isinstance(b, int) and b > 0 else -(-a // b),
    _Op.MODULO: operator.mod,
    _Op.MIN: torch.sym_min,
    _Op.MAX: torch.sym_max,
    _Op.EQUAL: lambda a, b: 1 - _differs(a, b),
    _Op.LESS: _less,
}


def _evaluator(formulas: Sequence[Formula], inputs: Sequence[Any], symbolic: bool) -> Callable[[int], Any]:
    """Gives a formula's value as an int, as a SymInt if `symbolic`, or as None if only a run can tell."""

    @functools.cache
    def value(index: int) -> Any:
        op, a, b, c, constant = formulas[index]
        if op == _Op.CONSTANT:
            return constant
        if op in (_Op.DIMENSION, _Op.SCALAR):
            leaf = inputs[a].shape[b] if op == _Op.DIMENSION else inputs[a]
            return leaf if isinstance(leaf, int) or (symbolic and isinstance(leaf, torch.SymInt)) else None
        if op < _Op.ADD:
            return None
        if op == _Op.SELECT and isinstance(value(a), int):
            return value(b if value(a) else c)
        operands = [value(each) for each in (a, b, c)[: 3 if op == _Op.SELECT else 2]]
        if any(each is None for each in operands):
            return None
        try:
            if op == _Op.SELECT:
                return operands[2] + _differs(operands[0], 0) * (operands[1] - operands[2])
            return _BINARY[op](*operands)
        except ZeroDivisionError:
            return None

    return value


def _kind(op: TorchOperator, given: Any) -> tuple[int, int] | None:
    if not isinstance(given, torch.Tensor):
        return None if given is None else (0, 0)
    if given.dtype not in _CODES:
        raise InvalidArgumentError(f"{op.full_name}: Ferrule lacks the type {given.dtype}")
    return _CODES[given.dtype], given.dim()


def _fake(op: TorchOperator, /, *given: Any, **keywords: Any) -> Any:
    inputs = op.all_inputs(given)
    formulas, outputs, requirements = op.schema.declare(op.fields(keywords), [_kind(op, each) for each in inputs])
    known, value = _evaluator(formulas, inputs, False), _evaluator(formulas, inputs, True)
    for condition, message in requirements:
        if known(condition) == 0:
            raise InvalidArgumentError(f"{op.full_name}: {message}")

    @functools.cache
    def extent(index: int) -> Any:
        if value(index) is None:
            bound = known(formulas[index][1]) if formulas[index][0] == _Op.SIZE else None
            return 0 if bound == 0 else torch.library.get_ctx().new_dynamic_size(max=bound)
        torch._check(value(index) >= 0)
        return value(index)

    placed = [each for each, (_, _, scalar) in zip(inputs, op.inputs, strict=True) if each is not None and not scalar]
    device = placed[0].device if placed else "cpu"
    results = [torch.empty([*map(extent, dims)], dtype=_DTYPES[code], device=device) for code, dims in outputs]
    return results[0] if op.schema.output_count == 1 else tuple(results[: op.schema.output_count])


def register(op: TorchOperator) -> None:
    for overload in op.overloads:
        torch.library.register_fake(overload, functools.partial(_fake, op), lib=op.library)
