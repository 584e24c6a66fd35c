"""Operators in Python, and the registry."""

import json
import re
import sys
import types
from typing import Annotated

import numpy as np
import onnxruntime
import pytest
from support import PLAIN, PLAIN_V2, ROOT, ZOO, build, call_on, floats, model, run

import ferrule
from ferrule import define as d
from ferrule import registry

ZOO_KERNELS = ROOT / "tests/plugins/zoo.kernel"


@pytest.fixture(scope="module")
def ops():
    zoo = d.Kernels.from_file(ZOO_KERNELS)

    @d.operator("local::Stats")
    def stats(x: Annotated[d.Floats, d.Rank(2)]) -> d.Floats:
        rows, columns = x.shape
        d.require((columns > 0) & (columns <= 64), "a row has 1 to 64 elements")
        y = d.empty((rows, 2), x.dtype)
        zoo.rowStats[rows, columns, 4 * columns](x, y, x.type_code)
        return y

    @d.operator("local::Pick")
    def pick(x: d.Float32, indices: d.Int64 | None = None, *, times: int) -> tuple[d.Float32, d.Float32]:
        raised = d.in_place(x)
        for _ in range(times):
            zoo.increment[d.ceil_div(x.size, 32), 32](raised, x.size)
        if indices is None:
            picked = d.empty(d.data_dependent_size(x.size))
            zoo.positives[1, 1](raised, picked, d.REPORT, x.size)
        else:
            picked = d.empty(indices.shape)
            zoo.take[indices.size, 1](raised, indices, picked, d.REPORT, x.size, d.fault("there is no element {}"))
        return picked, raised

    return types.SimpleNamespace(zoo=zoo, stats=stats, pick=pick)


def test_an_operator_runs_on_each_device_at_each_shape_and_type(ops, device):
    for x in np.float32([[1, 5, 3]]), np.arange(8, dtype="f2").reshape(4, 2):
        np.testing.assert_array_equal(call_on(device, ops.stats, x), np.stack([x.sum(1), x.max(1)], 1), strict=True)
    with pytest.raises(ferrule.InvalidArgumentError, match=r"1 to 64 elements; x is \[1, 65\]"):
        call_on(device, ops.stats, np.ones((1, 65), "f4"))


def test_optional_inputs_sizes_faults_and_outputs_in_place(ops, device):
    x = floats(-5, -1, 0)
    found = build("(float[N] x) => (float[K] y, float[N] z) { y, z = local.Pick<times = 2>(x) }", target=device).run(
        {"x": x}
    )
    assert (found["y"].tolist(), found["z"].tolist(), x.tolist()) == ([1, 2], [-3, 1, 2], [-5, -1, 0])
    engine = build("(float[N] x, int64[1] i) => (float[1] y) { y = local.Pick<times = 1>(x, i) }", target=device)
    assert engine.run({"x": x, "i": [0]})["y"] == -4
    with pytest.raises(ferrule.InvalidArgumentError, match="there is no element 3"):
        engine.run({"x": x, "i": [3]})


@pytest.mark.parametrize(
    "formula",
    [
        "(n + 2) * 3 - 7 // n",
        "20 - n % 3 + -n % 4",
        "n**2 + (n != 3) + (n >= 5) * 2 + (2 < n) * 4",
        "100 % n + ((n == 1) | (n == 5))",
    ],
)
def test_dimensions_have_pythons_arithmetic(ops, formula):
    @d.operator("local::Count")
    def count(n: d.IntInput, start: d.FloatInput) -> d.Int64:
        size = eval(formula)
        y = d.empty(size, np.int64)
        ops.zoo.iota[size, 1](y, size, start)
        return y

    for n in range(1, 7):
        assert count(n, 5.0).tolist() == list(range(5, 5 + eval(formula)))


