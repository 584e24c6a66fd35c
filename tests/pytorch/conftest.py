"""These tests need PyTorch. tests/python/test_torch_host.py runs them in the environments that have it."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy  # noqa: F401 (it loads the C++ library that PyTorch needs, where ONNX Runtime would load an older one)
import onnxruntime
import pytest
import torch

import ferrule

LIBRARIES = Path(__file__).parents[2] / "build/release/lib/tests"
PLUGINS = [LIBRARIES / f"lib{name}.so" for name in ("plain", "zoo", "hosted")]
ferrule.torch.register(PLUGINS)


@pytest.fixture
def libraries():
    return LIBRARIES


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return request.param


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


@pytest.fixture
def as_module():
    """A function of tensors as a module that takes a tuple of them."""
    torch._dynamo.reset()
    return lambda function: Calling(function).eval()


@pytest.fixture
def check_export(as_module):
    """Exports at `inputs`, runs the file in ONNX Runtime and in an engine on `others`, and gives its nodes."""

    def check(function, inputs, others=None, **options):
        shapes = [tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in inputs)] if others else None
        proto = torch.onnx.export(as_module(function), (inputs,), dynamic_shapes=shapes, **options).model_proto
        settings = onnxruntime.SessionOptions()
        settings.register_custom_ops_library(ferrule.onnxruntime.library(PLUGINS))
        session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
        feeds = {port.name: x.numpy() for port, x in zip(proto.graph.input, others or inputs, strict=True)}
        expected = torch.utils._pytree.tree_leaves(function(*(others or inputs)))
        for outputs in session.run(None, feeds), ferrule.build(proto, plugins=PLUGINS).run(feeds).values():
            torch.testing.assert_close([torch.tensor(each) for each in outputs], expected, rtol=1e-4, atol=1e-4)
        return [f"{node.domain}::{node.op_type}".removeprefix("::") for node in proto.graph.node]

    return check
