"""A smaller input."""

from dataclasses import replace

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class InputSize(Rewrite):
    """One gene: a place in the ladder of sizes, read as the nearest that is on offer."""

    weight = retrained_weight = 0.7
    has_rival = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        space = context.space
        offered = np.array([space.ladder.index(size) for size in context.sizes])
        self.nearest = offered[np.abs(offered - np.arange(len(space.ladder))[:, None]).argmin(1)]
        self.shrinkages = np.array([space.shrinkage(size) for size in space.ladder])
        self.starts, self.lower, self.upper = offered[:, None], offered[:1], offered[-1:]

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        return replace(shapes, sizes=self.nearest[genes[:, 0]])

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        context = self.context
        return context.size_harm * (
            self.shrinkages[shapes.sizes] - context.space.shrinkage(context.parent.size)
        )

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        return plan.having(size=self.context.space.ladder[self.nearest[genes[0]]])
