"""Portable kernels as C++ on the CPU, beside PoCL's compilation of the same source for the same cores."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import Work, duration, print_header, print_row, race, require

import ferrule

LIBRARIES = Path(__file__).parents[1] / "build/release/lib"
PLUGINS = [LIBRARIES / "libscale.so", LIBRARIES / "libnorms.so"]

CASES: list[tuple[str, str, dict[str, Any], list[tuple[int, ...]]]] = [
    ("Scale, 1,000 elements", "example::Scale", {}, [(1000,)]),
    ("Scale, a million", "example::Scale", {}, [(1000003,)]),
    ("Letterbox, 720p to 640×640", "Letterbox", {"height": 640, "width": 640}, [(1, 720, 1280, 3)]),
    ("Conv, 3×3, 32 channels, 28×28", "ferrule.portable::Conv", {}, [(1, 32, 28, 28), (32, 32, 3, 3)]),
    ("RMSNorm, one row of 768 (a barrier)", "norms::RmsNorm", {}, [(1, 768), (768,)]),
    ("RMSNorm, 512 rows of 4,096 (a barrier)", "norms::RmsNorm", {}, [(512, 4096), (4096,)]),
]


def prepare(device: str, name: str, fields: dict[str, Any], arrays: list[Any]) -> Work:
    op = ferrule.op(name, plugins=PLUGINS, tactic="portable", **fields)
    inputs = [ferrule.Tensor(array).to(device, copy=True) for array in arrays]
    results = op(*inputs)
    first = np.asarray((results[0] if isinstance(results, tuple) else results).to("cpu://"))

    def work() -> Any:
        op(*inputs, out=results)
        return first

    return work


def main() -> None:
    print_header("Kernel", "cpu://", "PoCL", "Ratio")
    random = np.random.default_rng(0)
    for label, name, fields, shapes in CASES:
        arrays = [random.uniform(0, 255, shape).astype("u1" if name == "Letterbox" else "f4") for shape in shapes]
        own, peer = race(
            {uri: partial(prepare, uri, name, fields, arrays) for uri in ("cpu://", "opencl://0-0")}
        ).values()
        require(np.allclose(own.result, peer.result, rtol=1e-4, atol=1e-5), label)
        print_row([label, duration(own.seconds), duration(peer.seconds), f"{peer.seconds / own.seconds:.1f}×"])
