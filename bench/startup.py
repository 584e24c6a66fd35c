"""What a new process pays for Ferrule: the import, the first call, and the size of the runtime library."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, print_header, print_row

BUILD = Path(__file__).parents[1] / "build/release"
PROCESSES = 9
# Each is what comes first and is not timed, and then what is.
WORK = {
    "`import ferrule`": ("", "import ferrule"),
    "`import tvm_ffi`": ("", "import tvm_ffi"),
    "`import ferrule`, after NumPy": ("import numpy", "import ferrule"),
    "`import tvm_ffi`, after NumPy": ("import numpy", "import tvm_ffi"),
    "The first `ferrule.op`, which loads the standard operators": ("import ferrule", "ferrule.op('GridSample')"),
    "Its search for entry points": ("import ferrule", "ferrule._installed.load()"),
    "That search by `importlib.metadata`": ("", "import importlib.metadata as m; m.entry_points(group='none')"),
}
# tvm-ffi would import PyTorch, which takes seconds, wherever that is installed.
SCRIPT = """
import sys, time
sys.modules["torch"] = None
{}
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def seconds_in_new_process(before: str, work: str, cache: str) -> float:
    command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", SCRIPT.format(before, work)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def stripped_size(library: Path) -> int:
    strip = subprocess.run(["gcc", "-print-prog-name=strip"], check=True, capture_output=True, text=True).stdout
    with tempfile.NamedTemporaryFile() as copy:
        subprocess.run([strip.strip(), "-o", copy.name, library], check=True)
        return Path(copy.name).stat().st_size


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        # The first round compiles the bytecode.
        _, *rounds = ([seconds_in_new_process(*each, cache) for each in WORK.values()] for _ in range(1 + PROCESSES))
    print_header("In a new process", "Time")
    for name, times in zip(WORK, zip(*rounds, strict=True), strict=True):
        print_row([name, duration(statistics.median(times))])
    print()
    print_header("Library", "Stripped")
    for name in "libferrule.so", "ferrule/transports/libferrule_cpu.so", "ferrule/plugins/libferrule_ops.so":
        print_row([f"`{Path(name).name}`", f"{stripped_size(BUILD / 'lib' / name):,} bytes"])
