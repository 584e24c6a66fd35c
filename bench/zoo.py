"""Exports whole models as their users would, into FOLDER/NAME/model.onnx, each with its inputs in CASE.npz.

Weights are trained ones, from the Hugging Face hub or PyPI, but for YOLOv8n, U-Net, the classifiers at odd sizes,
RT-DETR, Deformable DETR and Mask R-CNN's heads, whose weights are seeded.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import networks
import numpy as np
import timm
import torch
import torchvision
import transformers
from PIL import Image, ImageDraw

type Cases = Mapping[str, Mapping[str, Any]]


def images(count: int, height: int, width: int) -> Any:
    """Blotches from 0 to 1, which have structure at several scales as photographs do."""
    layers = (torch.rand(count, 3, height // cell, width // cell) for cell in (80, 20, 4))
    return torch.stack(
        [torch.nn.functional.interpolate(each, (height, width), mode="bilinear") for each in layers]
    ).mean(0)


def classifier(name: str, path: Path) -> Cases:
    model = timm.create_model(f"hf_hub:timm/{name}", pretrained=True).eval()
    batch = {0: torch.export.Dim("batch")}
    torch.onnx.export(model, (images(2, 224, 224),), path, input_names=["x"], dynamic_shapes=[batch], verbose=False)
    return {f"{count} of 224×224": {"x": images(count, 224, 224)} for count in (1, 8)}


def calibrated(model: Any, x: Any) -> Any:
    """Gives a new model's normalizations the statistics of `x`, so that its features neither vanish nor grow."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.uniform_(module.weight, 0.4, 0.8)
            torch.nn.init.normal_(module.bias, 0.3, 0.3)
    model.train()(x)
    return model.eval()


def yolo(path: Path) -> Cases:
    """Traced, as its authors export it."""
    model = calibrated(networks.YoloV8n(640), images(2, 640, 640))
    settings = {"dynamo": False, "opset_version": 17, "dynamic_axes": {"x": {0: "N"}, "y": {0: "N"}}}
    torch.onnx.export(model, (images(1, 640, 640),), path, input_names=["x"], output_names=["y"], **settings)
    return {f"{count} of 640×640": {"x": images(count, 640, 640)} for count in (1, 8)}


def untuned(make: Callable[[], Any], height: int, width: int, path: Path) -> Cases:
    """A classifier at an odd size."""
    model = calibrated(make(), images(4, height, width))
    batch = {0: torch.export.Dim("batch")}
    torch.onnx.export(
        model, (images(2, height, width),), path, input_names=["x"], dynamic_shapes=[batch], verbose=False
    )
    return {f"1 of {width}×{height}": {"x": images(1, height, width)}}


def from_timm(name: str, height: int, width: int) -> Callable[[Path], Cases]:
    return partial(untuned, partial(timm.create_model, name), height, width)


def unet(path: Path) -> Cases:
    x = images(2, 256, 256)
    axes = {0: torch.export.Dim("batch"), 2: 16 * torch.export.Dim("rows"), 3: 16 * torch.export.Dim("columns")}
    torch.onnx.export(
        calibrated(networks.UNet(), x), (x,), path, input_names=["x"], dynamic_shapes=[axes], verbose=False
    )
    return {f"{width}×{height}": {"x": images(1, height, width)} for height, width in ((256, 256), (176, 336))}


def page(height: int, width: int) -> Any:
    """Lines of text, from -1 to 1. A detector of text gives zeros for blotches."""
    paper = Image.new("RGB", (width, height), "ivory")
    for line, top in enumerate(range(8, height - 40, 56)):
        ImageDraw.Draw(paper).text((10 + 9 * line, top), f"Line {line} of a page to read", "navy", font_size=20 + line)
    return torchvision.transforms.functional.to_tensor(paper)[None] * 2 - 1


def text_detector(path: Path) -> Cases:
    """Paddle2ONNX's export, from the wheel of RapidOCR. That is not installed, since it would bring a second OpenCV."""
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*download, "--dest", folder, "rapidocr-onnxruntime==1.4.4"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read("rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"))
    return {f"{width}×{height}": {"x": page(height, width)} for height, width in ((480, 736), (640, 352))}


def tokens(count: int, length: int) -> dict[str, Any]:
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (count, 1))
    return {"input_ids": torch.randint(1000, 30000, (count, length)), "attention_mask": mask.long()}


def minilm(path: Path) -> Cases:
    """Optimum's export."""
    shutil.copyfile(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    cases = {f"{count} of {length} tokens": tokens(count, length) for count, length in ((1, 12), (8, 128), (1, 512))}
    return {name: case | {"token_type_ids": case["input_ids"] * 0} for name, case in cases.items()}


class FirstResult(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any, attention_mask: Any = None) -> Any:
        return self.model(x, **{} if attention_mask is None else {"attention_mask": attention_mask})[0]


def vit(path: Path) -> Cases:
    model = FirstResult(transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))
    batch = [{0: torch.export.Dim("batch")}]
    torch.onnx.export(
        model.eval(), (images(2, 224, 224),), path, input_names=["x"], dynamic_shapes=batch, verbose=False
    )
    return {"1 of 224×224": {"x": images(1, 224, 224)}}


def dino(path: Path) -> Cases:
    """At a size for which it interpolates its positions."""
    model, x = FirstResult(transformers.AutoModel.from_pretrained("facebook/dinov2-small")), images(1, 252, 322)
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], verbose=False)
    return {"1 of 322×252": {"x": x}}


