"""Recipes in which nodes compute a shape, a size or a bound from other shapes."""

import numpy as np
from onnx import numpy_helper

from .elementwise import activate, cast_to
from .graph import FLOAT, INT64, need
from .layers import image, resize_to
from .views import END, slice_axes, tensor, unsqueeze_axes


def sizes_of(g, x, first, last):
    """A value that holds `x.shape[first:last]`, in one of the ways in which exporters spell that."""
    if g.opset >= 15 and g.chance(0.3):
        return g.node("Shape", x, start=g.spelt(first, x.rank), end=last if last < x.rank else None)
    shape = g.node("Shape", x)
    if last == first + 1 and g.chance(0.5):
        return unsqueeze_axes(g, g.node("Gather", shape, g.ints(g.spelt(first, x.rank))), [0])
    if g.chance(0.5):
        return g.node("Gather", shape, g.ints(range(first, last)))
    return slice_axes(g, shape, [first], [last], [0])


def join(g, *parts):
    return g.node("Concat", *parts, axis=0)


def computed_reshape(g):
    x = g.pick(ranks=range(2, 6))
    axis = g.between(1, x.rank - 1)
    front = sizes_of(g, x, 0, axis)
    if all(x.least(each) > 0 for each in range(axis)) and g.chance(0.6):
        rest = g.ints([-1])
    else:
        rest = g.node("ReduceProd", sizes_of(g, x, axis, x.rank))
    is_literal = g.opset >= 14 and not rest.is_constant and g.chance(0.7)
    y = g.node("Reshape", x, join(g, *g.random.sample([front, rest], 2)), allowzero=1 if is_literal else None)
    if g.chance(0.4):
        g.node("Reshape", activate(g, y), g.node("Shape", x), allowzero=1 if is_literal else None)


def computed_expand(g):
    x = g.pick()
    axis = g.axis_of(x)
    shape = g.node("Shape", x) if g.chance(0.5) else join(g, g.ints([1]), sizes_of(g, x, axis, x.rank))
    if g.chance(0.3):
        filling = numpy_helper.from_array(np.array([g.choose(0, 1, 3)], g.choose(FLOAT, FLOAT, INT64)))
        g.node("ConstantOfShape", shape, value=g.perhaps(filling, 0.8))
    else:
        g.node("Expand", g.partner(x), shape)


def computed_resize(g):
    x = image(g, [4])
    sides = sizes_of(g, image(g, [4]), 2, 4)
    if g.chance(0.3):
        sides = cast_to(g, g.node("Floor", scaled_sizes(g, sides)), INT64)
    elif g.chance(0.5):
        sides = g.node(g.choose("Mul", "Add", "Div"), sides, g.ints(2))
    need(x.least(0) > 0 and all(array.min() > 0 for array in sides.arrays))
    resize_to(g, x, sizes=join(g, sizes_of(g, x, 0, 2), sides))


def scaled_sizes(g, sizes):
    """These products have no rounding error."""
    product = g.node("Mul", cast_to(g, sizes, FLOAT), g.constant(g.choose(0.5, 1.5, 2)))
    product.shaken, product.is_exact = product.arrays, True
    return product


def computed_slice(g):
    need(g.opset >= 10)
    x, other = tensor(g), g.pick()
    axis = g.axis_of(x)
    source, index = g.choose((x, axis), (other, g.axis_of(other)))
    op, number = g.choose(("Div", 2), ("Sub", 1), ("Add", 0), ("Mod", 3))
    middle = g.node(op, sizes_of(g, source, index, index + 1), g.ints([number]))
    bounds = (g.ints([0]), middle) if g.chance(0.5) else (middle, g.ints([END]))
    g.node("Slice", x, *bounds, g.ints([axis]))


def size_as_a_number(g):
    x = g.pick()
    axis = g.axis_of(x)
    size = g.node("Size", x) if g.chance(0.3) else g.node("Gather", g.node("Shape", x), g.ints(axis))
    if g.chance(0.4):
        places = g.node("Range", g.ints(0), size, g.ints(g.choose(1, 1, 2)))
        if places.dims[0] == x.dims[axis]:
            g.node("Gather", x, places, axis=axis)
    else:
        g.node("Div", x, cast_to(g, g.node("Add", size, g.ints(1)), FLOAT))


RECIPES = {
    computed_reshape: 2,
    computed_expand: 2,
    computed_resize: 3,
    computed_slice: 2,
    size_as_a_number: 2,
}
