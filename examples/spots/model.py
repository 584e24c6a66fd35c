"""A detector of bright spots that needs no training: differences of Gaussians at several scales."""

import numpy as np
import onnx
import onnx.parser

import ferrule

SIDE = 512
SIGMA = 1.2
GROWTH = 1.6
SCALES = 4


def detector() -> onnx.ModelProto:
    """Letterbox, the filters (which go to the delegate), the plugin example::Peaks, and NMS."""
    sigmas = SIGMA * GROWTH ** np.arange(SCALES + 1)
    reach = int(3 * sigmas[-1])
    gaussians = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigmas[:, None]) ** 2)
    gaussians /= gaussians.sum(axis=1, keepdims=True)
    weights = {
        "luma": np.array([0.299, 0.587, 0.114]).reshape(1, 3, 1, 1),
        "across": gaussians[:, None, None, :],
        "down": gaussians[:, None, :, None],
        "differences": (np.eye(SCALES, SCALES + 1) - np.eye(SCALES, SCALES + 1, 1))[:, :, None, None],
    }
    # A difference of Gaussians answers most to a disc of this radius; the box leaves a margin round it.
    radius = 1.5 * SIGMA * (2 * GROWTH) ** 0.5
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17, "example": 1]>
        spots (float[N, 3, {SIDE}, {SIDE}] planes) => (float[N, ?, 4] boxes, float[N, ?, 1] scores) {{
            grey = Conv(planes, luma)
            smeared = Conv<pads = [0, {reach}, 0, {reach}]>(grey, across)
            blurred = Conv<pads = [{reach}, 0, {reach}, 0], group = {SCALES + 1}>(smeared, down)
            responses = Conv(blurred, differences)
            boxes, scores = example.Peaks<radius = {radius}, growth = {GROWTH}>(responses)
        }}""")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    model = ferrule.onnx.add_letterbox(model, pad_value=0)
    return ferrule.onnx.add_nms(model, score_threshold=0.06, iou_threshold=0.1, max_per_class=200)
