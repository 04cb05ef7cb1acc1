"""Cutting a child from its parent, and repairing it without training."""

import math
from dataclasses import dataclass, field

import numpy as np

from edgesel.graph.batch_norm import Moments
from edgesel.graph.channels import Channels
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.space import Space
from edgesel.graph.statistics import Statistics
from edgesel.recovery.repair import least_squares, output_moments, renormalised
from edgesel.recovery.teacher import TeacherCache
from edgesel.training.devices import fitting, with_smaller_batches

MOMENT_VALUES = 5_000_000  # of input, in the one batch that channel means and variances come from
FEWEST, MOST = 16, 768
CLEARLY_LESS = 0.8


@dataclass
class Parent:
    """Holds no data and no original, so that it can be sent to a worker that has them."""

    network: Network
    plan: Plan
    statistics: Statistics
    _moments: Moments = field(default_factory=dict)

    @property
    def few(self) -> int:
        values = math.prod(self.network.graph.inputs[0].shape)
        return fitting(min(max(MOMENT_VALUES // values, FEWEST), MOST))

    def _masks(self, space: Space, plan: Plan) -> tuple[Channels, np.ndarray, np.ndarray]:
        channels = space.at(self.plan.size)
        return channels, channels.mask(self.plan), channels.mask(plan)

    def refitted(self, space: Space, plan: Plan) -> Network:
        weights = least_squares(self.network, *self._masks(space, plan), self.statistics)
        return space.build(plan, weights, self.plan)

    def repaired(self, space: Space, teacher: TeacherCache, plan: Plan) -> Network:
        """Matching the moments after the refit helps a deep cut and harms a light one, so both are tried."""
        network = self.refitted(space, plan)

        def matched() -> Network:
            places = np.arange(min(self.few, len(teacher.pool)))
            before, after = (teacher.inputs(places, n.card.preprocessing) for n in (self.network, network))
            self._moments = self._moments or output_moments(self.network, before)
            return renormalised(network, *self._masks(space, plan), self._moments, after)

        other = with_smaller_batches(matched)
        parent = self.network
        if teacher.task.name == "boxes" and plan.size != self.plan.size:  # its cells must be theirs
            parent = space.build(self.plan.having(size=plan.size), parent.weights, self.plan)
        count = self.few if network.has_dense_output else 2 * self.few
        plain, rescaled = teacher.distances(parent, [network, other], count)
        return other if rescaled < CLEARLY_LESS * plain else network
