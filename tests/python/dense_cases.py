"""Makes random nodes of the dense operators. A maker gives a `Node`; ONNX Runtime may refuse some of them."""

import math
import random
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Node:
    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    opset: int = 22
    outputs: int = 1


class Dice(random.Random):
    def some(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def flags(self, *names):
        return {name: self.randint(0, 1) for name in names}

    def shape(self, least=0, most=5):
        """Now and then it is empty, or has eight axes."""
        if most == 5 and self.random() < 0.05:
            return self.some(8, 1, 2)
        return [0 if self.random() < 0.03 else size for size in self.some(self.randint(least, most), 1, 5)]

    def tensor(self, shape, dtype="f4"):
        values = np.random.default_rng(self.getrandbits(32)).normal(size=shape)
        if dtype == "?":
            return np.asarray(values > 0)
        return np.asarray(values if dtype == "f4" else abs(values * 4) if dtype[0] == "u" else values * 4).astype(dtype)

    def any_tensor(self, least=0, most=5):
        return self.tensor(self.shape(least, most), self.choice(["f4", "f4", "i8", "i4", "u1", "?"]))

    def number_type(self):
        return self.choice(["f4", "f4", "i8", "i4"])

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, least=1):
        return [axis - self.choice([0, rank]) for axis in self.sample(range(rank), self.randint(least, rank))]

    def broadcasting_to(self, shape):
        return [self.choice([size, size, 1]) for size in shape[self.choice([0, self.randint(0, len(shape))]) :]]

    def factors(self, product, count):
        if count == 1:
            return [product]
        first = self.choice([each for each in range(1, product + 1) if product % each == 0])
        return [first, *self.factors(product // first, count - 1)]

    def window(self, rank):
        taps = self.some(rank, 1, 4)
        attributes = {"kernel_shape": taps, "strides": self.some(rank, 1, 4), "dilations": self.some(rank, 1, 2)}
        if self.random() < 0.6:
            return attributes | {"pads": [self.randrange(size) for size in taps * 2]}
        if self.random() < 0.8:
            del attributes["dilations"]
        return attributes | {"auto_pad": self.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])}


def ints(values):
    return np.array(values, "i8")


def convolution(dice):
    op, rank, group = dice.choice(["Conv", "ConvTranspose"]), dice.randint(1, 3), dice.randint(1, 3)
    channels, filters = dice.randint(1, 3), dice.randint(1, 9)
    attributes = dice.window(rank) | {"group": group}
    x = dice.tensor([dice.choice([0, 1, 1, 2, 2, 2]), group * channels, *dice.some(rank, 2, 9)])
    weights = [group * filters, channels] if op == "Conv" else [group * channels, filters]
    if op == "ConvTranspose" and dice.random() < 0.5:
        attributes["output_padding"] = [dice.randrange(stride) for stride in attributes["strides"]]
    elif op == "ConvTranspose" and dice.random() < 0.5:
        attributes["output_shape"] = [n * step for n, step in zip(x.shape[2:], attributes["strides"], strict=True)]
    bias = [dice.tensor([group * filters])] * dice.randint(0, 1)
    return Node(op, [x, dice.tensor(weights + attributes["kernel_shape"]), *bias], attributes)


def pool(dice):
    op, rank = dice.choice(["MaxPool", "AveragePool", "LpPool"]), dice.randint(1, 3)
    x = dice.tensor([*dice.some(2, 1, 3), *dice.some(rank, 1, 9)])
    if dice.random() < 0.15:
        return Node("Global" + op, [x], opset=17)
    attributes = dice.window(rank) | dice.flags("ceil_mode")
    if op == "MaxPool":
        has_indices = min(x.shape[2:]) > 2 and dice.randint(0, 1)
        return Node(op, [x], attributes | dice.flags("storage_order"), outputs=1 + has_indices)
    attributes |= {"p": dice.randint(1, 3)} if op == "LpPool" else dice.flags("count_include_pad")
    return Node(op, [x], attributes, opset=22 if "dilations" in attributes else dice.choice([18, 22]))


