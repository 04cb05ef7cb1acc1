"""Outputs of unknown meaning, held to the original's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from edgesel.measures.measure import Measure
from edgesel.measures.regression import FAR

QUIETEST = 0.1  # of a typical channel's deviation
MOST_COLUMNS = 1024  # wider outputs are scored in runs of neighbouring channels, to keep the rows small


@dataclass
class OutputAgreement(Measure):
    """The share of the original's variation between images that is reproduced, averaged over channels.

    Per channel, because a detector's boxes are in pixels and its scores below 1. Rows are the terms.
    """

    agreement: bool = True
    centre: np.ndarray | float = 0.0  # the original's mean output
    floor: float = 0.0  # or a silent channel would turn its first firing into endless disagreement
    title, part = "agreement", "channel"

    @classmethod
    def fitted(cls, sample: np.ndarray) -> Self:
        sample = sample.astype(np.float32)
        deviations = np.sqrt(by_channel(sample.var(0, keepdims=True)))
        typical = max(np.quantile(deviations, 0.25), QUIETEST * deviations.mean())
        # An output that never varies is still allowed its rounding errors.
        floor = max(QUIETEST * typical, 1e-3 * np.abs(sample).mean() * (typical == 0), 1e-8)
        return cls(centre=sample.mean(0), floor=float(floor))

    def rows(self, output: np.ndarray, targets: Any) -> np.ndarray:
        if output.dtype.kind != "f":  # indices, whose distance means nothing
            same = (output == targets).reshape(len(output), -1).mean(1, keepdims=True)
            return np.stack([same, np.ones_like(same)], 1)
        variation = by_channel((targets - self.centre) ** 2) + self.floor**2
        errors = np.nan_to_num(by_channel((output - targets) ** 2), nan=FAR, posinf=FAR)
        terms = np.stack([variation - errors, variation], 1)
        return np.add.reduceat(terms, range(0, terms.shape[2], -(-terms.shape[2] // MOST_COLUMNS)), 2)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def contents(self, targets: np.ndarray) -> np.ndarray:
        return by_channel(targets.astype(np.float32))

    def spreads(self, sample: np.ndarray) -> np.ndarray:
        """Each channel's deviation, shaped to divide the output by."""
        variance = sample.astype(np.float32).var(0, keepdims=True)
        return np.sqrt(variance.mean(_other_axes(variance), keepdims=True)).clip(self.floor)


def _other_axes(output: np.ndarray) -> tuple[int, ...]:
    """Those that are neither the batch nor the channels. A table of boxes has its channels last."""
    channels = 2 if output.ndim == 3 and output.shape[2] < output.shape[1] else 1
    return tuple(axis for axis in range(1, output.ndim) if axis != channels)


def by_channel(values: np.ndarray) -> np.ndarray:
    return values.mean(_other_axes(values)).reshape(len(values), -1)
