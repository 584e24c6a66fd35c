"""The convolutional networks of zoo.py, each at one shape, and the runtimes that run them."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

FOLDER = Path(__file__).parents[1] / ".dev/models"
ULTRAFACE = "UltraFace"

# By the convolutions that do most of their work. The kernels were not tuned on the last two of each.
KINDS = {
    "3×3": ["YOLOv8n", "ResNet-18", "PP-OCRv4 detector", "HRNet-W18", "VoVNet-39"],
    "Depthwise": ["MobileNetV3", ULTRAFACE, "EfficientNet-B0", "ShuffleNetV2"],
    "1×1": ["ResNet-50", "DenseNet-121", "RegNetY-1.6GF"],
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Any]


def exported(name: str) -> tuple[Path, Any]:
    """The model's file, and its largest image."""
    if not (FOLDER / name).exists():
        subprocess.run([sys.executable, Path(__file__).with_name("zoo.py"), FOLDER, name], check=True)
    images = [np.load(case)["x"][:1] for case in sorted((FOLDER / name).glob("*.npz"))]
    return FOLDER / name / "model.onnx", max(images, key=np.size)


def case_of(name: str, path: Path, x: Any) -> Case:
    """Every runtime is told the input's shape, and that the weights are constants."""
    model = onnx.load(path)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    (port,) = [each.name for each in graph.input if each.name not in weights]
    del graph.input[:], graph.value_info[:]
    graph.input.append(onnx.helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, x.shape))
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    model.ir_version = max(model.ir_version, 4)
    return Case(name, model, {port: x})


def cases(only: str, batch: int, ultraface: Path | None) -> Iterator[Case]:
    for name in (name for names in KINDS.values() for name in names if re.search(only, name)):
        if name != ULTRAFACE:
            path, x = exported(name)
        elif ultraface:
            path, x = ultraface, np.random.default_rng(0).uniform(-1, 1, (1, 3, 240, 320)).astype(np.float32)
        else:
            continue
        yield case_of(name, path, np.concatenate([x] * batch))
