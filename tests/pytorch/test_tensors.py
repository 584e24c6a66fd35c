"""Torch tensors whose memory is not all there is to them, in each call that takes an array."""

import onnx.parser
import pytest
import torch
from conftest import PLUGINS
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import ferrule


def engine_of(graph):
    header = '<ir_version: 8, opset_import: ["": 17, "c": 1]> test '
    return ferrule.build(onnx.parser.parse_model(header + graph), plugins=PLUGINS)


ADD = ferrule.op("c::AddBias", plugins=PLUGINS)
ENGINE = engine_of("(float[N] x) => (float[N] y) { y = c.AddBias(x) }")
SEQUENCES = engine_of("(seq(float[N]) s) => (float[M] y) { t = ConcatFromSequence<axis = 0>(s)  y = c.AddBias(t) }")
ONES, SPARE = torch.ones(4), torch.empty(4)


def repeated(x, out):
    ADD(ONES, out=SPARE)
    return ADD(x, out=out)


def copied(x):
    target = ferrule.Tensor.empty([4], "float32")
    target.copy_from(x)
    return target.numpy() + 1


READERS = {
    "op": ADD,
    "repeated op": lambda x: repeated(x, SPARE),
    "engine": lambda x: ENGINE.run({"x": x})["y"],
    "sequence": lambda x: SEQUENCES.run({"s": [x]})["y"],
    "Tensor": lambda x: ferrule.Tensor(x).numpy() + 1,
    "copy_from": copied,
}
WRITERS = {
    "op": lambda out: ferrule.op("c::AddBias", plugins=PLUGINS)(ONES, out=out),
    "repeated op": lambda out: repeated(ONES, out),
    "context": lambda out: ENGINE.context().run({"x": ONES}, {"y": out}),
}
VIEW_WRITERS = {
    "a view as out": lambda out: ADD(ONES, out=ferrule.Tensor(out)),
    "copy_from": lambda out: ferrule.Tensor(out).copy_from(ONES + 1),
}


def each_of(functions):
    return pytest.mark.parametrize("call", functions.values(), ids=functions)


def shrunk(size, start=0):
    x = torch.ones(4 + start)[start:]
    x.untyped_storage().resize_(size)
    return x


def fake():
    with FakeTensorMode():
        return torch.ones(6)[2:]


WITHOUT_MEMORY = {
    "fake": lambda call: call(fake()),
    "meta": lambda call: call(torch.ones(6, device="meta")[2:]),
    "freed": lambda call: call(shrunk(0)),
    "freed, with an offset": lambda call: call(shrunk(0, 2)),
    "short": lambda call: call(shrunk(15)),
    "short for its offset": lambda call: call(shrunk(16, 1)),
    "zero": lambda call: call(torch._efficientzerotensor(4)),
    "sparse": lambda call: call(ONES.to_sparse()),
    "opaque": lambda call: call(ONES.to_mkldnn()),
    "wrapper": lambda call: call(TwoTensor(ONES, ONES)),
    "functionalized": lambda call: torch.func.functionalize(lambda x: call((x + 1)[2:]))(torch.ones(6)),
    "batched": lambda call: torch.vmap(call)(torch.ones(3, 4)),
}


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
@each_of(READERS | {f"out of {name}": each for name, each in WRITERS.items()})
def test_a_tensor_without_memory_is_refused(call, kind):
    with pytest.raises(ferrule.InvalidArgumentError, match="torch tensor"):
        WITHOUT_MEMORY[kind](call)


@pytest.mark.parametrize(("size", "start"), [(0, 0), (0, 2), (15, 0), (16, 1)])
def test_a_hosted_operator_refuses_a_storage_that_is_too_short(size, start):
    with pytest.raises(RuntimeError, match=r"no memory|not a strided"):
        torch.ops.c.AddBias(shrunk(size, start))


def test_a_hosted_operator_takes_what_pytorch_can_give_memory():
    add = torch.ops.c.AddBias
    assert add(torch._efficientzerotensor(2)).tolist() == [1, 1]
    assert torch.func.functionalize(add)(ONES).tolist() == torch.vmap(add)(ONES[None])[0].tolist() == [2] * 4


def test_an_empty_tensor_needs_no_memory():
    assert ADD(torch.ones(0, 3)).shape == ADD(shrunk(0)[:0, None].expand(0, 3)).shape == (0, 3)


@each_of(READERS | {"hosted": torch.ops.c.AddBias})
def test_a_negated_view_keeps_its_sign(call):
    values = torch.arange(4.0)
    for view in torch._neg_view(values), torch.complex(values, values).conj().imag:
        assert call(view).tolist() == [1, 0, -1, -2]


@each_of(WRITERS)
def test_a_negated_view_is_no_buffer(call):
    with pytest.raises(ferrule.InvalidArgumentError, match="negated"):
        call(torch._neg_view(torch.zeros(4)))


@each_of(WRITERS | VIEW_WRITERS)
def test_autograd_notices_a_write_to_what_it_saved(call):
    weight, saved = torch.ones(8, requires_grad=True), torch.ones(8)
    loss = (weight * saved).sum()
    call(saved[4:])
    assert (saved.tolist(), saved._version) == ([1] * 4 + [2] * 4, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_of(READERS)
def test_a_read_is_no_write(call):
    x = torch.nn.Parameter(torch.ones(4))
    assert (call(x).tolist(), x._version) == ([2] * 4, 0)


@each_of(WRITERS)
def test_a_buffer_that_requires_grad_needs_no_grad(call):
    out = torch.zeros(4, requires_grad=True)
    with pytest.raises(ferrule.InvalidArgumentError, match="requires grad"):
        call(out)
    assert out.tolist() == [0] * 4
    with torch.no_grad():
        call(out)
    assert (out.tolist(), out._version) == ([2] * 4, 1)


@each_of(WRITERS)
def test_an_inference_tensor_is_a_buffer(call):
    with torch.inference_mode():
        out = torch.zeros(4)
    call(out)
    assert out.tolist() == [2] * 4


def test_a_plain_tensor_is_not_asked_in_python(monkeypatch):
    monkeypatch.setattr("ferrule._torch_tensors.shareable", None)
    monkeypatch.setattr("ferrule._torch_tensors.bump_version", None)
    assert repeated(torch.nn.Parameter(ONES), torch.empty(4)).tolist() == ADD(ONES).tolist() == [2] * 4
