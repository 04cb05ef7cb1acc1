"""The same weights on the smallest input that keeps to the limit, with no training."""

import math

from edgesel.searching.phase import Phase
from edgesel.searching.steps import Outcome


def fit_size(phase: Phase, start: Outcome, least_gain: float = 0.0) -> None:
    """Spends what a model has to spare, or rescues one that narrowly fails but would beat the incumbent."""
    log, refused = phase.log, set[float]()
    passing, failing = (start, None) if log.passes(start) else (None, start)
    least = start.shrinkage - (start.saving - log.incumbent.saving) + phase.settings.least_saving / 3
    for _ in range(phase.settings.size_tries):
        low, high = passing.shrinkage if passing else least, failing.shrinkage if failing else math.inf
        between = [each for each in log.steps.ladder if low < each < high and each not in refused]
        guess = _limit_at(phase, passing, failing)
        # Even the nearest size is a poor bet when the limit seems to lie far short of it.
        if not between or guess - low < 0.2 * (between[0] - low) or phase.left < log.overhead(start):
            return
        if least_gain and guess < start.shrinkage + least_gain:
            return
        refused.add(shrinkage := min(between, key=lambda each: abs(each - guess)))
        for tried in map(log.record, log.resize(start, shrinkage)):
            passing, failing = (tried, failing) if log.passes(tried) else (passing, tried)


def _limit_at(phase: Phase, passing: Outcome | None, failing: Outcome | None) -> float:
    """The shrinkage at which the drop should meet the limit."""
    log, settings, known = phase.log, phase.settings, passing or failing
    assert known
    slope = settings.size_slope
    if passing and failing:
        slope = max(log.drop(failing) - log.drop(passing), 1e-9) / (failing.shrinkage - passing.shrinkage)
    return known.shrinkage + min((log.limit - log.drop(known)) / slope, settings.most_shrinkage)
