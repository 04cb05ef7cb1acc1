"""A stretch of the budget, and what the log says can be done in it."""

from dataclasses import dataclass

from edgesel.searching.log import Log
from edgesel.searching.settings import Settings
from edgesel.searching.steps import Outcome


@dataclass(frozen=True)
class Phase:
    log: Log
    settings: Settings
    deadline: float
    budget: float  # of all phases together
    before_front: bool = False

    @property
    def left(self) -> float:
        return self.deadline - self.log.clock() - (self._front_seconds if self.before_front else 0)

    @property
    def _front_seconds(self) -> float:
        """Kept for the front. Where candidates are slow to build, it needs more than its least share."""
        latest, (least, most) = self.log.recorded[-1], self.settings.front_shares
        one_cut = self.log.planning(latest) + self.log.overhead(latest) + self.trial_seconds
        usable = self.settings.front_cuts * (one_cut + (self.settings.front_trials - 1) * self.trial_seconds)
        wanted = min(least * self.budget, usable)
        if not self.log.incumbent.pruned:  # the goal comes first
            return wanted
        return min(max(self.settings.front_cuts * one_cut, wanted), most * self.budget)

    @property
    def trial_seconds(self) -> float:
        return self.settings.trial_scale * max(self.budget, 1) ** 0.5

    @property
    def resizable(self) -> bool:
        return len(self.log.steps.ladder) > 1

    def affords(self, trials: float, like: Outcome) -> bool:
        """One proposal, and that many trials of about this size."""
        return self.left > self.log.planning(like) + trials * (self.trial_seconds + self.log.overhead(like))

    def training_time(self, child: Outcome) -> float:
        """What is left once it has been scored, and perhaps resized."""
        return self.left - (1.3 + 1.2 * self.resizable) * self.log.overhead(child)