def resize(dice):
    x = dice.tensor([*dice.some(2, 1, 2), *dice.some(2, 1, 20)])
    scales = np.array([1, 1, *dice.choices([0.3, 0.5, 0.7, 1, 1.05, 1.5, 2, 10 / 3], k=2)], "f4")
    mode = dice.choice(["nearest", "nearest", "linear", "cubic"])
    if mode != "cubic" and dice.random() < 0.2:
        opset = dice.choice([9, 10])
        return Node("Upsample" if opset == 9 else "Resize", [x, scales], {"mode": mode}, opset)
    mappings = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
    attributes = {"mode": mode, "coordinate_transformation_mode": dice.choice(mappings.split())}
    attributes["extrapolation_value"] = 7.0
    if mode == "nearest":
        attributes["nearest_mode"] = dice.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    else:
        attributes |= dice.flags("antialias", "exclude_outside") if mode == "cubic" else dice.flags("antialias")
    roi = np.array([0, 0, dice.uniform(-0.2, 0.4), 0.1, 1, 1, 0.9, dice.uniform(0.6, 1.2)], "f4")
    if dice.random() < 0.5:
        return Node("Resize", [x, roi, scales], attributes)
    attributes |= {"axes": [2, 3], "keep_aspect_ratio_policy": dice.choice(["stretch", "not_larger", "not_smaller"])}
    return Node("Resize", [x, roi[[2, 3, 6, 7]], None, ints(dice.some(2, 1, 24))], attributes)


def product(dice):
    rows, depth, columns = dice.choices([0, 1, 2, 3, 5, 7, 9], k=3)
    if dice.random() < 0.5:
        stack = dice.some(dice.randint(0, 3), 1, 3)
        a = [*dice.broadcasting_to(stack), rows, depth] if dice.random() < 0.8 else [depth]
        b = [*dice.broadcasting_to(stack), depth, columns] if dice.random() < 0.8 else [depth]
        return Node("MatMul", [dice.tensor(a), dice.tensor(b)])
    attributes = dice.flags("transA", "transB") | {"alpha": 0.5, "beta": dice.choice([1.0, -2.0]) if depth else 1.0}
    a, b = [rows, depth][:: 1 - 2 * attributes["transA"]], [depth, columns][:: 1 - 2 * attributes["transB"]]
    shapes = [a, b, dice.broadcasting_to([rows, columns])][: dice.randint(2, 3)]
    return Node("Gemm", list(map(dice.tensor, shapes)), attributes)


def elementwise(dice):
    shape, dtype = dice.shape(), dice.number_type()
    a, b, c = (dice.tensor(dice.broadcasting_to(shape), dtype) for _ in range(3))
    op = dice.choice(["Add", "Sub", "Mul", "Div", "Mod", "Less", "Equal", "Max", "Where", "Clip", "Cast", "activation"])
    if op == "activation":
        activations = "Relu LeakyRelu Sigmoid Tanh HardSigmoid HardSwish Erf Softplus Sin Round"
        return Node(dice.choice(activations.split()), [dice.tensor(shape)])
    if op == "Cast":
        return Node(op, [a], {"to": dice.choice([1, 6, 7, 9, 10])})
    if op == "Clip":
        return Node(op, [a, dice.choice([None, dice.tensor([], dtype)]), dice.tensor([], dtype)])
    if op in ("Div", "Mod"):
        b = np.where(b == 0, 3, b)
    inputs = {"Max": [a, b, c], "Where": [np.asarray(c > 0), a, b]}.get(op, [a, b])
    return Node(op, inputs, {"fmod": int(dtype == "f4" or dice.randint(0, 1))} if op == "Mod" else {})


