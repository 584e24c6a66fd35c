"""What Ferrule adds to a lookup, a call and a run, beside tvm-ffi and ONNX Runtime."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import tvm_ffi
from loading import LIBRARIES, SCALE, chains, light_options
from timing import Work, cpu_race, duration, print_header, print_row, require
from tvm_ffi import libinfo

import ferrule

TINY = LIBRARIES / "libtiny.so"
CALLS = range(500)
FURTHER_NODES = 100


def compile_peer(folder: str) -> str:
    library, runtime = f"{folder}/libtvm_peer.so", libinfo.find_libtvm_ffi()
    includes = [f"-I{path}" for path in (libinfo.find_include_path(), libinfo.find_dlpack_include_path())]
    source = Path(__file__).with_name("tvm_peer.cpp")
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", f"-Wl,-rpath,{os.path.dirname(runtime)}"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *includes, source, runtime, "-o", library], check=True)
    return library


def each_call(contenders: Mapping[str, Work], expected: object) -> dict[str, float]:
    """The seconds for one of a contender's CALLS, with the loop round it."""
    for name, work in contenders.items():
        require(work().tolist() == expected, name)
    return {name: seconds / len(CALLS) for name, seconds in zip(contenders, cpu_race(contenders.values()), strict=True)}


def nanoseconds(seconds: float) -> str:
    return f"{seconds * 1e9:.0f} ns" if seconds < 1e-6 else duration(seconds)


def our_calls(wrap: Callable[[Any], Any]) -> Work:
    op = ferrule.op("bench::AddFirst", plugins=TINY)
    a, b, c = (wrap(np.array([value], np.float32)) for value in (1, 2, 0))

    def work() -> Any:
        for _ in CALLS:
            op(a, b, out=c)
        return c

    return work


def tvm_calls(wrap: Callable[[Any], Any], peer: str, releases_gil: bool) -> Work:
    function = tvm_ffi.load_module(peer).get_function("add_first")
    function.release_gil = releases_gil
    a, b, c = (wrap(np.array([value], np.float32)) for value in (1, 2, 0))

    def work() -> Any:
        for _ in CALLS:
            function(a, b, c)
        return c

    return work


def calls(peer: str) -> None:
    print_header("A call from Python", "Ferrule", "tvm-ffi", "tvm-ffi, holding the GIL", "Ratio")
    kinds: dict[str, Callable[[Any], Any]] = {"NumPy arrays": np.asarray, "torch tensors": torch.from_numpy}
    for kind, wrap in kinds.items():
        contenders = {
            "Ferrule": our_calls(wrap),
            "tvm-ffi": tvm_calls(wrap, peer, True),
            "tvm-ffi, holding the GIL": tvm_calls(wrap, peer, False),
        }
        ours, *theirs = each_call(contenders, [3]).values()
        print_row([f"Three {kind}", *map(nanoseconds, (ours, *theirs)), f"{min(theirs) / ours:.1f}"])


def our_runs(nodes: int) -> Work:
    run = ferrule.build(chains("same fields", nodes)[0], plugins=SCALE).run
    inputs = {"x": np.ones(4, np.float32)}

    def work() -> Any:
        for _ in CALLS:
            outputs = run(inputs)
        return outputs["y"]

    return work


def onnxruntime_runs(nodes: int) -> Work:
    run = onnxruntime.InferenceSession(chains("same fields", nodes)[1].SerializeToString(), light_options()).run
    names, inputs = ["y"], {"x": np.ones(4, np.float32)}

    def work() -> Any:
        for _ in CALLS:
            outputs = run(names, inputs)
        return outputs[0]

    return work


def runs() -> None:
    print_header("A run from Python", "`engine.run`", "ONNX Runtime's `session.run`", "Ratio")
    short, long = (
        each_call({"Ferrule": our_runs(nodes), "ONNX Runtime": onnxruntime_runs(nodes)}, [-1] * 4)
        for nodes in (1, 1 + FURTHER_NODES)
    )
    further = {name: (long[name] - short[name]) / FURTHER_NODES for name in short}
    for title, times in {"One node on four floats": short, "Each further node": further}.items():
        print_row([title, *map(nanoseconds, times.values()), f"{times['ONNX Runtime'] / times['Ferrule']:.1f}"])


def without_a_gpu() -> dict[str, str]:
    """Where NVIDIA's driver is absent, the environment of a stand-in for it that does nothing."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"LD_LIBRARY_PATH": str(LIBRARIES / "tests/fake_cuda"), "FAKE_CUDA_IDLE": "1"}
    return {}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        peer = compile_peer(folder)
        environment = os.environ | without_a_gpu()
        subprocess.run(["ferrule-bench-overheads", peer], env=environment, check=True)
        print(flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name("launches.py")], env=environment, check=True)
        print()
        calls(peer)
    print()
    runs()
