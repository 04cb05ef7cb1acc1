"""The names and metadata by which `YOLO("model.onnx")` knows a file."""

import math

import onnx
from onnx import helper

from edgesel.core.preprocessing import yolo_preprocessing
from edgesel.onnx_io.files import card_in, rename

TASKS = {"boxes": "detect", "classes": "classify"}
STRIDE = 32


def label_for_yolo(model: onnx.ModelProto) -> None:
    """Only where Ultralytics prepares images as the model expects, or it would give other answers."""
    card = card_in(model)
    how, graph = card.preprocessing, model.graph
    if not (how and card.task in TASKS and how == yolo_preprocessing(card.task, how.size, how.channels)):
        return
    if len(graph.output) > 1 or not card.class_names:
        return
    metadata = {
        "task": TASKS[card.task],
        "stride": math.gcd(STRIDE, *how.size),
        "batch": 1,
        "imgsz": list(how.size),
        "channels": how.channels,
        "names": dict(enumerate(card.class_names)),
        "end2end": False,
        "args": {"dynamic": False},  # or an open batch size would be taken for an open height and width
    }
    earlier = {entry.key: entry.value for entry in model.metadata_props}
    if card.input == "float":  # Ultralytics feeds nothing else
        helper.set_model_props(model, earlier | {key: str(value) for key, value in metadata.items()})
    if card.task == "boxes":  # programs that decode YOLO's files ask for these by name
        rename(graph, {graph.input[0].name: "images", graph.output[0].name: "output0"})
