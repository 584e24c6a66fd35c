"""What is done once for many nodes or calls must still give each its own result."""

import sys
import types

import numpy as np
import pytest
from support import PLAIN, ROOT, ZOO, build, floats, lender_on, run

import ferrule


def chain(nodes):
    steps = " ".join(f"t{i + 1} = {node}(t{i})" for i, node in enumerate(nodes))
    return f"(float[N] t0) => (float[M] t{len(nodes)}) {{ {steps} }}"


def test_nodes_that_share_a_plan_keep_their_own_fields(device):
    nodes = [f"c.AddBias<bias = {i}.0>" if i % 3 else f"zoo.Increment<times = {i}>" for i in range(12)] + [
        "c.AddBias<bias = 4.0>"
    ] * 3
    engine = ferrule.load(bytes(build(chain(nodes), target=device)), plugins=[PLAIN, ZOO])
    assert engine.run({"t0": floats(0, 1)})["t15"].tolist() == [78, 79]


def test_a_further_node_adds_no_plan_to_the_file():
    short, long = (len(bytes(build(chain(["c.AddBias"] * count)))) for count in (100, 200))
    assert (long - short) / 100 < 200


def test_a_repeated_call_sees_each_change_of_its_arrays():
    add = ferrule.op("c::AddBias", plugins=PLAIN)
    memory, out = floats(1, 2, 3, 4), floats(0, 0)
    frozen = floats(0, 0)
    frozen.flags.writeable = False

    def after_a_plain_call(x, buffer):
        for _ in range(2):
            assert add(memory[:2], out=out) is out
        return add(x, out=buffer)

    assert after_a_plain_call(memory[2:], out).tolist() == [4, 5]
    assert after_a_plain_call(memory[::2], (out,)).tolist() == [2, 4]
    assert after_a_plain_call(memory[2:].astype(">f4"), out).tolist() == [4, 5]
    assert after_a_plain_call(frozen, out).tolist() == [1, 1]
    assert after_a_plain_call(memory[:1], out).tolist() == [2]
    for x, buffer, message in [
        (memory[:2], memory[1:3], "overlaps"),
        (memory[:2], frozen, "writable"),
        (memory[:2], memory[::2], "contiguous"),
        (memory[:2], (out, out), "2 buffers"),
        (memory[:2].view(np.int32), out, "must be float32"),
        (None, out, "missing"),
    ]:
        with pytest.raises(ferrule.InvalidArgumentError, match=message):
            after_a_plain_call(x, buffer)


def test_a_buffer_needs_nothing_but_dlpack():
    memory = floats(0, 0)
    bare = types.SimpleNamespace(__dlpack__=memory.__dlpack__, __dlpack_device__=memory.__dlpack_device__)
    add = ferrule.op("c::AddBias", plugins=PLAIN)
    assert add(floats(1, 2), out=bare) is bare
    assert add(floats(5), out=bare).numpy().tolist() == [6]
    assert memory.tolist() == [6, 3]


def test_a_repeated_call_sees_each_change_of_its_numbers():
    iota, out = ferrule.op("zoo::Iota", plugins=ZOO), np.empty(2, np.int64)
    calls = [(2, 4.0), (2, 4.0), (2, 7.0), (2, None), (2, None), (2,), (1, 4.0), (2, 4)]
    assert [iota(*each, out=out).tolist() for each in calls] == [[4, 5], [4, 5], [7, 8], *[[0, 1]] * 3, [4], [4, 5]]


@pytest.mark.parametrize("is_current", [True, False])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_lent_cuda_tensor_is_asked_to_order_any_stream_but_its_current_one(device, is_current):
    add, stream = ferrule.op("c::AddBias", plugins=PLAIN), ferrule.Stream(device)
    lender = lender_on(stream.handle if is_current else None)
    x, y = (lender(ferrule.Tensor(floats(1)).to(device, copy=True)) for _ in range(2))
    for source, target in [(x, y), (y, x)] * 2:
        assert add(source, out=target, stream=stream) is target
    stream.synchronize()
    assert x.tensor.numpy().tolist() == [5]
    assert x.asked_for == ([] if is_current else [stream.handle] * 4)


@pytest.mark.long
@pytest.mark.parametrize("environment", ["torch", "peers"])
def test_a_repeated_call_sees_each_change_of_its_torch_tensors(environment):
    python = ROOT / f".dev/{environment}/bin/python"
    if not python.exists():
        pytest.skip(f"there is no environment {environment}")
    script = f"""import torch, ferrule
add, x, out = ferrule.op("c::AddBias", plugins="{PLAIN}"), torch.arange(4.0).reshape(2, 2), torch.empty(2, 2)
for given in x, x, x, x.T, x * 2, torch.nn.Parameter(x), x[:1].expand(2, 2), x:
    assert add(given, out=out) is out and torch.equal(out, given + 1) and torch.equal(add(given), out)
for given in x.to_sparse(), x.to("meta"), x.int(), x.cfloat(), out:
    try:
        add(given, out=out)
    except ferrule.InvalidArgumentError:
        print("refused")
"""
    assert run(python, "-c", script).stdout.split() == ["refused"] * 5


@pytest.mark.parametrize("nodes", [["zoo.Increment"], ["zoo.Increment", "Sin"]], ids=["operators", "delegate"])
def test_an_idle_engine_uses_no_cpu(nodes, tmp_path):
    build(chain(nodes)).save(tmp_path / "e.fer")
    # The kernel counts each time that a thread is put on a core, so one that wakes or spins shows.
    script = """import os, sys, time
import numpy, ferrule
def threads():
    return set(os.listdir("/proc/self/task"))
earlier = threads()
engine = ferrule.load(sys.argv[1], plugins=sys.argv[2], threads=3)
engine.run({"t0": numpy.ones(1 << 20, numpy.float32)})
def activity():
    return [(status, open(f"/proc/self/task/{each}/stat").read().rpartition(")")[2].split()[0])
            for each in sorted(threads() - earlier)
            for status in [[line for line in open(f"/proc/self/task/{each}/status") if "ctxt_switches" in line]]]
for _ in range(20):
    before = activity()
    time.sleep(0.25)
    if activity() == before and all(state == "S" for _, state in before):
        sys.exit(print(len(before)))
sys.exit("its threads keep running")
"""
    assert int(run(sys.executable, "-c", script, tmp_path / "e.fer", ZOO).stdout) >= 2
