"""One class for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgesel.measures.classes import class_scores
from edgesel.measures.measure import Measure
from edgesel.measures.per_class import ClassDrops, ratio_drops


@dataclass
class MeanIoU(Measure):
    """Rows are each class's (intersection, union) in pixels. Negative labels are ignored."""

    classes: int = 2
    title = "mIoU"

    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray:
        predicted = self.decided(output)
        if predicted.shape != targets.shape:
            predicted = resample(predicted, targets.shape[1:])
        rows = []
        for guess, truth in zip(predicted, targets, strict=True):
            pairs = (truth.astype(np.int64) * self.classes + guess)[truth >= 0]
            table = np.bincount(pairs, minlength=self.classes**2).reshape(self.classes, -1)
            rows.append([table.diagonal(), table.sum(0) + table.sum(1) - table.diagonal()])
        return np.array(rows, np.float64)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def decided(self, output: np.ndarray) -> np.ndarray:
        return class_scores(self.logits(output)).argmax(1)

    def contents(self, targets: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(mask[mask >= 0], minlength=self.classes) > 0 for mask in targets])

    def chance(self, rows: np.ndarray) -> float:
        return 50 / self.classes

    def by_class(
        self, before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None
    ) -> list[ClassDrops]:
        return [ratio_drops("IoU", before, after, weights)]

    def image_scores(self, rows: np.ndarray) -> np.ndarray:
        """The mean IoU of the image's own classes."""
        overlap, union = rows[:, 0], rows[:, 1]
        return 100 * (overlap / np.maximum(union, 1)).sum(1) / np.maximum((union > 0).sum(1), 1)


def resample(masks: np.ndarray, size: Sequence[int]) -> np.ndarray:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(masks.shape[1:], size, strict=True)
    )
    return masks[:, rows[:, None], columns]
