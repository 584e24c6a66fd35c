"""A generated graph as a model with its inputs, and the smaller ones that it can be cut down to."""

import random
import re
from dataclasses import dataclass, replace

import onnx.printer
from onnx import helper, numpy_helper

from .graph import INT64, Node, Value, model_of
from .special import FOREIGN


@dataclass(frozen=True)
class Problem:
    """A value that no node writes is an initializer if it is constant, and otherwise an input."""

    opset: int
    nodes: list[Node]
    outputs: list[Value]
    cases: list[int]  # In the order in which they run. One may come again.
    symbols: bool  # Whether dynamic dimensions have names.
    declared: dict[Value, list | None]  # Shapes for outputs and `value_info`, which may be wrong.
    shapes: dict[Value, tuple]  # For the builder's option.
    lists_initializers: bool = False  # As inputs, too.

    @property
    def is_foreign(self):
        return any(node.proto.op_type in FOREIGN for node in self.nodes)

    def sources(self):
        written = {value for node in self.nodes for value in node.writes}
        read = dict.fromkeys([*(value for node in self.nodes for value in node.reads), *self.outputs])
        return [value for value in read if value not in written]

    def inputs(self):
        return [value for value in self.sources() if not value.is_constant]

    def feeds(self):
        return [{value.name: value.arrays[case] for value in self.inputs()} for case in self.cases]

    def shapes_option(self):
        return {value.name: self.shapes[value] for value in self.inputs() if value in self.shapes} or None

    def model(self):
        def size_or_symbol(dim):
            if len(set(dim)) == 1:
                return dim[0]
            return "d" + "_".join(map(str, dim)) if self.symbols else None

        constants = [value for value in self.sources() if value.is_constant]
        inputs = self.inputs() + (constants if self.lists_initializers else [])
        inner = [value for node in self.nodes for value in node.writes if value not in self.outputs]
        graph = helper.make_graph(
            [node.proto for node in self.nodes],
            "random",
            [value.info(list(map(size_or_symbol, value.dims))) for value in inputs],
            [value.info(self.declared.get(value) or [None] * value.rank) for value in self.outputs],
            [numpy_helper.from_array(value.arrays[0], value.name) for value in constants],
            value_info=[value.info(self.declared[value]) for value in inner if value in self.declared],
        )
        return model_of(graph, self.opset)

    def __str__(self):
        text = re.sub(r"(\{[-+.,\de]{60})[-+.,\de]+\}", r"\1...}", onnx.printer.to_text(self.model()))
        runs = [{name: array.shape for name, array in feed.items()} for feed in self.feeds()]
        return "\n".join([text, f"shapes={self.shapes_option()}", *(f"run at {each}" for each in runs)])

    def with_outputs(self, outputs):
        """Also without the nodes that those don't need."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.writes):
                nodes.insert(0, node)
                needed.update(node.reads)
        return replace(self, nodes=nodes, outputs=outputs)

    def without(self, node):
        """What it wrote comes from outside instead, and what it read is an output."""
        nodes = [each for each in self.nodes if each is not node]
        written = {value for each in nodes for value in each.writes}
        outputs = [value for value in self.outputs if value not in node.writes]
        return replace(self, nodes=nodes, outputs=outputs or [value for value in node.reads if value in written])

    def smaller(self):
        """Problems that are each simpler in one way, with the largest steps first."""
        for value in self.outputs if len(self.outputs) > 1 else []:
            yield self.with_outputs([value])
        for node in self.nodes[:-1]:
            yield self.with_outputs(node.writes)
        for index in range(len(self.outputs)):
            yield self.with_outputs(self.outputs[:index] + self.outputs[index + 1 :])
        read = {value for node in self.nodes for value in node.reads}
        for node in reversed(self.nodes):
            # A shape that came from an input would depend on the data, which is another problem.
            if not any(value in read and may_be_a_shape(value) for value in node.writes):
                rest = self.without(node)
                yield rest.with_outputs(rest.outputs)
        for index in range(len(self.cases)):
            yield replace(self, cases=self.cases[:index] + self.cases[index + 1 :])
        for field, plain in ("declared", {}), ("shapes", {}), ("lists_initializers", False):
            if getattr(self, field):
                yield replace(self, **{field: plain})


def may_be_a_shape(value):
    return not value.is_constant and value.rank <= 1 and (value.dtype == INT64 or value.is_exact)


def shrink(problem, fails):
    while True:
        for each in problem.smaller():
            if each.outputs and each.cases and fails(each):
                problem = each
                break
        else:
            return problem


def declared_shapes(source: random.Random, values, may_lie):
    """A shape is right where it is known, or is stale from one case, or is absent, or is wrong."""
    declared = {}
    for value in values:
        right = [dim[0] if len(set(dim)) == 1 else None for dim in value.dims]
        stale = list(value.arrays[0].shape)
        wrong = [size + source.choice([0, 0, 1]) for size in stale]
        declared[value] = source.choice([right, stale, stale, wrong, None] if may_lie else [right])
    return declared


def shape_ranges(source: random.Random, inputs):
    """Bounds that admit every case, with a typical shape that may be no case's."""
    bounds = {}
    for dim in (dim for value in inputs for dim in value.dims):
        if len(set(dim)) == 1:
            bounds[dim] = dim[:1] * 3
        elif dim not in bounds:
            least, most = source.choice([min(dim), min(*dim, 1)]), max(dim) + source.choice([0, 3])
            bounds[dim] = least, source.choice([dim[0], source.randint(least, most)]), most
    dynamic = [value for value in inputs if not all(map(value.is_fixed, range(value.rank)))]
    return {value: tuple(zip(*(bounds[dim] for dim in value.dims), strict=True)) for value in dynamic}
