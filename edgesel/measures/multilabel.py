"""Any number of labels for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesel.measures.classes import WRONG
from edgesel.measures.measure import Measure, class_name
from edgesel.measures.per_class import ClassDrops, credit, ratio_drops, recall_drops

LOGITS, TRUTH = 0, 1


class F1(Measure):
    """Over all decisions together. A ranking measure would miss scores that have crossed the threshold.

    Rows are (2, labels).
    """

    title, part, discrete = "F1", "label", True

    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray:
        logits = np.nan_to_num(self.logits(output), nan=WRONG).clip(WRONG, -WRONG)
        return np.stack([logits.reshape(len(logits), -1), targets], 1).astype(np.float32)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        return _overlap(rows[:, LOGITS] > 0, rows[:, TRUTH]).sum(2, keepdims=True)

    def smoothed(self, rows: np.ndarray) -> np.ndarray:
        return _overlap(credit(rows[:, LOGITS]), rows[:, TRUTH]).sum(2, keepdims=True)

    def decided(self, output: np.ndarray) -> np.ndarray:
        return self.logits(output).reshape(len(output), -1) > 0

    def contents(self, targets: np.ndarray) -> np.ndarray:
        return targets > 0

    def chance(self, rows: np.ndarray) -> float:
        return 100 * float(rows[:, TRUTH].mean())

    def by_class(
        self, before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None
    ) -> list[ClassDrops]:
        """Recall shows a label that is missed, and F1 one that is raised falsely."""
        was, now = (_overlap(rows[:, LOGITS] > 0, rows[:, TRUTH]) for rows in (before, after))
        found, (images, labels) = [ratio_drops("F1", was, now, weights)], before[:, TRUTH].nonzero()
        if len(labels):
            margins = np.stack([rows[images, LOGITS, labels] for rows in (before, after)])
            weights = None if weights is None else weights[images]
            found.insert(0, recall_drops("recall", labels, margins > 0, margins, weights))
        return found

    def image_scores(self, rows: np.ndarray) -> np.ndarray:
        return 100 * ((rows[:, LOGITS] > 0) == (rows[:, TRUTH] > 0)).mean(1)

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return ((before[:, LOGITS] > 0) != (after[:, LOGITS] > 0)).any(1)

    def predictions(self, rows: np.ndarray, places: Sequence[int], names: Sequence[str]) -> list[str]:
        return [self._named(rows[place, LOGITS], names) for place in places]

    def label(self, row: np.ndarray, names: Sequence[str]) -> str | None:
        return self._named(row[TRUTH], names)

    def _named(self, scores: np.ndarray, names: Sequence[str]) -> str:
        return (
            ", ".join(class_name(names, n, self.part) for n in np.flatnonzero(scores > 0).tolist()) or "none"
        )


def _overlap(raised: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.stack([2 * raised * truth, raised + truth], 1)
