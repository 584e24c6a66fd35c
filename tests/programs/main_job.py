"""main_job.py PLUGIN [MODULE]...: imports the modules in that order, does Ferrule's main job, and prints the files that
the process has mapped. The plugin is that of `ferrule new acme`."""

import importlib
import os
import pickle
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
plugin, *order = sys.argv[1:]
modules = {name: importlib.import_module(name) for name in order}
np, ferrule, parser = map(importlib.import_module, ("numpy", "ferrule", "onnx.parser"))

model = parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17, "acme": 1]>
    job (float[N] x) => (float[N] y) {
        scaled = acme.ScaleShift<scale = 3.0, shift = 1.0>(x)
        y = Softsign(scaled)
    }""")
x, y = np.float32([-1, 2]), np.float32([-2 / 3, 7 / 8])
ferrule.build(model, plugins=plugin).save("job.fer")
engine = pickle.loads(pickle.dumps(ferrule.load("job.fer", plugins=plugin)))
np.testing.assert_allclose(engine.run({"x": x})["y"], y, rtol=1e-6)

boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1.5], [5, 5, 6, 6]]])
assert ferrule.op("NonMaxSuppression")(boxes, np.float32([[[0.9, 0.8, 0.7]]]), 10, 0.5)[:, 2].tolist() == [0, 2]

# Strings take the one way on which a running engine needs protobuf.
words = parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> same (string[N] a) => (string[N] b) {b = Identity(a)}'
)
assert ferrule.build(words).run({"a": ["é"]})["b"].tolist() == ["é"]

# An exception of libonnx's must be caught across the libraries.
model.graph.node[1].input.append("x")
try:
    ferrule.build(model, plugins=plugin)
    sys.exit("a Softsign of two inputs was built")
except ferrule.InvalidModelError:
    del model.graph.node[1].input[1]

if onnxruntime := modules.get("onnxruntime"):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ferrule.onnxruntime.library(plugin))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], y, rtol=1e-6)
if torch := modules.get("torch"):
    ferrule.torch.register(plugin)
    assert torch.ops.acme.ScaleShift(torch.from_numpy(x), scale=2.0).tolist() == [-2, 4]
    torch.testing.assert_close(engine.run({"x": torch.from_numpy(x)})["y"], torch.from_numpy(y))

with open("/proc/self/maps") as maps:
    print(*sorted({line[line.index("/") : -1] for line in maps if "/" in line}), sep="\n")