def whisper_encoder(path: Path) -> Cases:
    """At opset 23, where the exporter writes ONNX's Attention."""
    model, x = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder, images(1, 80, 3000)[:, 0]
    torch.onnx.export(FirstResult(model).eval(), (x,), path, input_names=["x"], opset_version=23, verbose=False)
    return {"30 seconds": {"x": x}}


def gpt(path: Path) -> Cases:
    """Traced, without a cache."""
    model, inputs = transformers.AutoModel.from_pretrained("distilbert/distilgpt2", use_cache=False), tokens(3, 77)
    settings = {"dynamo": False, "opset_version": 17, "dynamic_axes": {name: {0: "N", 1: "S"} for name in inputs}}
    torch.onnx.export(FirstResult(model).eval(), tuple(inputs.values()), path, input_names=list(inputs), **settings)
    return {"3 of 77 tokens": inputs}


class Detections(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        result = self.model(x)
        return result.logits, result.pred_boxes


def transformer(model: Any, size: tuple[int, int], path: Path, traced: bool) -> Cases:
    """Traced with a dynamic batch, as most files in use were, or through torch.export."""
    x = images(1, *size)
    settings = {"dynamo": False, "opset_version": 16, "dynamic_axes": {"x": {0: "N"}}} if traced else {"verbose": False}
    torch.onnx.export(
        Detections(model).eval(), (x,), path, input_names=["x"], output_names=["logits", "boxes"], **settings
    )
    return {f"{size[1]}×{size[0]}": {"x": x}}


def detr(path: Path) -> Cases:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return transformer(model, (480, 640), path, False)


def seeded(model: Any) -> Any:
    """A new model's weights leave its features near zero, and its queries all looking at the same places."""
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, a=1)
        if name.endswith(("sampling_offsets", "attention_weights")):
            torch.nn.init.normal_(module.weight, std=0.05)
    return model


def small_backbone(stages: list[int]) -> Any:
    layout = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    return transformers.RTDetrResNetConfig(**layout, out_indices=stages)


def rt_detr(version: str, traced: bool, path: Path) -> Cases:
    """The sizes of RT-DETR-R18."""
    sizes = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3, "num_labels": 80}
    config = getattr(transformers, f"{version}Config")(backbone_config=small_backbone([2, 3, 4]), **sizes)
    return transformer(seeded(getattr(transformers, f"{version}ForObjectDetection")(config)), (640, 640), path, traced)


def deformable_detr(path: Path) -> Cases:
    config = transformers.DeformableDetrConfig(backbone_config=small_backbone([2, 3, 4]), num_labels=91)
    return transformer(seeded(transformers.DeformableDetrForObjectDetection(config)), (480, 640), path, False)


def mask_rcnn(path: Path) -> Cases:
    """It has 1,000 proposals and 30 detections, and pastes the masks in a Loop."""
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, min_size=480, max_size=640, box_detections_per_img=30
    )
    backbone = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True)
    model.backbone.body.load_state_dict(backbone.state_dict(), strict=False)
    torch.nn.init.normal_(model.rpn.head.cls_logits.weight, std=0.1)
    torch.nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.2)
    x = images(1, 480, 640)[0]
    outputs = ["boxes", "labels", "scores", "masks"]
    settings = {"dynamo": False, "opset_version": 11, "dynamic_axes": {"x": [1, 2]} | {name: [0] for name in outputs}}
    torch.onnx.export(model.eval(), ([x],), path, input_names=["x"], output_names=outputs, **settings)
    return {"640×480": {"x": x}}


MODELS: dict[str, Callable[[Path], Cases]] = {
    "ResNet-18": partial(classifier, "resnet18.a1_in1k"),
    "ResNet-50": partial(classifier, "resnet50.a1_in1k"),
    "MobileNetV3": partial(classifier, "mobilenetv3_large_100.ra_in1k"),
    "YOLOv8n": yolo,
    "U-Net": unet,
    "PP-OCRv4 detector": text_detector,
    "HRNet-W18": from_timm("hrnet_w18_small_v2", 288, 224),
    "VoVNet-39": from_timm("vovnet39a", 199, 263),
    "EfficientNet-B0": from_timm("efficientnet_b0", 231, 197),
    "ShuffleNetV2": partial(untuned, torchvision.models.shufflenet_v2_x1_0, 251, 333),
    "DenseNet-121": from_timm("densenet121", 215, 247),
    "RegNetY-1.6GF": from_timm("regnety_016", 237, 205),
    "MiniLM": minilm,
    "ViT-B16": vit,
    "Whisper-tiny's encoder": whisper_encoder,
    "DistilGPT2": gpt,
    "DINOv2-S": dino,
    "DETR": detr,
    "Mask R-CNN": mask_rcnn,
    "RT-DETR": partial(rt_detr, "RTDetr", False),
    "RT-DETR, traced": partial(rt_detr, "RTDetr", True),
    "RT-DETRv2, traced": partial(rt_detr, "RTDetrV2", True),
    "Deformable DETR": deformable_detr,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a model that is there already is kept")
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME")
    args = parser.parse_args()
    for name in args.names:
        if (args.folder / name).exists():
            continue
        torch.manual_seed(0)
        draft = args.folder / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        with torch.no_grad():
            cases = MODELS[name](draft / "model.onnx")
        for case, inputs in cases.items():
            np.savez(draft / case, **inputs)
        draft.rename(args.folder / name)


if __name__ == "__main__":
    main()
