"""Another library's arrays live until the work that a call has enqueued on them is done, and no longer."""

import ctypes
import gc
import weakref

import pytest
from support import PLAIN, build, floats, lender_on

import ferrule


class Foreign:
    """Another library's array, which is all that keeps its memory."""

    def __init__(self, device, *values):
        self.tensor = ferrule.Tensor(floats(*values)).to(device, copy=True)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        tensor = self.tensor
        return ferrule.Tensor.wrap(tensor.address, tensor.shape, tensor.dtype, tensor.device).__dlpack__(**options)


@pytest.fixture
def stand_in(device):
    """The stand-in for CUDA's driver, whose streams do nothing until they are waited for."""
    if not device.startswith("cuda") or not hasattr(ctypes.CDLL("libcuda.so.1"), "fakeCudaCalls"):
        pytest.skip("only on the stand-in for CUDA's driver is work sure to be pending")
    return ctypes.CDLL("libcuda.so.1")


@pytest.fixture(params=["op", "context", "copy_from"])
def enqueue(request, device):
    """`enqueue(x, y, stream)` copies x into y."""
    if request.param == "op":
        op = ferrule.op("c::AddBias", plugins=PLAIN, bias=0.0)
        return lambda x, y, stream: op(x, out=y, stream=stream)
    if request.param == "context":
        context = build("(float[N] x) => (float[N] y) { y = c.AddBias<bias = 0.0>(x) }", target=device).context()
        return lambda x, y, stream: context.run({"x": x}, {"y": y}, stream)
    return lambda x, y, stream: y.copy_from(x, stream)


on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)
on_each_device = pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)


@on_cuda
def test_an_input_lives_until_its_work_is_done(device, stand_in, enqueue):
    stream, x, y = ferrule.Stream(device), Foreign(device, 3, 4), ferrule.Tensor.empty([2], "float32", device)
    watched = weakref.ref(x)
    enqueue(x, y, stream)
    del x
    gc.collect()
    assert watched() is not None
    stream.synchronize()
    assert watched() is None
    assert y.numpy().tolist() == [3, 4]


@on_cuda
def test_the_arrays_of_a_repeated_call_live_as_long(device, stand_in):
    add, stream = ferrule.op("c::AddBias", plugins=PLAIN), ferrule.Stream(device)
    lender = lender_on(stream.handle)
    arrays = [lender(ferrule.Tensor(floats(1)).to(device, copy=True)) for _ in range(6)]
    watched = [weakref.ref(each) for each in arrays]
    while arrays:
        add(arrays.pop(), out=arrays.pop(), stream=stream)
    assert all(each() is not None for each in watched)
    stream.synchronize()
    assert all(each() is None for each in watched)


@on_each_device
def test_a_loop_that_never_synchronizes_holds_few(device, enqueue):
    stream, y, alive = ferrule.Stream(device), ferrule.Tensor.empty([1], "float32", device), weakref.WeakSet()
    for value in range(150):
        x = Foreign(device, value)
        alive.add(x)
        enqueue(x, y, stream)
        assert len(alive) <= 33
    del x
    stream.synchronize()
    assert (len(alive), y.numpy().tolist()) == (0, [149])


@on_cuda
def test_a_loop_over_the_same_arrays_never_waits(device, stand_in, enqueue):
    stream, x, y = ferrule.Stream(device), Foreign(device, 1), ferrule.Tensor.empty([1], "float32", device)
    enqueue(x, y, stream)
    count_waits = lambda: [stand_in.fakeCudaCalls(each) for each in (b"cuEventSynchronize", b"cuStreamSynchronize")]  # noqa: E731
    before = count_waits()
    for _ in range(100):
        enqueue(x, y, stream)
    assert count_waits() == before
    stream.synchronize()


@on_each_device
def test_the_garbage_collector_frees_what_was_waited_for_in_another_way(device, enqueue):
    x, y = Foreign(device, 5), ferrule.Tensor.empty([1], "float32", device)
    watched, stream = weakref.ref(x), ferrule.Stream(device)
    enqueue(x, y, stream)
    del x, stream
    assert y.numpy().tolist() == [5]
    gc.collect()
    assert watched() is None


@on_each_device
def test_a_copy_comes_after_the_streams_work_on_its_source(device):
    stream, x, middle = ferrule.Stream(device), Foreign(device, 1), Foreign(device, 0)
    y = ferrule.Tensor.empty([1], "float32", device)
    ferrule.op("c::AddBias", plugins=PLAIN)(x, out=middle, stream=stream)
    y.copy_from(middle, stream)
    assert y.numpy().tolist() == [2]
