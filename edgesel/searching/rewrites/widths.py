"""Fewer channels."""

from collections import Counter
from dataclasses import replace

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.latency.model import dropped_flags
from edgesel.ranking.orders import Criterion
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes


class Widths(Rewrite):
    """Two genes for each channel group: its width, in steps from the original's, and its criterion."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        space, held = context.space, np.array(context.parent.widths, int)
        choices, self.gradual = space.widths(context.width_step), len(held)
        longest = max(map(len, choices), default=1)
        steps = np.array([np.pad(each[::-1], (0, longest - len(each)), "edge") for each in choices], int)
        self.widths = np.minimum(steps.reshape(-1, longest), held[:, None])
        self.groups, self.criteria = np.arange(len(held)), list(context.criteria)
        self.costs = np.zeros((len(self.criteria), *self.widths.shape))
        for costs, (criterion, bias) in zip(self.costs, context.criteria.items(), strict=True):
            for group, curve in enumerate(context.sensitivity.curves(criterion)):
                costs[group] = bias * curve[held[group] - self.widths[group]]
        narrowest = np.array([len(each) - 1 for each in choices], int)
        first = np.minimum((self.widths == held[:, None]).sum(1) - 1, narrowest)
        self.lower = np.concatenate([first, 0 * first])
        self.upper = np.concatenate([narrowest, 0 * first + len(self.criteria) - 1])
        self.starts = np.concatenate([first, np.log1p(self.costs / 1e-12).sum(2).argmin(0)])[None]
        layers = space.workload(None).names
        self.makers = np.array([np.isin(layers, group.layers) for group in space.channels.groups], float)
        self.makers = self.makers.reshape(-1, len(layers))

    def shaped(self, genes: np.ndarray, shapes: Shapes) -> Shapes:
        return replace(shapes, widths=self.widths[self.groups, genes[:, : self.gradual]].astype(float))

    def harm(self, genes: np.ndarray, shapes: Shapes) -> np.ndarray:
        costs = self.costs[genes[:, self.gradual :], self.groups, genes[:, : self.gradual]]
        return (costs * self._present(shapes.dropped)).sum(1)

    def applied(self, genes: np.ndarray, plan: Plan) -> Plan:
        context, widths = self.context, self.widths[self.groups, genes[: self.gradual]]
        criteria = [self.criteria[gene] for gene in genes[self.gradual :]]
        present = self._present(dropped_flags(context.space, [plan]))[0]
        removed_by, channels = dict(plan.removed_by), context.space.channels
        for at in np.flatnonzero(present & (widths < context.parent.widths)):
            name, count = channels.groups[at].name, int(context.parent.widths[at] - widths[at])
            removed_by[name] = dict(Counter(removed_by.get(name)) + Counter({criteria[at]: count}))
        kept = channels.plan(context.sensitivity.keeping(widths.tolist(), criteria)).kept
        return plan.having(kept=kept, removed_by=removed_by)

    def contestants(self, genes: np.ndarray, criterion: Criterion) -> np.ndarray | None:
        """Two rows: without that criterion, and with it in the half of the cut groups where it does best."""
        costs, challenger = self.costs[:, self.groups, genes[: self.gradual]], self.criteria.index(criterion)
        cut = np.flatnonzero(genes[: self.gradual] > self.lower[: self.gradual])
        if not len(cut):
            return None
        others = np.where(np.arange(len(costs))[:, None] == challenger, np.inf, costs)
        ratios = costs[challenger, cut] / (others.min(0)[cut] + 1e-30)
        rows = np.tile(np.concatenate([genes[: self.gradual], others.argmin(0)]), (2, 1))
        rows[1, self.gradual + cut[ratios <= max(1, np.median(ratios))]] = challenger
        return rows

    def _present(self, dropped: np.ndarray) -> np.ndarray:
        """(members, groups): a group inside a dropped branch goes with it."""
        return self.context.space.workload(None).present(dropped) @ self.makers.T > 0
