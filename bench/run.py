"""Times Ferrule beside its peers, checks that their results agree, and prints the tables of docs/performance.md."""

import argparse
import importlib.metadata
import subprocess
from collections.abc import Callable
from pathlib import Path

import detector
import letterbox
import nms
import transports
from timing import THREADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    benchmarks: dict[str, Callable[[], object]] = {
        "letterbox": letterbox.main,
        "nms": nms.main,
        "detector": lambda: (
            detector.main(args.model, args.photo)
            if args.model and args.photo
            else print("Skipped: it needs --model and --photo.")
        ),
        "native": lambda: subprocess.run(["ferrule-bench"], check=True),
        "transports": transports.main,
    }
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(benchmarks)}; by default all")
    parser.add_argument("--model", type=Path, help="UltraFace's version-RFB-320.onnx, for the detector")
    parser.add_argument("--photo", type=Path, help="a photograph with a face, for the detector")
    args = parser.parse_args()
    if unknown := set(args.names) - set(benchmarks):
        parser.error(f"there is no benchmark {unknown.pop()!r}")

    peers = ("onnxruntime", "opencv-python-headless", "openvino", "pyopencl")
    print(f"{THREADS} threads;", ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers))
    for name in args.names or benchmarks:
        print(f"\n## {name}\n", flush=True)
        benchmarks[name]()


if __name__ == "__main__":
    main()
