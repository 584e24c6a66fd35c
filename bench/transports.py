"""What sharing a buffer, handing a frame to another process, and a launch from Python cost."""

import multiprocessing
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import Work, duration, print_header, print_row, race, require

import ferrule
from ferrule import transport

ROOT = Path(__file__).parents[1]
SIZES = {"4 KiB": 1 << 12, "1 MiB": 1 << 20, "256 MiB": 1 << 28}
FRAME = 2160, 3840, 3
PAGE = 4096
LAUNCHES = 1000


def sharing(source: str, target: str, size: int) -> Work:
    tensor = ferrule.Tensor.empty((size,), "uint8", source)
    tensor.copy_from(np.ones(size, np.uint8))
    return lambda: tensor.to(target, copy=False).device


def time_sharing() -> None:
    # The drivers are opened in the contenders alone, since they would not survive the fork.
    (uris,) = race({"list": lambda: lambda: [each.uri for each in transport.get_all_transports()]}).values()
    devices = [uri for uri in uris.result if uri not in ("cpu://", "shm://")]
    print_header("Sharing", *SIZES)
    for source, target in [("shm://", "cpu://"), *((host, uri) for uri in devices for host in ("cpu://", "shm://"))]:
        timings = race({name: partial(sharing, source, target, size) for name, size in SIZES.items()})
        print_row([f"{source} to {target}", *(duration(timing.seconds) for timing in timings.values())])


def frame_seconds(send: Callable[[], object], receive: Callable[[], Any]) -> float:
    answers, answering = socket.socketpair()
    runs = 15
    if (child := os.fork()) == 0:
        for _ in range(runs):
            answering.send(bytes([np.asarray(receive()).reshape(-1)[::PAGE].min()]))
        os._exit(0)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        send()
        require(answers.recv(1) == b"\x07", "a frame")
        times.append(time.perf_counter() - start)
    os.waitpid(child, 0)
    return statistics.median(times)


def time_frames() -> None:
    frame = np.full(FRAME, 7, np.uint8)
    shared = ferrule.Tensor(frame).to("shm://")
    near, far = socket.socketpair()
    queues: list[Any] = [multiprocessing.get_context("fork").Queue() for _ in range(2)]
    by_socket = frame_seconds(partial(transport.send, near, shared), partial(transport.receive, far))
    by_queue = frame_seconds(partial(queues[0].put, shared), queues[0].get)
    peer = frame_seconds(partial(queues[1].put, frame), queues[1].get)
    print_header("A 4K frame to another process", "Time", "Ratio")
    print_row(["A NumPy array through `multiprocessing.Queue`", duration(peer), ""])
    print_row(["A tensor on `shm://` through the same", duration(by_queue), f"{peer / by_queue:.0f}×"])
    print_row(["A tensor on `shm://` through a socket", duration(by_socket), f"{peer / by_socket:.0f}×"])


def host_seconds(launch: Callable[[], object], finish: Callable[[], Any]) -> Work:
    """Gives, as its result, the best time of a launch so far, and what the kernel wrote."""
    best = [1.0]

    def batch() -> Any:
        for _ in range(40):
            start = time.perf_counter()
            for _ in range(LAUNCHES):
                launch()
            best[0] = min(best[0], (time.perf_counter() - start) / LAUNCHES)
            values = finish()
        return best[0], values

    return batch


def our_launch() -> Work:
    scale = ferrule.op("example::Scale", plugins=ROOT / "build/release/lib/libscale.so", factor=3.0)
    x, y = (ferrule.Tensor(np.ones(256, np.float32)).to("opencl://0-0", copy=True) for _ in range(2))
    stream = ferrule.Stream("opencl://0-0")
    return host_seconds(lambda: scale(x, out=y, stream=stream), y.numpy)


def pyopencl_launch(by_call: bool) -> Work:
    os.environ["OCL_ICD_VENDORS"] = str(Path(sys.base_prefix) / "etc/OpenCL/vendors")
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    source = "".join((ROOT / name).read_text() for name in ("include/ferrule/kernel.h", "examples/scale/scale.kernel"))
    kernel = cl.Kernel(cl.Program(context, source).build("-w"), "scale")
    kernel.set_scalar_arg_dtypes([None, None, np.float32, np.int64])
    values = np.ones(256, np.float32)
    x, y = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values) for _ in range(2))

    def in_two_steps() -> object:
        kernel.set_args(x, y, 3.0, 256)
        return cl.enqueue_nd_range_kernel(queue, kernel, (256,), (256,))

    def finish() -> Any:
        cl.enqueue_copy(queue, values, y)
        return values

    return host_seconds((lambda: kernel(queue, (256,), (256,), x, y, 3.0, 256)) if by_call else in_two_steps, finish)


def time_launches() -> None:
    contenders: dict[str, Callable[[], Work]] = {
        "ours": our_launch,
        "call": partial(pyopencl_launch, True),
        "steps": partial(pyopencl_launch, False),
    }
    (own, *peers) = (timing.result for timing in race(contenders, rounds=0).values())
    require(all(np.array_equal(own[1], values) for _, values in peers), "a launch")
    peer = min(seconds for seconds, _ in peers)
    print_header("An OpenCL launch from Python", "Ferrule", "PyOpenCL", "Ratio")
    print_row(["Host time", duration(own[0]), duration(peer), f"{peer / own[0]:.1f}×"])


def main() -> None:
    for part in time_sharing, time_launches, time_frames:
        part()
        print()
