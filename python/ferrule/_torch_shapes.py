"""Fake tensors for an operator's outputs, from its formulas."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ferrule._errors import InvalidArgumentError
from ferrule._symbols import TYPE_NAMES, Op

if TYPE_CHECKING:
    from ferrule._hosts import Formula
    from ferrule._torch_operator import TorchOperator

_DTYPES = {code: getattr(torch, name) for code, name in TYPE_NAMES.items()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def _less(a: Any, b: Any) -> Any:
    """As arithmetic, since a comparison would specialize the graph to one outcome."""
    return torch.sym_max(torch.sym_min(b - a, 1), 0)


def _differs(a: Any, b: Any) -> Any:
    return _less(a, b) + _less(b, a)


_BINARY: dict[int, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.FLOOR_DIVIDE: operator.floordiv,
    Op.CEIL_DIVIDE: lambda a, b: (a + b - 1) // b if isinstance(b, int) and b > 0 else -(-a // b),
    Op.MODULO: operator.mod,
    Op.MIN: torch.sym_min,
    Op.MAX: torch.sym_max,
    Op.EQUAL: lambda a, b: 1 - _differs(a, b),
    Op.LESS: _less,
}


def _evaluator(formulas: Sequence[Formula], inputs: Sequence[Any], symbolic: bool) -> Callable[[int], Any]:
    """Gives a formula's value as an int, as a SymInt if `symbolic`, or as None if only a run can tell."""

    @functools.cache
    def value(index: int) -> Any:
        op, a, b, c, constant = formulas[index]
        if op == Op.CONSTANT:
            return constant
        if op in (Op.DIMENSION, Op.SCALAR):
            leaf = inputs[a].shape[b] if op == Op.DIMENSION else inputs[a]
            return leaf if isinstance(leaf, int) or (symbolic and isinstance(leaf, torch.SymInt)) else None
        if not Op.ADD <= op <= Op.SELECT:
            return None
        if op == Op.SELECT and isinstance(value(a), int):
            return value(b if value(a) else c)
        operands = [value(each) for each in (a, b, c)[: 3 if op == Op.SELECT else 2]]
        if any(each is None for each in operands):
            return None
        try:
            if op == Op.SELECT:
                return operands[2] + _differs(operands[0], 0) * (operands[1] - operands[2])
            return _BINARY[op](*operands)
        except ZeroDivisionError:
            return None

    return value


def kind_of(op: TorchOperator, given: Any) -> tuple[int, int] | None:
    """An input as `Schema.declare` takes it."""
    if not isinstance(given, torch.Tensor):
        return None if given is None else (0, 0)
    if given.dtype not in _CODES:
        raise InvalidArgumentError(f"{op.full_name}: Ferrule lacks the type {given.dtype}")
    return _CODES[given.dtype], given.dim()


def _fake(op: TorchOperator, /, *given: Any, **keywords: Any) -> Any:
    inputs = op.all_inputs(given)
    formulas, outputs, requirements = op.schema.declare(op.fields(keywords), [kind_of(op, each) for each in inputs])
    known, value = _evaluator(formulas, inputs, False), _evaluator(formulas, inputs, True)
    for condition, message in requirements:
        if known(condition) == 0:
            raise InvalidArgumentError(f"{op.full_name}: {message}")

    @functools.cache
    def extent(index: int) -> Any:
        if value(index) is None:
            bound = known(formulas[index][1]) if formulas[index][0] == Op.SIZE else None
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
