"""The one judge of whether a model may be chosen: for the search, `export` and the report alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from edgesel.core.breakdown import Breakdown
from edgesel.core.errors import InputError
from edgesel.runs.records import ORIGINAL, Entry

DEFAULT_DROP = 1.0
CLASS_FACTOR = 5  # a class's limit over the total's, unless it is given
ROUNDING = 1e-6
FAR_BEYOND_NOISE = 1.5  # times the half-width of the 95% interval: three standard errors
DETECTOR_GAIN = 2.0  # points; its recovery is more training on the labels, which most detectors can use
FEWEST, MOST = 20, 300  # val images that a class needs


@dataclass(frozen=True)
class Loss:
    """One thing that is held to a limit."""

    what: str
    measured: float
    cautious: float
    limit: float


@dataclass(frozen=True)
class Constraint:
    max_drop: float  # infinite where there is only a limit on latency
    given_class_drop: float | None = None
    crop: bool = False
    max_latency: float | None = None
    gain: float = 0.0  # over the original, which later models must keep
    usual_gain: float = 0.0  # that recovery brings with no fault in the data

    @property
    def max_class_drop(self) -> float:
        return CLASS_FACTOR * self.max_drop if self.given_class_drop is None else self.given_class_drop

    @property
    def finite(self) -> Self:
        """Without a limit on accuracy, losses are still compared as they would be by default."""
        return replace(self, max_drop=DEFAULT_DROP) if math.isinf(self.max_drop) else self

    @property
    def enough_images(self) -> int:
        """The rule of three: if none of this many is lost, the class is within its limit at 95%."""
        return min(max(math.ceil(300 / max(self.finite.max_class_drop, 1)), FEWEST), MOST)

    def keeping_gains(self, entries: Iterable[Entry]) -> Self:
        """Such a gain comes from a fault in the data or the preprocessing, and may not hold on new images."""
        gains = [-_cautious(entry) - self.usual_gain for entry in entries if self.gained_suspiciously(entry)]
        return replace(self, gain=max([0.0, *gains]))

    def gained_suspiciously(self, entry: Entry) -> bool:
        low, high = entry.val_drop_interval or (0, 0)
        beyond = -(entry.val_drop or 0) - self.usual_gain
        return beyond > max(FAR_BEYOND_NOISE * (high - low) / 2, self.finite.max_drop / 2)

    def losses(self, measured: float, cautious: float, breakdown: Breakdown | None) -> list[Loss]:
        found, parts = [Loss("the total", measured, cautious, self.max_drop)], breakdown or Breakdown()
        if parts.class_mean_drop is not None and parts.cautious_class_mean_drop is not None:
            limit = max(self.max_drop, self.max_class_drop / CLASS_FACTOR)
            found.append(
                Loss("the mean over classes", parts.class_mean_drop, parts.cautious_class_mean_drop, limit)
            )
        if part := parts.riskiest_class:
            found.append(Loss(part.name, part.drop, part.cautious_drop, self.max_class_drop))
        if part := parts.worst_output:
            found.append(Loss(f"the output {part.name}", part.drop, part.cautious_drop, self.max_drop))
        return found

    def drop_of(self, entry: Entry) -> float:
        """The worst of a model's losses in points of the total: it passes if this is within `max_drop`."""
        losses = self.finite.losses(entry.val_drop or 0, _cautious(entry) + self.gain, entry.val_breakdown)
        return max(map(self.finite._in_points, losses))

    def _in_points(self, loss: Loss) -> float:
        scale = self.max_drop / loss.limit if loss.limit and self.max_drop else 1
        return self.max_drop + scale * (loss.cautious - loss.limit)

    def fast_enough(self, entry: Entry) -> bool:
        return self.max_latency is None or (entry.best_known_ms or math.inf) <= self.max_latency

    def objection(self, entry: Entry) -> str | None:
        """Latency is judged apart, since a slower model still belongs on the front."""
        if entry.id == ORIGINAL:
            return None
        if entry.wrong_on_target:
            return "wrong on the target"
        if entry.window and not self.crop:
            return "ignores the margins"
        if entry.val_drop is None:
            return "not scored"
        losses = self.losses(entry.val_drop, _cautious(entry), entry.val_breakdown)
        over = [loss for loss in losses if loss.cautious > loss.limit + ROUNDING]
        if not over:
            return (
                "spends a doubtful gain"
                if losses[0].cautious + self.gain > self.max_drop + ROUNDING
                else None
            )
        loss = max(
            over,
            key=lambda loss: (loss is losses[0] and loss.measured > loss.limit, self.finite._in_points(loss)),
        )
        fault = "over the limit" if loss.measured > loss.limit else "too close to trust"
        return fault if loss is losses[0] else f"{fault} for {loss.what}"

    def allows(self, entry: Entry) -> bool:
        return self.objection(entry) is None


def _cautious(entry: Entry) -> float:
    """A pruned model is the best of many tries on one val set, so it must also pass with an allowance."""
    lucky = entry.network != ORIGINAL and entry.cautious_drop is not None
    return max(entry.val_drop or 0, entry.cautious_drop or 0 if lucky else -math.inf)


def check_points(option: str, points: object) -> None:
    if points is not None and not (isinstance(points, int | float) and 0 <= points <= 100):
        raise InputError(f"{option} {points} is out of range. Give points of accuracy, from 0 to 100.")
