import ctypes
import os

import pytest
from kernel_checkers import CHECKERS
from support import BUILD

import ferrule


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that take long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if "long" in item.keywords])
        items[:] = [item for item in items if "long" not in item.keywords]


def pytest_configure():
    """Without NVIDIA's driver, the CUDA transport is tested on a stand-in for it."""
    os.environ["FERRULE_CACHE"] = ""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        ctypes.CDLL(str(BUILD / "lib/tests/fake_cuda/libcuda.so.1"))


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def device(request):
    for uri in ferrule.devices():
        if uri.startswith(request.param):
            return uri
    assert request.param == "cuda" or not os.environ.get("CI"), "in CI only a GPU may be absent"
    pytest.skip(f"there is no {request.param} device")


@pytest.fixture(params=CHECKERS)
def check_kernels(request, tmp_path):
    """`check_kernels(function)` calls a test module's `function(device)` in a process whose kernels are watched for
    races and for accesses out of bounds. Oclgrind is a slow simulator: keep the inputs small."""
    return lambda function: CHECKERS[request.param](function, tmp_path)


@pytest.fixture
def each_instruction_set():
    """Iterates once for each of Highway's targets that this processor has, with the operators made to use it."""
    ferrule.op("NonMaxSuppression")
    highway = ctypes.CDLL("libhwy.so.1")
    supported, choose = highway._ZN3hwy16SupportedTargetsEv, highway._ZN3hwy26SetSupportedTargetsForTestEl
    supported.restype, choose.argtypes = ctypes.c_int64, [ctypes.c_int64]
    targets = supported() & ((1 << 61) - 1)  # The two last are emulations, which are not compiled.

    def iterate():
        for bit in range(61):
            if targets >> bit & 1:
                choose(targets >> bit << bit)
                yield bit

    yield iterate
    choose(0)
