"""Scores in percent, and how sure we can be of the difference between two of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgesel.core.errors import InputError, gist

Outputs = Sequence[np.ndarray]
RESAMPLES = 400
LUCK = 1.3  # standard errors: the best of 30 models whose errors differ by half of one, sqrt(2 ln 30) / 2
LEAST_SMOOTHING = 1e-9
SMOOTHING = 0.06  # of the median margin


@dataclass(frozen=True)
class Score:
    value: float
    rows: np.ndarray  # what each example contributed, so that two models can be compared in pairs


@dataclass(frozen=True)
class Drop:
    """Points lost against the original on the same examples."""

    measured: float
    error: float  # the standard error of `measured`
    cautious: float  # what to expect on new examples, allowing for having picked the best of many

    @property
    def interval(self) -> tuple[float, float]:
        return self.measured - 1.96 * self.error, self.measured + 1.96 * self.error


class Measure(ABC):
    name: str
    needs_original = False  # whether its targets are the original's outputs

    @abstractmethod
    def rows(self, outputs: Outputs, targets: Any) -> np.ndarray: ...

    def total(self, rows: np.ndarray) -> float:
        return 100 * float(rows.mean())

    def smoothed(self, rows: np.ndarray) -> np.ndarray:
        """Rows with the same expected total and less noise, where the measure has such a thing."""
        return rows

    def score(self, batches: Iterable[tuple[Outputs, Any]]) -> Score:
        rows = np.concatenate([self.rows(outputs, targets) for outputs, targets in batches])
        return Score(self.total(rows), rows)

    def drop(self, original: Score, other: Score) -> Drop:
        steady = self.smoothed(original.rows), self.smoothed(other.rows)
        expected = self.total(steady[0]) - self.total(steady[1])
        error = self._error(original.rows, other.rows)
        return Drop(original.value - other.value, error, expected + LUCK * self._error(*steady))

    def _error(self, first: np.ndarray, second: np.ndarray) -> float:
        draws = np.random.default_rng(0)
        picks = (draws.integers(len(first), size=len(first)) for _ in range(RESAMPLES))
        return float(np.std([self.total(first[pick]) - self.total(second[pick]) for pick in picks]))


class OfClasses(Measure):
    _even: float | None = None  # where a single score changes class: 0 for a logit, 0.5 after a sigmoid

    def scores(self, output: np.ndarray) -> np.ndarray:
        if self._even is None:  # settled once, on the original's first batch
            self._even = 0.5 if output.min() >= 0 and output.max() <= 1 else 0.0
        return class_scores(output, self._even)


class Accuracy(OfClasses):
    """Rows are (credit, margin of the true class, predicted class)."""

    name = "accuracy"

    def rows(self, outputs: Outputs, targets: Any) -> np.ndarray:
        logits = self.scores(outputs[0])
        examples, predicted = np.arange(len(logits)), logits.argmax(1)
        own = logits[examples, targets]
        logits[examples, targets] = -np.inf
        margin = np.nan_to_num(own - logits.max(1), nan=-1e9)
        return np.stack([predicted == targets, margin, predicted], 1).astype(np.float32)

    def total(self, rows: np.ndarray) -> float:
        return 100 * float(rows[:, 0].mean(dtype=np.float64))

    def drop(self, original: Score, other: Score) -> Drop:
        # Agresti and Min's half an image each way, or no changed image would mean no uncertainty.
        drop = super().drop(original, other)
        return replace(drop, error=math.hypot(drop.error, 100 / len(other.rows)))

    def smoothed(self, rows: np.ndarray) -> np.ndarray:
        # An example on the boundary is a coin toss, so it earns half a credit whichever way it fell.
        width = SMOOTHING * np.median(np.abs(rows[:, 1])) + LEAST_SMOOTHING
        return 0.5 + 0.5 * np.tanh(rows[:, 1:2] / (2 * width))


class ClassAgreement(Accuracy):
    name = "agreement with the original"
    needs_original = True

    def rows(self, outputs: Outputs, targets: Any) -> np.ndarray:
        return super().rows(outputs, self.scores(targets[0]).argmax(1))

    def smoothed(self, rows: np.ndarray) -> np.ndarray:
        return rows  # the original is right by definition, however near the boundary


class OutputAgreement(Measure):
    """The share of the original's variation that is reproduced, averaged over the outputs' channels."""

    name = "agreement with the original"
    needs_original = True

    def __init__(self, spreads: Outputs) -> None:
        self.spreads = spreads

    def rows(self, outputs: Outputs, targets: Any) -> np.ndarray:
        errors = [
            (((ours.astype(np.float32) - theirs) / spread) ** 2).reshape(len(ours), -1).mean(1)
            for ours, theirs, spread in zip(outputs, targets, self.spreads, strict=True)
        ]
        return 1 - np.mean(errors, 0)


class MeanIoU(OfClasses):
    """Rows are each class's (intersection, union) in pixels. Negative labels are ignored."""

    name = "mIoU"

    def __init__(self, classes: int) -> None:
        self.classes = max(classes, 2)

    def rows(self, outputs: Outputs, targets: Any) -> np.ndarray:
        predicted = self.scores(outputs[0]).argmax(1)
        if predicted.shape != targets.shape:
            predicted = resample(predicted, targets.shape[1:])
        rows = []
        for guess, truth in zip(predicted, targets, strict=True):
            pairs = (truth.astype(np.int64) * self.classes + guess)[truth >= 0]
            table = np.bincount(pairs, minlength=self.classes**2).reshape(self.classes, -1)
            rows.append([table.diagonal(), table.sum(0) + table.sum(1) - table.diagonal()])
        return np.array(rows, np.float64)

    def total(self, rows: np.ndarray) -> float:
        intersection, union = rows.sum(0)
        return 100 * float(np.mean(intersection[union > 0] / union[union > 0])) if union.any() else 0.0


