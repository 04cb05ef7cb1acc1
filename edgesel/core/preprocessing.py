"""How an image becomes a model's input, and the record of it that travels with every model."""

from typing import Literal

from pydantic import BaseModel

from edgesel.core.task_names import TaskName

METADATA_KEY = "edgesel"
CropMode = Literal["center", "squash", "border", "letterbox"]
InputForm = Literal["float", "rgb", "bgr"]


class Preprocessing(BaseModel, frozen=True):
    """Resize, crop, scale to 0-1, subtract `mean`, divide by `std`. One `mean` means grey, three RGB.

    The image is resized to `size / crop_pct`, and `size` is cut from its centre. As in timm, `crop_mode` says
    how: "center" keeps the aspect and covers that frame, "border" keeps it and fits inside, padded with the
    mean, and "squash" ignores it. Without one, a `crop_pct` of 1 squashes the whole image, and less crops.
    "letterbox" is "border" with YOLO's grey. "linear" is bilinear without antialiasing, as in OpenCV.
    """

    size: tuple[int, int]  # height, width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float = 1.0
    crop_mode: CropMode | None = None
    interpolation: Literal["nearest", "linear", "bilinear", "bicubic", "lanczos"] = "bilinear"
    bgr: bool = False  # blue comes first, in `mean` and `std` too
    crop_rounds_down: bool = (
        False  # where the margins are odd, as in transformers; torchvision rounds to even
    )

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def resizing(self) -> CropMode:
        return self.crop_mode or ("center" if self.crop_pct < 1 else "squash")

    @property
    def pads(self) -> bool:
        return self.resizing in ("border", "letterbox")

    @property
    def antialiased(self) -> bool:
        return self.interpolation not in ("nearest", "linear")

    def at(self, size: tuple[int, int]) -> Preprocessing:
        return self.model_copy(update={"size": size})

    def __str__(self) -> str:
        part = "whole image" if self.crop_pct == 1 else f"centre {self.crop_pct:.1%}"
        fit = {
            "center": f"centre {self.crop_pct:.1%}",
            "squash": part if self.crop_pct == 1 else f"squashed, {part}",
            "border": f"padded, {part}",
            "letterbox": f"letterboxed, {part}",
        }[self.resizing]
        order = "BGR, " if self.bgr else ""
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f"{self.size[0]}x{self.size[1]} ({fit}, {self.interpolation}), {order}mean {mean}, std {std}"


def yolo_preprocessing(task: TaskName | None, size: tuple[int, int], channels: int) -> Preprocessing:
    """What Ultralytics does to an image, for a detector or else for a classifier."""
    plain = Preprocessing(size=size, mean=(0,) * channels, std=(1,) * channels, crop_mode="center")
    detector = {"crop_mode": "letterbox", "interpolation": "linear"}
    return plain.model_copy(update=detector if task == "boxes" else {})


class OutputPlace(BaseModel, frozen=True):
    position: int  # among the model's own outputs
    batch_axis: int | None = 0  # None for one that does not depend on the input


class FileInterface(BaseModel, frozen=True):
    """Of the ONNX file that a model was read from. Its exports keep all of this."""

    input: str
    outputs: list[str]
    channels_last: bool = False  # the input, and every output with four axes
    metadata: dict[str, str] = {}


class ModelCard(BaseModel, frozen=True):
    """The JSON under the `edgesel` metadata key of ONNX files and stored networks."""

    version: int = 1
    preprocessing: Preprocessing | None = None  # None where the inputs are not one image
    guessed: bool = False  # its mean and std are only defaults, so no export may state them
    class_names: list[str] | None = None
    precision: Literal["fp32", "int8", "fp16"] = "fp32"
    input: InputForm = "float"  # "rgb" and "bgr" files take uint8 NHWC, and apply `mean` and `std` themselves
    task: TaskName | None = None
    threshold: float | None = None  # above it a score means yes: 0 for logits, 0.5 after a sigmoid
    mask_size: tuple[int, int] | None = None  # at which masks are scored, where that is not the input's size
    file: FileInterface | None = None
    outputs: tuple[OutputPlace, ...] | None = (
        None  # the scored one first; None if all are as edgesel reads them
    )

    @property
    def scored_at(self) -> Preprocessing | None:
        return self.preprocessing and self.preprocessing.at(self.mask_size or self.preprocessing.size)

    def at(self, size: tuple[int, int]) -> ModelCard:
        changes: dict[str, object] = {"preprocessing": self.preprocessing and self.preprocessing.at(size)}
        if self.task == "masks" and self.scored_at:  # a coarser mask must not be let off the fine detail
            changes["mask_size"] = self.scored_at.size
        return self.model_copy(update=changes)
