"""Writes digits.onnx, a small CNN with seeded weights, and input.bin, an image for it, into a folder."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

GRAPH = """
    <ir_version: 8, opset_import: ["": 17]>
    digits (float[1, 1, 28, 28] image) => (float[1, 10] probabilities)
    <float zero = {0}, float six = {6}, int64[2] flat = {1, -1}> {
        stem = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, stem_weights, stem_bias)
        active = Relu(stem)
        spread = Conv<pads = [1, 1, 1, 1], group = 8>(active, depthwise_weights)
        clipped = Clip(spread, zero, six)
        mixed = Conv(clipped, pointwise_weights)
        gated = Mul(mixed, gains)
        joined = Add(gated, active)
        largest = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(joined)
        mean = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(largest)
        features = Reshape(mean, flat)
        logits = Gemm<transB = 1>(features, class_weights, class_bias)
        probabilities = Softmax(logits)
    }"""
WEIGHTS = {
    "stem_weights": (8, 1, 3, 3),
    "stem_bias": (8,),
    "depthwise_weights": (8, 1, 3, 3),
    "pointwise_weights": (8, 8, 1, 1),
    "gains": (8, 1, 1),
    "class_weights": (10, 72),
    "class_bias": (10,),
}


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(GRAPH)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.3, shape).astype("f4"), name))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "digits.onnx")
    random.random((28, 28), np.float32).tofile(folder / "input.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
