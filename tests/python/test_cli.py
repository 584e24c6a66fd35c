import json

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps
from support import PLAIN, ZOO, floats, model, run

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[N] x) => (float[N] y) { t = c.AddBias(x)  y = Neg(t) }"), "m.onnx")
    np.save("x.npy", floats(1, 2))


def read_back(path, kind="uint8[N, H, W, 3]"):
    """What the command makes of a file."""
    onnx.save(model(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), "same.onnx")
    run("ferrule", "run", "same.onnx", "--input", f"x={path}", "--output", "out")
    return np.load("out/y.npy")


def test_build_inspect_and_run():
    targets = "--target", "host", "--target", "opencl://0-0"
    run(
        "ferrule",
        "build",
        "m.onnx",
        "-o",
        "m é.fer",
        "--plugin",
        PLAIN,
        "--embed-plugins",
        "--shape",
        "x=1,2,9",
        *targets,
    )
    text = run("ferrule", "inspect", "m é.fer").stdout
    for line in (
        "embedded library libplain.so",
        "share t to cpu://",
        "launch addBias: grid (ceilDiv(x.shape[0], 64), 1, 1)",
    ):
        assert line in text
    assert "--allow-code" in run("ferrule", "run", "m é.fer", "--input", "x=x.npy", status=1).stderr
    for device in "cpu://", "opencl://0-0":
        done = run(
            "ferrule",
            "run",
            "m é.fer",
            "--input",
            "x=x.npy",
            "--allow-code",
            "--device",
            device,
            "--output",
            "a/b",
            "--json",
        )
        report = json.loads(done.stdout)
        assert (report["device"], report["outputs"]) == (
            device,
            [{"name": "y", "type": "float32", "shape": [2], "file": "a/b/y.npy"}],
        )
        assert np.load("a/b/y.npy").tolist() == [-2, -3]


def test_plugins_lists_the_standard_ones_or_a_librarys():
    assert (
        "operator ferrule::Letterbox version 1 (libferrule_ops.so)\n  height: int, required"
        in run("ferrule", "plugins").stdout
    )
    listed = {each["name"]: each for each in json.loads(run("ferrule", "plugins", "--json", PLAIN, ZOO).stdout)}
    assert listed["AddBias"]["fields"] == [{"name": "bias", "type": "float", "default": 1}]
    assert listed["AddSum"]["version"] == "3"


def test_a_failed_build_leaves_the_output_as_it_was(tmp_path):
    (tmp_path / "m.fer").write_text("earlier")
    assert "needs c::AddBias" in run("ferrule", "build", "m.onnx", "-o", "m.fer", status=1).stderr
    assert (
        "fallback is off"
        in run("ferrule", "build", "m.onnx", "-o", "m.fer", "--plugin", PLAIN, "--no-fallback", status=1).stderr
    )
    assert (
        "overwrite its model" in run("ferrule", "build", "m.onnx", "-o", "./m.onnx", "--plugin", PLAIN, status=1).stderr
    )
    assert (tmp_path / "m.fer").read_text() == "earlier"


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "fly",
        "build m.onnx",
        "build m.onnx -o e --shape x=1xq",
        "build m.onnx -o e --shape x=1,2",
        "run m.onnx --input x",
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert run("ferrule", *arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect m.onnx", "no Ferrule engine"),
        ("inspect absent.fer", "No such file"),
        ("build x.npy -o e.fer", "no ONNX model"),
        ("plugins x.npy", "not a shared library"),
        (f"run m.onnx --plugin {PLAIN} --input z=x.npy", 'no input "z"'),
        (f"run m.onnx --plugin {PLAIN} --input x=m.onnx", "no .npy file, JPEG or PNG"),
    ],
)
def test_a_failure_exits_with_1_and_names_its_cause(arguments, message):
    assert message in run("ferrule", *arguments.split(), status=1).stderr


def test_an_outputs_name_cannot_leave_the_folder(tmp_path):
    proto = model("(float[N] x) => (float[N] y) { y = Neg(x) }")
    proto.graph.output[0].name = proto.graph.node[0].output[0] = "../up"
    onnx.save(proto, "m.onnx")
    run("ferrule", "run", "m.onnx", "--input", "x=x.npy", "--output", "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["..%2Fup.npy"]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i8", "u1", "?", "<f2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_files_of_any_order(dtype, order):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    with open("v.npy", "wb") as file:
        np.lib.format.write_array(file, values, (2, 0) if order == "F" else (1, 0))
    kind = {"float32": "float"}.get(values.dtype.name, values.dtype.name)
    np.testing.assert_array_equal(read_back("v.npy", f"{kind}[A, B, C]"), values)


def test_scalars_and_onnx_tensors():
    np.save("s.npy", np.float32(3))
    assert read_back("s.npy", "float").tolist() == 3
    onnx.save_tensor(onnx.helper.make_tensor("t", onnx.TensorProto.INT8, [2], [-1, 2]), "t.pb")
    assert read_back("t.pb", "int8[N]").tolist() == [-1, 2]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png_of_any_colour_type(mode):
    Image.fromarray(PIXELS).convert(mode).save("i.png")
    np.testing.assert_array_equal(read_back("i.png")[0], Image.open("i.png").convert("RGB"))


def test_png_of_16_bits_for_an_input_with_no_batch():
    cv2.imwrite("i.png", PIXELS[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_back("i.png", "uint8[H, W, 3]"), PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["i.jpg", "i.png"])
def test_a_photograph_is_turned_upright(orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(name, exif=exif, progressive=orientation % 2)
    np.testing.assert_array_equal(read_back(name)[0], ImageOps.exif_transpose(Image.open(name)))


@pytest.mark.parametrize("name", ["i.jpg", "i.png", "x.npy"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    if name != "x.npy":
        Image.fromarray(PIXELS.repeat(9, 0)).save(name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[: -3 if name == "x.npy" else -40])
    assert (
        f"cannot read {name}"
        in run("ferrule", "run", "m.onnx", "--plugin", PLAIN, "--input", f"x={name}", status=1).stderr
    )
