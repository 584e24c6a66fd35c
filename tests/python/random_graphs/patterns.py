"""Recipes for the groups of nodes that a builder may fuse. Each step of one may go astray, which makes a near miss."""

import math

from .elementwise import activate
from .graph import need
from .layers import (
    convolve,
    convolve_transposed,
    factor,
    image,
    multiply_matrices,
    normalize_batch,
    reduce_axes,
)
from .views import unsqueeze_axes


class Spelling:
    """The choices of one group. Half of the groups have no flaw."""

    def __init__(self, g, odds=0.2):
        self.g, self.odds = g, g.choose(0, odds)

    def usually(self, right, *wrong):
        return self.g.choose(*wrong) if self.g.chance(self.odds) else right

    def inner(self, value):
        """An intermediate, which a fusion would remove. It may also be an output, or have another reader."""
        flaw = self.usually(None, "output", "reader")
        if flaw:
            self.g.outputs.append(value if flaw == "output" else self.g.node("Neg", value))
        return value

    def number(self, right, x):
        """A constant, whose value may be off, or whose shape may widen `x`."""
        value = self.usually(right, right * 1.02 + 0.01, right + 0.5)
        if self.usually(False, True):
            for _ in range(x.rank):
                value = [value]
            value = self.g.choose([value], [value, value])
        return self.g.constant(value)

    def same(self, x):
        return self.g.partner(x) if self.usually(False, True) else x

    def commuted(self, op, a, b):
        return self.g.node(self.usually(op, "Add", "Sub", "Mul"), *self.g.random.sample([a, b], 2))


def silu(g, s, x):
    return s.commuted("Mul", s.same(x), s.inner(g.node(s.usually("Sigmoid", "Tanh", "HardSigmoid"), x)))


def hard_swish(g, s, x):
    if g.opset < 11 or g.chance(0.4):
        gate = g.node("HardSigmoid", x, alpha=s.usually(1 / 6, None, 0.17), beta=s.usually(g.perhaps(0.5), 0.4))
        return s.commuted("Mul", s.same(x), s.inner(gate))
    shifted = s.inner(s.commuted("Add", x, s.number(3, x)))
    gate = s.inner(g.node("Clip", shifted, g.constant(s.usually(0, 2.5)), g.constant(s.usually(6, 3.2))))

    def sixth(value):
        return g.node("Div", value, s.number(6, x)) if g.chance(0.7) else s.commuted("Mul", value, s.number(1 / 6, x))

    if g.chance(0.5):
        return sixth(s.inner(s.commuted("Mul", s.same(x), gate)))
    return s.commuted("Mul", s.same(x), s.inner(sixth(gate)))


def gelu(g, s, x):
    if g.chance(0.25):
        cube = s.inner(s.commuted("Mul", g.node("Pow", x, g.constant(s.usually(3, 2))), s.number(0.044715, x)))
        inside = s.commuted("Mul", s.inner(s.commuted("Add", s.same(x), cube)), s.number(math.sqrt(2 / math.pi), x))
        curve = g.node("Tanh", s.inner(inside))
    elif g.chance(0.7):
        curve = g.node(s.usually("Erf", "Tanh"), s.inner(g.node("Div", x, s.number(math.sqrt(2), x))))
    else:
        curve = g.node("Erf", s.inner(s.commuted("Mul", x, s.number(math.sqrt(0.5), x))))
    gate = s.inner(s.commuted("Add", s.inner(curve), s.number(1, x)))
    first, second, third = g.random.sample([gate, s.same(x), s.number(0.5, x)], 3)
    return s.commuted("Mul", s.inner(s.commuted("Mul", first, second)), third)


def any_activation(g, s, x):
    return activate(g, x) if g.chance(0.5) else g.choose(silu, silu, hard_swish, gelu)(g, s, x)


def spelt_activation(g):
    g.choose(silu, hard_swish, gelu)(g, Spelling(g, 0.1), g.pick())


def channel_constant(g, s, x):
    """A near miss lies along another axis, which may have the same size, or adds an axis."""
    shape = s.usually([x.size(1)] + [1] * (x.rank - 2), None, [x.size(1)] + [1] * x.rank)
    if shape is None:
        shape = [x.size(-1)]
    return g.weights(g.choose(shape, shape, [1, *shape], [], [1]))


