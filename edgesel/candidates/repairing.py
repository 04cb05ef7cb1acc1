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
from edgesel.recovery.low_rank import factorised
from edgesel.recovery.reconstruction import reconstructed
from edgesel.recovery.repair import least_squares, output_moments, renormalised, with_constant_gates
from edgesel.recovery.teacher import TeacherCache
from edgesel.training.devices import fitting, with_smaller_batches

MOMENT_VALUES = 5_000_000  # of input, in the one batch that channel means and variances come from
FEWEST, MOST, MOST_REFITTED = 16, 768, 256  # images
CLEARLY_LESS = 0.8
LIGHT_CUT = 0.7  # of the parameters


@dataclass
class Parent:
    """Holds no data and no original, so that it can be sent to a worker that has them."""

    network: Network
    plan: Plan
    statistics: Statistics
    _moments: Moments = field(default_factory=dict)

    def _masks(self, space: Space, plan: Plan) -> tuple[Channels, np.ndarray, np.ndarray]:
        channels = space.at(self.plan.size)
        return channels, channels.mask(self.plan), channels.mask(plan)

    def refitted(self, space: Space, plan: Plan) -> Network:
        weights = least_squares(self.network, *self._masks(space, plan), self.statistics)
        gates = [gate for gate in space.channels.gates if gate.name in plan.ungated]
        return space.build(
            plan, with_constant_gates(weights, self.network.graph, gates, self.statistics), self.plan
        )

    def repaired(self, space: Space, teacher: TeacherCache, plan: Plan) -> Network:
        simpler = {*plan.rectified} - {*self.plan.rectified} or {*plan.ungated} - {*self.plan.ungated}
        network = self.refitted(space, plan)
        if simpler:
            network = self._reconstructed(network, space, teacher, plan)
        elif network.size < LIGHT_CUT * self.network.size or plan.dropped != self.plan.dropped:
            network = self._rescaled_if_better(network, space, teacher, plan)
        return factorised(network, plan.ranks, *self._masks(space, plan), self.statistics)

    def _on_input_of(self, space: Space, plan: Plan) -> Network:
        return space.build(
            self.plan.having(size=plan.size, frame=plan.frame), self.network.weights, self.plan
        )

    def _reconstructed(self, network: Network, space: Space, teacher: TeacherCache, plan: Plan) -> Network:
        def attempt() -> Network:
            places = teacher.random.permutation(len(teacher.pool))[: _few(network, 2, MOST_REFITTED)]
            inputs = teacher.inputs(places, network.card.preprocessing)
            return reconstructed(network, self._on_input_of(space, plan), *self._masks(space, plan), inputs)

        return with_smaller_batches(attempt)

    def _rescaled_if_better(
        self, network: Network, space: Space, teacher: TeacherCache, plan: Plan
    ) -> Network:
        """Matching the moments after the refit harms a light cut, and may help a deep one."""

        def matched() -> Network:
            places = np.arange(min(_few(self.network), len(teacher.pool)))
            before, after = (teacher.inputs(places, n.card.preprocessing) for n in (self.network, network))
            self._moments = self._moments or output_moments(self.network, before)
            return renormalised(network, *self._masks(space, plan), self._moments, after)

        other = with_smaller_batches(matched)
        parent = self.network
        if teacher.task.name == "boxes" and plan.size != self.plan.size:  # its cells must be theirs
            parent = self._on_input_of(space, plan)
        count = _few(self.network) * (1 if network.has_dense_output else 2)
        plain, rescaled = teacher.distances(parent, [network, other], count)
        return other if rescaled < CLEARLY_LESS * plain else network


def _few(network: Network, times: int = 1, most: int = MOST) -> int:
    """Images for one batch."""
    values = math.prod(network.graph.inputs[0].shape)
    return fitting(min(max(times * MOMENT_VALUES // values, FEWEST), most))
