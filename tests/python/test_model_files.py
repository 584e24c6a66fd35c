"""External data, and the limits on a model."""

import numpy as np
import onnx
import pytest
from support import by_onnxruntime, model, run

import ferrule


def large_model():
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=(200, 200)).astype(np.float32) for name in "vw"}
    return model("(float[N, 200] x) => (float[N, 200] y) { t = MatMul(x, v)  y = MatMul(t, w) }", **weights)


def test_weights_are_stored_once_for_all_targets_and_come_from_external_data(tmp_path, device):
    inputs = {"x": np.ones((2, 200), np.float32)}
    (expected,) = by_onnxruntime(large_model(), inputs)
    onnx.save(large_model(), tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    engine = bytes(ferrule.build(tmp_path / "m.onnx", target=["host", device]))
    with pytest.raises(ferrule.InvalidModelError, match="given by its path"):
        ferrule.build((tmp_path / "m.onnx").read_bytes())
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ferrule.FileError, match=r"weights\.bin: No such file"):
        ferrule.build(tmp_path / "m.onnx")
    assert len(engine) < 330_000
    np.testing.assert_allclose(ferrule.load(engine, device=device).run(inputs)["y"], expected, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("kind", [onnx.TensorProto.INT8, onnx.TensorProto.INT4])
def test_external_data_of_length_0_is_as_long_as_its_tensor(tmp_path, kind):
    proto = model("(float s) => (float[2] y) { y = DequantizeLinear(w, s) }", opset=21)
    weights = proto.graph.initializer.add(name="w", data_type=kind, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
    for key, value in ("location", "w.bin"), ("offset", "1"), ("length", "0"):
        weights.external_data.add(key=key, value=value)
    (tmp_path / "w.bin").write_bytes(bytes([9, 0x21, 3, 9, 9]))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    wanted = [33, 3] if kind == onnx.TensorProto.INT8 else [1, 2]
    assert ferrule.build(tmp_path / "m.onnx").run({"s": 1.0})["y"].tolist() == wanted


@pytest.mark.parametrize("imports", ['"": 11, "": 13', '"": 13, "": 11', '"ai.onnx": 11, "": 13'])
def test_a_domain_that_is_imported_twice_has_its_highest_version(imports):
    text = f"<ir_version: 8, opset_import: [{imports}]> g (float[1, 2, 2] x) => (float[1, 2, 2] y) {{ y = Softmax(x) }}"
    y = ferrule.build(onnx.parser.parse_model(text)).run({"x": np.zeros((1, 2, 2), np.float32)})["y"]
    assert y.ravel().tolist() == [0.5] * 4, "before opset 13, Softmax spans all four"


@pytest.mark.parametrize(
    ("opset", "body", "wanted"),
    [
        (17, "b = Relu(a)", [[0, -2], [-3, 0]]),
        (17, "b = ReduceMax<axes = [1]>(a)", [[-2], [-3]]),
        (10, "b = Clip<min = 0.0, max = 2.5>(a)", [[0, -2], [-2.5, 0]]),
        (11, "b = local.Inner(a)", [[-2, 2]]),
    ],
)
def test_a_function_may_have_an_older_opset_than_its_model(opset, body, wanted):
    functions = f"""<domain: "local", opset_import: ["": {opset}, "local": 1]> F(a) => (b) {{ {body} }}
        <domain: "local", opset_import: ["": 11]> Inner(a) => (b) {{ b = ReduceSum<axes = [0]>(a) }}"""
    proto = model("(float[2, 2] x) => (float[A, B] y) { t = Identity(x)  u = local.F(t)  y = Neg(u) }", 18, functions)
    assert ferrule.build(proto).run({"x": np.float32([[-1, 2], [3, -4]])})["y"].tolist() == wanted


def test_a_function_whose_opset_cannot_be_converted_is_named():
    function = '<domain: "local", opset_import: ["": 18]> F(a) => (b) { b = Mish(a) }'
    with pytest.raises(ferrule.InvalidModelError, match="its function local::F has opset 18, which cannot") as raised:
        ferrule.build(model("(float[2] x) => (float[2] y) { y = local.F(x) }", 13, function))
    assert "Assertion" not in str(raised.value)


def save_with_location(path, location):
    proto = large_model()
    onnx.save(proto, path.parent.parent / "m.onnx", save_as_external_data=True, location="weights.bin")
    for weight in proto.graph.initializer:
        weight.external_data[0].value = location
    path.parent.mkdir()
    path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize(
    "location", ["../weights.bin", "{}/weights.bin", "link", "up/weights.bin", "a/../../weights.bin"]
)
def test_external_data_stays_inside_the_models_folder(tmp_path, location):
    save_with_location(tmp_path / "inner/m.onnx", location.format(tmp_path))
    (tmp_path / "inner/link").symlink_to("../weights.bin")
    (tmp_path / "inner/up").symlink_to("..")
    with pytest.raises(ferrule.InvalidModelError, match="leads outside the model's folder"):
        ferrule.build(tmp_path / "inner/m.onnx")


def test_a_model_in_a_hubs_cache_is_links_into_one_folder(tmp_path):
    save_with_location(tmp_path / "blobs/1", "model.onnx_data")
    (tmp_path / "weights.bin").rename(tmp_path / "blobs/2")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/model.onnx_data").symlink_to("../blobs/2")
    assert bytes(ferrule.build(tmp_path / "snapshot/model.onnx")) == bytes(ferrule.build(large_model()))


def test_the_delegate_borrows_weights_but_never_changes_or_lends_them():
    weights = np.arange(40000, dtype=np.float32).reshape(200, 200)
    graph = (
        "(float[200, 200] x) => (float[200, 200] y, float[200, 200] z) { t = Neg(w) y = MatMul(x, t) z = Identity(w) }"
    )
    engine = ferrule.build(model(graph, w=weights))
    before = bytes(engine)
    result = engine.run({"x": np.eye(200, dtype=np.float32)})
    result["z"][:] = 0
    assert (bytes(engine), result["y"].tolist()) == (before, (-weights).tolist())
    np.testing.assert_array_equal(ferrule.load(before).run({"x": weights})["z"], weights)


def doubling(depth, leaf):
    """Each function calls the next twice."""
    header = '<domain: "local", opset_import: ["local": 1, "": 17]>'
    calls = "".join(f"{header} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}" for i in range(depth))
    return model(
        "(float[N] x) => (float[N] y) { y = local.F0(x) }",
        functions=f"{calls} {header} F{depth} (a) => (c) {{ {leaf} }}",
    )


def nested(depth):
    """Each function calls the next inside an If."""
    header = '<domain: "local", opset_import: ["local": 1, "": 17]>'
    other = "else_branch = no () => (float[N] e) { e = Neg(a) }"
    calls = "".join(
        f"""{header} F{i} (a, k) => (c) {{
            c = If(k) <then_branch = yes () => (float[N] t) {{ t = local.F{i + 1}(a, k) }}, {other}> }}"""
        for i in range(depth)
    )
    leaf = f"{header} F{depth} (a, k) => (c) {{ c = Abs(a) }}"
    return model("(float[N] x, bool k) => (float[N] y) { y = local.F0(x, k) }", functions=calls + leaf)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: doubling(60, "c = Neg(a)"), "more than 2000000 nodes"),
        (lambda: doubling(17, f"k = Constant<value_floats = {[1.0] * 9999}>() c = Add(a, k)"), "the limit is 2 GiB"),
        (lambda: doubling(1, "c = local.F0(a)"), "call each other more than 100 deep"),
        (lambda: nested(31), "graphs more than 30 deep"),
        (None, "the limit is 2 GiB; larger weights must be"),
    ],
)
def test_a_model_past_a_limit_is_refused_in_little_memory_and_time(tmp_path, make, message):
    with open(tmp_path / "m.onnx", "wb") as file:
        file.write(make().SerializeToString()) if make else file.truncate(1 << 40)
    capped = "prlimit", f"--data={300 << 20}", "--cpu=10"
    assert message in run(*capped, "ferrule", "build", tmp_path / "m.onnx", "-o", tmp_path / "m.fer", status=1).stderr


