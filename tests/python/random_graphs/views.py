"""Recipes for the operators that move elements, which may become views."""

import math
from itertools import pairwise

from .elementwise import activate
from .graph import BOOL, FLOAT, INT32, INT64, need

END = 2**63 - 1


def tensor(g):
    return g.pick() if g.chance(0.8) else g.pick(FLOAT, INT32, INT64, BOOL)


def unsqueeze_axes(g, x, axes):
    return g.listed("Unsqueeze", x, since=13, axes=axes)


def reshape(g, x):
    """It regroups the fixed axes. Of the others, it keeps those at the front by 0, and joins the rest in one -1."""
    kept = g.between(0, x.rank - 1)
    rest = [math.prod(array.shape[kept:]) for array in x.arrays]
    left, sizes = math.gcd(*rest), []
    need(left > 0)
    for _ in range(g.between(0, 3)):
        sizes.append(g.choose(*(n for n in range(1, min(left, 64) + 1) if left % n == 0)))
        left //= sizes[-1]
    is_known = len(set(rest)) == 1 and g.chance(0.6)
    sizes.insert(g.between(0, len(sizes)), left if is_known else -1)
    front = [x.size(axis) if x.is_fixed(axis) and g.chance(0.6) else 0 for axis in range(kept)]
    need(is_known or all(x.least(axis) > 0 for axis in range(kept)))
    is_literal = g.opset >= 14 and 0 not in front and g.chance(0.3)
    return g.node("Reshape", x, g.ints(front + sizes), allowzero=1 if is_literal else None)


def flatten(g, x):
    axis = g.between(0, x.rank)
    return g.node("Flatten", x, axis=g.spelt(axis, x.rank) if axis < x.rank else axis)


def squeeze(g, x):
    axes = [axis for axis in g.some_axes(x.rank) if set(x.dims[axis]) == {1}]
    need(axes)
    is_static = g.cases == 1 and not any(node.proto.op_type in ("NonMaxSuppression", "NonZero") for node in g.nodes)
    takes_all = is_static and g.chance(0.2)  # Otherwise the rank would not be known.
    return g.listed("Squeeze", x, since=13, axes=None if takes_all else [g.spelt(axis, x.rank) for axis in axes])


def unsqueeze(g, x):
    rank = x.rank + g.choose(1, 1, 2)
    return unsqueeze_axes(g, x, [g.spelt(axis, rank) for axis in g.random.sample(range(rank), rank - x.rank)])


def transpose(g, x):
    order = g.random.sample(range(x.rank), x.rank)
    if x.rank == 4 and g.chance(0.4):
        order = g.choose([0, 2, 3, 1], [0, 3, 1, 2])
    return g.node("Transpose", x, perm=g.perhaps(order, 0.9))


def slice_axes(g, x, starts, ends, axes, steps=None):
    if g.opset < 10:
        need(steps is None)
        return g.node("Slice", x, starts=starts, ends=ends, axes=axes)
    dtype = INT32 if max(map(abs, ends)) < END and g.chance(0.1) else INT64
    return g.node("Slice", x, *(each and g.constant(each, dtype) for each in (starts, ends, axes, steps)))


def cut(g, x):
    axes, bounds = g.some_axes(x.rank)[: g.choose(1, 1, 1, 2, 6)], []
    for axis in axes:
        size, step = max(x.least(axis), 1), g.choose(1, 1, 1, 1, 2, 3, -1, -2)
        start = g.between(0, size - 1)
        if g.chance(0.03):
            end = start
        elif step > 0:
            end = g.choose(g.between(start + 1, size), size + 3, END, -1 if start < size - 1 else END)
        else:
            end = g.choose(-END, g.between(0, start - 1) if start else -END)
        bounds.append((g.choose(start, start, start - size), end, step))
    starts, ends, steps = map(list, zip(*bounds, strict=True))
    spelt = None if axes == list(range(len(axes))) and g.chance(0.5) else [g.spelt(axis, x.rank) for axis in axes]
    return slice_axes(g, x, starts, ends, spelt, None if set(steps) == {1} else steps)


