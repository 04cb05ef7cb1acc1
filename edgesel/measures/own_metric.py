"""A user's `metric(outputs, targets)`, which scores a whole split at once."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgesel.core.errors import InputError, gist
from edgesel.measures.measure import Drop
from edgesel.measures.per_class import LUCK

Outputs = Sequence[np.ndarray]
FEWEST_DRAWS, MOST_DRAWS, SECONDS = 6, 100, 0.2  # for each candidate
SHUFFLES = 3
RUINED = -1e11  # stands for a result that is not a number


class OwnMetric:
    def __init__(self, function: Callable[[Any, Any], float], arrange: Callable[[Outputs], Any]) -> None:
        self.function, self.arrange = function, arrange
        self.title = getattr(function, "__name__", "metric")
        self.sign, self.draws = 1, FEWEST_DRAWS
        self.studied, self.reads = False, set[int]()  # the outputs that it depends on
        self.range = (0.0, 0.0)  # on shuffled outputs, and on the original's

    @property
    def name(self) -> str:
        return self.title if self.sign > 0 else f"negated {self.title}"

    def __call__(self, outputs: Outputs, targets: Any) -> float:
        """Higher is better."""
        try:
            value = float(self.function(self.arrange([output.copy() for output in outputs]), targets))
        except Exception as error:
            raise InputError(
                f"The metric failed ({gist(error)}). It is called as metric(outputs, targets) "
                "and must return one number."
            ) from error
        return self.sign * value if math.isfinite(value) else RUINED

    def study(self, outputs: Outputs, targets: Any) -> None:
        """Giving each image another's outputs shows which way is better, and which outputs count."""
        if self.studied:
            return
        self.studied = True
        began, value, random = time.monotonic(), self(outputs, targets), np.random.default_rng(0)
        self.draws = int(np.clip(SECONDS / (time.monotonic() - began + 1e-9), FEWEST_DRAWS, MOST_DRAWS))
        if value == RUINED:
            raise InputError("The metric gives the original no number. Check it on the original's outputs.")
        orders = [random.permutation(len(outputs[0])) for _ in range(SHUFFLES)]

        def shuffled(which: set[int]) -> np.ndarray:
            mixed = ([y[order] if at in which else y for at, y in enumerate(outputs)] for order in orders)
            return np.array([self(each, targets) for each in mixed])

        ruined = shuffled(set(range(len(outputs))))
        self.reads = {
            at
            for at in range(len(outputs))
            if not np.allclose(ruined if len(outputs) == 1 else shuffled({at}), value, 1e-6, 0)
        }
        stated = getattr(self.function, "higher_is_better", None)
        higher = ruined.min() <= value or not self.reads if stated is None else stated
        self.sign = 1 if higher else -1
        self.range = self.sign * float(np.median(ruined)), self.sign * value

    def refuse_a_share(self, max_drop: float) -> None:
        worst, best = self.range
        if max(abs(worst), abs(best)) <= 1 and best - worst <= 4 * max_drop:
            raise InputError(
                f"The metric gives the original {abs(best):.3g} and shuffled outputs {abs(worst):.3g}, so "
                f"a ruined model would be near a --max-drop of {max_drop:g}, which is in the metric's units. "
                "Lower it, or multiply a share by 100."
            )

    def drop(self, before: Outputs, after: Outputs, targets: Any, score: float) -> Drop:
        """Each draw takes half of the images from either model, and so has half of the paired error.

        A bootstrap would repeat and reorder images, which a metric that looks them up may not expect.
        """
        values, measured = [], self(before, targets) - score
        for mask in np.random.default_rng(0).random((self.draws, len(before[0]))) < 0.5:
            pairs = zip(before, after, strict=True)
            values.append(
                self([np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs], targets)
            )
        # The draws also vary by how many images they take, which says nothing of the error.
        error = math.sqrt(max(0, 4 * np.var(values, ddof=1) - measured**2 / len(before[0])))
        return Drop(measured, error, measured + LUCK * error)
