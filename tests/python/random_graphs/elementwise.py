"""Recipes for the operators that work on each element. A recipe adds a few nodes to a graph, or rejects it."""

import numpy as np
from onnx import helper

from .graph import BOOL, FLOAT, INT32, INT64, MOST_RANK, need, need_margin

ANY_RANK = range(MOST_RANK + 1)
NUMBERS = FLOAT, INT32, INT64

# Each operator, with the values that its attributes may have.
ACTIVATIONS = {
    **{op: {} for op in ("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign")},
    "LeakyRelu": {"alpha": (0.1, -0.5, 2.0)},
    "HardSigmoid": {"alpha": (1 / 6, 0.7), "beta": (0.5, 0.2)},
    "Elu": {"alpha": (0.5,)},
    "Selu": {"alpha": (1.5,), "gamma": (0.8,)},
    "Celu": {"alpha": (0.5, 2.0)},
    "Gelu": {"approximate": ("none", "tanh")},
}


def clip(g, x):
    low, high = g.choose((0, 6), (0, 1), (-1, 1), (0, None), (None, 0), (None, None), (1, 0))
    if g.opset < 11:
        need(None in (low, high) or low < high)
        return g.node("Clip", x, min=None if low is None else float(low), max=None if high is None else float(high))
    if x.dtype == FLOAT and g.chance(0.15):
        return g.node("Clip", x, g.input([]), None if high is None else g.constant(high))
    return g.node("Clip", x, *(None if bound is None else g.constant(bound, x.dtype) for bound in (low, high)))


def activate(g, x):
    op = g.choose(*ACTIVATIONS, "Relu", "Relu", "Relu", "Clip", "Clip", "PRelu")
    if op == "Clip":
        return clip(g, x)
    if op == "PRelu":
        return g.node(op, x, g.partner(x, may_widen=False))
    return g.node(op, x, **{name: g.choose(None, *values) for name, values in ACTIVATIONS[op].items()})


def activation(g):
    activate(g, g.pick(ranks=ANY_RANK))


def positive(g, x):
    return g.node("Add", g.node("Abs", x), g.constant(0.5)) if g.chance(0.6) else g.node("Exp", x)


def function(g):
    x = g.pick(ranks=ANY_RANK)
    op = g.choose("Abs", "Neg", "Exp", "Erf", "Sin", "Cos", "Atan", "Identity", "Dropout", "Log", "Sqrt", "Reciprocal")
    g.node(op, positive(g, x) if op in ("Log", "Sqrt", "Reciprocal") else x)


def step(g):
    x, op = g.pick(ranks=ANY_RANK), g.choose("Floor", "Ceil", "Round", "Sign")
    offset = 0.5 if op == "Round" else 0
    need_margin(lambda array: array - offset - np.round(array - offset), x)
    g.node(op, x)


def arithmetic(g):
    x = g.pick(ranks=ANY_RANK)
    op = g.choose("Add", "Add", "Mul", "Mul", "Sub", "Div", "Min", "Max", "Sum", "Mean")
    count = g.choose(0, 1, 1, 2, 3) if op in ("Min", "Max", "Sum", "Mean") else 1
    operands = [x, *(g.partner(x) for _ in range(count))]
    g.random.shuffle(operands)
    if op == "Div":
        operands[1] = g.constant(g.choose(2, -3, 0.7)) if g.chance(0.4) else positive(g, operands[1])
    g.node(op, *operands)


def identity_in_disguise(g):
    """Arithmetic that changes nothing, or only the shape."""
    x = g.pick(ranks=ANY_RANK)
    op, number = g.choose(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1), ("Mul", 0))
    shape = g.choose([], [1], [1] * (x.rank + 1), [2] + [1] * x.rank)
    g.node(op, x, g.constant(np.full(shape, number)))


def power(g):
    x = g.pick(ranks=ANY_RANK)
    if g.chance(0.5):
        g.node("Pow", x, g.constant(g.choose(2, 3), g.choose(FLOAT, FLOAT, INT64)))
    else:
        g.node("Pow", positive(g, x), g.constant(g.choose(0.5, -1, 1.5)) if g.chance(0.5) else g.partner(x))


def integer_arithmetic(g):
    x = g.pick(INT32, INT64, ranks=ANY_RANK)
    op = g.choose("Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Neg", "Abs", "Sign", "Clip")
    if op in ("Div", "Mod"):
        g.node(op, x, g.constant(g.choose(2, 3, -2), x.dtype), fmod=g.perhaps(1) if op == "Mod" else None)
    elif op == "Clip":
        clip(g, x)
    else:
        g.node(op, x, None if op in ("Neg", "Abs", "Sign") else g.partner(x))


def cast_to(g, x, dtype):
    return g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def cast(g):
    x, dtype = g.pick(*NUMBERS, BOOL, ranks=ANY_RANK), g.choose(*NUMBERS, FLOAT, BOOL)
    if x.dtype == FLOAT and dtype != FLOAT:
        need_margin(lambda array: array - np.round(array), x)
    y = cast_to(g, x, dtype)
    if g.chance(0.4):
        cast_to(g, y, FLOAT)


def compare(g):
    x = g.pick(*NUMBERS, ranks=ANY_RANK)
    other = g.partner(x)
    need_margin(np.subtract, x, other)
    mask = g.node(g.choose("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), x, other)
    if g.chance(0.6):
        g.node("Where", mask, x, g.partner(x))


def logic(g):
    x = g.pick(BOOL, ranks=ANY_RANK) if g.chance(0.7) else g.partner(g.pick(), BOOL)
    op = g.choose("And", "Or", "Xor", "Not")
    g.node(op, x, None if op == "Not" else g.partner(x))


def where(g):
    x = g.pick(*NUMBERS, ranks=ANY_RANK)
    g.node("Where", g.partner(x, BOOL), *g.random.sample([x, g.partner(x)], 2))


# Each recipe, with how often it is tried.
RECIPES = {
    activation: 8,
    function: 5,
    step: 3,
    arithmetic: 12,
    identity_in_disguise: 1,
    power: 1,
    integer_arithmetic: 4,
    cast: 4,
    compare: 4,
    logic: 4,
    where: 1,
}
