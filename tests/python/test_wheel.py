"""The Python package as its users get it: from the last commit, into a plain virtual environment of the system's."""

import itertools
import re
import shutil

import pytest
from installed import MAIN_JOB, PLAIN_PATH, check_app, check_command, check_transport, outside
from support import ROOT, run

pytestmark = pytest.mark.long
PEERS = ("onnx", "onnxruntime", "torch")


@pytest.fixture(scope="module")
def with_peers(tmp_path_factory):
    for name in "python3", "c++", "cmake", "make":
        if not shutil.which(name, path=PLAIN_PATH):
            pytest.skip(f"the system has no {name}")
    folder = tmp_path_factory.mktemp("venv")
    outside("python3", "-m", "venv", folder)
    outside(folder / "bin/pip", "install", "--no-compile", *PEERS)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["dev wheel", "pip from git"])
def venv(request, with_peers, tmp_path_factory):
    """The clone that it was built in is gone, with its environments."""
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, clone)
    source = outside(clone / "dev", "wheel").stdout.strip() if request.param == "dev wheel" else f"git+file://{clone}"
    assert request.param != "dev wheel" or re.search(r"/dist/ferrule-.*-manylinux_2_3[45]_", source)
    outside(with_peers / "bin/pip", "install", source)
    shutil.rmtree(clone)
    yield with_peers
    outside(with_peers / "bin/pip", "uninstall", "--yes", "ferrule")


@pytest.fixture(scope="module")
def project(venv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "acme"
    outside(venv / "bin/ferrule", "new", folder)
    outside(venv / "bin/ferrule", "compile", folder, "-o", folder / "libacme.so")
    return folder


def test_the_command_runs(venv, project, tmp_path):
    check_command(venv / "bin/ferrule", project / "libacme.so", tmp_path, venv)


@pytest.mark.parametrize("order", list(itertools.permutations((*PEERS, "ferrule"))), ids="-".join)
def test_it_shares_a_process_with_its_peers(venv, project, order, tmp_path):
    mapped = outside(venv / "bin/python", MAIN_JOB, project / "libacme.so", *order, cwd=tmp_path).stdout.splitlines()
    assert any(path.startswith(str(venv)) and path.endswith("/ferrule/libonnxruntime.so.1") for path in mapped)
    assert [path for path in mapped if path.startswith(f"{ROOT}/") or "/.dev/" in path] == []


def test_cmake_projects_build_against_it(venv, project, tmp_path):
    on_path = f"PATH={venv}/bin:{PLAIN_PATH}"
    outside(on_path, "sh", "-ec", "cmake -B build; cmake --build build; ctest --test-dir build", cwd=project)
    prefix = outside(venv / "bin/ferrule", "--prefix").stdout.strip()
    check_app(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", run=outside)
    check_transport(venv / "bin/ferrule", tmp_path)


def test_a_type_checker_reads_it(venv, tmp_path):
    script = "import ferrule; ferrule.load('e.fer').save(3)"
    mypy = [shutil.which("mypy"), "--python-executable", venv / "bin/python", "-c", script]
    assert 'Argument 1 to "save" of "Engine"' in outside(*mypy, status=1, cwd=tmp_path).stdout