def test_the_engine_runs_from_the_command_with_no_python_plugin_or_compiler(ops, tmp_path):
    graph = "(float[N, 3] x) => (float[N, 2] y) { t = Neg(x)  y = local.Stats(t) }"
    build(graph, target=["host", "opencl"], embed_plugins=True).save(tmp_path / "e.fer")
    np.save(tmp_path / "x.npy", floats([1, 2, 3]))
    command = "ferrule", "run", "e.fer", "--input", "x=x.npy"
    for device in "cpu://", "opencl://0-0":
        assert (
            "y: float32 [1, 2] -6 -1\n"
            in run(*command, "--allow-code", "--device", device, cwd=tmp_path, env={"CXX": "absent"}).stdout
        )
    assert "the file holds its kernels; if you trust the file" in run(*command, cwd=tmp_path, status=1).stderr


def test_it_runs_in_onnxruntime_too(ops):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ferrule.onnxruntime.library())
    proto = model("(float[N, 3] x) => (float[N, 2] y) { y = local.Stats(x) }")
    assert onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, {"x": floats([1, 2, 3])})[
        0
    ].tolist() == [[6, 3]]


@pytest.mark.parametrize("form", ["ptx", "cubin"])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_ready_ptx_and_cubins_launch(device, form, tmp_path):
    donor = build("(float[N] x) => (float[N] y) { y = zoo.Picky(x) }", target=device)
    donor.save(tmp_path / "e.fer")
    (held,) = json.loads(run("ferrule", "inspect", "--json", tmp_path / "e.fer").stdout)["targets"][0]["kernels"]
    ptx = re.search(rb"\.version [^\0]*", bytes(donor))[0]
    (tmp_path / f"k.{form}").write_bytes(
        ptx if form == "ptx" else bytes(donor)[held["binary_offset"] :][: held["binary_bytes"]]
    )
    ready = d.Kernels.from_file(tmp_path / f"k.{form}")

    @d.operator("local::Ready")
    def _(x: d.Float32) -> d.Float32:
        y = d.in_place(x)
        ready.increment[x.size, 1](y, x.size)
        return y

    engine = build("(float[N] x) => (float[N] y) { y = local.Ready(x) }", target=device)
    assert ferrule.load(bytes(engine), allow_code=True).run({"x": [1, 2]})["y"].tolist() == [2, 3]


@pytest.mark.long
def test_a_triton_kernel_is_compiled_without_a_gpu(tmp_path):
    python = ROOT / ".dev/torch/bin/python"
    run(python, ROOT / "tests/programs/triton_operator.py", cwd=tmp_path, env={"TRITON_HOME": str(tmp_path)})
    targets = json.loads(run("ferrule", "inspect", "--json", tmp_path / "double.fer").stdout)["targets"]
    nodes = [step["nodes"][0] for target in targets for step in target["steps"] if step["nodes"]]
    assert [node["tactic"] for node in nodes] == ["cuda", "portable", "portable"], "a T4 is older than the PTX"
    assert nodes[0]["launches"][0]["block"] == ["128", "1", "1"]
    ptx = re.search(rb"\.version [^\0]*\.entry fast[^\0]*", (tmp_path / "double.fer").read_bytes())[0]
    assert re.findall(rb"\.param \.\w(\d+)", ptx)[:4] == [b"64", b"64", b"32", b"64"]
    (tmp_path / "fast.ptx").write_bytes(ptx)
    run(
        next((ROOT / ".dev/torch/lib/python3.12/site-packages/triton").rglob("ptxas")),
        "-arch=sm_90",
        "fast.ptx",
        cwd=tmp_path,
    )
    assert ferrule.load(tmp_path / "double.fer", device="host", allow_code=True).run({"x": [1, 2]})["y"].tolist() == [
        2,
        4,
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, zoo: d.empty(min(x.size, 4)), r"test_define.py:\d+: a dimension has no value yet"),
        (lambda x, zoo: d.empty(x.size / 2), "divide with //"),
        (lambda x, zoo: x.shape[3], "IndexError"),
        (lambda x, zoo: x, "it must return its outputs"),
        (lambda x, zoo: d.empty(1), "it has no tactic"),
        (lambda x, zoo: zoo.increment[1, 1](d.empty(1), x.size) or d.empty(1), "a tensor that is not returned"),
        (lambda x, zoo: zoo.increment[1, 1](x, 1) or d.empty(1), "argument 1 is an int, which does not fit"),
        (lambda x, zoo: zoo.absent[1, 1]() or d.empty(1), "kernel absent of zoo.kernel: the module has no such kernel"),
    ],
)
def test_a_mistake_in_the_function_is_explained(ops, body, message):
    @d.operator("local::Wrong")
    def wrong(x: d.Float32):
        return body(x, ops.zoo)

    with pytest.raises(ferrule.Error, match=message):
        wrong(floats(1))


