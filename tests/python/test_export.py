"""Engines as freestanding sources, on a Cortex-M4, on AArch64 and here."""

import ctypes
import json
import sys

import numpy as np
import onnx
import pytest
from support import PLAIN, ROOT, ZOO, build, by_onnxruntime, floats, model, program, run, with_right_checksum

import ferrule

EXAMPLE = ROOT / "examples/cortex-m"
CORTEX_M4 = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    run(sys.executable, EXAMPLE / "digits.py", folder)
    image = np.fromfile(folder / "input.bin", "f4").reshape(1, 1, 28, 28)
    (expected,) = by_onnxruntime(onnx.load(folder / "digits.onnx"), {"image": image})
    assert 0.15 < expected.max() < 0.95
    return folder, expected.ravel()


def export(engine, folder, **options):
    engine.save(folder / "e.fer")
    return ferrule.export(folder / "e.fer", folder / "out", plugins=[PLAIN, ZOO], **options)


def compiled(engine, folder):
    """The exported `model_run`, as a function of arrays."""
    report = export(engine, folder)
    sources = [name for name in report["files"] if name.endswith((".c", ".cpp"))]
    run(
        "gcc",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-shared",
        "-fPIC",
        *sources,
        "-lm",
        "-o",
        "m.so",
        cwd=folder / "out",
    )
    function = ctypes.CDLL(str(folder / "out/m.so")).model_run
    return lambda *arrays: function(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


def test_a_cnn_runs_on_a_cortex_m4_without_malloc_and_agrees_with_onnxruntime(digits):
    folder, expected = digits
    run("ferrule", "build", "digits.onnx", "-o", "m4.fer", "--target", "arm/cortex-m4", cwd=folder)
    gcc = program("arm-none-eabi-gcc")
    report = json.loads(run("ferrule", "export", "m4.fer", "-o", "m4", "--json", cwd=folder).stdout)
    run(program("make"), "-C", folder / "m4", "-f", "model.mk")
    link = "-nostartfiles", "-T", EXAMPLE / "board.ld", "-Wl,--gc-sections", "-Lm4", "-lmodel", "-lm", "-o", "m4.elf"
    run(gcc, *CORTEX_M4, "-O2", "-ffreestanding", "-Im4", EXAMPLE / "board.c", *link, cwd=folder)
    board = "-M", "mps2-an386", "-nographic", "-semihosting", "-kernel", "m4.elf"
    run(program("qemu-system-arm"), *board, cwd=folder, timeout=60, input="")
    np.testing.assert_allclose(np.fromfile(folder / "output.bin", "f4"), expected, rtol=1e-4)

    symbols = run("arm-none-eabi-nm", folder / "m4.elf").stdout
    assert "model_run" in symbols
    assert not any(name in symbols for name in ("malloc", "sbrk", "__cxa", "_Znw"))
    text, data, bss = map(int, run("arm-none-eabi-size", folder / "m4.elf").stdout.split()[6:9])
    assert 0 <= text + data - report["flash_bytes"] < 1024, "the rest is the board's code"
    assert abs(data + bss - report["ram_bytes"]) < 64
    assert report["arena_bytes"] == 3 * 8 * 14 * 14 * 4, "the skip connection, and two tensors that take turns"


def test_a_cnn_exported_for_an_aarch64_tag_runs_under_qemu(digits, tmp_path):
    folder, expected = digits
    export(ferrule.build(folder / "digits.onnx", {"tag": "aws/graviton3", "freestanding": True}), tmp_path, name="net")
    assert "-mcpu=neoverse-v1" in (tmp_path / "out/net.mk").read_text()
    (tmp_path / "main.c").write_text("""#include <stdio.h>\n#include "out/net.h"
        float x[NET_INPUT0_COUNT], y[NET_OUTPUT0_COUNT];
        int main(void) {
          return !fread(x, sizeof x, 1, stdin) || net_run(x, y) || !fwrite(y, sizeof y, 1, fopen("y", "w"));
        }""")
    gcc = program("aarch64-linux-gnu-gcc")
    run(program("make"), "-C", tmp_path / "out", "-f", "net.mk")
    run(gcc, "-static", "main.c", "-Lout", "-lnet", "-lm", cwd=tmp_path)
    with open(folder / "input.bin") as image:
        run(program("qemu-aarch64"), "a.out", stdin=image, cwd=tmp_path)
    np.testing.assert_allclose(np.fromfile(tmp_path / "y", "f4"), expected, rtol=1e-4)


@pytest.mark.parametrize("flags", [CORTEX_M4, ("-mcpu=cortex-m0", "-mthumb")])
def test_the_function_registry_is_small_and_needs_no_library(flags, tmp_path):
    source = tmp_path / "all.c"
    source.write_text(f"""#include "{ROOT}/src/micro/func_registry.c"\n#include <ferrule/func_index.h>
        typedef void (*Any)(void);
        const Any kept[] = {{(Any)ferruleFuncIndexCreate, (Any)ferruleFuncIndexLookup}};\n""")
    options = "-Os", "-ffreestanding", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"
    run(program("arm-none-eabi-gcc"), *flags, *options, "-c", source, cwd=tmp_path)
    assert int(run("arm-none-eabi-size", tmp_path / "all.o").stdout.split()[6]) < 1500
    needed = set(run("arm-none-eabi-nm", "-uj", tmp_path / "all.o").stdout.split())
    assert {name for name in needed if not name.startswith("__")} <= ({"memcpy"} if "m0" in flags[0] else set())


def test_inputs_stay_unchanged_and_any_tensor_can_be_an_output(tmp_path):
    graph = """(float[3] x) => (float[3] y, float[3] x, float[2] w, float[3] y, float[3] z) {
        y = Relu(x)  t = c.AddBias<bias = 0.1>(y)  z = Clip(t, "", most) }"""
    function = compiled(build(model(graph, w=floats(7, 8), most=np.float32(2.5)), target="c"), tmp_path)
    x, outputs = floats(-1, 2, 3), [np.empty(size, "f4") for size in (3, 3, 2, 3, 3)]
    assert function(x, *outputs) == 0
    expected = [[0, 2, 3], [-1, 2, 3], [7, 8], [0, 2, 3], floats(0.1, 2.1, 2.5).tolist()]
    assert [each.tolist() for each in outputs] == expected
    assert x.tolist() == [-1, 2, 3]


def test_a_kernels_fault_is_the_result_of_the_run(tmp_path):
    function = compiled(build("(float[3] x, int64[1] i) => (float[1] y) { y = zoo.Take(x, i) }", target="c"), tmp_path)
    y = floats(0)
    assert [function(floats(4, 5, 6), np.array([index]), y) for index in (3, 1)] == [1, 0]
    assert y == 5
    assert ' *   1: node "y" (zoo::Take): index {} is out of range' in (tmp_path / "out/model.h").read_text()


def test_letterbox_exports_with_its_strides_and_floats(tmp_path):
    graph = "(uint8[1, 5, 7, 3] x) => (float[] y, float[] p) { y, p = ferrule.Letterbox<height = 4, width = 4>(x) }"
    image = np.random.default_rng(0).integers(0, 256, (1, 5, 7, 3), np.uint8)
    planes, placement = np.empty((1, 3, 4, 4), "f4"), np.empty((1, 3), "f4")
    assert compiled(build(graph, target="c"), tmp_path)(image, planes, placement) == 0
    np.testing.assert_allclose(planes, build(graph).run({"x": image})["y"], atol=1e-6)


def test_a_name_from_the_model_does_not_become_code(tmp_path):
    name = "x */\n#error it is code\n/* \\\n??/"
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[0].name = name
    y = floats(9, 9)
    assert compiled(build(proto, target="c"), tmp_path)(floats(-1, 1), y) == 0
    assert y.tolist() == [0, 1]
    with pytest.raises(ferrule.InvalidArgumentError, match="the name must be a letter"):
        ferrule.export(tmp_path / "e.fer", tmp_path / "other", name="../x")


@pytest.mark.parametrize(
    ("graph", "target", "messages"),
    [
        (
            "(float[2, N] x) => (float[K] y) { stats = zoo.RowStats(x)  y = zoo.Positives(stats) }",
            "c",
            [
                '"x" has a dynamic shape',
                '"stats" (zoo::RowStats): its kernel rowStats has a barrier',
                '"y" (zoo::Positives): the size',
            ],
        ),
        (
            "(float[2] x) => (float[2] y) { y = Relu(x) }",
            "host",
            ['Relu): its tactic "cpu" is native code', "arm/cortex-m4 or c"],
        ),
        ("(float[2] x) => (float[2] y) { y = Shrink(x) }", "host", ['"y" (Shrink): the delegate runs it']),
        (
            "(float[2] x) => (float[2] y) { y = c.AddBias(x) }",
            "host",
            ['"y" (c::AddBias): its tactic "loop" is native'],
        ),
        (
            "(float[99999] x) => (float[99999] y) { y = Relu(x) }",
            "nordic/nrf52840",
            ["of RAM, and nordic/nrf52840 has 262144"],
        ),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(graph, target, messages, tmp_path):
    with pytest.raises(ferrule.InvalidArgumentError) as raised:
        export(build(graph, target=target), tmp_path)
    assert [message for message in messages if message not in str(raised.value)] == []
    assert not (tmp_path / "out").exists()


def test_the_files_own_kernels_are_exported_only_with_allow_code(tmp_path):
    engine = build("(float[2] x) => (float[2] y) { y = c.AddBias(x) }", target="c")
    (tmp_path / "e.fer").write_bytes(
        with_right_checksum(bytes(engine).replace(b"KERNEL addBias(", b"KERNEL\taddBias("))
    )

    def has_the_files_kernel(*options):
        run("ferrule", "export", "e.fer", "-o", "out", *options, cwd=tmp_path)
        return "KERNEL\taddBias(" in (tmp_path / "out/model_kernels0.cpp").read_text()

    assert "--plugin" in run("ferrule", "export", "e.fer", "-o", "out", cwd=tmp_path, status=1).stderr
    assert not has_the_files_kernel("--plugin", PLAIN)
    assert has_the_files_kernel("--allow-code")
    assert ferrule.export(engine, tmp_path / "out")["files"], "an engine remembers its plugins"


def test_it_replaces_an_earlier_export_and_nothing_else(tmp_path):
    engine = build("(float[2] x) => (float[2] y) { y = Relu(x) }", target="c")
    assert ferrule.export(engine, tmp_path) == ferrule.export(bytes(engine), tmp_path)
    (tmp_path / "mine.h").write_text("mine")
    with pytest.raises(ferrule.FileError, match=r"would overwrite .*mine\.h"):
        ferrule.export(engine, tmp_path, name="mine")
    assert [(path.name, path.read_text()) for path in tmp_path.glob("mine*")] == [("mine.h", "mine")]


def test_without_the_compiler_the_report_says_that_code_is_not_counted(tmp_path):
    build("(float[2] x) => (float[2] y) { y = Relu(x) }", target=["host", "c"]).save(tmp_path / "e.fer")
    said = run("ferrule", "export", "e.fer", "-o", "out", cwd=tmp_path, env={"CXX": "absent++"}).stdout
    assert "the code is not counted, since cannot run absent++" in said
    assert (tmp_path / "out/model.h").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("network", "dynamo"), [("mobilenet_v3_small", True), ("resnet18", False), ("squeezenet1_1", False)]
)
def test_torchvisions_networks_export(network, dynamo, tmp_path):
    script = f"""import torch, torchvision
torch.manual_seed(0)
net = torchvision.models.{network}()
for _ in range(20):
    net(torch.randn(4, 3, 64, 64))
torch.onnx.export(net.eval(), (torch.randn(1, 3, 64, 64),), "m.onnx", input_names=["x"], dynamo={dynamo})"""
    run(ROOT / ".dev/torch/bin/python", "-c", script, cwd=tmp_path)
    x, y = np.random.default_rng(0).normal(size=(1, 3, 64, 64)).astype("f4"), np.empty((1, 1000), "f4")
    assert compiled(ferrule.build(tmp_path / "m.onnx", "c"), tmp_path)(x, y) == 0
    (expected,) = by_onnxruntime(onnx.load(tmp_path / "m.onnx"), {"x": x})
    np.testing.assert_allclose(y, expected, atol=1e-4 * np.abs(expected).max())
