"""The smallest nodes that Ferrule takes from ONNX Runtime, where only the cost of taking them could show."""

from functools import partial
from typing import Any

import numpy as np
import onnx
from peers import one_node, with_onnxruntime
from timing import Work, duration, print_header, print_row, race, require

import ferrule

COPIES = 50


def cases(side: int) -> dict[str, tuple[dict[str, Any], dict[str, Any], Any]]:
    """Each operator's inputs, constants and output type."""
    random = np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return random.random(shape, np.float32)

    image = floats(1, side, side, side)
    rois = np.sort(floats(side, 2, 2), 1).reshape(side, 4) * side
    return {
        "GridSample": ({"x": image, "grid": floats(1, side, side, 2)}, {}, np.float32),
        "RoiAlign": ({"x": image, "rois": rois}, {"batch": np.zeros(side, np.int64)}, np.float32),
        "NonMaxSuppression": (
            {"boxes": rois[None], "scores": floats(1, 1, side)},
            {"most": [9], "iou": floats(1)},
            np.int64,
        ),
        "DeformConv": ({"x": image, "w": floats(side, side, 1, 1), "offset": floats(1, 2, side, side)}, {}, np.float32),
    }


def repeated(model: onnx.ModelProto, inputs: dict[str, Any]) -> onnx.ModelProto:
    """Copies of its node, each on its own part of the first input, so that none is merged with another."""
    graph = model.graph
    node = graph.node.pop()
    first, (parts, results) = node.input[0], ([f"{kind}{i}" for i in range(COPIES)] for kind in ("part", "result"))
    inputs[first] = np.concatenate([inputs[first]] * COPIES)
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(inputs[first])
    graph.node.append(onnx.helper.make_node("Split", [first], parts, num_outputs=COPIES))
    for node.input[0], node.output[0] in zip(parts, results, strict=True):
        graph.node.append(node)
    graph.node.append(onnx.helper.make_node("Concat", results, ["y"], axis=0))
    return model


def ours(model: onnx.ModelProto, inputs: dict[str, Any]) -> Work:
    engine = ferrule.build(model)
    return lambda: list(engine.run(inputs).values())


def main(rounds: int) -> None:
    print_header("Operator", "Side", "Ferrule", "ONNX Runtime", "Ratio")
    for side in 1, 4, 16:
        for op, (inputs, constants, result) in cases(side).items():
            model = repeated(one_node(op, inputs, {"y": result}, constants=constants), inputs)
            own, peer = race({each: partial(each, model, inputs) for each in (ours, with_onnxruntime)}, rounds).values()
            require(np.allclose(own.result[0], peer.result[0], atol=1e-4), op)
            print_row(
                [
                    op,
                    side,
                    *(duration(each.seconds / COPIES) for each in (own, peer)),
                    f"{peer.seconds / own.seconds:.2f}×",
                ]
            )
