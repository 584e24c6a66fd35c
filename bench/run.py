"""Times Ferrule beside its peers, checks that their results agree, and prints the tables of docs/performance.md."""

import argparse
import importlib.metadata
import subprocess
from collections.abc import Callable
from pathlib import Path

import no_telemetry  # noqa: F401 (it must come before the peers)

# isort: split
import building
import convolutional
import cpu_kernels
import detector
import guests
import hosts
import loading
import models
import operators
import overheads
import startup
import transports
from timing import ROUNDS, THREADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    others: dict[str, Callable[[], object]] = {
        "detector": lambda: (
            detector.main(args.model, args.photo)
            if args.model and args.photo
            else print("Skipped: it needs --model and --photo.")
        ),
        "networks": lambda: convolutional.speeds(args.rounds, args.only, args.model, args.write),
        "layers": lambda: convolutional.show_layers(args.only, args.model),
        "costs": lambda: convolutional.costs(args.rounds, args.only, args.model),
        "sizes": lambda: convolutional.changing_sizes(args.rounds),
        "models": lambda: models.main(args.rounds, args.only, args.write),
        "guests": lambda: guests.main(args.rounds),
        "building": building.main,
        "hosts": lambda: hosts.main(args.rounds, args.only),
        "loading": loading.main,
        "overheads": overheads.main,
        "native": lambda: subprocess.run(["ferrule-bench"], check=True),
        "cpu_kernels": cpu_kernels.main,
        "registry": lambda: subprocess.run(["ferrule-bench-registry"], check=True),
        "startup": startup.main,
        "transports": transports.main,
    }
    known = [*operators.FAMILIES, *others]
    choices = f"any of {', '.join(known)}; `operators` is every family; by default all"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    parser.add_argument(
        "--model", type=Path, help="UltraFace's version-RFB-320.onnx, for the detector and the networks"
    )
    parser.add_argument("--photo", type=Path, help="a photograph with a face, for the detector")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="for each case of an operator")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", default="", metavar="REGEX", help="only the operators' cases or the models that match")
    part.add_argument(
        "--write", action="store_true", help="put the tables of the operators, networks and models into the manual"
    )
    args = parser.parse_args()
    names = [each for name in args.names or known for each in (operators.FAMILIES if name == "operators" else [name])]
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark {unknown.pop()!r}")

    peers = ("apache-tvm-ffi", "onnxruntime", "opencv-python-headless", "openvino", "pyopencl", "torch", "torchvision")
    print(f"{THREADS} threads;", ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers))
    results = {}
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if name in others:
            others[name]()
        else:
            results[name] = operators.run(name, args.rounds, args.only)
    if args.write and results:
        operators.write_docs(results)


if __name__ == "__main__":
    main()
