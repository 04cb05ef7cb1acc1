"""Each class's score before and after, with a 95% interval for the change on the same images."""

from dataclasses import dataclass

import numpy as np

from edgesel.core.metrics import RESAMPLES

Z = 1.96


@dataclass(frozen=True)
class ClassChange:
    label: int
    images: int
    before: float
    after: float
    low: float
    high: float

    @property
    def change(self) -> float:
        return self.after - self.before


def accuracy_by_class(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> list[ClassChange]:
    """Agresti and Min's interval, which adds half an image to each of the four outcomes.

    A bootstrap would give a class in which no image changed an interval of no width, however few it has.
    """
    found = []
    for label in np.unique(labels).tolist():
        was, now = (rows[labels == label, 0] > 0 for rows in (before, after))
        gained, lost, count = int((now & ~was).sum()), int((was & ~now).sum()), len(was) + 2
        error = Z * (gained + lost + 1 - (gained - lost) ** 2 / count) ** 0.5
        low, high = (max(-100, min(100, 100 * (gained - lost + side) / count)) for side in (-error, error))
        found.append(ClassChange(label, len(was), 100 * was.mean(), 100 * now.mean(), low, high))
    return found


def iou_by_class(before: np.ndarray, after: np.ndarray) -> list[ClassChange]:
    """The interval is a bootstrap over images, with the same draws for both models."""
    count = len(before)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), draws])
    was, now = (100 * weights @ rows[:, 0] / np.maximum(weights @ rows[:, 1], 1) for rows in (before, after))
    change, error = now[0] - was[0], Z * (now - was)[1:].std(0)
    images = (before[:, 1] + after[:, 1] > 0).sum(0)
    return [
        ClassChange(n, int(images[n]), was[0, n], now[0, n], change[n] - error[n], change[n] + error[n])
        for n in np.flatnonzero(images).tolist()
    ]
