import ctypes
import gc
import json
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import BUILD, PLAIN, ROOT, ZOO, build, floats, run

import ferrule
from ferrule import transport

EXAMPLE = BUILD / "lib/libexample_transport.so"
STAND_IN = {"LD_LIBRARY_PATH": str(BUILD / "lib/tests/fake_cuda")}


@pytest.fixture
def vulkan():
    if not transport.is_valid_transport_uri("vulkan://0"):
        assert not os.environ.get("CI"), "in CI only a GPU may be absent"
        pytest.skip(f"there is no Vulkan device: {transport.get_absent_schemes()['vulkan']}")
    return "vulkan://0"


def transports_in(report):
    return {each["uri"]: each for device in report["devices"] for each in device["transports"]}


def shared_memory_in_use():
    links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return sum("ferrule-tensor" in line for line in links + Path("/proc/self/maps").read_text().splitlines())


def test_an_array_is_shared_where_it_can_be_and_copied_on_demand(device):
    values = floats(1, 2)
    before = transport.bytes_copied()
    shared = ferrule.Tensor(values).to(device, copy=False)
    assert (shared.device, transport.bytes_copied()) == (device, before)
    copied = ferrule.Tensor(values).to(device, copy=True)
    assert transport.bytes_copied() == before + 8
    ferrule.op("c::AddBias", plugins=PLAIN)(copied, out=shared)
    assert (values.tolist(), np.asarray(copied).tolist()) == ([2, 3], [1, 2])


def test_a_demand_for_zero_copy_says_why_it_cannot_be_met():
    with pytest.raises(ferrule.DeviceError, match="cannot reach shm:// without a copy: shm:// cannot take on memory"):
        ferrule.Tensor(floats(1)).to("shm://", copy=False)


def test_foreign_memory_is_released_when_its_last_view_goes():
    memory = (ctypes.c_float * 2)(1, 2)
    released = []
    tensor = ferrule.Tensor.wrap(ctypes.addressof(memory), (2,), np.float32, release=lambda: released.append(True))
    view = np.from_dlpack(tensor.to("opencl://0-0").to("cpu://"))
    unused_capsule = tensor.__dlpack__()
    view[0] = 5
    del tensor, unused_capsule
    assert (memory[0], released) == (5, [])
    del view
    assert released == [True]


def test_read_only_memory_stays_so():
    tensor = ferrule.Tensor(np.frombuffer(bytes(8), np.float32))
    assert not np.from_dlpack(tensor).flags.writeable
    assert not np.asarray(tensor.to("opencl://0-0")).flags.writeable
    with pytest.raises(ferrule.InvalidArgumentError, match="writable"):
        ferrule.op("c::AddBias", plugins=PLAIN)(floats(1, 2), out=tensor)


def test_whoever_reads_a_result_waits_for_its_stream(device):
    if device == "cpu://":
        pytest.skip("work on the CPU is done when its call returns")
    increment, streams = ferrule.op("zoo::Increment", plugins=ZOO), [ferrule.Stream(device) for _ in range(2)]
    x = ferrule.Tensor.empty((3,), "float32", device)
    x.copy_from(ferrule.Tensor(floats(1, 2, 3)), streams[0])
    for i in range(9):
        x = increment(x, stream=streams[i % 2])
    assert np.from_dlpack(x, device="cpu").tolist() == [10, 11, 12]


def test_vulkan_memory_enters_cuda_on_the_same_card_alone(vulkan):
    if "llvmpipe" not in transports_in(ferrule.transports("vulkan"))[vulkan]["name"]:
        pytest.skip("the stand-in for CUDA imports only lavapipe's memory")
    script = f"""import ferrule
tensor = ferrule.Tensor.empty((2,), "float32", "vulkan://0")
print([uri for uri, _ in ferrule.transport.get_interop_paths("cuda://0")])
shared = tensor.to("cuda://0", copy=False)
x = ferrule.Tensor([1.0, 2.0]).to("cuda://0", copy=True)
before = ferrule.transport.bytes_copied()
ferrule.op("c::AddBias", plugins="{PLAIN}")(x, out=shared)
print(ferrule.transport.bytes_copied() - before, tensor.numpy().tolist())
print(sum("llvmpipe" in line for line in open("/proc/self/maps")))
"""
    uuid = transports_in(ferrule.transports("vulkan"))[vulkan]["identifiers"]["uuid"]
    same = run(sys.executable, "-c", script, env=STAND_IN | {"FAKE_CUDA_UUID": uuid}).stdout.splitlines()
    other = run(sys.executable, "-c", script, env=STAND_IN).stdout.splitlines()
    assert same == ["['cpu://', 'shm://', 'vulkan://0']", "0 [2.0, 3.0]", "2"], "imported, so mapped a second time"
    assert other == ["['cpu://', 'shm://']", "0 [2.0, 3.0]", "1"], "pinned through the host's mapping"


def test_the_registry_is_in_python_too(vulkan):
    assert transport.get_transport_uris_for_device("cpu://") == ["cpu://", "shm://"]
    assert ("shm://", "BufferVulkan") in transport.get_interop_paths(vulkan)
    kinds = {each.plugin_id: each.kind for each in transport.get_plugin_support_for_uri("cpu://")}
    assert kinds["ferrule::onnxruntime"] is transport.PluginKind.DELEGATE

    kind = transport.NativeHandleType.OPENCL_CONTEXT
    context, released = transport.create_native_context("opencl://0-0", kind), []
    assert transport.identify_device(context.handle, kind) == "opencl://0-0"
    transport.set_native_context("opencl://0-0", kind, context.handle, lambda: released.append(True))
    transport.clear_native_context("opencl://0-0", kind)
    assert released == [True]


