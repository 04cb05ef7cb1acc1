"""What the search does with a candidate: make it, time it and log it, against the clock."""

import time
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import count

from edgesel.core import progress
from edgesel.evolution.examiner import Examiner
from edgesel.evolution.latency import LatencyModel
from edgesel.evolution.realising import Candidate, InThisThread, realise
from edgesel.evolution.recording import record
from edgesel.evolution.shipping import Shipping, time_models
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.recovery.distillation import Recipe
from edgesel.runs.choosing import within
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL
from edgesel.targets.target import Target


@dataclass
class Workshop:
    run: Run
    shipping: Shipping
    examiner: Examiner
    latency: LatencyModel
    target: Target | None
    deadline: float
    executor: Executor = field(default_factory=InThisThread)
    overhead: float = 0.0  # seconds to convert and score one candidate

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def make(self, start: Network, plan: Plan, recipe: Recipe, seconds: float) -> Candidate:
        began = time.monotonic()
        candidate = self.executor.submit(
            realise, self.shipping, self.examiner, start, plan, recipe, seconds
        ).result()
        self.overhead = max(0, time.monotonic() - began - seconds)
        return candidate

    def converted(self, network: Network, plan: Plan) -> Candidate:
        model = (
            self.shipping.tune(network, self.target)
            if plan.precision == "int8"
            else self.shipping.convert(network, plan.precision)
        )
        return Candidate(network, plan, model, self.examiner.verdict(model))

    def settled(self, child: Candidate) -> Candidate:
        """Which layers are best left in float changes as the network shrinks."""
        if child.plan.precision != "int8" or child.drop > self.run.max_drop or self.left < 10 * self.overhead:
            return child
        before = self.shipping.float_layers
        model = self.shipping.tune(child.network, self.target)
        if self.shipping.float_layers == before:
            return child
        tuned = replace(child, model=model, verdict=self.examiner.verdict(model))
        if tuned.drop <= self.run.max_drop:
            return tuned
        self.shipping.float_layers = before
        return child

    def keep(self, child: Candidate, order: str | None, name: str | None = None) -> bool:
        """Time it and log it. True if it keeps to the limit."""
        run, original = self.run, self.run.entries.get(ORIGINAL)
        if self.target:
            (ms,) = time_models(self.target, [child.model])
            timing = {"latency_ms": ms, "speedup": ((original and original.latency_ms) or ms) / ms}
        else:
            ms = self.latency.predict(self.latency.space.shape(child.plan))
            timing = {"predicted_latency_ms": ms}
        taken = {entry.network for entry in run.entries.values()}
        name = name or next(free for number in count(1) if (free := f"p{number}") not in taken)
        entry = record(
            run, name, child.network, child.plan, child.model, child.verdict, order=order, **timing
        )
        passed = within(entry, run.max_drop)
        size = "{}x{}, ".format(*entry.input_size) if entry.input_size else ""
        fault = (
            "over the limit"
            if child.verdict.drop.measured > run.max_drop
            else "too close to the limit to trust"
        )
        progress.note(
            f"{entry.id}: {size}{entry.parameters:,} parameters, {ms:.3g} ms, {entry.val_accuracy:.2f} on val"
            + ("" if passed else f" ({fault})")
        )
        return passed
