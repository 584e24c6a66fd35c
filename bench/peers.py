"""The peers, each with its best settings."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime
from timing import THREADS


def onnxruntime_session(model: onnx.ModelProto, threads: int = THREADS) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def openvino_request(model: onnx.ModelProto) -> Any:
    import openvino

    core = openvino.Core()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    return core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings).create_infer_request()


def placement(source: tuple[int, ...], size: tuple[int, int]) -> tuple[float, int, int, int, int]:
    """The ratio, the resized height and width, and the top and left margins."""
    ratio = min(size[0] / source[0], size[1] / source[1])
    height, width = round(source[0] * ratio), round(source[1] * ratio)
    return ratio, height, width, (size[0] - height) // 2, (size[1] - width) // 2


def opencv_letterbox(
    source: tuple[int, ...], size: tuple[int, int], mean: float, scale: float, threads: int, nv12: bool = False
) -> Callable[[Any], Any]:
    """resize, copyMakeBorder and blobFromImage, into buffers that are used again."""
    cv2.setNumThreads(threads)
    _, height, width, top, left = placement(source, size)
    rgb = np.empty((*source[:2], 3), np.uint8)
    resized = np.empty((height, width, 3), np.uint8)
    padded = np.empty((*size, 3), np.uint8)
    blob = np.empty((1, 3, *size), np.float32)
    params = cv2.dnn.Image2BlobParams((scale,) * 3, mean=(mean,) * 3)
    margins = top, size[0] - height - top, left, size[1] - width - left

    def letterbox(image: Any) -> Any:
        if nv12:
            image = cv2.cvtColor(image, cv2.COLOR_YUV2RGB_NV12, rgb)
        if (height, width) != source[:2]:
            image = cv2.resize(image, (width, height), resized, interpolation=cv2.INTER_LINEAR)
        if any(margins):
            image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, padded, (114, 114, 114))
        return cv2.dnn.blobFromImageWithParams(image, blob, params)

    return letterbox
