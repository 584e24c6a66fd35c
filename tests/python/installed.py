"""What every kind of installation must do, away from the checkout and from the environment that built it."""

import os
import re

import numpy as np
from PIL import Image
from support import ROOT, model, run

DEVELOPMENT = ("CC", "CXX", "CCACHE_BASEDIR", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
PLAIN_PATH = ":".join(each for each in os.environ["PATH"].split(":") if not each.startswith(f"{ROOT}/"))
SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
MAIN_JOB = ROOT / "tests/programs/main_job.py"


def outside(*command, **options):
    """Runs a command without what `./dev` puts into the environment."""
    return run("env", *(f"--unset={name}" for name in DEVELOPMENT), f"PATH={PLAIN_PATH}", *command, **options)


def write_model(folder, operator="acme.ScaleShift<scale = 3.0>"):
    """The operator, and then a node for the delegate: together they give [0, 6] for [-1, 2]."""
    proto = model(f"(float[N] x) => (float[N] y) {{ t = {operator}(x)  y = ThresholdedRelu(t) }}")
    proto.opset_import.add(domain="acme", version=1)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())


def check_command(ferrule, plugin, folder, home):
    """The command builds and runs a model, and reads an image, with libraries from `home` and the system's alone."""
    write_model(folder)
    np.save(folder / "x.npy", np.float32([-1, 2]))
    Image.new("RGB", (1, 1), (1, 2, 3)).save(folder / "x.png")
    (folder / "image.onnx").write_bytes(
        model("(uint8[1, 1, 1, 3] x) => (uint8[1, 1, 1, 3] z) { z = Identity(x) }").SerializeToString()
    )
    loaded = set()
    for arguments in (
        ["build", "m.onnx", "-o", "e.fer", "--plugin", plugin],
        ["run", "e.fer", "--input", "x=x.npy", "--output", "out", "--plugin", plugin],
        ["run", "image.onnx", "--input", "x=x.png", "--output", "out"],
    ):
        log = outside("LD_DEBUG=libs", ferrule, *arguments, cwd=folder).stderr
        loaded |= {os.path.normpath(path) for path in re.findall(r"calling fini: (/.*) \[0\]", log)}
    assert np.load(folder / "out/y.npy").tolist() == [0, 6]
    assert np.load(folder / "out/z.npy").ravel().tolist() == [1, 2, 3]
    assert any(path.endswith("/libonnxruntime.so.1") for path in loaded)
    assert [path for path in loaded if not path.startswith((*SYSTEM, f"{home}/", str(plugin)))] == []


def check_app(folder, *options, run=run):
    """Builds examples/app, and runs its program with its plugin."""
    run("cmake", "-S", ROOT / "examples/app", "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", len(os.sched_getaffinity(0)))
    write_model(folder, "example.Scale<factor = 3.0>")
    assert outside(folder / "app", "m.onnx", "libscale.so", cwd=folder).stdout == "y: 0 6\n"


def check_transport(ferrule, folder):
    """The transport that `check_app` built."""
    report = outside(ferrule, "transports", "example", "--transport", folder / "libexample_transport.so").stdout
    assert "example://0" in report
