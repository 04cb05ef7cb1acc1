"""What a sample of images says about one network: which channels and branches it can best spare."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgesel.candidates.repairing import Parent
from edgesel.graph.factors import factorable, joined
from edgesel.graph.network import Network
from edgesel.graph.nodes import layer_name
from edgesel.graph.plan import Plan
from edgesel.graph.space import Space
from edgesel.graph.statistics import Statistics, gather
from edgesel.ranking.costs import branch_costs, group_costs
from edgesel.ranking.orders import Criterion, removal_orders
from edgesel.recovery.low_rank import rank_costs
from edgesel.recovery.teacher import TeacherCache, in_batches
from edgesel.training.depthwise import FastDepthwise
from edgesel.training.devices import with_smaller_batches
from edgesel.training.memory import release_freed_memory


class Sensitivity:
    def __init__(
        self, space: Space, network: Network, plan: Plan, teacher: TeacherCache, images: int
    ) -> None:
        release_freed_memory()
        network = joined(network, plan.ranks)
        self.space, self.network, self.plan, self.teacher = space, network, plan, teacher
        self.channels = space.at(plan.size)
        self.held = self.channels.mask(plan)
        self.places = teacher.random.permutation(min(len(teacher.pool), max(teacher.made, images)))[:images]
        self.statistics = with_smaller_batches(self._gathered)
        self.groups = group_costs(network, self.channels, self.held, self.statistics)
        self._orders: dict[Criterion, list[np.ndarray]] = {}
        self._curves: dict[Criterion, list[np.ndarray]] = {}
        self.parent = Parent(network, plan, replace(self.statistics, pooled={}))

    def _gathered(self) -> Statistics:
        network, teacher = self.network, self.teacher
        batches = (
            teacher.inputs(some, network.card.preprocessing) for some in in_batches(self.places, network)
        )
        with FastDepthwise(), teacher.task.autocast(network.device):
            return gather(network, self.channels, batches, len(self.places), teacher.task.jitter)

    @cached_property
    def branches(self) -> dict[str, float]:
        return branch_costs(self.network, self.channels, self.statistics)

    @cached_property
    def ranks(self) -> dict[str, np.ndarray]:
        weights, seen = self.network.weights, self.statistics.layers
        layers = [layer for layer in factorable(self.space.channels.network) if layer.name in seen]
        return {layer_name(layer): rank_costs(weights[layer.reads[1]], seen[layer.name]) for layer in layers}

    def orders(self, criterion: Criterion) -> list[np.ndarray]:
        if criterion not in self._orders:
            evidence = self.statistics, self.groups, self.teacher.strata_at(self.places)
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

    def keeping(self, widths: Sequence[int], criteria: Sequence[Criterion]) -> np.ndarray:
        """The channels that stay, given each group's width and criterion."""
        keep = self.held.copy()
        for at, (group, width, criterion) in enumerate(zip(self.groups, widths, criteria, strict=True)):
            keep[group.tokens[self.orders(criterion)[at][: len(group.tokens) - width]]] = False
        return keep
