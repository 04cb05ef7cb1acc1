"""Small data sets, and the plain Pillow reading of them that the readers must equal."""

from pathlib import Path

import numpy as np
from PIL import Image

from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Split

RAW = Preprocessing(size=(8, 10), mean=(0, 0, 0), std=(1 / 255,) * 3)  # inputs equal the stored pixels


def noise(seed: int, shape: tuple[int, ...] = (8, 10, 3)) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save(path: Path, image: np.ndarray | Image.Image, **options) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def fill(root: Path, counts: dict[str, int]) -> Path:
    """That many different images in each folder."""
    seeds = iter(range(10_000))
    for folder, count in counts.items():
        for number in range(count):
            save(root / folder / f"{number}.png", noise(next(seeds)))
    return root


def pixels_of(split: Split, preprocessing: Preprocessing = RAW) -> np.ndarray:
    (batch,) = split.inputs(np.arange(len(split)), preprocessing)
    return batch.transpose(0, 2, 3, 1).round().astype(np.uint8)


def names_of(split: Split, root: Path) -> list[str]:
    return [Path(split.name(index)).relative_to(root).as_posix() for index in range(len(split))]
