"""The search's strategy: cut, recover, measure, and go on from the best model that keeps to the limit.

Each child starts from its recovered parent, so training adds up. A short trial says how long a cut will
take to recover, and the step is sized so that it can. That finds the limit whether it is at 1.2x or 100x.
"""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from edgesel.core import progress
from edgesel.evolution.evidence import keep_relevance
from edgesel.evolution.genome import Choice
from edgesel.evolution.planner import Kind, Planner
from edgesel.evolution.realising import Candidate
from edgesel.evolution.study import Study
from edgesel.evolution.workshop import Workshop
from edgesel.graph.network import Network
from edgesel.recovery.distillation import RECIPES

FIRST_STEP, LEAST_STEP, LONGEST_STEP = map(math.log, (1.35, 1.06, 3.0))
STUDY_VALUES = 30_000_000  # of input; about 200 images at 224 px
SCOUTS = ((20.0, 4), (4.5, 3))  # how many times less they cost, and their recipes
SCOUT_SECONDS = 5.0
SCOUT_REACH, HOPELESS = 18.0, 30.0  # points past the limit: worth recovering, and not worth the next scout
PLENTY = 10_000  # training images, from which bolder steps do not forget what the model knew
DECAY = 0.4  # the part of the drop that training can remove falls as this power of time
RIVALS_SHARE, FIRST_TRY_SHARE = 0.14, 0.4  # of the time
CLEARLY = 1.15  # a ratio of losses that is more than noise
SIZE_HANDICAP = 1.2  # lost detail comes back less with training than lost channels do


@dataclass(frozen=True)
class Trial:
    choice: Choice
    start: Network  # repaired, and not yet trained
    result: Candidate


