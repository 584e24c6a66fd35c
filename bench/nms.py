"""NonMaxSuppression beside ONNX Runtime, OpenVINO and torchvision."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from harness import Case, Family
from peers import one_node


class Scene(NamedTuple):
    name: str
    batch: int
    classes: int
    boxes: int
    objects: int
    candidates: float  # The share of the boxes that score above the threshold in their object's class.
    most: int
    iou: float = 0.5
    noise: float = 0.0  # The share of all the other scores that are above it too.
    side: int = 1280  # Of the image.


SCENES = [
    Scene("YOLO, few candidates", 1, 80, 8400, 12, 0.02, 100),
    Scene("YOLO, batch of 4", 4, 80, 8400, 12, 0.02, 100),
    Scene("YOLO, low threshold", 1, 80, 8400, 40, 0.5, 100, 0.65, 0.04),
    Scene("SSD", 1, 91, 1917, 8, 0.05, 100, 0.6),
    Scene("Mask R-CNN's detections", 1, 81, 1000, 25, 0.6, 100),
    Scene("Faces, few candidates", 1, 1, 4420, 3, 0.01, 100, 0.3),
    Scene("A crowd of faces", 1, 1, 16800, 300, 0.12, 750, 0.4),
    Scene("One crowded class", 1, 1, 10000, 150, 1.0, 10000),
    Scene("One crowded class, best 100", 1, 1, 10000, 150, 1.0, 100),
    Scene("Region proposals", 1, 1, 6000, 1500, 1.0, 1000, 0.7),
    Scene("Thousands of objects", 1, 1, 15000, 3000, 1.0, 15000, side=5000),
    Scene("Thousands of objects, crowded", 1, 1, 12000, 2000, 1.0, 12000),
    Scene("An aerial survey", 1, 1, 100000, 30000, 1.0, 100000, 0.3, side=30000),
    Scene("Mostly separate boxes", 1, 1, 20001, 20001, 1.0, 20001),
    Scene("Tiny", 1, 3, 61, 5, 0.5, 10),
]
THRESHOLD = 0.25


def make_inputs(scene: Scene) -> dict[str, Any]:
    """Boxes in clusters round objects, as a detector gives them. No two scores are equal."""
    random = np.random.default_rng(0)
    shape = scene.batch, scene.boxes
    owners = random.integers(0, scene.objects, shape)
    sizes = random.uniform(20, 120, (scene.objects, 2))[owners]
    centres = random.uniform(0, scene.side, (scene.objects, 2))[owners] + sizes * random.normal(0, 0.08, (*shape, 2))
    sizes *= random.lognormal(0, 0.1, (*shape, 2))
    is_own = random.integers(0, scene.classes, scene.objects)[owners][:, None] == np.arange(scene.classes)[:, None]
    passes = random.random(is_own.shape) < np.where(is_own, scene.candidates, scene.noise)
    ranks = (random.permutation(passes.size).reshape(passes.shape) + 1) / (passes.size + 1)
    scores = np.where(passes, THRESHOLD + ranks * (1 - THRESHOLD), ranks * THRESHOLD * 0.9)
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def in_torch(scene: Scene, boxes: Any, scores: Any) -> Any:
    """torchvision has no limit for a class, so `agrees` applies it, outside the timing."""
    image, category, box = torch.nonzero(scores > THRESHOLD, as_tuple=True)
    corners, values = boxes[image, box], scores[image, category, box]
    if scene.batch * scene.classes == 1:
        kept = torchvision.ops.nms(corners, values, scene.iou)
    else:
        kept = torchvision.ops.batched_nms(corners, values, image * scene.classes + category, scene.iou)
    return torch.stack([image[kept], category[kept], box[kept]], 1)


def agrees(most: int, ours: Any, theirs: Any) -> bool:
    """The peer's rows are put in order of their groups, and cut to the limit."""
    groups = theirs[:, 0] << 32 | theirs[:, 1]
    order = np.argsort(groups, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return bool(np.array_equal(ours, theirs[order[rank < most]]))


def cases() -> Iterator[Case]:
    for scene in SCENES:
        inputs = make_inputs(scene)
        limits = {
            "most": np.array([scene.most]),
            "iou": np.array([scene.iou], np.float32),
            "least": np.array([THRESHOLD], np.float32),
        }
        candidates = int((inputs["scores"] > THRESHOLD).sum())
        yield Case(
            scene.name,
            f"{scene.batch} × {scene.classes} × {scene.boxes}; {candidates}",
            one_node("NonMaxSuppression", inputs, {"kept": np.int64}, constants=limits),
            inputs,
            torch=partial(in_torch, scene),
            agrees=partial(agrees, scene.most),
            bytes_read=inputs["scores"].nbytes + 16 * min(candidates, scene.batch * scene.classes * scene.most),
        )


FAMILY = Family("NMS", 3, cases)
