"""The `rot` variation of MNIST (Larochelle et al., 2007), regenerated from its description."""

from pathlib import Path

import numpy as np
from PIL import Image

from edgesel.data.reading import open_data

SIZES = {"train": 10_000, "val": 2_000, "test": 10_000}


def write_rotated_mnist(mnist: Path, destination: Path) -> None:
    """Each digit is turned by its own uniform angle. The splits come from MNIST's, so none shares a digit."""
    data, rng, arrays = open_data(mnist), np.random.default_rng(0), {}
    for name, size in SIZES.items():
        split = getattr(data, name)
        chosen = rng.permutation(len(split))[:size]
        digits = (split.picture(index).convert("L") for index in chosen)
        turned = [digit.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR) for digit in digits]
        arrays |= {f"x_{name}": np.stack(turned), f"y_{name}": split.labels[chosen]}
    destination.parent.mkdir(parents=True, exist_ok=True)
    np.savez(destination, **arrays)
