"""`cmake --install`, and what the libraries export and need."""

import re
import sys
from pathlib import Path

import pytest
from installed import MAIN_JOB, check_app, check_command, check_transport, outside, write_model
from support import BUILD, ROOT, run


def binutil(name, *arguments):
    return run(run("gcc", f"-print-prog-name={name}").stdout.strip(), *arguments).stdout


def binaries(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    assert run("cmake", "--install", BUILD, "--strip", "--prefix", "first", cwd=folder).stderr == ""
    return (folder / "first").rename(folder / "moved hère")


@pytest.fixture(scope="module")
def plugin(prefix, tmp_path_factory):
    """Its compiler is newer than the libstdc++ of many systems."""
    folder = tmp_path_factory.mktemp("plugin")
    run(prefix / "bin/ferrule", "new", "acme", cwd=folder)
    run(prefix / "bin/ferrule", "compile", "acme", "-o", "libacme.so", cwd=folder)
    return folder / "libacme.so"


def test_a_moved_installation_needs_only_the_systems_libraries(prefix, plugin, tmp_path):
    assert outside(prefix / "bin/ferrule", "--prefix").stdout == f"{prefix}\n"
    check_command(prefix / "bin/ferrule", plugin, tmp_path, prefix)


def test_it_names_no_folder_outside_itself(prefix):
    folders = re.findall(r"(?:RPATH|RUNPATH).*\[(.*)\]", binutil("readelf", "--dynamic", "--wide", *binaries(prefix)))
    assert len(folders) > 10
    assert [each for each in ":".join(folders).split(":") if not each.startswith("$ORIGIN")] == []
    assert [path.name for path in prefix.rglob("*.cmake") if str(ROOT) in path.read_text()] == []


def test_it_leaves_a_conda_python_its_own_libstdcxx(prefix):
    """conda's PyTorch, imported later, would not run with the system's."""
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    mapped = outside(sys.executable, "-c", script, prefix / "lib/libferrule_builder.so").stdout
    assert f"{Path(sys.prefix).resolve()}/lib/libstdc++.so" in mapped


def test_it_runs_with_the_libstdcxx_of_gcc_12(prefix, plugin):
    """Ubuntu 22.04 and Debian 12 have that one."""
    too_new = r"\S+@(?:GLIBCXX_3\.4\.(?:3[1-9]|[4-9]\d)|CXXABI_1\.3\.(?:1[4-9]|[2-9]\d)|GCC_1[3-9]\.0\.0)\b"
    assert re.findall(too_new, binutil("nm", "-Dju", *binaries(prefix), plugin)) == []


def test_another_protobuf_in_the_process_is_never_called(prefix, plugin, tmp_path):
    """The impostor has the name of the real one, and every function of it and of libonnx. Each is a trap."""
    (needed,) = re.findall(r"\[(libprotobuf.*)\]", binutil("readelf", "--dynamic", BUILD / "lib/libferrule_builder.so"))
    symbols = binutil("nm", "-D", "--defined-only", f"{sys.prefix}/lib/{needed}", f"{sys.prefix}/lib/libonnx.so")
    names = set(re.findall(r" T (_ZNK?(?:6google|4onnx)\w+)", symbols))
    (tmp_path / "trap.c").write_text("void trap(void) { __builtin_trap(); }")
    (tmp_path / "names.ld").write_text("".join(f"{name} = trap;\n" for name in names))
    run("gcc", "-shared", "-fPIC", "trap.c", "names.ld", f"-Wl,-soname,{needed}", "-o", "impostor.so", cwd=tmp_path)
    write_model(tmp_path)
    build = ["build", "m.onnx", "-o", "e.fer", "--plugin", plugin]
    options = {"env": {"LD_PRELOAD": "./impostor.so"}, "cwd": tmp_path}
    assert "undefined symbol" in run(BUILD / "bin/ferrule", *build, status=127, **options).stderr
    run(prefix / "bin/ferrule", *build, **options)


def test_each_bundled_library_has_its_licence(prefix):
    packages = {"absl": "libabseil", "utf8": "libprotobuf", "z": "libzlib"}
    licences = [path.name for path in (prefix / "share/ferrule/licenses").iterdir() if any(path.iterdir())]
    names = {re.match(r"libferrule-([a-z]+8?)", path.name)[1] for path in prefix.rglob("libferrule-*")}
    assert {"absl", "protobuf"} <= names
    assert [name for name in {*names, "onnxruntime"} if packages.get(name, name) not in " ".join(licences)] == []


def test_only_the_public_api_is_exported():
    """Apart from ferrule::detail, under a version that only the libraries of the same release ask for."""
    declared = set(re.findall(r"\w+", " ".join(path.read_text() for path in (ROOT / "include").rglob("*.h*"))))
    for name in "", "_target", "_io", "_builder":
        symbols = binutil("nm", "-DCj", "--defined-only", BUILD / f"lib/libferrule{name}.so").splitlines()
        assert len(symbols) > 3
        for symbol, _, version in (each.partition("@@") for each in symbols if not each.startswith("FERRULE_")):
            path = re.match(r"(?:[\w ]+ for )?([\w:~]+)", symbol)[1].replace("~", "").split("::")
            assert version.startswith("FERRULE_PRIVATE") == (path[:2] == ["ferrule", "detail"]), symbol
            assert "detail" in path or set(path) <= declared, symbol


def test_the_stripped_runtime_is_under_a_megabyte(tmp_path):
    binutil("strip", "-o", tmp_path / "stripped", BUILD / "lib/libferrule.so")
    assert (tmp_path / "stripped").stat().st_size < 1_000_000


def test_a_first_call_imports_nothing_slow(tmp_path):
    script = "import ferrule, sys; ferrule.op('GridSample'); print(*sys.modules)"
    imported = set(run(sys.executable, "-S", "-c", script, cwd=tmp_path).stdout.split())
    assert imported & {"importlib.metadata", "json", "numpy", "pathlib", "re", "typing"} == set()


def test_a_module_exports_only_its_entry_points():
    modules = [*BUILD.glob("lib/ferrule/transports/*.so"), *BUILD.glob("python/ferrule/*.so")]
    modules += [BUILD / "lib/libferrule_custom_ops.so", *BUILD.glob("lib/ferrule/*.so")]
    assert set(binutil("nm", "-Dj", "--defined-only", *modules).split()) == {
        "ferruleMessageCodec",
        "ferruleTransportPlugin",
        "ferruleRegisterCustomOps",
        "RegisterCustomOps",
        *(f"PyInit_{name}" for name in ("_core", "_builder", "_hosts")),
    }


def test_an_outside_project_finds_the_package(prefix, tmp_path):
    check_app(tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert str(prefix) in (tmp_path / "CMakeCache.txt").read_text().split("Ferrule_DIR:")[1].splitlines()[0]
    check_transport(prefix / "bin/ferrule", tmp_path)


def test_an_outside_project_configures_with_the_sources(tmp_path):
    run("cmake", "-S", ROOT / "examples/app", "-B", tmp_path, "-G", "Ninja", f"-DFERRULE_SOURCE={ROOT}")
    targets = run("ninja", "-C", tmp_path, "-t", "targets", "all").stdout
    assert "ferrule/lib/libferrule.so:" in targets
    assert "ferrule_test" not in targets


@pytest.mark.long
def test_an_outside_project_builds_with_the_sources(tmp_path):
    check_app(tmp_path, "-G", "Ninja", f"-DFERRULE_SOURCE={ROOT}")


def test_the_delegate_runs_where_onnxruntime_has_chosen_the_systems_libstdcxx(plugin, tmp_path):
    run(sys.executable, MAIN_JOB, plugin, "onnxruntime", "ferrule", cwd=tmp_path)
