import concurrent.futures
import resource

import pytest
import torch
from torch._subclasses import FakeTensorMode

import ferrule

c, zoo, hosted = torch.ops.c, torch.ops.zoo, torch.ops.test_hosted
BOXES = torch.tensor([[[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]])
SCORES = torch.tensor([[[0.5, 0.9, 0.7]]])


def test_inputs_come_first_and_fields_are_keywords(device):
    x = torch.arange(6.0, device=device).reshape(2, 3)
    torch.testing.assert_close(c.AddBias(x), x + 1)
    torch.testing.assert_close(c.AddBias(x.T, bias=0.25), x.T + 0.25)
    torch.testing.assert_close(c.AddBias(x[:0], bias=2), x[:0])
    torch.testing.assert_close(c.AddBias(x[1, 1]), x[1, 1] + 1)


def test_fields_of_every_type_arrive():
    assert zoo.Echo().tolist() == [7, 0.5, 97, 98, 1, 2]
    given = zoo.Echo(integer=-3, real=0.25, text="c", integers=[], reals=[1.5, 2])
    assert given.tolist() == [-3, 0.25, 99, 1.5, 2]
    assert [zoo.Echo(integer=i % 300)[0].item() for i in range(600)] == [*range(300)] * 2


def test_host_scalars_are_tensors_or_numbers(device):
    nms = torch.ops.ferrule.NonMaxSuppression
    boxes, scores = BOXES.to(device), SCORES.to(device)
    assert nms(boxes, scores, torch.tensor([5]), torch.tensor(0.5))[:, 2].tolist() == [1, 2]
    assert nms(boxes, scores, 5, 0.99)[:, 2].tolist() == [1, 2, 0]
    assert nms.numbers(boxes, scores, 5, None, 0.8)[:, 2].tolist() == [1]
    assert nms(boxes, scores).shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_types_optional_inputs_and_several_outputs(dtype):
    a, b = torch.rand(3, dtype=dtype), torch.ones(1, 1, 2, 2, dtype=torch.int32)
    torch.testing.assert_close(hosted.Swap(a, None, b), (b, a))
    assert hosted.Firsts(*torch.arange(5.0)[:, None]).tolist() == [0, 1, 2, 3, 4]


def test_an_output_that_aliases_an_input_is_a_new_tensor(device):
    x = torch.zeros(3, device=device)
    assert (zoo.Increment(x, times=2).tolist(), x.tolist()) == ([2] * 3, [0] * 3)


def test_work_is_on_the_current_stream():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(10**8)
        assert (c.AddBias(x.add_(1)) == 2).all()


def test_the_threads_are_pytorchs():
    before = torch.get_num_threads()
    for count in 3, 1, before:
        torch.set_num_threads(count)
        assert hosted.Formulas(torch.zeros(2, 2), step=2)[2] == count
        assert (zoo.Increment(torch.zeros(1000)) == 1).all()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: zoo.Increment(torch.zeros(500), times=i).sum().item(), range(50))
        assert list(results) == [500 * i for i in range(50)]


