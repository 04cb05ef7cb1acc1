"""The model and the data that version 1 of every format, in this folder, was written for."""

import numpy as np
from torch import nn

from tests.shapes import CLASSES, SIDE, draw, unit


def network():
    model = nn.Sequential(
        unit(3, 8, 2), unit(8, 20, 2), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(20, 3)
    )
    model.pretrained_cfg = {"input_size": (3, SIDE, SIDE), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    return model


def write_data(path):
    splits = {"train": draw(600, 0), "val": draw(90, 1), "test": draw(60, 2)}
    arrays = {
        f"{key}_{name}": array
        for name, split in splits.items()
        for key, array in zip("xy", split, strict=False)
    }
    np.savez(path, class_names=CLASSES, **arrays)
    return path
