"""Searching against a target that takes long to load each model, as TensorRT does to build an engine.

The usual number of loads would leave no time to prune. So a few probes steer the search, as a profile
does, and only the models that may be chosen are timed, at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from edgesel.candidates.reported_figures import time_entries
from edgesel.core import clock
from edgesel.graph.plan import Precision
from edgesel.graph.space import Shape
from edgesel.latency.model import STEPS, LatencyModel, Sample
from edgesel.latency.probes import SECONDS_EACH, probe, random_shapes
from edgesel.runs.choosing import choose
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry, Objective
from edgesel.targets.target import Target

# A load is slow if it takes this long, and the usual number of them would fill the budget.
LEAST_SECONDS, USUAL_LOADS = 2.0, 200
PROBES_SHARE, CLOSING_SHARE = 0.22, 0.17  # of the budget
LEAST_CLOSING = 3  # loads: to time the original and the choice, and to check the choice's outputs


@dataclass(frozen=True)
class SlowLoads:
    latency: LatencyModel
    target: Target
    seconds: float  # for each load
    budget: float

    @classmethod
    def if_found(cls, latency: LatencyModel, target: Target, budget: float) -> SlowLoads | None:
        """By one probe of a new shape, since the target may have kept an engine for a known one."""
        shapes = random_shapes(latency.space, [None], "fp32", STEPS[0], len(latency.profile.samples))
        sample, seconds = _timed(latency, target, next(shapes))
        if seconds < max(LEAST_SECONDS, budget / USUAL_LOADS):
            return None
        latency.learn([sample])
        return cls(latency, target, seconds, budget)

    @property
    def closing_loads(self) -> int:
        return max(LEAST_CLOSING, int(CLOSING_SHARE * self.budget / self.seconds))

    def survey(self, precisions: Sequence[Precision]) -> None:
        """The original at each precision, and then random shapes, at the fastest precisions first."""
        latency, space = self.latency, self.latency.space
        wholes = {p: space.whole.model_copy(update={"precision": p}) for p in ("fp32", *precisions)}
        known = {sample.shape for sample in latency.profile.samples}
        unknown = [shape for shape in wholes.values() if shape not in known]
        latency.learn([_timed(latency, self.target, shape)[0] for shape in unknown])
        fastest = sorted(precisions, key=lambda precision: latency.predict(wholes[precision]))
        sizes, seed = space.spread_of_sizes(), len(latency.profile.samples)
        streams = [random_shapes(space, sizes, precision, STEPS[0], seed) for precision in fastest[:2]]
        count = max(0, int(PROBES_SHARE * self.budget / self.seconds) - len(unknown))
        shapes = islice(chain.from_iterable(zip(*streams, strict=True)), count)
        latency.learn([_timed(latency, self.target, shape)[0] for shape in shapes])

    def time_best(self, run: Run, minimize: Objective, seconds: float) -> None:
        """The predictions for the other models are then scaled to agree with these timings."""
        others, best = [e for e in run.entries.values() if e.id != ORIGINAL], list[Entry]()
        while len(best) < self.closing_loads - 2 and (entry := choose(others, run.constraint, minimize)):
            others.remove(entry)
            best.append(entry)
        time_entries(run, self.target, best, seconds, attempts=1)
        pairs = [(e.predicted_latency_ms, e.latency_ms) for e in run.entries.values()]
        predicted, measured = np.log(sorted(pair for pair in pairs if all(pair)) or [(1, 1)]).T
        for entry in others:
            if ms := entry.predicted_latency_ms:
                factor = np.exp(np.interp(np.log(ms), predicted, measured - predicted))
                run.log(run.entries[entry.id].having(predicted_latency_ms=float(ms * factor)))


def _timed(latency: LatencyModel, target: Target, shape: Shape) -> tuple[Sample, float]:
    """And the seconds that did not go to running it."""
    file, began = probe(latency.space, shape, target.device.symmetric_int8), clock.now()
    (timing,) = target.time([file], SECONDS_EACH)
    idle = clock.now() - began - timing.runs * timing.median_ms / 1000
    return Sample(shape=shape, ms=min(timing.rounds_ms), problems=timing.faults), idle
