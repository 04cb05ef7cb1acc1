"""Making a candidate real: repair it, train it, convert it and score it. Nothing here needs the target."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import onnx

from edgesel.evolution.examiner import Examiner, Verdict
from edgesel.evolution.parent import Parent
from edgesel.evolution.shipping import Shipping
from edgesel.evolution.space import Size, Space
from edgesel.graph.merging import merged
from edgesel.graph.network import Network
from edgesel.graph.nodes import Graph
from edgesel.graph.plan import Plan
from edgesel.recovery.confidence import as_confident
from edgesel.recovery.distillation import Recipe, distil_for_seconds


@dataclass(frozen=True)
class Candidate:
    network: Network
    plan: Plan
    model: onnx.ModelProto
    verdict: Verdict
    trained: float = 0.0  # seconds since its cut


@dataclass(frozen=True)
class Order:
    """All that one candidate needs besides a kit."""

    start: Network | Parent  # a network that already has the plan's shape, or the one to cut it from
    plan: Plan
    recipe: Recipe
    seconds: float
    float_layers: int
    graphs: dict[Size, Graph]  # the original's at the sizes involved, which a worker cannot capture

    def within(self, deadline: float) -> Order:
        return replace(self, seconds=max(0, min(self.seconds, deadline - time.monotonic())))


class Crew(Protocol):
    @property
    def size(self) -> int:
        """How many orders it works on at once."""

    def realise(self, orders: Sequence[Order], deadline: float) -> list[Candidate]: ...


@dataclass(frozen=True)
class Kit:
    """The original and the data. On its own it is a crew of one: a machine's cores suit one candidate."""

    space: Space
    shipping: Shipping
    examiner: Examiner
    size: int = 1

    def realise(self, orders: Sequence[Order], deadline: float) -> list[Candidate]:
        return [self.fill(order.within(deadline)) for order in orders]

    def fill(self, order: Order) -> Candidate:
        lessons, network, plan = self.shipping.lessons, order.start, order.plan
        for size, graph in order.graphs.items():
            self.space.adopt(size, graph)
        if isinstance(network, Parent):
            network = network.repaired(self.space, lessons, plan)
        network = as_confident(network, lessons)
        if order.seconds > 0:
            trained = distil_for_seconds(network, lessons, order.recipe, order.seconds)
            network = trained if all(weight.isfinite().all() for weight in trained.parameters()) else network
        self.shipping.float_layers = order.float_layers
        model = self.shipping.convert(merged(network), plan.precision)
        return Candidate(network, plan, model, self.examiner.verdict(model), order.seconds)
