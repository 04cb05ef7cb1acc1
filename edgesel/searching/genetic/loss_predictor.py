"""How much of each rewrite's harm is left after recovery, fitted to the trials so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from edgesel.searching.rewrites import REWRITES

PRIOR_STRENGTH = 0.25  # of one trial: a clear result can move a weight threefold, and a close one cannot
MARGIN = 0.3  # of the losses' range, so that the best trial's added loss is never zero


@dataclass(frozen=True)
class Trials:
    """Children of one parent that trained alike. Only their ratios say anything about the weights."""

    parent_loss: float
    harms: np.ndarray  # (children, rewrites), as predicted
    losses: np.ndarray  # as measured

    def residuals(self, weights: np.ndarray) -> np.ndarray:
        everyone = np.append(self.losses, self.parent_loss)
        added = self.losses - everyone.min() + MARGIN * np.ptp(everyone)
        errors = np.log((self.harms @ weights + 1e-12) / (added + 1e-12))
        return errors - errors.mean()


def fitted_weights(history: Sequence[Trials], retrained: bool) -> np.ndarray:
    prior = np.array([kind.retrained_weight if retrained else kind.weight for kind in REWRITES])

    def residuals(logs: np.ndarray) -> np.ndarray:
        # Older trials count less, because the cheapest kind of cut gets used up.
        fits = [0.6**age * trials.residuals(prior * np.exp(logs)) for age, trials in enumerate(history[::-1])]
        return np.nan_to_num(np.concatenate([PRIOR_STRENGTH * logs, *fits]))

    return prior * np.exp(least_squares(residuals, np.zeros(len(prior))).x)
