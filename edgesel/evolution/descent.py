"""The search itself: cut, recover, measure, and go on from the best model that keeps to the limit.

Each child starts from its recovered parent, so no second of training is spent twice. Steps lengthen
while they come easily and shorten after a failure, which finds the limit whether it is at 1.2x or 100x.
"""

import math
import time
from dataclasses import dataclass, replace
from itertools import count, cycle

import numpy as np
import onnx

from edgesel.core import progress
from edgesel.evolution.examiner import Examiner, Verdict
from edgesel.evolution.genome import Choice
from edgesel.evolution.planner import Planner
from edgesel.evolution.recording import record
from edgesel.evolution.shipping import Shipping
from edgesel.evolution.study import Study
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.recovery.distillation import RECIPES, distil_for_seconds
from edgesel.runs.choosing import within
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL

FIRST_STEP, LEAST_STEP, LONGEST_STEP = map(math.log, (1.35, 1.06, 3.0))
STUDY_VALUES = 30_000_000  # of input; about 200 images at 224 px
GROWTH = 2.0  # each bout of training, over all the candidate has had so far


@dataclass(frozen=True)
class Candidate:
    network: Network
    plan: Plan
    model: onnx.ModelProto
    verdict: Verdict
    trained: float = 0.0  # seconds since its cut

    @property
    def drop(self) -> float:
        return max(self.verdict.drop.measured, self.verdict.drop.cautious)