def epilogue(g, s, y, residual=None):
    """Mostly in the order in which networks have them."""
    steps = [step for step in ("normalize", "scale", "shift", "add", "activate") if g.chance(0.45)] or ["activate"]
    if g.chance(0.25):
        g.random.shuffle(steps)
    for step in steps:
        need(y.rank > 1)
        s.inner(y)
        if step == "normalize":
            y = normalize_batch(g, y)
        elif step == "activate":
            y = any_activation(g, s, y)
        elif step == "add":
            y = s.commuted("Add", y, s.usually(residual, y, None) or g.partner(y))
        else:
            y = s.commuted("Mul" if step == "scale" else "Add", y, channel_constant(g, s, y))
    return y


def conv_block(g):
    x = image(g)
    epilogue(g, Spelling(g, 0.12), g.choose(convolve, convolve, convolve, convolve_transposed)(g, x))


def residual_block(g):
    x, s = image(g), Spelling(g, 0.12)
    y = convolve(g, x, keeps_shape=True)
    if g.chance(0.5):
        y = convolve(g, any_activation(g, s, s.inner(y)), keeps_shape=True)
    # The other term may be computed after the convolution that it is added to.
    other = convolve(g, x, keeps_shape=True) if g.chance(0.3) else x
    if g.chance(0.5):
        epilogue(g, s, y, other)
    else:
        any_activation(g, s, s.inner(s.commuted("Add", s.inner(y), s.same(other))))


def prologue(g):
    """A shift or a padding before a convolution goes into it only where its border stays the same."""
    x, s = image(g), Spelling(g, 0.3)
    if g.opset >= 11 and g.chance(0.4):
        pads = [g.between(0, 2) if axis > 1 else s.usually(0, axis) for axis in [*range(x.rank)] * 2]
        y = g.node("Pad", x, g.ints(pads), g.constant(s.usually(0, 1)), mode=s.usually(None, "edge"))
        if g.chance(0.4):
            need(all(y.least(axis) >= 2 for axis in range(2, x.rank)))
            g.node(g.choose("MaxPool", "AveragePool"), s.inner(y), kernel_shape=[2] * (x.rank - 2))
            return
    elif g.chance(0.4):
        y = normalize_batch(g, x)
    else:
        y = s.commuted(g.choose("Mul", "Add"), x, channel_constant(g, s, x))
    need(y.rank == x.rank)
    convolve(g, s.inner(y))


def dense_block(g):
    x, s = g.pick(ranks=range(2, 5)), Spelling(g)
    if g.chance(0.5):
        epilogue(g, s, multiply_matrices(g, x))
        return
    width = g.choose(3, 8, 16)
    product = s.inner(g.node("MatMul", x, factor(g, [x.dims[-1], width], x.dims[-1])))
    y = s.commuted("Add", product, g.weights(s.usually([width], [1], [2] + [1] * (x.rank - 1) + [width])))
    if g.chance(0.6):
        any_activation(g, s, s.inner(y))


def squeeze_and_excite(g):
    x, s = image(g, [4]), Spelling(g)
    if g.chance(0.5):
        mean = g.node(s.usually("GlobalAveragePool", "GlobalMaxPool"), x)
    else:
        mean = reduce_axes(g, "ReduceMean", x, s.usually([2, 3], [2], [3]))
    narrow, wide = g.between(1, 8), s.usually(x.size(1), 1)
    hidden = g.node("Conv", s.inner(mean), g.weights([narrow, x.size(1), 1, 1]), g.weights([narrow]))
    logits = g.node("Conv", s.inner(g.node("Relu", hidden)), g.weights([wide, narrow, 1, 1]), g.weights([wide]))
    s.commuted("Mul", s.same(x), s.inner(g.node(g.choose("Sigmoid", "HardSigmoid"), logits)))


