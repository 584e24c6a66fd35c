"""`ferrule new`, `compile` and `check`, and the tutorial."""

import json
import re
import shutil
import sys

import pytest
from support import BUILD, ROOT, run
from test_docs import BLOCK, needs_torch

import ferrule

PLANTED = BUILD / "lib/tests/libplanted.so"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its name is one that would be code in C++, Python, CMake and JSON."""
    folder = tmp_path_factory.mktemp("new") / 'é "ops" @IDENTIFIER@'
    run("ferrule", "new", f"{folder}/")
    return folder


def test_a_new_project_passes_its_own_test_and_its_readme_runs(project):
    assert " passed" in run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", cwd=project).stdout
    (_, _, commands), (_, _, script) = BLOCK.findall((project / "README.md").read_text())
    assert (
        f"{project.name}::ScaleShift version 1: ok, in 2 cases on cpu://"
        in run("bash", "-ec", commands, cwd=project).stdout
    )
    assert run(sys.executable, "-c", script, cwd=project).stdout == "[2.5 4.5]\n"


def test_a_new_project_builds_with_cmake(tmp_path):
    run("ferrule", "new", tmp_path / "my ops")
    run("cmake", "-B", "build", "-G", "Ninja", cwd=tmp_path / "my ops")
    run("cmake", "--build", "build", cwd=tmp_path / "my ops")
    assert "100% tests passed" in run("ctest", "--test-dir", "build", cwd=tmp_path / "my ops").stdout
    assert ferrule.op("my ops::ScaleShift", plugins=tmp_path / "my ops/build/libmy_ops.so")([[3.0]]).tolist() == [[3]]


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "it has README.md already" in run("ferrule", "new", tmp_path, status=1).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "mine")]


@pytest.mark.parametrize(
    ("file", "right", "message"),
    [
        ("scale_shift.cpp", "x.shape()", r"scale_shift.cpp:20:\d+: error"),
        ("scale_shift.kernel", "x[i]", r"scale_shift.kernel\(4\): error"),
    ],
)
def test_a_compilers_error_points_at_the_authors_line_and_harms_no_earlier_library(
    project, tmp_path, file, right, message
):
    folder = shutil.copytree(project, tmp_path / "ops")
    (folder / file).write_text((folder / file).read_text().replace(right, "mistake"))
    (tmp_path / "lib.so").write_text("earlier")
    assert re.search(message, run("ferrule", "compile", folder, "-o", tmp_path / "lib.so", status=1).stderr)
    assert (tmp_path / "lib.so").read_text() == "earlier"


def test_compile_says_what_is_missing(project, tmp_path):
    assert "it has no C or C++ file" in run("ferrule", "compile", tmp_path, "-o", "l.so", status=1).stderr
    assert (
        "would overwrite its source"
        in run("ferrule", "compile", project, "-o", project / "scale_shift.cpp", status=1).stderr
    )
    (tmp_path / "a.c").write_text("int unused;")
    assert (
        "with FERRULE_PLUGIN_LIBRARY" in run("ferrule", "compile", tmp_path, "-o", tmp_path / "l.so", status=1).stderr
    )


def test_check_catches_each_planted_fault_and_no_other():
    reports = json.loads(run("ferrule", "check", PLANTED, "--json", status=1).stdout)
    found = {report["operator"].removeprefix("planted::"): "\n".join(report["problems"]) for report in reports}
    expected = {
        "None": "^$",
        "Crash": "^$",
        "Overrun": "on opencl://0-0 with tactic portable: it writes past the declared end of output y",
        "Underrun": "on cpu:// with tactic cpu: it writes before the start of output y",
        "Unwritten": r"it declares output y as \[(\d+)\], but does not write \[\d+\]",
        "Overread": "on cpu:// with tactic cpu: .* a bounds check may be missing",
        "Barrier": "on cpu:// with tactic portable: .* a barrier or",
        "Nan": "no case gave a number",
        "ChangesInput": "it changes input x",
        "Workspace": "it writes past the declared end of the workspace",
        "Stale": r"output y at \[0\] .* when it is run again",
        "Disagrees": "with tactic portable: output y at .* as on cpu:// with tactic cpu",
        "Size": "it reported the size .* whose bound is",
        "Field": "in a saved engine: .* as it was before saving",
    }
    assert {name: found[name] for name, pattern in expected.items() if not re.search(pattern, found[name])} == {}
    sound = next(report for report in reports if report["operator"] == "planted::None")
    assert {
        "on cpu:// with tactic cpu",
        "on cpu:// with tactic portable",
        "on opencl://0-0 with tactic portable",
    } <= set(sound["runs"])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            {"inputs": [{"values": [1, 2]}], "outputs": [{"values": [1, 3]}]},
            "output y at [1] is 2, not 3, which the case expects",
        ),
        (
            {"op": "planted::Crash", "fields": {"offset": 7}, "inputs": [{"shape": [2]}]},
            "it crashed in planted::Crash on cpu://",
        ),
        ({"inputs": [{"shape": [2], "type": "int64"}]}, "must be float32, but is int64"),
        ({"inputs": [{"values": [[1], [2, 3]]}]}, "case 1 of cases.json: its lists of values differ in length"),
        ({"input": []}, 'the key "input" is none of'),
        ({"op": 3}, '"op" must be an operator\'s name, not 3'),
        ({"inputs": [{"type": "int64"}]}, 'it lacks "shape", a list of integers'),
        ({"inputs": [{"values": ["a"]}]}, 'each of its values must be a number, not "a"'),
        ({"inputs": [{"shape": [1], "range": [1]}]}, '"range" must be two numbers, not [1]'),
        ({"fields": {"a": None}}, "a field must be a number, a string or a list of numbers, not null"),
        ({"op": "None"}, 'no such operator as "None"; it has planted::'),
    ],
)
def test_check_runs_the_authors_cases(case, message, tmp_path):
    (tmp_path / "cases.json").write_text(json.dumps([{"op": "planted::None", **case}]), "utf-8-sig")
    done = run("ferrule", "check", PLANTED, "--cases", "cases.json", "--device", "host", status=1, cwd=tmp_path)
    assert message in done.stdout + done.stderr


def test_check_says_which_devices_it_could_not_try_and_why(tmp_path):
    for driver in "libOpenCL.so.1", "libcuda.so.1":
        (tmp_path / driver).write_text("no library")
    said = run("ferrule", "check", BUILD / "lib/libscale.so", env={"FERRULE_DRIVERS": str(tmp_path)}).stdout
    assert f"not tried: opencl://: {tmp_path}/libOpenCL.so.1" in said
    assert f"not tried: cuda://: {tmp_path}/libcuda.so.1" in said


@pytest.mark.long
def test_the_standard_operators_pass_the_check():
    assert run("ferrule", "check", BUILD / "lib/ferrule/plugins/libferrule_ops.so").stdout.count(": ok, in") >= 14


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_tutorial_runs(whole, tmp_path):
    """Without PyTorch, it goes as far as the check."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = ""
    for source, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "sh" or (language == "python" and whole):
            python = ROOT / ".dev/torch/bin/python" if needs_torch(source, language, text) else sys.executable
            printed += run(*([python, "-c"] if language == "python" else ["bash", "-ec"]), text, cwd=tmp_path).stdout
    assert re.search(r"norms::RmsNorm version 1: ok, in 1\d cases on cpu://.* on opencl://", printed)
    assert (tmp_path / "block.fer").exists() == whole
