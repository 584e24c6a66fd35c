from ferrule._arguments import Field
from ferrule._core import Engine, RuntimeOptions

def build(
    source: str | bytes,
    runtime: RuntimeOptions,
    targets: list[str],
    shapes: dict[str, list[list[int]]],
    fallback: bool,
    embed_plugins: bool,
    /,
) -> Engine: ...
def survey(format: int, scheme: str, measure: bool, /) -> str: ...
def read(path: str, /) -> bytes: ...
def add_letterbox(model: bytes, input: str, image: str, fields: dict[str, Field], /) -> bytes: ...
def add_nms(
    model: bytes,
    boxes: str,
    scores: str,
    score_threshold: float,
    iou_threshold: float,
    max_per_class: int,
    background_class: int | None,
    centered: bool,
    normalized: bool,
    classes_first: bool,
    /,
) -> bytes: ...
