"""What a sample of images says about one network, and the pruned children that follow from it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from edgesel.evolution.space import Space
from edgesel.graph.batch_norm import Moments
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.statistics import gather
from edgesel.ranking.costs import branch_costs, group_costs
from edgesel.ranking.orders import Criterion, removal_orders
from edgesel.recovery.lessons import Lessons, in_batches
from edgesel.recovery.repair import least_squares, output_moments, renormalised
from edgesel.training.depthwise import FastDepthwise

MOMENT_VALUES = 5_000_000  # of input, in the one batch that channel means and variances come from


class Study:
    def __init__(self, space: Space, network: Network, plan: Plan, lessons: Lessons, images: int) -> None:
        self.space, self.network, self.plan, self.lessons = space, network, plan, lessons
        self.channels = space.at(plan.size)
        self.held = self.channels.mask(plan)
        self.places = lessons.random.permutation(min(len(lessons.pool), max(lessons.made, images)))[:images]
        batches = (
            lessons.inputs(some, network.card.preprocessing) for some in in_batches(self.places, network)
        )
        with FastDepthwise(), lessons.task.autocast(network.device):
            self.statistics = gather(network, self.channels, batches, len(self.places), lessons.task.jitter)
        self.groups = group_costs(network, self.channels, self.held, self.statistics)
        self._orders: dict[Criterion, list[np.ndarray]] = {}
        self._curves: dict[Criterion, list[np.ndarray]] = {}
        self.few = self.places[: max(16, MOMENT_VALUES // int(np.prod(network.graph.inputs[0].shape)))]

    @cached_property
    def branches(self) -> dict[str, float]:
        return branch_costs(self.network, self.channels, self.statistics)

    @cached_property
    def _moments(self) -> Moments:
        return output_moments(self.network, self.lessons.inputs(self.few, self.network.card.preprocessing))

    def orders(self, criterion: Criterion) -> list[np.ndarray]:
        if criterion not in self._orders:
            evidence = self.statistics, self.groups, self.lessons.classes(self.places)
            self._orders[criterion] = removal_orders(
                criterion, self.network, self.channels, self.held, *evidence
            )
        return self._orders[criterion]

    def curves(self, criterion: Criterion) -> list[np.ndarray]:
        if criterion not in self._curves:
            self._curves[criterion] = [
                group.curve(order) for group, order in zip(self.groups, self.orders(criterion), strict=True)
            ]
        return self._curves[criterion]

    def keeping(self, widths: Sequence[int], criterion: Criterion) -> np.ndarray:
        keep = self.held.copy()
        for group, order, width in zip(self.groups, self.orders(criterion), widths, strict=True):
            keep[group.tokens[order[: len(order) - width]]] = False
        return keep

    def refitted(self, plan: Plan) -> Network:
        weights = least_squares(
            self.network, self.channels, self.held, self.channels.mask(plan), self.statistics
        )
        return self.space.build(plan, weights, self.plan)

    def repaired(self, plan: Plan) -> Network:
        """Matching the moments after the refit helps a deep cut and harms a light one, so both are tried."""
        network, keep = self.refitted(plan), self.channels.mask(plan)
        inputs = self.lessons.inputs(self.few, network.card.preprocessing)
        matched = renormalised(network, self.channels, self.held, keep, self._moments, inputs)
        return min(network, matched, key=lambda candidate: self.lessons.loss_of(candidate, 2 * len(self.few)))
