"""Puts tables and charts into docs/performance.md."""

import re
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "performance.md"


def find_table(text: str, name: str) -> re.Match[str]:
    """Its group is the rows after `<!-- table: NAME -->`."""
    found = re.search(rf"<!-- table: {name} -->\n((?:\|.*\n)*)", text)
    if not found:
        raise SystemExit(f"the manual has no place for the table of {name}")
    return found


def replace_table(name: str, lines: str) -> None:
    text = PAGE.read_text()
    start, end = find_table(text, name).span(1)
    PAGE.write_text(f"{text[:start]}{lines}\n{text[end:]}")


def figure(width: float, height: float) -> tuple[Any, Any]:
    """A figure and its axes."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ferrule", "font.family": "sans-serif"})
    matplotlib.rcParams["figure.constrained_layout.w_pad"] = 0.2
    drawing = Figure((width, height), layout="constrained")
    axes = drawing.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return drawing, axes


def save(drawing: Any, name: str) -> None:
    drawing.savefig(DOCS / name, metadata={"Date": None, "Creator": None})
