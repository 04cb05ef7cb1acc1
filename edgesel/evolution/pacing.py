"""How long to train a cut and how boldly, and whether the time left can bring it within the limit."""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from edgesel.core import progress
from edgesel.evolution.realising import Candidate
from edgesel.evolution.workshop import Workshop
from edgesel.recovery.distillation import RECIPES

PLENTY = 10_000  # training images, from which bolder steps do not forget what the model knew
# The part of the drop that training can remove falls as a power of time: at first, at least and at most.
FIRST_DECAY, LEAST_DECAY, MOST_DECAY = 0.4, 0.3, 1.0
MOST_GROWTH, STALLED = 6, 0.97  # a bout's length over all before it; the share of a loss that it leaves
CLEARLY = 1.15  # a ratio of losses that is more than noise


class Pacer:
    def __init__(self, shop: Workshop, resizable: bool) -> None:
        self.shop, self.limit, self.resizable = shop, shop.limit, resizable
        self.trial_seconds = 0.15 * math.sqrt(max(shop.left, 1))
        self.has_plenty = len(shop.shipping.lessons.split) >= PLENTY
        self.recipe, self.decay = 2 if self.has_plenty else 1, FIRST_DECAY

    @property
    def left(self) -> float:
        """Less the time to score the last bout, and then to fit its input size."""
        return self.shop.left - (1.5 + 2.5 * self.resizable) * self.shop.overhead

    def affords(self, trials: float, more: float = 0) -> bool:
        return self.shop.left > trials * (self.trial_seconds + self.shop.overhead) + more

    def floor(self, child: Candidate) -> float:
        """The drop that no training removes: the allowance for a finite val split."""
        return min(child.verdict.drop.error, 0.6 * self.limit)

    def reach(self, child: Candidate, seconds: float) -> float:
        """The largest drop now that this much more training would bring within the limit."""
        return (
            self.floor(child)
            + (self.limit - self.floor(child)) * (1 + max(seconds, 0) / child.trained) ** self.decay
        )

    def recovered(self, child: Candidate, share: float) -> Candidate:
        """Bouts of training, each as long as the limit seems to need, within a share of the time left."""
        until = self.left * max(0, 1 - share)
        for bout in count():
            room = self.left - until
            if (
                bout
                and room < self.trial_seconds
                and self.shop.drop(child) <= self.reach(child, self.left / 2)
            ):
                room = self.left / 2  # a near miss is a better bet than starting a smaller step
            if self.shop.drop(child) <= self.limit or room < self.trial_seconds:
                break
            if bout and self.shop.drop(child) > self.reach(child, 3 * room) and share < 1:
                break
            excess = (self.shop.drop(child) - self.floor(child)) / max(self.limit - self.floor(child), 0.01)
            seconds = child.trained * float(np.clip(excess ** (1 / self.decay), 1.5, MOST_GROWTH))
            seconds = room if room < 1.5 * seconds else seconds
            progress.status(f"recovering from a drop of {self.shop.drop(child):.1f}")
            before, child = child, replace(self.bout(child, seconds), trained=child.trained + seconds)
            self.learn_decay(before, child)
            stalled = child.verdict.loss > STALLED * before.verdict.loss and self.shop.drop(
                child
            ) > STALLED * self.shop.drop(before)
            if stalled and seconds > 4 * self.trial_seconds and self.resizable and self.affords(8):
                break
        return child

    def learn_decay(self, before: Candidate, after: Candidate) -> None:
        """An easy task recovers far faster than a hard one, and can take longer steps."""
        first, second = (
            max(self.shop.drop(each) - self.floor(each), 0.1 * self.limit, 0.01) for each in (before, after)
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
        if longer.verdict.loss > child.verdict.loss and self.shop.drop(longer) > self.shop.drop(child):
            if seconds > 4 * self.trial_seconds or longer.verdict.loss > CLEARLY * child.verdict.loss:
                self.recipe = max(0, recipe - 1)
            return child
        return longer