class Descent:
    def __init__(self, shop: Workshop, planner: Planner) -> None:
        self.shop, self.planner, self.space = shop, planner, planner.space
        self.lessons, self.limit = shop.shipping.lessons, shop.run.max_drop
        self.trial_seconds = 0.15 * math.sqrt(max(shop.left, 1))
        self.rivals_seconds = RIVALS_SHARE * shop.left
        self.recipe, self.bolder = 2 if len(self.lessons.pool) >= PLENTY else 1, True
        self.study_seconds = 0.0
        self.rounds = 0

    def affords(self, trials: float, more: float = 0) -> bool:
        return self.shop.left > trials * (self.trial_seconds + self.shop.overhead) + more

    def go(self, anchor: Candidate) -> None:
        study: Study | None = self.study(anchor)
        if study and not anchor.trained and (scout := self.scouted(anchor, study)):
            anchor, study = scout, None
        step, refused, resize = FIRST_STEP, 0, True
        while self.affords(1.3, 0 if study else self.study_seconds):
            study = study or self.study(anchor)
            proposal = self.planner.propose(study, self.space.shape(anchor.plan), math.exp(step), resize)
            if not proposal:
                return
            trial = self.trials(anchor, study, *proposal)
            child, step = trial.result, min(step, self.gain(anchor, trial.choice))
            share = FIRST_TRY_SHARE if self.affords(20) else 1
            reach = self.reach(child, share * self.shop.left)
            if child.drop > reach and step > LEAST_STEP and refused < 2 and self.affords(5):
                step *= np.clip((reach - anchor.drop) / max(child.drop - anchor.drop, 1e-9), 0.35, 0.75)
                step, refused = max(step, LEAST_STEP), refused + 1
                self.rivals_seconds = max(self.rivals_seconds, self.trial_seconds)
                continue
            child, refused = (
                self.shop.settled(self.recovered(child, 1 if step <= 1.5 * LEAST_STEP else 1.7 * share)),
                0,
            )
            passed = self.shop.keep(child, trial.choice.order)
            if not passed and (larger := self.enlarged(child, anchor)):
                child, resize, passed = larger, False, self.shop.keep(larger, trial.choice.order)
            if passed:
                # The less of the remaining time this step took, the longer the next can be.
                ease = np.clip(0.35 * math.log(1 + max(self.shop.left, 0) / child.trained), 0.5, 1.6)
                anchor, study, step = child, None, step * ease
                resize = resize or child.trained < 3 * self.trial_seconds
            else:
                # A smaller size shines in a short trial, so after failing it would win the next one too.
                step, resize = step / 2, resize and child.plan.size == anchor.plan.size
            step = min(max(step, LEAST_STEP), LONGEST_STEP)

    def enlarged(self, failed: Candidate, anchor: Candidate) -> Candidate | None:
        """The same weights on the next larger input, so that the training of a near miss is not wasted."""
        sizes = self.space.sizes(
            anchor.plan.size, self.space.area(failed.plan.size) / self.space.area(anchor.plan.size)
        )
        sizes = [size for size in sizes if self.space.area(size) > self.space.area(failed.plan.size)]
        if not sizes or failed.drop > 2 * self.limit or not self.affords(2):
            return None
        plan = failed.plan.model_copy(update={"size": sizes[-1]})
        before, after = (self.planner.cost(self.space.shape(each)) for each in (anchor.plan, plan))
        if math.log(before / after) < LEAST_STEP:
            return None
        start = self.space.build(plan, failed.network.weights, failed.plan)
        trial = self.shop.make(start, plan, RECIPES[self.recipe], self.trial_seconds)
        return replace(self.recovered(trial, 0.3), trained=failed.trained)

    def study(self, parent: Candidate) -> Study:
        progress.status("studying the channels")
        began = time.monotonic()
        images = int(np.clip(STUDY_VALUES // math.prod(parent.network.graph.inputs[0].shape), 64, 768))
        study = Study(self.space, parent.network, parent.plan, self.lessons, images)
        self.study_seconds = 1.5 * (time.monotonic() - began)  # ranking and planning follow
        keep_relevance(self.shop.run, study)
        return study

    def gain(self, parent: Candidate, choice: Choice) -> float:
        return max(
            1e-3, math.log(self.planner.cost(self.space.shape(parent.plan)) / self.planner.cost(choice.shape))
        )

    def floor(self, child: Candidate) -> float:
        """The drop that no training removes: the allowance for a finite val split."""
        return min(child.verdict.drop.error, 0.6 * self.limit)

    def reach(self, child: Candidate, seconds: float) -> float:
        """The largest drop now that this much more training would bring within the limit."""
        return (
            self.floor(child)
            + (self.limit - self.floor(child)) * (1 + max(seconds, 0) / child.trained) ** DECAY
        )

    def attempt(self, study: Study, choice: Choice, seconds: float) -> Trial:
        start = study.repaired(plan := self.planner.plan(study, choice))
        return Trial(choice, start, self.shop.make(start, plan, RECIPES[self.recipe], seconds))

    def scouted(self, original: Candidate, study: Study) -> Candidate | None:
        """Deep cuts first: a small network trains so fast that it can pass sooner than a light cut."""
        usual, shape = self.recipe, self.space.shape(original.plan)
        for step, self.recipe in SCOUTS:
            progress.status("trying a deep cut")
            if not self.affords(6) or not (choice := self.planner.leap(study, shape, step)):
                break
            scout = self.attempt(study, choice, min(SCOUT_SECONDS, self.shop.left / 8)).result
            if scout.drop < self.limit + SCOUT_REACH:
                scout = self.shop.settled(self.recovered(scout, 0.3, growth=4))
            if self.shop.keep(scout, choice.order):
                return scout
            if scout.drop > self.limit + HOPELESS:
                break
        self.recipe = usual
        return None

    def trials(self, parent: Candidate, study: Study, best: Choice, others: dict[Kind, Choice]) -> Trial:
        """A short recovery for the predicted best, and for rivals that test the predictors."""
        progress.status("trying cuts")
        if not self.planner.weighed and self.affords(10):
            best = self.planner.weigh_orders(study, best)
        leader = self.attempt(study, best, self.trial_seconds)
        self.rounds += 1
        for kind in ("size", "recipe" if self.rounds in (1, 3) else "depth"):
            if self.rivals_seconds <= 0 or not self.affords(8):
                break
            began = time.monotonic()
            if kind == "recipe":
                leader = self.other_recipe(leader)
            elif kind in others:
                rival = self.attempt(study, replace(others[kind], order=best.order), self.trial_seconds)
                if self.beats(rival, leader, parent):
                    self.planner.prefer(kind, rival.choice, leader.choice)
                    leader = rival
            self.rivals_seconds -= time.monotonic() - began
        return leader

    def beats(self, rival: Trial, leader: Trial, parent: Candidate) -> bool:
        """By loss added for the speed gained, since one of them may have gone further."""
        added = np.array([trial.result.verdict.loss - parent.verdict.loss for trial in (rival, leader)])
        if added.min() <= 0:
            return added[0] < added[1]
        areas = [self.space.area(trial.choice.shape.size) for trial in (rival, leader)]
        prices = added / [self.gain(parent, trial.choice) for trial in (rival, leader)]
        return prices[0] * SIZE_HANDICAP ** np.sign(areas[1] - areas[0]) < prices[1]

    def other_recipe(self, leader: Trial) -> Trial:
        self.bolder = self.recipe == 0 or (self.bolder and self.recipe < len(RECIPES) - 1)
        recipe = self.recipe + (1 if self.bolder else -1)
        result = self.shop.make(leader.start, leader.result.plan, RECIPES[recipe], self.trial_seconds)
        if CLEARLY * result.verdict.loss < leader.result.verdict.loss:
            self.recipe = recipe
            return replace(leader, result=result)
        self.bolder = not self.bolder
        return leader

    def recovered(self, child: Candidate, share: float, growth: float = 12) -> Candidate:
        """Bouts of training, each as long as the limit seems to need, within a share of the time left."""
        until = self.shop.left * max(0, 1 - share) + 2 * self.shop.overhead
        for bout in range(100):
            room, rest = self.shop.left - until, self.shop.left - 2 * self.shop.overhead
            if bout and room < self.trial_seconds and child.drop <= self.reach(child, rest / 2):
                room = rest / 2  # a near miss is a better bet than starting a smaller step
            if child.drop <= self.limit or room < self.trial_seconds:
                break
            if bout and child.drop > self.reach(child, 3 * room) and share < 1:
                break
            excess = (child.drop - self.floor(child)) / max(self.limit - self.floor(child), 0.01)
            seconds = float(
                np.clip(child.trained * excess ** (1 / DECAY), 1.5 * child.trained, growth * child.trained)
            )
            seconds = room if room < 1.5 * seconds else seconds
            progress.status(f"recovering from a drop of {child.drop:.1f}")
            longer = self.shop.make(child.network, child.plan, RECIPES[self.recipe], seconds)
            if longer.verdict.loss > child.verdict.loss and longer.drop > child.drop:  # training can hurt
                if seconds > 4 * self.trial_seconds or longer.verdict.loss > CLEARLY * child.verdict.loss:
                    self.recipe = max(0, self.recipe - 1)
                longer = child
            child = replace(longer, trained=child.trained + seconds)
        return child
