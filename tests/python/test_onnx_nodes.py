"""Whichever of ONNX's own node tests ONNX Runtime passes, an engine passes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import node_tests

import ferrule


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(actual, expected, case):
    if expected is None or isinstance(expected, list):
        assert (actual is None) == (expected is None)
        for pair in zip(actual or [], expected or [], strict=True):
            assert_same(*pair, case)
        return
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "OSU":
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual.astype(np.complex128), expected.astype(np.complex128), case.rtol, case.atol)


def check(case, run):
    for inputs, outputs in case.data_sets:
        inputs = [np.asarray(each) if isinstance(each, np.generic) else plain(each) for each in inputs]
        named = dict(zip((each.name for each in case.model.graph.input), inputs, strict=True))
        for actual, expected in zip(run(named), outputs, strict=True):
            assert_same(actual, plain(expected), case)


def passes_in_onnxruntime(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        check(case, lambda inputs: session.run(None, inputs))
    except Exception:
        return False
    return True


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.long)])
def test_whatever_onnx_runtime_passes_an_engine_passes(stride):
    cases = list(filter(passes_in_onnxruntime, node_tests()[::stride]))
    failures = {}
    for case in cases:
        try:
            engine = ferrule.build(case.model, threads=1)
            check(case, lambda inputs, engine=engine: engine.run(inputs).values())
        except (ferrule.Error, AssertionError) as error:
            failures[case.name] = str(error)[:200]
    print(f"ONNX Runtime passes {len(cases)} of {len(node_tests()[::stride])}")
    assert len(cases) > 1400 / stride
    assert not failures, "\n".join(f"{name}: {why}" for name, why in failures.items())
