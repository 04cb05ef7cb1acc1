"""A parent's descendants as rows of integers: every rewrite's genes, side by side."""

from collections.abc import Iterator
from itertools import pairwise, product, starmap

import numpy as np

from edgesel.graph.plan import Plan
from edgesel.latency.model import LatencyModel, genes
from edgesel.searching.rewrites import REWRITES
from edgesel.searching.rewrites.rewrite import Context, Rewrite, Shapes

LOSS, PARAMETERS, LATENCY = range(3)


class Genome:
    def __init__(self, context: Context, latency: LatencyModel, weights: np.ndarray) -> None:
        """The predicted loss is the rewrites' harms times their `weights`."""
        self.context, self.latency, self.weights = context, latency, weights
        self.rewrites = [kind(context) for kind in REWRITES]
        ends = np.cumsum([0, *(len(rewrite.lower) for rewrite in self.rewrites)])
        self.places = list(starmap(slice, pairwise(ends)))
        self.lower = np.concatenate([rewrite.lower for rewrite in self.rewrites])
        self.upper = np.concatenate([rewrite.upper for rewrite in self.rewrites])
        self.gradual = np.concatenate([np.arange(len(r.lower)) < r.gradual for r in self.rewrites])
        self.starts = np.array([np.concatenate(each) for each in product(*(r.starts for r in self.rewrites))])

    def split(self, rows: np.ndarray) -> Iterator[tuple[Rewrite, np.ndarray]]:
        return ((rewrite, rows[..., at]) for rewrite, at in zip(self.rewrites, self.places, strict=True))

    def shapes(self, rows: np.ndarray) -> Shapes:
        held = (x.repeat(len(rows), 0) for x in genes(self.context.space, [self.context.parent]))
        shapes = Shapes(next(held), next(held), next(held), *np.zeros((2, len(rows)), int))
        for rewrite, own in self.split(rows):
            shapes = rewrite.shaped(own, shapes)
        return shapes

    def harms(self, rows: np.ndarray, shapes: Shapes | None = None) -> np.ndarray:
        """(members, rewrites)."""
        shapes = shapes or self.shapes(rows)
        return np.stack([rewrite.harm(own, shapes) for rewrite, own in self.split(rows)], 1)

    def objectives(self, rows: np.ndarray) -> np.ndarray:
        """(members, 3): predicted loss, parameters and predicted milliseconds."""
        shapes, times, space = self.shapes(rows), np.empty(len(rows)), self.context.space
        precisions = list(self.context.precisions)
        for size, precision in set(zip(shapes.sizes.tolist(), shapes.precisions.tolist(), strict=True)):
            alike = (shapes.sizes == size) & (shapes.precisions == precision)
            times[alike] = self.latency.predict_many(
                shapes.widths[alike],
                shapes.dropped[alike],
                shapes.ranks[alike],
                space.ladder[size],
                precisions[precision],
            )
        parameters = space.workload(None).parameters(shapes.widths, shapes.dropped, shapes.ranks)
        return np.stack([self.harms(rows, shapes) @ self.weights, parameters, times], 1)

    def plan(self, row: np.ndarray) -> Plan:
        plan = self.context.sensitivity.plan
        for rewrite, own in self.split(row):
            plan = rewrite.applied(own, plan)
        return plan