def split_axis(g, x, axis):
    count, spelt = g.choose(2, 2, 3), g.spelt(axis, x.rank)
    if g.opset >= 18 and g.chance(0.4):
        need(all(size > (count - 1) * -(-size // count) for size in x.dims[axis]))
        return g.node("Split", x, outputs=count, axis=spelt, num_outputs=count)
    if g.opset < 18 and all(size % count == 0 for size in x.dims[axis]) and g.chance(0.7):
        return g.node("Split", x, outputs=count, axis=spelt)
    size, inset = x.size(axis), int(g.chance(0.9))
    edges = [0, *sorted(g.between(inset, size - inset) for _ in range(count - 1)), size]
    return g.listed("Split", x, since=13, outputs=count, split=[b - a for a, b in pairwise(edges)], axis=spelt)


def split(g, x):
    return g.choose(*split_axis(g, x, g.axis_of(x, lambda axis: x.least(axis) > 1)))


def concat(g, x):
    axis = 1 if x.rank == 4 and g.chance(0.4) else g.axis_of(x)

    def beside(value):
        return value.dtype, value.rank, value.dims[:axis], value.dims[axis + 1 :]

    earlier, parts = [each for each in g.offered if beside(each) == beside(x)] or [x], [x]
    for _ in range(g.choose(0, 1, 1, 1, 1, 2, 3)):
        dims = [*x.dims[:axis], (g.choose(0, 1, 2, 3, 8),) * g.cases, *x.dims[axis + 1 :]]
        if g.chance(0.75):
            parts.append(g.choose(*earlier))
        elif all(len(set(dim)) == 1 for dim in dims) and g.chance(0.6):
            parts.append(g.constant(g.noise([dim[0] for dim in dims], x.dtype), x.dtype))
        else:
            parts.append(g.input(dims, x.dtype))
    g.random.shuffle(parts)
    return g.node("Concat", *parts, axis=g.spelt(axis, x.rank))


def pad(g, x):
    need(x.dtype != BOOL and not any(0 in dim for dim in x.dims))
    mode = g.choose(None, None, "constant", "reflect", "edge", "wrap" if g.opset >= 19 else None)
    axes = g.some_axes(x.rank)[:2]
    named = axes if g.opset >= 18 and g.chance(0.3) else range(x.rank)
    is_constant = mode in (None, "constant")

    def margin(axis):
        if is_constant:
            return g.between(-1 if x.least(axis) > 2 else 0, 2)
        return g.between(0, 2 if mode == "edge" else min(x.least(axis) - 1, 2))

    pads = [margin(axis) if axis in axes else 0 for axis in [*named, *named]]
    filling = g.perhaps(g.choose(0, 1, -2)) if is_constant else None
    if g.opset < 11:
        return g.node("Pad", x, pads=pads, mode=mode, value=None if filling is None else float(filling))
    filling = None if filling is None else g.constant(filling, x.dtype)
    spelt = g.ints([g.spelt(axis, x.rank) for axis in axes]) if named is axes else None
    return g.node("Pad", x, g.ints(pads), filling, spelt, mode=mode)


def gather(g, x):
    axis, dtype = g.axis_of(x, lambda axis: x.least(axis) > 0), g.choose(INT64, INT64, INT32)
    size, shape = x.least(axis), g.choose([], [], [1], [3], [2, 2], [0])

    def make(shape):
        return g.numbers.integers(-size if g.opset >= 11 else 0, size, shape)

    indices = g.input(shape, dtype, make) if g.chance(0.3) else g.constant(make(shape), dtype)
    return g.node("Gather", x, indices, axis=g.spelt(axis, x.rank))


def expand(g, x):
    sizes = [g.between(1, 3) if set(dim) == {1} else g.choose(1, dim[0] if len(set(dim)) == 1 else 1) for dim in x.dims]
    sizes = [g.between(1, 2), *sizes][g.between(0, x.rank) :]
    return g.node("Expand", x, g.ints(sizes))


def tile(g, x):
    return g.node("Tile", x, g.ints([g.choose(1, 1, 1, 2, 3) for _ in x.dims]))


VIEWS = reshape, reshape, flatten, squeeze, unsqueeze, transpose, transpose, cut, cut, split, split, concat, concat


def view(g):
    g.choose(*VIEWS)(g, tensor(g))


def nested_views(g):
    x = tensor(g)
    for _ in range(g.between(2, 4)):
        need(x.rank > 0)
        x = g.choose(*VIEWS)(g, x)


def copy(g):
    g.choose(pad, pad, gather, gather, expand, tile)(g, tensor(g))


def shuffle_pixels(g):
    x = g.pick(ranks=[4])
    if x.size(1) % 4 == 0:
        g.node("DepthToSpace", x, blocksize=2, mode=g.perhaps("CRD") if g.opset >= 11 else None)
    else:
        need(all(size % 2 == 0 for size in x.dims[2] + x.dims[3]))
        g.node("SpaceToDepth", x, blocksize=2)


def split_and_join(g):
    """Some parts are changed, which must not happen in the memory that they share with their source."""
    x = g.pick()
    axis = g.axis_of(x, lambda axis: x.least(axis) > 1)
    parts = split_axis(g, x, axis)
    for _ in range(g.between(0, 2)):
        index = g.between(0, len(parts) - 1)
        changed = activate(g, parts[index])
        parts[index : index + 1] = g.choose([changed], [parts[index], changed])
    g.node("Concat", *g.choose(parts, parts[::-1], [x, *parts]), axis=axis)


def constant_subgraph(g):
    x = g.weights([g.between(1, 4) for _ in range(g.between(1, 3))])
    for _ in range(g.between(1, 3)):
        need(x.rank > 0)
        x = g.choose(*VIEWS, activate, activate, gather, pad)(g, x)
    if x not in g.offered:
        g.offered.append(x)


RECIPES = {
    view: 24,
    nested_views: 7,
    copy: 9,
    shuffle_pixels: 2,
    split_and_join: 4,
    constant_subgraph: 2,
}
