"""A few numbers for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesel.measures.measure import Measure

PREDICTED, TRUTH = 0, 1
FAR = 1e15  # stands for a value that is not a number


class ExplainedVariance(Measure):
    """R², averaged over the targets that vary. Rows are (2, targets)."""

    title, part = "R²", "target"

    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray:
        predicted = np.nan_to_num(output.reshape(len(output), -1), nan=FAR, posinf=FAR, neginf=-FAR)
        return np.stack([predicted, targets], 1).astype(np.float64)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        truth = rows[:, TRUTH]
        variation = (truth - truth.mean(0)) ** 2 * (np.ptp(truth, axis=0) > 0)
        return np.stack([variation - (rows[:, PREDICTED] - truth) ** 2, variation], 1)

    def predictions(self, rows: np.ndarray, places: Sequence[int], names: Sequence[str]) -> list[str]:
        return [_written(rows[place, PREDICTED]) for place in places]

    def label(self, row: np.ndarray, names: Sequence[str]) -> str | None:
        return _written(row[TRUTH])


def _written(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4g}" for value in values[:4]) + ", …" * (len(values) > 4)
