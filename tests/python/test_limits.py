"""Past a limit of docs/limits.md comes a refusal, within a cap on memory and on the processor's time."""

import io
import json
import resource
import struct
import zlib
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest
from PIL import Image
from support import ZOO, model, run, with_right_checksum

import ferrule


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[N] x) => (float[N] y) { y = zoo.Increment(x) }"), "m.onnx")


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def refusal(*arguments):
    return run("ferrule", *arguments, status=1, preexec_fn=capped).stderr


def npy(shape):
    np.lib.format.write_array_header_2_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(4)


def png(width, height, *chunks):
    header = b"IHDR" + struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, *chunks, b"IDAT" + zlib.compress(bytes(2)), b"IEND")
    )


def jpeg(side=8, repeats=0):
    """Progressive, with a size that its data does not fill, or with its first scan repeated."""
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG", progressive=True)
    data = bytearray(file.getvalue())
    struct.pack_into(">2H", data, data.index(b"\xff\xc2") + 5, side, side)
    start = data.index(b"\xff\xda")
    end = data.index(b"\xff\xc4", start)
    data[start + 9] = 0  # It leaves no bits to a later scan, so it may come again.
    return bytes(data[:start] + data[start:end] * (repeats + 1) + b"\xff\xd9")


def tensor_proto(*dims):
    return onnx.TensorProto(dims=dims, data_type=onnx.TensorProto.FLOAT).SerializeToString()


TENSORS = {
    "axes.npy": (lambda: npy((1,) * 13), "13 axes; the limit is 12"),
    "more_axes.npy": (lambda: npy((1,) * 10**6), "1000000 axes; the limit is 12"),
    "overflow.npy": (lambda: npy((2**40, 2**40)), "no tensor can have the shape"),
    "unbacked.npy": (lambda: npy((2**40,)), "cut short"),
    "unbacked.pb": (lambda: tensor_proto(2**40), "but it has 0"),
    "pixels.png": (lambda: png(20000, 20000), "20000 by 20000 pixels, and the limit is 268435456"),
    "side.png": (lambda: png(2**31 - 1, 1), "Invalid IHDR"),
    "texts.png": (lambda: png(1, 1, *[b"zTXtk\0\0" + zlib.compress(bytes(7 << 20))] * 900), "must be float32"),
    "pixels.jpg": (lambda: jpeg(side=60000), "60000 by 60000 pixels, and the limit is 268435456"),
    "unbacked.jpg": (lambda: jpeg(side=4000), "premature end"),
    "scans.jpg": (lambda: jpeg(repeats=10**5), "more than 500 scans"),
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_file(name):
    make, message = TENSORS[name]
    Path(name).write_bytes(make())
    assert message in refusal("run", "m.onnx", "--plugin", ZOO, "--input", f"x={name}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"run m.onnx --plugin {ZOO} --input x=huge", "no .npy file"),
        (f"run m.onnx --plugin {ZOO} --input x=huge.pb", "more than 2147483647 bytes"),
        (f"run m.onnx --plugin {ZOO} --input x=/dev/zero", "not a regular file"),
        ("inspect huge", "no Ferrule engine"),
        ("plugins huge", "not a shared library"),
        ("targets --tags huge", "more than 4194304 bytes"),
        (f"check {ZOO} --cases huge", "more than 67108864 bytes"),
    ],
)
def test_a_wrong_file_is_not_read_whole(arguments, message):
    for name in "huge", "huge.pb":
        with open(name, "wb") as file:
            file.truncate(2**36)
    assert message in refusal(*arguments.split())


def tags_in_a_chain(length):
    return {f"t{i:05}": {"tag": f"t{i + 1:05}"} for i in range(length)} | {f"t{length:05}": {"kind": "cpu"}}


