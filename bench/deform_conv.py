"""Deformable convolution beside ONNX Runtime, OpenVINO and torchvision. Its floor is the quickest plain convolution."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from harness import Case, Family
from peers import RUNTIMES, one_node


class Layer(NamedTuple):
    name: str
    shape: tuple[int, int, int, int]
    filters: int
    stride: int = 1
    groups: int = 1
    offset_groups: int = 1
    kernel: int = 3


LAYERS = [
    Layer("DCNv2 ResNet-50, stage 3", (1, 128, 100, 152), 128),
    Layer("DCNv2 ResNet-50, stage 4", (1, 256, 50, 76), 256),
    Layer("DCNv2 ResNet-50, stage 5", (1, 512, 25, 38), 512),
    Layer("DCNv2 ResNet-50, stride 2", (1, 256, 100, 152), 256, stride=2),
    Layer("DCNv2 ResNeXt, 32 groups", (1, 512, 50, 76), 512, groups=32),
    Layer("CenterNet DLA-34", (1, 64, 128, 128), 64),
    Layer("CenterNet, batch of 4", (4, 256, 32, 32), 128),
    Layer("EDVR, 8 groups of offsets", (1, 64, 90, 160), 64, offset_groups=8),
    Layer("Odd sizes", (1, 50, 91, 101), 50),
    Layer("72 channels", (1, 72, 67, 120), 72),
    Layer("96 channels", (2, 96, 45, 80), 96),
    Layer("144 channels", (1, 144, 57, 43), 160),
    Layer("200 channels", (1, 200, 33, 47), 200),
    Layer("Depthwise, 5×5", (1, 96, 56, 56), 96, groups=96, kernel=5),
    Layer("Small", (1, 32, 19, 19), 32),
]


class TorchLayer:
    """Keeps its weights on the device of its inputs."""

    def __init__(self, layer: Layer, weight: Any, bias: Any) -> None:
        self.layer = layer
        self.constants = cache(lambda device: [torch.from_numpy(each).to(device) for each in (weight, bias)])

    def __call__(self, x: Any, offset: Any, mask: Any) -> Any:
        stride, pad = self.layer.stride, self.layer.kernel // 2
        return torchvision.ops.deform_conv2d(x, offset, *self.constants(x.device), stride, pad, mask=mask)


def cases() -> Iterator[Case]:
    for layer in LAYERS:
        random = np.random.default_rng(0)
        batch, channels, *sides = layer.shape
        size = [(side - 1) // layer.stride + 1 for side in sides]
        taps = layer.offset_groups * layer.kernel**2
        x = random.standard_normal(layer.shape, np.float32)
        inputs = {
            "x": x,
            "offset": random.standard_normal((batch, 2 * taps, *size), np.float32) * 2,
            "mask": random.random((batch, taps, *size), np.float32),
        }
        constants = {
            "w": random.standard_normal((layer.filters, channels // layer.groups, *[layer.kernel] * 2), np.float32),
            "bias": random.standard_normal(layer.filters, np.float32),
        }
        fields = {"strides": [layer.stride] * 2, "pads": [layer.kernel // 2] * 4, "group": layer.groups}
        model = one_node("DeformConv", inputs, None, 19, constants, offset_group=layer.offset_groups, **fields)
        model.graph.node[0].input[:] = ["x", "w", "offset", "bias", "mask"]
        plain = one_node("Conv", {"x": x}, None, 19, constants, **fields)
        yield Case(
            layer.name,
            f"{'×'.join(map(str, layer.shape))} to {layer.filters}",
            model,
            inputs,
            TorchLayer(layer, *constants.values()),
            floors=[partial(runtime, plain, {"x": x}) for runtime in RUNTIMES.values()],
        )


FAMILY = Family("Deformable convolution", 2, cases)
