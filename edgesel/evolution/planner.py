"""Proposing the next cut, and learning from measured candidates what each kind of cut really costs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgesel.evolution.genome import SIZE, Choice, Damage, Genome
from edgesel.evolution.latency import LatencyModel, genes
from edgesel.evolution.nsga import LATENCY, LOSS, PARAMETERS, evolve, greedy_rows
from edgesel.evolution.probes import time_shapes
from edgesel.evolution.space import FINEST_STEP, Shape, Size
from edgesel.evolution.study import Study
from edgesel.graph.plan import Plan, Precision
from edgesel.ranking.orders import Criterion
from edgesel.recovery.lessons import images_to_judge
from edgesel.runs.records import Objective
from edgesel.targets.target import Target

DEPTH, RESOLUTION = 1, 2  # among the kinds of cut, after width
MARGIN = 1.3  # by which a kind of cut that won a trial is preferred next time
CLOSE = 1.05  # an order that measures within this of the best stays a gene
MOST_SIZES, MOST_REFITS = 4, 3
LEAP_BY_WIDTH = 0.85  # of all that narrower layers could gain, on a log scale
LEAP_BY_AREA, LEAP_RATES = 0.85, np.array([1.0, 0.25, 0.0])


class Planner:
    def __init__(
        self,
        latency: LatencyModel,
        target: Target | None,
        minimize: Objective,
        orders: Sequence[Criterion],
        seed: int,
    ) -> None:
        self.latency, self.space, self.target = latency, latency.space, target
        self.precisions: dict[
            Precision, float
        ] = {}  # the original's loss at each one that is worth searching
        self.objective = LATENCY if minimize == "latency" else PARAMETERS
        self.orders = dict.fromkeys(orders, 1.0)  # measured cost over predicted cost
        self.random = np.random.default_rng(seed)
        # Resolution has no predicted cost of its own: its rate is relative to getting as far by widths alone.
        self.rates = np.array([1.0, 0.7, 0.7])
        self._units = np.ones(3)
        self.weighed = False

    def cost(self, shape: Shape) -> float:
        if self.objective == LATENCY:
            return self.latency.predict(shape)
        return float(self.space.workload(None).parameters(*genes(self.space, [shape]))[0])

    def propose(
        self, study: Study, parent: Shape, step: float, resize: bool
    ) -> tuple[Choice, dict[str, Choice]] | None:
        """The best child that costs `step` times less, and the best of another size and another depth."""
        sizes = self._sizes(parent, 0.85 / step) if resize else [parent.size]
        goal, damage = self.cost(parent) / step, self._damage(study, parent)
        same_size = self._genome(parent, sizes[:1], damage)
        by_widths = same_size.objectives(np.array(greedy_rows(same_size, self.objective, goal)))
        prices = by_widths[:, LOSS] / np.log(
            np.maximum(self.cost(parent) / by_widths[:, self.objective], 1.001)
        )
        nearest = by_widths[:, self.objective] <= max(goal, by_widths[:, self.objective].min())
        self._units[RESOLUTION] = 2 * max(prices[nearest].min(), 1e-9)

        genome = self._genome(parent, sizes, replace(damage, rates=self.rates * self._units))
        rows = self._evolved(genome, step)
        if rows is None:
            return None
        depths = rows[:, genome.branches].sum(1)
        differing: dict[str, np.ndarray] = {
            "size": rows[:, SIZE] != rows[0, SIZE],
            "depth": np.abs(depths - depths[0]) >= max(1, depths[0] / 3),
        }
        return genome.choice(rows[0]), {
            kind: genome.choice(rows[found][0]) for kind, found in differing.items() if found.any()
        }

    def leap(self, study: Study, parent: Shape, step: float, resize: bool) -> Choice | None:
        """A cut too deep for the predictors, by rule of thumb: mostly resolution, then depth."""
        size = self._sizes(parent, step**-LEAP_BY_AREA)[-1] if resize else parent.size
        damage = replace(self._damage(study, parent), rates=LEAP_RATES)
        genome = self._genome(parent, [size], damage)
        if not resize:  # the last channels save next to nothing, and a network cannot learn without them
            narrowest = genome.objectives(genome.narrowest())[:, self.objective].min()
            step = min(step, (self.cost(parent) / narrowest) ** LEAP_BY_WIDTH)
        rows = self._evolved(genome, step)
        return None if rows is None else genome.choice(rows[0])

    def _genome(self, parent: Shape, sizes: list[Size], damage: Damage) -> Genome:
        return Genome(
            self.latency, parent, sizes, damage, FINEST_STEP if self.objective == PARAMETERS else None
        )

    def _sizes(self, parent: Shape, least_area: float) -> list[Size]:
        return (
            self.space.sizes(parent.size, least_area, MOST_SIZES)
            if self.objective == LATENCY
            else [parent.size]
        )

    def _damage(self, study: Study, parent: Shape) -> Damage:
        curves = {
            order: [curve * ratio for curve in study.curves(order)] for order, ratio in self.orders.items()
        }
        precisions = {
            name: max(0.0, loss - self.precisions[parent.precision]) for name, loss in self.precisions.items()
        }
        return Damage(curves, study.branches, self.rates, precisions)

    def _evolved(self, genome: Genome, step: float) -> np.ndarray | None:
        """An optimiser seeks out the latency model's errors, so its winner is timed before it is believed."""
        for _ in range(MOST_REFITS):
            rows = evolve(
                genome, self.objective, self.cost(genome.parent) / step, int(self.random.integers(2**31))
            )
            shape = genome.choice(rows[0]).shape
            if not self.target or self.objective != LATENCY:
                break
            predicted = self.cost(shape)
            measured, parent = time_shapes(self.latency, self.target, [shape, genome.parent])
            if abs(np.log(measured / parent * self.cost(genome.parent) / predicted)) < max(
                0.03, 0.2 * np.log(step)
            ):
                break
        return rows if self.cost(shape) < 0.99 * self.cost(genome.parent) else None

    def plan(self, study: Study, choice: Choice) -> Plan:
        return self.space.plan(choice.shape, study.keeping(choice.shape.widths, choice.order))

    def prefer(self, kind: str, winner: Choice, loser: Choice) -> None:
        """Move that kind's rate until the winner would have been predicted to win."""
        index = RESOLUTION if kind == "size" else DEPTH
        gap = (winner.cuts - loser.cuts) * self._units
        if gap[index]:
            tie = (gap[index] * self.rates[index] - gap @ self.rates) / gap[index]
            moved = (
                min(tie, self.rates[index]) / MARGIN
                if gap[index] > 0
                else max(tie, self.rates[index]) * MARGIN
            )
            self.rates[index] = np.clip(moved, self.rates[index] / 3, self.rates[index] * 3)

    def weigh_orders(self, study: Study, choice: Choice) -> Choice:
        """By measurement, because the cost curves are the saliency order's own yardstick."""
        shape = choice.shape.model_copy(update={"size": study.plan.size})
        removed = np.array([len(group.tokens) for group in study.groups]) - shape.widths
        if len(self.orders) == 1 or not removed.any():
            return choice
        self.weighed = True
        plans = {
            order: self.plan(study, replace(choice, shape=shape, order=order)).having(frame=study.plan.frame)
            for order in self.orders
        }
        children = [study.parent.refitted(self.space, plan) for plan in plans.values()]
        distances = study.lessons.distances(study.network, children, images_to_judge(study.network))
        measured = dict(zip(plans, distances, strict=True))
        predicted = {
            order: 1e-12 + sum(curve[n] for curve, n in zip(study.curves(order), removed, strict=True))
            for order in plans
        }
        best = min(measured, key=measured.__getitem__)
        self.orders = {
            order: (loss + 1e-12) / (measured[best] + 1e-12) * predicted[best] / predicted[order]
            for order, loss in measured.items()
            if loss <= CLOSE * measured[best]
        }
        return replace(choice, order=best)
