"""Proposing children of a parent: the best that the archive has, and rivals that test the predictors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgesel.candidates.sensitivity import Sensitivity
from edgesel.graph.plan import Plan, Precision
from edgesel.graph.space import FINEST_STEP, Shape
from edgesel.latency.model import LatencyModel, genes
from edgesel.latency.probes import time_shapes
from edgesel.searching.genetic.archive import Archive
from edgesel.searching.genetic.contest import contested, criterion_biases
from edgesel.searching.genetic.genome import LATENCY, LOSS, PARAMETERS, Genome
from edgesel.searching.genetic.greedy import greedy_rows
from edgesel.searching.genetic.loss_predictor import Trials, fitted_weights
from edgesel.searching.goal import Goal
from edgesel.searching.rewrites.rewrite import Context
from edgesel.searching.settings import Settings
from edgesel.searching.steps import Cut
from edgesel.targets.target import Target


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    harms: np.ndarray  # by rewrite


class Proposer:
    def __init__(
        self,
        latency: LatencyModel,
        target: Target | None,
        goal: Goal,
        precisions: dict[Precision, float],
        settings: Settings,
    ) -> None:
        """`precisions` are those worth searching, each with the loss to expect of the original there."""
        self.latency, self.space, self.target, self.settings = latency, latency.space, target, settings
        self.objective = LATENCY if goal.minimize == "latency" else PARAMETERS
        self.precisions, self.criteria, self.archive = precisions, goal.criteria, Archive(settings, goal.seed)
        self.trials, self.contests = list[Trials](), list[float]()  # what the predictors are fitted to

    def cost(self, shape: Shape) -> float:
        if self.objective == LATENCY:
            return self.latency.predict(shape)
        return float(self.space.workload(None).parameters(*genes(self.space, [shape]))[0])

    def saving(self, parent: Plan, child: Plan) -> float:
        return math.log(self.cost(self.space.shape(parent)) / self.cost(self.space.shape(child)))

    def propose(self, sensitivity: Sensitivity, cut: Cut, retrained: bool) -> list[Proposal]:
        """None, if no cut saves anything."""
        genome, saving = self._genome(sensitivity, cut, retrained or cut.aggressive)
        rows = self._evolved(genome, saving)
        if self.saving(sensitivity.plan, genome.plan(rows[0])) < self.settings.least_saving / 3:
            return []
        best = rows[0]
        if cut.rivals and (contest := contested(genome, best)):
            best = contest.winner
            self.contests.append(contest.surprise)
        chosen = np.array([best, *list(_rivals(genome, rows))[: cut.rivals]])
        return list(map(Proposal, map(genome.plan, chosen), genome.harms(chosen), strict=True))

    def _genome(self, sensitivity: Sensitivity, cut: Cut, retrained: bool) -> tuple[Genome, float]:
        space, settings, parent = self.space, self.settings, self.space.shape(sensitivity.plan)
        step = FINEST_STEP if self.objective == PARAMETERS else min(map(self.latency.step, self.precisions))
        biases = criterion_biases(self.criteria, self.contests)
        context = Context(space, sensitivity, parent, step, [parent.size], 0, self.precisions, biases)
        genome = Genome(context, self.latency, fitted_weights(self.trials, retrained))
        if not cut.resize or self.objective != LATENCY:
            # The last channels save next to nothing, and a network cannot learn without them.
            narrowest = np.where(genome.gradual, genome.upper, genome.starts)
            most = math.log(self.cost(parent) / genome.objectives(narrowest)[:, self.objective].min())
            return genome, min(cut.saving, settings.aggressive_share * most) if cut.aggressive else cut.saving
        if cut.aggressive:  # too deep for the predictors, so mostly by resolution
            sizes = space.sizes(parent.size, math.exp(-settings.aggressive_share * cut.saving), 2)[-1:]
            return Genome(replace(context, sizes=sizes), self.latency, genome.weights), cut.saving
        # A size has no predicted harm of its own. It is priced as saving as much by widths would be.
        goal = self.cost(parent) * math.exp(-cut.saving)
        scores = genome.objectives(greedy_rows(genome, LATENCY, goal))
        prices = scores[:, LOSS] / np.log(np.maximum(self.cost(parent) / scores[:, LATENCY], 1.001))
        price = prices[scores[:, LATENCY] <= max(goal, scores[:, LATENCY].min())].min()
        least_area = max(settings.overshoot * math.exp(-cut.saving), settings.least_area)
        sizes = space.sizes(parent.size, least_area, settings.sizes_offered)
        context = replace(context, sizes=sizes, size_harm=max(price, 1e-9))
        return Genome(context, self.latency, genome.weights), cut.saving

    def _evolved(self, genome: Genome, saving: float) -> np.ndarray:
        """An optimiser seeks out the latency model's errors, so its winner is timed before it is believed."""
        parent = genome.context.parent
        for _ in range(self.settings.refits):
            rows = self.archive.evolve(genome, self.objective, self.cost(parent) * math.exp(-saving))
            if not self.target or self.objective != LATENCY:
                break
            shape = self.space.shape(genome.plan(rows[0]))
            predicted = self.cost(shape) / self.cost(parent)
            after, before = time_shapes(self.latency, self.target, [shape, parent])
            if abs(math.log(after / before / predicted)) < max(0.03, 0.2 * saving):
                break
        return rows


def _rivals(genome: Genome, rows: np.ndarray) -> Iterator[np.ndarray]:
    """For each rewrite that has one, the best row that uses clearly more of it, or clearly less."""
    for rewrite, own in genome.split(rows):
        used = (own - rewrite.lower).sum(1)
        if rewrite.has_rival and (differing := np.abs(used - used[0]) >= max(1, used[0] / 3)).any():
            yield rows[differing][0]
