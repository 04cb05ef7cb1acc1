"""What the search does with a candidate: make it, time it and log it, against the clock."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from edgesel.core import progress
from edgesel.evolution.latency import LatencyModel
from edgesel.evolution.parent import Parent
from edgesel.evolution.realising import Candidate, Crew, Kit, Order
from edgesel.evolution.recording import UNMERGED, record
from edgesel.evolution.shipping import time_models
from edgesel.graph.merging import merged
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.storage import to_bytes
from edgesel.recovery.distillation import RECIPES
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL
from edgesel.targets.target import Target


@dataclass
class Workshop:
    run: Run
    kit: Kit
    crew: Crew  # the kit itself, or a cluster with a copy of it on each worker
    latency: LatencyModel
    target: Target | None
    deadline: float
    overhead: float = 0.0  # seconds to repair, convert and score one candidate

    def __post_init__(self) -> None:
        self.space, self.shipping, self.examiner = self.kit.space, self.kit.shipping, self.kit.examiner

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def limit(self) -> float:
        return self.run.constraint.max_drop

    def drop(self, child: Candidate) -> float:
        """Its worst loss, of the total, a class or an output, in points that compare with `limit`."""
        verdict = child.verdict
        return self.run.constraint.drop(verdict.drop.measured, verdict.drop.cautious, verdict.breakdown)

    def order(self, start: Network | Parent, plan: Plan, recipe: int = 0, seconds: float = 0) -> Order:
        sizes = {plan.size, start.plan.size} if isinstance(start, Parent) else set()
        graphs = {size: self.space.at(size).network.graph for size in sizes}
        return Order(start, plan, RECIPES[recipe], seconds, self.shipping.float_layers, graphs)

    def make(self, orders: Sequence[Order]) -> list[Candidate]:
        began, turns = time.monotonic(), math.ceil(len(orders) / self.crew.size)
        candidates = self.crew.realise(orders, self.deadline)
        self.overhead = max(0, (time.monotonic() - began) / turns - orders[0].seconds)
        return [replace(each, trained=order.seconds) for each, order in zip(candidates, orders, strict=True)]

    def converted(self, network: Network, plan: Plan) -> Candidate:
        model = (
            self.shipping.tune(network, self.target)
            if plan.precision == "int8"
            else self.shipping.convert(network, plan.precision)
        )
        return Candidate(network, plan, model, self.examiner.verdict(model))

    def settled(self, child: Candidate) -> Candidate:
        """Which layers are best left in float changes as the network shrinks."""
        if child.plan.precision != "int8" or self.drop(child) > self.limit or self.left < 10 * self.overhead:
            return child
        before = self.shipping.float_layers
        model = self.shipping.tune(merged(child.network), self.target)
        if self.shipping.float_layers == before:
            return child
        tuned = replace(child, model=model, verdict=self.examiner.verdict(model))
        if self.drop(tuned) <= self.limit:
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
        shipped = child.network if name == ORIGINAL else merged(child.network)
        run.file(name, UNMERGED).unlink(missing_ok=True)  # a killed search may have left one under this name
        if shipped is not child.network:
            run.write(name, UNMERGED, to_bytes(child.network))
        entry = record(run, name, shipped, child.plan, child.model, child.verdict, order=order, **timing)
        objection = run.constraint.objection(entry)
        size = f"{entry.input_described}, " if entry.input_size else ""
        progress.note(
            f"{entry.id}: {size}{entry.parameters:,} parameters, {ms:.3g} ms, {entry.val_accuracy:.2f} on val"
            + (f" ({objection})" if objection else "")
        )
        return not objection
