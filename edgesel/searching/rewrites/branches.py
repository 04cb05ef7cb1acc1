"""Fewer residual branches."""

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class Branches(Rewrite):
    """A gene for each branch: 1 drops it."""

    weight, retrained_weight = 0.7, 0.25
    has_rival = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.names, costs = context.space.branches, context.sensitivity.branches
        self.costs = np.array([costs.get(name, 0.0) for name in self.names])
        self.lower = np.array([name in context.parent.dropped for name in self.names], int)
        self.upper = self.lower | np.array([name in costs for name in self.names], int)
        self.starts, self.gradual = self.lower[None], len(self.names)

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        return shapes.dropping(0, genes)

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        return (genes - self.lower) @ self.costs

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        return plan.having(dropped=[name for name, gone in zip(self.names, genes, strict=True) if gone])
