"""Scores that are ratios of sums over images, and the paired error of their difference.

`terms` are (images, 2, columns): what each image adds to each column's numerator and denominator.
"""

import numpy as np


def ratios(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's score in percent, and whether anything counted towards it."""
    above, below = terms.sum(0, dtype=np.float64)
    return 100 * above / np.where(below > 0, below, np.inf), below > 0


def mean_ratio(terms: np.ndarray) -> float:
    scores, counted = ratios(terms)
    return float(scores[counted].mean()) if counted.any() else 0.0


def influences(terms: np.ndarray) -> np.ndarray:
    """(images, columns): how far each image moves each score, which is the delta method's first step."""
    below = terms[:, 1].sum(0, dtype=np.float64)
    return (100 * terms[:, 0] - ratios(terms)[0] * terms[:, 1]) / np.where(below > 0, below, np.inf)


def paired_error(first: np.ndarray, second: np.ndarray) -> float:
    """The standard error of the difference between two mean ratios on the same images."""
    ours, theirs = (influences(terms).sum(1) / max(1, ratios(terms)[1].sum()) for terms in (first, second))
    return float(np.linalg.norm(ours - theirs))
