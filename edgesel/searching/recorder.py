"""Timing a candidate on the target, and putting it in the run."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import onnx

from edgesel.candidates.builder import Builder, Candidate
from edgesel.candidates.recording import UNMERGED, record
from edgesel.core import progress
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.storage import to_bytes
from edgesel.latency.model import LatencyModel, Sample
from edgesel.latency.probes import time_beside_reference, timeable
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry
from edgesel.targets.target import Target

SECONDS, CAREFUL_SECONDS = 0.06, 0.4  # of timing; the second where there is a limit on latency


@dataclass(frozen=True)
class Recorder:
    run: Run
    builder: Builder
    latency: LatencyModel
    target: Target | None

    def fastest_int8(self, network: Network) -> tuple[int, onnx.ModelProto]:
        """Its float layers and its model, among the variants that are accurate."""
        variants = list(self.builder.converter.accurate_int8(network).items())
        if not self.target or len(variants) == 1:
            return variants[0]
        files = [timeable(self.target, model) for _, model in variants]
        times = [timing.median_ms for timing in self.target.time(files, SECONDS * len(files))]
        return variants[times.index(min(times))]

    def with_best_float_layers(self, candidate: Candidate) -> Candidate:
        """Which layers are best left in float changes as the network shrinks."""
        layers, model = self.fastest_int8(candidate.merged)
        if layers == candidate.plan.float_layers:
            return candidate
        plan, evaluation = candidate.plan.having(float_layers=layers), self.builder.evaluator.evaluate(model)
        return replace(candidate, plan=plan, model=model, evaluation=evaluation)

    def record(self, candidate: Candidate, name: str | None = None) -> Entry:
        run, taken = self.run, {entry.network for entry in self.run.entries.values()}
        name = name or next(free for number in count(1) if (free := f"p{number}") not in taken)
        run.file(name, UNMERGED).unlink(missing_ok=True)  # a killed search may have left one under this name
        if candidate.merged is not candidate.network:
            run.write(name, UNMERGED, to_bytes(candidate.network))
        facts = self._timed(candidate) | {"order": _main_criterion(candidate.plan)}
        entry = record(
            run, name, candidate.merged, candidate.plan, candidate.model, candidate.evaluation, **facts
        )
        objection = run.constraint.objection(entry)
        size = f"{entry.input_described}, " if entry.input_size else ""
        progress.note(
            f"{entry.id}: {size}{entry.parameters:,} parameters, {entry.best_known_ms:.3g} ms, "
            f"{entry.val_accuracy:.2f} on val" + (f" ({objection})" if objection else "")
        )
        return entry

    def note_failure(self, reason: str) -> None:
        if reason:
            self.run.note(f"A candidate failed, and was left out ({reason}).")

    def _timed(self, candidate: Candidate) -> dict[str, Any]:
        plan, shape = candidate.plan, self.latency.space.shape(candidate.plan)
        if not self.target:
            return {"predicted_latency_ms": self.latency.predict(shape, plan.float_layers)}
        limited, files = self.run.constraint.max_latency, [timeable(self.target, candidate.model)]
        ((ms, timing),) = time_beside_reference(
            self.latency, self.target, files, CAREFUL_SECONDS if limited else SECONDS
        )
        if candidate.merged is candidate.network and not (plan.frame or plan.float_layers):  # like a probe
            self.latency.learn([Sample(shape=shape, ms=ms, problems=timing.faults)])
        if limited:  # the reference may have been timed at a busy moment, and other work only ever adds time
            ms = min(ms, *timing.rounds_ms)
        original = self.run.entries.get(ORIGINAL)
        speedup = ((original and original.latency_ms) or ms) / ms
        return {"latency_ms": ms, "speedup": speedup, "problems": timing.faults}


def _main_criterion(plan: Plan) -> str | None:
    totals = sum(map(Counter, plan.removed_by.values()), Counter[str]())
    return max(totals, key=totals.__getitem__, default=None)
