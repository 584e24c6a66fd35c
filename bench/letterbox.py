"""Letterbox beside OpenCV and PyTorch, and beside the standard nodes that do the same in ONNX Runtime and OpenVINO."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from harness import Case, Family
from peers import RUNTIMES, one_node, opencv_letterbox, placement
from timing import THREADS, Work

type Size = tuple[int, int]

FRAMES = [
    ("YOLO, 1080p", (1080, 1920), (640, 640), "packed"),
    ("YOLO, 4K", (2160, 3840), (640, 640), "packed"),
    ("YOLO, 720p", (720, 1280), (640, 640), "packed"),
    ("YOLO, a COCO photograph", (480, 640), (640, 640), "packed"),
    ("YOLO, a KITTI frame", (375, 1242), (640, 640), "packed"),
    ("Odd sizes", (1013, 1517), (608, 608), "packed"),
    ("A phone's photograph", (3000, 4000), (1280, 1280), "packed"),
    ("UltraFace", (512, 512), (240, 320), "packed"),
    ("Mask R-CNN, enlarging", (375, 500), (800, 1333), "packed"),
    ("A crop for a classifier", (333, 251), (224, 224), "packed"),
    ("Tiny", (97, 131), (64, 64), "packed"),
    ("NV12, 1080p", (1080, 1920), (640, 640), "nv12"),
    ("NV12, 720p", (720, 1280), (416, 416), "nv12"),
]


def in_opencv(image: Any, source: Size, size: Size, layout: str, threads: int) -> Work:
    return partial(opencv_letterbox(source, size, 0, 1 / 255, threads, layout == "nv12"), image)


def in_torch(source: Size, size: Size, image: Any) -> Any:
    """On the CPU it resizes the bytes, channels last, which is its quickest way. On a GPU it resizes only floats."""
    _, height, width, top, left = placement(source, size)
    planes = image.permute(0, 3, 1, 2)
    planes = torch.nn.functional.interpolate(
        planes.float() if image.is_cuda else planes, (height, width), mode="bilinear"
    )
    result = torch.full((1, 3, *size), 114 / 255, device=image.device)
    result[:, :, top : top + height, left : left + width].copy_(planes).mul_(1 / 255)
    return result


def standard_nodes(source: Size, size: Size, runtime: str) -> onnx.ModelProto:
    """ONNX Runtime is quickest at resizing with the channels last, and OpenVINO with them first."""
    _, height, width, top, left = placement(source, size)
    pads = f"0, 0, {top}, {left}, 0, 0, {size[0] - height - top}, {size[1] - width - left}"
    resize, turn = 'Resize<mode = "linear">({}, , , sizes)', "Transpose<perm = [0, 3, 1, 2]>({})"
    first, second, sizes = (
        (turn, resize, f"1, 3, {height}, {width}")
        if runtime == "OpenVINO"
        else (resize, turn, f"1, {height}, {width}, 3")
    )
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        letterbox (uint8[1, {source[0]}, {source[1]}, 3] image) => (float[1, 3, {size[0]}, {size[1]}] planes)
        <int64[4] sizes = {{{sizes}}}, int64[8] pads = {{{pads}}}, uint8 grey = {{114}}, float scale = {{{1 / 255}}}>
        {{
            halfway = {first.format("image")}
            resized = {second.format("halfway")}
            padded = Pad(resized, pads, grey)
            wide = Cast<to = 1>(padded)
            planes = Mul(wide, scale)
        }}""")


def bytes_needed(source: Size, size: Size, layout: str) -> int:
    """The rows in which some sample has a weight."""
    height = placement(source, size)[1]
    at = np.clip((np.arange(height) + 0.5) * source[0] / height - 0.5, 0, source[0] - 1)
    rows = np.union1d(np.floor(at), np.ceil(at))
    return source[1] * (len(rows) + len(np.unique(rows // 2)) if layout == "nv12" else 3 * len(rows))


def agrees(ours: Any, theirs: Any) -> bool:
    """The peers round to bytes once or twice, and some round down."""
    return bool(np.abs(ours - theirs).max() * 255 <= 2)


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for name, source, size, layout in FRAMES:
        is_packed = layout == "packed"
        image = random.integers(16, 236, (*source, 3) if is_packed else (source[0] * 3 // 2, source[1]), np.uint8)
        inputs = {"image": image[None]}
        yield Case(
            name,
            f"{source[1]}×{source[0]} to {size[1]}×{size[0]}",
            one_node("ferrule::Letterbox", inputs, height=size[0], width=size[1], format=layout),
            inputs,
            torch=partial(in_torch, source, size) if is_packed else None,
            models={runtime: standard_nodes(source, size, runtime) if is_packed else None for runtime in RUNTIMES},
            others={"OpenCV": [partial(in_opencv, image, source, size, layout, threads) for threads in {1, THREADS}]},
            agrees=agrees,
            bytes_read=bytes_needed(source, size, layout),
        )


FAMILY = Family("Letterbox", 3, cases)
