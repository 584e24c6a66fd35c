"""Recipes for convolutions, products, pools, resizing, normalizations and reductions."""

import math

import numpy as np

from .graph import FLOAT, INT32, INT64, Value, need, need_margin

# Below, at and past a multiple of each vector's width.
CHANNELS = 1, 2, 3, 4, 5, 8, 8, 16, 16, 17, 24, 32


def image(g, ranks=(3, 4)):
    return g.pick(ranks=ranks, where=Value.is_image)


def filters(g, shape, terms):
    bound = 1.7 / math.sqrt(terms)
    return g.weights(shape, -bound, bound)


def window(g, x, may_dilate=True):
    """Attributes with which a window fits `x` in every case."""
    axes = x.rank - 2
    kernel = [g.choose(1, 2, 3, 3, 3, 5)] * axes if g.chance(0.75) else [g.between(1, 4) for _ in range(axes)]
    strides = [g.choose(1, 1, 2)] * axes if g.chance(0.8) else [g.between(1, 3) for _ in range(axes)]
    attributes = {"kernel_shape": kernel, "strides": strides if max(strides) > 1 else g.perhaps(strides)}
    if g.chance(0.15) and all(stride <= side for stride, side in zip(strides, kernel, strict=True)):
        return attributes | {"auto_pad": g.choose("SAME_UPPER", "SAME_LOWER")}
    dilations, pads = [1] * axes, [0] * 2 * axes
    if may_dilate and g.chance(0.2):
        dilations = attributes["dilations"] = [g.between(1, 3) for _ in range(axes)]
    if g.chance(0.75):
        pads = [side // 2 for side in kernel * 2] if g.chance(0.7) else [g.between(0, side - 1) for side in kernel * 2]
        attributes["pads"] = pads
    elif g.chance(0.3):
        attributes["auto_pad"] = "VALID"
    need(all(x.least(2 + i) + pads[i] + pads[axes + i] > (kernel[i] - 1) * dilations[i] for i in range(axes)))
    return attributes


def groups_of(g, channels):
    return g.choose(1, 1, 1, channels, g.choose(*(n for n in range(1, channels + 1) if channels % n == 0)))


def convolve(g, x, keeps_shape=False):
    need(x.is_image())
    channels = x.size(1)
    group = groups_of(g, channels)
    count = g.choose(*CHANNELS) if group == 1 else group * g.choose(1, 1, 2, 3)
    if keeps_shape:
        side, count = g.choose(1, 3, 3, 5), channels
        attributes = {"kernel_shape": [side] * (x.rank - 2), "pads": [side // 2] * 2 * (x.rank - 2)}
    else:
        attributes = window(g, x)
    shape = [count, channels // group, *attributes["kernel_shape"]]
    attributes["kernel_shape"] = g.perhaps(attributes["kernel_shape"])
    weights, bias = filters(g, shape, math.prod(shape[1:])), g.weights([count]) if g.chance(0.6) else None
    return g.node("Conv", x, weights, bias, group=group if group > 1 else None, **attributes)


def conv(g):
    convolve(g, image(g))


def convolve_transposed(g, x):
    channels, attributes = x.size(1), window(g, x)
    group = groups_of(g, channels)
    count = g.choose(*CHANNELS) if group == 1 else g.choose(1, 2)
    if attributes["strides"] and "auto_pad" not in attributes:
        attributes["output_padding"] = g.perhaps([g.between(0, stride - 1) for stride in attributes["strides"]], 0.3)
    shape = [channels, count, *attributes["kernel_shape"]]
    weights = filters(g, shape, channels // group * math.prod(shape[2:]))
    bias = g.weights([count * group]) if g.chance(0.6) else None
    return g.node("ConvTranspose", x, weights, bias, group=group, **attributes)


def conv_transpose(g):
    convolve_transposed(g, image(g))


def factor(g, dims, depth):
    """The other operand of a product that sums `depth` terms."""
    dims = [(dim,) * g.cases if isinstance(dim, int) else dim for dim in dims]
    if all(len(set(dim)) == 1 for dim in dims):
        return filters(g, [dim[0] for dim in dims], max(*depth, 1))
    return g.input(dims, make=lambda shape: g.noise(shape) / math.sqrt(max(*depth, 1)))


def multiply_matrices(g, x):
    if x.rank != 2:
        x = g.node("Flatten", x, axis=g.between(1, x.rank))
    turns_a, turns_b, columns = int(g.chance(0.25)), int(g.chance(0.5)), g.choose(*CHANNELS)
    depth, rows = x.dims[1 - turns_a], x.dims[turns_a]
    need(min(depth) > 0)  # Otherwise ONNX Runtime leaves out `beta`, or the zeros.
    b = factor(g, [columns, depth] if turns_b else [depth, columns], depth)
    bias = g.choose([], [1], [columns], [columns], [1, columns], [rows, 1], [rows, columns])
    c = factor(g, bias, [1]) if g.opset < 11 or g.chance(0.7) else None
    scales = {"alpha": g.perhaps(0.5, 0.3), "beta": g.perhaps(g.choose(-2.0, 0.0), 0.3)}
    return g.node("Gemm", x, b, c, transA=turns_a or None, transB=turns_b or None, **scales)


def gemm(g):
    multiply_matrices(g, g.pick())


def matmul(g):
    x, width = g.pick(), g.choose(*CHANNELS)
    batch = [dim if g.chance(0.6) else 1 for dim in x.dims[:-2]][g.between(0, x.rank) :]
    if x.rank > 1 and g.chance(0.2):
        turned = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        g.node("MatMul", *g.random.sample([x, turned], 2))
    elif g.chance(0.75):
        depth = x.dims[-1]
        g.node("MatMul", x, factor(g, [depth] if g.chance(0.15) else [*batch, depth, width], depth))
    else:
        depth = x.dims[max(x.rank - 2, 0)]
        g.node("MatMul", factor(g, [depth] if g.chance(0.15) else [*batch, width, depth], depth), x)


def pool(g):
    x, op = image(g), g.choose("MaxPool", "AveragePool")
    attributes = window(g, x, may_dilate=g.opset >= (10 if op == "MaxPool" else 19))
    if g.opset >= 10 and "auto_pad" not in attributes:
        attributes["ceil_mode"] = g.perhaps(1, 0.4)
    if op == "AveragePool":
        g.node(op, x, count_include_pad=g.perhaps(1), **attributes)
    else:
        g.node(op, x, **attributes)
        if g.chance(0.1):
            g.nodes[-1].proto.output.append(g.name("unread"))


def global_pool(g):
    g.node(g.choose("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), image(g))


def need_clear_neighbours(transform, size, resized, scale):
    """Rounding must not decide which pixel is the nearest."""
    index = np.arange(resized)
    if transform == "align_corners":
        places = index[1:-1] * (size - 1) / max(resized - 1, 1)
    elif transform != "half_pixel_symmetric" and (math.log2(scale).is_integer() or scale == 3):
        return
    else:
        places = index[1:] / scale if transform == "asymmetric" else (index + 0.5) / scale - 0.5
        places += (size - resized / scale) / 2 if transform == "half_pixel_symmetric" else 0
    need(np.all(np.abs(2 * places - np.round(2 * places)) > 1e-3))


def resize_to(g, x, scales=None, sizes=None):
    """`scales` is a list for all the axes, and `sizes` a value."""
    need(g.opset >= 11)
    mode = g.choose("nearest", "nearest", "linear", "linear", "cubic")
    transforms = [None, "half_pixel", "pytorch_half_pixel", "asymmetric", "asymmetric", "align_corners"]
    transform = g.choose(*transforms, "half_pixel_symmetric" if g.opset >= 19 else None)
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = g.choose(None, "floor", "floor", "ceil", "round_prefer_ceil")
    elif mode == "cubic":
        attributes |= {"cubic_coeff_a": g.perhaps(-0.5), "exclude_outside": g.perhaps(1, 0.2)}
    has_axes = scales and g.opset >= 18 and g.chance(0.2)
    absent = g.constant([]) if g.opset < 13 else None
    given = g.constant(scales[2:] if has_axes else scales) if scales else absent
    y = g.node("Resize", x, absent, given, sizes, axes=list(range(2, x.rank)) if has_axes else None, **attributes)
    for axis in range(2, x.rank):
        for size, resized in zip(x.dims[axis], y.dims[axis], strict=True):
            scale = scales[axis] if scales else resized / size
            need(resized > 0 and (resized != size or scale == 1))  # ONNX Runtime copies what keeps its size.
            if mode == "nearest":
                need_clear_neighbours(transform, size, resized, scale)
    return y


def resize(g):
    x = image(g)
    if g.chance(0.3):
        resize_to(g, x, sizes=g.ints([x.size(0), x.size(1), *(g.between(1, 14) for _ in x.dims[2:])]))
    elif g.chance(0.5):
        resize_to(g, x, [1, 1] + [2] * (x.rank - 2))
    else:
        resize_to(g, x, [1, 1, *(g.choose(0.5, 0.7, 0.7, 1, 1.3, 1.5, 2, 3) for _ in x.dims[2:])])


def normalize_batch(g, x):
    shape = [x.size(1)]
    need(shape[0] > 0)
    statistics = g.weights(shape, -1.5, 1.5), g.weights(shape), g.weights(shape), g.weights(shape, 0.3, 2)
    return g.node("BatchNormalization", x, *statistics, epsilon=g.choose(None, 1e-3, 0.3))


def batch_norm(g):
    normalize_batch(g, g.pick(ranks=range(2, 6)))


def epsilon_for(g, x, rows):
    """`rows(shape)` is the number of runs of elements that are each normalized. They must not be nearly constant."""
    epsilon = g.choose(None, 1e-2, 0.3)
    need(all(x.least(axis) > 0 for axis in range(1, x.rank)))
    for array in x.arrays:
        if array.size:
            runs = array.reshape(rows(array.shape), -1)
            need(np.all(runs.var(1) + (epsilon or 1e-5) > 0.02 * (runs**2).mean(1)))
    return epsilon


def layer_norm(g):
    x = g.pick()
    axis = g.choose(x.rank - 1, g.axis_of(x))
    shape = [x.size(each) for each in range(axis, x.rank)]
    need(0 not in shape)
    epsilon = epsilon_for(g, x, lambda sizes: math.prod(sizes[:axis]))
    scale, bias = g.weights(shape), g.weights(shape) if g.chance(0.7) else None
    g.node("LayerNormalization", x, scale, bias, axis=g.spelt(axis, x.rank), epsilon=epsilon)


def instance_norm(g):
    x = image(g)
    epsilon = epsilon_for(g, x, lambda sizes: sizes[0] * sizes[1])
    g.node("InstanceNormalization", x, g.weights([x.size(1)]), g.weights([x.size(1)]), epsilon=epsilon)


def group_norm(g):
    need(g.opset >= 21)
    x = image(g)
    groups, shape = groups_of(g, x.size(1)), [x.size(1)]
    need(x.least(0) > 0)  # ONNX Runtime expands it to nodes that reshape by zeros.
    epsilon = epsilon_for(g, x, lambda sizes: sizes[0] * groups)
    g.node("GroupNormalization", x, g.weights(shape), g.weights(shape), num_groups=groups, epsilon=epsilon)


def softmax(g):
    x = g.pick()
    axis = g.perhaps(g.spelt(g.axis_of(x), x.rank), 0.8 if x.rank > 1 else 1)
    g.node(g.choose("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)


def reduce_axes(g, op, x, axes, **attributes):
    return g.listed(op, x, since=13 if op == "ReduceSum" else 18, axes=axes, **attributes)


def reduce(g):
    x = g.pick(FLOAT, INT32, INT64)
    kinds = ["Sum", "Max", "Min"]
    if x.dtype == FLOAT:
        kinds += ["Mean", "Mean", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    op, axes = "Reduce" + g.choose(*kinds), g.perhaps(g.some_axes(x.rank)[: g.choose(1, 2, 6)], 0.9)
    need(op == "ReduceSum" or all(x.least(axis) > 0 for axis in axes or range(x.rank)))
    is_empty = any(0 in dim for dim in x.dims)  # ONNX Runtime then ignores a negative axis.
    spelt = axes and [axis if is_empty else g.spelt(axis, x.rank) for axis in axes]
    does_nothing = axes is None and op == "ReduceSum" and g.opset >= 13 and g.chance(0.5)
    reduce_axes(g, op, x, spelt, keepdims=g.choose(None, 0, 1), noop_with_empty_axes=1 if does_nothing else None)


def need_clear_order(x, axis, count, largest):
    sign = -1 if largest else 1
    need_margin(lambda array: np.diff(np.sort(sign * array.swapaxes(axis, -1))[..., : count + 1]), x)


def arg_extreme(g):
    x, op = g.pick(FLOAT, INT32), g.choose("ArgMax", "ArgMax", "ArgMin")
    axis = g.axis_of(x, lambda axis: x.least(axis) > 0)
    need_clear_order(x, axis, 1, op == "ArgMax")
    is_empty = any(0 in dim for dim in x.dims)
    last = g.perhaps(1, 0.3) if g.opset >= 12 else None
    g.node(op, x, axis=axis if is_empty else g.spelt(axis, x.rank), keepdims=g.perhaps(0), select_last_index=last)


def top_k(g):
    need(g.opset >= 11)
    x, largest = g.pick(FLOAT, INT64), g.chance(0.7)
    axis = g.axis_of(x, lambda axis: x.least(axis) > 0)
    count = g.between(1, min(x.least(axis), 5))
    need_clear_order(x, axis, count, largest)
    _, indices = g.node("TopK", x, g.ints([count]), outputs=2, axis=g.spelt(axis, x.rank), largest=int(largest))
    if g.chance(0.3):
        g.node("GatherElements", x, indices, axis=axis)


RECIPES = {
    conv: 14,
    conv_transpose: 4,
    gemm: 3,
    matmul: 4,
    pool: 7,
    global_pool: 2,
    resize: 7,
    batch_norm: 2,
    layer_norm: 3,
    instance_norm: 2,
    group_norm: 3,
    softmax: 3,
    reduce: 7,
    arg_extreme: 3,
    top_k: 3,
}