def parallel_convolutions(g):
    x, s = image(g, [4]), Spelling(g, 0.1)
    filters, stride, side = g.choose(3, 8), g.choose(1, 2), g.choose(1, 1, 3)

    def branch(side, pad):
        weights = g.weights([s.usually(filters, 1), x.size(1), side, side], -0.3, 0.3)
        bias = g.weights([weights.size(0)]) if g.chance(0.6) else None
        return s.inner(g.node("Conv", s.same(x), weights, bias, pads=[pad] * 4, strides=[s.usually(stride, 1)] * 2))

    s.commuted("Add", branch(3, 1), branch(side, s.usually(side // 2, 1 - side // 2)))


def pyramid(g):
    need(g.opset >= 11)
    s, batch = Spelling(g, 0.1), g.pick().dims[0]
    sides = [tuple(g.between(1, 4) for _ in range(g.cases)) for _ in range(2)]
    small = g.input([batch, g.choose(16, 24), *sides])
    large = g.input([batch, g.choose(16, 19), *(tuple(2 * size for size in side) for side in sides)])
    resizing = [g.constant([]), g.constant([1, 1, 2, 2])]
    enlarged = s.inner(g.node("Resize", small, *resizing, mode=s.usually("nearest", "linear")))
    joined = s.inner(g.node("Concat", *g.random.sample([enlarged, large], 2), axis=g.spelt(1, 4)))
    for _ in range(g.between(1, 2)):
        weights = g.weights([g.choose(5, 8), joined.size(1), 1, 1], -0.3, 0.3)
        y = g.node("Conv", joined, weights, pads=s.usually(None, [1] * 4), strides=s.usually(None, [2, 1]))
        any_activation(g, s, y)


def attention_level(g, s, planes, queries, points, is_from_rows):
    batch, depth, height, width = planes
    if is_from_rows:
        heads = g.choose(1, 2) if all(size % 2 == 0 for size in batch) else 1
        rows = g.input([tuple(size // heads for size in batch), height * width, heads * depth])
        order = s.usually([0, 2, 1], [0, 1, 2], [2, 0, 1])
        shape = [batch[0] if len(set(batch)) == 1 else -1, depth, *s.usually([height, width], [width, height])]
        x = g.node("Reshape", s.inner(g.node("Transpose", rows, perm=order)), g.ints(shape))
    else:
        x = g.input(planes)
    grid = g.input([batch, queries, points, 2], make=lambda shape: g.noise(shape) * 1.2)
    prefix = "bi" if g.opset < 20 else ""
    right = {"mode": g.perhaps(prefix + "linear"), "padding_mode": g.perhaps("zeros"), "align_corners": g.perhaps(0)}
    # One flaw at a time: ONNX Runtime and the reference disagree about cubic samples past a border.
    flaw = s.usually({}, {"mode": prefix + "cubic"}, {"padding_mode": "border"}, {"align_corners": 1})
    return g.node("GridSample", s.inner(x) if is_from_rows else x, grid, **right | flaw)


def deformable_attention(g):
    need(g.opset >= 16)
    s, batch = Spelling(g, 0.07), g.pick().dims[0]
    depth, queries, points, count = g.choose(1, 2, 4, 17), g.between(1, 4), g.between(1, 4), g.choose(1, 2, 2, 3, 6)
    is_from_rows, is_stacked, levels = g.chance(0.4), g.chance(0.5), []
    for _ in range(count):
        planes = [batch, depth, g.between(1, 6), g.between(1, 6)]
        own_points = points if is_stacked else g.choose(points, 1)
        levels.append(s.inner(attention_level(g, s, planes, queries, own_points, is_from_rows)))
    if is_stacked:
        axis = g.choose(s.usually(3, 4), s.usually(-2, -1))
        stack = g.node("Concat", *(unsqueeze_axes(g, level, [axis]) for level in levels), axis=axis)
        right = [depth, queries, count * points]
        shape = s.usually(right, [queries, depth, count * points], [depth, queries * count, points], right[::-1])
        samples = g.node("Reshape", s.inner(stack), g.ints([g.choose(0, -1), *shape]))
    else:
        samples = g.node("Concat", *levels, *s.usually([], levels[:1]), axis=s.usually(g.choose(3, -1), 2))
    weights = g.input([samples.dims[0], 1, *samples.dims[2:]]) if g.chance(0.6) else g.partner(samples)
    weighted = g.node(s.usually("Mul", "Add"), *s.usually([s.inner(samples), weights], [weights, samples]))
    last = g.choose(3, -1) if min(batch) > 0 else 3  # ONNX Runtime ignores a negative axis of an empty tensor.
    reduce_axes(g, "ReduceSum", s.inner(weighted), [s.usually(last, 2)], keepdims=s.usually(0, 1))


RECIPES = {
    spelt_activation: 5,
    conv_block: 12,
    residual_block: 8,
    prologue: 4,
    dense_block: 3,
    squeeze_and_excite: 3,
    parallel_convolutions: 2,
    pyramid: 2,
    deformable_attention: 3,
}
