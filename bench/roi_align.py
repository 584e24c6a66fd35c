"""RoiAlign beside ONNX Runtime, OpenVINO and torchvision."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from harness import Case, Family
from peers import one_node


class Pooling(NamedTuple):
    name: str
    shape: tuple[int, int, int, int]
    boxes: int
    sides: tuple[float, float]  # The least and the most, in the map's pixels.
    output: int
    ratio: int
    mode: str = "avg"


# A feature pyramid gives each box to the level on which it is about 14 to 28 pixels wide.
POOLINGS = [
    Pooling("Mask R-CNN boxes, P2", (1, 256, 200, 304), 600, (6, 28), 7, 2),
    Pooling("Mask R-CNN boxes, P3", (1, 256, 100, 152), 250, (14, 28), 7, 2),
    Pooling("Mask R-CNN boxes, P4", (1, 256, 50, 76), 400, (14, 28), 7, 2),
    Pooling("Mask R-CNN masks, P2", (1, 256, 200, 304), 20, (6, 28), 14, 2),
    Pooling("Mask R-CNN masks, P3", (1, 256, 100, 152), 100, (14, 28), 14, 2),
    Pooling("Detectron2, adaptive, batch of 2", (2, 256, 100, 168), 512, (14, 28), 7, 0),
    Pooling("Faster R-CNN C4, adaptive", (1, 1024, 38, 63), 100, (3, 36), 14, 0),
    Pooling("Max mode", (1, 256, 50, 76), 300, (14, 28), 7, 2, "max"),
    Pooling("Odd sizes", (3, 70, 61, 83), 157, (3, 50), 5, 3),
    Pooling("Crops of a photograph", (1, 3, 720, 1280), 16, (60, 400), 112, 0),
    Pooling("A few boxes", (1, 256, 25, 38), 5, (14, 24), 7, 2),
]


def in_torch(pooling: Pooling, x: Any, rois: Any, images: Any) -> Any:
    boxes = torch.cat([images[:, None].to(rois.dtype), rois], 1)
    return torchvision.ops.roi_align(x, boxes, pooling.output, 1, pooling.ratio, aligned=True)


def bytes_needed(pooling: Pooling, rois: Any, images: Any) -> int:
    """The cache lines in which some sample has a pixel."""
    batch, channels, height, width = pooling.shape
    is_read = np.zeros((batch, height, width), bool)

    def pixels(start: float, end: float, size: int) -> Any:
        count = pooling.output * (pooling.ratio or int(np.ceil((end - start) / pooling.output)))
        low = np.floor(start - 0.5 + (np.arange(count) + 0.5) * (end - start) / count)
        return np.clip([*low, *low + 1], 0, size - 1).astype(int)

    for (left, top, right, bottom), image in zip(rois, images, strict=True):
        is_read[image][np.ix_(pixels(top, bottom, height), pixels(left, right, width))] = True
    return len(np.unique(np.flatnonzero(is_read) // 16)) * 64 * channels


def cases() -> Iterator[Case]:
    for pooling in POOLINGS:
        random = np.random.default_rng(0)
        batch, _, height, width = pooling.shape
        least, most = np.log(pooling.sides)
        sides = np.exp(random.uniform(least, most, (pooling.boxes, 2)))
        corners = random.random(sides.shape) * ([width, height] - sides)
        rois = np.concatenate([corners, corners + sides], 1).astype(np.float32)
        images = np.sort(random.integers(0, batch, pooling.boxes))
        inputs = {"x": random.random(pooling.shape, np.float32), "rois": rois, "images": images}
        fields = {"output_height": pooling.output, "output_width": pooling.output, "sampling_ratio": pooling.ratio}
        is_average = pooling.mode == "avg"
        yield Case(
            pooling.name,
            f"{'×'.join(map(str, pooling.shape))}, {pooling.boxes} boxes to {pooling.output}×{pooling.output}",
            one_node("RoiAlign", inputs, None, 16, None, mode=pooling.mode, **fields),
            inputs,
            partial(in_torch, pooling) if is_average else None,
            # OpenVINO's max mode is mmcv's, which gives other results.
            models={} if is_average else {"OpenVINO": None},
            bytes_read=bytes_needed(pooling, rois, images),
        )


FAMILY = Family("RoiAlign", 5, cases)
