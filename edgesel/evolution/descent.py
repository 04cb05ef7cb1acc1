"""The search's strategy: cut, recover, measure, and go on from the best model that keeps to the limit.

Each child starts from its recovered parent, so training adds up. A short trial says how long a cut will
take to recover, and the step is sized so that it can. That finds the limit whether it is at 1.2x or 100x.
"""

import math
import time
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from edgesel.core import progress
from edgesel.evolution.evidence import keep_relevance
from edgesel.evolution.framing import Framer
from edgesel.evolution.genome import Choice
from edgesel.evolution.nsga import LATENCY
from edgesel.evolution.planner import DEPTH, LEAP_RATES, Planner
from edgesel.evolution.realising import Candidate
from edgesel.evolution.study import Study
from edgesel.evolution.workshop import Workshop
from edgesel.recovery.distillation import RECIPES
from edgesel.recovery.lessons import images_to_judge

FIRST_STEP, STEP_AFTER_SCOUT, LEAST_STEP, LONGEST_STEP = map(math.log, (1.35, 2.0, 1.06, 3.0))
WORTHWHILE = math.log(1.02)
STUDY_SHARE, MOST_STUDIED = 0.035, 2000
SCOUTS = ((20.0, 4), (4.5, 3))  # how many times less they cost, and their recipes
SCOUT_SECONDS = 5.0
# Points past the limit: worth a larger input, worth recovering, and not worth the next scout.
NEAR_MISS, SCOUT_REACH, HOPELESS = 1.0, 18.0, 30.0
PLENTY = 10_000  # training images, from which bolder steps do not forget what the model knew
# The part of the drop that training can remove falls as a power of time: at first, at least and at most.
FIRST_DECAY, LEAST_DECAY, MOST_DECAY = 0.4, 0.3, 1.0
MOST_GROWTH, STALLED = 6, 0.97  # a bout's length over all before it; the share of a loss that it leaves
RIVALS_SHARE, FIRST_TRY_SHARE = 0.14, 0.4  # of the time
CLEARLY = 1.15  # a ratio of losses that is more than noise


@dataclass(frozen=True)
class Trial:
    choice: Choice
    result: Candidate


