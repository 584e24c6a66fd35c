"""The peers, each with its best settings."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from timing import THREADS, Work


def one_node(
    op: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any] | None = None,
    opset: int = 20,
    constants: Mapping[str, Any] | None = None,
    **attributes: Any,
) -> onnx.ModelProto:
    """A model of "Name" or "domain::Name", which reads `inputs` and then `constants`. `outputs` gives their types."""
    helper = onnx.helper
    domain, _, name = op.rpartition("::")
    outputs, constants = outputs or {"y": np.float32}, constants or {}

    def info(tensor: str, dtype: Any, shape: Any = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(tensor, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        [helper.make_node(name, [*inputs, *constants], list(outputs), domain=domain, **attributes)],
        name,
        [info(tensor, array.dtype, array.shape) for tensor, array in inputs.items()],
        [info(tensor, dtype) for tensor, dtype in outputs.items()],
        [onnx.numpy_helper.from_array(np.asarray(array), tensor) for tensor, array in constants.items()],
    )
    imports = [helper.make_opsetid(each, version) for each, version in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


def source_of(model: onnx.ModelProto | Path) -> bytes | Path:
    return model if isinstance(model, Path) else model.SerializeToString()


def onnxruntime_session(model: onnx.ModelProto | Path, threads: int = THREADS) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(source_of(model), options, providers=["CPUExecutionProvider"])


def with_onnxruntime(model: onnx.ModelProto | Path, inputs: Mapping[str, Any], threads: int = THREADS) -> Work:
    session = onnxruntime_session(model, threads)
    used = {each.name: inputs[each.name] for each in session.get_inputs()}
    return partial(session.run, [each.name for each in session.get_outputs()], used)


def with_openvino(model: onnx.ModelProto | Path, inputs: Mapping[str, Any], threads: int = THREADS) -> Work:
    """It is told the shapes, and shares the memory of its inputs and outputs."""
    import openvino

    core = openvino.Core()
    read = core.read_model(source_of(model))
    used = {each.any_name: inputs[each.any_name] for each in read.inputs}
    read.reshape({name: list(array.shape) for name, array in used.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(read, "CPU", settings).create_infer_request()
    for name, array in used.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    return partial(request.infer, share_outputs=True)


RUNTIMES = {"ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}


def torch_on_cpu(function: Callable[..., Any], inputs: Mapping[str, Any]) -> Work:
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    return partial(function, *map(torch.from_numpy, inputs.values()))


def torch_on_gpu(function: Callable[..., Any], inputs: Mapping[str, Any]) -> Work:
    torch.set_grad_enabled(False)
    tensors = [torch.from_numpy(each).cuda() for each in inputs.values()]

    def work() -> Any:
        result = function(*tensors)
        torch.cuda.synchronize()
        return result

    return work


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
