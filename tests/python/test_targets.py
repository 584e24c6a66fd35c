"""Target tags, and what they decide."""

import json
import pickle
import platform
import re
import sys

import numpy as np
import pytest
from support import BUILD, PLAIN, ROOT, ZOO, build, model, program, run

import ferrule
from ferrule.target import Target, TargetTagRegistry

TAGS = TargetTagRegistry.global_()
ADD_BIAS = "(float[N] x) => (float[N] y) { y = c.AddBias(x) }"
ROW_STATS = "(float[2, {}] x) => (float[2, 2] y) {{ y = zoo.RowStats(x) }}"
STAND_IN = {"LD_LIBRARY_PATH": str(BUILD / "lib/tests/fake_cuda")}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds for x86-64's levels")


def inspect(engine, folder):
    engine.save(folder / "e.fer")
    return json.loads(run("ferrule", "inspect", "--json", folder / "e.fer").stdout)["targets"]


def in_python(script, folder, status=0, **env):
    done = run(sys.executable, "-c", f"import ferrule; {script}", env=env, cwd=folder, status=status)
    return done.stdout + done.stderr


def test_the_catalogue_has_the_machines_that_people_deploy_on():
    tags = TAGS.list_tags()
    limits = {"t4": (75, 64), "a100": (80, 163), "l4": (89, 99), "h100": (90, 227), "b200": (100, 227)}
    for name, (sm, kib) in limits.items():
        config = tags[f"nvidia/{name}"].config
        assert (config["arch"], config["max_shared_memory_per_block"]) == (f"sm_{sm}", kib * 1024)
    assert tags["nvidia/jetson-orin-nano"].config["host"]["mcpu"] == "cortex-a78ae"
    assert tags["arm/cortex-m4"].config["freestanding"]
    assert {"x86-64/v3", "aws/graviton3", "raspberry-pi/4b", "raspberry-pi/5", "arm/mali-g610"} <= set(tags)
    assert all(Target(target.config) == target == pickle.loads(pickle.dumps(target)) for target in tags.values())


def test_a_tvm_users_configs_work():
    pi = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a72", "mattr": ["+neon"], "num-cores": 4}
    assert Target({**pi, "keys": ["arm_cpu", "cpu"], "device": "arm_cpu", "tag": "", "host": pi}).kind == "cpu"
    assert Target("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72 -mattr=+neon -num-cores=4") == Target(pi)
    assert Target({"kind": "cuda", "arch": "sm_80", "host": "llvm"}).config["host"] == {"kind": "cpu"}
    assert Target({"kind": "c", "mcpu": "cortex-m7"}).config == {
        "kind": "cpu",
        "mcpu": "cortex-m7",
        "freestanding": True,
    }
    assert Target("nvidia/nvidia-h100") == TAGS.get("nvidia/nvidia-h100") == TAGS.get("nvidia/h100")
    assert Target("llvm -num-cores 4 -opt-level=3 -libs=cblas -fast-math").config["num-cores"] == 4
    assert Target("raspberry-pi/4b-aarch64").config["mcpu"] == "cortex-a72"


