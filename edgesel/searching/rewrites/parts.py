"""Parts that go whole: residual branches, smooth activations and gates."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.graph.space import PartKind
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class Parts(Rewrite):
    """A gene for each part: 1 takes it out."""

    kind: ClassVar[PartKind]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        parts, costs = context.space.parts, self.known_costs()
        self.places = [at for at, (kind, _) in enumerate(parts) if kind == self.kind]
        self.names = [parts[at][1] for at in self.places]
        self.costs = np.array([costs.get(name, 0.0) for name in self.names])
        self.lower = np.array([name in getattr(context.parent, self.kind) for name in self.names], int)
        self.upper = self.lower | np.array([name in costs for name in self.names], int)
        self.starts, self.gradual = self.lower[None], len(self.names)

    @abstractmethod
    def known_costs(self) -> dict[str, float]: ...

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        dropped = shapes.dropped.copy()
        dropped[:, self.places] = genes
        return replace(shapes, dropped=dropped)

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        return (genes - self.lower) @ self.costs

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        return plan.having(
            **{self.kind: [name for name, gone in zip(self.names, genes, strict=True) if gone]}
        )


class Branches(Parts):
    kind, weight, retrained_weight, has_rival = "dropped", 0.7, 0.25, True

    def known_costs(self) -> dict[str, float]:
        return self.context.sensitivity.branches


class Activations(Parts):
    kind, weight, retrained_weight, has_rival = "rectified", 0.25, 0.2, True

    def known_costs(self) -> dict[str, float]:
        sensitivity, blocks = self.context.sensitivity, self.context.space.channels.activations
        costs = sensitivity.statistics.simpler_costs
        return {name: sum(costs.get(node, 0.0) for node in nodes) for name, nodes in blocks.items()}


class Gates(Parts):
    kind, weight, retrained_weight = "ungated", 0.4, 0.2

    def known_costs(self) -> dict[str, float]:
        costs, gates = self.context.sensitivity.statistics.simpler_costs, self.context.space.channels.gates
        return {gate.name: costs[gate.result] for gate in gates if gate.result in costs}
