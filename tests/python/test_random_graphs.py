"""Generated graphs give what ONNX Runtime gives with its optimizations off.

To run some seeds again: ./dev exec python tests/python/test_random_graphs.py FIRST [LAST] [--mode MODE]
"""

import argparse
import os
import sys
from dataclasses import replace
from functools import lru_cache

import numpy as np
import onnx
import pytest
from random_graphs import RejectedError, generate, run_onnxruntime, scale_of, shrink

import ferrule

TOLERANCE = 2e-4  # Of an output's largest element, or of 1.
SEEDS, LONG_SEEDS, BLOCK = 400, 30000, 20

# The builder's options, and the step between the seeds that are tried with them.
MODES = {
    "default": ({}, 1),
    "no-fallback": ({"fallback": False}, 1),
    "unoptimized": ({"optimize": False}, 2),
    "unoptimized-no-fallback": ({"optimize": False, "fallback": False}, 3),
    "opencl": ({"target": "opencl://0-0", "fallback": False}, 50),
}

problem_of = lru_cache(SEEDS)(generate)


def assert_close(name, actual, wanted):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), (
        f"{name} is {actual.dtype}{list(actual.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    )
    if wanted.dtype == np.float32:
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=TOLERANCE * scale_of(wanted), err_msg=name)
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=name)


def check_engine(problem, options, expected):
    engine = ferrule.build(problem.model(), shapes=problem.shapes_option(), threads=2, progress=False, **options)
    context = ferrule.load(bytes(engine), threads=2).context()
    for feed, arrays in zip(problem.feeds(), expected, strict=True):
        given = {name: array.copy() for name, array in feed.items()}
        results = context.run(given)
        for value, wanted in zip(problem.outputs, arrays, strict=True):
            assert_close(value.name, results[value.name], wanted)
            said = engine.outputs[value.name].shape
            assert said is None or len(said) == wanted.ndim, f"{value.name} is said to be {said}"
            assert all(size in (None, real) for size, real in zip(said or (), wanted.shape, strict=False)), (
                f"{value.name} is said to be {said}, and is {wanted.shape}"
            )
        assert all(np.array_equal(given[name], feed[name]) for name in feed), "the run changed an input"


def is_spoilt_by_onnxruntime(problem, expected):
    """Its optimizations have faults of their own, which the delegate shares. A wrong declared shape is no excuse."""
    plain = replace(problem, declared={}, lists_initializers=False)
    try:
        optimized = run_onnxruntime(plain.model(), problem.feeds(), optimized=True)
        for results, arrays in zip(optimized, expected, strict=True):
            for result, wanted in zip(results, arrays, strict=True):
                assert_close("", result, wanted)
    except (AssertionError, RejectedError):
        return True
    return False


def failure_of(problem, options):
    try:
        expected = run_onnxruntime(problem.model(), problem.feeds())
    except RejectedError:
        return None  # Only a shrunk problem can be one that it refuses.
    try:
        check_engine(problem, options, expected)
    except ferrule.InvalidModelError as error:
        return error
    except (AssertionError, ferrule.Error) as error:
        if options.get("fallback", True) and is_spoilt_by_onnxruntime(problem, expected):
            return None
        return error
    return None


def report_of(seed, mode):
    """None, or the failure with the smallest graph that still fails in the same way."""
    problem, (options, _) = problem_of(seed), MODES[mode]
    if problem.is_foreign and not options.get("fallback", True):
        return None
    failure = failure_of(problem, options)
    if failure is None:
        return None
    small = shrink(problem, lambda each: type(failure_of(each, options)) is type(failure))
    command = f"./dev exec python tests/python/test_random_graphs.py {seed} --mode {mode}"
    error = failure_of(small, options) or failure
    return f"seed {seed} fails in mode {mode}: {command}\n{type(error).__name__}: {error}\n{small}"


def check_seeds(seeds, modes):
    for seed in seeds:
        for mode in modes:
            if seed % MODES[mode][1] == 0 and (report := report_of(seed, mode)):
                pytest.fail(report, pytrace=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("first", range(0, SEEDS, BLOCK))
def test_a_graph_agrees_with_onnx_runtime(first, mode):
    check_seeds(range(first, first + BLOCK), [mode])


@pytest.mark.long
@pytest.mark.parametrize("first", range(SEEDS, LONG_SEEDS, 5 * BLOCK))
def test_many_more_graphs_agree(first):
    check_seeds(range(first, first + 5 * BLOCK), MODES)


def test_the_graphs_are_valid_and_varied():
    """A recipe whose nodes were always rejected would otherwise go unnoticed."""
    problems = [problem_of(seed) for seed in range(SEEDS)]
    for problem in problems:
        onnx.checker.check_model(problem.model())
    wanted = """Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv
        ConvTranspose DeformConv Einsum Equal Erf Expand Flatten Floor Gather Gelu Gemm GlobalAveragePool GridSample
        GroupNormalization HardSwish If InstanceNormalization LayerNormalization Loop MatMul MaxPool Mish
        NonMaxSuppression NonZero Pad Pow PRelu Range ReduceMean ReduceSum Reshape Resize RoiAlign Shape Slice Softmax
        GatherElements IsNaN ScatterElements ScatterND Split Squeeze Tile TopK Transpose Unsqueeze Where"""
    assert not set(wanted.split()) - {node.proto.op_type for problem in problems for node in problem.nodes}
    traits = {
        "foreign": lambda problem: problem.is_foreign,
        "empty": lambda problem: any(0 in dim for value in problem.inputs() for dim in value.dims),
        "hinted": lambda problem: problem.shapes,
        "declared": lambda problem: problem.declared,
        "passed through": lambda problem: set(problem.outputs) & set(problem.sources()),
    }
    for name, has in traits.items():
        assert SEEDS / 20 < sum(bool(has(problem)) for problem in problems) < SEEDS * 2 / 3, name


def test_a_seed_always_gives_the_same_graph():
    assert generate(7).model() == generate(7).model() != generate(8).model()


def test_shrinking_leaves_the_node_at_fault():
    def has_conv(problem):
        return any(node.proto.op_type == "Conv" for node in problem.nodes)

    large = next(problem for problem in map(problem_of, range(SEEDS)) if has_conv(problem) and len(problem.nodes) > 20)
    small = shrink(large, has_conv)
    assert [node.proto.op_type for node in small.nodes] == ["Conv"]
    run_onnxruntime(small.model(), small.feeds())


def main():
    parser = argparse.ArgumentParser(description="Tries each seed from FIRST to LAST, and shows each failure.")
    parser.add_argument("first", type=int, metavar="FIRST")
    parser.add_argument("last", type=int, metavar="LAST", nargs="?")
    parser.add_argument("--mode", choices=MODES, action="append", help="by default, all but opencl")
    parser.add_argument("--show", action="store_true", help="print each graph before it runs, in case of a crash")
    args = parser.parse_args()
    os.environ["FERRULE_CACHE"] = ""
    failures = 0
    for seed in range(args.first, (args.last or args.first) + 1):
        print(f"seed {seed}", problem_of(seed) if args.show else "", end="\r", file=sys.stderr, flush=True)
        for mode in args.mode or [mode for mode in MODES if mode != "opencl"]:
            if report := report_of(seed, mode):
                print(report, end="\n\n", flush=True)
                failures += 1
                break
    return f"{failures} seeds failed" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
