import ctypes
import json
import mmap
import os
import shutil
import struct
import subprocess
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import ferrule

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/release"
TOOLS = ROOT / ".dev/tools"
MODELS = ROOT / ".dev/models"
PLAIN, PLAIN_V2, ZOO = (BUILD / f"lib/tests/lib{name}.so" for name in ("plain", "plain_v2", "zoo"))


def model(graph, opset=17, functions="", **constants):
    imports = f'"": {opset}, "c": 1, "zoo": 3, "ferrule": 1, "example": 1, "local": 1, "com.microsoft": 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]> test {graph} {functions}")
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return parsed


def build(graph, **options):
    return ferrule.build(model(graph) if isinstance(graph, str) else graph, **{"plugins": [PLAIN, ZOO], **options})


def floats(*values):
    return np.array(values, np.float32)


def by_onnxruntime(proto, inputs):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)


def call_on(device, op, *inputs):
    """Runs an operator on a device, and gives NumPy arrays."""
    if device == "cpu://":
        return op(*inputs)
    results = op(*(ferrule.Tensor(each).to(device, copy=True) if np.ndim(each) > 1 else each for each in inputs))
    return tuple(each.numpy() for each in results) if isinstance(results, tuple) else results.numpy()


def at_end_of_page(array):
    """A copy that ends where the memory does, so that a read past it crashes."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def lender_on(current_stream):
    """An array type with DLPack's table of functions, as PyTorch's has, whose library works on `current_stream`."""
    api, pointer, result = ctypes.pythonapi, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
    address_in = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    capsule_of = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)(("PyCapsule_New", api))

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, result)
    def lend(array, out):
        out[0] = ctypes.addressof(array.managed)
        return 0

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, pointer)
    def describe(array, out):
        ctypes.memmove(out, ctypes.addressof(array.managed) + 32, 48)
        return 0

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, result)
    def current(_type, _id, out):
        out[0] = current_stream
        return 0

    class Lender:
        name, functions = b"dlpack_exchange_api", (None, lend, None, describe, current)
        table = (pointer * 7)(1, None, *(ctypes.cast(each, pointer) for each in functions))
        __dlpack_c_exchange_api__ = capsule_of(table, name, None)

        def __init__(self, tensor):
            self.tensor, self.asked_for = tensor, []
            self.capsule = tensor.__dlpack__(max_version=(1, 0))
            self.managed = (pointer * 10).from_buffer_copy(
                ctypes.string_at(address_in(self.capsule, b"dltensor_versioned"), 80)
            )
            self.managed[2] = None  # Its deleter.

        def __dlpack_device__(self):
            return self.tensor.__dlpack_device__()

        def __dlpack__(self, **options):
            self.asked_for.append(options["stream"])
            return self.tensor.__dlpack__(**options)

    return Lender


@cache
def node_tests():
    """ONNX's own cases. It collects them only once in a process, by running the generators of every operator's."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def check_node_tests(op_type, device, at_least, **tolerances):
    cases = [case for case in node_tests() if [node.op_type for node in case.model.graph.node] == [op_type]]
    assert len(cases) >= at_least
    for case in cases:
        engine = ferrule.build(case.model, target=device, fallback=False)
        for inputs, outputs in case.data_sets:
            results = engine.run(dict(zip(engine.inputs, inputs, strict=True)))
            for actual, wanted in zip(results.values(), outputs, strict=True):
                options = {"rtol": case.rtol, "atol": case.atol, **tolerances}
                np.testing.assert_allclose(actual, wanted, err_msg=case.name, strict=True, **options)


def run(*command, status=0, env=None, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def with_right_checksum(data):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    data = bytes(data)
    return data[:56] + struct.pack("<Q", xxh3(data[64:], len(data) - 64, xxh3(data, 56, 0))) + data[64:]


def steps_in(engine):
    with tempfile.NamedTemporaryFile() as file:
        engine.save(file.name)
        return json.loads(run("ferrule", "inspect", "--json", file.name).stdout)["targets"][0]["steps"]


def program(name):
    """A program of the system's, which .ci/run installs."""
    assert shutil.which(name) or not os.environ.get("CI"), "in CI only a GPU may be absent"
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{name} is not in the folder shared beside this checkout")
    return path


def exported(name):
    """The path of one of the models of bench/zoo.py, and its inputs for each case."""
    if not (MODELS / name).exists():
        run(ROOT / ".dev/torch/bin/python", ROOT / "bench/zoo.py", MODELS, name)
    return MODELS / name / "model.onnx", [dict(np.load(case)) for case in sorted((MODELS / name).glob("*.npz"))]