TAGS = {
    "many": (lambda: {f"{i}": {} for i in range(250000)}, "more than 2048 tags"),
    "chain": (lambda: tags_in_a_chain(2000), "more than 32 deep"),
    "words": (lambda: {"t": {"kind": "cpu", "mattr": ["+a"] * 500000}}, "more than 512 words"),
    "word": (lambda: {"t": {"kind": "cpu", "mcpu": "a" * 65}}, "more than 64 bytes"),
    "text": (lambda: {"t": {"kind": "cpu", "model": "a" * 10**6}}, "more than 256 bytes"),
    "key": (lambda: {"t": {"kind": "cpu", "a" * 10**6: 1}}, "has no key"),
    "name": (lambda: {"a" * 10**6: {"kind": "cpu"}}, "more than 256 bytes"),
}


@pytest.mark.parametrize("name", TAGS)
def test_a_file_of_tags(name):
    make, message = TAGS[name]
    Path("tags.json").write_text(json.dumps(make()))
    errors = refusal("targets", "--tags", "tags.json")
    assert message in errors
    assert len(errors) < 2000


def test_an_output_too_large_for_memory_or_for_any_tensor():
    onnx.save(model("(int64 n) => (int64[N] y) { y = zoo.Iota(n) }"), "m.onnx")
    for count, message in (2**40, "out of memory"), (2**62, "no tensor can have the shape"), (-1, "the least is 0"):
        np.save("n.npy", np.int64(count))
        assert message in refusal("run", "m.onnx", "--plugin", ZOO, "--input", "n=n.npy")


def test_twelve_axes_work_and_thirteen_do_not():
    increment = ferrule.op("zoo::Increment", plugins=ZOO)
    assert increment(np.zeros((2,) * 12, "f4")).sum() == 4096
    with pytest.raises(ferrule.InvalidArgumentError, match="13 axes; the limit is 12"):
        increment(np.zeros((1,) * 13, "f4"))


def engine_that_repeats(what, times, size):
    """A FlatBuffer in which `times` offsets lead to one string of `size` bytes, or as many indices to one name."""
    builder = flatbuffers.Builder()

    def table(**fields):
        builder.StartObject(1 + max(int(slot[1:]) for slot in fields))
        for slot, value in fields.items():
            prepend = builder.PrependInt32Slot if slot[0] == "i" else builder.PrependUOffsetTRelativeSlot
            prepend(int(slot[1:]), value, -2)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in offsets:
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    # "o" is an offset and "i" an int, followed by the field's place in its table of format.fbs.
    text = builder.CreateString("n" * size)
    values = vector([table(o0=text, i1=onnx.TensorProto.FLOAT)] * (times if what == "values" else 1))
    ports = vector([table(i0=0)] * (times if what == "ports" else 1))
    target = table(o7=vector([text] * times)) if what == "needs" else table(o0=builder.CreateString("cpu://"))
    targets = vector([target] * (times if what == "needs" else 1))
    builder.Finish(table(o0=values, o2=ports, o3=targets))
    description = bytes(builder.Output())
    body = description + bytes(-len(description) % 64)
    return with_right_checksum(struct.pack("<8sQQQ32x", b"FERRULE", 1, 64 + len(body), len(description)) + body)


@pytest.mark.parametrize("command", ["inspect", "run"])
@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("values", "its description cannot be read"),
        ("needs", "its description cannot be read"),
        ("ports", "repeats its parts to over 256 times its size"),
    ],
)
def test_an_engine_that_would_unpack_to_a_hundred_gigabytes(command, what, message):
    Path("e.fer").write_bytes(engine_that_repeats(what, 10**5, 10**6))
    assert message in refusal(command, "e.fer")


def test_an_engines_targets():
    targets = [{"kind": "cpu", "num-cores": cores} for cores in range(1, 258)]
    ferrule.build("m.onnx", target=targets[:256], plugins=ZOO)
    with pytest.raises(ferrule.Error, match="257 targets; the limit is 256"):
        ferrule.build("m.onnx", target=targets, plugins=ZOO)
