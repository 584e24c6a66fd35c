"""What a capsule says besides its tensor: its version, and whether it is read-only or a copy."""

import ctypes
import types

import numpy as np
import pytest
from support import PLAIN, floats, lender_on

import ferrule

READ_ONLY, IS_COPIED = 1, 2
CPU = 1, 0


class Managed(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
    )


def inside(capsule):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return Managed.from_address(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned"))


def flags_of(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    return inside(capsule).flags


def altered(tensor, **changes):
    """A producer of one capsule of `tensor`, with those fields changed."""
    capsule = tensor.__dlpack__(max_version=(1, 0))
    for name, value in changes.items():
        setattr(inside(capsule), name, value)
    return types.SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=tensor.__dlpack_device__)


def test_a_read_only_tensor_says_so_on_every_stream(device):
    tensor = ferrule.Tensor(altered(ferrule.Tensor(floats(1)).to(device, copy=True), flags=READ_ONLY))
    for stream in (None, -1, 1) if device.startswith("cuda") else (None, -1):
        assert flags_of(tensor, stream=stream) == READ_ONLY
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert flags_of(tensor, copy=True) == IS_COPIED


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_only_a_copy_says_that_it_is_one(device):
    on_host = ferrule.Tensor(floats(1))
    on_device = on_host.to(device, copy=True)
    assert [flags_of(on_host, copy=copy) for copy in (None, False, True)] == [0, 0, IS_COPIED]
    assert flags_of(on_device, copy=True, stream=-1) == flags_of(on_device, dl_device=CPU) == IS_COPIED
    assert flags_of(on_host.to(device, copy=False), dl_device=CPU) == 0
    assert np.from_dlpack(on_device, device="cpu").tolist() == [1]
    with pytest.raises(BufferError, match="without a copy"):
        flags_of(on_device, dl_device=CPU, copy=False)


@pytest.mark.parametrize("wanted", [(8, 0), (2, 99), (1234, 0), (1, 5)])
def test_a_device_that_cannot_be_reached_is_a_buffer_error(wanted):
    with pytest.raises(BufferError, match="dl_device"):
        flags_of(ferrule.Tensor(floats(1)), dl_device=wanted)


@pytest.mark.parametrize(("changes", "message"), [({"major": 2}, "DLPack 2, not 1"), ({"data": None}, "no memory")])
def test_a_capsule_that_cannot_be_read_is_refused_and_released(changes, message):
    memory, released = floats(1), []
    producer = altered(
        ferrule.Tensor.wrap(memory.ctypes.data, [1], "float32", release=lambda: released.append(1)), **changes
    )
    producer.__dlpack_device__ = lambda: CPU
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        ferrule.Tensor(producer)
    assert released == [1]


def test_a_tensor_from_the_exchange_table_has_its_version_checked():
    lent = lender_on(None)(ferrule.Tensor(floats(1)))
    Managed.from_buffer(lent.managed).major = 2
    with pytest.raises(ferrule.InvalidArgumentError, match="DLPack 2, not 1"):
        ferrule.Tensor(lent)


def test_a_repeated_call_does_not_write_into_a_lent_read_only_array():
    add, frozen = ferrule.op("c::AddBias", plugins=PLAIN), floats(0)
    frozen.flags.writeable = False
    add(floats(1), out=floats(0))
    with pytest.raises(ferrule.InvalidArgumentError, match="writable"):
        add(floats(1), out=lender_on(None)(ferrule.Tensor(frozen)))
    assert frozen.tolist() == [0]
