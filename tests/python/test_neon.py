"""The operators' one source is meant for Arm too, so it is compiled for it, and the dense ones' kernels are run."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT, program, run

SOURCES = sorted((ROOT / "plugins/ops").rglob("*.cpp"))


def test_the_dense_kernels_are_right_on_neon(tmp_path):
    gcc, qemu = program("aarch64-linux-gnu-g++"), program("qemu-aarch64")
    folders = [f"-I{folder}" for folder in (ROOT / "include", BUILD / "include", ROOT / "plugins/dense")]
    flags = ["-std=c++20", "-O1", "-static", "-DHWY_COMPILE_ONLY_STATIC", f"-idirafter{sys.prefix}/include", *folders]
    sources = [*(ROOT / "plugins/dense/cpu").glob("*.cpp"), *(ROOT / "tests/kernels").glob("*.cpp")]
    run(gcc, *flags, *sources, "-o", tmp_path / "kernels", timeout=600)
    assert re.fullmatch(r"NEON\w*: 0 failures\n", run(qemu, tmp_path / "kernels", 120, timeout=600).stdout)


@pytest.mark.long
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_an_operator_compiles_for_neon(source, tmp_path):
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(next(each["command"] for each in commands if Path(each["file"]) == source))
    flags = words[1 : words.index("-o")]
    assembly = tmp_path / "source.s"
    gcc = program("aarch64-linux-gnu-g++")
    run(gcc, *flags, f"-idirafter{sys.prefix}/include", "-Werror", "-S", "-o", assembly, source, cwd=BUILD)
    if "foreach_target.h" in source.read_text():
        assert "N_NEON" in assembly.read_text()
