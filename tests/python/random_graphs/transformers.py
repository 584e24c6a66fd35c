"""Recipes for the groups of nodes in transformers, with near misses as in patterns.py."""

import math

import numpy as np

from .graph import BOOL, INT64, need
from .layers import epsilon_for, factor, reduce_axes
from .patterns import Spelling, any_activation


def spelt_normalization(g):
    x, s = g.pick(ranks=range(2, 5), where=lambda x: 0 not in sum(x.dims, ())), Spelling(g, 0.1)
    axes = g.choose([x.rank - 1], [x.rank - 1], [x.rank - 2, x.rank - 1], [g.axis_of(x)])
    epsilon = epsilon_for(g, x, lambda sizes: math.prod(sizes) // math.prod(sizes[axis] for axis in axes)) or 1e-5

    def mean(value):
        return s.inner(reduce_axes(g, "ReduceMean", value, s.usually([g.spelt(axis, x.rank) for axis in axes], [0])))

    centred = s.inner(g.node("Sub", s.same(x), mean(x))) if g.chance(0.6) else x
    need(centred.rank == x.rank)
    squares = g.node("Pow", centred, g.constant(s.usually(2, 4))) if g.chance(0.7) else g.node("Mul", centred, centred)
    variance = s.commuted("Add", mean(s.inner(squares)), s.number(epsilon, x))
    way = g.between(0, 3)
    if way == 0:
        y = s.commuted("Mul", s.same(centred), g.node("Pow", variance, g.constant(s.usually(-0.5, 0.5))))
    elif way == 1:
        root = s.inner(g.node("Sqrt", variance))
        inverse = g.node("Reciprocal", root) if g.chance(0.5) else g.node("Div", s.number(1, x), root)
        y = s.commuted("Mul", s.same(centred), s.inner(inverse))
    else:
        y = g.node("Div", s.same(centred), s.inner(g.node("Sqrt", variance)))
    row = [x.size(axis) if axis in axes else 1 for axis in range(axes[0], x.rank)]
    for op in "Mul", "Add":
        if g.chance(0.8):
            y = s.commuted(op, s.inner(y), g.weights(s.usually(row, [1], [*row, 1])))


def spelt_attention(g):
    s, stack = Spelling(g, 0.08), g.pick().dims[: g.between(0, 2)]
    queries, keys = (tuple(g.choose(1, 2, 5, 18) for _ in range(g.cases)) for _ in range(2))
    depth = g.choose(1, 4, 17)

    def operand(rows, columns):
        own = [dim if g.chance(0.85) else 1 for dim in stack]
        if g.chance(0.5):
            return g.input([*own, rows, columns])
        return g.node("Transpose", g.input([*own, columns, rows]), perm=[*range(len(own)), len(own) + 1, len(own)])

    def scaled(x):
        if g.chance(0.6):
            return x
        return s.inner(s.commuted("Mul", x, s.number(0.7, x)) if g.chance(0.5) else g.node("Div", x, s.number(2, x)))

    scores = scaled(s.inner(g.node("MatMul", scaled(operand(queries, depth)), scaled(operand(depth, keys)))))
    if g.chance(0.4):
        scores = s.inner(s.commuted("Add", scores, g.partner(scores)))
    elif g.chance(0.5):
        scores = s.inner(g.node("Where", g.partner(scores, BOOL), *g.random.sample([scores, s.number(-3, scores)], 2)))
    weights = s.inner(g.node("Softmax", scores, axis=s.usually(g.spelt(scores.rank - 1, scores.rank), 0)))
    if g.chance(0.3):
        weights = s.inner(g.node("Where", g.node("IsNaN", weights), s.number(0, weights), s.same(weights)))
    y = g.node("MatMul", weights, operand(weights.dims[-1], g.choose(1, 5, 34)))
    if y.rank == 4 and g.chance(0.6):
        g.node("Reshape", g.node("Transpose", y, perm=[0, 2, 1, 3]), g.ints([0, 0, -1]))


def linear(g, s, x, width):
    return s.commuted(
        "Add", s.inner(g.node("MatMul", x, factor(g, [x.dims[-1], width], x.dims[-1]))), g.weights([width])
    )


def feed_forward(g):
    x, s = g.pick(ranks=range(1, 6)), Spelling(g, 0.1)
    hidden = s.inner(linear(g, s, x, g.choose(5, 20)))
    if g.chance(0.2):
        hidden = g.node("Reshape", hidden, g.ints([1, -1, hidden.size(-1)]))
    y = linear(g, s, any_activation(g, s, hidden), x.size(-1))
    s.commuted("Add", s.inner(y), g.choose(x, g.partner(y)))


def best_rows(g):
    x, s = g.pick(ranks=[3], where=lambda x: x.least(1) > 1), Spelling(g, 0.1)
    width, y = g.choose(2, 4), x
    for _ in range(g.between(0, 1)):
        y = s.inner(g.node("Relu", linear(g, s, y, 6)))
    y = linear(g, s, y, width)
    if g.chance(0.5):
        y = s.commuted("Add", y, g.weights([1, s.usually(x.size(1), 1), width]))
    shape = [x.dims[0], g.between(1, x.least(1)), s.usually(1, width)]
    rows = g.input(shape, INT64, lambda shape: g.numbers.integers(-x.least(1), x.least(1), shape))
    spread = g.node(g.choose("Tile", "Expand"), rows, g.ints([1, 1, s.usually(width, 1)]))
    g.node("GatherElements", s.inner(y), spread, axis=s.usually(g.spelt(1, 3), 2))


def scatter(g):
    x = g.pick(where=lambda x: 0 not in sum(x.dims, ()))
    places = np.array(g.random.sample(range(x.least(0)), g.between(1, x.least(0))))
    updates = g.input([len(places), *x.dims[1:]])
    if g.chance(0.5):
        y = g.node("ScatterND", x, g.ints(places[:, None]), updates)
        g.node("GatherND", y, g.ints(places[::-1, None]))
    else:
        indices = g.node("Expand", g.ints(places.reshape(-1, *[1] * (x.rank - 1))), g.node("Shape", updates))
        g.node("ScatterElements", x, indices, updates)


RECIPES = {spelt_normalization: 4, spelt_attention: 5, feed_forward: 3, best_rows: 2, scatter: 1}
