"""The standard operators inside ONNX Runtime and PyTorch beside an engine, and the cost of a call in PyTorch."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from harness import Case, ours, to_arrays
from operators import FAMILIES
from peers import one_node, with_onnxruntime
from timing import THREADS, Work, duration, print_header, print_row, race, require

import ferrule

SCALE_LIBRARY = Path(__file__).parents[1] / "build/release/lib/libscale.so"
CASES_PER_FAMILY = 2
CALLS = 100


def in_engine(case: Case) -> Work:
    """It makes new outputs for each run, as the hosts do."""
    return partial(ferrule.build(case.model, fallback=False).context().run, case.inputs)


def in_onnxruntime(case: Case, plugins: Sequence[Path] = ()) -> Work:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.register_custom_ops_library(ferrule.onnxruntime.library(plugins, replace_standard=True))
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return partial(session.run, [each.name for each in case.model.graph.output], dict(case.inputs))


def in_torch(case: Case) -> Work:
    ferrule.torch.register()
    torch.set_num_threads(THREADS)
    (node,) = case.model.graph.node
    arrays = {each.name: onnx.numpy_helper.to_array(each).copy() for each in case.model.graph.initializer} | dict(
        case.inputs
    )
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    fields = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    op = getattr(getattr(torch.ops, node.domain.replace(".", "_") or "ferrule"), node.op_type)
    return partial(op.default, *(torch.from_numpy(arrays[name]) if name else None for name in node.input), **fields)


def cases(only: str) -> Iterator[tuple[str, Case]]:
    for family in FAMILIES.values():
        for case in itertools.islice(family.cases(), CASES_PER_FAMILY):
            if re.search(only, title := f"{family.title}: {case.name}"):
                yield title, case


def operators(rounds: int, only: str) -> None:
    print_header("Case", "Engine", "ONNX Runtime", "Speed kept", "PyTorch", "Speed kept")
    for title, case in cases(only):
        timings = race({way: partial(way, case) for way in (in_engine, in_onnxruntime, in_torch)}, rounds, to_arrays)
        engine, *hosts = timings.values()
        cells = [title, duration(engine.seconds)]
        for host in hosts:
            require(np.array_equal(engine.result[0], host.result[0]), title)
            cells += duration(host.seconds), f"{engine.seconds / host.seconds:.0%}"
        print_row(cells)


def repeated(function: Any) -> Work:
    x = torch.arange(4.0)

    def work() -> Any:
        for _ in range(CALLS - 1):
            function(x)
        return function(x).numpy()

    return work


def through_ferrule() -> Work:
    ferrule.torch.register(SCALE_LIBRARY)
    return repeated(torch.ops.example.Scale)


def through_custom_op() -> Work:
    """Its body is one call of PyTorch's own, the cheapest that gives the same result."""

    def scale(x: torch.Tensor, factor: float = 1.0) -> torch.Tensor:
        return x.clone()

    torch.library.custom_op("peer::scale", scale, mutates_args=())
    return repeated(torch.ops.peer.scale)


def calls(rounds: int) -> None:
    timings = race(
        {
            "Ferrule's `example::Scale`": through_ferrule,
            "`torch.library.custom_op`": through_custom_op,
            "PyTorch's own `aten::clone`": lambda: repeated(torch.ops.aten.clone),
        },
        rounds,
    )
    own, peer, _ = timings.values()
    require(np.array_equal(own.result, peer.result), "a call through torch.ops")
    print_header("Four floats through `torch.ops`", "A call", "Of `custom_op`'s")
    for name, timing in timings.items():
        print_row([name, duration(timing.seconds / CALLS), f"{timing.seconds / peer.seconds:.2f}"])


def empty_runs(rounds: int) -> None:
    """What each runtime costs before any operator's work."""
    inputs = {"x": np.zeros(4, np.float32)}
    scale = one_node("example::Scale", inputs)

    def hosted() -> Work:
        return in_onnxruntime(Case("", "", scale, inputs), [SCALE_LIBRARY])

    contenders = {
        "`example::Scale` in an engine": lambda: ours(scale, inputs, [SCALE_LIBRARY]),
        "`example::Scale` in ONNX Runtime": hosted,
        "ONNX Runtime's own `Neg`": lambda: with_onnxruntime(one_node("Neg", inputs), inputs),
    }
    print_header("A model of one node, on four floats", "A run")
    for name, timing in race(contenders, rounds).items():
        print_row([name, duration(timing.seconds)])


def main(rounds: int, only: str) -> None:
    operators(rounds, only)
    print()
    empty_runs(rounds)
    print()
    calls(rounds)
