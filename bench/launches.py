"""The time that Python takes to enqueue a CUDA launch, beside Triton and CuPy. overheads.py starts this script."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import duration, print_header, print_row, require

import ferrule

TINY = Path(__file__).parents[1] / "build/release/lib/libtiny.so"
LAUNCHES = range(200)
ROUNDS = 200


def time_launches(launch: Callable[[], object], synchronize: Callable[[], object]) -> float:
    """The device is waited for between batches, off the clock."""
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in LAUNCHES:
            launch()
        times.append((time.perf_counter() - start) / len(LAUNCHES))
        synchronize()
    return statistics.median(times)


def on_a_gpu(op: Callable[..., object]) -> None:
    import cupy
    import torch
    import triton
    import triton.language as tl

    def add_first(a, b, c):  # type: ignore[no-untyped-def]
        tl.store(c, tl.load(a) + tl.load(b))

    a, b, c = (torch.tensor([value], device="cuda") for value in (1.0, 2.0, 0.0))
    in_triton = triton.jit(add_first)[(1,)]
    source = 'extern "C" __global__ void add(const float* a, const float* b, float* c) { *c = *a + *b; }'
    in_cupy, arrays = cupy.RawKernel(source, "add"), tuple(cupy.from_dlpack(each) for each in (a, b, c))
    stream = torch.cuda.current_stream().cuda_stream
    launches: dict[str, Callable[[], object]] = {
        "Ferrule": lambda: op(a, b, out=c, stream=stream),
        "Triton": lambda: in_triton(a, b, c),
        "CuPy": lambda: in_cupy((1,), (1,), arrays),
    }
    for name, launch in launches.items():
        c.zero_()
        seconds = time_launches(launch, torch.cuda.synchronize)
        require(c.item() == 3, name)
        print_row([name, duration(seconds)])


def on_the_stand_in(op: Callable[..., object]) -> None:
    """PyTorch cannot use that driver, so tvm-ffi's tensors stand for another library's."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    import tvm_ffi

    def row(name: str, a: Any, b: Any, c: Any) -> None:
        print_row([name, duration(time_launches(lambda: op(a, b, out=c, stream=0), lambda: None))])

    tensors = [ferrule.Tensor(np.ones(1, np.float32)).to("cuda://0", copy=True) for _ in range(3)]
    row("Ferrule, on tensors that have only `__dlpack__`", *map(tvm_ffi.from_dlpack, tensors))
    row("Ferrule, on its own tensors", *tensors)


if __name__ == "__main__":
    print_header(f"A launch from Python on {ferrule.devices()['cuda://0']}", "Time")
    (on_the_stand_in if "FAKE_CUDA_IDLE" in os.environ else on_a_gpu)(ferrule.op("bench::AddFirst", plugins=TINY))
