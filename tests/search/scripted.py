"""A search with no networks: a clock that steps move, and candidates whose figures follow a formula."""

import math
from dataclasses import dataclass, field, replace

from edgesel.runs.constraint import Constraint
from edgesel.runs.records import ORIGINAL, Entry
from edgesel.searching.log import Log
from edgesel.searching.schedule import follow_schedule
from edgesel.searching.settings import Settings
from edgesel.searching.steps import Outcome

ORIGINAL_MS, PARAMETERS = 12.0, 10**6


@dataclass
class Script:
    """A model loses a point at `bearable` times less time, after a second of training."""

    bearable: float = 2.0
    decay: float = 0.4
    overhead: float = 4.0  # seconds to build one candidate
    fastest: float = 1e4  # no cut goes past this speed-up
    failing: frozenset = frozenset()  # the builds that fail, by number
    ladder: tuple = (0.0,)
    size_slope: float = 3.0
    workers: int = 1
    luck: float = 0.0  # points that the cautious drop adds, for a pruned model
    slowed: frozenset = frozenset()  # the names of those whose timing is half as long again
    now: float = 0.0
    builds: int = 0
    names: int = 0
    cuts: list = field(default_factory=list)  # (when, parent, cut)

    def log(self, max_drop=1.0, max_latency=None):
        original = self._scored(Outcome(None, recipe=1))
        original = replace(original, entry=self._timed(original, ORIGINAL))
        limits = Constraint(max_drop, max_latency=max_latency)
        return Log(self, [original], limits, "latency", ["fp32"], lambda: self.now, self.overhead)

    def follow(self, budget, max_drop=1.0, max_latency=None):
        follow_schedule(log := self.log(max_drop, max_latency), budget, Settings())
        return log

    def cut(self, parent, cut):
        self.cuts.append((self.now, parent, cut))
        self.now += self.overhead / 2
        saving = min(parent.saving + cut.saving, math.log(self.fastest))
        if saving < parent.saving + 0.01:
            return []
        child = replace(
            parent, saving=saving, trained=0, pruned=True, retrained=parent.retrained or cut.aggressive
        )
        return self._built(child, cut.seconds, [*cut.recipes, *cut.recipes[:1] * cut.rivals])

    def train(self, start, seconds, recipes):
        return self._built(start, seconds, recipes)

    def resize(self, start, shrinkage):
        resized = replace(start, saving=start.saving + shrinkage - start.shrinkage, shrinkage=shrinkage)
        return self._built(resized, 0, [start.recipe])

    def record(self, outcome, retune):
        self.names += 1
        return replace(outcome, entry=self._timed(outcome, f"p{self.names}"))

    def _built(self, start, seconds, recipes):
        self.now += math.ceil(len(recipes) / self.workers) * (seconds + self.overhead)
        first, self.builds = self.builds, self.builds + len(recipes)
        return [
            self._scored(replace(start, recipe=recipe, trained=start.trained + seconds))
            for number, recipe in enumerate(recipes, first)
            if number not in self.failing
        ]

    def _scored(self, outcome):
        pruning = outcome.saving - outcome.shrinkage
        drop = (pruning / math.log(self.bearable)) ** 2 / max(outcome.trained, 1) ** self.decay
        drop += self.size_slope * outcome.shrinkage
        entry = Entry(
            id="",
            network="",
            parameters=round(PARAMETERS * math.exp(-pruning)),
            precision="fp32",
            input_size=None,
            val_accuracy=90 - drop,
            val_drop=drop,
            cautious_drop=drop + self.luck * outcome.pruned,
        )
        return replace(outcome, entry=entry, loss=0.01 + drop / 100)

    def _timed(self, outcome, name):
        latency = ORIGINAL_MS * math.exp(-outcome.saving) * (1.5 if name in self.slowed else 1)
        return outcome.entry.having(id=name, network=name, latency_ms=latency)


def speedup(outcome):
    return ORIGINAL_MS / outcome.entry.latency_ms
