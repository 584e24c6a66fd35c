"""Runs a function's portable kernels under the tools that find data races and accesses out of bounds."""

import resource
import shutil
import sys
from pathlib import Path

import pytest
from support import program, run

MEMORY_CAP = 4 << 30


def _command(function, device, name=""):
    script = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import ferrule, {function.__module__} as tests
assert {name!r} in ferrule.devices()[{device!r}]
tests.{function.__name__}({device!r})
"""
    return sys.executable, "-c", script


def under_oclgrind(function, folder):
    driver = Path(program("oclgrind")).resolve().parents[1] / "lib/oclgrind/liboclgrind-rt-icd.so"
    (folder / "oclgrind.icd").write_text(str(driver))
    log = folder / "oclgrind.log"
    settings = {
        "OCL_ICD_VENDORS": str(folder),
        "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",  # Its optimizer writes instructions that it cannot run.
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_MAX_ERRORS": "5",
        "OCLGRIND_NUM_THREADS": "1",
        "OCLGRIND_LOG": str(log),
    }
    run(
        *_command(function, "opencl://0-0", "Oclgrind"),
        env=settings,
        timeout=300,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )
    assert not log.read_text(), log.read_text()


def under_compute_sanitizer(function, _folder):
    if not Path("/dev/nvidiactl").exists() or not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer needs a GPU and the CUDA toolkit")
    for tool in "memcheck", "racecheck", "synccheck":
        run("compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *_command(function, "cuda://0"), timeout=600)


CHECKERS = {"oclgrind": under_oclgrind, "compute-sanitizer": under_compute_sanitizer}
