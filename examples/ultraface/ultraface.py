"""Finds faces with Linzaer's UltraFace (version-RFB-320.onnx), from the photograph to the boxes in one engine.

python ultraface.py build MODEL.onnx ENGINE.fer [TARGET]...
python ultraface.py detect ENGINE.fer PHOTO [DEVICE]
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import ferrule


def build(model_path: str, engine_path: str, *targets: str) -> None:
    model = ferrule.onnx.add_letterbox(model_path, mean=127, scale=1 / 128)
    model = ferrule.onnx.add_nms(model, score_threshold=0.7, iou_threshold=0.3, background_class=0, normalized=True)
    ferrule.build(model, target=targets or "host").save(engine_path)


def detect(engine_path: str, photo_path: str, device: str | None = None) -> None:
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    faces = ferrule.load(engine_path, device=device).run({"image": np.asarray(photo)[None]})
    for box, score in zip(faces["boxes"], faces["scores"], strict=True):
        print("face {:.3f} at {:.1f} {:.1f} {:.1f} {:.1f}".format(score, *box))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build", model_path, engine_path, *targets]:
            build(model_path, engine_path, *targets)
        case ["detect", engine_path, photo_path, *device] if len(device) <= 1:
            detect(engine_path, photo_path, *device)
        case _:
            sys.exit(__doc__)
