import json
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps
from support import BUILD, PLAIN, ZOO, floats, model, run

import ferrule

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(
        model(
            '(float[N] x) => (float[N] y) { t = c.AddBias(x)  y = Einsum<equation = "i,->i">(t, minus) }',
            minus=np.float32(-1),
        ),
        "m.onnx",
    )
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


def test_each_output_has_a_file_of_its_own_in_the_folder_whatever_its_name(tmp_path):
    files = {
        "../up": "..%2Fup.npy",
        "..%2Fup": "..%252Fup.npy",
        f"{tmp_path}/x": f"{tmp_path}/x.npy".replace("/", "%2F"),
        "..": "...npy",
        "a\0\nb": "a%00%0Ab.npy",
        "é" * 200 + "a": "é" * 115 + "%~5.npy",
        "é" * 200 + "b": "é" * 115 + "%~6.npy",
    }
    outputs = ", ".join(f"float[N] y{i}" for i in range(len(files)))
    nodes = "  ".join(f"y{i} = c.AddBias<bias = {i}.0>(x)" for i in range(len(files)))
    proto = model(f"(float[N] x) => ({outputs}) {{ {nodes} }}")
    for name, output, node in zip(files, proto.graph.output, proto.graph.node, strict=True):
        output.name = node.output[0] = name
    onnx.save(proto, "m.onnx")
    run("ferrule", "run", "m.onnx", "--plugin", PLAIN, "--input", "x=x.npy", "--output", "out")
    written = {path.name: np.load(path)[0] - 1 for path in (tmp_path / "out").iterdir()}
    assert written == {file: bias for bias, file in enumerate(files.values())}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out", "x.npy"]


@pytest.mark.parametrize("name", ["mes modèles (1), 'a' = $b", os.fsdecode(b"latin \xe9")])
def test_every_path_may_have_spaces_and_accents(name, tmp_path):
    (folder := tmp_path / name).mkdir()
    proto = model("(float[2] x) => (float[2] y) { t = c.AddBias(x)  y = Add(t, w) }", w=floats(10, 20))
    onnx.external_data_helper.set_external_data(weights := proto.graph.initializer[0], "poids é.bin")
    (folder / "poids é.bin").write_bytes(weights.raw_data)
    weights.ClearField("raw_data")
    (folder / "m é.onnx").write_bytes(proto.SerializeToString())
    (folder / "t.json").write_text('{"mine": {"kind": "c"}}')
    np.save(folder / "x.npy", floats(1, 2))
    engine, plugin = folder / "e é.fer", shutil.copy(PLAIN, folder)
    for command in (
        (
            "build",
            folder / "m é.onnx",
            "-o",
            engine,
            "--plugin",
            plugin,
            "--tags",
            folder / "t.json",
            "--target",
            "mine",
        ),
        ("run", engine, "--plugin", plugin, "--input", f"x={folder}/x.npy", "--output", folder),
        ("inspect", engine),
        ("plugins", plugin),
        ("export", engine, "-o", folder, "--plugin", plugin),
    ):
        assert json.loads(run("ferrule", *command, "--json", env={"TMPDIR": str(folder)}).stdout)
    assert np.load(folder / "y.npy").tolist() == [12, 23]
    ferrule.build(folder / "m é.onnx", plugins=plugin).save(engine)
    assert ferrule.load(str(engine), plugins=plugin).run({"x": [1, 2]})["y"].tolist() == [12, 23]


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


def test_an_extension_may_be_in_capitals():
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([1, 2])), "X.PB", format="protobuf")
    assert read_back("X.PB", "float[N]").tolist() == [1, 2]
    with open("X.NPY", "wb") as file:
        np.save(file, PIXELS[None])
    onnx.save(model("(uint8[H, W, 3] x) => (uint8[H, W, 3] y) { y = Identity(x) }"), "hw3.onnx")
    refusal = run("ferrule", "run", "hw3.onnx", "--input", "x=X.NPY", status=1).stderr
    assert "must have the shape" in refusal, "only an image loses its batch axis"


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png_of_any_colour_type(mode):
    Image.fromarray(PIXELS).convert(mode).save("i.png")
    np.testing.assert_array_equal(read_back("i.png")[0], Image.open("i.png").convert("RGB"))


def test_png_of_16_bits_for_an_input_with_no_batch():
    cv2.imwrite("i.png", PIXELS[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_back("i.png", "uint8[H, W, 3]"), PIXELS)


def test_png_of_16_bits_of_grey_or_with_a_transparent_colour():
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("i.png")
    np.testing.assert_array_equal(read_back("i.png")[0], PIXELS[..., [0, 0, 0]])
    Image.fromarray(PIXELS).quantize(4).save("i.png", transparency=0)
    np.testing.assert_array_equal(read_back("i.png")[0], Image.open("i.png").convert("RGBA").convert("RGB"))


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_jpeg_of_other_colours(mode):
    Image.frombytes(mode, (6, 5), PIXELS.tobytes()).save("i.jpg")
    np.testing.assert_allclose(read_back("i.jpg")[0].astype(int), Image.open("i.jpg").convert("RGB"), atol=1)


def test_jpeg_with_a_cameras_quirks():
    Image.fromarray(PIXELS).save("clean.jpg")
    data = bytearray(Path("clean.jpg").read_bytes())
    scan = data.index(b"\xff\xda")
    data[scan + 12] = 0  # The last coefficient, which a sequential scan does not use.
    Path("i.jpg").write_bytes(data[:scan] + b"\0\0" + data[scan:-2] + b"padding\xff\xd9 and a video")
    np.testing.assert_array_equal(read_back("i.jpg")[0], Image.open("clean.jpg"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["i.jpg", "i.png"])
def test_a_photograph_is_turned_upright(orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(name, exif=exif, progressive=orientation % 2)
    np.testing.assert_array_equal(read_back(name)[0], ImageOps.exif_transpose(Image.open(name)))


@pytest.mark.parametrize(
    ("marker", "body"), [(0xFE, b"a comment"), (0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"), (0xE2, b"MPF\0")]
)
def test_a_jpeg_is_turned_upright_whatever_comes_before_its_exif(marker, body):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save("clean.jpg", exif=exif)
    data = Path("clean.jpg").read_bytes()
    Path("i.jpg").write_bytes(data[:2] + bytes([0xFF, marker, 0, len(body) + 2]) + body + data[2:])
    np.testing.assert_array_equal(read_back("i.jpg")[0], ImageOps.exif_transpose(Image.open("clean.jpg")))


def test_a_missing_transport_names_the_folder_that_was_searched():
    for command in ("transports", "metal"), ("run", "m.onnx", "--device", "metal://0"):
        assert f'no transport for the scheme "metal" in {BUILD}/lib/ferrule/transports' in (
            run("ferrule", *command, status=1).stderr
        )


def test_the_command_takes_its_drivers_from_where_conda_s_python_does(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libcuda.so.1").symlink_to(BUILD / "lib/tests/fake_cuda/libcuda.so.1")
    launch = f"import sys, ferrule.__main__ as m; sys.base_prefix = {str(tmp_path)!r}; m.main()"
    assert '"cuda://0"' in run(sys.executable, "-c", launch, "transports", "cuda", "--json").stdout


@pytest.mark.parametrize("name", ["i.jpg", "i.png", "x.npy"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    if name != "x.npy":
        Image.fromarray(PIXELS.repeat(9, 0)).save(name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[: -3 if name == "x.npy" else -40])
    assert (
        f"cannot read {name}"
        in run("ferrule", "run", "m.onnx", "--plugin", PLAIN, "--input", f"x={name}", status=1).stderr
    )
