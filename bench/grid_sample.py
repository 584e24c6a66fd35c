"""GridSample beside ONNX Runtime, OpenVINO, PyTorch and OpenCV's remap."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from harness import Case, Family
from peers import one_node
from timing import THREADS, Work


class Warp(NamedTuple):
    name: str
    x: tuple[int, ...]
    points: tuple[int, ...]
    grid: str = "flow"
    mode: str = "linear"
    padding: str = "zeros"
    align_corners: int = 0


WARPS = [
    Warp("Optical flow, a frame", (1, 3, 540, 960), (540, 960), padding="border", align_corners=1),
    Warp("Optical flow, 1080p", (1, 3, 1080, 1920), (1080, 1920), padding="border", align_corners=1),
    Warp("A rough flow", (1, 3, 480, 640), (480, 640), "rough"),
    Warp("A rough flow, 1080p", (1, 3, 1080, 1920), (1080, 1920), "rough"),
    Warp("PWC-Net's features", (1, 64, 56, 128), (56, 128)),
    Warp("Odd sizes", (1, 70, 91, 123), (91, 123)),
    Warp("RAFT's correlation", (7040, 1, 27, 64), (9, 9), "window", align_corners=1),
    Warp("RT-DETR's decoder", (8, 32, 80, 80), (300, 4), "scattered"),
    Warp("Deformable DETR's encoder", (8, 32, 50, 67), (4700, 4), "scattered"),
    Warp("Spatial transformer", (16, 3, 224, 224), (97, 101), "turn", padding="reflection"),
    Warp("Text rectification", (1, 1, 32, 100), (32, 100), padding="border", align_corners=1),
    Warp("Labels, nearest", (4, 1, 512, 512), (512, 512), "turn", "nearest"),
    Warp("Features, nearest", (1, 48, 100, 100), (100, 100), mode="nearest"),
    Warp("A frame, cubic", (1, 3, 480, 640), (480, 640), mode="cubic"),
    Warp("VoxelMorph", (1, 1, 80, 96, 112), (80, 96, 112), align_corners=1),
    Warp("LivePortrait's features", (1, 32, 16, 64, 64), (16, 64, 64)),
]


def make_grid(warp: Warp, random: np.random.Generator) -> Any:
    """A smooth flow of a few percent, a turn by up to 30 degrees, a window of pixels, or points anywhere.

    In a rough flow, neighbours are scattered by about 10 pixels.
    """
    batch, axes = warp.x[0], len(warp.points)
    if warp.grid == "scattered":
        return random.uniform(-1.05, 1.05, (batch, *warp.points, axes))
    lines = (np.linspace(-1, 1, size) for size in warp.points)
    identity = np.stack(np.meshgrid(*lines, indexing="ij")[::-1], -1)
    if warp.grid == "window":
        return random.uniform(-1, 1, (batch, 1, 1, 2)) + identity * 8 / np.array(warp.x[:1:-1])
    if warp.grid == "rough":
        return identity + random.normal(0, 20, (batch, *identity.shape)) / np.array(warp.x[:1:-1])
    if warp.grid == "turn":
        turns = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in random.uniform(-0.52, 0.52, batch)]
        return np.stack([identity @ turn for turn in turns])
    waves = [np.sin(identity @ random.normal(0, 3, (axes, axes)) + random.random(axes)) for _ in range(batch)]
    return identity + 0.04 * np.stack(waves) + random.normal(0, 5e-4, (batch, *identity.shape))


def in_torch(warp: Warp, x: Any, grid: Any) -> Any:
    mode = warp.mode if warp.mode == "nearest" else f"bi{warp.mode}"
    return torch.nn.functional.grid_sample(x, grid, mode, warp.padding, bool(warp.align_corners))


def in_opencv(warp: Warp, x: Any, grid: Any, threads: int) -> Work:
    """The grid is turned into pixels, and each plane is remapped into a buffer that is used again."""
    cv2.setNumThreads(threads)
    size = np.array(x.shape[:1:-1])
    to_pixels = np.column_stack([np.diag((size - warp.align_corners) / 2), (size - 1) / 2]).astype(np.float32)
    mode = {"linear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST, "cubic": cv2.INTER_CUBIC}[warp.mode]
    border = {"zeros": cv2.BORDER_CONSTANT, "border": cv2.BORDER_REPLICATE, "reflection": cv2.BORDER_REFLECT}
    places = np.empty_like(grid[0])
    y = np.empty((*x.shape[:2], *warp.points), np.float32)
    no_map: Any = None

    def work() -> Any:
        for image, points, results in zip(x, grid, y, strict=True):
            cv2.transform(points, to_pixels, places)
            for plane, result in zip(image, results, strict=True):
                cv2.remap(plane, places, no_map, mode, result, border[warp.padding])
        return y

    return work


def agrees(ours: Any, theirs: Any) -> bool:
    """The nearest pixel of a point that is midway between two depends on the rounding of its coordinate."""
    return bool(np.mean(np.abs(ours - theirs) > 2e-3) < 2e-4)


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for warp in WARPS:
        x, grid = random.random(warp.x, np.float32), make_grid(warp, random).astype(np.float32)
        inputs = {"x": x, "grid": grid}
        is_flat = len(warp.points) == 2
        mode = f"bi{warp.mode}" if is_flat and warp.mode != "nearest" else warp.mode
        fields: Any = {"mode": mode, "padding_mode": warp.padding, "align_corners": warp.align_corners}
        yield Case(
            warp.name,
            f"{'×'.join(map(str, warp.x))} at {'×'.join(map(str, warp.points))}",
            one_node("GridSample", inputs, opset=16 if is_flat else 20, **fields),
            inputs,
            torch=partial(in_torch, warp),
            models={} if is_flat else {"OpenVINO": None},
            others={"OpenCV": [partial(in_opencv, warp, x, grid, n) for n in {1, THREADS}]} if is_flat else {},
            agrees=agrees,
            bytes_read=grid.nbytes + min(x.nbytes, 4 * grid.nbytes // grid.shape[-1] * warp.x[1]),
        )


FAMILY = Family("Grid sample", 2, cases)
