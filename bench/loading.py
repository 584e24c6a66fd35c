"""Loading an engine beside opening an ONNX Runtime session, and how loading grows with the number of nodes."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from timing import Work, cpu_race, duration, print_header, print_row, require

import ferrule

LIBRARIES = Path(__file__).parents[1] / "build/release/lib"
SCALE = LIBRARIES / "libscale.so"
PLUGINS = [SCALE, LIBRARIES / "libtiny.so"]
INPUTS = {"x": np.full(4, -1, np.float32)}
KINDS = ("same fields", "distinct fields", "distinct formulas")

MEASURE_ONE_LOAD = """
import sys, time
import ferrule
def resident():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024
ferrule.registry.load_library(sys.argv[1])
first = ferrule.load(sys.argv[2])
before, start = resident(), time.thread_time()
engine = ferrule.load(sys.argv[3])
print(time.thread_time() - start, resident() - before)
"""


def chains(kind: str, count: int) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """A chain of plugin nodes, and one of ONNX's cheapest nodes that computes the same on INPUTS."""
    names = ["x", *(f"t{i}" for i in range(1, count)), "y"]

    def pair(i: int) -> tuple[onnx.NodeProto, onnx.NodeProto]:
        node = partial(make_node, inputs=[names[i]], outputs=[names[i + 1]])
        if kind == "same fields":
            return node("Scale", domain="example", factor=-1.0), node("Neg")
        if kind == "distinct fields":
            factor = 1 + (-1) ** i * i * 2**-22
            return node("Scale", domain="example", factor=factor), node("LeakyRelu", alpha=factor)
        return node("Head", domain="bench", count=4 + i), node("Slice", starts=[0], ends=[4 + i])

    def model(nodes: tuple[onnx.NodeProto, ...]) -> onnx.ModelProto:
        x, y = (make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy")
        imports = [make_opsetid(nodes[0].domain, 1)] if nodes[0].domain else []
        return make_model(
            make_graph(nodes, "chain", [x], [y]), ir_version=8, opset_imports=[make_opsetid("", 9), *imports]
        )

    ours, theirs = zip(*map(pair, range(count)), strict=True)
    return model(ours), model(theirs)


def light_options() -> onnxruntime.SessionOptions:
    """The quickest session to open and to run on tiny nodes: no optimization, and no pool of threads."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return options


def first_run(opener: Work) -> Any:
    opened = opener()
    return opened, opened.run(INPUTS)["y"] if isinstance(opened, ferrule.Engine) else opened.run(["y"], INPUTS)[0]


def beside_onnxruntime(folder: Path) -> None:
    peers = "ONNX Runtime, the same model", "Ratio", "ONNX Runtime, its own nodes", "Ratio"
    print_header("Nodes", "`ferrule.load`", *peers, "Both ratios with a first run")
    engine, same, standard = folder / "chain.fer", folder / "same.onnx", folder / "standard.onnx"
    hosting = light_options()
    hosting.register_custom_ops_library(ferrule.onnxruntime.library(PLUGINS))
    session = partial(onnxruntime.InferenceSession, providers=["CPUExecutionProvider"])
    openers = [
        partial(ferrule.load, engine),
        partial(session, same, hosting),
        partial(session, standard, light_options()),
    ]
    for kind in KINDS:
        for count in (101, 1000):
            for model, path in zip(chains(kind, count), (same, standard), strict=True):
                onnx.save(model, path)
            ferrule.build(same).save(engine)
            results = [first_run(opener)[1] for opener in openers]
            require(np.allclose(results, results[0]), kind)
            ours, *theirs = cpu_race(openers)
            ours_run, *theirs_run = cpu_race([partial(first_run, opener) for opener in openers])
            cells = [cell for each in theirs for cell in (duration(each), f"{each / ours:.1f}")]
            print_row(
                [
                    f"{count:,}, {kind}",
                    duration(ours),
                    *cells,
                    ", ".join(f"{each / ours_run:.1f}" for each in theirs_run),
                ]
            )


def growth(folder: Path) -> None:
    """Each load is the best of five, each in a new process."""
    print_header("Nodes, distinct fields", "Load", "For each node", "Peak memory", "For each node", "File")
    small, path = folder / "small.fer", folder / "chain.fer"
    ferrule.build(chains("distinct fields", 1)[0]).save(small)
    for count in (1000, 10_000, 100_000):
        ferrule.build(chains("distinct fields", count)[0]).save(path)
        command = [sys.executable, "-c", MEASURE_ONE_LOAD, str(SCALE), str(small), str(path)]
        seconds, peak = min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(5))
        sizes = f"{peak / 1e6:.3g} MB", f"{peak / count:.0f} B", f"{path.stat().st_size / 1e6:.3g} MB"
        print_row([f"{count:,}", duration(seconds), duration(seconds / count), *sizes])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as libraries:
        for plugin in PLUGINS:
            libraries.enter_context(ferrule.registry.load_library(plugin))
        beside_onnxruntime(Path(folder))
        print()
        growth(Path(folder))
