"""Convolutions of low rank."""

from dataclasses import replace

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.latency.model import genes as genes_of
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class Ranks(Rewrite):
    """A gene for each layer: its rank, in steps. It stays whole where its widths make that the cheaper."""

    weight = retrained_weight = 0.5

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        space, costs = context.space, context.sensitivity.ranks
        self.work, choices = space.workload(None), space.ranks(context.width_step)
        self.names, self.gradual = list(choices), len(choices)
        self.layers = np.array([self.work.names.index(name) for name in choices], int)
        longest = max(map(len, choices.values()), default=1)
        ranks = [np.pad(each[::-1], (0, longest - len(each)), "edge") for each in choices.values()]
        widths, _, held = genes_of(space, [context.parent])
        most = np.where(held, held, self.work.most_rank(widths) + 1)[0, self.layers]
        steps = np.array(ranks, int).reshape(-1, longest)
        self.ranks = np.minimum(steps, most[:, None]).astype(int)
        curves = (costs.get(name, np.zeros(1)) for name in choices)  # a dropped layer has none
        self.costs = np.array(
            [curve.take(own, mode="clip") for curve, own in zip(curves, self.ranks, strict=True)]
        ).reshape(steps.shape)
        self.upper = np.array([len(each) - 1 for each in choices.values()], int)
        self.lower = np.clip((steps >= most[:, None]).sum(1) - 1, 0, self.upper)
        self.starts, self.rows = self.lower[None], np.arange(self.gradual)
        self.held = np.where(held[0, self.layers] > 0, self.ranks[self.rows, self.lower], np.inf)

    def _chosen(self, genes: np.ndarray, widths: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        ranks = np.where(genes > self.lower, self.ranks[self.rows, genes], self.held)
        pays = ranks <= (self.work.most_rank(widths) * self.work.present(dropped))[:, self.layers]
        return np.where(pays, ranks, 0)

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        ranks = shapes.ranks.copy()
        ranks[:, self.layers] = self._chosen(genes, shapes.widths, shapes.dropped)
        return replace(shapes, ranks=ranks)

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        lowered = (genes > self.lower) & (shapes.ranks[:, self.layers] > 0)
        return (self.costs[self.rows, genes] * lowered).sum(1)

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        space = self.context.space
        (ranks,) = self._chosen(genes[None], *genes_of(space, [space.shape(plan)])[:2])
        return plan.having(ranks={name: int(r) for name, r in zip(self.names, ranks, strict=True) if r})
