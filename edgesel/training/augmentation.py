"""Random changes to a batch of images that leave their classes as they are."""

from typing import Literal

import torch
import torch.nn.functional as F

Augmentation = Literal["none", "shift", "flip"]
SHIFT = 1 / 12  # of a side, each way


def augmented(images: torch.Tensor, augmentation: Augmentation) -> torch.Tensor:
    """`shift` moves each image a little. `flip` also mirrors half of them, which spoils text or digits."""
    if augmentation == "none" or images.ndim != 4:
        return images
    count, _, height, width = images.shape
    down, across = round(height * SHIFT), round(width * SHIFT)
    padded = F.pad(images, (across, across, down, down), mode="reflect")
    tops, lefts = (torch.randint(2 * reach + 1, (count,)).tolist() for reach in (down, across))
    windows = zip(padded, tops, lefts, strict=True)
    moved = torch.stack([image[:, top : top + height, left : left + width] for image, top, left in windows])
    if augmentation == "flip":
        moved[::2] = moved[::2].flip(3)  # the batch is already in random order
    return moved