def test_a_model_at_the_limit_of_nesting_runs():
    assert ferrule.build(nested(30)).run({"x": [-2], "k": True})["y"] == 2


@pytest.mark.long
def test_weights_and_an_engine_may_be_larger_than_4_gib(tmp_path):
    rows = 9 << 16
    proto = model("(int64[N] at) => (float[N, 1024] y) { a = Gather(v, at)  b = Gather(w, at)  y = Sub(a, b) }")
    table = np.lib.format.open_memmap(tmp_path / "tables.npy", "w+", np.float32, (2, rows, 1024))
    table[0, -1], table[1, -1], table[1, 0] = 7, 2, 1
    table.flush()
    for i, name in enumerate("vw"):
        weight = proto.graph.initializer.add(name=name, data_type=1, dims=table.shape[1:], data_location=1)
        weight.external_data.add(key="location", value="tables.npy")
        weight.external_data.add(key="offset", value=str(table.offset + i * table[0].nbytes))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    run("ferrule", "build", tmp_path / "m.onnx", "-o", tmp_path / "m.fer")
    assert (tmp_path / "m.fer").stat().st_size > 1 << 32
    engine = ferrule.load(tmp_path / "m.fer")
    (tmp_path / "m.fer").unlink()
    assert engine.run({"at": [0, 1, rows - 1]})["y"][:, -1].tolist() == [-1, 0, 5]
