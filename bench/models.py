"""The transformers and two-stage detectors of zoo.py, beside ONNX Runtime and OpenVINO, in float32."""

import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import layers
import manual
import numpy as np
import onnxruntime
import peers
from convnets import FOLDER
from convolutional import OUR_PEAK, THEIR_PEAK, TOLERANCE, arrays_of, ratio_of
from timing import THREADS, Work, duration, in_new_process, race, require, table_header, table_row

import ferrule

# Nothing was tuned on DistilGPT2 and DINOv2-S.
NAMES = ["MiniLM", "ViT-B16", "Whisper-tiny's encoder", "DistilGPT2", "DINOv2-S", "DETR", "RT-DETR"]
NAMES += ["RT-DETR, traced", "RT-DETRv2, traced", "Deformable DETR", "Mask R-CNN"]


def with_ferrule(engine: Path, inputs: dict[str, Any]) -> Work:
    return partial(ferrule.load(engine).context().run, inputs)


def products_of(event: dict[str, Any]) -> float:
    """The multiply-adds of a node in ONNX Runtime's profile."""
    inputs, outputs = (
        [next(iter(each.values())) for each in event[f"{side}_type_shape"]] for side in ("input", "output")
    )
    if event["op_name"] == "MatMul":
        return float(math.prod(outputs[0]) * inputs[0][-1])
    if event["op_name"] == "Gemm":
        return float(math.prod(inputs[0]) * outputs[0][1])
    if event["op_name"] == "Attention":
        return float(2 * math.prod(inputs[0]) * inputs[1][-2])
    if event["op_name"] == "ConvTranspose":
        return float(math.prod(inputs[0]) * math.prod(inputs[1][1:]))
    if event["op_name"] != "Conv":
        return 0
    is_winograd = inputs[1][1:] == [inputs[0][1], 3, 3] and inputs[0][2:] == outputs[0][2:]
    return float(math.prod(outputs[0]) * math.prod(inputs[1][1:]) / (layers.WINOGRAD_GAIN if is_winograd else 1))


def floor_of(path: Path, inputs: dict[str, Any]) -> float:
    """Some shapes depend on the data, so they are read from a run of the model as it is written."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_profiling, options.profile_file_prefix, options.log_severity_level = True, f"{folder}/run", 3
        options.add_session_config_entry("session.disable_prepacking", "1")
        session = onnxruntime.InferenceSession(path, options)
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    products = sum(products_of(event["args"]) for event in events if "input_type_shape" in event.get("args", {}))
    return products / layers.products_per_second() / THREADS


def rows_of(name: str, rounds: int, engine: Path) -> Iterator[list[str]]:
    """Ferrule's engine is built once, and told no shape."""
    subprocess.run([sys.executable, Path(__file__).with_name("zoo.py"), FOLDER, name], check=True)
    path = FOLDER / name / "model.onnx"
    subprocess.run(["ferrule", "build", path, "-o", engine], check=True, capture_output=True)
    for case in sorted(path.parent.glob("*.npz")):
        inputs = dict(np.load(case))
        runs = {runtime: partial(run, path, inputs) for runtime, run in peers.RUNTIMES.items()}
        timings = race({"Ferrule": partial(with_ferrule, engine, inputs), **runs}, rounds, arrays_of)
        for runtime, timing in timings.items():
            for actual, wanted in zip(timing.result, timings["ONNX Runtime"].result, strict=True):
                # OpenVINO's TopK puts equal scores in another order.
                errors = np.sort(actual, None) - np.sort(wanted, None) if runtime == "OpenVINO" else actual - wanted
                require(np.abs(errors).max() <= TOLERANCE * np.abs(wanted).max(), f"{runtime} on {name}")
        times = {runtime: timing.seconds for runtime, timing in timings.items()}
        peaks = in_new_process(OUR_PEAK, engine, case)[1], in_new_process(THEIR_PEAK, path, case)[1]
        seconds = *times.values(), floor_of(path, inputs)
        yield [name, case.stem, *map(duration, seconds), f"{ratio_of(times):.2f}×", "{:.0f} and {:.0f}".format(*peaks)]


def main(rounds: int, only: str, writes: bool) -> None:
    lines = [table_header("Model", "Input", "Ferrule", *peers.RUNTIMES, "Floor", "Ratio", "Peak MiB")]
    print(lines[0])
    for name in filter(re.compile(only).search, NAMES):
        with tempfile.NamedTemporaryFile() as engine:
            for row in rows_of(name, rounds, Path(engine.name)):
                lines.append(table_row(row))
                print(lines[-1], flush=True)
    if writes:
        manual.replace_table("models", "\n".join(lines))