def normalization(dice):
    op = dice.choice(["Batch", "Instance", "Group", "Layer", "RMS", "Lp", "LRN", "Softmax", "LogSoftmax"])
    x = dice.tensor([2, 6, *dice.some(2 if op == "LRN" else dice.randint(1, 3), 2, 5)])
    axis, vectors = {"axis": dice.axis(x.ndim)}, [dice.tensor([6]) for _ in range(3)]
    if op.endswith("Softmax"):
        return Node(op, [x], axis, dice.choice([11, 13]))
    if op == "LRN":
        return Node(op, [x], {"size": dice.choice([1, 3, 7]), "alpha": 0.5})
    factors = [dice.tensor(x.shape[axis["axis"] :]) for _ in range(2)]
    return {
        "Batch": Node("BatchNormalization", [x, *vectors, abs(dice.tensor([6]))]),
        "Instance": Node("InstanceNormalization", [x, *vectors[:2]]),
        "Group": Node("GroupNormalization", [x, *vectors[:2]], {"num_groups": dice.choice([1, 2, 3])}),
        "Layer": Node("LayerNormalization", [x, *factors[: dice.randint(1, 2)]], axis, outputs=dice.randint(1, 3)),
        "RMS": Node("RMSNormalization", [x, factors[0]], axis, 23),
        "Lp": Node("LpNormalization", [x], axis | {"p": dice.randint(1, 2)}),
    }[op]


def reduction(dice):
    op = dice.choice(["Sum", "Mean", "Mean", "Max", "Min", "Prod", "L1", "SumSquare", "L2", "LogSum", "LogSumExp"])
    x = dice.tensor(dice.shape(1), "f4" if op in ("Prod", "L2", "LogSum", "LogSumExp") else dice.number_type())
    x = abs(x) if op == "LogSum" else x
    if op != "Sum" and dice.random() < 0.5:
        return Node("Reduce" + op, [x], {"axes": dice.axes(x.ndim)} | dice.flags("keepdims"), 13)
    return Node("Reduce" + op, [x, ints(dice.axes(x.ndim, 0))], dice.flags("keepdims", "noop_with_empty_axes"))


def ordering(dice):
    op, x = dice.choice(["ArgMax", "ArgMin", "TopK", "CumSum"]), dice.tensor(dice.shape(1), dice.number_type())
    if op == "TopK" and dice.random() < 0.5:
        x = dice.tensor([2, 90], dice.number_type())
    axis = dice.axis(x.ndim)
    if op == "TopK":
        return Node(op, [x, ints([dice.randint(0, x.shape[axis])])], {"axis": axis} | dice.flags("largest"), outputs=2)
    if op == "CumSum":
        return Node(op, [x, ints(axis)], dice.flags("exclusive", "reverse"))
    return Node(op, [x], {"axis": axis} | dice.flags("keepdims", "select_last_index"))


def cut(dice):
    op, x = dice.choice(["Slice", "Slice", "Split", "Concat", "Gather", "GatherElements", "Pad"]), dice.any_tensor(1)
    axis, axes = dice.axis(x.ndim), dice.axes(x.ndim)
    size = x.shape[axis]
    if op == "Slice":
        starts, ends = (dice.choices([*range(-7, 8), 2**63 - 1, -(2**63)], k=len(axes)) for _ in range(2))
        return Node(op, [x, *map(ints, (starts, ends, axes, dice.choices([1, 1, 2, 3, -1, -2], k=len(axes))))])
    if op == "Split":
        sizes = np.diff([0, *sorted(dice.some(2, 0, size)), size])
        if dice.random() < 0.5:
            return Node(op, [x, ints(sizes)], {"axis": axis}, outputs=3)
        return Node(op, [x], {"axis": axis, "num_outputs": 2}, outputs=2)
    if op == "Concat":
        return Node(op, np.split(x, sorted(dice.some(dice.randint(0, 3), 0, size)), axis), {"axis": axis})
    if op == "Pad":
        mode = dice.choice(["constant", "reflect", "edge", "wrap"])
        pads = ints(dice.some(2 * len(axes), -1 if mode == "constant" else 0, 2))
        return Node(op, [x, pads, np.ones((), x.dtype), ints(axes)], {"mode": mode})
    shape = dice.shape(0, 8 - x.ndim if x.ndim > 5 else 2) if op == "Gather" else [min(n, 2) for n in x.shape]
    indices = np.reshape(dice.some(math.prod(shape), -size, max(size - 1, 0)), shape)
    return Node(op, [x, indices.astype(dice.choice(["i4", "i8"]))], {"axis": axis})


