"""The standard operators with torchvision's signatures."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ferrule._errors import InvalidArgumentError

_NO_LIMIT = 2**31 - 1


def _pair(value: int | Sequence[int]) -> list[int]:
    return list(value) if isinstance(value, Sequence) else [value, value]


def _suppress(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Rows of (group, 0, box), for boxes [groups, count, 4] and scores [groups, count]."""
    return torch.ops.ferrule.NonMaxSuppression.numbers(boxes, scores.unsqueeze(1), _NO_LIMIT, min(iou_threshold, 1.0))


def _check_boxes(boxes: Tensor, *columns: Tensor) -> None:
    if boxes.dim() != 2 or boxes.shape[1] != 4 or any(each.shape != boxes.shape[:1] for each in columns):
        shapes = ", ".join(str(list(each.shape)) for each in (boxes, *columns))
        raise InvalidArgumentError(f"boxes must be [N, 4] and the other tensors [N], but they are {shapes}")


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that no better one overlaps by more than `iou_threshold`, from the best down."""
    _check_boxes(boxes, scores)
    return _suppress(boxes.unsqueeze(0), scores.unsqueeze(0), iou_threshold)[:, 2].contiguous()


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """The same, where only boxes of one category in `idxs` suppress each other."""
    _check_boxes(boxes, scores, idxs)
    if torch.compiler.is_compiling():
        # A graph cannot loop over the categories, so they are moved apart. That rounds the coordinates.
        reach = torch.nn.functional.pad(boxes.float().abs().flatten(), (0, 1)).amax(0)
        return nms(boxes.float() + (idxs.float() * (2 * reach + 1)).unsqueeze(1), scores, iou_threshold)

    ordered, order = idxs.sort(stable=True)
    counts = ordered.unique_consecutive(return_counts=True)[1]
    ends = counts.cumsum(0)
    # Categories of about one size make one batch, in which each is filled up with copies of its last box.
    levels = counts.clamp(min=16).float().log2().div(2).ceil()
    is_kept = torch.zeros_like(scores, dtype=torch.bool)
    for level in levels.unique().tolist():
        count, end = counts[levels == level, None], ends[levels == level, None]
        members = order[torch.minimum(end - count + torch.arange(int(count.max()), device=end.device), end - 1)]
        rows = _suppress(boxes[members], scores[members], iou_threshold)
        is_kept[members[rows[:, 0], rows[:, 2]]] = True
    kept = is_kept.nonzero()[:, 0]
    return kept[scores[kept].argsort(descending=True, stable=True)]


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
