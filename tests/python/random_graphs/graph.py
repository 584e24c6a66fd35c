"""A graph that grows by one node at a time, and knows each of its values in each of a few cases of input shapes.

ONNX Runtime computes each node as it is added, so a recipe reads real shapes and infers none. It also computes it from
inputs that carry simulated rounding errors, and a node that magnifies those is rejected.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FLOAT, INT32, INT64, BOOL = map(np.dtype, ("float32", "int32", "int64", "bool"))
MOST_ELEMENTS, MOST_RANK, LARGEST_FLOAT, LARGEST_INTEGER = 30000, 6, 100, 30000

# Each is a fraction of a tensor's scale: the error of one node, the most that a value may gather, and the least
# distance from a step, such as Floor's, at which an inexact value is surely on one side.
ROUNDING, MOST_ERROR, MARGIN = 1e-6, 3e-5, 1e-3

EXACT = set(
    """Abs Cast Ceil Clip Concat ConstantOfShape DepthToSpace Dropout Expand Flatten Floor Gather GatherElements
    GatherND ScatterElements ScatterND GlobalMaxPool Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape
    Round Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


class RejectedError(Exception):
    """A recipe cannot go on, and its nodes are taken back."""


def need(condition):
    if not condition:
        raise RejectedError


def scale_of(*arrays):
    return max([1.0, *(float(np.abs(each).max()) for each in arrays if each.size and each.dtype != BOOL)])


