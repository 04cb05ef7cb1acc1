"""The search's strategy: cut, recover, measure, and go on from the best model that keeps to the limit.

Each child starts from its recovered parent, so training adds up. A short trial says how long a cut will
take to recover, and the step is sized so that it can. That finds the limit whether it is at 1.2x or 100x.
"""

import math
import time
from dataclasses import dataclass

import numpy as np

from edgesel.core import progress
from edgesel.evolution.evidence import keep_relevance
from edgesel.evolution.framing import Framer
from edgesel.evolution.nsga import LATENCY
from edgesel.evolution.pacing import FIRST_DECAY, Pacer
from edgesel.evolution.planner import DEPTH, LEAP_RATES, Planner
from edgesel.evolution.realising import Candidate
from edgesel.evolution.study import Study
from edgesel.evolution.trials import Trial, Trials
from edgesel.evolution.workshop import Workshop
from edgesel.recovery.lessons import images_to_judge

FIRST_STEP, STEP_AFTER_SCOUT, LEAST_STEP, LONGEST_STEP = map(math.log, (1.35, 2.0, 1.06, 3.0))
WORTHWHILE = math.log(1.02)
STUDY_SHARE, MOST_STUDIED = 0.035, 2000
SCOUT_SECONDS = 5.0
# Points past the limit: worth a larger input, worth recovering, and not worth the next scout.
NEAR_MISS, SCOUT_REACH, HOPELESS = 1.0, 18.0, 30.0
UNSEEN = 60.0  # points that a class loses
FIRST_TRY_SHARE = 0.4  # of the time


@dataclass(frozen=True)
class Scout:
    depth: float  # how many times less it costs
    recipe: int
    resize: bool
    reach: float  # points past the limit, in the total, from which it is not worth recovering


DEEP, SMALL = Scout(20.0, 4, True, SCOUT_REACH), Scout(4.5, 3, True, SCOUT_REACH)
NARROW = Scout(3.0, 3, False, 5.0)  # at full size it trains slowly, so it must start near the limit


