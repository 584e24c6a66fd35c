"""Turns an exported detector into a model that takes photographs and gives detections.

Each function takes a path, bytes or a ModelProto, leaves it as it is, and returns a new ModelProto.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx

from ferrule import _builder
from ferrule._arguments import fields_of, source_of

if TYPE_CHECKING:
    from ferrule._arguments import Model

__all__ = ["add_letterbox", "add_nms"]


def _bytes_of(model: Model) -> bytes:
    source = source_of(model, "a model")
    return source if isinstance(source, bytes) else _builder.read(source)


def add_letterbox(model: Model, *, input: str | None = None, image: str = "image", **fields: object) -> onnx.ModelProto:
    """Puts Letterbox before the float [N, 3, height, width] `input`, which the uint8 input `image` replaces.

    `input` may be left out where the model has only one. The other keywords are Letterbox's fields; `height` and
    `width` default to the input's.
    """
    return onnx.load_from_string(_builder.add_letterbox(_bytes_of(model), input or "", image, fields_of(fields)))


def add_nms(
    model: Model,
    *,
    boxes: str = "boxes",
    scores: str = "scores",
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_per_class: int = 100,
    background_class: int | None = None,
    centered: bool = False,
    normalized: bool = False,
    classes_first: bool = False,
) -> onnx.ModelProto:
    """Puts NonMaxSuppression after the outputs `boxes` [N, boxes, 4] and `scores` [N, boxes, classes].

    They are replaced by a row for each detection: "boxes" [K, 4] (x1, y1, x2, y2), "scores", "classes" and "batch".
    After `add_letterbox`, the boxes are in the photograph's pixels, and within it.

    Set `centered` for boxes of (centre x, centre y, width, height), `normalized` for boxes in fractions of the model's
    input, and `classes_first` for scores of [N, classes, boxes]. `background_class` is never reported.
    """
    selection = score_threshold, iou_threshold, max_per_class, background_class
    layout = bool(centered), bool(normalized), bool(classes_first)
    return onnx.load_from_string(_builder.add_nms(_bytes_of(model), boxes, scores, *selection, *layout))
