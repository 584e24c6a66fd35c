"""Runs a detector over many images on a local Dask cluster, and prints a line of JSON for each.

The engine takes the uint8 input "image" and gives "boxes", as those of the demo and of UltraFace do.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from PIL import Image, ImageOps

import ferrule


def detect(path: Path, engine: ferrule.Engine) -> dict[str, Any]:
    """Runs on a worker. One bad image does not stop the others."""
    try:
        with Image.open(path) as photo:
            pixels = np.asarray(ImageOps.exif_transpose(photo).convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        return {"image": str(path), "error": str(error)}
    return {"image": str(path), "boxes": engine.run({"image": pixels[None]})["boxes"].tolist()}


def local_cluster(workers: int) -> Any:
    """Whoever reaches a Dask scheduler can run code, so every port is on the loopback interface."""
    return LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        # Dask serves HTTP even without a dashboard, and on every interface unless it is given an address.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--plugin", type=Path, action="append", default=[])
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1")

    # Its pickle keeps the plugins, and the one thread that a worker should use.
    engine = ferrule.load(args.engine, plugins=args.plugin, threads=1)
    failed = False
    with local_cluster(args.workers) as cluster, Client(cluster) as client:  # type: ignore[no-untyped-call]
        on_workers = client.scatter(engine, broadcast=True, hash=False)  # Each loads it once.
        for future in client.map(detect, args.images, engine=on_workers, pure=False):
            result = future.result()
            failed |= "error" in result
            print(json.dumps(result), flush=True)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ferrule.Error as error:
        sys.exit(f"cluster: {error}")
