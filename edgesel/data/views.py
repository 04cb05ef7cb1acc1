"""A few images seen several times, each time moved by a few pixels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Split
from edgesel.data.images import ImageSplit

SHIFT = 1 / 16  # of a side, each way: enough to meet every alignment with a network's strides
LEAST_SHARE = 0.25  # of that; a move that rounds to nothing would only repeat the image


@dataclass(eq=False)
class Views(Split):
    """Moved before they are resized, since a small object can survive at one alignment and not at another."""

    split: ImageSplit  # with a row for each view
    shifts: np.ndarray

    @classmethod
    def of(cls, split: ImageSplit, times: int) -> Self:
        """An image's views follow each other, and the first is the image as it is.

        Each moves along one axis, so that what lies at an edge stays there in half of them.
        """
        random, turns = np.random.default_rng(0), np.arange(len(split) * times) % times
        amounts = SHIFT * random.uniform(LEAST_SHARE, 1, len(turns)) * random.choice([-1, 1], len(turns))
        shifts = np.eye(2)[turns % 2] * (amounts * (turns > 0))[:, None]
        return cls(split.subset(np.arange(len(split)).repeat(times)), shifts)

    def __len__(self) -> int:
        return len(self.split)

    def inputs(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> tuple[np.ndarray, ...]:
        assert preprocessing
        views = zip(indices.tolist(), self.shifts[indices], strict=True)
        moved = [_shifted(self.split.source(index, preprocessing), shift) for index, shift in views]
        return (self.split.from_sources(moved, preprocessing),)

    def targets(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> Any:
        return self.split.truth(indices, preprocessing)

    def name(self, index: int) -> str:
        return self.split.name(index)

    def subset(self, indices: np.ndarray) -> Self:
        return replace(self, split=self.split.subset(indices), shifts=self.shifts[indices])

    def packed(self) -> Self:
        return replace(self, split=self.split.packed())


def _shifted(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """`image` has its height and width first."""
    down, across = np.rint(shift * image.shape[:2]).astype(int).tolist()
    borders = [(max(by, 0), max(-by, 0)) for by in (down, across, *[0] * (image.ndim - 2))]
    padded = np.pad(image, borders, "reflect")
    return padded[max(-down, 0) :, max(-across, 0) :][: image.shape[0], : image.shape[1]]
