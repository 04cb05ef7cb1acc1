"""Deciding a model's preprocessing: the options first, then what the model says, then the defaults."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from torch import nn

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import CropMode, ModelCard, Preprocessing
from edgesel.core.quantities import parse_size
from edgesel.models.heads import first_convolution

Size = int | str | Sequence[int]
Numbers = float | str | Sequence[float]

DEFAULTS = {"size": (224, 224), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
INTERPOLATIONS = ("nearest", "linear", "bilinear", "bicubic", "lanczos")
LARGEST_SQUARE = 2048  # above it, the first checks alone take minutes and gigabytes


def parse_numbers(numbers: Numbers, option: str) -> tuple[float, ...]:
    parts: Any = numbers.strip("[]() ").split(",") if isinstance(numbers, str) else numbers
    try:
        values = tuple(map(float, [parts] if isinstance(parts, int | float) else parts))
    except TypeError, ValueError:
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise InputError(f"--{option} {numbers} is not numbers. Give 0.5, or one a channel: 0.5,0.4,0.3.")
    if max(values) > 5:
        raise InputError(f"--{option} {numbers} is on the 0-255 scale. Divide it by 255.")
    if option == "std" and min(values) <= 0:
        raise InputError(f"--std {numbers} cannot divide. Give numbers above 0; 1 leaves pixels as they are.")
    return values


def parse_options(size: Size | None, mean: Numbers | None, std: Numbers | None) -> dict[str, Any]:
    options: dict[str, Any] = {} if size is None else {"size": parse_size(size)}
    given = {"mean": mean, "std": std}
    return options | {key: parse_numbers(value, key) for key, value in given.items() if value is not None}


def check_size(size: tuple[int, int], own: tuple[int, int] = (0, 0)) -> None:
    """A model that states a larger size of its own is taken at its word."""
    if math.prod(size) > max(LARGEST_SQUARE**2, math.prod(own)):
        raise InputError(
            f"--size {size[0]}x{size[1]} has more pixels than the limit, {LARGEST_SQUARE}x{LARGEST_SQUARE}. "
            "Give the size that the model reads, not the photos', which are resized to it. "
            "If it does read so many, state that as `input_size` in its `pretrained_cfg`."
        )


def choose_preprocessing(module: nn.Module, options: dict[str, Any], notes: list[str]) -> Preprocessing:
    own = _stated_by(module)
    fields: dict[str, Any] = DEFAULTS | own | options
    check_size(fields["size"], own.get("size", (0, 0)))
    first = first_convolution(module)
    channels = len(own["mean"]) if "mean" in own else getattr(module, "input_channels", len(DEFAULTS["mean"]))
    # A stem that folds pixels into channels, as YOLOv5's does, hides the image's own count.
    if first is not None and (first.in_channels <= 4 or len(options.get("mean", ())) == first.in_channels):
        channels = first.in_channels
    if fields.get("bgr") and channels != 3:
        raise InputError(f"--bgr reverses three colours, and the model takes {channels}. Drop --bgr.")
    for key in ("mean", "std"):
        values = fields[key]
        if len(values) != channels:
            if key in options and len(values) > 1:
                raise InputError(f"--{key} has {len(values)} numbers, for a model that takes {channels}.")
            fields[key] = (round(sum(values) / len(values), 6),) * channels
    origins: dict[str, list[str]] = {}
    for key in DEFAULTS:
        origin = "your options" if key in options else "the model" if key in own else "the defaults"
        origins.setdefault(origin, []).append(key)
    parts = (f"{', '.join(keys)} from {origin}" for origin, keys in origins.items())
    note = f"Preprocessing: {'; '.join(parts)}."
    if guessed := origins.get("the defaults"):
        note += f" If training used others, pass {', '.join(f'--{key}' for key in guessed)}."
    notes.append(note)
    return Preprocessing(**fields)


def knows_normalisation(module: nn.Module, options: dict[str, Any]) -> bool:
    card = getattr(module, "card", None)
    stated = {} if isinstance(card, ModelCard) and card.guessed else _stated_by(module)
    return {"mean", "std"} <= (stated | options).keys()


def _stated_by(module: nn.Module) -> dict[str, Any]:
    card = getattr(module, "card", None)
    if isinstance(card, ModelCard) and card.preprocessing is not None:
        return card.preprocessing.model_dump()
    config = getattr(module, "pretrained_cfg", None)
    if not isinstance(config, Mapping):
        return {}
    stated = {key: tuple(map(float, config[key])) for key in ("mean", "std") if config.get(key) is not None}
    crop_pct, crop_mode = config.get("crop_pct") or 1.0, config.get("crop_mode") or None
    if crop_mode not in (None, *get_args(CropMode)):
        raise InputError(
            f"The crop_mode {crop_mode!r} in pretrained_cfg is unknown. "
            f"Choose from {', '.join(get_args(CropMode))}."
        )
    fields: dict[str, Any] = {**stated, "crop_mode": crop_mode}
    fields["crop_pct"] = crop_pct if crop_mode else min(1.0, crop_pct)
    if config.get("input_size"):
        fields["size"] = tuple(config["input_size"][-2:])
    if config.get("interpolation") in INTERPOLATIONS:
        fields["interpolation"] = config["interpolation"]
    return fields
