"""From every class's figures to the few that are held to the limit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgesel.core.breakdown import Breakdown, Part
from edgesel.measures.measure import Measure, class_name
from edgesel.measures.per_class import ClassDrops

Pair = tuple[np.ndarray, np.ndarray]  # the original's rows, and a candidate's


@dataclass(frozen=True)
class Pooled:
    """A split's rows together with further ones, for the classes that have too few."""

    before: np.ndarray
    after: np.ndarray
    weights: np.ndarray  # the views of one image share a weight of 1
    from_train: np.ndarray

    def by_class(self, measure: Measure, among: np.ndarray | bool = True) -> list[ClassDrops]:
        some = (self.weights > 0) & among
        return measure.by_class(self.before[some], self.after[some], self.weights[some])


def summarise(
    measure: Measure, names: Sequence[str] | None, rows: Pair, more: Pooled | None = None
) -> Breakdown:
    alone = measure.by_class(*rows)
    if not len(alone[0].labels) or (measure.part in ("target", "channel") and len(alone[0].labels) == 1):
        return Breakdown()

    def part(drops: ClassDrops, cautious: np.ndarray, order: np.ndarray) -> Part:
        at = np.lexsort([cautious, order])[-1]
        return Part(
            name=class_name(names, int(drops.labels[at]), measure.part),
            measure=drops.measure,
            images=round(drops.images[at]),
            before=drops.before[at],
            after=drops.after[at],
            drop=drops.drop[at],
            cautious_drop=cautious[at],
        )

    pooled = _pooled(measure, alone, more) if more else alone
    judged = [(each, each.drop - each.noise) for each in alone]
    judged += [(each, np.maximum(each.smoothed, each.feared) - each.noise) for each in pooled]
    risks = [part(each, cautious, cautious) for each, cautious in judged]
    worst = [part(each, cautious, each.drop) for each, cautious in judged[: len(alone)]]
    mean = float(alone[0].drop.mean())
    return Breakdown(
        worst_class=max(worst, key=lambda each: each.drop),
        riskiest_class=max(risks, key=lambda each: each.cautious_drop),
        companion=measure.companion(*rows),
        class_mean_drop=mean,
        cautious_class_mean_drop=max(mean, float(alone[0].smoothed.mean())),
    )


def _pooled(measure: Measure, alone: list[ClassDrops], more: Pooled) -> list[ClassDrops]:
    """The original may know its train images by heart. Losing that advantage is no loss on new images."""
    pooled = more.by_class(measure)
    if not more.from_train.any():
        return pooled
    val, train = alone[0], more.by_class(measure, more.from_train)[0]
    _, in_val, in_train = np.intersect1d(val.labels, train.labels, return_indices=True)
    if not len(in_val):
        return pooled
    weights = np.minimum(val.images[in_val], train.images[in_train])
    usual, known = (np.average(x, weights=weights) for x in (val.before[in_val], train.before[in_train]))
    advantage = max(0.0, known - usual - np.sqrt(max(0, usual * (100 - usual)) / weights.sum()))

    def forgiving(drops: ClassDrops) -> ClassDrops:
        added = dict(zip(train.labels.tolist(), train.images.tolist(), strict=True))
        shares = np.array([added.get(label, 0) for label in drops.labels.tolist()]) / drops.images
        return replace(drops, noise=drops.noise + advantage * shares)

    return [forgiving(each) for each in pooled]
