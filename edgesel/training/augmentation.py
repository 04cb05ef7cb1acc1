"""Random changes to a batch of images that leave their classes as they are."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F

Augmentation = Literal["none", "shift", "flip"]
SHIFT = 1 / 12  # of a side, each way
MIRRORED, UPENDED = 1, 2  # bits


def random_moves(count: int, flips: int, random: np.random.Generator) -> np.ndarray:
    """A row per image: its move down and across, as shares of its sides, and some of `flips`."""
    return np.column_stack(
        [random.uniform(-SHIFT, SHIFT, (count, 2)), flips & random.integers(4, size=count)]
    )


def moved(images: torch.Tensor, moves: np.ndarray) -> torch.Tensor:
    """By whole pixels, so that nothing is blurred."""
    height, width = images.shape[2:]
    down, across = round(height * SHIFT), round(width * SHIFT)
    padded, result = F.pad(images, (across, across, down, down), mode="reflect"), torch.empty_like(images)
    corners = np.rint(moves[:, :2] * (height, width)).astype(int) + np.array([down, across])
    for index, (top, left) in enumerate(corners.tolist()):
        window = padded[index, :, top : top + height, left : left + width]
        axes = [axis for axis, bit in ((2, MIRRORED), (1, UPENDED)) if int(moves[index, 2]) & bit]
        result[index] = window.flip(axes) if axes else window
    return result


def augmented(images: torch.Tensor, augmentation: Augmentation) -> torch.Tensor:
    """`shift` moves each image a little. `flip` also mirrors half of them, which spoils text or digits."""
    if augmentation == "none" or images.ndim != 4:
        return images
    random = np.random.default_rng(int(torch.randint(2**62, ())))  # so that PyTorch's seed decides
    return moved(images, random_moves(len(images), MIRRORED * (augmentation == "flip"), random))
