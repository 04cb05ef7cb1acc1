"""Short recoveries that pick one cut to go on with, and correct the predictors that proposed it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgesel.core import progress
from edgesel.evolution.framing import Framer
from edgesel.evolution.genome import Choice
from edgesel.evolution.pacing import CLEARLY, Pacer
from edgesel.evolution.planner import Planner
from edgesel.evolution.realising import Candidate
from edgesel.evolution.study import Study
from edgesel.recovery.distillation import RECIPES

RIVALS_SHARE = 0.14  # of the time


@dataclass(frozen=True)
class Trial:
    choice: Choice
    result: Candidate


class Trials:
    def __init__(self, pacer: Pacer, planner: Planner, framer: Framer) -> None:
        self.pacer, self.planner, self.framer = pacer, planner, framer
        self.shop, self.space = pacer.shop, planner.space
        self.rivals_seconds = RIVALS_SHARE * self.shop.left
        self.bolder, self.rounds = pacer.has_plenty, 0

    def gain(self, parent: Candidate, choice: Choice) -> float:
        return max(
            1e-3, math.log(self.planner.cost(self.space.shape(parent.plan)) / self.planner.cost(choice.shape))
        )

    def winner(
        self, parent: Candidate, study: Study, best: Choice, others: dict[str, Choice], afresh: bool
    ) -> Trial:
        """A short recovery for the predicted best, and for rivals that test the predictors."""
        progress.status("trying cuts")
        if not self.planner.weighed and self.pacer.affords(10):
            best = self.planner.weigh_orders(study, best)
        self.rounds += 1
        self.bolder = self.pacer.recipe == 0 or (self.bolder and self.pacer.recipe < len(RECIPES) - 1)
        other_recipe = self.pacer.recipe + (1 if self.bolder else -1)
        kinds = ["size", "recipe", "depth"] if self.rounds in (1, 3) else ["size", "depth", "recipe"]
        here = 2 * (
            self.rivals_seconds > 0 and self.pacer.affords(10)
        )  # rivals that one machine has time for
        kinds = [kind for kind in kinds if kind in (*others, "recipe")][: max(here, self.shop.crew.size - 1)]
        choices = {"best": best} | {kind: replace(others.get(kind, best), order=best.order) for kind in kinds}
        cropping = 0.0 if afresh else None  # it can learn any scale, and is better off seeing everything
        orders = [
            self.shop.order(
                study.parent,
                self.framer.framed(parent, self.planner.plan(study, choice), cropping),
                other_recipe if kind == "recipe" else self.pacer.recipe,
                self.pacer.trial_seconds,
            )
            for kind, choice in choices.items()
        ]
        tried = dict(
            zip(choices, map(Trial, choices.values(), self.shop.make(orders), strict=True), strict=True)
        )
        self.rivals_seconds -= len(kinds) * (self.pacer.trial_seconds + self.shop.overhead)
        leader = tried["best"]
        for kind in tried.keys() & others.keys():
            if self.beats(tried[kind], leader, parent):
                self.planner.prefer(kind, tried[kind].choice, leader.choice)
                leader = tried[kind]
        if rival := tried.get("recipe"):
            if CLEARLY * rival.result.verdict.loss < tried["best"].result.verdict.loss:
                self.pacer.recipe, leader = other_recipe, rival if leader is tried["best"] else leader
            else:
                self.bolder = not self.bolder
        return leader

    def beats(self, rival: Trial, leader: Trial, parent: Candidate) -> bool:
        """By loss added for the speed gained, since one of them may have gone further."""
        added = np.array([trial.result.verdict.loss - parent.verdict.loss for trial in (rival, leader)])
        if added.min() <= 0:
            return bool(added[0] < added[1])
        prices = added / [self.gain(parent, trial.choice) for trial in (rival, leader)]
        return bool(prices[0] < prices[1])
