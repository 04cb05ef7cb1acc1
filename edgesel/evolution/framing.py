"""How much of the image a network reads, and at what scale.

A smaller input can come from shrinking the image or, under --crop, from leaving out its margins. A CNN is
tuned to the scale that it was trained at, so a mix of the two often loses half as much as shrinking alone.
"""

import math
import time
from dataclasses import replace
from itertools import islice

import numpy as np

from edgesel.core import progress
from edgesel.evolution.realising import Candidate
from edgesel.evolution.space import Size
from edgesel.evolution.workshop import Workshop
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.recovery.lessons import images_to_judge

# The share of a change in size that the margins take, with a handicap: what is cut off is lost for good.
CROPPING = {0.0: 1.0, 0.5: 1.0, 1.0: 1.03}
MOST_ZOOM = 1.5  # of the input's side over the side that is read
TRIES = 3
SLOPE, FARTHEST = 2.0, 0.7  # points lost per unit of shrinkage; the longest stride, in those units


class Framer:
    def __init__(self, shop: Workshop) -> None:
        self.shop, self.space, self.limit = shop, shop.space, shop.limit
        self.crop = bool(shop.run.manifest.options.get("crop"))
        self._judged: Network | None = None
        self._cropping = 0.0
        self.seconds = 0.0  # that one try took
        self.worst_drop = 0.0  # of any try

    def shrinkage(self, size: Size) -> float:
        return -math.log(self.space.area(size))

    def framed(self, parent: Candidate, plan: Plan, cropping: float | None = None) -> Plan:
        """`plan`, in the frame that suits the parent's weights at its size, judged on training images."""
        if not self.crop:
            cropping = 0.0
        if cropping is None and self._judged is not parent.network:
            frames = {share: self._frame(parent.plan, plan.size, share) for share in CROPPING}
            distinct = set(frames.values())
            losses = {
                frame: self._loss(parent, plan.size, frame) if len(distinct) > 1 else 0 for frame in distinct
            }
            self._cropping = min(CROPPING, key=lambda share: CROPPING[share] * losses[frames[share]])
            self._judged = parent.network if len(distinct) == len(frames) else None
        share = self._cropping if cropping is None else cropping
        return plan.having(frame=self._frame(parent.plan, plan.size, share))

    def _frame(self, parent: Plan, size: Size, cropping: float) -> tuple[int, int] | None:
        space, preprocessing = self.space, self.space.channels.network.card.preprocessing
        if size == parent.size or not preprocessing:
            return parent.frame
        here, before = self.shrinkage(size), self.shrinkage(parent.size)
        wanted = here - (before - self.shrinkage(parent.frame or parent.size)) - cropping * (here - before)
        allowed = [f for f in space.ladder if 0 <= here - self.shrinkage(f) <= 2 * math.log(MOST_ZOOM)]
        frame = min(allowed, key=lambda frame: abs(self.shrinkage(frame) - wanted))
        return None if frame == size else frame or preprocessing.size

    def _loss(self, parent: Candidate, size: Size, frame: tuple[int, int] | None) -> float:
        network = self._rebuilt(parent, parent.plan.having(size=size, frame=frame))
        return self.shop.shipping.lessons.loss_of(network, images_to_judge(parent.network))

    def _rebuilt(self, parent: Candidate, plan: Plan) -> Network:
        return self.space.build(plan, parent.network.weights, parent.plan)

    def fitted(self, start: Candidate, order: str | None, least: float) -> Candidate | None:
        """The same weights on the smallest input that keeps to the limit, with no training.

        This spends what a model has to spare, and rescues one that narrowly fails. Sizes whose shrinkage
        is not above `least` are of no interest.
        """
        passing, failing = (start, None) if self.shop.drop(start) <= self.limit else (None, start)
        for _ in range(TRIES):
            began = time.monotonic()
            if self.shop.left < max(self.seconds, self.shop.overhead):
                break
            if not (sizes := self._next_size(passing, failing, least)):
                break
            progress.status("fitting the input size")
            plan = self.framed(start, start.plan.having(size=sizes[0]))
            (tried,) = self.shop.make([self.shop.order(self._rebuilt(start, plan), plan)])
            tried = replace(tried, trained=start.trained)
            passing, failing = (tried, failing) if self.shop.keep(tried, order) else (passing, tried)
            self.seconds, self.worst_drop = (
                time.monotonic() - began,
                max(self.worst_drop, self.shop.drop(tried)),
            )
        return passing

    def _next_size(self, passing: Candidate | None, failing: Candidate | None, least: float) -> list[Size]:
        """One, or none."""
        low = self.shrinkage(passing.plan.size) if passing else least
        high = self.shrinkage(failing.plan.size) if failing else math.inf
        if passing and failing:
            guess = low + (high - low) * (self.limit - self.shop.drop(passing)) / max(
                self.shop.drop(failing) - self.shop.drop(passing), 1e-9
            )
        elif passing:
            guess = low + min((self.limit - self.shop.drop(passing)) / SLOPE, FARTHEST)
        elif failing:
            guess = high - (self.shop.drop(failing) - self.limit) / SLOPE
        between = [size for size in self.space.ladder if low < self.shrinkage(size) < high]
        # Even the nearest size is a poor bet when the limit seems to lie far short of it.
        if not between or guess - low < 0.2 * (self.shrinkage(between[0]) - low):
            return []
        nearest = np.argsort([abs(self.shrinkage(size) - guess) for size in between])
        return list(islice(filter(self.space.accepts, (between[place] for place in nearest)), 1))
