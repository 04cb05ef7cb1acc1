"""Hugging Face image classifiers, by name or folder. Code that comes with a model is never run."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import product
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.data.pixels import normalise, prepare
from edgesel.models.zoos import extra

USUAL_CROP = 224 / 256


class Logits(nn.Module):
    card: ModelCard

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images).logits


def load_hugging_face(name: str, notes: list[str]) -> Logits:
    library, safely = extra("transformers"), {"trust_remote_code": False}
    try:
        with redirect_stdout(sys.stderr):
            model, found = library.AutoModelForImageClassification.from_pretrained(
                name, output_loading_info=True, **safely
            )
    except Exception as error:  # each download library has its own errors
        raise InputError(
            f"Cannot load {name} as a Hugging Face image classifier ({gist(error)}). "
            "Check its name and the network, or pass a folder from save_pretrained."
        ) from error
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"{name} has no weights for {missing[0]}, so it is no trained classifier. Pass one that is."
        )
    preprocessing = None
    try:
        processor = library.AutoImageProcessor.from_pretrained(name, backend="pil", **safely)
    except OSError:
        notes.append(f"{name} has no image processor.")
    else:
        preprocessing = _preprocessing(processor, name)
    module, config = Logits(model), model.config
    names = [config.id2label[number] for number in range(config.num_labels)]
    tasks: Any = {"multi_label_classification": "multilabel", "regression": "regression"}
    module.card = ModelCard(
        preprocessing=preprocessing,
        class_names=None if names[0] == "LABEL_0" else names,
        task=tasks.get(config.problem_type, "classes"),
    )
    return module


def _preprocessing(processor: Any, name: str) -> Preprocessing:
    """Each family reads its settings in its own way, so this goes by what the processor does to images."""

    def processed(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(processor(Image.fromarray(pixels), return_tensors="np")["pixel_values"][0])

    black, white, red = (processed(np.full((64, 64, 3), rgb, np.uint8)) for rgb in (0, 255, (255, 0, 0)))
    std = 1 / (white - black).mean((1, 2), dtype=np.float64)
    colours = {
        "mean": (-black.mean((1, 2), dtype=np.float64) * std).round(6).tolist(),
        "std": std.round(6).tolist(),
        "bgr": bool((red - black)[2].any()),
    }
    noise = np.random.default_rng(0).integers(256, size=(301, 427, 3), dtype=np.uint8)
    wanted = processed(noise)
    for guess in _guesses(processor, black.shape[1:], colours):
        ours = normalise(prepare(noise, guess)[None], guess)[0]
        if ours.shape == wanted.shape and np.allclose(ours, wanted, atol=1e-3):
            return guess
    raise InputError(
        f"The image processor of {name} ({type(processor).__name__}) does more than resize, crop and "
        "normalise. Wrap the model in FILE.py:FACTORY, and pass a Dataset of its tensors."
    )


def _guesses(processor: Any, size: tuple[int, ...], colours: dict[str, Any]) -> Iterator[Preprocessing]:
    resized = [side for side in dict(processor.size).values() if side]
    shares = [1, *(size[0] / side for side in resized), getattr(processor, "crop_pct", None) or USUAL_CROP]
    interpolation = Image.Resampling(processor.resample).name.lower()
    for share, mode in product(shares, ("squash", "center")):
        settings = {"size": size, "crop_pct": share, "crop_mode": mode, "interpolation": interpolation}
        yield Preprocessing.model_validate(settings | colours | {"crop_rounds_down": True})