class OwnMetric(Measure):
    """A user's `metric(outputs, targets)`. It sees the whole split, so its noise is unknown."""

    def __init__(self, metric: Callable[[Any, Any], float], arrange: Callable[[Outputs], Any]) -> None:
        self.metric, self.arrange = metric, arrange
        self.name = getattr(metric, "__name__", "metric")

    def rows(self, outputs: Outputs, targets: Any) -> np.ndarray:
        try:
            value = float(self.metric(self.arrange(outputs), targets))
        except Exception as error:
            raise InputError(
                f"The metric failed ({gist(error)}). It is called as metric(outputs, targets) "
                "and must return one number, in percent, where higher is better."
            ) from error
        return np.array([value / 100 if math.isfinite(value) else -1e9])

    def score(self, batches: Iterable[tuple[Outputs, Any]]) -> Score:
        outputs, parts = zip(*batches, strict=True)
        listed = isinstance(parts[0], list)
        targets = [target for part in parts for target in part] if listed else np.concatenate(parts)
        return super().score([([np.concatenate(pieces) for pieces in zip(*outputs, strict=True)], targets)])


def class_scores(output: np.ndarray, even: float = 0.0) -> np.ndarray:
    """A copy with one score per class on axis 1; a single score stands for two classes."""
    output = output.astype(np.float32)
    if output.size == len(output) * (output.shape[1] if output.ndim > 1 else 1):
        output = output.reshape(len(output), -1)
    return np.concatenate([np.full_like(output, even), output], 1) if output.shape[1] == 1 else output


def resample(masks: np.ndarray, size: Sequence[int]) -> np.ndarray:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(masks.shape[1:], size, strict=True)
    )
    return masks[:, rows[:, None], columns]


def measure_for(kind: str, classes: int) -> Measure:
    """The measure for labelled data of this kind."""
    return MeanIoU(classes) if kind == "masks" else Accuracy()
