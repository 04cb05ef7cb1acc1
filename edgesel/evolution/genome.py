"""Candidates as rows of integers, and what the predictors make of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesel.evolution.latency import LatencyModel
from edgesel.evolution.space import Shape, Size
from edgesel.graph.nodes import layer_name
from edgesel.graph.plan import Precision
from edgesel.ranking.orders import Criterion

SIZE, PRECISION, ORDER, WIDTHS = 0, 1, 2, 3  # then a gene per group, then one per branch


@dataclass(frozen=True)
class Choice:
    shape: Shape
    order: Criterion
    cuts: np.ndarray  # predicted cost of its widths, of its branches, and its fall in log resolution


@dataclass(frozen=True)
class Damage:
    """Predicted loss against the parent."""

    curves: dict[Criterion, list[np.ndarray]]  # per order and group, by the number of channels removed
    branches: dict[str, float]
    rates: np.ndarray  # what is left of each kind of cut after recovery
    precisions: dict[Precision, float]


class Genome:
    """The descendants of one parent. For every gene, 0 is the parent's own value or the first choice."""

    def __init__(
        self,
        latency: LatencyModel,
        parent: Shape,
        sizes: Sequence[Size],
        damage: Damage,
        step: int | None = None,
    ) -> None:
        space = latency.space
        self.latency, self.parent, self.sizes, self.damage = latency, parent, sizes, damage
        self.precisions, self.orders = list(damage.precisions), list(damage.curves)
        steps = space.widths(step or min(map(latency.step, self.precisions)))
        choices = [
            [held, *options[options < held][::-1]] for held, options in zip(parent.widths, steps, strict=True)
        ]
        longest = max(map(len, choices), default=1)
        self.widths = np.array([row + row[-1:] * (longest - len(row)) for row in choices], int).reshape(
            -1, longest
        )
        self.costs = np.array(
            [
                [curve[row[0] - row] for curve, row in zip(curves, self.widths, strict=True)]
                for curves in damage.curves.values()
            ]
        ).reshape(len(self.orders), *self.widths.shape)
        self.gone = np.array([name in parent.dropped for name in space.branches], bool)
        self.branch_costs = np.array([damage.branches.get(name, 0.0) for name in space.branches])
        droppable = [int(name in damage.branches) for name in space.branches]
        heads = [len(sizes) - 1, len(self.precisions) - 1, len(self.orders) - 1]
        self.upper = np.array([*heads, *(len(row) - 1 for row in choices), *droppable])
        self.branches = slice(WIDTHS + len(choices), None)
        layers = [layer_name(layer) for layer in space.workload(None).layers]
        self.makers = np.array(
            [np.isin(layers, group.layers) for group in space.channels.groups], float
        ).reshape(-1, len(layers))
        self.side_cuts = -0.5 * np.log([space.area(size) / space.area(parent.size) for size in sizes])

    def _decoded(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        widths = self.widths[np.arange(len(self.widths)), rows[:, WIDTHS : self.branches.start]]
        return widths.astype(float), (rows[:, self.branches] | self.gone).astype(float)

    def narrowest(self) -> np.ndarray:
        """Every cut at once, at each precision."""
        rows = np.tile(self.upper, (len(self.precisions), 1))
        rows[:, PRECISION] = range(len(rows))
        return rows

    def cuts(self, rows: np.ndarray) -> np.ndarray:
        groups = np.arange(len(self.widths))
        costs = self.costs[rows[:, [ORDER]], groups, rows[:, WIDTHS : self.branches.start]]
        alive = self.latency.space.workload(None).present(self._decoded(rows)[1]) @ self.makers.T > 0
        return np.stack(
            [
                (costs * alive).sum(1),
                rows[:, self.branches] @ self.branch_costs,
                self.side_cuts[rows[:, SIZE]],
            ],
            1,
        )

    def objectives(self, rows: np.ndarray) -> np.ndarray:
        """(candidates, 3): loss, parameters and milliseconds."""
        (widths, dropped), times = self._decoded(rows), np.empty(len(rows))
        for size, precision in np.unique(rows[:, [SIZE, PRECISION]], axis=0):
            alike = (rows[:, SIZE] == size) & (rows[:, PRECISION] == precision)
            times[alike] = self.latency.predict_many(
                widths[alike], dropped[alike], self.sizes[size], self.precisions[precision]
            )
        loss = (
            self.cuts(rows) @ self.damage.rates
            + np.array(list(self.damage.precisions.values()))[rows[:, PRECISION]]
        )
        return np.stack([loss, self.latency.space.workload(None).parameters(widths, dropped), times], 1)

    def choice(self, row: np.ndarray) -> Choice:
        widths, dropped = (part[0] for part in self._decoded(row[None]))
        shape = Shape(
            widths=tuple(widths.astype(int).tolist()),
            dropped=tuple(
                name for name, gone in zip(self.latency.space.branches, dropped, strict=True) if gone
            ),
            size=self.sizes[row[SIZE]],
            precision=self.precisions[row[PRECISION]],
        )
        return Choice(shape, self.orders[row[ORDER]], self.cuts(row[None])[0])
