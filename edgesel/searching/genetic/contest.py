"""KLDS against saliency, by measurement: the predicted harm is saliency's own criterion, and favours it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesel.ranking.orders import Criterion
from edgesel.recovery.teacher import images_to_judge
from edgesel.searching.genetic.genome import Genome
from edgesel.searching.rewrites.widths import Widths

MOST_SURPRISE = 0.3  # one contest is a few hundred images


@dataclass(frozen=True)
class Contest:
    winner: np.ndarray
    surprise: float  # the logarithm of KLDS's measured over its predicted harm, against saliency's


def contested(genome: Genome, row: np.ndarray) -> Contest | None:
    """The same widths twice: without KLDS, and with it where it is predicted to do best."""
    context, sensitivity = genome.context, genome.context.sensitivity
    at, widths = next((at, each) for at, each in enumerate(genome.rewrites) if isinstance(each, Widths))
    place, rows = genome.places[at], np.tile(row, (2, 1))
    if len(context.criteria) < 2 or (pair := widths.contestants(row[place], "klds")) is None:
        return None
    rows[:, place] = pair
    plans = [genome.plan(each).having(size=sensitivity.plan.size) for each in rows]
    children = [sensitivity.parent.refitted(context.space, plan) for plan in plans]
    measured = sensitivity.teacher.distances(sensitivity.network, children, images_to_judge(children[0]))
    ratios = np.log((np.array(measured) + 1e-12) / (genome.harms(rows)[:, at] + 1e-12))
    surprise = np.nan_to_num(ratios[1] - ratios[0] + np.log(context.criteria["klds"]))
    return Contest(rows[np.argmin(measured)], float(np.clip(surprise, -MOST_SURPRISE, MOST_SURPRISE)))


def criterion_biases(criteria: Sequence[Criterion], surprises: Sequence[float]) -> dict[Criterion, float]:
    bias = float(np.exp(np.mean([0, *surprises])))
    return {criterion: bias if criterion == "klds" else 1.0 for criterion in criteria}
