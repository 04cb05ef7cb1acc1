"""Another precision."""

from dataclasses import replace

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class Quantisation(Rewrite):
    """One gene. Its harm is what the original loses at that precision."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.losses = np.array(list(context.precisions.values()))
        self.starts = np.arange(len(self.losses))[:, None]
        self.lower, self.upper = self.starts[0], self.starts[-1]

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        return replace(shapes, precisions=genes[:, 0])

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        held = self.context.precisions[self.context.parent.precision]
        return np.maximum(self.losses[shapes.precisions] - held, 0)

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        return plan.having(precision=list(self.context.precisions)[genes[0]])
