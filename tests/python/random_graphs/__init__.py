"""A seeded generator of valid ONNX graphs whose results are insensitive to rounding."""

import contextlib
import random
from dataclasses import replace

import numpy as np

from . import elementwise, layers, patterns, shape_arithmetic, special, transformers, views
from .graph import MOST_ERROR, Graph, RejectedError, need, run_onnxruntime, scale_of
from .problem import Problem, declared_shapes, shape_ranges, shrink

__all__ = ["Problem", "RejectedError", "generate", "run_onnxruntime", "scale_of", "shrink"]

OPSETS = 9, 11, 12, 13, 16, 17, 18, 19, 20, 20, 21, 22, 23
FEWEST_NODES, MOST_NODES = 3, 40


def add_inputs(g):
    def dim(sizes, odds):
        if not g.chance(odds):
            return (g.choose(*sizes),) * g.cases
        sizes = [g.choose(*sizes) for _ in range(g.cases)]
        if g.cases > 1 and g.chance(0.15):
            sizes[g.between(0, g.cases - 1)] = 0
        return tuple(sizes)

    sides = 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 10, 10, 12, 13, 16, 20
    batch, channels = dim((1, 1, 2, 3), 0.8), dim(layers.CHANNELS, 0.08)
    height, width = dim(sides, 0.5), dim(sides, 0.5)
    if g.chance(0.15):
        height = width = channels  # A mistaken axis then changes no shape.
    image = [batch, channels, height, width]
    for _ in range(g.choose(1, 1, 2, 3)):
        others = [batch, channels, width], [batch, width, channels], [height, width], [width], [batch, 2, *image[1:]]
        g.offered.append(g.input(image if g.chance(0.7) else g.choose(*others)))


def grow(source):
    g = Graph(source, source.choice(OPSETS), source.choice([1, 3, 3]))
    add_inputs(g)
    # Each graph favours some families, so that their recipes meet each other often.
    families = [
        each.RECIPES for each in (elementwise, layers, views, shape_arithmetic, patterns, transformers, special)
    ]
    if g.chance(0.3):
        families.append(special.FOREIGN_RECIPES)
    odds = {}
    for family in families:
        favour = g.choose(1, 1, 4)
        odds |= {recipe: favour * weight for recipe, weight in family.items()}
    wanted = g.between(FEWEST_NODES, MOST_NODES - 5)
    for recipe in source.choices(list(odds), list(odds.values()), k=200):
        if len(g.nodes) < wanted:
            g.attempt(recipe, MOST_NODES)
    need(len(g.nodes) >= FEWEST_NODES)
    return g


def choose_outputs(g):
    """Most of what nothing reads, and at times an intermediate, an input, a constant, or an output once more."""
    read = list(dict.fromkeys(value for node in g.nodes for value in node.reads))
    unread = [value for node in g.nodes for value in node.writes if value not in read]
    outputs = [value for value in unread if value is unread[-1] or g.chance(0.9)] + g.outputs
    outputs += [g.choose(*read) for _ in range(g.choose(0, 0, 1, 2)) if read]
    outputs = list(dict.fromkeys(outputs))
    if g.chance(0.15) and len(g.nodes) < MOST_NODES:
        outputs.append(g.node("Identity", g.choose(*outputs)))
    elif g.chance(0.03):
        outputs.append(g.choose(*outputs))
    g.random.shuffle(outputs)
    return outputs


def need_the_known_results(problem):
    """ONNX Runtime trusts inferred and declared shapes too, and so fails on some graphs whose nodes it runs."""
    for case, results in zip(problem.cases, run_onnxruntime(problem.model(), problem.feeds()), strict=True):
        for value, result in zip(problem.outputs, results, strict=True):
            known = value.arrays[case]
            need(result.shape == known.shape and np.allclose(result, known, 0, MOST_ERROR * scale_of(known)))


def problem_of(g):
    outputs = choose_outputs(g)
    cases = [0, 1, 2, 0] if g.cases > 1 else [0, 0]
    problem = Problem(g.opset, g.nodes, outputs, cases, g.chance(0.8), {}, {}, g.chance(0.1))
    need(problem.inputs())
    need_the_known_results(problem)
    if g.cases > 1 and g.chance(0.2):
        problem = replace(problem, cases=[0, 0], shapes={value: value.arrays[0].shape for value in problem.inputs()})
    elif g.chance(0.3):
        problem = replace(problem, shapes=shape_ranges(g.random, problem.inputs()))
    if g.chance(0.6):
        values = [value for node in g.nodes for value in node.writes]
        for share in g.choose(1, 0.3), 0.1:
            declared = declared_shapes(g.random, [value for value in values if g.chance(share)], g.chance(0.7))
            with contextlib.suppress(RejectedError):
                need_the_known_results(replace(problem, declared=declared))
                return replace(problem, declared=declared)
    return problem


def generate(seed):
    """The same seed gives the same problem, with the same versions of NumPy and ONNX Runtime."""
    source = random.Random(seed)
    while True:
        with contextlib.suppress(RejectedError):
            return problem_of(grow(source))
