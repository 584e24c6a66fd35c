"""The other whole models of zoo.py, beside ONNX Runtime."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from convnets import FOLDER, KINDS
from convolutional import OUR_PEAK, THEIR_PEAK
from timing import THREADS, Work, duration, in_new_process, print_header, print_row, race, require

import ferrule

PROFILED_RUNS = 5
HAS_OUR_NODES = re.compile("R-CNN|RT-DETR|Deformable")


def session_of(path: Path, profile: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    options.enable_profiling, options.profile_file_prefix = profile is not None, str(profile)
    return onnxruntime.InferenceSession(path, options)


def theirs(path: Path, inputs: dict[str, Any]) -> Work:
    return partial(session_of(path).run, None, inputs)


def ours(path: Path, inputs: dict[str, Any]) -> Work:
    engine = ferrule.load(path)
    return lambda: list(engine.run(inputs).values())


def attention_nodes(graph: onnx.GraphProto) -> set[str]:
    """The nodes from each GridSample to its ReduceSum, and the Transposes that make its planes from rows."""
    makers = {output: node for node in graph.node for output in node.output}
    names: set[str] = set()
    reached: set[str] = set()
    for node in graph.node:
        if node.op_type == "GridSample" and (turn := makers[makers[node.input[0]].input[0]]).op_type == "Transpose":
            names.add(turn.name)
        if node.op_type == "GridSample" or reached.intersection(node.input):
            names.add(node.name)
            reached.update(node.output if node.op_type != "ReduceSum" else [])
    return names


def replaced_seconds(path: Path, inputs: dict[str, Any]) -> float:
    """ONNX Runtime's time in the nodes that Ferrule takes, by its own profile: each node's least."""
    names = attention_nodes(onnx.load(path, load_external_data=False).graph)
    with tempfile.TemporaryDirectory() as folder:
        session = session_of(path, Path(folder, "profile"))
        for _ in range(PROFILED_RUNS):
            session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    times = defaultdict(list)
    for event in events:
        name = event["name"].removesuffix("_kernel_time")
        if event["cat"] == "Node" and (name in names or event["args"]["op_name"] in ("RoiAlign", "NonMaxSuppression")):
            times[name].append(event["dur"])
    return sum(map(min, times.values())) * 1e-6


def own_seconds(engine: Path, inputs: dict[str, Any]) -> float:
    """Ferrule's time in its own nodes, by `ferrule bench`."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["ferrule", "bench", str(engine), "--json", "--runs", str(PROFILED_RUNS)]
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            command += ["--input", f"{name}={folder}/{name}.npy"]
        steps = json.loads(subprocess.check_output(command))["steps"]
    return float(sum(step["milliseconds"] for step in steps if step["kind"] == "operator")) * 1e-3


def main(rounds: int, only: str) -> None:
    subprocess.run([sys.executable, Path(__file__).with_name("zoo.py"), FOLDER], check=True)
    print_header("Model", "Input", "Ferrule", "ONNX Runtime", "Ratio", "In our nodes", "Saved there", "Peak MiB")
    for case in sorted(FOLDER.glob("[!.]*/*.npz")):
        if not re.search(only, case.parent.name) or any(case.parent.name in names for names in KINDS.values()):
            continue
        model, inputs = case.with_name("model.onnx"), dict(np.load(case))
        with tempfile.NamedTemporaryFile() as file:
            engine = Path(file.name)
            subprocess.run(["ferrule", "build", model, "-o", engine], check=True, capture_output=True)
            own, peer = race(
                {"ours": partial(ours, engine, inputs), "theirs": partial(theirs, model, inputs)}, rounds
            ).values()
            replaced = replaced_seconds(model, inputs) if HAS_OUR_NODES.search(case.parent.name) else 0
            taken = own_seconds(engine, inputs) if replaced else 0
            memory = (
                f"{in_new_process(OUR_PEAK, engine, case)[1]:.0f} and {in_new_process(THEIR_PEAK, model, case)[1]:.0f}"
            )
        require(
            all(np.allclose(a, b, 1e-3, 1e-3) for a, b in zip(own.result, peer.result, strict=True)), case.parent.name
        )
        saving = (
            [f"{duration(taken)} and {duration(replaced)}", f"{1 - taken / replaced:.0%}"] if replaced else ["", ""]
        )
        times = duration(own.seconds), duration(peer.seconds), f"{peer.seconds / own.seconds:.2f}×"
        print_row([case.parent.name, case.stem, *times, *saving, memory])