def test_overrides_change_a_copy_of_the_tag():
    changed = Target({"tag": "nvidia/h100", "max_threads_per_block": np.int64(512)}).config
    assert changed == TAGS.get("nvidia/h100").config | {"max_threads_per_block": 512}
    assert TAGS.get("nvidia/h100").config["max_threads_per_block"] == 1024


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"kind": "cuda", "max_thread_per_block": 1},
            'no key "max_thread_per_block"; did you mean "max_threads_per_block"',
        ),
        ({"kind": "llvm", "num_cores": 1}, 'did you mean "num-cores"'),
        ({"kind": "cpu", "arch": "sm_90"}, 'a cpu target has no key "arch"'),
        ({"kind": "cude"}, 'did you mean "cuda"'),
        ({"arch": "sm_90"}, 'needs a "kind" or a "tag"'),
        ({"tag": "nvidia/h10"}, 'no target tag "nvidia/h10"'),
        ({"tag": "nvidia/h100", "kind": "cpu"}, "is of the kind cuda"),
        ({"kind": "cuda", "max_threads_per_block": 2048}, "from 1 to 1024, not 2048"),
        ({"kind": "cuda", "max_threads_per_block": "512"}, "must be an integer, not a string"),
        ({"kind": "cuda", "max_threads_per_block": True}, "must be an integer"),
        ({"kind": "cuda", "max_threads_per_block": 1.5}, "cannot be 1.5"),
        ({"kind": "cuda", "max_threads_per_block": 2**64 - 1}, "cannot be 18446744073709551615"),
        ({"kind": "cuda", "arch": "hopper"}, 'must be like "sm_90"'),
        ({"kind": "cuda", "arch": "sm_70"}, 'from "sm_75" on'),
        ({"kind": "cuda", "host": "cuda"}, "must be a CPU"),
        ({"kind": "cpu", "mcpu": "x $(y)"}, "takes letters, digits"),
        ({"kind": "cpu", "mattr": ["avx2"]}, 'must be like "+avx2"'),
        ({"kind": "cpu", "mtriple": "z80-none"}, "must start with x86_64"),
        ({"kind": "cpu", "mcpu": object()}, "cannot hold"),
    ],
)
def test_a_rejected_config_names_its_fault_and_changes_nothing(config, message):
    before = TAGS.list_tags()
    for name in "test/new", "nvidia/t4":
        with pytest.raises(ferrule.Error, match=re.escape(message)):
            TAGS.add_tag(name, config, override=True)
    with pytest.raises(ferrule.Error, match=re.escape(message)):
        build(ADD_BIAS, target=config)
    assert TAGS.list_tags() == before


def test_a_tag_is_replaced_only_with_override():
    TAGS.add_tag("acme/board", {"kind": "llvm", "num-cores": 2})
    derived = TAGS.add_tag("acme/twin", {"tag": "acme/board"})
    for spelling in "acme/board", "acme/acme-board":
        with pytest.raises(ferrule.Error, match="exists already"):
            TAGS.add_tag(spelling, {"kind": "cuda"})
    assert TAGS.add_tag("acme/board", {"tag": "acme/board", "num-cores": 3}, override=True).config["num-cores"] == 3
    assert TAGS.get_config("acme/board") == {"tag": "acme/board", "num-cores": 3}
    assert TAGS.get("acme/twin") == derived
    for name in "", "host", "cuda", "a b", "cuda://0":
        with pytest.raises(ferrule.InvalidArgumentError):
            TAGS.add_tag(name, {"kind": "cpu"})


def test_a_users_file_of_tags_is_taken_whole_or_not_at_all(tmp_path):
    file = tmp_path / "mes étiquettes.json"
    file.write_bytes(
        b'\xef\xbb\xbf{"f/a": {"tag": "f/b", "num-cores": 2},\r\n // mine\r\n "f/b": {"tag": "aws/graviton2"}}'
    )
    shown = json.loads(run("ferrule", "targets", "f/a", "--tags", file, "--json").stdout)
    assert (shown["mcpu"], shown["num-cores"], shown["tag"]) == ("neoverse-n1", 2, "f/a")
    for text, message in [
        (b'{"f/a": {"kind": "cpu"}, "f/b": {"kind": "gpu"}}', 'tag "f/b": there is no target kind "gpu"'),
        (b'{"f/a": {"tag": "f/b"}, "f/b": {"tag": "f/a"}}', 'no target tag "f/a"'),
        (b'{"f/a": {"kind": "cpu"}, "f/a": {"kind": "cuda"}}', 'the key "f/a" twice'),
        (b'{"f/a": {"kind": "cpu"},}', "line 1, column 25"),
        ('{"f/a": {"kind": "cpu"}}'.encode("utf-16"), "not JSON in UTF-8"),
        (b'{"kind": "cpu"}', 'tag "kind": it must be a config'),
        (b'{"a":' * 100000, "nested more than 6 deep"),
    ]:
        file.write_bytes(text)
        with pytest.raises(ferrule.Error, match=re.escape(message)):
            TAGS.add_tags_from_file(file)
        assert TAGS.get("f/a") is None


