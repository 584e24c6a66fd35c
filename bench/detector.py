"""UltraFace from the photograph to the boxes: one engine, beside OpenCV and ONNX Runtime."""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from peers import onnxruntime_session, opencv_letterbox, placement
from timing import THREADS, Work, duration, print_header, print_row, race, require

import ferrule

SIZE = 240, 320
SCORE = 0.7
IOU = 0.3


def ours(model_path: Path, photo: Any) -> Work:
    model = ferrule.onnx.add_letterbox(model_path, mean=127, scale=1 / 128)
    model = ferrule.onnx.add_nms(model, score_threshold=SCORE, iou_threshold=IOU, background_class=0, normalized=True)
    engine = ferrule.build(model)
    inputs = {"image": photo[None]}
    return lambda: engine.run(inputs)["boxes"]


def peer(model_path: Path, photo: Any, opencv_threads: int) -> Work:
    model = onnx.load(model_path)
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    session = onnxruntime_session(model)
    letterbox = opencv_letterbox(photo.shape, SIZE, 127, 1 / 128, opencv_threads)
    ratio, _, _, top, left = placement(photo.shape, SIZE)
    unit, margin = np.array(SIZE[::-1] * 2) / ratio, np.array([left, top] * 2) / ratio

    def detect() -> Any:
        scores, boxes = session.run(["scores", "boxes"], {"input": letterbox(photo)})
        likely = np.flatnonzero(scores[0, :, 1] > SCORE)
        corners = boxes[0, likely] * unit - margin
        rectangles: Any = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        return corners[list(cv2.dnn.NMSBoxes(rectangles, scores[0, likely, 1], SCORE, IOU))]

    return detect


def main(model_path: Path, photo_path: Path) -> None:
    print_header("Photograph", "Ferrule", "OpenCV and ONNX Runtime", "Ratio")
    cv2.setNumThreads(0)  # A pool that is started here would not survive the fork.
    original: Any = cv2.imread(str(photo_path), cv2.IMREAD_COLOR_RGB)
    for height in original.shape[0], 1080, 2160:
        photo = cv2.resize(original, (original.shape[1] * height // original.shape[0], height))
        if height != original.shape[0]:
            photo = cv2.copyMakeBorder(photo, 0, 0, 0, max(height * 16 // 9 - photo.shape[1], 0), cv2.BORDER_CONSTANT)
        contenders = {f"{n} threads": partial(peer, model_path, photo, n) for n in {1, THREADS}}
        timings = race({"ours": partial(ours, model_path, photo), **contenders})
        own = timings.pop("ours")
        best = min(timings.values(), key=lambda timing: timing.seconds)
        is_alike = own.result.shape == best.result.shape and np.allclose(own.result, best.result, atol=height / 200)
        require(is_alike and len(best.result) > 0, f"{own.result} and {best.result}")
        times = duration(own.seconds), duration(best.seconds), f"{best.seconds / own.seconds:.2f}×"
        print_row([f"{photo.shape[1]}×{photo.shape[0]}", *times])
