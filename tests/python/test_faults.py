"""A full disk, a kill, a replaced file, `fork`, Ctrl-C and `exit`, as a user of the command or of Python meets them."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ZOO, build, floats, model, run

import ferrule

WEIGHTS = np.arange(40000, dtype=np.float32)
ENDLESS = """(int64 n, float[1] x) => (float[1] y) <bool yes = {1}> {
    y = Loop(n, yes, x) <body = turn (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
        on = Identity(go)  b = Neg(a) }> }"""


def adding(weights):
    return model("(float[40000] x) => (float[40000] y) { y = Add(x, w) }", w=weights)


def slow_to_build():
    """Each node is timed at a shape of its own, and has a tactic that sleeps."""
    inputs, outputs = (", ".join(f"float[{i}] {name}{i}" for i in range(1, 5000)) for name in "xy")
    return model(f"({inputs}) => ({outputs}) {{ {' '.join(f'y{i} = zoo.Racer(x{i})' for i in range(1, 5000))} }}")


def slow_to_run():
    """With no shape to time them at, the nodes keep the tactic that sleeps."""
    return model(
        f"(float[N] t0) => (float[N] t5000) {{ {' '.join(f't{i + 1} = zoo.Racer(t{i})' for i in range(5000))} }}"
    )


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("killed", [False, True], ids=["full", "killed"])
@pytest.mark.parametrize(
    "command", ["build {}.onnx -o e.fer", "run {}.fer --input x=x.npy --output out", "export {}.fer -o out"]
)
def test_a_write_that_ends_halfway_leaves_the_earlier_files_and_nothing_else(command, killed):
    np.save("x.npy", WEIGHTS)
    for name, proto in ("old", model("(float[40000] x) => (float[40000] y) { y = Relu(x) }")), ("new", adding(WEIGHTS)):
        onnx.save(proto, f"{name}.onnx")
        ferrule.build(proto, target="c").save(f"{name}.fer")
    no_compiler = {"CXX": "absent"}  # With one, an export takes seconds.
    run("ferrule", *command.format("old").split(), env=no_compiler)
    before = contents()

    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)

    again = "ferrule", *command.format("new").split()
    errors = run(*again, env=no_compiler, preexec_fn=cap, status=-signal.SIGXFSZ if killed else 1).stderr
    assert killed or "File too large" in errors
    assert contents() == before
    run(*again, env=no_compiler)
    assert contents() != before


def test_a_full_device_is_a_failure_of_a_save_and_of_a_report():
    with pytest.raises(ferrule.FileError, match="cannot write /dev/full: No space left"):
        ferrule.build(adding(WEIGHTS)).save("/dev/full")
    assert "cannot write" in run("sh", "-c", "ferrule plugins >/dev/full", status=1).stderr


@pytest.mark.parametrize("target", ["host", "c"])
def test_an_engine_keeps_its_weights_whatever_becomes_of_its_file(target):
    ferrule.build(adding(WEIGHTS), target=target).save("e.fer")
    engine = ferrule.load("e.fer")
    path = Path("e.fer")
    newer = ferrule.build(adding(-WEIGHTS), target=target)
    for change in lambda: path.write_bytes(bytes(newer)), lambda: os.truncate(path, 0), lambda: newer.save(path):
        change()
        np.testing.assert_array_equal(engine.context().run({"x": WEIGHTS})["y"], 2 * WEIGHTS)
    assert not ferrule.load(path).run({"x": WEIGHTS})["y"].any()


def test_forked_workers_run_the_parents_engine_with_its_delegated_part():
    graph = "(float[N, N] x) => (float[N, N] y) { t = zoo.Increment(x)  y = MatMul(t, t) }"
    build(graph).save("e.fer")
    script = f"""import multiprocessing, numpy as np, ferrule
engine = ferrule.load("e.fer", "{ZOO}", threads=2)
def work(n):
    return int(engine.run({{"x": np.zeros((n, n), "f4")}})["y"].min())
