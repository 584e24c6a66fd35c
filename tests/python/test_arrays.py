import array
import gc
import sys
import threading
import types

import array_api_strict
import ml_dtypes
import numpy as np
import pytest
from support import PLAIN, ROOT, ZOO, build, floats, run

import ferrule


@pytest.fixture(scope="module", params=["c.AddBias(x)", "Add(x, one)"], ids=["operator", "delegate"])
def engine(request):
    return build(f"(float[A, B] x) => (float[A, B] y) <float one = {{1}}> {{ y = {request.param} }}")


def read_only(values):
    values.flags.writeable = False
    return values


GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
LAYOUTS = {
    "transposed": GRID.T,
    "sliced": GRID[::-2, 1::3],
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "read-only": read_only(GRID.copy()),
    "big-endian": GRID.astype(">f4"),
    "unaligned": np.frombuffer(b"." + GRID.tobytes(), np.float32, offset=1).reshape(4, 6),
    "field": np.array([[(1, 2), (3, 4)]], "u1,f4")["f1"],
    "empty": GRID[:0],
    "subclass": GRID.view(np.recarray),
    "list": [[1, 2.5]],
    "memoryview": memoryview(array.array("f", [1, 2])).cast("B").cast("f", (1, 2)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_what_a_plain_array_does(engine, layout):
    y = engine.run({"x": LAYOUTS[layout]})["y"]
    assert type(y) is np.ndarray
    assert y.flags.writeable
    np.testing.assert_array_equal(y, np.array(LAYOUTS[layout], np.float32) + 1, strict=True)


def test_a_contiguous_array_is_shared_and_kept_alive():
    values = floats(1, 2)
    view = np.from_dlpack(ferrule.Tensor(values))
    assert np.shares_memory(view, values)
    del values
    gc.collect()
    assert view.tolist() == [1, 2]


def test_outputs_are_of_the_inputs_kind(engine):
    y = engine.run({"x": array_api_strict.asarray(GRID)})["y"]
    assert type(y) is type(array_api_strict.asarray(0))
    np.testing.assert_array_equal(np.from_dlpack(y), GRID + 1)
    assert repr(engine.run({"x": ferrule.Tensor(GRID)})["y"]) == "<ferrule.Tensor float32 [4, 6] on cpu://>"


def test_a_device_array_goes_through_dlpack_on_the_callers_stream(device):
    tensor = ferrule.Tensor(floats(1, 2)).to(device)
    streams = []

    def export(stream=None):
        streams.append(stream)
        return tensor.__dlpack__()

    foreign = types.SimpleNamespace(__dlpack__=export, __dlpack_device__=tensor.__dlpack_device__)
    is_cuda = device.startswith("cuda")
    y = ferrule.op("c::AddBias", plugins=PLAIN)(foreign, stream=0 if is_cuda else None)
    assert streams == [1 if is_cuda else None]
    assert ferrule.Tensor(y).device == device
    assert ferrule.Tensor(y).numpy().tolist() == [2, 3]


def test_every_type_passes_through():
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for name in "bool", *integers, "float16", "bfloat16", "float", "double":
        x = np.array([0, 1, 100], {"float": np.float32, "bfloat16": ml_dtypes.bfloat16}.get(name, name))
        y = build(f"({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}").run({"x": x})["y"]
        np.testing.assert_array_equal(y, x, strict=True)


def test_results_are_written_into_given_buffers(engine):
    y = np.empty((4, 6), np.float32)
    assert engine.context().run({"x": GRID}, outputs={"y": y})["y"] is y
    np.testing.assert_array_equal(y, GRID + 1)


def test_the_delegate_writes_a_static_output_in_place():
    y = np.empty(2, np.float32)
    build("(float[2] x) => (float[2] y) { y = Neg(x) }").context().run({"x": [1, 2]}, outputs={"y": y})
    assert y.tolist() == [-1, -2]


def test_a_data_dependent_result_is_the_front_of_its_buffer():
    out = np.zeros(4, np.float32)
    y = ferrule.op("zoo::Positives", plugins=ZOO)(floats(-1, 5, 6), out=out)
    assert y.tolist() == [5, 6]
    assert np.shares_memory(y, out)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"z": GRID}, None, 'no input "z"; it has "x"'),
        ({}, None, 'input "x" is missing'),
        (GRID, None, "must be a dict"),
        ({"x": GRID.astype(float)}, None, 'input "x" must be float32, but is float64'),
        ({"x": GRID[0]}, None, r'input "x" must have the shape \[\?, \?\], but has \[6\]'),
        ({"x": "text"}, None, 'input "x": a str is no tensor'),
        ({"x": None}, None, 'input "x": a NoneType is no tensor'),
        ({"x": GRID.astype(complex)}, None, "complex128"),
        ({"x": np.zeros((1,) * 13, np.float32)}, None, "13 axes; the limit is 12"),
        ({"x": GRID}, {"z": GRID.copy()}, 'no output "z"'),
        ({"x": GRID}, {"y": read_only(GRID.copy())}, "writable"),
        ({"x": GRID}, {"y": np.empty((6, 4), np.float32).T}, "contiguous"),
        ({"x": GRID}, {"y": np.empty((6, 4), np.float32)}, r"is \[4, 6\], but its buffer is \[6, 4\]"),
    ],
)
def test_a_wrong_argument_is_named_and_the_next_run_works(engine, inputs, outputs, message):
    context = engine.context()
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        context.run(inputs, outputs)
    assert context.run({"x": [[1]]})["y"] == 2


def test_a_python_number_is_never_cut_to_fit():
    engine = build("(int8 x) => (int8 y) { y = Identity(x) }")
    for value in 1.5, 300, [np.int64(300)]:
        with pytest.raises(ferrule.InvalidArgumentError, match="is no tensor here"):
            engine.run({"x": value})


def test_cudas_default_stream_is_refused_elsewhere(device):
    if device.startswith("cuda"):
        pytest.skip("0 is a stream on this device")
    x = ferrule.Tensor(floats(1)).to(device)
    with pytest.raises(ferrule.InvalidArgumentError, match="stream"):
        ferrule.op("c::AddBias", plugins=PLAIN)(x, stream=0)


def test_other_threads_run_during_a_call():
    slow = ferrule.op("zoo::Racer", plugins=ZOO)
    x = floats(0)
    slow(x)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        order = []
        worker = threading.Thread(target=lambda: order.append(slow(x).size))
        worker.start()
        order.append("main")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["main", 1]


@pytest.mark.long
def test_torch_tensors_come_back_as_torch_tensors():
    script = f"""import torch, ferrule
add = ferrule.op("c::AddBias", plugins="{PLAIN}")
x = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3))
assert type(add(x.T)) is torch.Tensor and torch.equal(add(x.T), x.T + 1)
out = torch.empty(2, 3)
assert add(x, out=out) is out and torch.equal(out, x + 1)
nms = ferrule.op("NonMaxSuppression")
kept = nms(torch.ones(1, 2, 4).bfloat16(), torch.tensor([[[1.0, 2.0]]]), torch.tensor(1), 0.5)
print(kept.tolist(), nms(torch.ones(1, 2, 4), torch.ones(1, 1, 2)).shape)
"""
    assert run(ROOT / ".dev/torch/bin/python", "-c", script).stdout.strip() == "[[0, 0, 1]] torch.Size([0, 3])"
