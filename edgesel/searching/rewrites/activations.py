"""ReLU in place of smooth activations."""

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class Activations(Rewrite):
    """A gene for each block of activations: 1 makes them ReLUs."""

    weight = retrained_weight = 0.2
    has_rival = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.names, costs = context.space.rectifiable, context.sensitivity.statistics.relu_costs
        blocks = context.space.channels.activations
        self.costs = np.array([sum(costs.get(node, 0.0) for node in blocks[name]) for name in self.names])
        self.lower = np.array([name in context.parent.rectified for name in self.names], int)
        self.upper, self.starts, self.gradual = np.ones_like(self.lower), self.lower[None], len(self.names)

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        return shapes.dropping(len(self.context.space.branches), genes)

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        return (genes - self.lower) @ self.costs

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        return plan.having(rectified=[name for name, chosen in zip(self.names, genes, strict=True) if chosen])
