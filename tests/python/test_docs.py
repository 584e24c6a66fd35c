"""The manual's examples are run, or are quotations of files that the build compiles."""

import json
import re
import sys
import tomllib

import pytest
from support import BUILD, ROOT, model, program, run

import ferrule

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tutorial's steps build on each other, so test_authoring.py runs them.
ALONE = [page for page in PAGES[1:] if page.stem != "tutorial"]
BLOCK = re.compile(r"(?:<!-- (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)


def needs_torch(source, language, text):
    return not source and language == "python" and re.search(r"\bimport torch\b|\bferrule\.torch\b", text)


def blocks(pages):
    return [
        pytest.param(*found, id=f"{page.stem}-{i}", marks=[pytest.mark.long] if needs_torch(*found) else [])
        for page in pages
        for i, found in enumerate(BLOCK.findall(page.read_text()))
    ]


@pytest.mark.parametrize(("source", "language", "text"), [block for block in blocks(PAGES) if block.values[0]])
def test_a_quotation_is_in_its_file(source, language, text):
    assert text in (ROOT / source).read_text()


@pytest.mark.parametrize(
    ("source", "language", "text"),
    [b for b in blocks(ALONE) if not b.values[0] and b.values[1] in ("python", "sh")],
)
def test_an_example_runs(source, language, text, tmp_path):
    (tmp_path / "build").mkdir()
    for link in BUILD, ROOT / "examples", ROOT / "include", ROOT / ".dev":
        (tmp_path / link.relative_to(ROOT)).symlink_to(link)
    for name in re.findall(r"^(arm-none-eabi-gcc|qemu-\S+)", text, re.MULTILINE):
        program(name)
    python = ROOT / ".dev/torch/bin/python" if needs_torch(source, language, text) else sys.executable
    done = run(*([python, "-c"] if language == "python" else ["bash", "-ec"]), text, cwd=tmp_path)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("source", "language", "text"), [b for b in blocks(PAGES[:1]) if b.values[:2] == ("", "python")]
)
def test_an_excerpt_in_the_readme_runs(source, language, text, tmp_path):
    """It may take for granted the imports, an array `x`, `model.onnx` and `libscale.so`."""
    (tmp_path / "libscale.so").symlink_to(BUILD / "lib/libscale.so")
    proto = model("(float[N] x) => (float[N] y) { t = example.Scale<factor = 3.0>(x)  y = Neg(t) }")
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    run(sys.executable, "-c", f"import ferrule, numpy as np\nx = np.float32([1, 2])\n{text}", cwd=tmp_path)


@pytest.mark.parametrize(
    ("source", "language", "text"),
    [b for b in blocks(PAGES) if not b.values[0] and b.values[1] not in ("", "python", "sh")],
)
def test_any_other_block_is_data_that_parses(source, language, text):
    assert language in ("json", "toml"), "name the file that it quotes, in a comment on the line above"
    assert (json if language == "json" else tomllib).loads(text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "code", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_commands_page_has_each_command_and_option():
    page = (ROOT / "docs/command-line.md").read_text()
    commands = re.findall(r"^  (\w+) ", run("ferrule", "--help").stdout.lower().split("subcommands:")[1], re.MULTILINE)
    assert set(re.findall(r"^ferrule (\w+)", page, re.MULTILINE)) == set(commands)
    helps = run("ferrule", "--help").stdout + "".join(run("ferrule", each, "--help").stdout for each in commands)
    options = re.compile(r"--\w[\w-]+")
    assert set(options.findall(page)) ^ set(options.findall(helps)) <= {"--help", "--version"}


def quoted_names(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", BLOCK.sub("", text)))))


def names_in(*patterns):
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    return set(re.findall(r"\w+", " ".join(f"{path.name} {path.read_text()}" for path in paths)))


def test_the_api_page_has_every_header_and_python_name_and_no_other():
    page = (ROOT / "docs/api.md").read_text()
    headers = {path.name for path in (ROOT / "include/ferrule").glob("*.h*")}
    assert {name for name in headers if f"`{name}`" not in page} <= {"export.hpp"}
    modules = ferrule, ferrule.define, ferrule.onnx, ferrule.onnxruntime
    public = {name for module in modules for name in module.__all__ if not name.endswith("Error")}
    assert public - quoted_names(page) == set()
    assert quoted_names(page) - names_in("include/**/*.h*", "python/ferrule/*.py*") == set()


def test_the_porting_page_names_calls_that_exist():
    rows = [line.split("|")[1:3] for line in (ROOT / "docs/porting.md").read_text().splitlines() if line[:2] == "| "]
    ours = quoted_names(" ".join(theirs if own == " The same " else own for theirs, own in rows))
    assert len(ours) > 60
    assert ours - names_in("include/**/*.h*") == set()


def test_the_source_has_the_layers_of_the_architecture_page():
    table = (ROOT / "docs/architecture.md").read_text().split("| Library | Folders |")[1].split("\n\n")[0]
    order = re.findall(r"`(\w+)`", table)
    assert set(order) == {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}
    for path in (path for folder in ("src", "plugins", "hosts", "python") for path in (ROOT / folder).rglob("*.[ch]*")):
        top, folder = path.relative_to(ROOT).parts[:2]
        allowed = order[: order.index(folder) + 1] if top == "src" and folder in order else []
        if path.suffix in (".c", ".cpp", ".h", ".hpp"):
            assert set(re.findall(r'#include "(?:[./]|src)*(\w+)/', path.read_text())) & set(order) <= set(allowed), (
                path
            )
