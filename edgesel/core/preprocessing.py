"""How an image becomes a model's input, and the record of it that travels with every model."""

from typing import Literal

from pydantic import BaseModel

from edgesel.core.task_names import TaskName

METADATA_KEY = "edgesel"


class Preprocessing(BaseModel, frozen=True):
    """Resize, crop, scale to 0-1, subtract `mean`, divide by `std`. One `mean` means grey, three RGB.

    With `crop_pct` 1 the whole image is resized to `size`, whatever its aspect. Below 1, it is resized
    with its aspect kept until it covers `size / crop_pct`, and `size` is cut from its centre.
    """

    size: tuple[int, int]  # height, width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float = 1.0
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    bgr: bool = False  # blue comes first, in `mean` and `std` too

    @property
    def channels(self) -> int:
        return len(self.mean)

    def at(self, size: tuple[int, int]) -> "Preprocessing":
        return self.model_copy(update={"size": size})

    def __str__(self) -> str:
        fit = "whole image" if self.crop_pct == 1 else f"centre {self.crop_pct:.1%}"
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f"{self.size[0]}x{self.size[1]} ({fit}, {self.interpolation}), mean {mean}, std {std}"


class ModelCard(BaseModel, frozen=True):
    """The JSON under the `edgesel` metadata key of ONNX files and stored networks."""

    version: int = 1
    preprocessing: Preprocessing | None = None  # None where the inputs are not one image
    guessed: bool = False  # its mean and std are only defaults, so no export may state them
    class_names: list[str] | None = None
    precision: Literal["fp32", "int8", "fp16"] = "fp32"
    task: TaskName | None = None
    threshold: float | None = None  # above it a score means yes: 0 for logits, 0.5 after a sigmoid

    def at(self, size: tuple[int, int]) -> "ModelCard":
        return self.model_copy(update={"preprocessing": self.preprocessing and self.preprocessing.at(size)})
