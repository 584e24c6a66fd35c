"""Memory, descriptors, mappings and threads stay flat. Each test is a process of its own, which runs this file."""

import ctypes
import gc
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support import PLAIN, ZOO, build, model, run

import ferrule

OWN = "t = c.AddBias(x)  u = zoo.Increment(t)  y = zoo.Positives(u)"
GRAPHS = {"own": OWN, "delegated": OWN.replace("(t)", "(a)").replace("  u", "  a = Abs(t)  u")}


def usage():
    class Heap(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "abcd"] + [("mapped", ctypes.c_size_t)]
        _fields_ += [(name, ctypes.c_size_t) for name in ("f", "g", "used", "i", "j")]

    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Heap
    return {
        "heap": mallinfo2().used + mallinfo2().mapped,
        "resident": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
    }


def measure(job, graph, device, count):
    """Prints what `count` rounds add, after a tenth as many."""
    proto = model(f"(float[A, B] x) => (float[K] y) {{ {GRAPHS[graph]} }}")
    engine = build(proto, target=device, embed_plugins=True)
    file, data = bytes(engine), np.ones(64 * 64, "f4")
    shapes = iter(np.random.default_rng(0).integers(1, 65, (2 * count, 2), np.uint8))

    def run_once(engine, shape=None):
        rows, columns = map(int, shape or next(shapes))
        y = engine.run({"x": data[: rows * columns].reshape(rows, columns)})["y"]
        assert (y.size, y[-1]) == (rows * columns, 3)

    def load_once(index):
        options = {"allow_code": True} if index % 2 else {"plugins": [PLAIN, ZOO]}
        run_once(ferrule.load(file, **options))

    run_once(engine, (64, 64))
    engine = engine if job == "runs" else None  # Otherwise it would keep the libraries mapped.
    step = load_once if engine is None else lambda _: run_once(engine)
    marks = []
    for rounds in count // 10, count:
        for index in range(rounds):
            step(index)
        marks.append(usage())
    print(json.dumps({key: marks[1][key] - marks[0][key] for key in marks[0]}))


@pytest.mark.parametrize(
    ("job", "graph", "device", "count"),
    [
        ("runs", "own", "cpu://", 50000),
        ("loads", "own", "cpu://", 500),
        *(
            pytest.param(job, graph, device, count, marks=pytest.mark.long)
            for job, count in [("runs", 1000000), ("loads", 10000)]
            for graph, device in [("own", "cpu://"), ("delegated", "cpu://"), ("own", "opencl://0-0")]
        ),
    ],
)
def test_usage_stays_flat(job, graph, device, count):
    growth = json.loads(run(sys.executable, __file__, job, graph, device, count).stdout)
    # The least that can leak in a round is a block of 32 bytes. The allocator's caches account for some kilobytes.
    assert growth["heap"] < 16 * count + 2**17
    assert growth["resident"] < 2**22
    assert growth["mappings"] < 8
    assert (growth["descriptors"], growth["threads"]) == (0, 0)


if __name__ == "__main__":
    measure(*sys.argv[1:4], int(sys.argv[4]))