def test_two_devices_whose_identifiers_are_zeros_are_two():
    report = json.loads(run("ferrule", "transports", "opencl", "--json", env={"POCL_DEVICES": "cpu cpu"}).stdout)
    assert [[each["uri"] for each in device["transports"]] for device in report["devices"]][:2] == [
        ["opencl://0-0"],
        ["opencl://0-1"],
    ]


def test_the_command_shows_devices_plugins_paths_and_absences(vulkan, tmp_path):
    done = run("ferrule", "transports", "--transport", EXAMPLE, "--plugin", ZOO, env={"OCL_ICD_VENDORS": str(tmp_path)})
    text = " ".join(done.stdout.split())
    assert text.startswith("CPU cpu:// BufferCpu operator ")
    assert "operator NonMaxSuppression zero-copy" in text
    for expected in "operator zoo::Iota", "path to vulkan://0 BufferVulkan", "example://0 BufferExample":
        assert expected in text
    assert "opencl is absent: no OpenCL driver offers a device" in text
    assert '"shm://" -> "vulkan://0";' in run("ferrule", "transports", "--dot").stdout
    assert "transports; this machine has cpu" in run("ferrule", "transports", "tpu", status=1).stderr


def test_measuring_tells_which_paths_share():
    paths = {path["to"]: path for path in transports_in(ferrule.transports("cpu", measure=True))["cpu://"]["paths"]}
    assert (paths["opencl://0-0"]["zero_copy"], paths["shm://"]["zero_copy"]) == (True, False)
    assert all({"latency_us", "copy_gb_per_s"} <= set(path) for path in paths.values())


def test_a_driver_that_the_parent_opened_is_an_error_after_fork_and_no_hang():
    script = f"""import os, ferrule
add = ferrule.op("c::AddBias", plugins="{PLAIN}")
x = ferrule.Tensor([1.0]).to("opencl://0-0", copy=True)
add(x)
if os.fork() == 0:
    for work in lambda: add(x), lambda: ferrule.Tensor.empty((1,), "int8", "opencl://0-0"), lambda: add([1.0]):
        try:
            print(work(), flush=True)
        except ferrule.DeviceError as error:
            print("after fork" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert run(sys.executable, "-c", script, timeout=60).stdout.split() == ["True", "True", "[2.]"]


def double_in_place(inbox, outbox):
    tensor = inbox.get()
    np.asarray(tensor)[:] *= 2
    outbox.put((tensor.device, transport.bytes_copied()))


def test_multiprocessing_shares_and_a_plain_pickle_copies():
    tensor = ferrule.Tensor(floats(1, 2)).to("shm://")
    context = multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=double_in_place, args=(inbox, outbox))
    child.start()
    inbox.put(tensor)
    assert outbox.get(timeout=60) == ("shm://", 0)
    child.join()
    restored = pickle.loads(pickle.dumps(tensor))
    assert (np.asarray(tensor).tolist(), restored.device, restored.numpy().tolist()) == ([2, 4], "cpu://", [2, 4])


def test_sending_leaks_nothing_even_where_nobody_receives():
    gc.collect()
    before = shared_memory_in_use()
    sender, receiver = socket.socketpair()
    with sender, receiver:
        for i in range(50):
            transport.send(sender, ferrule.Tensor(floats(i)).to("shm://"))
            assert transport.receive(receiver).numpy() == i
        receiver.settimeout(0.01)
        with pytest.raises(TimeoutError):
            transport.receive(receiver)
        transport.send(sender, ferrule.Tensor(floats(1)).to("shm://"))
    assert shared_memory_in_use() == before


@pytest.fixture
def pipeline(tmp_path):
    """Starts the two processes of examples/frames, on a detector that finds every bright pixel."""
    graph = """(uint8[1, H, W, 3] image) => (int64[K, 4] boxes) {
        planes = ferrule.Letterbox<height = 8, width = 8>(image)  found = NonZero(planes)  boxes = Transpose(found) }"""
    build(graph).save(tmp_path / "e.fer")
    photo = Image.new("RGB", (8, 8))
    photo.putpixel((3, 3), (255, 0, 0))
    photo.save(tmp_path / "photo.png")
    processes = []

    def start(count):
        for arguments in ("detect", "socket", "e.fer"), ("produce", "socket", "photo.png", str(count)):
            command = [sys.executable, ROOT / "examples/frames/frames.py", *arguments]
            processes.append(
                subprocess.Popen(command, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            )
            assert arguments[0] == "produce" or processes[0].stdout.readline() == "listening\n"
        return processes

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_frames_reach_the_detector_with_no_copy(pipeline):
    detector, producer = pipeline(10)
    assert detector.stdout.read().splitlines() == [f"frame {i}: 1 detections, 0 bytes copied" for i in range(10)]
    assert (detector.wait(60), producer.wait(60)) == (0, 0)


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_process_is_killed_the_other_gets_an_error(pipeline, victim):
    processes = pipeline(10**9)
    for _ in range(2000):
        processes[0].stdout.readline()
    for process in processes:
        descriptors = len(os.listdir(f"/proc/{process.pid}/fd"))
        assert descriptors < 20
        assert Path(f"/proc/{process.pid}/maps").read_text().count("ferrule-tensor") <= 3
    processes[victim].kill()
    _, errors = processes[1 - victim].communicate(timeout=60)
    assert (processes[1 - victim].returncode, errors.endswith("the other process has gone\n")) == (1, True)
