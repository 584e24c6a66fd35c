"""Recipes for Ferrule's own operators under their standard names, and for nodes that only the delegate runs."""

import numpy as np
import onnx.parser

from .elementwise import cast_to
from .graph import BOOL, FLOAT, INT64, need, need_margin
from .layers import CHANNELS, filters, groups_of, image

FOREIGN = {"Mish", "Einsum", "If", "Loop", "NonZero", "CumSum"}


def grid_sample(g):
    x = image(g, [4])
    mode = g.choose("linear", "linear", "nearest", "cubic")
    grids = [each for each in g.offered if each.dtype == FLOAT and each.rank == 4 and each.dims[0] == x.dims[0]]
    grids = [each for each in grids if set(each.dims[3]) == {2}]
    if grids and mode != "nearest":
        grid = g.choose(*grids)
    else:
        # No point is midway between two pixels.
        places = [k / 101 for k in range(-130, 131) if k % 101]
        grid = g.input([x.dims[0], x.dims[2], g.between(1, 6), 2], make=lambda shape: g.numbers.choice(places, shape))
    spelt = "bi" + mode if g.opset < 20 and mode != "nearest" else mode
    padding = None if mode == "cubic" else g.choose(None, "border", "reflection")
    g.node("GridSample", x, grid, mode=spelt, padding_mode=padding, align_corners=g.perhaps(1))


def corners(g, shape, side):
    """Boxes within a square."""
    low = g.noise([*shape[:-1], 2], FLOAT, 0, side / 2)
    return np.concatenate([low, low + g.noise(low.shape, FLOAT, side / 8, side / 2)], -1)


def roi_align(g):
    x = image(g, [4])
    count = x.dims[0] if x.least(0) == 0 or g.chance(0.3) else g.between(1, 4)
    boxes = g.input([count, 4], make=lambda shape: corners(g, shape, min(x.least(2), x.least(3))))
    images = g.input([count], INT64, lambda shape: g.numbers.integers(0, max(x.least(0), 1), shape))
    sizes = {"output_height": g.between(1, 4), "output_width": g.between(1, 4), "sampling_ratio": g.between(1, 2)}
    g.node("RoiAlign", x, boxes, images, spatial_scale=g.perhaps(0.5), **sizes)


def deform_conv(g):
    need(g.opset >= 19)
    x, side = image(g, [4]), g.choose(1, 3)
    group, taps = groups_of(g, x.size(1)), side * side
    count = g.choose(*CHANNELS) if group == 1 else group
    weights = filters(g, [count, x.size(1) // group, side, side], x.size(1) // group * taps)
    if g.chance(0.5):
        offsets = g.node("Conv", x, filters(g, [2 * taps, x.size(1), 1, 1], x.size(1)))
    else:
        offsets = g.input([x.dims[0], 2 * taps, *x.dims[2:]])
    bias = g.weights([count]) if g.chance(0.5) else None
    mask = g.input([x.dims[0], taps, *x.dims[2:]]) if g.chance(0.5) else None
    g.node("DeformConv", x, weights, offsets, bias, mask, group=group, pads=[side // 2] * 4)


def suppress(g):
    """Its number of rows depends on the data."""
    need(g.opset >= 11)
    count, batch = g.between(2, 12), g.between(1, 2)
    boxes = g.input([batch, count, 4], make=lambda shape: corners(g, shape, 1))
    scores = g.input([batch, g.between(1, 3), count])
    limits = g.ints([g.between(1, 6)]), g.constant([0.3]), g.constant([g.choose(0, 0.8)])
    rows = g.node("NonMaxSuppression", boxes, scores, *limits)
    g.node("Gather", boxes, g.node("Gather", rows, g.ints(2), axis=1), axis=1)


def simple_foreigner(g):
    x = g.pick()
    if g.opset >= 18 and g.chance(0.7):
        g.node("Mish", x)
    else:
        g.node("CumSum", x, g.ints(g.axis_of(x)), reverse=g.perhaps(1))


def einsum(g):
    x = g.pick(where=lambda x: not any(0 in dim for dim in x.dims))
    letters = "abcdef"[: x.rank]
    kept = "".join(g.random.sample(letters, g.between(x.rank - 1, x.rank)))
    operands = [x] * g.between(1, 2)
    g.node("Einsum", *operands, equation=",".join([letters] * len(operands)) + "->" + kept)


def non_zero(g):
    x = g.pick(FLOAT, INT64, BOOL, ranks=range(1, 5))
    if x.dtype == FLOAT:
        need_margin(lambda array: array, x)
        x = g.node("Relu", x)
    cast_to(g, g.node("NonZero", x), FLOAT)


def subgraph(g, text, **values):
    """In `text`, $ makes a name unique, and {name} is a value of the outer graph."""
    text = text.replace("$", g.name("s") + "_").format(**{key: value.name for key, value in values.items()})
    graph = onnx.parser.parse_graph("body " + text)
    for info in *graph.input, *graph.output:
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            info.type.tensor_type.ClearField("shape")
    return graph


def branch(g):
    x = g.pick()
    other = g.partner(x, may_widen=False)
    if g.chance(0.4):
        size = g.node("Size", x)
        condition = g.node("Greater", size, g.ints(g.choose(*size.arrays)))
    else:
        condition = g.input([], BOOL) if g.chance(0.6) else g.constant(g.chance(0.5), BOOL)
    same = "() => (float $y) {{ $sum = Add({x}, {other}) $y = Relu($sum) }}"
    longer = "Concat<axis = 0>({x}, {x})" if g.opset >= 11 else "Abs({x})"  # Before that the shapes must be equal.
    other_way = g.choose("Identity({x})", "Neg({x})", longer)
    branches = [subgraph(g, text, x=x, other=other) for text in (same, "() => (float $y) {{ $y = " + other_way + " }}")]
    g.random.shuffle(branches)
    g.node("If", condition, captures=[x, other], then_branch=branches[0], else_branch=branches[1])


def loop(g):
    x = g.pick(ranks=range(1, 5))
    other = g.partner(x, may_widen=False)
    text = """(int64 $i, bool $go, float $x) => (bool $again, float $y, float $each)
              {{ $again = Identity($go) $sum = Add($x, {other}) $y = Tanh($sum) $each = Neg($sum) }}"""
    trips = g.ints(g.between(1, 3)) if g.chance(0.6) else g.input([], INT64, lambda _: g.between(1, 3))
    g.node("Loop", trips, g.constant(True, BOOL), x, outputs=2, captures=[other], body=subgraph(g, text, other=other))


RECIPES = {grid_sample: 4, roi_align: 2, deform_conv: 3, suppress: 1}
FOREIGN_RECIPES = {simple_foreigner: 10, einsum: 5, non_zero: 5, branch: 5, loop: 4}
