"""Reading a checkpoint that Ultralytics wrote. Nothing in it is run, and its yaml is checked before use."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgesel.core.errors import InputError, gist
from edgesel.core.quantities import parse_size
from edgesel.models.checkpoints import read_checkpoint
from edgesel.models.stand_ins import Inert

OTHER_TASKS = {
    "Segment": "an instance segmentation",
    "Pose": "a pose",
    "OBB": "an oriented-box",
    "SemanticSegment": "a semantic segmentation",
    "Depth": "a depth",
    "RTDETR": "an RT-DETR",
    "World": "a YOLO-World",
    "YOLOE": "a YOLOE",
    "v10": "a YOLOv10",
}
HEADS = ("Detect", "Classify")
BLOCKS = {"Conv", "DWConv", "GhostConv", "Bottleneck", "SPP", "SPPF", "Concat", "nn.Upsample", *HEADS}
BLOCKS |= {"C2", "C2f", "C3", "C3Ghost", "C3k2", "C2PSA"}
WORDS = {"None", "nc", "nearest", "bilinear"}
SETTINGS = ("nc", "depth_multiple", "width_multiple", "reg_max", "end2end", "channels", "ch")
MOST_ROWS, MOST_REPEATS, WIDEST, MOST_CLASSES, MOST_SCALING = 100, 16, 2048, 100_000, 2


@dataclass(frozen=True)
class YoloCheckpoint:
    head: str
    architecture: dict[str, Any]  # the yaml, with only known modules and values
    parts: dict[str, Inert]  # the modules as they were saved, by name
    weights: dict[str, Tensor]
    names: list[str]
    size: tuple[int, int] | None


def is_yolo_checkpoint(path: Path) -> bool:
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:  # not a PyTorch archive; whoever reads it next says so
        return False
    return any(name.startswith(("ultralytics.", "models.yolo.")) for name in named)


def read_yolo_checkpoint(path: Path) -> YoloCheckpoint:
    content = read_checkpoint(path)
    try:
        model = content.get("ema") or content["model"]  # Ultralytics prefers the average too
        if model.origin.startswith("models.yolo."):
            raise InputError(
                f"{path} is from the original YOLOv5 repository, whose models need its code. "
                "Build it in FILE.py:FACTORY, or train a YOLOv5u with the ultralytics package."
            )
        state, parts = model.state, dict(_parts(model))
        head = _head(state["yaml"], path)
        names = state["names"]
        options = content.get("train_args") or {}
        return YoloCheckpoint(
            head,
            _checked(state["yaml"], path),
            parts,
            {name: tensor.float() for part in parts.items() for name, tensor in _tensors(*part)},
            [str(names[number]) for number in range(len(names))],
            parse_size(options["imgsz"]) if options.get("imgsz") else None,
        )
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not laid out as Ultralytics' checkpoints are ({gist(error)}). "
            "Pass the best.pt or last.pt that its training wrote."
        ) from error


def _parts(module: Inert, name: str = "") -> Iterator[tuple[str, Inert]]:
    yield name, module
    for key, child in module.state["_modules"].items():
        if child is not None:
            yield from _parts(child, f"{name}.{key}".lstrip("."))


def _tensors(name: str, part: Inert) -> Iterator[tuple[str, Tensor]]:
    own = {**part.state["_parameters"], **part.state["_buffers"]}
    return ((f"{name}.{key}", value.detach()) for key, value in own.items() if value is not None)


def _head(yaml: dict[str, Any], path: Path) -> str:
    head = str(yaml["head"][-1][2])
    if kind := next((kind for mark, kind in OTHER_TASKS.items() if head.startswith(mark)), None):
        raise InputError(
            f"{path} is {kind} model ({head}), and edgesel reads only Ultralytics' YOLO detectors and "
            "classifiers. Wrap it in FILE.py:FACTORY, and judge it with --metric."
        )
    return head


def _checked(yaml: dict[str, Any], path: Path) -> dict[str, Any]:
    """Ultralytics looks up the modules by name, and evaluates the strings."""

    def insist(known: object, what: object) -> None:
        if not known:
            raise InputError(
                f"The architecture in {path} has {str(what)[:60]!r}, which is not among the parts of "
                "YOLOv5u, v8, 11 and 26 that edgesel rebuilds. Build the model in FILE.py:FACTORY instead."
            )

    def is_number(value: object, most: float) -> bool:
        return isinstance(value, int | float) and abs(value) <= most

    def is_plain(value: object) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return value is None or is_number(value, WIDEST) or (isinstance(value, str) and value in WORDS)

    rows = [*yaml["backbone"], *yaml["head"]]
    insist(len(rows) <= MOST_ROWS, f"{len(rows)} rows")
    for sources, repeats, module, arguments in rows:
        insist(module in BLOCKS and (module in HEADS) == (arguments is rows[-1][3]), module)
        insist(is_number(repeats, MOST_REPEATS), f"{repeats} repeats")
        insist(is_plain(sources), sources)
        insist(is_plain(arguments) or (module in HEADS and arguments == [yaml["nc"]]), arguments)
    checked = {key: yaml[key] for key in SETTINGS if yaml.get(key) is not None}
    for key, value in checked.items():
        insist(
            is_number(value, MOST_SCALING if key.endswith("multiple") else MOST_CLASSES), f"{key}: {value}"
        )
    if scales := yaml.get("scales"):
        scale = yaml.get("scale") or next(iter(scales))
        depth, width, widest = scales[scale]
        known = (
            is_number(depth, MOST_SCALING) and is_number(width, MOST_SCALING) and is_number(widest, WIDEST)
        )
        insist(known and str(scale).isalnum(), f"{scale}: {scales[scale]}")
        checked |= {"scale": scale, "scales": {scale: [depth, width, widest]}}
    return checked | {"backbone": yaml["backbone"], "head": yaml["head"]}