def rearrangement(dice):
    x = dice.any_tensor(1, 4)
    rank, order = x.ndim, dice.sample(range(x.ndim), x.ndim)
    shape = [x.shape[axis] for axis in order]
    shape[dice.axis(rank)] = -1
    added = dice.axes(rank + 1)[:2]
    blocks = {"blocksize": 2}
    return dice.choice(
        [
            Node("Identity", [x]),
            Node("Transpose", [x], {"perm": order}),
            Node("Reshape", [x, ints(shape)], dice.flags("allowzero") if x.size else {}),
            Node("Flatten", [x], {"axis": dice.randint(-rank, rank)}),
            Node("Unsqueeze", [x, ints(added)]),
            Node("Squeeze", [np.expand_dims(x, added[0]), ints(added[:1])]),
            Node("Expand", [x, ints([2, *(dice.choice([1, 3 if size == 1 else size]) for size in x.shape)])]),
            Node("Tile", [x, ints(dice.some(rank, 1, 3))]),
            Node("Shape", [x], {"start": dice.randint(-5, 5), "end": dice.randint(-5, 5)}),
            Node("DepthToSpace", [dice.tensor([2, 8, 3, 2])], blocks | {"mode": dice.choice(["DCR", "CRD"])}),
            Node("SpaceToDepth", [dice.tensor([2, 3, 4, 6])], blocks),
        ]
    )


def indexing(dice):
    """No two updates have one place."""
    op, x = dice.choice(["GatherND", "ScatterND", "ScatterElements"]), dice.any_tensor(1, 4)
    random = np.random.default_rng(dice.getrandbits(32))
    if op == "ScatterElements":
        axis = dice.axis(x.ndim)
        indices = random.random(x.shape).argsort(axis)[tuple(slice(dice.randint(1, 5)) for _ in x.shape)]
        indices -= x.shape[axis] * dice.randint(0, 1)
        updates = dice.tensor(indices.shape).astype(x.dtype)
        return Node(op, [x, indices.astype(dice.choice(["i4", "i8"])), updates], {"axis": axis})
    batch = dice.randrange(x.ndim) if op == "GatherND" else 0
    indexed = x.shape[batch : dice.randint(batch + 1, x.ndim)]
    places = random.permutation(ints(list(np.ndindex(indexed))).reshape(-1, len(indexed)))[:6]
    places = (places - ints(indexed) * dice.randint(0, 1)).reshape(
        *dice.factors(len(places), 2) if len(places) else [0], len(indexed)
    )
    if op == "GatherND":
        return Node(op, [x, np.broadcast_to(places, x.shape[:batch] + places.shape).copy()], {"batch_dims": batch})
    return Node(op, [x, places, dice.tensor(places.shape[:-1] + x.shape[len(indexed) :]).astype(x.dtype)])


def attention(dice):
    batch, groups, sharing = dice.some(3, 1, 2)
    queries, keys, depth, width = (dice.choice([1, 3, 20, 35]) for _ in range(4))
    past = dice.choice([0, 0, 5, 100])
    q, k, v = (
        dice.tensor([batch, heads, rows, columns])
        for heads, rows, columns in ((groups * sharing, queries, depth), (groups, keys, depth), (groups, keys, width))
    )
    attributes = dice.flags("is_causal") | dice.choice([{}, {"scale": 0.3}, {"softcap": 2.0}])
    if dice.random() < 0.3:
        q, k, v = (each.swapaxes(1, 2).reshape(batch, each.shape[2], -1) for each in (q, k, v))
        attributes |= {"q_num_heads": groups * sharing, "kv_num_heads": groups}
    leading = dice.broadcasting_to([batch, groups * sharing])
    mask = dice.tensor([*leading, queries, past + keys], dice.choice(["f4", "?"])) if dice.random() < 0.7 else None
    if not past:
        return Node("Attention", [q, k, v, mask], attributes, opset=23)
    pasts = [dice.tensor([batch, groups, past, columns]) for columns in (depth, width)]
    return Node("Attention", [q, k, v, mask, *pasts], attributes, opset=23, outputs=3)


MAKERS = convolution, pool, resize, product, elementwise, normalization, reduction, ordering, cut, rearrangement
MAKERS += indexing, attention
