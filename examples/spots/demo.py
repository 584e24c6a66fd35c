"""Builds the spot detector for every device present, saves it, loads it, runs it, and draws what it finds."""

import argparse
import importlib.metadata
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from model import detector
from PIL import Image, ImageDraw, ImageFont, ImageOps

import ferrule

RUNS = 20
LINE_HEIGHT = 26
COLUMNS = (12, 150, 230, 330, 430)


class Result(NamedTuple):
    device: str
    boxes: Any
    load_ms: float
    run_ms: float


def hubble_deep_field() -> Path:
    """NASA's photograph (public domain), from the files of scikit-image."""
    return Path(str(importlib.metadata.distribution("scikit-image").locate_file("skimage/data/hubble_deep_field.jpg")))


def read_photo(path: Path) -> Image.Image:
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode.startswith("I;16"):  # Pillow would clip these to 255, not scale them.
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    return photo.convert("RGB")


def run_on(device: str, engine_file: Path, plugin: Path, photo: Image.Image) -> Result:
    start = time.perf_counter()
    engine = ferrule.load(engine_file, plugins=[plugin], device=device)
    load_ms = (time.perf_counter() - start) * 1e3
    inputs = {"image": np.asarray(photo)[None]}
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        outputs = engine.run(inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return Result(device, outputs["boxes"], load_ms, statistics.median(times))


def table_of(results: list[Result]) -> list[tuple[str, ...]]:
    names = ferrule.devices()
    rows = [
        (r.device, str(len(r.boxes)), f"{r.load_ms:.1f} ms", f"{r.run_ms:.2f} ms", names[r.device]) for r in results
    ]
    return [("device", "spots", "load", "run", "name"), *rows]


def draw(photo: Image.Image, boxes: Any, table: list[tuple[str, ...]]) -> Image.Image:
    picture = Image.new("RGB", (max(photo.width, 760), photo.height + LINE_HEIGHT * len(table) + 16), "white")
    picture.paste(photo)
    pen = ImageDraw.Draw(picture)
    for box in boxes:
        pen.rectangle(box.tolist(), outline=(60, 255, 120), width=max(1, max(photo.size) // 1000))
    for line, row in enumerate(table):
        for x, cell in zip(COLUMNS, row, strict=True):
            pen.text((x, photo.height + 10 + LINE_HEIGHT * line), cell, "black", ImageFont.load_default(17))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, nargs="?", help="by default, the Hubble Deep Field")
    parser.add_argument("--plugin", type=Path, required=True, help="the library with example::Peaks")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the engine and the picture")
    args = parser.parse_args()
    photo = read_photo(args.photo or hubble_deep_field())

    args.output.mkdir(parents=True, exist_ok=True)
    engine_file = args.output / "spots.fer"
    ferrule.build(detector(), target=list(ferrule.devices()), plugins=[args.plugin]).save(engine_file)
    results = [run_on(device, engine_file, args.plugin, photo) for device in ferrule.devices()]

    table = table_of(results)
    draw(photo, results[0].boxes, table).save(args.output / "spots.png")
    for row in table:
        print("{:<14} {:>5} {:>10} {:>10}   {}".format(*row))
    print(f"\nwrote {engine_file} and {args.output / 'spots.png'}")


if __name__ == "__main__":
    try:
        main()
    except (ferrule.Error, OSError) as error:
        sys.exit(f"demo: {error}")
