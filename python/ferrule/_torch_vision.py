"""The standard operators with torchvision's signatures."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ferrule._errors import InvalidArgumentError

_NO_LIMIT = 2**31 - 1


def _pair(value: int | Sequence[int]) -> list[int]:
    return list(value) if isinstance(value, Sequence) else [value, value]


def _check_boxes(boxes: Tensor, *columns: Tensor) -> None:
    if boxes.dim() != 2 or boxes.shape[1] != 4 or any(each.shape != boxes.shape[:1] for each in columns):
        shapes = ", ".join(str(list(each.shape)) for each in (boxes, *columns))
        raise InvalidArgumentError(f"boxes must be [N, 4] and the other tensors [N], but they are {shapes}")


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that no better one overlaps by more than `iou_threshold`, from the best down."""
    _check_boxes(boxes, scores)
    select = torch.ops.ferrule.NonMaxSuppression.numbers
    return select(boxes[None], scores[None, None], _NO_LIMIT, min(iou_threshold, 1.0))[:, 2].contiguous()


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """The same, where only boxes of one category in `idxs` suppress each other."""
    _check_boxes(boxes, scores, idxs)
    categories = idxs.unique(return_inverse=True)[1] if idxs.is_floating_point() else idxs.long()
    return torch.ops.ferrule.BatchedNms.numbers(boxes, scores, categories, min(iou_threshold, 1.0))


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Averages each box into `output_size` bins. `boxes` is [K, 5], image first, or [L, 4] for each image."""
    if not isinstance(boxes, Tensor):
        images = torch.cat([each.new_full(each.shape[:1], i, dtype=torch.int64) for i, each in enumerate(boxes)])
        corners = torch.cat(list(boxes))
    elif boxes.dim() == 2 and boxes.shape[1] == 5:
        images, corners = boxes[:, 0].long(), boxes[:, 1:].contiguous()
    else:
        raise InvalidArgumentError(f"boxes must be [K, 5] or a list of [L, 4], but is {list(boxes.shape)}")
    height, width = _pair(output_size)
    return torch.ops.ferrule.RoiAlign.default(
        input,
        corners,
        images,
        output_height=height,
        output_width=width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset`, and weighted by `mask`. The shapes give the numbers of groups."""
    if any(each.dim() != 4 for each in (input, offset, weight)) or weight.numel() == 0:
        raise InvalidArgumentError("input, offset and weight must each have four axes, and weight must not be empty")
    return torch.ops.ferrule.DeformConv.default(
        input,
        weight,
        offset,
        bias,
        mask,
        strides=_pair(stride),
        pads=_pair(padding) * 2,
        dilations=_pair(dilation),
        group=max(input.shape[1] // weight.shape[1], 1),
        offset_group=max(offset.shape[1] // (2 * weight.shape[2] * weight.shape[3]), 1),
    )