def run_onnxruntime(model, feeds, optimized=False):
    """The outputs for each of `feeds`. It rejects a model that ONNX Runtime does not run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = model.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)
        return [session.run(None, feed) for feed in feeds]
    except Exception as error:  # Its errors have no other common base.
        raise RejectedError(str(error)) from error


def model_of(graph, opset):
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


@dataclass(eq=False)
class Value:
    """A tensor. A dimension is a tuple, of its size in each case."""

    name: str
    arrays: list[np.ndarray]
    shaken: list[np.ndarray]  # With the simulated errors.
    is_constant: bool

    def __post_init__(self):
        self.dtype, self.rank = self.arrays[0].dtype, self.arrays[0].ndim
        self.dims = list(zip(*(each.shape for each in self.arrays), strict=True))
        self.is_exact = all(map(np.array_equal, self.arrays, self.shaken))

    def is_fixed(self, axis):
        return len(set(self.dims[axis])) == 1

    def size(self, axis):
        need(self.is_fixed(axis))
        return self.dims[axis][0]

    def least(self, axis):
        return min(self.dims[axis])

    def is_image(self):
        """Of one or two spatial axes. Only its batch may be empty."""
        return self.rank in (3, 4) and not any(0 in dim for dim in self.dims[1:])

    def info(self, shape=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


@dataclass(eq=False)
class Node:
    proto: onnx.NodeProto
    reads: list[Value]  # Also those that its subgraphs capture.
    writes: list[Value]


class Graph:
    def __init__(self, source: random.Random, opset, cases):
        self.random, self.opset, self.cases = source, opset, cases
        self.numbers = np.random.default_rng(source.getrandbits(64))
        self.nodes = []
        self.offered = []  # The values that later recipes may read.
        self.outputs = []  # Those that must be outputs, beside the ones that nothing reads.
        self.names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        need(options)
        return self.random.choice(options)

    def between(self, least, most):
        need(least <= most)
        return self.random.randint(least, most)

    def perhaps(self, option, probability=0.5):
        return option if self.chance(probability) else None

    def spelt(self, axis, rank):
        """The axis, or its negative form."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def axis_of(self, x, where=lambda axis: True):
        return self.choose(*filter(where, range(x.rank)))

    def some_axes(self, rank):
        return self.random.sample(range(rank), self.between(1, rank))

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def attempt(self, recipe, most_nodes):
        marks = [(each, len(each)) for each in (self.nodes, self.offered, self.outputs)]
        try:
            recipe(self)
            need(len(self.nodes) <= most_nodes)
        except RejectedError:
            for each, length in marks:
                del each[length:]

    def pick(self, *dtypes, ranks=range(1, MOST_RANK + 1), where=lambda value: True):
        """An earlier value, by default of floats. The latest is the likeliest."""
        fits = [each for each in self.offered if each.dtype in (dtypes or [FLOAT]) and each.rank in ranks]
        fits = list(filter(where, fits))
        need(fits)
        return fits[-1] if self.chance(0.5) else self.choose(*fits)

    def noise(self, shape, dtype=FLOAT, low=-1.0, high=1.0):
        need(math.prod(shape) <= MOST_ELEMENTS)
        if dtype == FLOAT:
            return np.asarray(self.numbers.uniform(low, high, shape), FLOAT)
        return np.asarray(self.numbers.integers(*((0, 2) if dtype == BOOL else (-5, 6)), shape), dtype)

    def input(self, dims, dtype=FLOAT, make=None):
        """`dims` may also hold plain sizes. `make` gives the array for a shape."""
        shapes = [tuple(dim if isinstance(dim, int) else dim[case] for dim in dims) for case in range(self.cases)]
        arrays = [np.asarray(make(shape), dtype) if make else self.noise(shape, dtype) for shape in shapes]
        return Value(self.name("x"), arrays, arrays, False)

    def constant(self, numbers, dtype=FLOAT):
        """An initializer, or at times a Constant node."""
        arrays = [np.asarray(numbers, dtype)] * self.cases
        value = Value(self.name("c"), arrays, arrays, True)
        if self.chance(0.06):
            proto = helper.make_node("Constant", [], [value.name], value=numpy_helper.from_array(arrays[0]))
            self.nodes.append(Node(proto, [], [value]))
        return value

    def ints(self, numbers):
        return self.constant(numbers, INT64)

    def weights(self, shape, low=-1.0, high=1.0):
        """A constant; at times one that nodes compute, one that another node reads too, or an input."""
        if self.chance(0.08):
            return self.input(shape, make=lambda _: self.noise(shape, FLOAT, low, high))
        if self.chance(0.3):
            for value in (value for node in self.nodes for value in node.reads):
                array = value.arrays[0]
                fits = value.is_constant and value.dtype == FLOAT and array.shape == tuple(shape)
                if fits and np.all((low <= array) & (array <= high)):
                    return value
        array = self.noise(shape, FLOAT, low, high)
        if self.chance(0.9) or not shape:
            return self.constant(array)
        if self.chance(0.5):
            return self.node("Mul", self.constant(array * 2), self.constant(0.5))
        return self.node("Transpose", self.constant(array.T.copy()))

    def partner(self, x, dtype=None, may_widen=True):
        """A value that broadcasts with `x`: an earlier one, a constant or an input."""
        dtype = dtype or x.dtype

        def broadcasts(other):
            pairs = [
                pair for dims in zip(x.dims[::-1], other.dims[::-1], strict=False) for pair in zip(*dims, strict=True)
            ]
            if may_widen:
                return all(ours == theirs or 1 in (ours, theirs) for ours, theirs in pairs)
            return other.rank <= x.rank and all(theirs in (1, ours) for ours, theirs in pairs)

        earlier = [each for each in self.offered if each.dtype == dtype and broadcasts(each)]
        others = [each for each in earlier if each is not x]
        if earlier and self.chance(0.6 if others else 0.1):
            return self.choose(*earlier if self.chance(0.1) or not others else others)
        kept = self.choose(0, 0.4, 1)
        dims = [dim if self.chance(kept) else (1,) * self.cases for dim in x.dims]
        dims = dims[self.choose(0, self.between(0, x.rank)) :]
        if may_widen and self.chance(0.1):
            dims = [(self.between(1, 3),) * self.cases, *[(1,) * self.cases] * (x.rank - len(dims)), *dims]
        if self.chance(0.3):
            return self.input(dims, dtype)
        shape = [dim[0] if len(set(dim)) == 1 else 1 for dim in dims]
        return self.weights(shape) if dtype == FLOAT else self.constant(self.noise(shape, dtype), dtype)

    def listed(self, op, *inputs, since, outputs=1, **attributes):
        """A node whose first attribute, a list of integers or None, is an input from the opset `since` on."""
        if self.opset >= since:
            numbers = attributes.pop(next(iter(attributes)))
            inputs = *inputs, None if numbers is None else self.ints(numbers)
        return self.node(op, *inputs, outputs=outputs, **attributes)

    def node(self, op, *inputs, outputs=1, captures=(), **attributes):
        """Adds a node, and gives its output or the list of them. An input or an attribute that is None is left out."""
        need(onnx.defs.has(op, self.opset))
        names = ["" if each is None else each.name for each in inputs]
        while names and not names[-1]:
            names.pop()
        proto = helper.make_node(op, names, [self.name("t") for _ in range(outputs)], **attributes)
        reads = list(dict.fromkeys([*filter(None, inputs), *captures]))
        writes = self.compute(proto, reads)
        self.nodes.append(Node(proto, reads, writes))
        self.offered.extend(each for each in writes if not each.is_constant or self.chance(0.3))
        return writes[0] if outputs == 1 else list(writes)

    def compute(self, proto, reads):
        outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
        model = model_of(helper.make_graph([proto], "node", [each.info() for each in reads], outputs), self.opset)
        feeds = [{each.name: each.arrays[case] for each in reads} for case in range(self.cases)]
        if not all(each.is_exact for each in reads):
            feeds += [{each.name: each.shaken[case] for each in reads} for case in range(self.cases)]
        results = run_onnxruntime(model, feeds)
        floats = [[each.arrays[case] for each in reads if each.dtype == FLOAT] for case in range(self.cases)]
        writes = []
        for name, both in zip(proto.output, zip(*results, strict=True), strict=True):
            arrays, shaken = list(both[: self.cases]), list(both[-self.cases :])
            need(len({each.ndim for each in arrays}) == 1 and arrays[0].ndim <= MOST_RANK)
            for case, array in enumerate(arrays):
                need(math.prod(max(size, 1) for size in array.shape) <= MOST_ELEMENTS)
                if array.dtype != FLOAT:
                    need(np.array_equal(array, shaken[case]) and np.all(np.abs(array) <= LARGEST_INTEGER))
                    continue
                need(array.shape == shaken[case].shape and np.all(np.abs(array) <= LARGEST_FLOAT))
                if proto.op_type not in EXACT:
                    error = self.noise(array.shape)
                    error = np.copysign(0.5 + np.abs(error) / 2, error) * ROUNDING * scale_of(array, *floats[case])
                    shaken[case] = np.asarray(shaken[case] + error, FLOAT)
                need(np.all(np.abs(shaken[case] - array) <= MOST_ERROR * scale_of(array)))
            writes.append(Value(name, arrays, shaken, all(each.is_constant for each in reads)))
        return writes


def need_margin(distance, *values):
    """For an operator with steps. `distance(*arrays)` is how far each element is from one."""
    if all(each.is_exact for each in values):
        return
    for arrays in zip(*(each.arrays for each in values), strict=True):
        need(np.all(np.abs(distance(*arrays)) > MARGIN * scale_of(*arrays)))