class Descent:
    def __init__(self, shop: Workshop, planner: Planner) -> None:
        self.shop, self.planner, self.space = shop, planner, planner.space
        self.lessons, self.limit = shop.shipping.lessons, shop.run.max_drop
        self.framer = Framer(shop)
        self.resizable = planner.objective == LATENCY and len(self.space.sizes(most=2)) > 1
        self.trial_seconds = 0.15 * math.sqrt(max(shop.left, 1))
        self.rivals_seconds = RIVALS_SHARE * shop.left
        self.bolder = len(self.lessons.pool) >= PLENTY
        self.recipe = 2 if self.bolder else 1
        self.afresh = False  # whether the network was cut so deeply that it had to learn again
        self.decay, self.seconds_per_image = FIRST_DECAY, 0.0
        self.rounds = 0

    @property
    def left(self) -> float:
        """Less the time to score the last bout, and then to fit its input size."""
        return self.shop.left - (1.5 + 2.5 * self.resizable) * self.shop.overhead

    def affords(self, trials: float, more: float = 0) -> bool:
        return self.shop.left > trials * (self.trial_seconds + self.shop.overhead) + more

    def go(self, anchor: Candidate) -> None:
        anchor, order = self.fitted(anchor, None) or anchor, None
        study = self.study(anchor) if self.affords(2) else None
        step, refused, resize = FIRST_STEP, 0, True
        if study and not anchor.trained and (scout := self.scouted(anchor, study)):
            anchor, order, study, self.afresh = scout.result, scout.choice.order, None, True
            step, self.planner.rates[DEPTH] = STEP_AFTER_SCOUT, LEAP_RATES[DEPTH]
        if study and min(self.images_to_study(anchor), len(self.lessons.pool)) > 2 * len(study.places):
            study = None
        while self.affords(2, 0 if study else self.study_seconds(anchor)):
            study = study or self.study(anchor)
            proposal = self.planner.propose(study, self.space.shape(anchor.plan), math.exp(step), resize)
            if not proposal:
                break
            trial = self.trials(anchor, study, *proposal)
            child, step = trial.result, min(step, self.gain(anchor, trial.choice))
            share = FIRST_TRY_SHARE if self.affords(20) else 1
            reach = self.reach(child, share * self.left)
            if child.drop > reach and step > LEAST_STEP and refused < 2 and self.affords(5):
                step *= np.clip((reach - anchor.drop) / max(child.drop - anchor.drop, 1e-9), 0.35, 0.75)
                step, refused = max(step, LEAST_STEP), refused + 1
                continue
            child = self.shop.settled(self.recovered(child, 1 if step <= 1.5 * LEAST_STEP else 1.7 * share))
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
        if not self.resizable:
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
            + (self.limit - self.floor(child)) * (1 + max(seconds, 0) / child.trained) ** self.decay
        )

    def scouted(self, parent: Candidate, study: Study) -> Trial | None:
        """Deep cuts first: a small network trains so fast that it can pass sooner than a light cut."""
        usual, shape = self.recipe, self.space.shape(parent.plan)
        for depth, self.recipe in SCOUTS:
            progress.status("trying a deep cut")
            step = depth * self.space.area(shape.size)
            if step < 2 or not self.affords(5) or not (choice := self.planner.leap(study, shape, step)):
                break
            plan, seconds = self.planner.plan(study, choice), np.clip(self.shop.left / 8, 0.1, SCOUT_SECONDS)
            (scout,) = self.shop.make([self.shop.order(study.parent, plan, self.recipe, seconds)])
            if scout.drop < self.limit + SCOUT_REACH:
                scout = self.shop.settled(self.recovered(scout, 0.4))
            if self.shop.keep(scout, choice.order):
                return Trial(choice, scout)
            if scout.drop < self.limit + NEAR_MISS and (larger := self.fitted(scout, choice.order, parent)):
                return Trial(choice, larger)
            if scout.drop > self.limit + HOPELESS:
                break
        self.recipe, self.decay = usual, FIRST_DECAY
        return None

    def trials(self, parent: Candidate, study: Study, best: Choice, others: dict[str, Choice]) -> Trial:
        """A short recovery for the predicted best, and for rivals that test the predictors."""
        progress.status("trying cuts")
        if not self.planner.weighed and self.affords(10):
            best = self.planner.weigh_orders(study, best)
        self.rounds += 1
        self.bolder = self.recipe == 0 or (self.bolder and self.recipe < len(RECIPES) - 1)
        other_recipe = self.recipe + (1 if self.bolder else -1)
        kinds = ["size", "recipe", "depth"] if self.rounds in (1, 3) else ["size", "depth", "recipe"]
        here = 2 * (self.rivals_seconds > 0 and self.affords(10))  # rivals that one machine has time for
        kinds = [kind for kind in kinds if kind in (*others, "recipe")][: max(here, self.shop.crew.size - 1)]
        choices = {"best": best} | {kind: replace(others.get(kind, best), order=best.order) for kind in kinds}
        cropping = 0.0 if self.afresh else None  # it can learn any scale, and is better off seeing everything
        orders = [
            self.shop.order(
                study.parent,
                self.framer.framed(parent, self.planner.plan(study, choice), cropping),
                other_recipe if kind == "recipe" else self.recipe,
                self.trial_seconds,
            )
            for kind, choice in choices.items()
        ]
        tried = dict(zip(choices, map(Trial, choices.values(), self.shop.make(orders)), strict=True))
        self.rivals_seconds -= len(kinds) * (self.trial_seconds + self.shop.overhead)
        leader = tried["best"]
        for kind in tried.keys() & others.keys():
            if self.beats(tried[kind], leader, parent):
                self.planner.prefer(kind, tried[kind].choice, leader.choice)
                leader = tried[kind]
        if rival := tried.get("recipe"):
            if CLEARLY * rival.result.verdict.loss < tried["best"].result.verdict.loss:
                self.recipe, leader = other_recipe, rival if leader is tried["best"] else leader
            else:
                self.bolder = not self.bolder
        return leader

    def beats(self, rival: Trial, leader: Trial, parent: Candidate) -> bool:
        """By loss added for the speed gained, since one of them may have gone further."""
        added = np.array([trial.result.verdict.loss - parent.verdict.loss for trial in (rival, leader)])
        if added.min() <= 0:
            return added[0] < added[1]
        prices = added / [self.gain(parent, trial.choice) for trial in (rival, leader)]
        return prices[0] < prices[1]

    def recovered(self, child: Candidate, share: float) -> Candidate:
        """Bouts of training, each as long as the limit seems to need, within a share of the time left."""
        until = self.left * max(0, 1 - share)
        for bout in count():
            room = self.left - until
            if bout and room < self.trial_seconds and child.drop <= self.reach(child, self.left / 2):
                room = self.left / 2  # a near miss is a better bet than starting a smaller step
            if child.drop <= self.limit or room < self.trial_seconds:
                break
            if bout and child.drop > self.reach(child, 3 * room) and share < 1:
                break
            excess = (child.drop - self.floor(child)) / max(self.limit - self.floor(child), 0.01)
            seconds = child.trained * float(np.clip(excess ** (1 / self.decay), 1.5, MOST_GROWTH))
            seconds = room if room < 1.5 * seconds else seconds
            progress.status(f"recovering from a drop of {child.drop:.1f}")
            before, child = child, replace(self.bout(child, seconds), trained=child.trained + seconds)
            self.learn_decay(before, child)
            stalled = (
                child.verdict.loss > STALLED * before.verdict.loss and child.drop > STALLED * before.drop
            )
            if stalled and seconds > 4 * self.trial_seconds and self.resizable and self.affords(8):
                break
        return child

    def learn_decay(self, before: Candidate, after: Candidate) -> None:
        """An easy task recovers far faster than a hard one, and can take longer steps."""
        first, second = (
            max(each.drop - self.floor(each), 0.1 * self.limit, 0.01) for each in (before, after)
        )
        seen = math.log(first / second) / math.log(after.trained / before.trained)
        self.decay = float(np.clip((self.decay + seen) / 2, LEAST_DECAY, MOST_DECAY))

    def bout(self, child: Candidate, seconds: float) -> Candidate:
        """Spare workers try the neighbouring recipes. Training can hurt, and is then undone."""
        recipes = sorted(range(len(RECIPES)), key=lambda other: (abs(other - self.recipe), -other))
        recipes = recipes[: self.shop.crew.size]
        made = self.shop.make([self.shop.order(child.network, child.plan, each, seconds) for each in recipes])
        recipe, longer = min(zip(recipes, made, strict=True), key=lambda pair: pair[1].verdict.loss)
        self.recipe = recipe
        if longer.verdict.loss > child.verdict.loss and longer.drop > child.drop:
            if seconds > 4 * self.trial_seconds or longer.verdict.loss > CLEARLY * child.verdict.loss:
                self.recipe = max(0, recipe - 1)
            return child
        return longer
