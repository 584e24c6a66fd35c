"""Portable kernels as C++ on the CPU."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, ZOO, build, run

import ferrule


def test_an_operator_with_only_a_kernel_runs_without_opencl_or_a_compiler(tmp_path):
    script = f"""import ferrule
print(ferrule.op("zoo::RowStats", plugins="{ZOO}")([[1.0, 5, 3]]), "OpenCL" in open("/proc/self/maps").read())"""
    assert run(sys.executable, "-c", script, env={"PATH": "", "CXX": ""}).stdout == "[[9. 5.]] False\n"


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_with_barriers_keep_their_shared_memory_apart_under_concurrent_callers(threads):
    stats = ferrule.op("zoo::RowStats", plugins=ZOO, threads=threads)

    def check(columns):
        x = np.random.default_rng(columns).integers(-99, 99, (70, columns)).astype("f4")
        np.testing.assert_array_equal(stats(x), np.stack([x.sum(1), x.max(1)], 1))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(check, [1, 2, 3, 1024, 33, 257, 1000, 5]))) == 8


@pytest.mark.parametrize("waits", [0, 1])
def test_every_thread_of_a_three_dimensional_launch_knows_its_place(device, waits):
    graph = f"(float[1] x) => (int32[] y) {{ y = zoo.Places<waits = {waits}>(x) }}"
    actual = build(graph, target=device).run({"x": [0]})["y"]
    z, y, x = np.indices((5 * 2, 4 * 3, 3 * 4))
    np.testing.assert_array_equal(actual, x + 100 * y + 10000 * z)


def test_halves_convert_as_numpy_does():
    stats = ferrule.op("zoo::RowStats", plugins=ZOO)
    halves = np.arange(65536, dtype=np.uint16).view("f2")
    pairs = np.stack([halves, np.random.default_rng(0).permutation(halves)], 1)
    with np.errstate(all="ignore"):
        pairs = np.concatenate([pairs, np.stack([halves, halves * np.float16(2**-11)], 1)])
        np.testing.assert_array_equal(stats(pairs)[:, 0], pairs.astype("f4").sum(1).astype("f2"))


def test_a_barrier_is_found_through_functions_and_macros_but_not_in_comments(tmp_path):
    (tmp_path / "my.kernel").write_text("""
        #define WAIT() \\
            inner()
        struct Pair { int a; };
        DEVICE_FUNCTION void inner();
        DEVICE_FUNCTION void inner() { syncBlock(); }
        /* KERNEL commented() { syncBlock(); } */
        KERNEL plain(GLOBAL int* y) { y[0] = '}'; }  // syncBlock();
        #ifdef __CUDACC__
        KERNEL cudaOnly(GLOBAL int* y) {
        #else
        KERNEL elsewhere(GLOBAL int* y) {
        #endif
        }
        KERNEL
        indirect() { WAIT(); }""")
    run("ferrule-embed", "my.kernel", ".", cwd=tmp_path)
    found = dict(re.findall(r"<source::(\w+), (\w+)>", (tmp_path / "my.kernel.cpp").read_text()))
    assert found == {"plain": "false", "cudaOnly": "false", "elsewhere": "false", "indirect": "true"}
    run("g++", "-fsyntax-only", f"-I{ROOT}/include", tmp_path / "my.kernel.cpp")