class Descent:
    def __init__(self, shop: Workshop, planner: Planner) -> None:
        self.shop, self.planner, self.space = shop, planner, planner.space
        self.lessons, self.limit = shop.shipping.lessons, shop.limit
        self.pacer = Pacer(shop, planner.objective == LATENCY and len(self.space.sizes(most=2)) > 1)
        self.framer = Framer(shop)
        self.trials = Trials(self.pacer, planner, self.framer)
        self.afresh = False  # whether the network was cut so deeply that it had to learn again
        self.seconds_per_image = 0.0

    def go(self, anchor: Candidate) -> None:
        anchor, order = self.fitted(anchor, None) or anchor, None
        study = self.study(anchor) if self.pacer.affords(2) else None
        step, refused, resize = FIRST_STEP, 0, True
        if study and not anchor.trained and (scout := self.scouted(anchor, study)):
            anchor, order, study, self.afresh = scout.result, scout.choice.order, None, True
            step, self.planner.rates[DEPTH] = STEP_AFTER_SCOUT, LEAP_RATES[DEPTH]
        # Where a smaller input broke the original and no scout mended it, the widths go first.
        fragile = self.framer.worst_drop > self.limit + SCOUT_REACH and not (self.afresh and anchor.plan.size)
        if study and min(self.images_to_study(anchor), len(self.lessons.pool)) > 2 * len(study.places):
            study = None
        while self.pacer.affords(2, 0 if study else self.study_seconds(anchor)):
            study = study or self.study(anchor)
            proposal = self.planner.propose(
                study, self.space.shape(anchor.plan), math.exp(step), resize and not fragile
            )
            if not proposal and fragile:
                fragile, step = False, FIRST_STEP
                continue
            if not proposal:
                break
            trial = self.trials.winner(anchor, study, *proposal, self.afresh)
            child, step = trial.result, min(step, self.trials.gain(anchor, trial.choice))
            share = FIRST_TRY_SHARE if self.pacer.affords(20) else 1
            reach = self.pacer.reach(child, share * self.pacer.left)
            if self.shop.drop(child) > reach and step > LEAST_STEP and refused < 2 and self.pacer.affords(5):
                step *= np.clip(
                    (reach - self.shop.drop(anchor))
                    / max(self.shop.drop(child) - self.shop.drop(anchor), 1e-9),
                    0.35,
                    0.75,
                )
                step, refused = max(step, LEAST_STEP), refused + 1
                continue
            child = self.shop.settled(
                self.pacer.recovered(child, 1 if step <= 1.5 * LEAST_STEP else 1.7 * share)
            )
            refused = 0
            if self.shop.keep(child, trial.choice.order):
                # The less of the remaining time this step took, the longer the next can be.
                step *= np.clip(0.35 * math.log(1 + max(self.shop.left, 0) / child.trained), 0.5, 1.6)
                anchor, order, study, resize = child, trial.choice.order, None, True
            else:
                # A smaller size shines in a short trial, so after failing it would win the next one too.
                step, resize = step / 2, child.plan.size == anchor.plan.size
                if larger := self.fitted(child, trial.choice.order, to_beat=anchor):
                    anchor, order, study = larger, trial.choice.order, None
            step = min(max(step, LEAST_STEP), LONGEST_STEP)
        if anchor.trained:
            self.fitted(anchor, order)

    def fitted(
        self, start: Candidate, order: str | None, to_beat: Candidate | None = None
    ) -> Candidate | None:
        if not self.pacer.resizable:
            return None
        least = -WORTHWHILE  # below the original's size, so that it counts too
        if to_beat:  # time goes roughly with the input's area
            ours, theirs = (self.planner.cost(self.space.shape(each.plan)) for each in (start, to_beat))
            least = max(least, self.framer.shrinkage(start.plan.size) - math.log(theirs / ours) + WORTHWHILE)
        return self.framer.fitted(start, order, least)

    def images_to_study(self, parent: Candidate) -> int:
        """A pooled layer gets one sample an image, so ten times the images can halve a light cut's loss."""
        least = images_to_judge(parent.network)
        if not self.seconds_per_image or self.afresh:
            return least
        return int(np.clip(STUDY_SHARE * self.shop.left / self.seconds_per_image, least, MOST_STUDIED))

    def study(self, parent: Candidate) -> Study:
        progress.status("studying the channels")
        began = time.monotonic()
        study = Study(self.space, parent.network, parent.plan, self.lessons, self.images_to_study(parent))
        self.seconds_per_image = (time.monotonic() - began) / len(study.places)
        keep_relevance(self.shop.run, study)
        return study

    def study_seconds(self, parent: Candidate) -> float:
        return 1.5 * self.seconds_per_image * self.images_to_study(parent)  # ranking and planning follow

    def scouted(self, parent: Candidate, study: Study) -> Trial | None:
        """Deep cuts first: a small network trains so fast that it can pass sooner than a light cut.

        A smaller input is the cheapest cut, unless it erases fine detail. So one scout keeps the size.
        """
        usual, rivals = self.pacer.recipe, [NARROW] * self.pacer.resizable
        if deep := self.scout(parent, study, DEEP):
            if found := self.pursued(parent, deep, DEEP):
                return found
            rivals += [SMALL] * (self.shop.drop(deep.result) <= self.limit + HOPELESS)
        tried = [(trial, scout) for scout in rivals if (trial := self.scout(parent, study, scout))]
        for trial, scout in sorted(tried, key=lambda pair: self.shop.drop(pair[0].result)):
            if found := self.pursued(parent, trial, scout):
                return found
        self.pacer.recipe, self.pacer.decay = usual, FIRST_DECAY
        return None

    def scout(self, parent: Candidate, study: Study, scout: Scout) -> Trial | None:
        progress.status("trying a deep cut")
        shape = self.space.shape(parent.plan)
        step = scout.depth * self.space.area(shape.size)
        if step < 2 or not self.pacer.affords(5):
            return None
        if not (choice := self.planner.leap(study, shape, step, scout.resize)):
            return None
        plan, seconds = self.planner.plan(study, choice), np.clip(self.shop.left / 8, 0.1, SCOUT_SECONDS)
        return Trial(choice, *self.shop.make([self.shop.order(study.parent, plan, scout.recipe, seconds)]))

    def pursued(self, parent: Candidate, trial: Trial, scout: Scout) -> Trial | None:
        """Recovered, if it is within reach, and logged. None unless it then keeps to the limit."""
        child, self.pacer.recipe = trial.result, scout.recipe
        total, worst = child.verdict.drop.measured, child.verdict.breakdown.riskiest_class
        # It has learnt the rest and next to nothing of one class, so the smaller input has erased that class.
        erased = scout.resize and total < self.limit + NARROW.reach and worst and worst.drop > UNSEEN
        if (
            self.shop.drop(child) < self.limit + SCOUT_REACH
            and total < self.limit + scout.reach
            and not erased
        ):
            child = self.shop.settled(self.pacer.recovered(child, 0.4))
        if self.shop.keep(child, trial.choice.order):
            return Trial(trial.choice, child)
        near = self.shop.drop(child) < self.limit + NEAR_MISS
        larger = self.fitted(child, trial.choice.order, parent) if near else None
        return Trial(trial.choice, larger) if larger else None
