"""What every measure offers: a row for each image, and from two models' rows a paired comparison."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from edgesel.core.breakdown import Part
from edgesel.measures.per_class import LUCK, ClassDrops, Z, ratio_drops
from edgesel.measures.ratios import mean_ratio, paired_error, ratios

AGREEMENT = "agreement with the original"


@dataclass(frozen=True)
class Drop:
    """Points lost against the original on the same examples."""

    measured: float
    error: float  # the standard error of `measured`
    cautious: float  # what to expect on new examples, allowing for having picked the best of many

    @property
    def interval(self) -> tuple[float, float]:
        return self.measured - Z * self.error, self.measured + Z * self.error


@dataclass
class Measure(ABC):
    """Of one output. Rows hold all that is needed later, so a report can be made from them alone."""

    agreement: bool = False  # whether the original's answers stand in for labels
    threshold: float | None = None  # 0 for logits and 0.5 for probabilities; else the first batch decides

    title: ClassVar[str]
    part: ClassVar[str] = "class"  # what its columns are called
    discrete: ClassVar[bool] = False  # whether it counts right and wrong answers

    @property
    def name(self) -> str:
        return AGREEMENT if self.agreement else self.title

    @abstractmethod
    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray: ...

    @abstractmethod
    def terms(self, rows: np.ndarray) -> np.ndarray:
        """The score is the mean of these ratios."""

    def smoothed(self, rows: np.ndarray) -> np.ndarray:
        """Terms with the same expected score and less noise, where the measure has such a thing."""
        return self.terms(rows)

    def decided(self, output: np.ndarray) -> np.ndarray:
        """The targets that this output would match perfectly."""
        return output

    def contents(self, targets: np.ndarray) -> np.ndarray:
        """What each image shows: its class, a flag for each class, or a few numbers."""
        return targets

    def chance(self, rows: np.ndarray) -> float:
        """The mean over classes of a model that guesses."""
        return 0.0

    def total(self, rows: np.ndarray) -> float:
        return mean_ratio(self.terms(rows))

    def drop(self, before: np.ndarray, after: np.ndarray) -> Drop:
        plain = self.terms(before), self.terms(after)
        # Under agreement the original is right by definition, however near the boundary.
        steady = plain if self.agreement else (self.smoothed(before), self.smoothed(after))
        # Agresti and Min's half an image each way, or no changed image would mean no uncertainty.
        error = math.hypot(paired_error(*plain), self.discrete * 100 / len(after))
        expected = mean_ratio(steady[0]) - mean_ratio(steady[1])
        return Drop(
            mean_ratio(plain[0]) - mean_ratio(plain[1]), error, expected + LUCK * paired_error(*steady)
        )

    def by_class(
        self, before: np.ndarray, after: np.ndarray, weights: np.ndarray | None = None
    ) -> list[ClassDrops]:
        """The first gives the mean over classes."""
        terms = self.terms(before), self.terms(after)
        return [ratio_drops("agreement" if self.agreement else self.title, *terms, weights)]

    def companion(self, before: np.ndarray, after: np.ndarray) -> Part | None:
        """A second total that the field reports. It is held to no limit."""
        return None

    def image_scores(self, rows: np.ndarray) -> np.ndarray:
        terms = self.terms(rows)
        usual = terms[:, 1].mean(0, dtype=np.float64)
        return 100 - 100 * ((terms[:, 1] - terms[:, 0]) / usual.clip(1e-30))[:, ratios(terms)[1]].mean(1)

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """A flag for each image whose prediction changed."""
        return np.abs(self.image_scores(after) - self.image_scores(before)) >= 0.05

    def predictions(self, rows: np.ndarray, places: Sequence[int], names: Sequence[str]) -> list[str]:
        """For the captions of these images."""
        return [f"{score:.1f}" for score in self.image_scores(rows)[list(places)]]

    def label(self, row: np.ndarray, names: Sequence[str]) -> str | None:
        return None

    def outlines(self, row: np.ndarray) -> list[list[float]]:
        """The corners of the boxes to draw on its image."""
        return []

    def logits(self, output: np.ndarray) -> np.ndarray:
        """A float32 copy in which a lone score changes class at 0."""
        if self.threshold is None:
            self.threshold = threshold_of(output)
        scores = output.astype(np.float32)
        if not self.threshold:
            return scores
        scores = scores.clip(0, 1)
        return np.log(scores + 1e-30) - np.log(1 - scores + 1e-7)


def threshold_of(sample: np.ndarray) -> float:
    return 0.5 if sample.min() >= 0 and sample.max() <= 1 else 0.0


def class_name(names: Sequence[str] | None, label: int, part: str = "class") -> str:
    name = names[label] if names and label < len(names) else str(label)
    return f"{part} {name}" if name.isdecimal() else name
