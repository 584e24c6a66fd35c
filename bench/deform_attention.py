"""Deformable attention beside what the peers run for it: a grid sample of each level, a product and a sum."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
import torch
from harness import Case, Family
from peers import RUNTIMES, one_node

type Levels = Sequence[tuple[int, int]]


class Layer(NamedTuple):
    name: str
    levels: Levels
    queries: int | None  # An encoder has one at each pixel.
    batch: int = 1
    heads: int = 8
    depth: int = 32
    points: int = 4


PYRAMID = [(100, 134), (50, 67), (25, 34), (13, 17)]
LAYERS = [
    Layer("RT-DETR decoder", [(80, 80), (40, 40), (20, 20)], 300),
    Layer("RT-DETR decoder, batch of 4", [(80, 80), (40, 40), (20, 20)], 300, batch=4),
    Layer("Deformable DETR decoder", PYRAMID, 300),
    Layer("DINO decoder", PYRAMID, 900),
    Layer("Deformable DETR encoder", PYRAMID, None),
    Layer("Mask2Former encoder", [(16, 16), (32, 32), (64, 64)], None),
    Layer("RF-DETR decoder", [(35, 35)], 300, heads=16, depth=16, points=2),
    Layer("Odd sizes", [(37, 53), (19, 27)], 411, batch=2, heads=6, depth=20, points=5),
    Layer("Small", [(20, 20), (10, 10)], 50),
]


def in_torch(levels: Levels, value: Any, locations: Any, weights: Any) -> Any:
    """Sums each level as it goes, which is quicker than stacking them."""
    batch, _, heads, depth = value.shape
    images = value.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in levels], 2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    scales = weights.transpose(1, 2).flatten(0, 1)[:, None]
    sums: Any = 0
    for i, (image, size) in enumerate(zip(images, levels, strict=True)):
        samples = torch.nn.functional.grid_sample(image.unflatten(2, size), grids[:, :, i], align_corners=False)
        sums = sums + samples.mul_(scales[:, :, :, i]).sum(3)
    return sums.view(batch, heads, depth, -1).permute(0, 3, 1, 2).contiguous()


def standard_nodes(layer: Layer, inputs: dict[str, Any]) -> onnx.ModelProto:
    """The same, as an exporter writes it."""
    planes, queries, each = layer.batch * layer.heads, inputs["weights"].shape[1], range(len(layer.levels))
    constants = {
        "lengths": [height * width for height, width in layer.levels],
        "ones": [1] * len(each),
        "grid_shape": [planes, queries, layer.points, 2],
        "scale_shape": [planes, 1, queries, layer.points],
        "heads_shape": [layer.batch, layer.heads, layer.depth, queries],
        "last": [3],
        **{f"shape{i}": [planes, layer.depth, *size] for i, size in enumerate(layer.levels)},
    }
    declared = ", ".join(f"float{list(array.shape)} {name}" for name, array in inputs.items())

    def listed(name: str) -> str:
        return ", ".join(f"{name}{i}" for i in each)

    levels = "".join(
        f"""
        turned{i} = Transpose<perm = [0, 2, 3, 1]>(part{i})
        image{i} = Reshape(turned{i}, shape{i})
        grid{i} = Reshape(points{i}, grid_shape)
        scale{i} = Reshape(weights{i}, scale_shape)
        samples{i} = GridSample(image{i}, grid{i})
        scaled{i} = Mul(samples{i}, scale{i})
        sum{i} = ReduceSum<keepdims = 0>(scaled{i}, last)"""
        for i in each
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        attention ({declared}) => (float[N, Q, M, D] y) <float two = {{2}}, float one = {{1}}>
        {{
            doubled = Mul(locations, two)
            centred = Sub(doubled, one)
            grids = Transpose<perm = [3, 0, 2, 1, 4, 5]>(centred)
            scales = Transpose<perm = [3, 0, 2, 1, 4]>(weights)
            {listed("part")} = Split<axis = 1>(value, lengths)
            {listed("points")} = Split(grids, ones)
            {listed("weights")} = Split(scales, ones)
            {levels}
            sums = Sum({listed("sum")})
            heads = Reshape(sums, heads_shape)
            y = Transpose<perm = [0, 3, 1, 2]>(heads)
        }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
    return model


def make_inputs(layer: Layer) -> dict[str, Any]:
    """An encoder's points lie a few pixels from their query's own; a decoder's are spread over its query's box."""
    random = np.random.default_rng(0)
    centres = np.concatenate([(np.indices(size).reshape(2, -1).T + 0.5)[:, ::-1] / size[::-1] for size in layer.levels])
    shape = layer.batch, layer.queries or len(centres), layer.heads, len(layer.levels), layer.points
    if layer.queries:
        per_query = *shape[:2], 1, 1, 1, 2
        places, spread = random.random(per_query), random.uniform(0.01, 0.15, per_query)
    else:
        places, spread = centres[:, None, None, None], 3 / np.array(layer.levels)[:, None, ::-1]
    weights = random.random(shape, np.float32)
    return {
        "value": random.standard_normal((layer.batch, len(centres), layer.heads, layer.depth), np.float32),
        "locations": (places + spread * random.normal(size=(*shape, 2))).astype(np.float32),
        "weights": weights / weights.sum((3, 4), keepdims=True),
    }


def bytes_needed(layer: Layer, inputs: dict[str, Any]) -> int:
    """The locations, the weights, and each head's pixels that some point reads."""
    pixels = 0
    for level, (height, width) in enumerate(layer.levels):
        is_read = np.zeros((layer.batch, layer.heads, height + 2, width + 2), bool)
        at = np.floor(inputs["locations"][:, :, :, level] * [width, height] + 0.5).astype(int)
        image, _, head, _ = np.indices(at.shape[:-1], sparse=True)
        for down, across in np.ndindex(2, 2):
            is_read[image, head, (at[..., 1] + down).clip(0, height + 1), (at[..., 0] + across).clip(0, width + 1)] = 1
        pixels += int(is_read[:, :, 1:-1, 1:-1].sum())
    return pixels * layer.depth * 4 + int(inputs["locations"].nbytes + inputs["weights"].nbytes)


def cases() -> Iterator[Case]:
    for layer in LAYERS:
        inputs = make_inputs(layer)
        sizes = np.array(layer.levels)
        constants = {"sizes": sizes, "starts": sizes.prod(1).cumsum() - sizes.prod(1)}
        model = one_node("TRT::MultiscaleDeformableAttnPlugin_TRT", inputs, constants=constants)
        model.graph.node[0].input[:] = ["value", "sizes", "starts", "locations", "weights"]
        yield Case(
            layer.name,
            f"{'×'.join(map(str, inputs['value'].shape))}, {inputs['weights'].shape[1]} queries",
            model,
            inputs,
            partial(in_torch, layer.levels),
            dict.fromkeys(RUNTIMES, standard_nodes(layer, inputs)),
            bytes_read=bytes_needed(layer, inputs),
        )


FAMILY = Family("Deformable attention", 5, cases)