def test_the_command_lists_shows_and_detects():
    assert re.search(r"nvidia/h100 +cuda +sm_90", run("ferrule", "targets").stdout)
    assert "  arch: sm_75\n" in run("ferrule", "targets", "nvidia/t4").stdout
    assert 'did you mean "nvidia/h100"' in run("ferrule", "targets", "h100", status=1).stderr
    found = json.loads(run("ferrule", "targets", "--detect", "--json", env=STAND_IN).stdout)
    assert found["cpu://"] == Target("host").config
    assert found["cpu://"]["mtriple"] == f"{platform.machine()}-linux-gnu"
    assert (found["cuda://0"]["arch"], found["cuda://0"]["max_shared_memory_per_block"]) == ("sm_90", 227 * 1024)


def test_one_file_built_without_a_gpu_runs_here_and_on_the_gpu_without_nvrtc(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model(ADD_BIAS).SerializeToString())
    (tmp_path / "none").mkdir()
    (tmp_path / "none/libcuda.so.1").touch()
    no_gpu = {"LD_LIBRARY_PATH": str(tmp_path / "none")}
    targets = "--target", "nvidia/h100", "--target", "host"
    run("ferrule", "build", "m.onnx", "-o", "e.fer", "--plugin", PLAIN, *targets, cwd=tmp_path, env=no_gpu)
    assert "kernels plain.kernel: source, ptx, cubin for sm_90" in run("ferrule", "inspect", tmp_path / "e.fer").stdout
    script = """e = ferrule.load('e.fer', {})
print(e.device, e.run({{'x': [1]}})['y'], 'nvrtc' in open('/proc/self/maps').read())"""
    assert in_python(script.format(repr(str(PLAIN))), tmp_path, **no_gpu) == "cpu:// [2.] False\n"
    assert in_python(script.format(repr(str(PLAIN))), tmp_path, **STAND_IN) == "cuda://0 [2.] False\n"
    by_cubin = in_python(script.format("allow_code=True"), tmp_path, **STAND_IN, FAKE_CUDA_REFUSE_PTX="1")
    assert by_cubin == "cuda://0 [2.] False\n"


@pytest.mark.parametrize(("sm", "chosen"), [(80, 0), (89, 0), (90, 1), (120, 1), (75, None)])
def test_loading_picks_the_newest_target_that_the_gpu_runs(sm, chosen, tmp_path):
    build("(float[N] x) => (float[N] y) { y = zoo.Picky(x) }", target=["nvidia/a100", "nvidia/h100"]).save(
        tmp_path / "e.fer"
    )
    script = f"print(ferrule.load('e.fer', '{ZOO}', allow_code=True).run({{'x': [0]}})['y'])"
    said = in_python(script, tmp_path, int(chosen is None), **STAND_IN, FAKE_CUDA_SM=str(sm))
    if chosen is not None:
        assert said == ["[1.]\n", "[2.]\n"][chosen]
    else:
        assert "the file holds nvidia/a100, which needs sm_80\n  the file holds nvidia/h100, which needs sm_90" in said
        assert "cuda://0 (sm_75)" in said


@on_x86
def test_a_processors_features_decide_its_tactics_and_which_target_loads(tmp_path):
    graph = "(float[N] x) => (float[N] y) { y = zoo.Picky(x) }"
    engine = build(graph, target=["x86-64/v1", "x86-64/v2", "x86-64/v4"])
    assert [target["steps"][0]["nodes"][0]["tactic"] for target in inspect(engine, tmp_path)] == ["any", "sse4", "sse4"]
    assert engine.run({"x": [0]})["y"].tolist() == [2]
    assert build(graph, target="x86-64/v1").run({"x": [0]})["y"].tolist() == [1]
    absent = next(f for f in ("+avx512fp16", "+sse4a") if f not in Target("host").config["mattr"])
    with pytest.raises(ferrule.DeviceError, match=f"which needs .*{absent[1:]}"):
        ferrule.load(bytes(build(graph, target={"kind": "llvm", "mattr": [absent]})), ZOO)


