"""The operators' one source is meant for Arm too, so it is compiled for it."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT, program, run

SOURCES = sorted((ROOT / "plugins/ops").rglob("*.cpp"))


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