def test_calls_leak_nothing_even_where_they_fail():
    def peak_after(calls):
        for _ in range(calls):
            x = torch.ones(1 << 18)
            hosted.Swap(x, x, x.int()[None, None, None])
            zoo.Echo(text="a" * 200000, integer=1)
            with pytest.raises(RuntimeError):
                hosted.Swap(x.to(torch.complex64), x, x)
            with pytest.raises(RuntimeError):
                zoo.Faulty(x, mistake="run")
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    assert -peak_after(20) + peak_after(400) < 40_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: c.AddBias(torch.zeros(1).double()), r"c::AddBias: input 0 \(x\) must be float32, but is float64"),
        (lambda: c.AddBias(torch.zeros(1).cfloat()), r"input 0 \(x\) is of a type that Ferrule lacks"),
        (lambda: c.AddBias(torch.zeros(2, 2).to_sparse()), r"input 0 \(x\) is not a strided tensor"),
        (lambda: c.AddBias(torch.zeros(1), bais=1), "bais|expected at most"),
        (lambda: zoo.Take(torch.zeros(1), torch.tensor([4])), "index 4 is out of range"),
        (lambda: hosted.Formulas(torch.zeros(1, 1)), "step"),
        (lambda: hosted.Formulas(torch.zeros(1, 1), step=1), "step must be at least 2"),
    ],
)
def test_failures_name_their_cause(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_registering_again_is_harmless_but_a_name_is_never_taken_over(libraries):
    ferrule.torch.register(libraries / "libplain.so")
    with pytest.raises(ferrule.PluginError, match=r"torch.ops.c.AddBias is taken by .*libplain.so"):
        ferrule.torch.register([libraries / "libplain_rebuilt.so"])
    assert c.AddBias(torch.zeros(1)) == 1
    assert not hasattr(torch.ops.ferrule_portable, "Square")
    assert not hasattr(hosted, "Picky")


@pytest.mark.parametrize(
    ("op", "inputs", "fields"),
    [
        (c.AddBias.default, (torch.rand(2, 3),), {"bias": 2.0}),
        (zoo.Increment.default, (torch.rand(3),), {}),
        (zoo.Positives.default, (torch.randn(9),), {}),
        (zoo.Iota.default, (torch.tensor(4),), {}),
        (zoo.Iota.numbers, (4, 2.0), {}),
        (zoo.Echo.default, (), {"text": "abc", "reals": [1.0]}),
        (hosted.Formulas.default, (torch.rand(7, 9),), {"step": 4}),
        (hosted.Square.default, (torch.rand(3).double().requires_grad_(),), {"factor": 3.0}),
        (torch.ops.ferrule.NonMaxSuppression.numbers, (BOXES, SCORES, 5, 0.5), {}),
        (torch.ops.ferrule.Letterbox.default, (torch.ones(2, 5, 7, 3).byte(),), {"height": 8, "width": 8}),
    ],
    ids=lambda value: str(value) if isinstance(value, torch._ops.OpOverload) else "",
)
def test_opcheck_passes(op, inputs, fields):
    torch.library.opcheck(op, inputs, fields)


def test_fake_tensors_keep_their_device_and_are_checked():
    with FakeTensorMode():
        assert c.AddBias(torch.empty(2, 3, device="cuda")).device.type == "cuda"
        with pytest.raises(ferrule.InvalidArgumentError, match="fewer than 100 columns"):
            hosted.Formulas(torch.empty(2, 100), step=2)
    assert c.AddBias(torch.empty(2, 3, device="meta")).shape == (2, 3)


def test_one_exported_program_serves_every_shape(as_module):
    def shapes(x):
        a, b, _ = hosted.Formulas(x, step=4)
        return torch.ones(a.shape), torch.ones(b.shape), zoo.Iota(x.shape[0] + 1)

    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(as_module(shapes), ((torch.rand(5, 9),),), dynamic_shapes=[({0: free, 1: free},)])
    for shape in (7, 9), (13, 4), (6, 6):
        x = torch.rand(shape)
        torch.testing.assert_close(program.module()((x,)), shapes(x))


def test_compile_takes_the_whole_graph_with_sizes_that_depend_on_data(as_module):
    def function(x):
        return zoo.Positives(c.AddBias(x * 2, bias=-1.0)) + 1

    compiled = torch.compile(as_module(function), fullgraph=True, dynamic=True)
    for x in torch.rand(20), torch.rand(33), torch.zeros(5):
        torch.testing.assert_close(compiled((x,)), (x * 2)[x > 0.5])


def test_the_onnx_export_runs_in_both_runtimes(check_export):
    def function(x, i):
        b, a = hosted.Swap(zoo.Positives(c.AddBias(x, bias=-0.5)), None, i)
        return a * 2, b, zoo.AddSum(x, x)[0], zoo.Iota(x.shape[0], 2.0), zoo.Echo(text="x", integers=[], reals=[3])

    inputs, others = ((torch.rand(n, 3), torch.ones(2, 2, 2, n, dtype=torch.int64)) for n in (4, 6))
    assert {"c::AddBias", "zoo::Positives", "test.hosted::Swap"} < set(check_export(function, inputs, others))


def test_a_standard_operator_is_exported_as_onnxs_own(check_export):
    nodes = check_export(lambda *x: torch.ops.ferrule.NonMaxSuppression(*x, 5, None, 0.6), (BOXES, SCORES))
    assert nodes == ["NonMaxSuppression"]
