"""An Ultralytics checkpoint as a module that can be captured. The only file that imports `ultralytics`."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import ModelCard, yolo_preprocessing
from edgesel.models.yolo_checkpoint import YoloCheckpoint, read_yolo_checkpoint

USUAL_SIDES = {"Detect": 640, "Classify": 224}
ACTIVATIONS = {"Identity", "SiLU", "ReLU", "ReLU6", "LeakyReLU", "Hardswish", "Mish", "GELU", "ELU"}
LAYER_SETTINGS = {"in_channels", "out_channels", "groups", "stride", "padding", "dilation", "num_features"}
LAYER_SETTINGS |= {"in_features", "out_features", "eps", "negative_slope", "alpha", "approximate"}


class Yolo(nn.Module):
    """Gives what Ultralytics' own ONNX export gives: class probabilities, or boxes and their scores."""

    card: ModelCard

    def __init__(self, layers: nn.Sequential, strides: Sequence[float] | None) -> None:
        super().__init__()
        self.model, self.strides = layers, strides

    def forward(self, images: Tensor) -> Tensor:
        layers: list[Any] = list(self.model)
        results = [images]
        for layer in layers:
            # Rows count from the first layer, and negative ones back from the latest.
            given = [results[at + (at >= 0)] for at in np.atleast_1d(layer.f).tolist()]
            if layer is layers[-1] and self.strides:
                return decoded(
                    [branch(x) for branch, x in zip(layer.cv2, given, strict=True)],
                    [branch(x) for branch, x in zip(layer.cv3, given, strict=True)],
                    self.strides,
                )
            results.append(layer(given[0] if isinstance(layer.f, int) else given))
        return results[-1]


def decoded(sides: Sequence[Tensor], scores: Sequence[Tensor], strides: Sequence[float]) -> Tensor:
    """From each scale's maps to (N, 4 + classes, cells). `sides` are distances from a cell to its box."""
    cells = [
        np.concatenate([(np.indices(x.shape[2:])[::-1] + 0.5) * stride, np.full((1, *x.shape[2:]), stride)])
        for x, stride in zip(sides, strides, strict=True)
    ]
    table = np.concatenate([each.reshape(3, -1) for each in cells], 1, dtype=np.float32)
    centres, scales = torch.tensor(table[:2]), torch.tensor(table[2:])
    distances = torch.cat([x.flatten(2) for x in sides], 2)
    if (bins := distances.shape[1] // 4) > 1:  # each distance is the mean of a distribution
        chances = distances.unflatten(1, (4, bins)).softmax(2)
        distances = (torch.arange(bins, dtype=torch.float32)[None] @ chances).flatten(1, 2)
    before, after = (distances * scales).chunk(2, 1)
    logits = torch.cat([x.flatten(2) for x in scores], 2)
    return torch.cat([centres + (after - before) / 2, before + after, logits.sigmoid()], 1)


def load_yolo(path: Path) -> Yolo:
    saved = read_yolo_checkpoint(path)
    library, detects = _library(path), saved.head == "Detect"
    channels = saved.architecture.get("channels") or saved.architecture.get("ch", 3)
    try:
        with torch.random.fork_rng(devices=[]):
            kind = library.DetectionModel if detects else library.ClassificationModel
            model = kind(saved.architecture, ch=channels, verbose=False)
        _match_parts(model, saved)
        model.load_state_dict(saved.weights)
    except (RuntimeError, LookupError, TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"The model in {path} is not the one that its yaml describes ({gist(error)}). "
            "Pass the checkpoint as its training wrote it, neither fused nor edited."
        ) from error
    for part in model.modules():
        if hasattr(part, "export"):
            part.export = True
        part.inplace = False  # tracing writes in place doubles the time of a capture
    module = Yolo(model.model, model.stride.tolist() if detects else None)
    size = saved.size or (USUAL_SIDES[saved.head],) * 2
    if detects:  # as Ultralytics rounds it
        step = int(model.stride.max())
        size = (-(-size[0] // step) * step, -(-size[1] // step) * step)
    task: Any = "boxes" if detects else "classes"
    module.card = ModelCard(
        preprocessing=yolo_preprocessing(task, size, channels), class_names=saved.names, task=task
    )
    return module


def _match_parts(model: nn.Module, saved: YoloCheckpoint) -> None:
    """The yaml does not settle everything: activations vary, and a head may keep its earlier widths."""
    for name, part in list(model.named_modules(remove_duplicate=False))[1:]:
        was = saved.parts[name]
        kind = was.origin.rpartition(".")[2]
        if kind in ACTIVATIONS and type(part).__name__ in ACTIVATIONS:
            model.set_submodule(name, part := getattr(nn, kind)())
        elif kind != type(part).__name__:  # weights would not show this
            raise ValueError(f"{name} is a {was.origin}, not a {type(part).__name__}")
        if isinstance(part, nn.Conv2d | nn.BatchNorm2d | nn.Linear) or kind in ACTIVATIONS:
            vars(part).update({key: was.state[key] for key in LAYER_SETTINGS if hasattr(part, key)})
            for key, tensor in part.state_dict(keep_vars=True).items():
                tensor.data = tensor.new_empty(saved.weights[f"{name}.{key}"].shape)


def _library(path: Path) -> ModuleType:
    """Its import looks up a host on the internet, and makes Pillow install a package on any bad image."""
    originals = Image.open, torch.save
    try:
        with mock.patch.dict(os.environ, YOLO_OFFLINE="1"), np.printoptions(), redirect_stdout(sys.stderr):
            from ultralytics.nn import tasks
    except ImportError as error:
        raise InputError(
            f"{path} needs Ultralytics' package to rebuild its layers ({gist(error)}). "
            "Install it with `pip install ultralytics`. Its licence is AGPL-3.0."
        ) from error
    finally:
        Image.open, torch.save = originals
    return tasks
