"""What has to be written in two languages says the same in both."""

import ast
import importlib
import re

import pytest
from support import ROOT

from ferrule import _errors, _symbols


def enumerators(first):
    """Those of the enum in abi.h that starts with `first`, by name."""
    header = re.sub(r"//.*", "", (ROOT / "include/ferrule/abi.h").read_text())
    entries = re.findall(r"(\w+)(?: = (\d+))?", re.search(rf"{{\s*({first}\b.*?)}}", header, re.DOTALL)[1])
    return {name: int(value or index) for index, (name, value) in enumerate(entries)}


def test_python_has_the_codes_of_the_abi():
    assert {f"FERRULE_EXPR_{each.name}": each for each in _symbols.Op} == enumerators("FERRULE_EXPR_CONSTANT")
    assert {f"FERRULE_ARG_{each.name}": each for each in _symbols.ArgKind} == enumerators("FERRULE_ARG_INPUT")
    types = {f"FERRULE_{name.upper()}": code for name, code in _symbols.TYPE_CODES.items()}
    assert types == enumerators("FERRULE_FLOAT32")


def test_each_error_code_raises_the_class_that_the_manual_gives():
    codes = re.findall(r"^  (k[A-Z]\w+)", (ROOT / "include/ferrule/error.hpp").read_text(), re.MULTILINE)
    rows = re.findall(r"^\| (`k.*?) \| `(\w+)`", (ROOT / "docs/engines.md").read_text(), re.MULTILINE)
    documented = {code: name for cell, name in rows for code in re.findall(r"\w+", cell)}
    assert {code: type(_errors.from_code(i, b"")).__name__ for i, code in enumerate(codes, 1)} == documented


def test_cmake_and_the_command_compile_kernels_with_the_same_flags():
    in_cmake = re.findall(r"-f[\w=-]+", (ROOT / "cmake/FerrulePlugin.cmake").read_text())
    in_command = re.findall(r'"(-f[\w=-]+)"', (ROOT / "src/codegen/cpu_module.cpp").read_text())
    assert set(in_cmake) == {*in_command, "-fno-gnu-unique"}


def defined_in(body):
    names = {getattr(each, "name", None) or getattr(getattr(each, "target", None), "id", "_") for each in body}
    names |= {each.targets[0].id for each in body if isinstance(each, ast.Assign)}
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("name", ["_core", "_builder", "_hosts"])
def test_a_stub_has_its_modules_names_and_no_other(name):
    module = importlib.import_module(f"ferrule.{name}")
    stub = ast.parse((ROOT / f"python/ferrule/{name}.pyi").read_text()).body
    stub = [each for each in stub if "TypeAlias" not in ast.unparse(each)]
    scopes = [(module, stub), *((getattr(module, c.name), c.body) for c in stub if isinstance(c, ast.ClassDef))]
    for scope, body in scopes:
        assert defined_in(body) == {each for each in vars(scope) if not each.startswith("_")}, scope
