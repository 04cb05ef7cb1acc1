"""Proposing the next cut, and learning from measured candidates what each kind of cut really costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from edgesel.evolution.genome import SIZE, Choice, Damage, Genome
from edgesel.evolution.latency import LatencyModel, genes
from edgesel.evolution.nsga import LATENCY, LOSS, PARAMETERS, evolve, greedy_rows
from edgesel.evolution.space import Shape
from edgesel.evolution.study import Study
from edgesel.graph.plan import Plan, Precision
from edgesel.ranking.orders import Criterion
from edgesel.runs.records import Objective

Kind = Literal["size", "depth"]
WIDTH, DEPTH, RESOLUTION = range(3)
MARGIN = 1.3  # by which a kind of cut that won a trial is preferred next time
CLOSE = 1.05  # an order that measures within this of the best stays a gene
MOST_SIZES = 4


class Planner:
    def __init__(self, latency: LatencyModel, minimize: Objective, orders: Sequence[Criterion], precisions: dict[Precision, float], seed: int) -> None:
        """`precisions` holds the loss that each one adds to the original."""
        self.latency, self.space, self.precisions = latency, latency.space, precisions
        self.objective = LATENCY if minimize == "latency" else PARAMETERS
        self.orders = dict.fromkeys(orders, 1.0)  # measured cost over predicted cost
        self.random = np.random.default_rng(seed)
        # Resolution has no predicted cost of its own: its rate is relative to getting as far by widths alone.
        self.rates = np.array([1.0, 0.7, 0.7])
        self._units = np.ones(3)

    def cost(self, shape: Shape) -> float:
        if self.objective == LATENCY:
            return self.latency.predict(shape)
        return float(self.space.workload(None).parameters(*genes(self.space, [shape]))[0])

    def propose(self, study: Study, parent: Shape, step: float) -> tuple[Choice, dict[Kind, Choice]] | None:
        """The best child that costs `step` times less, and the best that differ from it in size and in depth."""
        goal, sizes = self.cost(parent) / step, [parent.size]
        if self.objective == LATENCY:
            sizes = self.space.sizes(parent.size, 0.85 / step)
            sizes = [sizes[index] for index in np.unique(np.linspace(0, len(sizes) - 1, MOST_SIZES).round().astype(int))]
        curves = {order: [curve * ratio for curve in study.curves(order)] for order, ratio in self.orders.items()}
        # What a precision adds is lost whatever the step, so it counts in proportion to the speed that it buys.
        precisions = {name: max(0.0, loss - self.precisions[parent.precision]) for name, loss in self.precisions.items()}
        damage = Damage(curves, study.branches, self.rates, precisions)
        same_size = Genome(self.latency, parent, sizes[:1], damage)
        by_widths = same_size.objectives(np.array(greedy_rows(same_size, self.objective, goal)))
        prices = by_widths[:, LOSS] / np.log(np.maximum(self.cost(parent) / by_widths[:, self.objective], 1.001))
        self._units[RESOLUTION] = 2 * max(prices[by_widths[:, self.objective] <= max(goal, by_widths[:, self.objective].min())].min(), 1e-9)

        genome = Genome(self.latency, parent, sizes, replace(damage, rates=self.rates * self._units))
        rows = evolve(genome, self.objective, goal, int(self.random.integers(2**31)))
        best = genome.choice(rows[0])
        if self.cost(best.shape) > 0.99 * self.cost(parent):
            return None
        depths = rows[:, genome.branches].sum(1)
        differing: dict[Kind, np.ndarray] = {"size": rows[:, SIZE] != rows[0, SIZE], "depth": np.abs(depths - depths[0]) >= max(1, depths[0] / 3)}
        return best, {kind: genome.choice(rows[found][0]) for kind, found in differing.items() if found.any()}

    def plan(self, study: Study, choice: Choice) -> Plan:
        return self.space.plan(choice.shape, study.keeping(choice.shape.widths, choice.order))

    def prefer(self, kind: Kind, winner: Choice, loser: Choice) -> None:
        """Move that kind's rate until the winner would have been predicted to win."""
        index = RESOLUTION if kind == "size" else DEPTH
        gap = (winner.cuts - loser.cuts) * self._units
        if gap[index]:
            tie = (gap[index] * self.rates[index] - gap @ self.rates) / gap[index]
            moved = min(tie, self.rates[index]) / MARGIN if gap[index] > 0 else max(tie, self.rates[index]) * MARGIN
            self.rates[index] = np.clip(moved, self.rates[index] / 3, self.rates[index] * 3)

    def weigh_orders(self, study: Study, choice: Choice) -> Choice:
        """The cost curves are the saliency order's own yardstick, so the orders are compared by measurement."""
        shape = choice.shape.model_copy(update={"size": study.plan.size})
        removed = np.array([len(group.tokens) for group in study.groups]) - shape.widths
        if len(self.orders) == 1 or not removed.any():
            return choice
        plans = {order: self.plan(study, replace(choice, shape=shape, order=order)) for order in self.orders}
        measured = {order: study.lessons.loss_of(study.refitted(plan), 2 * len(study.few)) for order, plan in plans.items()}
        predicted = {order: 1e-12 + sum(curve[n] for curve, n in zip(study.curves(order), removed, strict=True)) for order in plans}
        best = min(measured, key=measured.__getitem__)
        self.orders = {
            order: (loss + 1e-12) / (measured[best] + 1e-12) * predicted[best] / predicted[order]
            for order, loss in measured.items()
            if loss <= CLOSE * measured[best]
        }
        return replace(choice, order=best)
