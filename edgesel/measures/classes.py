"""One class for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesel.measures.measure import Measure, class_name
from edgesel.measures.per_class import ClassDrops, credit, recall_drops

RIGHT, MARGIN, PREDICTED, LABEL = range(4)  # a row's columns
WRONG = -1e9  # the margin of scores that are not numbers


class Accuracy(Measure):
    title, discrete = "accuracy", True

    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray:
        logits = class_scores(self.logits(output))
        examples, predicted = np.arange(len(logits)), logits.argmax(1)
        own = logits[examples, targets]
        logits[examples, targets] = -np.inf
        margin = np.nan_to_num(own - logits.max(1), nan=WRONG).clip(WRONG, -WRONG)
        return np.stack([predicted == targets, margin, predicted, targets], 1).astype(np.float32)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        return _of_one(rows[:, RIGHT])

    def smoothed(self, rows: np.ndarray) -> np.ndarray:
        return _of_one(credit(rows[:, MARGIN]))

    def decided(self, output: np.ndarray) -> np.ndarray:
        return class_scores(self.logits(output)).argmax(1)

    def chance(self, rows: np.ndarray) -> float:
        return 100 / max(2, len(np.unique(rows[:, LABEL])))

    def by_class(
        self, before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None
    ) -> list[ClassDrops]:
        both, labels = np.stack([before, after]), before[:, LABEL].astype(int)
        return [recall_drops("recall", labels, both[..., RIGHT] > 0, both[..., MARGIN], weights)]

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return before[:, PREDICTED] != after[:, PREDICTED]

    def predictions(self, rows: np.ndarray, places: Sequence[int], names: Sequence[str]) -> list[str]:
        return [class_name(names, int(rows[place, PREDICTED])) for place in places]

    def label(self, row: np.ndarray, names: Sequence[str]) -> str | None:
        return class_name(names, int(row[LABEL]))


def _of_one(credits: np.ndarray) -> np.ndarray:
    return np.stack([credits, np.ones_like(credits)], 1)[..., None]


def class_scores(logits: np.ndarray) -> np.ndarray:
    """One score per class on axis 1; a single score stands for two classes."""
    if logits.size == len(logits) * (logits.shape[1] if logits.ndim > 1 else 1):
        logits = logits.reshape(len(logits), -1)
    return np.concatenate([np.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits
