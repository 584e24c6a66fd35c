"""Networks that timm and torchvision lack, written from their published tables of layers."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn


def conv(inputs: int, outputs: int, side: int = 1, stride: int = 1, activation: Any = nn.SiLU) -> Any:
    filters = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(filters, nn.BatchNorm2d(outputs), activation())


class CrossStage(nn.Module):  # type: ignore[misc]
    """YOLOv8's C2f: half of the channels pass through a chain of blocks, and every block's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool = False) -> None:
        super().__init__()
        self.width, self.residual = outputs // 2, residual
        self.first = conv(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(self.width, self.width, 3), conv(self.width, self.width, 3)) for _ in range(depth)
        )
        self.last = conv((2 + depth) * self.width, outputs)

    def forward(self, x: Any) -> Any:
        parts = list(self.first(x).split([self.width, self.width], 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class PoolPyramid(nn.Module):  # type: ignore[misc]
    """YOLOv8's SPPF."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = conv(channels, channels // 2), conv(2 * channels, channels)

    def forward(self, x: Any) -> Any:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class YoloHead(nn.Module):  # type: ignore[misc]
    """Gives [N, 4 + classes, anchors]. The distance from an anchor to a box's side is the mean of a distribution."""

    BINS, CLASSES = 16, 80

    def __init__(self, side: int) -> None:
        super().__init__()

        def branches(width: int, outputs: int) -> Any:
            return nn.ModuleList(
                nn.Sequential(conv(inputs, width, 3), conv(width, width, 3), nn.Conv2d(width, outputs, 1))
                for inputs in (64, 128, 256)
            )

        self.sides, self.classes = branches(64, 4 * self.BINS), branches(80, self.CLASSES)
        self.register_buffer("bins", torch.arange(float(self.BINS)).view(1, -1, 1, 1))
        anchors, strides = [], []
        for stride in 8, 16, 32:
            centres = torch.arange(side // stride) + 0.5
            anchors.append(torch.stack(torch.meshgrid(centres, centres, indexing="xy")).flatten(1))
            strides.append(torch.full((len(centres) ** 2,), float(stride)))
        self.register_buffer("anchors", torch.cat(anchors, 1)[None])
        self.register_buffer("strides", torch.cat(strides)[None])

    def forward(self, *maps: Any) -> Any:
        batch, sizes = maps[0].shape[0], [4 * self.BINS, self.CLASSES]
        levels = [torch.cat([self.sides[i](x), self.classes[i](x)], 1) for i, x in enumerate(maps)]
        sides, logits = torch.cat([each.view(batch, sum(sizes), -1) for each in levels], 2).split(sizes, 1)
        odds = sides.view(batch, 4, self.BINS, -1).transpose(1, 2).softmax(1)
        before, after = nn.functional.conv2d(odds, self.bins).view(batch, 4, -1).chunk(2, 1)
        low, high = self.anchors - before, self.anchors + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, logits.sigmoid()], 1)


class YoloV8n(nn.Module):  # type: ignore[misc]
    """3.2 million weights, for square images of one size."""

    def __init__(self, side: int) -> None:
        super().__init__()

        def stage(inputs: int, depth: int) -> Any:
            return nn.Sequential(conv(inputs, 2 * inputs, 3, 2), CrossStage(2 * inputs, 2 * inputs, depth, True))

        self.to8 = nn.Sequential(conv(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.to16 = stage(64, 2)
        self.to32 = nn.Sequential(stage(128, 1), PoolPyramid(256))
        self.up = nn.Upsample(scale_factor=2)
        self.up16, self.up8 = CrossStage(384, 128, 1), CrossStage(192, 64, 1)
        self.halve8, self.down16 = conv(64, 64, 3, 2), CrossStage(192, 128, 1)
        self.halve16, self.down32 = conv(128, 128, 3, 2), CrossStage(384, 256, 1)
        self.head = YoloHead(side)

    def forward(self, x: Any) -> Any:
        fine = self.to8(x)
        middle = self.to16(fine)
        coarse = self.to32(middle)
        middle = self.up16(torch.cat([self.up(coarse), middle], 1))
        fine = self.up8(torch.cat([self.up(middle), fine], 1))
        middle = self.down16(torch.cat([self.halve8(fine), middle], 1))
        coarse = self.down32(torch.cat([self.halve16(middle), coarse], 1))
        return self.head(fine, middle, coarse)


class UNet(nn.Module):  # type: ignore[misc]
    """Padded and normalized, at half of the paper's width. An image's sides must be multiples of 16."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> Any:
            return nn.Sequential(conv(inputs, outputs, 3, 1, nn.ReLU), conv(outputs, outputs, 3, 1, nn.ReLU))

        widths = [32, 64, 128, 256, 512]
        self.first = block(3, widths[0])
        self.encoders = nn.ModuleList(block(narrow, wide) for narrow, wide in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in pairwise(widths[::-1]))
        self.decoders = nn.ModuleList(block(wide, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        x, skipped = self.first(x), []
        for encoder in self.encoders:
            skipped.append(x)
            x = encoder(nn.functional.max_pool2d(x, 2))
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([up(x), skipped.pop()], 1))
        return self.last(x)