class Descent:
    def __init__(self, run: Run, planner: Planner, shipping: Shipping, examiner: Examiner, deadline: float) -> None:
        self.run, self.planner, self.shipping, self.examiner = run, planner, shipping, examiner
        self.space, self.lessons, self.deadline = planner.space, shipping.lessons, deadline
        self.limit = run.max_drop
        self.trial_seconds = 0.15 * math.sqrt(max(self.left, 1))
        self.recipe, self.bolder = 1, True
        self.overhead = 0.0  # seconds to convert and score one candidate
        self.extras = cycle(("recipe", "depth"))
        self.names = (name for number in count(1) if not any(e.network == (name := f"p{number}") for e in run.entries.values()))

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def go(self, anchor: Candidate) -> None:
        step, study, opening = FIRST_STEP, None, 0.0
        while self.left > opening + self.trial_seconds + 3 * self.overhead:
            began = time.monotonic()
            progress.status("studying the channels")
            images = int(np.clip(STUDY_VALUES // math.prod(anchor.network.graph.inputs[0].shape), 64, 768))
            study = study or Study(self.space, anchor.network, anchor.plan, self.lessons, images)
            proposal = self.planner.propose(study, self.space.shape(anchor.plan), math.exp(step))
            if not proposal:
                return
            opening = time.monotonic() - began
            child, order = self.trials(anchor, study, *proposal)
            at_once, child = child.drop <= self.limit, self.recovered(child, last=step <= LEAST_STEP)
            if self.keep(child := self.settled(child), order):
                ease = 0.7 if not at_once else 2.0 if child.drop < self.limit / 2 else 1.2
                anchor, study, step = child, None, step * (1.0 if ease < 1 and child.trained < self.left / 20 else ease)
            else:
                step /= 2
            step = min(max(step, LEAST_STEP), LONGEST_STEP)

    def examined(self, network: Network, plan: Plan, trained: float = 0.0, tune: bool = False) -> Candidate:
        began = time.monotonic()
        model = self.shipping.convert(network, plan.precision, tune=tune)
        candidate = Candidate(network, plan, model, self.examiner.verdict(model), trained)
        self.overhead = time.monotonic() - began
        progress.debug(f"{self.left:.0f} {plan.size} {plan.precision} dropped {len(plan.dropped)} x{self.planner.cost(self.space.whole) / self.planner.cost(self.space.shape(plan)) if len(self.planner.latency.profile.samples)>3 else 0:.2f} r{self.recipe} t{trained:.0f} fl{self.shipping.float_layers} loss {candidate.verdict.loss:.3f} drop {candidate.verdict.drop.measured:.2f} {candidate.verdict.drop.cautious:.2f} oh {self.overhead:.1f} made {self.lessons.made}")
        return candidate

    def realise(self, start: Network, plan: Plan, recipe: int, seconds: float, before: float = 0.0) -> Candidate:
        """Train, convert and score. Training can hurt, so the untrained network stays if it is closer."""
        trained = distil_for_seconds(start, self.lessons, RECIPES[recipe], seconds)
        if not all(weight.isfinite().all() for weight in trained.parameters()):
            trained = start
        return self.examined(trained, plan, before + seconds)

    def trials(self, parent: Candidate, study: Study, best: Choice, others: dict) -> tuple[Candidate, str]:
        """A short recovery for the predicted best, and for rivals that test what the predictors cannot know."""
        progress.status("trying cuts")
        if parent.plan.kept == {}:
            best = self.planner.weigh_orders(study, best)
        base = self.planner.cost(self.space.shape(parent.plan))
        start = study.repaired(plan := self.planner.plan(study, best))
        leader = self.realise(start, plan, self.recipe, self.trial_seconds)
        for kind in ("size", next(self.extras), *(["recipe"] if leader.drop > 3 * self.limit + 1 else [])):
            if self.left < 8 * (self.trial_seconds + self.overhead):
                break
            if kind in others:
                choice = replace(others[kind], order=best.order)
                other_start = study.repaired(plan := self.planner.plan(study, choice))
                rival = self.realise(other_start, plan, self.recipe, self.trial_seconds)
                # Steps are coarse, so one of the two may have gone further. Charge each for its own distance.
                gains = [math.log(base / self.planner.cost(each.shape)) for each in (best, choice)]
                price = max(0, leader.verdict.loss - parent.verdict.loss) / gains[0]
                if rival.verdict.loss - price * (gains[1] - gains[0]) < leader.verdict.loss:
                    self.planner.prefer(kind, choice, best)
                    best, start, leader = choice, other_start, rival
            elif kind != "size":
                self.bolder = self.recipe == 0 or (self.bolder and self.recipe < len(RECIPES) - 1)
                recipe = self.recipe + (1 if self.bolder else -1)
                rival = self.realise(start, leader.plan, recipe, self.trial_seconds)
                if rival.verdict.loss < leader.verdict.loss:
                    self.recipe, leader = recipe, rival
                else:
                    self.bolder = not self.bolder
        return leader, best.order

    def recovered(self, child: Candidate, last: bool) -> Candidate:
        """Longer and longer bouts, for as long as the gain so far promises that the limit can be met."""
        first, patience = child, self.left * (1.0 if last else 0.5)
        while child.drop > self.limit and (room := self.left - 3 * self.overhead) > self.trial_seconds:
            if child.trained > first.trained:
                rate = max(first.drop - child.drop, 0) / math.log(child.trained / first.trained)
                hope = (0.6 * rate + 0.1 * self.limit) * math.log(max(patience / child.trained, 1))
                if child.drop - hope > self.limit and room > 6 * (self.trial_seconds + self.overhead):
                    break
            seconds = GROWTH * child.trained
            seconds = room if room < 1.6 * seconds else seconds
            progress.status(f"recovering from a drop of {child.drop:.1f}")
            longer = self.realise(child.network, child.plan, self.recipe, seconds, child.trained)
            if longer.verdict.loss < child.verdict.loss or longer.drop <= self.limit:
                child = longer
            else:
                child, self.recipe = replace(child, trained=longer.trained), max(0, self.recipe - 1)
        return child

    def settled(self, child: Candidate) -> Candidate:
        """Which layers are best left in float changes as the network shrinks."""
        if child.plan.precision != "int8" or child.drop > self.limit or self.left < 10 * self.overhead:
            return child
        before = self.shipping.float_layers
        model = self.shipping.convert(child.network, "int8", tune=True)
        if self.shipping.float_layers == before:
            return child
        tuned = replace(child, model=model, verdict=self.examiner.verdict(model))
        return tuned if tuned.drop <= self.limit else child

    def keep(self, child: Candidate, order: str | None, name: str | None = None) -> bool:
        """Time it and log it. True if it keeps to the limit."""
        shape, original = self.space.shape(child.plan), self.run.entries.get(ORIGINAL)
        if self.shipping.target:
            (ms,) = self.shipping.time([child.model])
            self.planner.latency.learn([shape], [ms])
            timing = {"latency_ms": ms, "speedup": (original.latency_ms if original and original.latency_ms else ms) / ms}
        else:
            ms = self.planner.latency.predict(shape)
            timing = {"predicted_latency_ms": ms}
        entry = record(self.run, name or next(self.names), child.network, child.plan, child.model, child.verdict, order=order, **timing)
        passed = within(entry, self.limit)
        size = "{}x{}, ".format(*entry.input_size) if entry.input_size else ""
        outcome = "" if passed else " (over the limit)" if child.verdict.drop.measured > self.limit else " (too close to the limit to trust)"
        progress.note(f"{entry.id}: {size}{entry.parameters:,} parameters, {ms:.3g} ms, {entry.val_accuracy:.2f} on val{outcome}")
        return passed
