"""The candidate log: every step taken so far, and the clock. The schedule knows nothing else."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from edgesel.graph.plan import Precision
from edgesel.runs.choosing import choose, cost, front
from edgesel.runs.constraint import Constraint
from edgesel.runs.records import Objective
from edgesel.searching.steps import Cut, Outcome, Steps

Action = Literal["cut", "train", "resize"]
FIRST_PLANNING = 3.0  # times a candidate's overhead, until it has been measured; models take from 2 to 4


@dataclass(frozen=True)
class Line:
    action: Action
    start: Outcome
    outcomes: list[Outcome]
    turns: int  # candidates that were built one after another
    overhead: float  # the seconds that did not go to training


class Log:
    """Steps are taken through it, so none goes unlogged. Lines are only ever appended."""

    def __init__(
        self,
        steps: Steps,
        recorded: Sequence[Outcome],
        limits: Constraint,
        minimize: Objective,
        precisions: Sequence[Precision],
        clock: Callable[[], float],
        first_overhead: float,
    ) -> None:
        self.steps, self.limits, self.minimize, self.precisions = steps, limits, minimize, precisions
        self.recorded, self.lines, self.clock = list(recorded), list[Line](), clock
        self.first_overhead = first_overhead

    def cut(self, parent: Outcome, cut: Cut) -> list[Outcome]:
        return self._logged("cut", parent, cut.seconds, lambda: self.steps.cut(parent, cut))

    def train(self, start: Outcome, seconds: float, recipes: Sequence[int]) -> list[Outcome]:
        return self._logged("train", start, seconds, lambda: self.steps.train(start, seconds, recipes))

    def resize(self, start: Outcome, shrinkage: float) -> list[Outcome]:
        return self._logged("resize", start, 0, lambda: self.steps.resize(start, shrinkage))

    def record(self, outcome: Outcome, retune: bool = False) -> Outcome:
        if outcome.entry.network:  # it has a name, so it was recorded before
            return outcome
        self.recorded.append(self.steps.record(outcome, retune))
        return self.recorded[-1]

    def _logged(
        self, action: Action, start: Outcome, seconds: float, step: Callable[[], list[Outcome]]
    ) -> list[Outcome]:
        began, outcomes = self.clock(), step()
        turns = max(1, math.ceil(len(outcomes) / self.steps.workers))
        # Without their networks, or memory would grow with every step.
        start, *figures = (replace(each, candidate=None) for each in (start, *outcomes))
        self.lines.append(Line(action, start, figures, turns, max(0, self.clock() - began - turns * seconds)))
        return outcomes

    def taken(self, *actions: Action) -> list[Line]:
        return [line for line in self.lines if line.action in actions]

    def overhead(self, like: Outcome) -> float:
        """The seconds to convert and score one candidate of about that size."""
        line = self._nearest(like, "train", "resize") or self._nearest(like, "cut")
        return line.overhead / (line.turns + (line.action == "cut")) if line else self.first_overhead

    def planning(self, like: Outcome) -> float:
        """The seconds to measure such a parent's sensitivity, and propose its children."""
        if not (line := self._nearest(like, "cut")):
            return FIRST_PLANNING * self.overhead(like)
        return max(0, line.overhead - line.turns * self.overhead(line.outcomes[0]))

    def _nearest(self, like: Outcome, *actions: Action) -> Line | None:
        lines = [line for line in reversed(self.taken(*actions)) if line.outcomes]
        return min(lines, key=lambda line: round(2 * abs(line.start.saving - like.saving)), default=None)

    @property
    def constraint(self) -> Constraint:
        return self.limits.keeping_gains(outcome.entry for outcome in self.recorded)

    @property
    def limit(self) -> float:
        return self.limits.finite.max_drop

    def drop(self, outcome: Outcome) -> float:
        """Its worst loss, of the total, a class or an output, in points that compare with `limit`."""
        return self.constraint.drop_of(outcome.entry)

    def passes(self, outcome: Outcome) -> bool:
        return self.constraint.finite.allows(outcome.entry)

    def cost(self, outcome: Outcome) -> float:
        """Measured, so only of one that is recorded."""
        return cost(outcome.entry, self.minimize)[0]

    @property
    def parents(self) -> list[Outcome]:
        return [outcome for outcome in self.recorded if outcome.entry.precision in self.precisions]

    @property
    def incumbent(self) -> Outcome:
        """The deepest cut within the limit. Predictions rank them, since one timing is noisy."""
        return max(filter(self.passes, self.parents), key=lambda each: each.saving, default=self.parents[0])

    @property
    def chosen(self) -> Outcome:
        entry = choose((outcome.entry for outcome in self.recorded), self.constraint, self.minimize)
        return next(outcome for outcome in self.recorded if outcome.entry is entry)

    @property
    def front(self) -> list[Outcome]:
        """The costliest first."""
        ids = {entry.id for entry in front((outcome.entry for outcome in self.recorded), self.constraint)}
        return sorted((each for each in self.recorded if each.entry.id in ids), key=self.cost, reverse=True)
