"""Other compilers, sanitizers and drivers."""

import json
import sys

import pytest
from support import BUILD, PLAIN, ROOT, TOOLS, build, model, run

import ferrule

KERNELS = sorted(path for folder in ("plugins", "examples", "tests") for path in (ROOT / folder).rglob("*.kernel"))


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda path: path.name)
def test_nvrtc_compiles_every_kernel(kernel, tmp_path):
    run("ferrule-embed", kernel, tmp_path)
    assert ".visible .entry" in (tmp_path / f"{kernel.name}.h").read_text()


def test_a_kernels_error_points_at_the_authors_file_and_line(tmp_path):
    (tmp_path / "part.h").write_bytes(b"\xef\xbb\xbf#pragma once\r\n\r\nDEVICE_FUNCTION int f() { return first; }\r\n")
    (tmp_path / "my.kernel").write_text('#include "part.h"\nKERNEL k() { second; }')
    errors = run("ferrule-embed", tmp_path / "my.kernel", tmp_path, status=1).stderr
    assert 'part.h(3): error: identifier "first"' in errors
    assert 'my.kernel(2): error: identifier "second"' in errors


@pytest.fixture(scope="module")
def built_by_clang(tmp_path_factory):
    """The C++ example by Clang with libc++, where Ferrule itself is built by GCC with libstdc++."""
    folder = tmp_path_factory.mktemp("clang")
    run("ferrule-embed", ROOT / "examples/scale/scale.kernel", folder)
    run(
        *(TOOLS / "bin/clang-22", "--driver-mode=g++", "-std=c++20", "-stdlib=libc++", "-shared", "-fPIC", "-O1"),
        *("-Wall", "-Werror", "-fvisibility=hidden", f"--sysroot={run('gcc', '-print-sysroot').stdout.strip()}"),
        f"--gcc-install-dir={run('gcc', '-print-file-name=').stdout.strip()}",
        *(
            f"-I{ROOT}/include",
            f"-I{folder}",
            f"-idirafter{sys.prefix}/include",
            f"-L{TOOLS}/lib",
            f"-Wl,-rpath,{TOOLS}/lib",
        ),
        *(ROOT / "examples/scale/scale.cpp", folder / "scale.kernel.cpp", "-o", folder / "libscale.so"),
    )
    return folder / "libscale.so"


def test_a_plugin_from_another_compiler_and_library_runs_and_throws(built_by_clang, device):
    assert b"libc++.so" in built_by_clang.read_bytes()
    graph = "(float[N] x) => (float[N] y) { t = example.Scale<factor = 3.0>(x)  y = Neg(t) }"
    assert build(graph, plugins=built_by_clang, target=device).run({"x": [1, 2]})["y"].tolist() == [-3, -6]
    with pytest.raises(ferrule.InvalidArgumentError, match="must be float32, but is int64"):
        ferrule.op("example::Scale", plugins=built_by_clang)([1])


def test_a_plugin_exports_one_symbol_and_links_nothing_of_ferrules():
    for library in PLAIN, BUILD / "lib/libscale.so", BUILD / "lib/ferrule/plugins/libferrule_ops.so":
        binutil = run("gcc", "-print-prog-name=nm").stdout.strip()
        assert run(binutil, "-D", "--defined-only", "-j", library).stdout.split() == ["ferrulePluginLibrary"]
        assert "libferrule.so" not in run("ldd", library).stdout


def test_the_registry_is_clean_under_thread_sanitizer(tmp_path):
    instrumented = ROOT / "build/tsan"
    graph = "(float[N] x) => (float[N] y) { t = c.AddBias(x)  y = zoo.Increment(t) }"
    build(graph, embed_plugins=True).save(tmp_path / "e.fer")
    done = run(instrumented / "bin/ferrule_stress_test", instrumented / "lib/tests", tmp_path / "e.fer", timeout=600)
    assert (done.stdout, done.stderr) == ("0 failures\n", "")


def test_a_cuda_engine_holds_cubins_and_survives_a_driver_that_is_older_than_its_ptx(tmp_path):
    stand_in = {"LD_LIBRARY_PATH": str(BUILD / "lib/tests/fake_cuda"), "FAKE_CUDA_REFUSE_PTX": "1"}
    (tmp_path / "m.onnx").write_bytes(model("(float[N] x) => (float[N] y) { y = c.AddBias(x) }").SerializeToString())
    run(
        "ferrule",
        "build",
        "m.onnx",
        "-o",
        "e.fer",
        "--plugin",
        PLAIN,
        "--target",
        "cuda://0",
        env=stand_in,
        cwd=tmp_path,
    )
    (kernels,) = json.loads(run("ferrule", "inspect", "--json", tmp_path / "e.fer").stdout)["targets"][0]["kernels"]
    assert {key: value for key, value in kernels.items() if not key.startswith("binary_")} == {
        "name": "plain.kernel",
        "forms": ["source", "ptx", "cubin"],
        "architecture": "sm_90",
        "oldest_driver": "CUDA 13.0",
    }
    script = f"import ferrule; print(ferrule.load('e.fer', '{PLAIN}').run({{'x': [1]}})['y'])"
    assert run(sys.executable, "-c", script, env=stand_in, cwd=tmp_path).stdout == "[2.]\n"


def test_a_missing_driver_removes_only_its_own_devices(tmp_path):
    build("(float[N] x) => (float[N] y) { y = c.AddBias(x) }", target="opencl://0-0").save(tmp_path / "e.fer")
    done = run("ferrule", "run", tmp_path / "e.fer", env={"OCL_ICD_VENDORS": str(tmp_path)}, status=1)
    assert "(no OpenCL driver offers a device)\n  this machine has cpu://" in done.stderr
