"""NonMaxSuppression beside OpenVINO and ONNX Runtime: one model of one node, run from Python."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
from peers import onnxruntime_session, openvino_request
from timing import Work, duration, print_header, print_row, race, require

import ferrule


class Case(NamedTuple):
    name: str
    batch: int
    classes: int
    boxes: int
    objects: int
    candidates: float  # The share of the boxes that score above the threshold in their object's class.
    most: int
    iou: float = 0.5
    noise: float = 0.0  # The share of all the other scores that are above it too.


CASES = [
    Case("YOLO, few candidates", 1, 80, 8400, 12, 0.02, 100),
    Case("YOLO, batch of 4", 4, 80, 8400, 12, 0.02, 100),
    Case("YOLO, low threshold", 1, 80, 8400, 40, 0.5, 100, 0.65, 0.04),
    Case("Faces, few candidates", 1, 1, 4420, 3, 0.01, 100, 0.3),
    Case("One crowded class", 1, 1, 10000, 150, 1.0, 10000),
    Case("One crowded class, best 100", 1, 1, 10000, 150, 1.0, 100),
    Case("Region proposals", 1, 1, 6000, 1500, 1.0, 1000, 0.7),
    Case("Mostly separate boxes", 1, 1, 20001, 20001, 1.0, 20001),
    Case("Tiny", 1, 3, 61, 5, 0.5, 10),
]
THRESHOLD = 0.25


def make_inputs(case: Case) -> dict[str, Any]:
    """Boxes in clusters round objects, as a detector gives them. No two scores are equal."""
    random = np.random.default_rng(0)
    shape = case.batch, case.boxes
    owners = random.integers(0, case.objects, shape)
    sizes = random.uniform(20, 120, (case.objects, 2))[owners]
    centres = random.uniform(0, 1280, (case.objects, 2))[owners] + sizes * random.normal(0, 0.08, (*shape, 2))
    sizes *= random.lognormal(0, 0.1, (*shape, 2))
    is_own = random.integers(0, case.classes, case.objects)[owners][:, None] == np.arange(case.classes)[:, None]
    passes = random.random(is_own.shape) < np.where(is_own, case.candidates, case.noise)
    ranks = (random.permutation(passes.size).reshape(passes.shape) + 1) / (passes.size + 1)
    scores = np.where(passes, THRESHOLD + ranks * (1 - THRESHOLD), ranks * THRESHOLD * 0.9)
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def make_model(case: Case) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        nms (float[{case.batch}, {case.boxes}, 4] boxes, float[{case.batch}, {case.classes}, {case.boxes}] scores)
            => (int64[K, 3] kept)
        <int64[1] most = {{{case.most}}}, float[1] iou = {{{case.iou}}}, float[1] least = {{{THRESHOLD}}}>
        {{ kept = NonMaxSuppression(boxes, scores, most, iou, least) }}""")


def ours(model: onnx.ModelProto, inputs: dict[str, Any]) -> Work:
    engine = ferrule.build(model, fallback=False)
    return lambda: engine.run(inputs)["kept"]


def with_onnxruntime(model: onnx.ModelProto, inputs: dict[str, Any]) -> Work:
    session = onnxruntime_session(model)
    return lambda: session.run(["kept"], inputs)[0]


def with_openvino(model: onnx.ModelProto, inputs: dict[str, Any]) -> Work:
    import openvino

    request = openvino_request(model)
    for name, array in inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    return lambda: request.infer(share_outputs=True)[0]


def main() -> None:
    print_header(
        "Case", "Batch × classes × boxes", "Candidates", "Kept", "Ferrule", "OpenVINO", "ONNX Runtime", "Ratio"
    )
    for case in CASES:
        model, inputs = make_model(case), make_inputs(case)
        own, *peers = race(
            {run.__name__: partial(run, model, inputs) for run in (ours, with_openvino, with_onnxruntime)}
        ).values()
        require(all(np.array_equal(own.result, peer.result) for peer in peers), case.name)
        counts = f"{case.batch} × {case.classes} × {case.boxes}", (inputs["scores"] > THRESHOLD).sum(), len(own.result)
        ratio = f"{min(peer.seconds for peer in peers) / own.seconds:.1f}×"
        print_row([case.name, *counts, *(duration(timing.seconds) for timing in (own, *peers)), ratio])
