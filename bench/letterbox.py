"""Letterbox beside OpenCV, from Python."""

from functools import partial
from typing import Any

import numpy as np
from peers import opencv_letterbox
from timing import THREADS, Work, duration, print_header, print_row, race, require

import ferrule

CASES = [
    ((1080, 1920), (640, 640), "packed"),
    ((2160, 3840), (640, 640), "packed"),
    ((720, 1280), (640, 640), "packed"),
    ((480, 640), (640, 640), "packed"),
    ((1013, 1517), (608, 608), "packed"),
    ((3000, 4000), (1280, 1280), "packed"),
    ((512, 512), (240, 320), "packed"),
    ((375, 500), (800, 1333), "packed"),
    ((97, 131), (64, 64), "packed"),
    ((1080, 1920), (640, 640), "nv12"),
    ((720, 1280), (416, 416), "nv12"),
]


def ours(image: Any, size: tuple[int, int], layout: str) -> Work:
    letterbox = ferrule.op("Letterbox", height=size[0], width=size[1], format=layout)
    batch = image[None]
    return lambda: letterbox(batch)[0]


def opencv(image: Any, source: tuple[int, int], size: tuple[int, int], layout: str, threads: int) -> Work:
    return partial(opencv_letterbox(source, size, 0, 1 / 255, threads, layout == "nv12"), image)


def main() -> None:
    print_header("Image", "To", "Ferrule", "OpenCV", "Ratio")
    random = np.random.default_rng(0)
    for source, size, layout in CASES:
        shape = (source[0] * 3 // 2, source[1]) if layout == "nv12" else (*source, 3)
        image = random.integers(16, 236, shape, np.uint8)
        peers = {f"{n} threads": partial(opencv, image, source, size, layout, n) for n in {1, THREADS}}
        timings = race({"ours": partial(ours, image, size, layout), **peers})
        own = timings.pop("ours")
        peer = min(timings.values(), key=lambda timing: timing.seconds)
        # OpenCV rounds to bytes after the conversion from NV12, and again after the resize.
        require(np.abs(own.result - peer.result).max() * 255 <= (1.5 if layout == "nv12" else 1), f"{source} to {size}")
        name = f"{source[1]}×{source[0]}{' NV12' if layout == 'nv12' else ''}"
        ratio = f"{peer.seconds / own.seconds:.1f}×"
        print_row([name, f"{size[1]}×{size[0]}", duration(own.seconds), duration(peer.seconds), ratio])
