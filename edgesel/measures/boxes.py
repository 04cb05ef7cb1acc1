"""Mean average precision, as COCO defines it, from records that each image adds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgesel.core.boxes import CLASS, CORNERS, COUNTED, CROWD, DIFFICULT, KIND, SCORE
from edgesel.core.breakdown import Part
from edgesel.measures.detections import MOST_BOXES
from edgesel.measures.measure import Measure, class_name
from edgesel.measures.per_class import ClassDrops, ratio_drops
from edgesel.measures.ratios import mean_ratio

THRESHOLDS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
WRONG, RIGHT, UNJUDGED = range(3)
DIGITS = 3 ** np.arange(len(THRESHOLDS))  # a box's verdicts at all thresholds make one number
KEPT, DRAWN = MOST_BOXES, 64  # boxes of an image that are scored, and that the report can show
SCORES, CLASSES, VERDICTS = (slice(at * KEPT, (at + 1) * KEPT) for at in range(3))
OUTLINES, COUNTS = slice(3 * KEPT, 3 * KEPT + 4 * DRAWN), slice(3 * KEPT + 4 * DRAWN, None)
SHOWN = 0.25  # the score from which `yolo predict` reports a box
SURE, DOUBTFUL = 0.5, 0.05


@dataclass
class MeanAP(Measure):
    """Of tables of boxes. A row has the image's detections with their verdicts, then its objects by class."""

    classes: int = 1
    title = "mAP50-95"

    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray:
        rows = np.zeros((len(output), COUNTS.start + self.classes), np.float32)
        rows[:, SCORES], rows[:, CLASSES] = output[..., SCORE], output[..., CLASS]
        rows[:, OUTLINES] = output[:, :DRAWN, CORNERS].reshape(len(output), -1)
        for row, found, truth in zip(rows, output, targets, strict=True):
            truth = truth[truth[:, CLASS] >= 0]
            row[VERDICTS] = _verdicts(found, truth) @ DIGITS
            row[COUNTS] = np.bincount(
                truth[truth[:, KIND] == COUNTED, CLASS].astype(int), minlength=self.classes
            )
        return rows

    def terms(self, rows: np.ndarray, thresholds: int = len(THRESHOLDS)) -> np.ndarray:
        """AP is no ratio of sums. These add up to it, and move as it would if an image were left out."""
        counts, labels = rows[:, COUNTS].astype(np.float64), rows[:, CLASSES].ravel()
        scores, verdicts, credits = rows[:, SCORES].ravel(), rows[:, VERDICTS].ravel(), np.zeros_like(counts)
        order = np.lexsort([-scores, labels])
        starts = np.searchsorted(labels[order], np.arange(counts.shape[1] + 1))
        for label in np.flatnonzero(counts.any(0)):
            own, objects = order[starts[label] : starts[label + 1]], counts[:, label]
            precision, shares = _average_precision(_digits(verdicts[own])[:, :thresholds], objects.sum())
            credit = np.bincount(own // KEPT, shares, len(rows))
            credits[:, label] = credit + (precision - credit.sum() / objects.sum()) * objects
        return np.stack([credits, counts], 1)

    def decided(self, output: np.ndarray) -> np.ndarray:
        """A box that it doubts may come or go."""
        truth = output.copy()
        truth[..., KIND] = np.where(output[..., SCORE] >= SURE, COUNTED, DIFFICULT)
        truth[output[..., SCORE] < DOUBTFUL, CLASS] = -1
        return truth

    def contents(self, targets: np.ndarray) -> np.ndarray:
        labels = np.where(targets[..., KIND] == COUNTED, targets[..., CLASS], -1)
        return (labels[..., None] == np.arange(self.classes)).any(1)

    def chance(self, rows: np.ndarray) -> float:
        return 0.5

    def by_class(
        self, before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None
    ) -> list[ClassDrops]:
        return [ratio_drops("AP50-95", self.terms(before), self.terms(after), weights)]

    def companion(self, before: np.ndarray, after: np.ndarray) -> Part:
        was, now = (mean_ratio(self.terms(rows, thresholds=1)) for rows in (before, after))
        figures = {"before": was, "after": now, "drop": was - now, "cautious_drop": was - now}
        return Part(name="the total", measure="mAP50", images=len(after), **figures)

    def image_scores(self, rows: np.ndarray) -> np.ndarray:
        """The F1 of the boxes that are shown, at an IoU of 0.5."""
        right, wrong = self._shown(rows)
        everything = right + wrong + rows[:, COUNTS].sum(1)
        return np.where(everything > 0, 200 * right / np.maximum(everything, 1), 100)

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (self._shown(before) != self._shown(after)).any(0)

    def predictions(self, rows: np.ndarray, places: Sequence[int], names: Sequence[str]) -> list[str]:
        return [f"{right} right, {wrong} wrong" for right, wrong in self._shown(rows[list(places)]).T]

    def label(self, row: np.ndarray, names: Sequence[str]) -> str:
        counts = Counter({class_name(names, at): int(count) for at, count in enumerate(row[COUNTS]) if count})
        return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "no objects"

    def outlines(self, row: np.ndarray) -> list[list[float]]:
        return row[OUTLINES].reshape(DRAWN, 4)[row[SCORES][:DRAWN] >= SHOWN].tolist()

    def _shown(self, rows: np.ndarray) -> np.ndarray:
        """(2, images): how many are right, and how many wrong."""
        verdicts, shown = rows[:, VERDICTS] % 3, rows[:, SCORES] >= SHOWN
        return np.stack([(shown & (verdicts == verdict)).sum(1) for verdict in (RIGHT, WRONG)])


def _digits(verdicts: np.ndarray) -> np.ndarray:
    return verdicts.astype(int)[:, None] // DIGITS % 3


def _verdicts(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(boxes, thresholds). The surest box goes first, and takes the free object that it overlaps most."""
    ours, theirs = found[:, None, CORNERS].astype(np.float64), truth[None, :, CORNERS].astype(np.float64)
    sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
    shared, crowds = sides.clip(0).prod(2), truth[:, KIND] == CROWD
    own, other = ((each[..., 2:] - each[..., :2]).prod(2) for each in (ours, theirs))
    overlaps = shared / np.where(crowds, own, own + other - shared).clip(1e-30)
    overlaps *= found[:, None, CLASS] == truth[:, CLASS]
    verdicts, counted = np.full((len(found), len(THRESHOLDS)), WRONG), truth[:, KIND] == COUNTED
    free, every = np.ones((len(THRESHOLDS), len(truth)), bool), np.arange(len(THRESHOLDS))
    for box in np.flatnonzero((overlaps >= THRESHOLDS[0]).any(1)):
        offers = (free & (overlaps[box] >= THRESHOLDS[:, None])) * (overlaps[box] + counted)
        best = offers.argmax(1)
        matched = offers[every, best] > 0
        verdicts[box] = matched * np.where(counted[best], RIGHT, UNJUDGED)
        free[every, best] &= ~matched | crowds[best]
    return verdicts


def _average_precision(verdicts: np.ndarray, objects: float) -> tuple[float, np.ndarray]:
    """Over the thresholds, for one class's boxes from the surest down; and what each box adds to it.

    The shares are derivatives of the sum of the precisions at the right boxes.
    """
    right, judged = verdicts == RIGHT, verdicts != UNJUDGED
    hits, ranks = right.cumsum(0), judged.cumsum(0).clip(1)
    precisions = hits / ranks
    envelope = np.vstack([np.maximum.accumulate(precisions[::-1])[::-1], np.zeros(right.shape[1])])
    levels = [envelope[np.searchsorted(hits[:, at] / objects, RECALLS), at] for at in range(right.shape[1])]

    def from_here_on(values: np.ndarray) -> np.ndarray:
        return (right * values / ranks)[::-1].cumsum(0)[::-1]

    shares = right * (precisions + from_here_on(np.ones_like(precisions))) - judged * from_here_on(precisions)
    return float(np.mean(levels)), shares.mean(1)
