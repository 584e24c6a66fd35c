"""Each layer of a convolutional network beside its floor, the furthest from it first."""

import json
import math
import re
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from convnets import Case
from timing import duration, print_header, print_row

SHOWN = 25
WINOGRAD_GAIN = 3


class Layer(NamedTuple):
    text: str
    products: float = 0  # Those of a direct convolution, over WINOGRAD_GAIN where Winograd applies.


@cache
def products_per_second() -> float:
    """Of one core."""
    return float(subprocess.check_output(["ferrule-bench-peak"]))


def layers_of(model: onnx.ModelProto) -> dict[str, Layer]:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]

    def layer(node: onnx.NodeProto) -> Layer:
        output = shapes.get(node.output[0], [])
        size = "×".join(map(str, output[1:]))
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm"):
            return Layer(f"to {size}")
        weights = shapes[node.input[1]]
        if node.op_type == "Gemm":
            return Layer("×".join(map(str, weights)), output[0] * math.prod(weights))
        fields = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        stride, groups = fields.get("strides", [1])[0], fields.get("group", 1)
        pixels = output if node.op_type == "Conv" else shapes[node.input[0]]
        products = pixels[0] * math.prod(pixels[2:]) * math.prod(weights)
        gain = WINOGRAD_GAIN if (weights[2:], stride, groups) == ([3, 3], 1, 1) else 1
        window = "×".join(map(str, weights[2:])) + (f"/{stride}" if stride > 1 else "")
        return Layer(f"{window} of {weights[1]} to {size}", products / gain)

    return {node.name or node.output[0]: layer(node) for node in graph.node}


def floor_of(model: onnx.ModelProto, threads: int) -> float:
    return sum(layer.products for layer in layers_of(model).values()) / products_per_second() / threads


def main(case: Case, threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "model.onnx"))
        command = ["ferrule", "bench", str(path), "--json", "--threads", str(threads)]
        for name, array in case.inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            command += ["--input", f"{name}={folder}/{name}.npy"]
        steps = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["steps"]

    layers = layers_of(case.model)
    counts: Counter[tuple[str, str, Layer]] = Counter()
    seconds: dict[tuple[str, str, Layer], float] = {}
    for step in steps:
        named = re.fullmatch(r'node "(.*)" \((?:.*::)?(.*)\)', step["name"])
        name, operator = named.groups() if named else ("", step["name"])
        parts = [layers.get(part, Layer(part)) for part in name.split(" + ")]
        whole = Layer(", ".join(part.text for part in parts), sum(part.products for part in parts))
        kind = operator, step.get("tactic", ""), whole
        counts[kind] += 1
        seconds[kind] = seconds.get(kind, 0) + step["milliseconds"] * 1e-3
    floors = {kind: count * kind[2].products / products_per_second() / threads for kind, count in counts.items()}

    print(f"\n{case.name}: {duration(sum(seconds.values()))}, of which the floor is {duration(sum(floors.values()))}\n")
    print_header("Operator", "Tactic", "Layer", "Count", "Time", "Floor")
    for kind in sorted(counts, key=lambda kind: floors[kind] - seconds[kind])[:SHOWN]:
        floor = duration(floors[kind]) if floors[kind] else ""
        print_row([*kind[:2], kind[2].text, counts[kind], duration(seconds[kind]), floor])
