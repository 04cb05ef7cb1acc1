"""What every kind of cut provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgesel.candidates.sensitivity import Sensitivity
from edgesel.graph.plan import Plan, Precision
from edgesel.graph.space import Shape, Size, Space
from edgesel.ranking.orders import Criterion


@dataclass(frozen=True)
class Context:
    """One parent, and what may be done to it."""

    space: Space
    sensitivity: Sensitivity
    parent: Shape
    width_step: int
    sizes: Sequence[Size]
    size_harm: float  # for each unit of shrinkage
    precisions: dict[Precision, float]  # the original's loss at each
    criteria: dict[Criterion, float]  # each one's measured harm over its predicted harm


@dataclass(frozen=True)
class Shapes:
    """A population as the latency model reads it: a row for each member."""

    widths: np.ndarray
    dropped: np.ndarray  # a flag for each of the space's parts
    ranks: np.ndarray  # for each layer, or 0
    sizes: np.ndarray  # places in the space's ladder
    precisions: np.ndarray  # places among the context's precisions


class Rewrite(ABC):
    """Its genes count from the original, so that they keep their meaning when the parent changes."""

    weight: ClassVar[float] = 1.0  # the share of its harm that recovery is expected to leave
    retrained_weight: ClassVar[float] = 1.0  # the same, for a network that learns afresh
    has_rival: ClassVar[bool] = False  # whether trials test that share

    lower: np.ndarray
    upper: np.ndarray
    starts: np.ndarray  # rows of genes that greedy cuts begin from; the first changes least
    gradual = 0  # how many of the first genes greedy cuts may raise

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        """What it saves. `genes` has a row for each member."""

    @abstractmethod
    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        """The loss that it adds to the parent's, before recovery. `shapes` has every rewrite's changes."""

    @abstractmethod
    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        """`genes` are one member's."""