def test_a_tactic_that_no_such_device_runs_is_not_eligible():
    graph = "(float[N] x) => (float[N] y) { y = zoo.PtxOnly(x) }"
    with pytest.raises(ferrule.NotFoundError, match="has no tactic for nvidia/t4"):
        build(graph, target="nvidia/t4")


@pytest.mark.parametrize(
    ("target", "columns", "message"),
    [
        (
            {"tag": "nvidia/h100", "max_threads_per_block": 512},
            513,
            "block x = x.shape[1] is 513, and the limit is 512",
        ),
        ("intel/uhd-630", 257, "is 257, and the limit is 256"),
        ({"tag": "nvidia/t4", "max_shared_memory_per_block": 100}, 26, "shared memory = x.shape[1] * 4 is 104"),
    ],
)
def test_launches_are_checked_against_the_targets_limits(target, columns, message):
    assert bytes(build(ROW_STATS.format(columns - 1), target=target))
    with pytest.raises(ferrule.DeviceError, match=re.escape(message)):
        build(ROW_STATS.format(columns), target=target)


def test_a_targets_limits_hold_at_each_new_shape(device):
    engine = ferrule.load(bytes(build(ROW_STATS.format("N"), target={"tag": device, "max_threads_per_block": 8})), ZOO)
    assert engine.run({"x": np.ones((2, 8), "f4")})["y"].tolist() == [[8, 1], [8, 1]]
    with pytest.raises(ferrule.DeviceError, match="is 9, and the limit is 8"):
        engine.run({"x": np.ones((2, 9), "f4")})


def test_faults_are_found_when_building_for_an_absent_machine():
    with pytest.raises(ferrule.PluginError, match="argument 1 is an int, which does not fit"):
        build('(float[4] x) => (float[4] y) { y = zoo.Faulty<mistake = "argument">(x) }', target="nvidia/t4")
    with pytest.raises(ferrule.NotFoundError, match="local::Unknown"):
        build("(float[4] x) => (float[4] y) { y = local.Unknown(x) }", target="aws/graviton2")


@on_x86
def test_a_cpu_targets_kernels_are_compiled_into_the_engine(tmp_path):
    engine = build(ROW_STATS.format(3), target="x86-64/v2")
    assert bytes(engine) == bytes(build(ROW_STATS.format(3), target="x86-64/v2"))
    assert inspect(engine, tmp_path)[0]["kernels"][0]["forms"] == ["source", "binary"]
    alone = ferrule.load(bytes(engine), allow_code=True)
    assert alone.run({"x": [[1, 2, 3], [4, 6, 5]]})["y"].tolist() == [[6, 3], [15, 6]]

    (tmp_path / "m.onnx").write_bytes(model(ROW_STATS.format(3)).SerializeToString())
    command = "ferrule", "build", "m.onnx", "-o", "e.fer", "--plugin", ZOO, "--target", "x86-64/v2"
    assert "cannot run absent++" in run(*command, cwd=tmp_path, env={"CXX": "absent++"}).stderr
    assert ferrule.load(tmp_path / "e.fer", ZOO, allow_code=True).run({"x": np.ones((2, 3), "f4")})["y"][0, 0] == 3


def test_kernels_built_for_an_aarch64_tag_run_under_qemu(tmp_path):
    engine = build(ROW_STATS.format(3), target="raspberry-pi/5")
    (target,) = inspect(engine, tmp_path)
    assert {"aarch64", "dotprod"} <= set(target["needs"])
    (kernels,) = target["kernels"]
    (tmp_path / "kernels.so").write_bytes(bytes(engine)[kernels["binary_offset"] :][: kernels["binary_bytes"]])
    sources = ROOT / "tests/programs/run_kernels.c", f"-I{ROOT}/include"
    run(program("aarch64-linux-gnu-gcc"), "-O1", *sources, "-o", tmp_path / "run")
    done = run(program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", tmp_path / "run", tmp_path / "kernels.so")
    assert done.stdout == "increment: 2 3 4 5 5\nrowStats: 14 5\n"
