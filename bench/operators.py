"""The standard operators' tables, and their chart."""

import importlib.metadata
import platform
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import deform_attention
import deform_conv
import grid_sample
import letterbox
import manual
import nms
import roi_align
from harness import Family, Row, measure
from timing import THREADS, duration, table_header, table_row

FAMILIES: dict[str, Family] = {
    "roi_align": roi_align.FAMILY,
    "deform_attention": deform_attention.FAMILY,
    "deform_conv": deform_conv.FAMILY,
    "grid_sample": grid_sample.FAMILY,
    "nms": nms.FAMILY,
    "letterbox": letterbox.FAMILY,
}
PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "PyTorch": "torch", "OpenCV": "opencv-python-headless"}
NEAR_FLOOR = 1.3
GPU_TARGET = 2
GPU_BANDWIDTH_SHARE = 0.7


@cache
def has_gpu() -> bool:
    """Asks in another process, since CUDA does not survive a fork."""
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return Path("/dev/nvidiactl").exists() and subprocess.run([sys.executable, "-c", probe]).returncode == 0


def verdict(row: Row, target: float, near_floor: float = NEAR_FLOOR) -> str:
    return "met" if row.ratio >= target else "at the floor" if row.ours <= near_floor * row.floor else "missed"


def table(rows: Sequence[Row], target: float, near_floor: float = NEAR_FLOOR) -> str:
    peers = [peer for peer in PEERS if any(peer in row.peers for row in rows)]
    lines = [table_header("Case", "Shape", "Ferrule", *peers, "Floor", "Ratio", f"{target:g}×")]
    for row in rows:
        times = [duration(row.peers[peer]) if peer in row.peers else "" for peer in peers]
        ratio = f"{row.ratio:.1f}×" if row.peers else ""
        cells = row.name, row.shape, duration(row.ours), *times, duration(row.floor), ratio
        lines.append(table_row([*cells, verdict(row, target, near_floor)]))
    return "\n".join(lines)


def machine() -> str:
    """What the figures were taken on, as a table."""
    found = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [importlib.metadata.version(package) for package in PEERS.values()]
    row = table_row([found[1] if found else platform.machine(), THREADS, *versions])
    return f"{table_header('Processor', 'Threads', *PEERS)}\n{row}"


def run(name: str, rounds: int, only: str) -> list[Row]:
    """Prints a family's table, and another for the GPU where there is one. Gives the CPU's rows."""
    family = FAMILIES[name]

    def rows(on_gpu: bool) -> list[Row]:
        return [
            measure(case, rounds, on_gpu) for case in family.cases() if re.search(only, f"{case.name} {case.shape}")
        ]

    on_cpu = rows(on_gpu=False)
    print(table(on_cpu, family.target), flush=True)
    if has_gpu():
        print(f"\nOn the GPU:\n\n{table(rows(on_gpu=True), GPU_TARGET, 1 / GPU_BANDWIDTH_SHARE)}", flush=True)
    return on_cpu


def draw(text: str) -> None:
    """A dot for each case of the manual's tables at its ratio, and a bar at each family's target."""
    figure, axes = manual.figure(7.5, 0.42 * len(FAMILIES) + 1.2)
    for label, colour in ("met", "#1b7837"), ("at the floor", "#2166ac"), ("missed", "#d6604d"):
        dots = [
            (float(ratio), line)
            for line, name in enumerate(FAMILIES)
            for ratio in re.findall(rf"([\d.]+)× \| {label} \|", manual.find_table(text, name)[1])
        ]
        if dots:
            axes.plot([x for x, _ in dots], [y for _, y in dots], "o", color=colour, alpha=0.7, label=label)
    targets = [family.target for family in FAMILIES.values()]
    axes.plot(targets, range(len(FAMILIES)), "|", color="black", markersize=20, label="target")
    axes.set_xscale("log")
    ticks = [tick for tick in (1, 2, 3, 5, 10, 20, 50, 100) if tick <= 1.5 * axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(FAMILIES)), [family.title for family in FAMILIES.values()])
    axes.set(xlabel="The fastest peer's time over Ferrule's", ylim=(len(FAMILIES) - 0.5, -0.5))
    axes.grid(axis="x", color="#dddddd")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    manual.save(figure, "operators.svg")


def write_docs(results: Mapping[str, Sequence[Row]]) -> None:
    tables = {name: table(rows, FAMILIES[name].target) for name, rows in results.items()}
    for name, lines in {"machine": machine(), **tables}.items():
        manual.replace_table(name, lines)
    draw(manual.PAGE.read_text())