print(work(300))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(work, [301, 302, 303]))
print(work(304))"""
    assert run(sys.executable, "-c", script, timeout=120).stdout.split() == ["300", "301", "302", "303", "304"]


def interrupted(*command, is_busy):
    """Sends Ctrl-C to a program that would go on for minutes."""
    listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE, preexec_fn=listen) as process:
        try:
            is_busy(process)
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=45)[0], process.returncode
        finally:
            process.kill()


@pytest.mark.parametrize(
    "command", ["build slow.onnx -o e.fer", "run e.fer --input n=n.npy --input x=x.npy --output o"]
)
def test_ctrl_c_ends_the_command_and_leaves_the_files_as_they_were(command):
    onnx.save(slow_to_build(), "slow.onnx")
    build(ENDLESS).save("e.fer")
    np.save("n.npy", np.int64(2**62))
    np.save("x.npy", floats(1))
    before = contents()

    def has_started(process):
        while process.poll() is None and "libzoo" not in Path(f"/proc/{process.pid}/maps").read_text():
            time.sleep(0.01)

    assert interrupted("ferrule", *command.split(), "--plugin", ZOO, is_busy=has_started) == ("", -signal.SIGINT)
    assert contents() == before


@pytest.mark.parametrize(
    "work",
    [
        "ferrule.build('slow.onnx', plugins=zoo)",
        "loop.run({'n': 2**62, 'x': [1]})",
        "chain.context().run({'t0': [1]})",
        "signal.signal(signal.SIGINT, signal.default_int_handler); time.sleep(0.05); loop.run({'n': 2**62, 'x': [1]})",
    ],
    ids=["build", "delegate", "operators", "as_in_a_notebook"],
)
def test_ctrl_c_raises_in_python_and_the_next_run_works(work):
    onnx.save(slow_to_build(), "slow.onnx")
    build(ENDLESS).save("loop.fer")
    build(slow_to_run()).save("chain.fer")
    script = f"""import signal, time, numpy, ferrule, ferrule._builder
zoo = "{ZOO}"
loop, chain = ferrule.load("loop.fer"), ferrule.load("chain.fer", zoo)
try:
    print("started", flush=True)
    {work}
except KeyboardInterrupt:
    print(loop.run({{"n": 3, "x": [1]}})["y"])"""
    assert interrupted(sys.executable, "-c", script, is_busy=lambda child: child.stdout.readline()) == ("[-1.]\n", 0)


def test_a_program_with_its_own_handler_is_not_interrupted():
    build(ENDLESS).save("loop.fer")
    script = """import os, signal, threading, time, ferrule
loop, signals = ferrule.load("loop.fer"), []
signal.signal(signal.SIGINT, lambda *_: signals.append(1))
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
while not signals:
    y = loop.run({"n": 20001, "x": [1]})["y"]
print(y)"""
    assert run(sys.executable, "-c", script, timeout=120).stdout == "[-1.]\n"


@pytest.mark.parametrize("tail", ["zoo.Increment", "Neg"])
def test_python_exits_cleanly_while_daemon_threads_run_load_and_build(tail, device):
    proto = model(f"(float[N] x) => (float[N] y) {{ t = zoo.Increment(x)  y = {tail}(t) }}")
    onnx.save(proto, "m.onnx")
    build(proto, target=[device, "host"]).save("e.fer")
    script = f"""import threading, numpy as np, ferrule
x, zoo = np.ones(9, "f4"), "{ZOO}"
engine, op = ferrule.load("e.fer", zoo), ferrule.op("zoo::Increment", plugins=zoo)
jobs = [lambda: engine.run({{"x": x}}), lambda: op(x), lambda: ferrule.load("e.fer", zoo).run({{"x": x}}),
        lambda: ferrule.build("m.onnx", plugins=zoo)]
started = threading.Barrier(len(jobs) + 1)
def repeat(job):
    job(), started.wait()
    while True:
        job()
for job in jobs:
    threading.Thread(target=repeat, args=[job], daemon=True).start()
started.wait()"""
    driver = {"LD_LIBRARY_PATH": str(ZOO.parent / "fake_cuda")}
    assert "rror" not in run(sys.executable, "-c", script, timeout=120, env=driver).stderr
