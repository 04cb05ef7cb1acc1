"""Each class's score before and after, and how much of its drop chance would explain."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrik

from edgesel.measures.ratios import influences, ratios

Z = 1.96
LUCK = 1.3  # standard errors: the best of 30 models whose errors differ by half of one, sqrt(2 ln 30) / 2
SMOOTHING, LEAST_SMOOTHING = 0.06, 1e-9  # of the median margin
BANDWIDTH = 0.875  # Azzalini's 1.587 for estimating a distribution function, as a logistic's scale
FALSE_ALARMS = 0.1  # the share of sound models in which chance alone fails some class


@dataclass(frozen=True)
class ClassDrops:
    """Arrays with a place for each class that occurs."""

    measure: str
    labels: np.ndarray
    images: np.ndarray
    before: np.ndarray
    after: np.ndarray
    smoothed: np.ndarray  # the drop, with less noise
    feared: np.ndarray  # the drop that new images may show
    noise: np.ndarray  # what chance adds to the unluckiest of this many classes
    interval: np.ndarray  # (2, classes): 95%, for the drop

    @property
    def drop(self) -> np.ndarray:
        return self.before - self.after


def credit(margins: np.ndarray, least_width: np.ndarray | float = 0.0) -> np.ndarray:
    """An example on the boundary is a coin toss, so it earns half a credit whichever way it fell."""
    width = np.maximum(SMOOTHING * np.median(np.abs(margins)) + LEAST_SMOOTHING, least_width)
    return 0.5 + 0.5 * np.tanh(margins / (2 * width))


def recall_drops(
    measure: str, classes: np.ndarray, right: np.ndarray, margins: np.ndarray, weights: np.ndarray | None
) -> ClassDrops:
    """For examples of these `classes`. `right` and `margins` are (2, examples): before, then after."""
    labels, places = np.unique(classes, return_inverse=True)
    weights = np.ones(len(classes)) if weights is None else weights
    images = np.rint(np.bincount(places, weights)).clip(1).astype(int)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(places, values * weights) / np.bincount(places, weights)

    def deviation(values: np.ndarray) -> np.ndarray:
        return np.sqrt(mean((values - mean(values)[places]) ** 2))

    # A dozen images that are all right, but narrowly, say that the next dozen will not be.
    widths = [(BANDWIDTH * deviation(each) / np.cbrt(images))[places] for each in margins]
    narrowed = credit(margins[0], widths[0]) - credit(margins[1], widths[1])
    feared = mean(narrowed) + LUCK * deviation(narrowed) / np.sqrt(images)

    before, lost, gained = mean(right[0]), mean(right[0] & ~right[1]), mean(right[1] & ~right[0])
    # A class's own losses cannot be its noise, or any harm would excuse itself.
    elsewhere = (lost @ images - lost * images) / np.maximum(images.sum() - images, 1)
    rate = np.max([elsewhere, gained, before * (1 - before) / 3], 0).clip(1e-9, 0.5)
    unlucky = np.ceil(np.nan_to_num(bdtrik(1 - FALSE_ALARMS / len(labels), images, rate)) - 1e-6)

    # Agresti and Min's interval, which keeps some width where no image changed.
    net, count = (lost - gained) * images, images + 2
    error = Z * np.sqrt((lost + gained) * images + 1 - net**2 / count)
    figures = (
        before,
        mean(right[1]),
        mean(credit(margins[0]) - credit(margins[1])),
        feared,
        (unlucky / images - rate).clip(0),
        (np.stack([net - error, net + error]) / count).clip(-1, 1),
    )
    return ClassDrops(measure, labels, images, *(100 * figure for figure in figures))


def ratio_drops(
    measure: str, before: np.ndarray, after: np.ndarray, weights: np.ndarray | None
) -> ClassDrops:
    """From the two models' terms."""
    weights = np.ones(len(before)) if weights is None else weights
    images = np.rint(weights @ (before[:, 1] + after[:, 1] > 0)).clip(1).astype(int)
    before, after = (terms * weights[:, None, None] for terms in (before, after))
    labels = np.flatnonzero(ratios(before)[1])
    was, now = (ratios(terms)[0][labels] for terms in (before, after))
    drop, error = was - now, np.sqrt((1 / weights) @ (influences(before) - influences(after)) ** 2)[labels]
    noise = error * math.sqrt(2 * math.log(max(1, len(labels))))
    interval = np.stack([drop - Z * error, drop + Z * error])
    return ClassDrops(measure, labels, images[labels], was, now, drop, drop, noise, interval)
