"""The manual's examples are run, or are quotations of files that the build compiles."""

import re
import sys

import pytest
from support import BUILD, ROOT, program, run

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"[^\[]\]\((?!https:)([^)#]+)", re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
