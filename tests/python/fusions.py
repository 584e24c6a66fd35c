"""Builds small networks, compares them with ONNX Runtime unoptimized, and lists what their engines run."""

import numpy as np
from random_graphs import run_onnxruntime
from support import model, steps_in

import ferrule


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def network(nodes, shape, outputs="float[?, ?, ?, ?] y", opset=20, **constants):
    """A tuple among the constants is the shape of some noise, which keeps results near 1."""

    def array(value):
        if isinstance(value, tuple):
            return noise(*value) / np.sqrt(np.prod(value[1:]) if value[0] > 2 else 1, dtype=np.float32)
        return np.asarray(value, np.int64 if np.asarray(value).dtype.kind == "i" else np.float32)

    graph = f"(float[{', '.join(map(str, shape))}] x) => ({outputs}) {{ {nodes} }}"
    return model(graph, opset, **{name: array(value) for name, value in constants.items()})


def assert_agrees(engine, proto, x):
    (expected,) = run_onnxruntime(proto, [{"x": x}])
    for actual, wanted in zip(engine.run({"x": x}).values(), expected, strict=True):
        bound = 2e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=bound, strict=True)


def steps_in_engine(engine):
    """The operator and the tactic of each step."""
    return [
        (step["nodes"][0]["op"].rpartition(":")[2], step["nodes"][0]["tactic"])
        if step["kind"] == "operator"
        else (step["kind"], None)
        for step in steps_in(engine)
    ]


def steps_of(proto, x=None, **options):
    """Of an engine whose results must be right."""
    engine = ferrule.build(proto, **options)
    shape = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    assert_agrees(engine, proto, noise(*shape) if x is None else x)
    return steps_in_engine(engine)


def operators_of(proto, x=None, **options):
    """But for the changes of layout."""
    return [name for name, _ in steps_of(proto, x, **options) if name != "Identity"]