def test_check_finds_a_kernel_that_takes_halves_for_floats(ops):
    @d.operator("local::Halves")
    def halves(x: d.Floats, unused: int = 0) -> d.Floats:
        y = d.in_place(x)
        ops.zoo.increment[x.size, 1](y, x.size)
        return y

    assert halves(x=floats(1)).tolist() == halves(floats(1), 5).tolist() == [2]
    assert ops.stats.check() is None
    with pytest.raises(ferrule.PluginError, match=r"writes past the declared end of output output0\n +for \(float16"):
        halves.check()


@pytest.mark.parametrize("device", ["cpu", "opencl"], indirect=True)
def test_the_preludes_constants_are_the_same_everywhere(device):
    kernels = d.Kernels("""CONSTANT int table[] = {INT_MIN, INT_MAX};
        KERNEL constants(GLOBAL float* y, int one) {
          const float all[] = {-INFINITY, NAN, FLT_MAX, FLT_MIN, FLT_EPSILON, M_PI_F,
                               (float)table[0], (float)table[one]};
          for (int i = 0; i < 8; ++i) y[i] = all[i];
        }""")

    @d.operator("local::Constants")
    def constants(x: d.Float32) -> d.Float32:
        kernels.constants[1, 1](y := d.empty(8), 1)
        return y

    engine = build("(float[1] x) => (float[8] y) { y = local.Constants(x) }", target=[device, "nvidia/b200"])
    info = np.finfo("f4")
    expected = floats(-np.inf, np.nan, info.max, info.tiny, info.eps, np.pi, -(2**31), 2**31)
    np.testing.assert_array_equal(engine.run({"x": [0]})["y"], expected)


def test_a_mistake_in_the_definition_is_explained():
    with pytest.raises(ferrule.CompilationError, match=rf"test_define.py:{sys._getframe().f_lineno + 2}:\d+: error"):
        d.Kernels("""
            KERNEL k() { mistake; }""")
    with pytest.raises(ferrule.InvalidArgumentError, match="annotate x as an input"):
        d.operator("local::Bare")(lambda x: x)
    with pytest.raises(ferrule.PluginError, match=r"registered already, by .*libferrule_ops"):
        d.operator("ferrule::Letterbox")(lambda: None)


def test_the_registry_lists_finds_loads_and_unloads():
    assert [creator.name for creator in registry.creators("delegate")] == ["onnxruntime"]
    assert registry.Field("height", "int", None) in registry.get_creator("Letterbox", 1, "ferrule").fields
    with registry.load_library(PLAIN) as library:
        assert registry.get_creator("AddBias", "1", "c") == (
            "c",
            "AddBias",
            "1",
            "operator",
            str(PLAIN),
            (("bias", "float", 1),),
        )
        add = ferrule.op("c::AddBias")
        with pytest.raises(ferrule.PluginError, match="registered already"):
            registry.load_library(PLAIN)
    assert registry.get_creator("AddBias", "1", "c") is None
    assert add([1.0]).tolist() == [2]
    with pytest.raises(ferrule.NotFoundError, match="unloaded already"):
        library.unload()


def test_installed_packages_offer_libraries_through_an_entry_point(tmp_path):
    (tmp_path / "acme.py").write_text(f"library = {str(ZOO)!r}\ndef more(): return [{str(PLAIN_V2)!r}]")
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        "[ferrule.plugins]\na = acme:library\nb = acme:gone\nc = acme:more"
    )
    script = "import ferrule; print(ferrule.op('c::AddBias')(ferrule.op('zoo::Increment')([1.0])))"
    done = run(sys.executable, "-c", script, cwd=tmp_path)
    assert done.stdout == "[203.]\n"
    assert "the plugin b = acme:gone is left out" in done.stderr
    assert "operator zoo::Increment" in run(sys.executable, "-m", "ferrule", "plugins", cwd=tmp_path).stdout
