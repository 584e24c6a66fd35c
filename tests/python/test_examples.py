import re
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import BUILD, ROOT, run, shared

import ferrule

PROGRAMS = {"python": [sys.executable, ROOT / "examples/ultraface/ultraface.py"], "cpp": [BUILD / "bin/ultraface"]}


@pytest.mark.parametrize("language", PROGRAMS)
def test_ultraface_finds_the_astronaut_from_a_saved_engine(language, tmp_path):
    model, photo = shared("models/ultraface-rfb-320.onnx"), shared("photos/astronaut.jpg")
    run(*PROGRAMS[language], "build", model, tmp_path / "faces.fer", "host", "opencl://0-0")
    for device in "cpu://", "opencl://0-0":
        (face,) = run(*PROGRAMS[language], "detect", tmp_path / "faces.fer", photo, device).stdout.splitlines()
        score, *box = map(float, re.findall(r"[\d.]+", face))
        assert score > 0.7
        np.testing.assert_allclose(box, [183, 63, 268, 176], atol=1)


def test_the_demo_finds_spots_where_they_were_drawn(tmp_path, device):
    spots = [(100, 80, 5), (400, 300, 9), (650, 120, 14)]
    photo = Image.new("RGB", (800, 400))
    for x, y, radius in spots:
        ImageDraw.Draw(photo).circle((x, y), radius, "white")
    photo.save(tmp_path / "photo.png")
    plugin = BUILD / "lib/libspots.so"
    stand_in = (
        {"LD_LIBRARY_PATH": str(BUILD / "lib/tests/fake_cuda")} if "Stand-in" in ferrule.devices()[device] else {}
    )
    done = run(
        sys.executable,
        ROOT / "examples/spots/demo.py",
        tmp_path / "photo.png",
        "--plugin",
        plugin,
        "--output",
        tmp_path,
        env=stand_in,
    )
    assert re.search(rf"^{device} +3 ", done.stdout, re.MULTILINE)
    assert Image.open(tmp_path / "spots.png").height > photo.height

    boxes = ferrule.load(tmp_path / "spots.fer", plugins=plugin, device=device).run({"image": np.asarray(photo)[None]})[
        "boxes"
    ]
    centres = sorted(((boxes[:, :2] + boxes[:, 2:]) / 2).tolist())
    np.testing.assert_allclose(centres, [spot[:2] for spot in spots], atol=4)
