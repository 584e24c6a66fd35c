"""Engines in pickles, and on a Dask cluster."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import BUILD, PLAIN, ROOT, build, floats, run

import ferrule

GRAPH = "(float[N] x) => (float[N] y) { t = c.AddBias(x)  u = Shrink<lambd = 0.0>(t)  y = Neg(u) }"


def run_elsewhere(engine, folder, **options):
    (folder / "engine.pickle").write_bytes(pickle.dumps(engine))
    script = "import pickle; e = pickle.load(open('engine.pickle', 'rb')); print(e.device, e.run({'x': [1]})['y'])"
    return run(sys.executable, "-c", script, cwd=folder, **options)


def test_a_pickle_keeps_its_plugins_wherever_it_is_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(PLAIN.parent)
    engine = build(GRAPH, plugins=iter([PLAIN.name]))
    monkeypatch.chdir(tmp_path)
    assert run_elsewhere(engine, tmp_path).stdout == "cpu:// [-2.]\n"


def test_a_pickle_keeps_its_device_and_its_bytes(device):
    engine = ferrule.load(bytes(build(GRAPH, target=["host", device])), PLAIN, device)
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(engine))))
    assert (again.device, bytes(again)) == (device, bytes(engine))
    assert again.run({"x": floats(1)})["y"].tolist() == [-2]


def test_a_pickle_allows_code_only_if_its_engine_did(tmp_path):
    library = shutil.copy(PLAIN, tmp_path)
    built = build(GRAPH, plugins=library, embed_plugins=True)
    trusted = ferrule.load(bytes(built), allow_code=True)
    with ferrule.registry.load_library(library):
        untrusted = ferrule.load(bytes(built))
    assert run_elsewhere(trusted, tmp_path).stdout == "cpu:// [-2.]\n"
    assert "CodeNotAllowedError" in run_elsewhere(untrusted, tmp_path, status=1).stderr


def test_a_pickle_keeps_its_threads_and_its_onnxruntime(tmp_path):
    other = tmp_path / "other.so"
    other.symlink_to(BUILD / "lib/ferrule/libonnxruntime.so.1")
    engine = build(GRAPH, threads=3, onnxruntime=other)
    assert engine.__reduce__()[1][1]["threads"] == 3
    other.unlink()
    with pytest.raises(ferrule.Error, match=r"other\.so"):
        pickle.loads(pickle.dumps(engine))


# Every process of the cluster starts with this, which notes each address and stops any that is not the loopback's.
WATCH = """
import os, sys

def watch(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        with open(os.path.join(os.path.dirname(__file__), "addresses"), "a") as log:
            print(event, arguments[1][0], file=log)
        if arguments[1][0] != "127.0.0.1":
            raise PermissionError(arguments[1])

sys.addaudithook(watch)
"""


def test_the_cluster_finds_each_images_spot_and_stays_on_the_loopback(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/spots")
    from model import detector

    plugin = BUILD / "lib/libspots.so"
    ferrule.build(detector(), plugins=plugin).save(tmp_path / "spots.fer")
    centres = {f"{i}.png": (60 + 30 * i, 300 - 20 * i) for i in range(12)}
    for name, centre in centres.items():
        photo = Image.new("RGB", (500, 400))
        ImageDraw.Draw(photo).circle(centre, 7, "white")
        photo.save(tmp_path / name)
    (tmp_path / "bad.png").write_text("no image")
    (tmp_path / "sitecustomize.py").write_text(WATCH)

    example = [sys.executable, ROOT / "examples/cluster/cluster.py", "spots.fer", "bad.png", *centres]
    paths = {"PYTHONPATH": f"{tmp_path}:{BUILD}/python"}
    done = run(*example, "--plugin", plugin, "--workers", 2, status=1, env=paths, cwd=tmp_path, timeout=300)
    bad, *results = map(json.loads, done.stdout.splitlines())
    assert "cannot identify" in bad["error"]
    assert [each["image"] for each in results] == list(centres)
    found = [np.reshape(each["boxes"], (2, 2)).mean(axis=0) for each in results]
    np.testing.assert_allclose(found, list(centres.values()), atol=3)
    assert set((tmp_path / "addresses").read_text().splitlines()) == {
        "socket.bind 127.0.0.1",
        "socket.connect 127.0.0.1",
    }
