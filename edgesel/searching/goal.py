"""What the user asked of a search, besides the limits in its `Constraint`."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgesel.graph.plan import Precision
from edgesel.ranking.orders import Criterion
from edgesel.runs.records import Objective


@dataclass(frozen=True)
class Goal:
    minimize: Objective
    precisions: Sequence[Precision]
    criteria: Sequence[Criterion]
    budget: float
    began: float
    seed: int
